"""Quantiles and medians."""

import math
from collections.abc import Sequence
from typing import Any

from tensorops import shapes
from tensorops.dtypes import INT, ORDERED_AS_STATISTIC
from tensorops.kernels import Array, Kernels, MaskedKernels, decomposition, mask_rule
from tensorops.kernels.basics import as_rows
from tensorops.kernels.tape import VariableBase
from tensorops.ops.conversion import read_on_host
from tensorops.ops.integer_statistics import reduce_in_double
from tensorops.ops.literals import as_real
from tensorops.ops.padding import extend, pad_empty_axes
from tensorops.ops.reduction_base import ReductionBase, mask_incomplete_groups, restore_axis_names
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import count_where
from tensorops.protocols import T, X
from tensorops.shapes import Axes, as_axes


@decomposition
def quantiles(k: Kernels, x: Array, levels: Sequence[float]) -> Array:
    """Return quantiles of the last axis, one per level along a new last axis."""
    if x.shape[-1] == 0:
        x = extend(k, x, x.ndim - 1, 0, 1, math.nan)
    ordered = k.sort(x, axis=x.ndim - 1, descending=False)
    count = k.full((1,) * x.ndim, x.shape[-1], k.index_dtype, k.device_of(x))
    return _interpolate(k, ordered, count, levels)


@decomposition
def quantiles_where(k: Kernels, x: Array, valid: Array, levels: Sequence[float]) -> Array:
    """Like `quantiles`, over the valid elements of a last axis that is not empty."""
    axis = x.ndim - 1
    count = count_where(k, valid, x.shape, (axis,), True)
    # Valid NaNs would sort past the fill value, so the fill value is NaN too.
    ordered = k.sort(k.fill(x, valid, math.nan), axis=axis, descending=False)
    if k.tracks_gradient(x):
        ordered = k.fill(ordered, count > 0, 0)
    return _interpolate(k, ordered, k.maximum(count, k.make_scalar(1, k.index_dtype, x)), levels)


@mask_rule(quantiles)
def _quantiles_masked(m: MaskedKernels, x: Array, levels: Sequence[float]) -> Array:
    k, axis = m.plain, (x.ndim - 1,)
    values, valid = pad_empty_axes(m, x, axis)
    with k.quiet():
        result = quantiles_where(k, values, valid, levels)
    return m.wrap(result, k.any(valid, axis=axis, keepdims=True))


def _interpolate(k: Kernels, ordered: Array, count: Array, levels: Sequence[float]) -> Array:
    """Return quantiles of the first `count` (at least 1) sorted values of the last axis."""
    axis, (below, above, weight) = ordered.ndim - 1, compute_ranks(k, count, levels)
    low, high = (
        k.take_along_axis(ordered, below, axis=axis),
        k.take_along_axis(ordered, above, axis=axis),
    )
    largest = k.take_along_axis(ordered, count - 1, axis=axis)
    return k.where(k.isnan(largest), largest, lerp(k, low, high, weight))


def compute_ranks(k: Kernels, count: Array, levels: Sequence[float]) -> tuple[Array, Array, Array]:
    """Return the ranks on both sides of each level, and the weight of the upper one."""
    last, index_dtype, weight_dtype = count - 1, k.index_dtype, k.get_widest_float(count)
    with k.enable_64_bits():
        last_rank = k.cast(last, k.get_widest_float(count))
        position = k.concat([last_rank * level for level in levels], axis=count.ndim - 1)
        floor = k.floor(position)
        below = k.convert(floor, index_dtype)
        weight = k.convert(position - floor, weight_dtype)
    below = k.minimum(below, last)
    return below, k.minimum(below + 1, last), weight


def lerp(k: Kernels, low: Array, high: Array, weight: Array) -> Array:
    """Interpolate linearly from `low` (`weight=0`) to `high` (`weight=1`)."""
    weight = k.cast(weight, k.dtype_of(low))
    with k.quiet():
        interpolated = low * (1 - weight) + high * weight
        result = k.where((weight == 0) | (low == high) & k.isinf(low), low, interpolated)
        # Equal neighbors must give exactly their value; both still share the gradient.
        is_constant = (low == high) & k.isfinite(low) & (weight != 0)
        return k.where(is_constant, low + (high - low) * weight, result)


class QuantileOps(ReductionBase[T]):
    """Quantiles, with the rules of [reductions](#reductions).

    Bools and integers give float32, and complex input raises `DTypeError`.
    """

    def _compute_quantiles(
        self, op: str, x: Any, q: Any, axis: Axes, keepdims: bool, skip_masked: bool
    ) -> Array:
        if not skip_masked:
            x = mask_incomplete_groups(self, op, x, axis)
        k, x = self._promote_operand(op, x)
        axes = as_axes(op, axis, x.ndim)
        if self._is_tensor(q) and not isinstance(q, VariableBase):  # which would lose its gradient
            q = read_on_host(self, op, q).tolist()
        is_sequence = isinstance(q, (list, tuple))
        levels = tuple([float(as_real(op, "q", level)) for level in (q if is_sequence else [q])])
        if not levels or not all([0 <= level <= 1 for level in levels]):
            raise ValueError(f"{op}: q must be one or more numbers from 0 to 1, got q={q}")
        rows = as_rows(k, k.upcast_half(x), axes)
        if k.dtype_of(x).kind == INT:
            result = reduce_in_double(k, lambda wide: quantiles(k, wide, levels), rows)
        else:
            result = k.cast(quantiles(k, rows, levels), k.dtype_of(x))
        shape = shapes.get_reduced_shape(x.shape, axes, keepdims)
        if is_sequence:
            result = k.permute_dims(
                k.reshape(result, (*shape, len(levels))), (len(shape), *range(len(shape)))
            )
        else:
            result = k.reshape(result, shape)
        return restore_axis_names(x, result, axes, keepdims)

    @op_spec(ORDERED_AS_STATISTIC)
    def quantile(
        self,
        x: X,
        /,
        q: float | Sequence[float],
        *,
        axis: Axes = None,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> X:
        """Return quantiles, interpolated linearly. NaN propagates.

        Args:
            x: The tensor to reduce.
            q: A probability from 0 to 1, or a sequence of them, which adds a first axis to the
                result.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.

        Raises:
            ValueError: If `q` is empty or outside [0, 1].

        >>> ops.quantile(ops.asarray([2, 4, 6]), [0.25, 1]).tolist()
        [3.0, 6.0]
        """
        return self._compute_quantiles("quantile", x, q, axis, keepdims, skip_masked)

    @op_spec(ORDERED_AS_STATISTIC)
    def median(
        self, x: X, /, *, axis: Axes = None, keepdims: bool = False, skip_masked: bool = True
    ) -> X:
        """Return the median; for an even count, the mean of the middle two values.

        Args:
            x: The tensor to reduce.
            axis: The axis or axes to reduce; None reduces all.
            keepdims: Whether the reduced axes remain, with size 1.
            skip_masked: If False, any masked-out element masks out its result.
        """
        return self._compute_quantiles("median", x, 0.5, axis, keepdims, skip_masked)
