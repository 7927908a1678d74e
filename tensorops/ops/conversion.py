"""Conversion between backends, dtypes and devices."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tensorops import registry, shapes, tree
from tensorops.dtypes import LOGICAL, DType
from tensorops.errors import DTypeError, MaskError
from tensorops.kernels import (
    Array,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    mask_rule,
    replace_values,
    unwrap,
    vjp_rule,
)
from tensorops.kernels.autodiff import pass_through
from tensorops.kernels.masked_base import convert_foreign_masked
from tensorops.kernels.tape import detach
from tensorops.ops.base import OpsBase
from tensorops.ops.data import convert_array, convert_data
from tensorops.ops.foreign import check_no_mask
from tensorops.ops.literals import PYTHON_DATA
from tensorops.ops.spec import op_spec
from tensorops.protocols import AnyTensor, Device, DTypeLike, T, X

if TYPE_CHECKING:
    from tensorops.masked import MaskedTensor

_DLPACK_CPU = 1


@mask_rule(Primitives.cast)
def _cast_masked(m: MaskedKernels, x: Array, dtype: DType) -> Array:
    if m.dtype_info_by_native[x.dtype] is dtype:
        return x
    return replace_values(x, m.plain.quietly(m.plain.cast, unwrap(x), dtype))


@mask_rule(Primitives.upcast_half)
def _upcast_half_masked(m: MaskedKernels, x: Array) -> Array:
    return replace_values(x, m.plain.upcast_half(unwrap(x))) if m.dtype_of(x).is_half else x


@mask_rule(Primitives.copy)
def _copy_masked(m: MaskedKernels, x: Array) -> Array:
    return x._map(m.plain.copy) if isinstance(x, MaskedTensorBase) else m.plain.copy(x)


vjp_rule(Primitives.cast)(lambda k, x, dtype: (k.cast(x, dtype), [pass_through]))
vjp_rule(Primitives.convert)(lambda k, x, dtype: (k.convert(x, dtype), [pass_through]))
vjp_rule(Primitives.upcast_half)(lambda k, x: (k.upcast_half(x), [pass_through]))
vjp_rule(Primitives.copy)(lambda k, x: (k.copy(x), [pass_through]))


def read_on_host(ops: OpsBase[Any], op: str, x: Any) -> np.ndarray[Any, Any]:
    """Return an operand as a NumPy array, or raise if it is masked."""
    tensor = ops._as_tensor(op, x)
    if isinstance(tensor, MaskedTensorBase):
        raise MaskError(
            f"{op}: this would drop the mask; call x.filled(value) first, or x.to_numpy_ma()"
        )
    return ops.kernels.to_numpy(detach(tensor))


class ConversionOps(OpsBase[T]):
    """Conversion between backends, dtypes and devices."""

    _family = "conversion"

    def _convert_rows(self, op: str, rows: Sequence[Any]) -> Array:
        return convert_data(self, op, rows, None, None)

    @overload
    def asarray(
        self,
        obj: "MaskedTensor[Any]",
        /,
        *,
        dtype: DTypeLike = None,
        device: Device = None,
        copy: bool | None = None,
    ) -> "MaskedTensor[T]": ...
    @overload
    def asarray(
        self,
        obj: object,
        /,
        *,
        dtype: DTypeLike = None,
        device: Device = None,
        copy: bool | None = None,
    ) -> T: ...
    @op_spec()
    def asarray(
        self,
        obj: Any,
        /,
        *,
        dtype: DTypeLike = None,
        device: Device = None,
        copy: bool | None = None,
    ) -> Any:
        """Return Python data, or any backend's tensor, as a tensor of this backend.

        Python floats become float32 and ints `index_dtype`; an array keeps its dtype. Input with a
        mask or nulls becomes a `MaskedTensor`, or raises `MaskError`.

        Args:
            obj: A number, nested sequences, or an array of any library.
            dtype: The dtype of the result; by default inferred from `obj`.
            device: The device of the result; by default that of `obj` if it is a tensor of this
                backend, and else the backend's default.
            copy: True always copies, False never does, and None shares memory where that is safe.

        Raises:
            DTypeError: If `obj` is not numeric, or if `dtype` is None and float32 would change a
                Python number by whole units.
            ShapeError: If nested sequences are ragged.
            OverflowError: If a Python int does not fit the dtype.
            ValueError: If `copy=False` and the conversion requires a copy.

        >>> ops.dtype_name(ops.asarray([1, 2.5]))
        'float32'
        >>> ops.asarray(np.ma.array([1, 2], mask=[False, True])).tolist()
        [1, None]
        """
        requested = None if dtype is None else self._resolve_new_dtype("asarray", dtype)
        return convert_data(
            self, "asarray", obj, requested, self._resolve_device("asarray", device), copy
        )

    @op_spec()
    def astype(self, x: X, dtype: DTypeLike, /, *, copy: bool = True, device: Device = None) -> X:
        """Return `x` cast to `dtype`.

        In a cast to an integer dtype, integers wrap, floats saturate, and NaN becomes 0.

        Args:
            x: The tensor to cast.
            dtype: The dtype of the result.
            copy: If false, the result may share memory with `x`.
            device: The device of the result; by default that of `x`.

        Raises:
            DTypeError: If `x` is complex and `dtype` is neither complex nor bool.

        >>> ops.astype(ops.asarray([1.9, -300.0, ops.nan]), "int8").tolist()
        [1, -128, 0]
        """
        k, source = self._promote_operand("astype", x)
        requested = self._resolve_new_dtype("astype", self._resolve_dtype("astype", dtype).name)
        result = self._cast("astype", source, requested)
        if copy and unwrap(result) is unwrap(source):
            result = k.copy(result)
        elif copy and isinstance(result, MaskedTensorBase):  # a cast shares the mask
            (values, valid), extra = result._flatten(expand=False)
            result = result._unflatten(extra, [values, self.kernels.copy(valid)])
        return result if device is None else self._move_to_device("astype", result, device)

    @op_spec()
    def from_dlpack(self, x: object, /, *, device: Device = None, copy: bool | None = None) -> T:
        """Return a tensor of this backend from an object that implements DLPack.

        Args:
            x: An object with `__dlpack__` and `__dlpack_device__`.
            device: The device of the result; by default that of `x`.
            copy: True always copies, False never does, and None shares memory where that is safe.

        Raises:
            DTypeError: If `x` does not implement DLPack.
            MaskError: If `x` has a mask.
            ValueError: If `copy=False` and the conversion requires a copy.
        """
        x = convert_foreign_masked(x)
        if isinstance(x, MaskedTensorBase):
            raise MaskError("from_dlpack: this would drop the mask; use ops.asarray")
        if not hasattr(x, "__dlpack_device__"):
            raise DTypeError(f"from_dlpack: {type(x).__name__} does not implement DLPack")
        if registry.find_backend(type(x)) is None:
            check_no_mask("from_dlpack", x)
        if not isinstance(x, self.kernels.tensor_types):
            if x.__dlpack_device__()[0] != _DLPACK_CPU:
                x = self.kernels.xp.from_dlpack(x)
            elif registry.find_backend(type(x)) is None:
                x = np.from_dlpack(x)  # NumPy takes any strides; PyTorch aborts on some
        tensor: T = convert_array(
            self, "from_dlpack", x, None, self._resolve_device("from_dlpack", device), copy
        )
        return tensor

    @op_spec()
    def to_numpy(self, x: AnyTensor, /) -> np.ndarray[Any, Any]:
        """Return `x` as a NumPy array, detached from any gradient.

        The result may share memory with `x`, and may be read-only.

        Args:
            x: A plain tensor on any device.

        Raises:
            MaskError: If `x` is a `MaskedTensor`.
        """
        return read_on_host(self, "to_numpy", x)

    @op_spec()
    def to_device(self, x: X, device: Device, /) -> X:
        """Return `x` on `device`.

        Args:
            x: The tensor to transfer.
            device: A device of this backend.

        Raises:
            BackendError: If `device` is unknown.
        """
        return self._move_to_device("to_device", self._as_tensor("to_device", x), device)

    @op_spec()
    def synchronize[Tree](self, x: Tree, /) -> Tree:
        """Wait until `x` is computed, and return it.

        Args:
            x: A tensor, or a tree of tensors.
        """
        for leaf in tree.leaves(x):
            if leaf is not None:
                item = self._canonicalize_operand("synchronize", leaf)
                for part in (
                    item._flatten(expand=False)[0] if isinstance(item, MaskedTensorBase) else [item]
                ):
                    if type(part) not in PYTHON_DATA:
                        self.kernels.synchronize(detach(part))
        return x

    @op_spec(LOGICAL)
    def require(
        self,
        values: X,
        ok: AnyTensor,
        error: type[Exception],
        message: str,
        /,
        *,
        detail: Callable[[Any], str] | None = None,
    ) -> X:
        """Return `values`, but raise `error(message)` if a valid element of `ok` is false.

        Compiled and lazy code raises when it runs, with the framework's own exception class. Use
        the result, or the compiler may eliminate the check.

        Args:
            values: The tensor to return.
            ok: The condition, which is read as bool.
            error: The exception class.
            message: The error message.
            detail: A function that formats one offending value, for the end of the message. `ok`
                must then broadcast to the shape of `values`.

        >>> x = ops.asarray([1, -2])
        >>> ops.require(x, x > 0, ValueError, "needs positive numbers")
        Traceback (most recent call last):
        ValueError: needs positive numbers
        """
        _, (item, flags), like = self._canonicalize_operands("require", (values, ok))
        tensor = self._to_tensor("require", item, like)
        _, condition = self._promote_operand("require", self._to_tensor("require", flags, like))
        if isinstance(condition, MaskedTensorBase):
            condition = self._masked.filled(condition, True)
        if detail is not None:
            shapes.check_broadcasts_to("require", condition.shape, tensor.shape)
            condition = self.kernels.broadcast_to(condition, tuple(tensor.shape))
            if isinstance(tensor, MaskedTensorBase):  # keeps masked-out values out of the message
                condition = condition | ~tensor._valid
        checked = self._get_kernels(tensor).plain.require(
            unwrap(tensor), condition, error, message, detail
        )
        return replace_values(tensor, checked)
