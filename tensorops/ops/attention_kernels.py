"""The kernels of attention, in which a query's result depends only on its visible keys.

`mask` and `bias` are None, or broadcast to the scores and have shape (..., 1 or queries, keys).
`scale` is None for `1 / sqrt(dim)`.
"""

import math
from functools import partial

from tensorops.dtypes import BOOLEAN, FLOAT32
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    decomposition,
    inline_decomposition,
    mask_rule,
    unwrap,
)
from tensorops.kernels.accuracy import is_known_finite, try_fast_path
from tensorops.kernels.basics import transpose
from tensorops.ops.elementwise import elementwise
from tensorops.ops.matrix_product import matmul
from tensorops.ops.softmax import softmax, softmax_where

Offset = Array | int | None
"""Query `i` attends to keys up to `i + q_offset`, or all for None. Tensor shape: (..., 1, 1)."""


def _find_last_keys(k: Kernels, query: Array, q_offset: Offset) -> Array:
    """Return the index of the last visible key of each query, with shape (..., queries, 1)."""
    indices = k.arange(query.shape[-2], k.device_of(query))
    return k.reshape(indices, (query.shape[-2], 1)) + q_offset


def _intersect_masks(k: Kernels, first: Array | None, second: Array) -> Array:
    return second if first is None else k.bitwise_and(first, second)


def find_visible_keys(
    k: Kernels, query: Array, key: Array, q_offset: Offset, mask: Array | None
) -> Array:
    """Return the visible keys of each query, broadcastable to the scores; None for all."""
    if q_offset is None:
        return mask
    indices = k.arange(key.shape[-2], k.device_of(query))
    return _intersect_masks(k, mask, k.less_equal(indices, _find_last_keys(k, query, q_offset)))


def masks_whole_keys(mask: Array, key: Array, value: Array) -> bool:
    """Return whether `mask` is the same for all the queries that share a key or a value."""
    shared_axes = [
        axis
        for axis in range(-mask.ndim, -2)
        if any([-axis > x.ndim or x.shape[axis] == 1 for x in (key, value)])
    ]
    return all([mask.shape[axis] == 1 for axis in (-2, *shared_axes)])


def _matmul_grouped(k: Primitives, a: Array, b: Array) -> Array:
    """Return `a @ b`. Heads that share `b` become rows, since broadcasting may copy `b`."""
    if min(a.ndim, b.ndim) < 3 or b.shape[-3] != 1 or a.shape[-3] == 1:
        return matmul(k, a, b)
    *batch, head_count, row_count, size = a.shape
    product = matmul(k, k.reshape(a, (*batch, 1, head_count * row_count, size)), b)
    return k.reshape(product, (*product.shape[:-3], head_count, row_count, b.shape[-1]))


def _compute_scores(
    k: Primitives, query: Array, key: Array, bias: Array | None, scale: float | None
) -> Array:
    """Return the scores of plain or masked operands, in float32 or wider."""
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    queries, keys = k.upcast_half(query), transpose(k, k.upcast_half(key))
    if abs(scale) <= 1:  # either order keeps the intermediate no larger than an operand or score
        scores = _matmul_grouped(k, elementwise(k, "multiply", queries, scale), keys)
    else:
        scores = elementwise(k, "multiply", _matmul_grouped(k, queries, keys), scale)
    return scores if bias is None else elementwise(k, "add", scores, k.upcast_half(bias))


@inline_decomposition
def attend(
    k: Kernels,
    query: Array,
    key: Array,
    value: Array,
    q_offset: Offset,
    mask: Array | None,
    bias: Array | None,
    scale: float | None,
) -> Array:
    """Return `attention` of finite operands. `bias` may be -inf where `mask` is false."""
    scores = _compute_scores(k, query, key, bias, scale)
    visible, axis = find_visible_keys(k, query, key, q_offset, mask), scores.ndim - 1
    if visible is None or 0 in scores.shape:
        weights = softmax(k, scores, axis)
    else:
        visible = k.reshape(visible, (1,) * (scores.ndim - visible.ndim) + (*visible.shape,))
        weights = k.fill(softmax_where(k, "softmax", scores, visible, axis), visible, 0)
    return k.cast(_matmul_grouped(k, weights, k.upcast_half(value)), k.dtype_of(query))


@decomposition
def attention(
    k: Kernels,
    query: Array,
    key: Array,
    value: Array,
    q_offset: Offset,
    mask: Array | None,
    bias: Array | None,
    scale: float | None,
) -> Array:
    """Return scaled dot-product attention; zeros for a query with no visible key."""
    if bias is not None:
        mask = _intersect_masks(k, mask, bias != -math.inf)
    operands = query, key, value, q_offset, mask, bias
    if 0 in (*query.shape, *key.shape[:-1], *value.shape):
        return k.quietly(attend, k, *operands, scale)
    fast, stable = partial(_attend_and_check, k, scale), partial(_attend_in_isolation, k, scale)
    return try_fast_path(k, fast, stable, *operands)


def _attend_and_check(k: Kernels, scale: float | None, *operands: Array) -> tuple[Array, Array]:
    """Return the result of `attend`, and whether its operands were finite."""
    query, key, value, q_offset, mask, bias = operands
    result = attend(k, query, key, value, q_offset, mask, bias, scale)
    totals = [
        k.sum_unguarded(k.upcast_half(k.stop_gradient(x)), tuple(range(x.ndim)), False)
        for x in (query, key, result)
    ]
    is_finite = k.isfinite(totals[0] + totals[1] + totals[2])
    return result, is_finite if bias is None else is_finite & k.all(bias < math.inf)


def _attend_in_isolation(k: Kernels, scale: float | None, *operands: Array) -> Array:
    """Attend with zeros for NaN and infinity, then write those where they are visible.

    A weight of 0 does not keep them out of a product, forward or backward.
    """
    query, key, value, q_offset, mask, bias = operands
    finite = [k.isfinite(x) for x in (query, key, value)]
    # Keys that no query sees become zeros too, so that they cannot overflow in a fused kernel.
    is_by_key = mask is None or masks_whole_keys(mask, key, value)
    key_mask = transpose(k, mask) if is_by_key and mask is not None else None
    queries = k.fill(query, finite[0], 0)
    keys = k.fill(key, _intersect_masks(k, key_mask, finite[1]), 0)
    values = k.fill(value, _intersect_masks(k, key_mask, finite[2]), 0)
    finite_bias = None if bias is None else k.fill(bias, k.isfinite(bias), 0)
    result = attend(k, queries, keys, values, q_offset, mask, finite_bias, scale)

    count = key.shape[-2]
    visible: Array = None
    if bias is not None or not is_by_key:
        visible = find_visible_keys(k, query, key, q_offset, mask)

    def is_any_visible(flags: Array) -> Array:
        """Reduce `flags` of shape (..., keys, n) over the visible keys of each query."""
        if not is_by_key:
            return _matmul_grouped(k, k.cast(visible, FLOAT32), k.cast(flags, FLOAT32)) > 0
        indices = k.reshape(k.arange(count, k.device_of(query)), (count, 1))
        first = k.fill(indices, _intersect_masks(k, key_mask, flags), count)
        first = k.min(first, axis=(first.ndim - 2,), keepdims=True)
        if q_offset is None:
            return first < count
        return (first < count) & (first <= _find_last_keys(k, query, q_offset))

    finite_keys = _reduce_rows(k, finite[1])
    has_visible_key = is_any_visible(k.full_like(finite_keys, True, BOOLEAN))
    is_defined = (_reduce_rows(k, finite[0]) | ~has_visible_key) & ~is_any_visible(~finite_keys)
    if bias is not None:
        is_defined = is_defined & _reduce_rows(k, (bias < math.inf) | ~visible)
    # NaN counts as both infinities.
    no_positive = ~is_any_visible(~(value < math.inf))
    no_negative = ~is_any_visible(~(value > -math.inf))
    result = k.fill(k.fill(result, no_positive, math.inf), no_negative, -math.inf)
    return k.fill(result, is_defined & (no_positive | no_negative), math.nan)


def _reduce_rows(k: Kernels, flags: Array) -> Array:
    """Return whether all `flags` are true along the last axis, which is kept."""
    return k.all(flags, axis=(flags.ndim - 1,), keepdims=True)


@mask_rule(attention)
def _attention_masked(
    m: MaskedKernels,
    query: Array,
    key: Array,
    value: Array,
    q_offset: Offset,
    mask: Array | None,
    bias: Array | None,
    scale: float | None,
) -> Array:
    k = m.plain
    mask, bias = m.filled(mask, False), m.filled(bias, -math.inf)
    allowed = mask if bias is None else _intersect_masks(k, mask, bias != -math.inf)
    visible = find_visible_keys(k, unwrap(query), unwrap(key), q_offset, allowed)
    queries, keys, values = [m.get_parts(x)[1] for x in (query, key, value)]
    masks_rows = queries.shape[-1] == keys.shape[-1] == values.shape[-1] == 1
    if not masks_rows or 0 in (*query.shape[-2:], *value.shape[-2:]):
        return _attend_per_element(m, [query, key, value, bias], visible, scale)
    keys_and_values = keys if values is keys else k.bitwise_and(keys, values)
    visible = _intersect_masks(k, visible, transpose(k, keys_and_values))
    valid = k.bitwise_and(queries, k.any(visible, axis=(visible.ndim - 1,), keepdims=True))
    if isinstance(key, MaskedTensorBase):
        key_mask = m.broadcast_mask(keys, keys.ndim - 2, unwrap(key).shape[-2])
        mask = _intersect_masks(k, mask, transpose(k, key_mask))
    # The plain kernel selects its path by value, which must not depend on masked-out elements.
    filled = k.fill(unwrap(query), valid, 0), m.filled(key, 0), m.filled(value, 0)
    result = attention(k, filled[0], filled[1], filled[2], q_offset, mask, bias, scale)
    return m.wrap(result, m.match_rank(valid, result.ndim))


def _attend_per_element(
    m: MaskedKernels, operands: list[Array], visible: Array | None, scale: float | None
) -> Array:
    """Attend with masked kernels, step by step. `operands` are query, key, value and bias."""
    k = m.plain

    def evaluate(query: Array, key: Array, value: Array, bias: Array | None = None) -> Array:
        scores, valid = m.get_parts(_compute_scores(m, query, key, bias, scale))
        scores = m.wrap(scores, _intersect_masks(k, visible, valid))
        weights = softmax(m, scores, scores.ndim - 1)
        return m.cast(_matmul_grouped(m, weights, m.upcast_half(value)), m.dtype_of(query))

    operands = [m.wrap(*m.get_parts(x)) for x in operands if x is not None]
    if all([is_known_finite(k, m.filled(x, 0)) for x in operands]):
        return evaluate(*operands)
    # As in the plain kernel, an infinite key counts as NaN, and results that are not finite
    # are constants, so that they reach no other result's gradient.
    query, key, *others = [x._with_values(k.stop_gradient(x._values)) for x in operands]
    key = key._with_values(k.fill(key._values, k.isfinite(key._values), math.nan))
    result = evaluate(query, key, *others)
    if not any([k.tracks_gradient(x._values) for x in operands]):
        return result
    finite = evaluate(
        *[x._with_values(k.fill(x._values, k.isfinite(x._values), 0)) for x in operands]
    )
    return result._with_values(k.where(k.isfinite(result._values), finite._values, result._values))
