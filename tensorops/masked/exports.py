"""Conversions from a masked tensor. Each defines how it treats masked-out elements."""

import math
import sys
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self, cast, overload

import numpy as np

from tensorops import names, shapes
from tensorops.dispatch import get_ops
from tensorops.dtypes import COMPLEX, FLOAT, INT
from tensorops.errors import DTypeError, MaskError, ShapeError, UnsupportedError
from tensorops.kernels.tape import VariableBase
from tensorops.masked.core import MaskedCore
from tensorops.masked.host import should_use_host
from tensorops.masked.padding import crop_items
from tensorops.masked.targets import bind_targets
from tensorops.ops.data import convert_data
from tensorops.ops.joining import split
from tensorops.ops.masks import fill_masked
from tensorops.ops.sets import find_nonzero
from tensorops.protocols import Device, DTypeLike, Operand, T

if TYPE_CHECKING:
    from tensorops.masked.tensor import MaskedTensor

_PICKLE_FORMAT = 1
_NAN_BY_KIND = {FLOAT: math.nan, COMPLEX: complex(math.nan, math.nan)}


class MaskedExports(MaskedCore[T]):
    """Exports, transfers and pickling."""

    __slots__ = ()

    def filled(self, value: Operand = 0) -> T:
        """Return a plain tensor of this shape and dtype, with `value` at the masked-out elements.

        Args:
            value: A number or plain tensor that broadcasts to this shape.

        Raises:
            DTypeError: `value` is of a higher kind than this dtype, such as a float for integers.
            OverflowError: `value` is an integer outside the range of this dtype.
            ShapeError: `value` does not broadcast to this shape.
            MaskError: `value` is a masked tensor.

        >>> MaskedTensor(ops.asarray([1, 2]), valid=[True, False]).filled(9).tolist()
        [1, 9]
        """
        return fill_masked(get_ops(self._values), self._values, self._valid, value)

    def tolist(self) -> Any:
        """Return nested lists of Python numbers, with None for masked-out elements."""
        k = self._kernels
        values, valid = map(
            k.to_numpy, k.materialize_arrays(k.upcast_half(self._values), self._valid)
        )
        return np.where(~valid, np.array(None), values.astype(object)).tolist()

    def compressed(self) -> T:
        """Return the valid elements, in row-major order, as a plain 1-D tensor.

        Raises:
            UnsupportedError: The mask is traced or lazy, so the result's size is unknown.
        """
        k, flat = self._kernels, (self.size,)
        (valid_indices,) = find_nonzero(k, "compressed", k.reshape(self._broadcast_mask(), flat))
        return self._ops.index_select(k.reshape(self._values, flat), valid_indices)

    def to_sequences(self) -> list[T]:
        """Invert `from_sequences`.

        Returns:
            For each index of axis 0, a plain tensor of its valid steps along axis 1, cropped to
            the valid range of each later axis. An item without valid elements is empty.

        Raises:
            ShapeError: This tensor has fewer than 2 axes.
            MaskError: The valid steps of an item do not all have the same box of valid elements.

        >>> batch = MaskedTensor.from_sequences([[[1, 2]], [[3], [4]]], side="left")
        >>> [item.tolist() for item in batch.to_sequences()]
        [[[1, 2]], [[3], [4]]]
        """
        op, k = "to_sequences", self._kernels
        shapes.check_rank(op, self.shape, 2)
        (rows, steps), inner = self.shape[:2], tuple(range(2, self.ndim))
        if should_use_host(self._ops, self):
            device = k.device_of(self._values)
            return [k.from_numpy(row, device) for row in self.to("numpy").to_sequences()]
        valid = k.to_numpy(self._valid)
        valid_steps = valid.all(inner)
        if (valid.any(inner) & ~valid_steps).any():
            return crop_items(self._ops, self._values, valid)
        valid_steps = np.broadcast_to(valid_steps, (rows, steps))
        flat = k.reshape(self._values, (rows * steps, *self.shape[2:]))
        valid_indices = self._ops.asarray(np.flatnonzero(valid_steps), device=k.device_of(flat))
        packed = self._ops.index_select(flat, valid_indices, axis=0)
        return list(split(k, packed, tuple(valid_steps.sum(1).tolist()), 0))

    def to_numpy_ma(self) -> "np.ma.MaskedArray[Any, Any]":
        """Return a `numpy.ma` array on the host, with NaN under its mask, or 0 for integers.

        Code that ignores the mask then fails visibly.
        """
        k = self._kernels
        filled = self.filled(_NAN_BY_KIND.get(k.dtype_of(self._values).kind, 0))
        values, valid = map(k.to_numpy, k.materialize_arrays(filled, self._broadcast_mask()))
        return np.ma.MaskedArray(np.require(values, requirements="W"), mask=~valid)

    def to_marray(self) -> Any:
        """Return an array of the marray library on NumPy, which SciPy accepts.

        Raises:
            ImportError: marray is not installed.
        """
        try:
            import marray
        except ImportError as error:
            raise ImportError(
                "to_marray requires an extra: pip install 'tensorops[marray]'"
            ) from error
        host = self.to_numpy_ma()
        # Each call makes a new namespace, and SciPy rejects arrays of different ones.
        namespace = sys.modules.get("marray.numpy") or marray.masked_namespace(np)
        return namespace.asarray(host.data, mask=np.ma.getmaskarray(host))

    @overload
    def to(
        self,
        *,
        backend: None = None,
        device: Device = None,
        dtype: DTypeLike = None,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> Self: ...
    @overload
    def to(
        self,
        *targets: object,
        backend: str | None = None,
        device: Device = None,
        dtype: DTypeLike = None,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> "MaskedTensor[Any]": ...
    def to(self, *targets: object, **options: Any) -> Any:
        """Return this tensor on another backend or device, or in another dtype.

        Args:
            *targets: Backend names, devices or dtypes, in any order. A tensor specifies all three.
            **options: `backend`, `device` and `dtype` take the same values. As in PyTorch,
                `non_blocking=True` allows an asynchronous transfer and `copy=True` always copies.

        Returns:
            A masked tensor with the same mask and axis names.

        Raises:
            BackendError: The backend or device is unknown.
            DTypeError: A dtype or keyword is unknown, or an option is given twice.
            OverflowError: A valid integer is out of range on a 32-bit backend.

        >>> MaskedTensor([1, 2], valid=[True, False]).to("numpy", dtype="float16")
        MaskedTensor([1., --], dtype=float16, backend=numpy)
        """
        options = bind_targets(targets, options)
        ops = get_ops(options["backend"]) if "backend" in options else self._ops
        dtype = ops._resolve_new_dtype("to", options["dtype"]) if "dtype" in options else None
        device, copy = ops._resolve_device("to", options.get("device")), options.get("copy") or None
        if options.get("non_blocking") and ops.name == "torch" and device is not None:
            # The cast comes first: the host must not read a transfer that is still running.
            cast = convert_data(ops, "to", self, dtype, None, copy)
            return cast._map(lambda part: part.to(device, non_blocking=True))
        return convert_data(ops, "to", self, dtype, device, copy)

    def item(self) -> Any:
        """Return the only element as a Python number.

        Raises:
            ShapeError: `size` is not 1.
            MaskError: The element is masked out.
        """
        return self._to_number("item")

    def _to_number(self, op: str, *, allow_masked_out: bool = False) -> Any:
        if self.size != 1:
            raise ShapeError(
                f"{op}: expected one element, got shape {shapes.format_shapes(self.shape)}"
            )
        number = np.array(self.tolist(), object).item()
        if number is None and not allow_masked_out:
            raise MaskError(f"{op}: the element is masked out; call x.filled(value) first")
        return number

    def __bool__(self) -> bool:
        return bool(self._to_number("bool"))

    def __int__(self) -> int:
        return int(self._to_number("int"))

    def __float__(self) -> float:
        number = self._to_number("float")
        # A variable raises, since the math module would drop its gradient.
        return float(cast(Any, self._values) if isinstance(self._values, VariableBase) else number)

    def __complex__(self) -> complex:
        return complex(self._to_number("complex"))

    def __index__(self) -> int:
        if self.ndim or self._kernels.dtype_of(self._values).kind != INT:
            raise DTypeError("index: only a 0-d integer tensor can be used as an index")
        return self._to_number("index")

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        number = self._to_number("format", allow_masked_out=True)
        return "--".rjust(len(format(0, spec))) if number is None else format(number, spec)

    def __copy__(self) -> Self:
        return self._wrap(self._values, self._valid, self._names)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Unlike a pickle, a copy stays lazy, and preserves aliasing with other copied tensors.
        return self._map(lambda part: deepcopy(part, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        # Both parts are new: PyTorch saves the whole storage of a view, and Dask the source data
        # of a graph. `fill` would load the fused kernels in each worker of a data loader.
        k = self._kernels
        zero = k.make_scalar(0, k.dtype_of(self._values), self._values)
        values = k.where(self._valid, k.stop_gradient(self._values), zero)
        values, valid = k.materialize_arrays(values, k.copy(self._valid))
        if getattr(self._values, "requires_grad", False):
            values.requires_grad_()
        return (
            type(self),
            (values,),
            {"format": _PICKLE_FORMAT, "valid": valid, "names": self.names},
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != _PICKLE_FORMAT:
            raise UnsupportedError(
                f"this MaskedTensor was saved in format {state['format']}; upgrade tensorops"
            )
        checked = type(self)(self._values, valid=state["valid"])
        self._valid, self._names = (
            checked._valid,
            names.validate("pickle", state["names"], self.ndim),
        )
