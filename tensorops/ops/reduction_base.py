"""How every reduction validates its arguments and runs its kernel."""

from typing import Any

from tensorops import shapes
from tensorops.dtypes import FLOAT
from tensorops.errors import ShapeError
from tensorops.kernels import Array, MaskedTensorBase, Primitives, run_kernel
from tensorops.kernels.basics import as_rows
from tensorops.kernels.decompositions import KERNELS
from tensorops.ops.base import OpsBase
from tensorops.protocols import T
from tensorops.shapes import Axes, Shape, as_axes

Options = dict[str, float] | None
"""A kernel's additional keyword arguments."""


def get_axes(x: Array, axis: Shape | None) -> Shape:
    """Return the axes that a primitive reduces, for which None means all."""
    return tuple(range(x.ndim)) if axis is None else axis


def restore_axis_names(x: Array, result: Array, axes: Shape, keepdims: bool) -> Array:
    """Return `result`, a reduction of `x` over `axes`, with the axis names that remain."""
    return x._restore_names(result, axes, keepdims) if isinstance(x, MaskedTensorBase) else result


def mask_incomplete_groups(ops: OpsBase[Any], op: str, x: Any, axis: Axes) -> Any:
    """Return `x` with all of a group along `axis` masked out if any of its elements is."""
    x = ops._canonicalize_operand(op, x)
    if not isinstance(x, MaskedTensorBase):
        return x
    axes = as_axes(op, axis, x._values.ndim)
    valid = ops.kernels.all(x._valid, axis=axes, keepdims=True) if axes else x._valid
    return ops._masked.wrap(x._values, valid, x._names)


def check_not_empty(op: str, x: Array, axes: Shape) -> None:
    """Raise if a reduction that has no identity element gets zero elements of a plain tensor."""
    shape = x.shape
    if (
        0 in shape
        and not isinstance(x, MaskedTensorBase)
        and not shapes.count_elements(shape, axes)
    ):
        raise ShapeError(
            f"{op}: cannot reduce zero elements, got axis={axes} and shape "
            f"{shapes.format_shapes(shape)}"
        )


def reduce_axes(
    k: Primitives, op: str, x: Array, axes: Shape, keepdims: bool, options: Options = None
) -> Array:
    """Run the kernel `op`, which takes at least one axis, and floats of at least 32 bits."""
    dtype = k.dtype_info_by_native[x.dtype]
    if dtype.is_half:
        result = reduce_axes(k, op, k.upcast_half(x), axes, keepdims, options)
        return k.cast(result, dtype) if k.dtype_of(result).kind == FLOAT else result
    if not axes:
        result = reduce_axes(k, op, as_rows(k, x, ()), (x.ndim,), False, options)
    else:
        kernel, keepdims = KERNELS.get(op), bool(keepdims)
        if options is not None:
            result = run_kernel(k, op, x, axis=axes, keepdims=keepdims, **options)
        elif kernel is None:
            result = getattr(k, op)(x, axis=axes, keepdims=keepdims)
        else:
            result = kernel(k, x, axis=axes, keepdims=keepdims)
    if isinstance(x, MaskedTensorBase) and x._names:
        return x._restore_names(result, axes, keepdims)
    return result


class ReductionBase(OpsBase[T]):
    """The base of the mixins that hold reductions."""

    _family = "reduction"

    def _reduce(
        self,
        op: str,
        x: Any,
        axis: Axes,
        keepdims: bool,
        skip_masked: bool,
        options: Options = None,
    ) -> Array:
        """Validate `x` and `axis`, and run the kernel that has the op's name."""
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, x = self._promote_operand(op, x)
        return reduce_axes(k, op, x, as_axes(op, axis, x.ndim), keepdims, options)
