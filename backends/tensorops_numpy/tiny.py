"""Masked reductions of tiny float arrays, with a minimal number of NumPy calls."""

import cmath
from typing import Any

import numpy as np

from tensorops import shapes
from tensorops.dtypes import FLOAT64
from tensorops.kernels import Array
from tensorops.ops.moments import is_well_conditioned

MAX_SIZE = 256
"""Up to this size a ufunc's `where=`, though slow per element, is faster than a filled copy."""

_add: Any = np.add.reduce
_any: Any = np.logical_or.reduce
_REDUCTIONS: dict[str, Any] = {
    "sum": (_add, 0.0),
    "min": (np.minimum.reduce, np.inf),
    "max": (np.maximum.reduce, -np.inf),
}


def is_finite(x: Array) -> bool:
    """Return True only if the floating `x` has no NaN or infinity."""
    if x.size > 32:
        return bool(np.isfinite(x).all())
    return cmath.isfinite(sum(x.ravel().tolist()))


def reduce_where(
    op: str, x: Array, valid: Array, axis: shapes.Shape, keepdims: bool, correction: float
) -> tuple[Array, Array] | None:
    """Like the kernel, for a sum, mean, var, std, min or max and a mask of the shape of `x`.

    It returns None if the result may be inaccurate.
    """
    if op in _REDUCTIONS:
        reduce, identity = _REDUCTIONS[op]
        result = reduce(x, axis, None, None, keepdims, identity, valid)
        if op == "sum" and not is_finite(result):
            return None
        return result, _any(valid, axis, None, None, keepdims)
    dtype = x.dtype
    values = x if op == "mean" else x.astype(np.float64, copy=False)
    count = _add(valid, axis, values.dtype, None, keepdims)
    total = _add(values, axis, None, None, keepdims, 0.0, valid)
    mean = total / count
    if op == "mean":
        return (mean, count.astype(bool)) if is_finite(total) else None
    deviations = values - mean.reshape(shapes.get_reduced_shape(x.shape, axis, True))
    squares = _add(deviations * deviations, axis, None, None, keepdims, 0.0, valid)
    variance = squares / (count - correction if correction else count)
    result_valid = count > max(correction, 0) if correction else count.astype(bool)
    # Double precision suffices for any float32 values.
    if (
        values is x
        and not (is_well_conditioned(mean * mean, variance, FLOAT64) | ~result_valid).all()
    ):
        return None
    return (variance if op == "var" else np.sqrt(variance)).astype(dtype, copy=False), result_valid
