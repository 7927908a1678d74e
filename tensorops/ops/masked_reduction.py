"""Reductions skip masked-out elements, and are masked out where none is valid.

`valid` is bool, has the rank of `x`, and may have size 1 on any axis.
"""

import math
from typing import Any

from tensorops import shapes
from tensorops.dtypes import Scalar, get_real_dtype
from tensorops.kernels import Array, Kernels, MaskedKernels, decomposition, run_kernel
from tensorops.kernels.basics import find_first_true, get_identity
from tensorops.ops import moments, summation
from tensorops.ops.padding import pad_empty_axes
from tensorops.ops.summation import count_where, sum_and_divide
from tensorops.shapes import Shape


@decomposition
def reduce_where(
    k: Kernels, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
) -> tuple[Array, Array]:
    """Return a reduction over the valid elements, and where that result is valid.

    `op` is sum, mean, var, std, min, max, argmin or argmax; the last two take one axis.
    No reduced axis is empty, and floating-point warnings are off.
    """
    if op in ("mean", "var", "std"):
        return _compute_moment_where(k, op, x, valid, axis, keepdims, correction)
    if op == "sum":
        result = summation.sum(k, k.fill(x, valid, 0), axis=axis, keepdims=keepdims)
    elif op in ("min", "max"):
        result = _find_extreme_where(k, op, x, valid, axis, keepdims)
    else:
        result = _find_extreme_index_where(k, op, k.stop_gradient(x), valid, axis[0], keepdims)
    return result, k.any(valid, axis=axis, keepdims=keepdims)


def _compute_moment_where(
    k: Kernels, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
) -> tuple[Array, Array]:
    count = count_where(k, valid, x.shape, axis, keepdims)
    has_enough = count > math.floor(min(max(0, correction), k.index_dtype.max))
    if op == "mean":
        divisor = k.convert(k.fill(count, has_enough, 1), get_real_dtype(k.dtype_of(x)))
        return sum_and_divide(k, k.fill(x, valid, 0), divisor, axis, keepdims), has_enough
    result = moments.compute_dispersion(k, op, x, valid, axis, correction)
    return k.reshape(result, shapes.get_reduced_shape(x.shape, axis, keepdims)), has_enough


def _find_extreme_where(
    k: Kernels, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool
) -> Array:
    fill_value = get_identity(k, op, x)
    result = getattr(k, op)(k.fill(x, valid, fill_value), axis=axis, keepdims=keepdims)
    if not k.tracks_gradient(x):
        return result
    # Valid infinities that tie with the fill value must not share their gradient with it.
    tied = (result == fill_value) & k.any(valid, axis=axis, keepdims=keepdims)
    if k.is_cheap_to_read(tied) and not k.any(tied):
        return result
    return k.where(tied, _compute_moment_where(k, "mean", x, valid, axis, keepdims, 0)[0], result)


def _find_extreme_index_where(
    k: Kernels, op: str, x: Array, valid: Array, axis: int, keepdims: bool
) -> Array:
    filled = k.fill(x, valid, get_identity(k, op[3:], x))
    index = getattr(k, op)(filled, axis=axis, keepdims=keepdims)
    if valid.shape[axis] == 1:
        return index
    # The fill value is selected only if all elements tie, at index 0. Use the first valid one.
    return k.maximum(index, find_first_true(k, valid, axis, keepdims))


def scores_where(k: Kernels, x: Array, valid: Array, axis: Shape) -> Array:
    """Return `x` with -inf at masked-out elements, safe to exponentiate and normalize."""
    scores = k.fill(x, valid, -math.inf)
    if not k.tracks_gradient(x):
        return scores
    return k.fill(scores, k.any(valid, axis=axis, keepdims=True), 0)


def reduce_valid(
    m: MaskedKernels, op: str, x: Array, axis: Shape, keepdims: bool, correction: float = 0
) -> Array:
    """Return the masked reduction `op` through `reduce_where`, which a backend may fuse."""
    k, (values, valid) = m.plain, pad_empty_axes(m, x, axis)
    result, valid = k.quietly(reduce_where, k, op, values, valid, axis, keepdims, correction)
    return m.wrap(result, valid)


def reduce_with_identity(
    m: MaskedKernels,
    op: str,
    x: Array,
    identity: Scalar,
    axis: Shape,
    keepdims: bool,
    **options: Any,
) -> Array:
    """Return the masked reduction `op` as the plain one, with `identity` where masked out."""
    k, (values, valid) = m.plain, pad_empty_axes(m, x, axis)
    with k.quiet():
        filled = k.fill(values, valid, identity)
        result = run_kernel(k, op, filled, axis=axis, keepdims=keepdims, **options)
    return m.wrap(result, k.any(valid, axis=axis, keepdims=keepdims))
