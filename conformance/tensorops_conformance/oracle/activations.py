"""Activations that have parameters."""

import math

from . import scalars
from .arrays import Array
from .dtypes import require
from .elementwise import make_float_op


def gelu(x: Array, *, approximate: bool = False) -> Array:
    """`x` times the standard normal distribution function, or its `tanh` approximation."""
    require(isinstance(approximate, bool), "ValueError")

    def compute_cdf(value: float) -> float:
        if not approximate:
            return math.erfc(-value / math.sqrt(2)) / 2
        cubic = value + 0.044715 * value * value * value
        return scalars.sigmoid(2 * math.sqrt(2 / math.pi) * cubic)

    return make_float_op(lambda value: value * compute_cdf(value), "bif")(x)


def softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""
    require(beta != 0, "ValueError")

    def compute_element(value: float) -> float:
        if beta * value > min(threshold, 700):
            return value
        return math.log1p(math.exp(beta * value)) / beta

    return make_float_op(compute_element, "bif")(x)


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    require(math.isfinite(negative_slope), "ValueError")
    return make_float_op(lambda value: value if value > 0 else negative_slope * value, "bif")(x)


def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    require(math.isfinite(alpha), "ValueError")
    return make_float_op(lambda value: value if value > 0 else alpha * math.expm1(value), "bif")(x)
