"""The standard's results at infinities, NaN and signed zeros, on which frameworks differ."""

import math
from typing import Any

import numpy as np

from tensorops.dtypes import BOOLEAN
from tensorops.kernels import Array, Kernels, inline_decomposition
from tensorops.ops.indexing import index_select

_FUNCTIONS = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "expm1": lambda z: np.exp(z) - 1,
    "log1p": np.log,  # equal to log1p for non-finite arguments
    **{op: getattr(np, op) for op in ("cos", "cosh", "exp", "log", "log10", "log2", "sin")},
    **{op: getattr(np, op) for op in ("sinh", "sqrt", "tan", "tanh")},
}

_CLASS_COUNT = 7
"""A component of a complex number is -inf, negative, -0, +0, positive, +inf or NaN."""


def _build_table(function: Any) -> tuple[list[complex], list[bool]]:
    """Return C's result for each pair of classes, and whether the classes alone determine it."""
    results = []
    for finite in (1.0, 4.0):  # their sines and cosines differ in sign
        parts = [-math.inf, -finite, -0.0, 0.0, finite, math.inf, math.nan]
        points = np.array([complex(real, imag) for real in parts for imag in parts])
        results.append(function(points))
    is_same = (results[0].view(np.int64) == results[1].view(np.int64)).reshape(-1, 2).all(1)
    return results[0].tolist(), (is_same & ~np.isfinite(points)).tolist()


with np.errstate(all="ignore"):
    _TABLES = {op: _build_table(function) for op, function in _FUNCTIONS.items()}
"""The results of complex functions where a component of the argument is not finite."""


@inline_decomposition
def elementwise_complex(k: Kernels, op: str, *operands: Array) -> Array:
    """Apply the primitive `op` to complex operands, with C's results where they are not finite."""
    result = getattr(k, op)(*operands)
    if op not in _TABLES:
        return result

    def apply_table(result: Array, x: Array) -> Array:
        entry = _classify_part(k, k.real(x)) * _CLASS_COUNT + _classify_part(k, k.imag(x))
        results, flags = _TABLES[op]
        values = index_select(k, k.from_python(results, k.dtype_of(x), k.device_of(x)), entry, 0)
        is_determined = index_select(k, k.from_python(flags, BOOLEAN, k.device_of(x)), entry, 0)
        return k.where(is_determined, values, result)

    (x,) = operands
    if op == "expm1":  # of any zero it is +0
        result = correct_zero_signs(k, result, x == 0, result + 0.0)
    is_needed = k.any(~k.isfinite(x), axis=tuple(range(x.ndim)), keepdims=False)
    return k.replace_if(is_needed, apply_table, result, result, x)


def _classify_part(k: Kernels, part: Array) -> Array:
    thresholds = [part > -math.inf, part >= 0, (part >= 0) & ~k.signbit(part), part > 0]
    rank = k.cast(part == math.inf, k.index_dtype)
    for flags in thresholds:
        rank = rank + k.cast(flags, k.index_dtype)
    return k.where(k.isnan(part), k.make_scalar(_CLASS_COUNT - 1, k.index_dtype, part), rank)


def correct_zero_signs(k: Kernels, result: Array, is_wrong: Array, corrected: Array) -> Array:
    """Return `corrected`, a zero of the other sign, where `is_wrong`. Keep the gradient."""
    if k.tracks_gradient(result):
        corrected = k.subtract(
            k.stop_gradient(corrected), k.subtract(k.stop_gradient(result), result)
        )
    return k.where(is_wrong, corrected, result)
