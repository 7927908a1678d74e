"""Moments and norms."""

import math
from functools import partial
from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY_AS_FLOAT, ANY_AS_STATISTIC, INT, ORDERED_AS_FLOAT, get_real_dtype
from tensorops.kernels import Array, Kernels, MaskedKernels, decomposition, mask_rule
from tensorops.kernels.accuracy import is_known_finite, try_fast_path
from tensorops.kernels.basics import compute_root, squared_magnitude
from tensorops.ops import moments
from tensorops.ops.integer_statistics import reduce_in_double, subtract_maximum
from tensorops.ops.literals import as_real
from tensorops.ops.masked_reduction import reduce_valid, reduce_with_identity, scores_where
from tensorops.ops.padding import pad_empty_axes
from tensorops.ops.reduction_base import Options, ReductionBase, mask_incomplete_groups, reduce_axes
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import count_nonzero, sum_and_divide
from tensorops.protocols import T, X
from tensorops.shapes import Axes, Shape, as_axes


@decomposition
def mean(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """Return the mean of a floating tensor."""
    return sum_and_divide(k, x, shapes.count_elements(x.shape, axis) or math.nan, axis, keepdims)


@mask_rule(mean)
def _mean_masked(m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    return reduce_valid(m, "mean", x, axis, keepdims)


@decomposition
def var(k: Kernels, x: Array, *, axis: Shape, keepdims: bool, correction: float) -> Array:
    """Return the variance."""
    result = moments.compute_dispersion(k, "var", x, None, axis, correction)
    return k.reshape(result, shapes.get_reduced_shape(x.shape, axis, keepdims))


@mask_rule(var)
def _var_masked(
    m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool, correction: float
) -> Array:
    return reduce_valid(m, "var", x, axis, keepdims, correction)


@decomposition
def std(k: Kernels, x: Array, *, axis: Shape, keepdims: bool, correction: float) -> Array:
    """Return the standard deviation."""
    result = moments.compute_dispersion(k, "std", x, None, axis, correction)
    return k.reshape(result, shapes.get_reduced_shape(x.shape, axis, keepdims))


@mask_rule(std)
def _std_masked(
    m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool, correction: float
) -> Array:
    return reduce_valid(m, "std", x, axis, keepdims, correction)


@decomposition
def logsumexp(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """Return `log(sum(exp(x)))` without overflow. Where it is infinite, its gradient is 0."""
    shape, dtype = shapes.get_reduced_shape(x.shape, axis, keepdims), k.dtype_of(x)
    if 0 in x.shape:
        return k.sum_unguarded(x, axis, keepdims) - math.inf
    extreme = k.max(k.stop_gradient(x), axis=axis, keepdims=True)
    is_infinite = k.isinf(extreme)
    with k.quiet():
        shifted = k.subtract(x, extreme)
        if k.tracks_gradient(x) and not is_known_finite(k, extreme):
            shifted = k.where(is_infinite, k.make_scalar(0, dtype, x), shifted)
        result = k.log(k.sum_unguarded(k.exp(shifted), axis, True)) + extreme
        return k.reshape(k.where(is_infinite, extreme, result), shape)


@mask_rule(logsumexp)
def _logsumexp_masked(m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    k, (values, valid) = m.plain, pad_empty_axes(m, x, axis)
    with k.quiet():
        result = logsumexp(k, scores_where(k, values, valid, axis), axis=axis, keepdims=keepdims)
    return m.wrap(result, k.any(valid, axis=axis, keepdims=keepdims))


@decomposition
def vector_norm(k: Kernels, x: Array, *, axis: Shape, keepdims: bool, ord: float) -> Array:
    """Return the norm of order `ord`, with gradient 0 at zero."""
    dtype = get_real_dtype(k.dtype_of(x))
    if ord == 0:
        return k.cast(count_nonzero(k, x, axis=axis, keepdims=keepdims), dtype)
    if 0 in x.shape:
        return k.sum_unguarded(k.abs(x), axis, keepdims) + (0 if ord > 0 else math.inf)
    if ord == 1:
        return k.sum_unguarded(k.abs(x), axis, keepdims)
    find_dominant = k.max if ord > 0 else k.min
    if math.isinf(ord):
        return find_dominant(k.abs(x), axis=axis, keepdims=keepdims)

    def compute_fast(x: Array) -> tuple[Array, Array]:
        powers = squared_magnitude(k, x) if ord == 2 else compute_root(k, k.abs(x), 1 / ord)
        total = k.sum_unguarded(powers, axis, True)
        return compute_root(k, total, ord), (total > 2.0**64 / dtype.max) & (total < math.inf)

    def compute_stably(x: Array) -> Array:
        magnitudes = k.abs(x)
        extreme = find_dominant(k.stop_gradient(magnitudes), axis=axis, keepdims=True)
        if abs(ord) <= 2:
            scale = moments.compute_scale(k, extreme)
        else:  # a high power overflows unless the extreme becomes exactly 1
            scale = k.fill(extreme, (extreme > 0) & (extreme < math.inf), 1)
        return k.multiply(compute_fast(k.divide(magnitudes, scale))[0], scale)

    result = try_fast_path(k, compute_fast, compute_stably, x)
    return k.reshape(result, shapes.get_reduced_shape(x.shape, axis, keepdims))


@mask_rule(vector_norm)
def _vector_norm_masked(
    m: MaskedKernels, x: Array, *, axis: Shape, keepdims: bool, ord: float
) -> Array:
    identity = math.inf if ord < 0 else 0
    # A vector of zeros would miss the fast path.
    if shapes.count_elements(x._valid.shape, axis) == 1:
        identity = 1
    return reduce_with_identity(m, "vector_norm", x, identity, axis, keepdims, ord=ord)


class StatisticsOps(ReductionBase[T]):
    """Moments and norms, with the rules of [reductions](#reductions).

    Bools and integers give float32. `logsumexp` raises `DTypeError` for complex input.
    """

    def _compute_moment(
        self,
        op: str,
        x: Any,
        axis: Axes,
        keepdims: bool,
        skip_masked: bool,
        options: Options = None,
    ) -> Array:
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, x = self._promote_operand(op, x)
        axes = as_axes(op, axis, x.ndim)
        if self._dtype_info_by_native[x.dtype].kind == INT:
            if op == "mean":
                return reduce_in_double(
                    k, partial(reduce_axes, k, op, axes=axes, keepdims=keepdims), x
                )
            x = subtract_maximum(self, op, x, axes)
        return reduce_axes(k, op, x, axes, keepdims, options)

    @op_spec(ANY_AS_STATISTIC)
    def mean(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the mean; NaN for an empty plain tensor.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._compute_moment("mean", x, axis, keepdims, skip_masked)

    @op_spec(ANY_AS_STATISTIC)
    def var(
        self,
        x: X,
        /,
        *,
        axis: Axes = None,
        correction: float = 0,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> X:
        """Return the variance; NaN, or masked out, unless the count exceeds `correction`.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            correction: Subtracted from the count in the divisor; 1 gives the sample variance.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        correction = as_real("var", "correction", correction)
        return self._compute_moment(
            "var", x, axis, keepdims, skip_masked, {"correction": correction}
        )

    @op_spec(ANY_AS_STATISTIC)
    def std(
        self,
        x: X,
        /,
        *,
        axis: Axes = None,
        correction: float = 0,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> X:
        """Return the square root of `var`, with gradient 0 where it is zero.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            correction: As in `var`.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        correction = as_real("std", "correction", correction)
        return self._compute_moment(
            "std", x, axis, keepdims, skip_masked, {"correction": correction}
        )

    @op_spec(ORDERED_AS_FLOAT)
    def logsumexp(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return `log(sum(exp(x)))` without overflow.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._reduce("logsumexp", x, axis, keepdims, skip_masked)

    @op_spec(ANY_AS_FLOAT)
    def vector_norm(
        self,
        x: X,
        /,
        *,
        axis: Axes = None,
        keepdims: bool = False,
        ord: float = 2,
        skip_masked: bool = True,
    ) -> X:
        """Return the norm of order `ord`, with gradient 0 at zero.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            ord: The order; 0 counts nonzero elements, and `inf` gives the largest magnitude.
            skip_masked: If False, any masked-out element masks out its result.
        """
        ord = as_real("vector_norm", "ord", ord)
        return self._reduce("vector_norm", x, axis, keepdims, skip_masked, {"ord": ord})
