"""Masked reductions of small CPU tensors that need no gradient, with a minimal number of calls."""

import math
from typing import Any

import torch
from torch import where

from tensorops.dtypes import FLOAT64
from tensorops.kernels import Array, Kernels
from tensorops.kernels.accuracy import is_known_finite
from tensorops.ops.moments import is_well_conditioned
from tensorops.shapes import Shape

_IDENTITIES = {"min": math.inf, "argmin": math.inf, "max": -math.inf, "argmax": -math.inf}
_FILL_VALUES = {
    dtype: {
        value: torch.tensor(value, dtype=dtype, device="cpu") for value in (0, math.inf, -math.inf)
    }
    for dtype in (torch.float32, torch.float64)
}
"""Created once, since `where` is 1.5 times slower with a Python scalar."""
_REDUCTIONS: dict[str, Any] = {
    "sum": torch.sum,
    "min": torch.amin,
    "max": torch.amax,
    "argmin": torch.argmin,
    "argmax": torch.argmax,
}


def reduce_where(
    k: Kernels, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
) -> tuple[Array, Array] | None:
    """Like the kernel, for float32 or float64, one axis, and a mask of the shape of `x`.

    It returns None if the result may be inaccurate.
    """
    (dim,), fill_value = axis, _FILL_VALUES[x.dtype][_IDENTITIES.get(op, 0)]
    if op in _REDUCTIONS:
        result = _REDUCTIONS[op](where(valid, x, fill_value), dim, keepdims)
        if op.startswith("arg"):  # if all elements equal `fill_value`, select the first valid one
            result = result.maximum(valid.byte().argmax(dim, keepdims))
        elif op == "sum" and not is_known_finite(k, result):
            return None
        return result, valid.any(dim, keepdims)
    values = where(valid, x, fill_value)
    if op == "mean":
        count, total = valid.sum(dim, keepdims, dtype=x.dtype), values.sum(dim, keepdims)
        return (total.div_(count), count.bool()) if is_known_finite(k, total) else None
    values, count = values.double(), valid.sum(dim, keepdims, dtype=torch.float64)
    mean = values.sum(dim, keepdims).div_(count)
    deviations = values.sub_(mean if keepdims else mean.unsqueeze(dim)).mul_(valid)
    squares = deviations.mul_(deviations).sum(dim, keepdims)
    variance = squares.div_(count - correction if correction else count)
    result_valid = count > max(correction, 0) if correction else count.bool()
    # Double precision suffices for any float32 values.
    is_double = x.dtype is torch.float64
    if (
        is_double
        and not (is_well_conditioned(mean * mean, variance, FLOAT64) | ~result_valid).all()
    ):
        return None
    return (variance if op == "var" else variance.sqrt_()).to(x.dtype), result_valid
