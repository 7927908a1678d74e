"""Decompositions that keep the results and gradients of other kernels accurate."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorops.dtypes import COMPLEX, COMPLEX128, FLOAT64
from tensorops.kernels.base import Kernels
from tensorops.kernels.decompositions import inline_decomposition
from tensorops.kernels.standard import Array

HEADROOM = 2.0**40
"""The factor by which a sum that overflows is scaled down: enough for 2**40 terms."""


def detach_unselected(k: Kernels, x: Array, selected: Array) -> Array:
    """Return `x` with a gradient only where it is NaN or equals the constant `selected`.

    Frameworks multiply the other gradients by 0, which turns an infinity into NaN.
    """
    return k.where((x == selected) | k.isnan(x), x, k.stop_gradient(x))


@inline_decomposition
def is_known_finite(k: Kernels, x: Array) -> bool:
    """Return True only if the floating `x` is cheap to read and has no NaN or infinity."""
    return k.is_cheap_to_read(x) and bool(k.all(k.isfinite(x)))


@inline_decomposition
def try_fast_path(
    k: Kernels,
    fast: Callable[..., tuple[Array, Array]],
    stable: Callable[..., Array],
    *operands: Any,
) -> Array:
    """Return `stable(*operands)`, or the result of `fast` where its flags report it accurate.

    Neither may capture a tensor. Only `stable` runs unless the flags are cheap to read.
    """
    tensors = [x for x in operands if isinstance(x, k.tensor_types)]
    with k.quiet():
        if not all([k.is_cheap_to_read(x) for x in tensors]):
            return stable(*operands)
        result, is_accurate = fast(*operands)
        if k.all(is_accurate):
            return result
        if any([k.tracks_gradient(x) for x in tensors]):
            return stable(*operands)
        # Element by element, so that one row's values cannot change another row's rounding.
        return k.where(is_accurate, result, stable(*operands))


def avoid_overflow(
    k: Kernels, function: Callable[..., Array], terms: Sequence[Array], *others: Any
) -> Array:
    """Return `function(*terms, *others)`, even if partial sums of `terms` overflow.

    `function` is linear in the floating `terms`, and must not capture a tensor.
    """

    def compute_fast(*operands: Any) -> tuple[Array, Array]:
        result = function(*operands)
        return result, k.isfinite(result)

    def compute_stably(*operands: Any) -> Array:
        result, is_kept = compute_fast(*operands)
        # Terms that this scaling flushes to zero are negligible relative to an overflowing sum.
        scaled = [k.multiply(x, 1 / HEADROOM) for x in operands[: len(terms)]]
        rescaled = k.multiply(function(*scaled, *operands[len(terms) :]), HEADROOM)
        if k.dtype_of(result).kind == COMPLEX:  # a product propagates NaN to both components
            is_kept = is_kept | ~k.isfinite(rescaled)
        return k.where(is_kept, result, rescaled)

    return try_fast_path(k, compute_fast, compute_stably, *terms, *others)


def compute_in_double(k: Kernels, function: Callable[..., Array], *operands: Array) -> Array:
    """Return `function(*operands)`, computed in double precision if the device supports it.

    The operands and the result have one floating dtype.
    """
    dtype = k.dtype_of(operands[0])
    wide = COMPLEX128 if dtype.kind == COMPLEX else FLOAT64
    if k.get_widest_float(operands[0]) is FLOAT64:
        return k.cast(function(*[k.cast(x, wide) for x in operands]), dtype)
    value = None
    with k.enable_64_bits():
        if k.get_widest_float(operands[0]) is FLOAT64:
            value = compute_in_double(k, function, *map(k.stop_gradient, operands))
    if value is None:
        return function(*operands)
    has_gradient = any([k.tracks_gradient(x) for x in operands])
    return k.replace_value(function(*operands), value) if has_gradient else value
