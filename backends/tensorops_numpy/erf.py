"""The error function, which NumPy lacks."""

import math

import numpy as np

from tensorops.kernels import Array

# erf(x) = tanh(x * P(x²)) on [-4, 4]; beyond, it is ±1 in float32. P is a weighted least-squares
# fit, highest power first, with a relative error below 3e-7.
_COEFFICIENTS = (
    3.74417249e-09,
    6.67619311e-08,
    -5.12577662e-06,
    8.58660744e-05,
    -0.000617104998,
    -0.000193556319,
    0.102769424,
    1.12837926,
)


_BLOCK_SIZE = 1 << 15


def erf(x: Array) -> Array:
    """Return the error function of float32 or float64 values."""
    if x.dtype == np.float64:
        return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)
    if x.size > _BLOCK_SIZE:  # the many passes then stay in the cache
        blocks = np.array_split(x.ravel(), -(-x.size // _BLOCK_SIZE))
        return np.concatenate([erf(block) for block in blocks]).reshape(x.shape)
    clipped = np.clip(x, -4, 4)
    square = clipped * clipped
    total = square * _COEFFICIENTS[0]
    for coefficient in _COEFFICIENTS[1:-1]:
        total += coefficient
        total *= square
    total += _COEFFICIENTS[-1]
    total *= clipped
    return np.tanh(total)
