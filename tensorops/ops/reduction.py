"""Sums, products, counts and logical reductions."""

from functools import partial
from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY, INT, LOGICAL
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    Vjp,
    decomposition,
    inline_decomposition,
    mask_rule,
    vjp_rule,
)
from tensorops.kernels.basics import as_rows, broadcast_like
from tensorops.ops import summation
from tensorops.ops.integer_statistics import accumulate_checked, cast_input, may_overflow
from tensorops.ops.masked_reduction import reduce_valid, reduce_with_identity
from tensorops.ops.padding import extend
from tensorops.ops.reduction_base import (
    ReductionBase,
    get_axes,
    mask_incomplete_groups,
    reduce_axes,
)
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import compute_product, count_nonzero, count_where
from tensorops.protocols import DTypeLike, Operand, T, X
from tensorops.shapes import Axes, Shape, as_axes


@mask_rule(summation.sum)
def _sum_masked(m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    return reduce_valid(m, "sum", x, axis, keepdims)


@decomposition
def prod(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """Return the product."""
    return compute_product(k, lambda x: k.prod_unguarded(x, axis, keepdims), x)


@vjp_rule(Primitives.prod_unguarded)
def _prod_vjp(k: Kernels, x: Array, axis: Shape, keepdims: bool) -> Vjp:
    def pull_back(gradient: Array) -> Array:
        # The product of the other factors, without dividing by one that may be 0.
        rows = as_rows(k, x, axis)
        last, length = rows.ndim - 1, rows.shape[-1]

        def multiply_earlier(rows: Array) -> Array:
            return k.cumprod(k.narrow(extend(k, rows, last, 1, 0, 1), last, 0, length), last)

        later = k.flip(multiply_earlier(k.flip(rows, axis=(last,))), axis=(last,))
        products = multiply_earlier(rows) * later * k.reshape(gradient, (*rows.shape[:-1], 1))
        order = [other for other in range(x.ndim) if other not in axis] + sorted(axis)
        moved = k.reshape(products, tuple([x.shape[other] for other in order]))
        return k.permute_dims(moved, tuple([order.index(other) for other in range(x.ndim)]))

    return k.prod_unguarded(x, axis, keepdims), [pull_back]


@mask_rule(prod)
def _prod_masked(m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    return reduce_with_identity(m, "prod", x, 1, axis, keepdims)


@mask_rule(Primitives.all)
def _all_masked(
    m: MaskedKernels, x: Array, *, axis: Shape | None = None, keepdims: bool = False
) -> Array:
    return reduce_with_identity(m, "all", x, True, get_axes(x, axis), keepdims)


@mask_rule(Primitives.any)
def _any_masked(
    m: MaskedKernels, x: Array, *, axis: Shape | None = None, keepdims: bool = False
) -> Array:
    return reduce_with_identity(m, "any", x, False, get_axes(x, axis), keepdims)


@mask_rule(count_nonzero)
def _count_nonzero_masked(m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    return reduce_with_identity(m, "count_nonzero", x, 0, axis, keepdims)


@inline_decomposition
def count(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """Return the number of elements."""
    shape = shapes.get_reduced_shape(x.shape, axis, keepdims)
    length = shapes.count_elements(x.shape, axis)
    return k.full(shape, length, k.index_dtype, k.device_of(x))


@mask_rule(count)
def _count_masked(m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    k = m.plain
    counts = count_where(k, k.match_mask_layout(x._valid, x._values), x.shape, axis, keepdims)
    if counts.shape == shapes.get_reduced_shape(x.shape, axis, keepdims):
        return counts
    return k.copy(broadcast_like(k, counts, count(k, x._values, axis=axis, keepdims=keepdims)))


class ReductionOps(ReductionBase[T]):
    """Sums, products, counts and logical reductions.

    Reductions skip masked-out elements, and a result is masked out where no element is valid. An
    axis that is out of range or repeated raises `AxisError`. Counts are `index_dtype`. On 32-bit
    JAX, an integer sum or product that overflows raises `OverflowError` unless `dtype` is given.
    """

    def _reduce_in_dtype(
        self, op: str, x: Any, axis: Axes, dtype: DTypeLike, keepdims: bool, skip_masked: bool
    ) -> Array:
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, x = self._promote_operand(op, x if dtype is None else cast_input(self, op, x, dtype))
        axes = as_axes(op, axis, x.ndim)
        if dtype is not None:  # integers wrap
            return k.cast(reduce_axes(k, op, x, axes, keepdims), k.dtype_of(x))
        if self._dtype_info_by_native[x.dtype].kind == INT and may_overflow(k, op, x, axes):
            return accumulate_checked(
                k, op, partial(reduce_axes, k, op, axes=axes, keepdims=keepdims), x
            )
        return reduce_axes(k, op, x, axes, keepdims)

    @op_spec(ANY)
    def sum(
        self,
        x: X,
        /,
        *,
        axis: Axes = None,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> X:
        """Return the sum. By default bools and narrow integers accumulate in `index_dtype`.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            dtype: The dtype to which `x` is cast first, and that of the result.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.

        >>> ops.sum(ops.asarray([[1, 2], [3, 4]]), axis=0).tolist()
        [4, 6]
        """
        return self._reduce_in_dtype("sum", x, axis, dtype, keepdims, skip_masked)

    @op_spec(ANY)
    def prod(
        self,
        x: X,
        /,
        *,
        axis: Axes = None,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> X:
        """Return the product. By default bools and narrow integers accumulate in `index_dtype`.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            dtype: The dtype to which `x` is cast first, and that of the result.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce_in_dtype("prod", x, axis, dtype, keepdims, skip_masked)

    @op_spec(LOGICAL)
    def all(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return whether every element is nonzero.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce("all", x, axis, keepdims, skip_masked)

    @op_spec(LOGICAL)
    def any(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return whether any element is nonzero.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce("any", x, axis, keepdims, skip_masked)

    @op_spec(ANY)
    def count_nonzero(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the number of nonzero elements.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce("count_nonzero", x, axis, keepdims, skip_masked)

    @op_spec()
    def count(self, x: Operand, /, *, axis: Axes = None, keepdims: bool = False) -> T:
        """Return the number of valid elements, as a plain tensor.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.

        >>> int(ops.count(MaskedTensor.from_nan(ops.asarray([1, ops.nan, 3]))))
        2
        """
        return self._reduce("count", x, axis, keepdims, skip_masked=True)
