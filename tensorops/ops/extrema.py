"""Maxima and minima, and their indices."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from tensorops import shapes
from tensorops.dtypes import BOOLEAN, ORDERED, UINT8
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    Vjp,
    decomposition,
    mask_rule,
    vjp_rule,
)
from tensorops.kernels.basics import as_rows
from tensorops.ops.masked_reduction import reduce_valid
from tensorops.ops.padding import pad_empty_axes
from tensorops.ops.reduction_base import (
    ReductionBase,
    check_not_empty,
    get_axes,
    mask_incomplete_groups,
    reduce_axes,
    restore_axis_names,
)
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import count_nonzero
from tensorops.protocols import T, X
from tensorops.shapes import Axes, Shape, as_axes, as_axis


class WithIndices(NamedTuple, Generic[X]):
    """Values, and their indices along the reduced or sorted axis."""

    values: X
    indices: X


@mask_rule(Primitives.max)
def _max_masked(
    m: MaskedKernels, x: Array, *, axis: Shape | None = None, keepdims: bool = False
) -> Array:
    return reduce_valid(m, "max", x, get_axes(x, axis), keepdims)


@mask_rule(Primitives.min)
def _min_masked(
    m: MaskedKernels, x: Array, *, axis: Shape | None = None, keepdims: bool = False
) -> Array:
    return reduce_valid(m, "min", x, get_axes(x, axis), keepdims)


@mask_rule(Primitives.argmax)
def _argmax_masked(m: MaskedKernels, x: Array, *, axis: int, keepdims: bool) -> Array:
    return reduce_valid(m, "argmax", x, (axis,), keepdims)


@mask_rule(Primitives.argmin)
def _argmin_masked(m: MaskedKernels, x: Array, *, axis: int, keepdims: bool) -> Array:
    return reduce_valid(m, "argmin", x, (axis,), keepdims)


def _make_extreme_vjp(op: str) -> Callable[..., Vjp]:
    def differentiate(k: Kernels, x: Array, *, axis: Any = None, keepdims: bool = False) -> Vjp:
        axes, result = get_axes(x, axis), getattr(k, op)(x, axis=axis, keepdims=keepdims)

        def pull_back(gradient: Array) -> Array:  # ties share it
            shape = shapes.get_reduced_shape(x.shape, axes, True)
            is_selected = (x == k.reshape(result, shape)) | k.isnan(x)
            count = k.cast(count_nonzero(k, is_selected, axis=axes, keepdims=True), k.dtype_of(x))
            return k.fill(k.divide(k.reshape(gradient, shape), count), is_selected, 0)

        return result, [pull_back]

    return differentiate


vjp_rule(Primitives.max)(_make_extreme_vjp("max"))
vjp_rule(Primitives.min)(_make_extreme_vjp("min"))


@decomposition
def extreme_with_indices(k: Kernels, op: str, x: Array, axis: int) -> tuple[Array, Array]:
    """Return the "max" or "min" along `axis` and its first index, keeping the axis."""
    index = (k.argmax if op == "max" else k.argmin)(x, axis=axis, keepdims=True)
    return k.take_along_axis(x, index, axis=axis), index


@mask_rule(extreme_with_indices)
def _extreme_with_indices_masked(
    m: MaskedKernels, op: str, x: Array, axis: int
) -> tuple[Array, Array]:
    index = reduce_valid(m, f"arg{op}", x, (axis,), True)
    values = m.plain.take_along_axis(pad_empty_axes(m, x, (axis,))[0], index._values, axis=axis)
    return m.wrap(values, index._valid), index


class ExtremaOps(ReductionBase[T]):
    """Maxima, minima and their indices, with the rules of [reductions](#reductions).

    Indices are `index_dtype`. An empty axis of a plain tensor raises `ShapeError`, and complex
    input `DTypeError`.
    """

    def _find_extreme(
        self, op: str, x: Any, axis: Axes, keepdims: bool, skip_masked: bool
    ) -> Array:
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, x = self._promote_operand(op, x)
        axes = as_axes(op, axis, x.ndim)
        check_not_empty(op, x, axes)
        if self._dtype_info_by_native[x.dtype] is BOOLEAN:
            return k.cast(reduce_axes(k, op, k.cast(x, UINT8), axes, keepdims), BOOLEAN)
        return reduce_axes(k, op, x, axes, keepdims)

    @op_spec(ORDERED)
    def max(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the maximum. NaN propagates, and ties share the gradient.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._find_extreme("max", x, axis, keepdims, skip_masked)

    @op_spec(ORDERED)
    def min(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the minimum. NaN propagates, and ties share the gradient.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._find_extreme("min", x, axis, keepdims, skip_masked)

    def _reduce_to_index(
        self, op: str, x: Any, axis: Any, keepdims: bool, skip_masked: bool
    ) -> Array:
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, x = self._promote_operand(op, x)
        axes = as_axes(op, axis, x.ndim)
        check_not_empty(op, x, axes)
        if len(axes) == 1:
            result = getattr(k, op)(x, axis=axes[0], keepdims=bool(keepdims))
        else:
            rows = as_rows(k, x, axes)
            result = getattr(k, op)(rows, axis=rows.ndim - 1, keepdims=False)
            result = k.reshape(result, shapes.get_reduced_shape(x.shape, axes, keepdims))
        return restore_axis_names(x, result, axes, keepdims)

    @op_spec(ORDERED, upcast="always")
    def argmax(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the index of the first NaN, or else of the first maximum.

        Over several axes it is the flat index into those axes, in row-major order.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce_to_index("argmax", x, axis, keepdims, skip_masked)

    @op_spec(ORDERED, upcast="always")
    def argmin(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the index of the first NaN, or else of the first minimum.

        Over several axes it is the flat index into those axes, in row-major order.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce_to_index("argmin", x, axis, keepdims, skip_masked)

    def _reduce_with_indices(
        self, extreme: str, x: Any, axis: int, keepdims: bool, skip_masked: bool
    ) -> WithIndices[Any]:
        op = f"{extreme}_with_indices"
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, (x,), dtype = self._promote_operands(op, x)
        axes = (as_axis(op, axis, x.ndim),)
        check_not_empty(op, x, axes)
        values, indices = extreme_with_indices(k, extreme, x, axes[0])
        shape = shapes.get_reduced_shape(x.shape, axes, keepdims)
        return WithIndices(
            restore_axis_names(x, k.reshape(k.cast(values, dtype), shape), axes, keepdims),
            restore_axis_names(x, k.reshape(indices, shape), axes, keepdims),
        )

    @op_spec(ORDERED, upcast="always")
    def max_with_indices(
        self, x: X, /, *, axis: int, keepdims: bool = False, skip_masked: bool = True
    ) -> WithIndices[X]:
        """Return `max` and `argmax` together. Only the element at the index gets a gradient.

        Args:
            x: The tensor to reduce.
            axis: The axis to reduce.
            keepdims: Whether `axis` remains, with size 1.
            skip_masked: If False, any masked-out element masks out its result.

        >>> found = ops.max_with_indices(ops.asarray([[1, 7, 7]]), axis=1)
        >>> found.values.tolist(), found.indices.tolist()
        ([7], [1])
        """
        return self._reduce_with_indices("max", x, axis, keepdims, skip_masked)

    @op_spec(ORDERED, upcast="always")
    def min_with_indices(
        self, x: X, /, *, axis: int, keepdims: bool = False, skip_masked: bool = True
    ) -> WithIndices[X]:
        """Return `min` and `argmin` together. Only the element at the index gets a gradient.

        Args:
            x: The tensor to reduce.
            axis: The axis to reduce.
            keepdims: Whether `axis` remains, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce_with_indices("min", x, axis, keepdims, skip_masked)
