"""Exponentials, logarithms and trigonometry."""

import math
from typing import Any

from tensorops.dtypes import ANY_AS_FLOAT, ORDERED_AS_FLOAT, REAL_AS_FLOAT
from tensorops.kernels import Array, Kernels, inline_decomposition
from tensorops.ops.elementwise import ElementwiseBase, elementwise_spec
from tensorops.protocols import Operand, T, X, binary


@inline_decomposition
def stable_logaddexp(k: Kernels, a: Array, b: Array) -> Array:
    """Return `logaddexp`, shifted by the maximum to keep gradients accurate at large magnitudes."""
    if not (k.tracks_gradient(a) or k.tracks_gradient(b)):
        return k.logaddexp(a, b)
    maximum = k.upcast_half(k.maximum(k.stop_gradient(a), k.stop_gradient(b)))
    is_finite = ~k.isinf(maximum)
    shifted = [k.fill(k.subtract(k.upcast_half(x), maximum), is_finite, 0) for x in (a, b)]
    return k.cast(k.add(maximum, k.logaddexp(*shifted)), k.dtype_of(a))


def _divide_by_norm(k: Kernels, x: Array, a: Array, b: Array) -> Array:
    """Return `x / hypot(a, b)`, or `x` at the origin, where it is 0."""
    norm = k.hypot(a, b)
    return k.divide(x, k.fill(norm, norm != 0, 1))


class FunctionOps(ElementwiseBase[T]):
    """Elementwise floating-point functions. Bools and integers give float32.

    The binary functions take integer or real floating operands, which broadcast. A result is valid
    where all operands are. An unsupported dtype raises `DTypeError`, and shapes that do not
    broadcast `ShapeError`.
    """

    _family = "functions"

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 0.5 / y)
    def sqrt(self, x: X, /) -> X:
        """Return the square root.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("sqrt", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: y)
    def exp(self, x: X, /) -> X:
        """Return `e ** x`.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("exp", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: k.exp(x))
    def expm1(self, x: X, /) -> X:
        """Return `exp(x) - 1`, accurate near zero.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("expm1", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / x)
    def log(self, x: X, /) -> X:
        """Return the natural logarithm.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("log", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / (1 + x))
    def log1p(self, x: X, /) -> X:
        """Return `log(1 + x)`, accurate near zero.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("log1p", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / x / math.log(2))
    def log2(self, x: X, /) -> X:
        """Return the base-2 logarithm.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("log2", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / x / math.log(10))
    def log10(self, x: X, /) -> X:
        """Return the base-10 logarithm.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("log10", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: k.cos(x))
    def sin(self, x: X, /) -> X:
        """Return the sine.

        Args:
            x: Angles in radians, real or complex.
        """
        return self._apply_unary("sin", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: -k.sin(x))
    def cos(self, x: X, /) -> X:
        """Return the cosine.

        Args:
            x: Angles in radians, real or complex.
        """
        return self._apply_unary("cos", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 + y * y)
    def tan(self, x: X, /) -> X:
        """Return the tangent.

        Args:
            x: Angles in radians, real or complex.
        """
        return self._apply_unary("tan", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / k.sqrt((1 - x) * (1 + x)))
    def asin(self, x: X, /) -> X:
        """Return the inverse sine, in radians.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("asin", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: -1 / k.sqrt((1 - x) * (1 + x)))
    def acos(self, x: X, /) -> X:
        """Return the inverse cosine, in radians.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("acos", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / (1 + x * x))
    def atan(self, x: X, /) -> X:
        """Return the inverse tangent, in radians.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("atan", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: k.cosh(x))
    def sinh(self, x: X, /) -> X:
        """Return the hyperbolic sine.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("sinh", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: k.sinh(x))
    def cosh(self, x: X, /) -> X:
        """Return the hyperbolic cosine.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("cosh", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 - y * y)
    def tanh(self, x: X, /) -> X:
        """Return the hyperbolic tangent.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("tanh", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / k.cosh(y))
    def asinh(self, x: X, /) -> X:
        """Return the inverse hyperbolic sine.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("asinh", x)

    @elementwise_spec(
        ANY_AS_FLOAT, lambda k, x, y: 1 / (k.sqrt(x - 1) * k.sqrt(x + 1)), safe_value=2
    )
    def acosh(self, x: X, /) -> X:
        """Return the inverse hyperbolic cosine.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("acosh", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: 1 / ((1 - x) * (1 + x)))
    def atanh(self, x: X, /) -> X:
        """Return the inverse hyperbolic tangent.

        Args:
            x: A real or complex tensor.
        """
        return self._apply_unary("atanh", x)

    @binary
    @elementwise_spec(
        REAL_AS_FLOAT,
        lambda k, a, b, y: _divide_by_norm(k, _divide_by_norm(k, b, a, b), a, b),
        lambda k, a, b, y: _divide_by_norm(k, _divide_by_norm(k, -a, a, b), a, b),
    )
    def atan2(self, x1: Operand, x2: Operand, /) -> Any:
        """Return the angle of the point (`x2`, `x1`), in radians from -pi to pi.

        Args:
            x1: The y coordinate.
            x2: The x coordinate.
        """
        return self._apply_binary("atan2", x1, x2)

    @binary
    @elementwise_spec(
        REAL_AS_FLOAT,
        lambda k, a, b, y: _divide_by_norm(k, a, a, b),
        lambda k, a, b, y: _divide_by_norm(k, b, a, b),
    )
    def hypot(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `sqrt(x1**2 + x2**2)` without overflow.

        Args:
            x1: An integer or real floating operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("hypot", x1, x2)

    @binary
    @elementwise_spec(
        REAL_AS_FLOAT,
        lambda k, a, b, y: k.exp(a - y),
        lambda k, a, b, y: k.exp(b - y),
        kernel=stable_logaddexp,
    )
    def logaddexp(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `log(exp(x1) + exp(x2))` without overflow.

        Args:
            x1: An integer or real floating operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("logaddexp", x1, x2)

    @binary
    @elementwise_spec(REAL_AS_FLOAT, lambda k, a, b, y: k.sign(a) * k.sign(y))
    def copysign(self, x1: Operand, x2: Operand, /) -> Any:
        """Return the magnitude of `x1` with the sign of `x2`.

        Args:
            x1: The operand that supplies the magnitude.
            x2: The operand that supplies the sign.
        """
        return self._apply_binary("copysign", x1, x2)

    @binary
    @elementwise_spec(REAL_AS_FLOAT, None, upcast="never")
    def nextafter(self, x1: Operand, x2: Operand, /) -> Any:
        """Return the next representable value after `x1` in the direction of `x2`.

        Args:
            x1: The starting value.
            x2: The value to step toward.
        """
        return self._apply_binary("nextafter", x1, x2)

    @elementwise_spec(ORDERED_AS_FLOAT, lambda k, x, y: k.exp(-x * x) * (2 / math.sqrt(math.pi)))
    def erf(self, x: X, /) -> X:
        """Return the error function.

        Args:
            x: A real tensor.
        """
        return self._apply_unary("erf", x)
