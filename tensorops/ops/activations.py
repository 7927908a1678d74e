"""Activation functions."""

import math
from typing import Any

from tensorops.dtypes import FLOAT32, ORDERED_AS_FLOAT, REAL
from tensorops.kernels import Array, Kernels, Vjp, decomposition, vjp_rule
from tensorops.ops.elementwise import ElementwiseBase, elementwise, elementwise_spec
from tensorops.ops.literals import as_real
from tensorops.ops.selection import clamp
from tensorops.protocols import T, X


@decomposition
def relu(k: Kernels, x: Array) -> Array:
    """Return `max(x, 0)`, with gradient 0 at zero."""
    zero = k.make_scalar(0, k.dtype_of(x), x)
    return k.where(x <= zero, zero, x)


@decomposition
def sigmoid(k: Kernels, x: Array) -> Array:
    """Return `1 / (1 + exp(-x))` without overflow."""
    wide = k.upcast_half(x)
    negative = wide < 0
    exponential = k.exp(k.where(negative, wide, -wide))
    numerator = k.where(negative, exponential, k.make_scalar(1, k.dtype_of(wide), x))
    return k.cast(numerator / (1 + exponential), k.dtype_of(x))


@decomposition
def silu(k: Kernels, x: Array) -> Array:
    """Return `x * sigmoid(x)`."""
    wide = k.upcast_half(x)
    return k.cast(k.multiply(wide, sigmoid(k, wide)), k.dtype_of(x))


@decomposition
def gelu(k: Kernels, x: Array, approximate: bool) -> Array:
    """Return `x` times the standard normal distribution function at `x`."""
    wide = k.upcast_half(x)
    if approximate:
        # `tanh` is saturated beyond the bounds, and an overflow would put NaN in the gradient.
        bounded = clamp(k, wide, -16.0, 16.0)
        cubic = bounded * (1 + 0.044715 * k.square(bounded))
        cdf = 0.5 + 0.5 * k.tanh(cubic * math.sqrt(2 / math.pi))
    else:
        cdf = 0.5 + 0.5 * k.erf(wide * math.sqrt(0.5))
    return k.cast(k.multiply(wide, cdf), k.dtype_of(x))


@decomposition
def softplus(k: Kernels, x: Array, beta: float, threshold: float) -> Array:
    """Return `log1p(exp(beta * x)) / beta` without overflow, or `x` above `threshold`."""
    wide = k.upcast_half(x)
    with k.quiet():
        scaled = wide if beta == 1 else wide * beta
        is_positive = scaled > 0
        excess = k.log1p(k.exp(k.where(is_positive, -scaled, scaled))) / beta
        result = k.where(scaled > threshold, wide, k.fill(wide, is_positive, 0) + excess)
    return k.cast(result, k.dtype_of(x))


@decomposition
def leaky_relu(k: Kernels, x: Array, negative_slope: float) -> Array:
    """Return `x` where it is positive, and `negative_slope * x` elsewhere."""
    wide = k.upcast_half(x)
    with k.quiet():
        return k.cast(k.where(wide > 0, wide, wide * negative_slope), k.dtype_of(x))


@decomposition
def elu(k: Kernels, x: Array, alpha: float) -> Array:
    """Return `x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    wide = k.upcast_half(x)
    saturating = k.expm1(clamp(k, wide, None, 0.0)) * alpha
    return k.cast(k.where(wide > 0, wide, saturating), k.dtype_of(x))


def _as_coefficient(op: str, parameter: str, value: Any) -> float:
    """Return `value` as a float that every backend can convert to float32."""
    number = as_real(op, parameter, value)
    if not abs(number) <= FLOAT32.max:
        raise ValueError(f"{op}: {parameter} must be finite in float32, got {number}")
    return float(number)


# With these rules, the backward pass makes fewer passes than that of the decomposition would.


@vjp_rule(relu)
def _relu_vjp(k: Kernels, x: Array) -> Vjp:
    result = relu(k, x)
    return result, [lambda gradient: k.fill(gradient, result != 0, 0)]


@vjp_rule(sigmoid)
def _sigmoid_vjp(k: Kernels, x: Array) -> Vjp:
    result = sigmoid(k, k.upcast_half(x))
    return k.cast(result, k.dtype_of(x)), [lambda g: (1 - result) * result * k.upcast_half(g)]


@vjp_rule(gelu)
def _gelu_vjp(k: Kernels, x: Array, approximate: bool) -> Vjp:
    if approximate:
        return NotImplemented
    wide = k.upcast_half(x)
    cdf = k.erf(wide * math.sqrt(0.5)) * 0.5 + 0.5

    def pull_back(gradient: Array) -> Array:
        density = k.exp(k.square(wide) * -0.5) * (1 / math.sqrt(2 * math.pi))
        return (density * wide + cdf) * k.upcast_half(gradient)

    return k.cast(wide * cdf, k.dtype_of(x)), [pull_back]


class ActivationOps(ElementwiseBase[T]):
    """Activations of real tensors. Bools and integers give float32, except in `relu`."""

    _family = "functions"

    @elementwise_spec(REAL, safe_value=None)
    def relu(self, x: X, /) -> X:
        """Return `max(x, 0)` in the dtype of `x`, with gradient 0 at zero.

        Args:
            x: An integer or real floating tensor.
        """
        return self._apply_unary("relu", x)

    @elementwise_spec(ORDERED_AS_FLOAT)
    def sigmoid(self, x: X, /) -> X:
        """Return `1 / (1 + exp(-x))` without overflow.

        Args:
            x: A real tensor.
        """
        return self._apply_unary("sigmoid", x)

    @elementwise_spec(ORDERED_AS_FLOAT)
    def silu(self, x: X, /) -> X:
        """Return `x * sigmoid(x)`.

        Args:
            x: A real tensor.
        """
        return self._apply_unary("silu", x)

    @elementwise_spec(ORDERED_AS_FLOAT)
    def gelu(self, x: X, /, *, approximate: bool = False) -> X:
        """Return the GELU: `x` times the standard normal CDF at `x`.

        Args:
            x: A real tensor.
            approximate: Whether to use the `tanh` approximation of the CDF, as GPT-2 does.

        Raises:
            ValueError: If `approximate` is not a bool.

        >>> [round(float(ops.gelu(ops.asarray(1.0), approximate=a)), 4) for a in (False, True)]
        [0.8413, 0.8412]
        """
        if approximate not in (False, True):  # PyTorch's "none" would count as true
            raise ValueError(f"gelu: approximate must be True or False, got {approximate!r}")
        k, tensor = self._promote_operand("gelu", x)
        return elementwise(k, "gelu", tensor, bool(approximate))

    @elementwise_spec(ORDERED_AS_FLOAT)
    def softplus(self, x: X, /, beta: float = 1.0, threshold: float = 20.0) -> X:
        """Return `log(1 + exp(beta * x)) / beta` without overflow.

        Args:
            x: A real tensor.
            beta: The scale of the input.
            threshold: Where `beta * x` exceeds this, the result is `x`.

        Raises:
            ValueError: If `beta` is 0 or not finite.

        >>> ops.softplus(ops.asarray([-1000.0, 1000.0])).tolist()
        [0.0, 1000.0]
        """
        op = "softplus"
        k, tensor = self._promote_operand(op, x)
        beta = _as_coefficient(op, "beta", beta)
        if beta == 0:
            raise ValueError(f"{op}: beta must not be 0")
        return elementwise(k, op, tensor, beta, float(as_real(op, "threshold", threshold)))

    @elementwise_spec(ORDERED_AS_FLOAT, safe_value=None)
    def leaky_relu(self, x: X, /, negative_slope: float = 0.01) -> X:
        """Return `x` where it is positive, and `negative_slope * x` elsewhere.

        Args:
            x: A real tensor.
            negative_slope: The gradient where `x` is negative or zero.

        Raises:
            ValueError: If `negative_slope` is not finite.

        >>> ops.leaky_relu(ops.asarray([-2.0, 3.0]), 0.25).tolist()
        [-0.5, 3.0]
        """
        op = "leaky_relu"
        k, tensor = self._promote_operand(op, x)
        return elementwise(k, op, tensor, _as_coefficient(op, "negative_slope", negative_slope))

    @elementwise_spec(ORDERED_AS_FLOAT)
    def elu(self, x: X, /, alpha: float = 1.0) -> X:
        """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

        Args:
            x: A real tensor.
            alpha: The scale of the negative branch, and the gradient at zero.

        Raises:
            ValueError: If `alpha` is not finite.

        >>> ops.elu(ops.asarray([-ops.inf, 3.0]), 2.0).tolist()
        [-2.0, 3.0]
        """
        k, tensor = self._promote_operand("elu", x)
        return elementwise(k, "elu", tensor, _as_coefficient("elu", "alpha", alpha))
