"""The state of a masked tensor: values, a compact mask and optional axis names."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Generic, NoReturn, Self

from tensorops import names, shapes
from tensorops.dispatch import get_ops
from tensorops.dtypes import BOOLEAN, INT
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import Array, Kernels, MaskedTensorBase, unwrap
from tensorops.kernels.basics import broadcast_like
from tensorops.kernels.tape import detach
from tensorops.names import Names
from tensorops.ops import Ops
from tensorops.ops.data import check_rounding
from tensorops.ops.literals import find_first_element
from tensorops.protocols import AnyTensor, Data, Device, Operand, T


def find_ops(*operands: Any) -> Ops[Any]:
    """Return the `Ops` of the first operand that is a tensor; Python data alone goes to NumPy."""
    for x in operands:
        x = find_first_element("MaskedTensor", x)
        if hasattr(x, "dtype"):
            return get_ops(x)
    return get_ops("numpy")


class MaskedCore(MaskedTensorBase, Generic[T]):
    """The state of a masked tensor, and the hooks through which `Ops` accesses it."""

    __slots__ = ()

    def __init__(self, values: "MaskedCore[T] | T | Data", *, valid: Operand | None = None) -> None:
        native_values: Any = values
        mask: Any = valid
        ops = (
            get_ops(native_values)
            if hasattr(native_values, "dtype")
            else find_ops(native_values, mask)
        )
        plain = ops.kernels
        if (  # fast path: a native bool mask of the same shape
            type(native_values) is type(mask) in ops._fast_path_types
            and native_values.dtype in ops._dtype_info_by_native
            and mask.dtype is ops.bool
            and mask.shape == native_values.shape
            and (ops._single_device or plain.is_colocated(native_values, mask))
        ):
            self._values, self._valid, self._names = (
                native_values,
                plain.match_mask_layout(mask, native_values),
                None,
            )
            return
        op = "MaskedTensor"
        k, tensor = ops._promote_operand(op, values)
        plain = k.plain
        self._values, self._names = unwrap(tensor), None
        if valid is None:
            self._valid = ops._masked.get_parts(tensor if k is not plain else detach(tensor))[1]
        else:
            self._valid = plain.match_mask_layout(
                _as_mask(op, ops, valid, self._values), self._values
            )
        if k is not plain:
            self._valid, self._names = self._valid & tensor._valid, tensor._names
        check_rounding(ops, op, values, self)

    @classmethod
    def _wrap(cls, values: Array, valid: Array, axis_names: Names = None) -> Self:
        """Return a tensor of compatible parts, without validation."""
        x = object.__new__(cls)
        x._values, x._valid, x._names = values, valid, axis_names
        return x

    @property
    def _ops(self) -> Ops[Any]:
        return get_ops(self._values)

    @property
    def _kernels(self) -> Kernels:
        return self._ops._get_kernels(self._values).plain

    @property
    def values(self) -> T:
        """The underlying plain tensor. Its values at masked-out elements are unspecified."""
        return self._values

    @property
    def valid(self) -> T:
        """A bool tensor of the same shape, true at the valid elements.

        It is a copy of the mask, and a broadcast view along any axis where the mask has size 1.
        """
        k = self._kernels
        return broadcast_like(k, k.copy(self._valid), self._values)

    def _broadcast_mask(self) -> Array:
        """Return the mask at full shape, without a copy: other masked tensors may share it."""
        return broadcast_like(self._kernels, self._valid, self._values)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._values.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._values.ndim

    @property
    def size(self) -> int:
        """The number of elements, valid or masked out."""
        return math.prod(self._values.shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def device(self) -> Device:
        """The device of the values."""
        return self._values.device

    @property
    def names(self) -> tuple[str | None, ...]:
        """The name of each axis, or None."""
        return names.pad(self._names, self.ndim)

    def rename(self, *axis_names: str | None) -> Self:
        """Return this tensor with named axes. Methods accept the names as axes.

        Args:
            *axis_names: A unique name, or None, for each axis.

        Raises:
            ShapeError: The number of names differs from `ndim`, or a name is repeated.
            DTypeError: A name is neither a string nor None.

        >>> x = MaskedTensor(ops.ones((2, 3))).rename("batch", "time")
        >>> x.sum("time").names
        ('batch',)
        """
        return self._wrap(
            self._values, self._valid, names.validate("rename", axis_names, self.ndim)
        )

    def _flatten(self, *, expand: bool) -> tuple[list[Any], Hashable]:
        values, valid = self._values, self._valid
        # Either part may be a placeholder, such as None or an axis.
        shape, mask_shape = getattr(values, "shape", ()), getattr(valid, "shape", ())
        if expand and len(shape) == len(mask_shape) and shape != mask_shape:
            valid = self._broadcast_mask()
        return [values, valid], self._names

    @classmethod
    def _unflatten(cls, context: Any, parts: Sequence[Any]) -> Self:
        # A transform that adds or removes an axis does not report which.
        has_same_rank = context is not None and getattr(parts[0], "ndim", len(context)) == len(
            context
        )
        return cls._wrap(parts[0], parts[1], context if has_same_rank else None)

    def _with_values(self, values: Any) -> Self:
        return self._wrap(values, self._valid, self._names)

    def _restore_names(self, result: Any, axes: Sequence[int], keepdims: bool) -> Any:
        if self._names is None or not isinstance(result, MaskedTensorBase):
            return result
        kept = [name for axis, name in enumerate(self._names) if keepdims or axis not in axes]
        axis_names = names.canonicalize(names.pad(tuple(kept), result._values.ndim))
        return self._wrap(result._values, result._valid, axis_names)


def reject_changed_mask(dtype: Any) -> NoReturn:
    """Raise for a mask that a framework's tree function has converted to `dtype`."""
    raise DTypeError(
        f"MaskedTensor: a tree function changed the mask from bool to {dtype}; apply it only to "
        "floating leaves, or to the whole tensor with is_leaf=lambda x: isinstance(x, MaskedTensor)"
    )


def _as_mask(op: str, ops: Ops[Any], valid: AnyTensor | Data, values: Array) -> Array:
    """Return `valid` as a plain bool tensor that broadcasts to `values`."""
    k = ops._get_kernels(values).plain
    mask: Array = valid
    is_native_mask = (
        type(valid) is type(values) and k.dtype_info_by_native.get(mask.dtype) is BOOLEAN
    )
    if not (is_native_mask and (k.single_device or k.is_colocated(values, mask))):
        _, (_, item), _ = ops._canonicalize_operands(op, (values, valid))
        dtype = ops._get_common_dtype(op, [item])
        if dtype.kind > INT and 0 not in getattr(item, "shape", ()):
            raise DTypeError(
                f"{op}: valid must be bool or integer, not {dtype.name}; "
                "for an additive attention mask, pass valid=(mask == 0)"
            )
        mask = ops._convert_operand(op, item, BOOLEAN, values)
        mask = ops._masked.filled(mask, False) if isinstance(mask, MaskedTensorBase) else mask
    if mask.shape != values.shape:
        if mask.ndim != values.ndim:
            nested = f"valid={'[' * values.ndim}False{']' * values.ndim}"
            example = "valid[..., None]" if mask.ndim else nested
            raise ShapeError(
                f"{op}: values and valid have shapes "
                f"{shapes.format_shapes(values.shape, mask.shape)}, but must have the same rank; "
                f"add axes of size 1 to valid, as in {example}"
            )
        shapes.check_broadcasts_to(f"{op}: valid", mask.shape, values.shape)
    return mask
