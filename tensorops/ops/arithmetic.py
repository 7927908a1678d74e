"""Arithmetic, rounding and bitwise ops."""

from collections.abc import Callable
from typing import Any

from tensorops.dtypes import (
    ANY_AS_FLOAT,
    BITS,
    COMPLEX,
    FLOAT,
    INT,
    INTEGER,
    NUMERIC,
    NUMERIC_AS_FLOAT,
    ORDERED,
    REAL,
    SCALAR_KINDS,
)
from tensorops.kernels import Array, Kernels, Vjp, inline_decomposition
from tensorops.kernels.autodiff import VJP_RULES
from tensorops.ops.elementwise import ElementwiseBase, elementwise, elementwise_spec
from tensorops.ops.special_values import correct_zero_signs
from tensorops.protocols import Operand, T, X, binary


def _check_integers(
    k: Kernels,
    x: Array,
    other: Any,
    is_allowed: Callable[[Any], Any],
    error: type[Exception],
    message: str,
) -> Any:
    """Return `other`, failing the call if `x` holds integers and a value of it is not allowed."""
    if k.dtype_of(x).kind != INT or 0 in x.shape:
        return other
    if not isinstance(other, int):
        return k.require(other, is_allowed(other), error, message)
    if not is_allowed(other):
        raise error(message)
    return other


def check_exponent(k: Kernels, x: Array, exponent: Any) -> Any:
    """Return `exponent`, failing the call where an integer `x` has a negative one."""
    message = "pow: an integer to a negative power"
    return _check_integers(k, x, exponent, lambda value: value >= 0, ValueError, message)


def _check_divisor(k: Kernels, op: str, x: Array, divisor: Any) -> Any:
    message = f"{op}: integer division by zero"
    return _check_integers(k, x, divisor, lambda value: value != 0, ZeroDivisionError, message)


@inline_decomposition
def checked_pow(k: Kernels, x: Array, exponent: Any) -> Array:
    """Return `x ** exponent`, and 1 for `0j ** 0`, where some frameworks give NaN."""
    result, dtype = k.pow(x, check_exponent(k, x, exponent)), k.dtype_of(x)
    if dtype.kind != COMPLEX:
        return result
    return k.where((exponent == 0) & (result != 1), k.make_scalar(1, dtype, result), result)


@inline_decomposition
def checked_floor_divide(k: Kernels, x: Array, divisor: Any) -> Array:
    """Return `x // divisor`. At 0 and infinity, a floating result is the true quotient."""
    result = k.floor_divide(x, _check_divisor(k, "floor_divide", x, divisor))
    if k.dtype_of(x).kind != FLOAT:
        return result
    if isinstance(divisor, (int, float)):
        divisor = k.make_scalar(divisor, k.dtype_of(x), x)
    with k.quiet():
        quotient = k.stop_gradient(k.divide(x, divisor))
    is_ordinary = k.isfinite(quotient) & k.isfinite(divisor) & (x != 0)
    return k.where(is_ordinary, result, quotient)


@inline_decomposition
def checked_remainder(k: Kernels, x: Array, divisor: Any) -> Array:
    """Return `x % divisor`. A floating zero has the sign of `divisor`."""
    result = k.remainder(x, _check_divisor(k, "remainder", x, divisor))
    if k.dtype_of(x).kind != FLOAT:
        return result
    if isinstance(divisor, (int, float)):
        divisor = k.make_scalar(divisor, k.dtype_of(x), x)
    is_wrong = (result == 0) & (k.signbit(result) != k.signbit(divisor))
    return correct_zero_signs(k, result, is_wrong, -result)


def _as_tensor(k: Kernels, x: Any, like: Array) -> Array:
    return k.make_scalar(x, k.dtype_of(like), like) if type(x) in SCALAR_KINDS else x


def _differentiate_base(k: Kernels, base: Array, exponent: Any, _: Array) -> Array:
    if type(exponent) in SCALAR_KINDS:
        return k.multiply(
            k.pow(base, exponent - 1) if exponent else k.full_like(base, 1, k.dtype_of(base)),
            exponent,
        )
    return k.multiply(exponent, k.pow(k.fill(base, (base != 0) | (exponent != 0), 1), exponent - 1))


def _differentiate_exponent(k: Kernels, base: Array, _: Array, result: Array) -> Array:
    return k.multiply(result, k.log(k.fill(base, base != 0, 1)))


def _get_share(k: Kernels, x: Array, other: Array, selected: Array) -> Array:
    """Return 1 where a maximum or minimum has `selected` only `x`, and 0.5 where both tie."""
    share = k.cast((x == selected) | k.isnan(x), k.dtype_of(selected))
    return k.fill(share, x != other, 0.5)


def _differentiate_sign(k: Kernels, x: Array) -> Vjp:
    if k.dtype_of(x).kind != COMPLEX:
        return k.sign(x), ()
    result = k.sign(x)

    def pull_back(gradient: Array) -> Array:  # only the phase varies
        phase_gradient = k.cast(k.imag(k.multiply(gradient, result)), k.dtype_of(x))
        return k.fill(k.divide(phase_gradient * 1j, k.fill(x, x != 0, 1)), x != 0, 0)

    return result, [pull_back]


class ArithmeticOps(ElementwiseBase[T]):
    """Elementwise arithmetic, rounding and bitwise ops. Integers wrap on overflow.

    Operands are tensors, Python numbers or lists. They broadcast and are promoted to one dtype, and
    a result is valid where all operands are. Shapes that do not broadcast raise `ShapeError`, and
    an unsupported dtype raises `DTypeError`: "numeric" excludes bool. A Python int that does not
    fit an integer operand's dtype raises `OverflowError`.
    """

    _family = "arithmetic"

    @binary
    @elementwise_spec(NUMERIC, None, None, takes_scalar=True, safe_value=None)
    def add(self, x1: Operand, x2: Operand, /, *, donate: bool = False) -> Any:
        """Return `x1 + x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
            donate: Whether the result may reuse the memory of `x1`, which must not be used again.

        >>> ops.dtype_name(ops.add(ops.arange(3), ops.ones(3)))
        'float32'
        """
        return self._apply_binary("add", x1, x2, donate)

    @binary
    @elementwise_spec(NUMERIC, None, lambda *_: -1, takes_scalar=True, safe_value=None)
    def subtract(self, x1: Operand, x2: Operand, /, *, donate: bool = False) -> Any:
        """Return `x1 - x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
            donate: Whether the result may reuse the memory of `x1`, which must not be used again.
        """
        return self._apply_binary("subtract", x1, x2, donate)

    @binary
    @elementwise_spec(
        NUMERIC, lambda k, a, b, y: b, lambda k, a, b, y: a, takes_scalar=True, safe_value=0
    )
    def multiply(self, x1: Operand, x2: Operand, /, *, donate: bool = False) -> Any:
        """Return `x1 * x2`.

        Args:
            x1: The left operand.
            x2: The right operand.
            donate: Whether the result may reuse the memory of `x1`, which must not be used again.
        """
        return self._apply_binary("multiply", x1, x2, donate)

    @binary
    @elementwise_spec(
        NUMERIC_AS_FLOAT,
        lambda k, a, b, y: k.reciprocal(_as_tensor(k, b, y)),
        lambda k, a, b, y: -y / b,
        takes_scalar=True,
    )
    def divide(self, x1: Operand, x2: Operand, /, *, donate: bool = False) -> Any:
        """Return `x1 / x2`; float32 for integers.

        Args:
            x1: The dividend.
            x2: The divisor.
            donate: Whether the result may reuse the memory of `x1`, which must not be used again.
        """
        return self._apply_binary("divide", x1, x2, donate)

    @binary
    @elementwise_spec(
        NUMERIC,
        _differentiate_base,
        _differentiate_exponent,
        kernel=checked_pow,
        takes_scalar=True,
        checks_integers=True,
    )
    def pow(self, x1: Operand, x2: Operand, /, *, donate: bool = False) -> Any:
        """Return `x1 ** x2`.

        Args:
            x1: The base.
            x2: The exponent.
            donate: Whether the result may reuse the memory of `x1`, which must not be used again.

        Raises:
            ValueError: If both are integers and `x2` is negative.
        """
        return self._apply_binary("pow", x1, x2, donate)

    @binary
    @elementwise_spec(REAL, kernel=checked_floor_divide, takes_scalar=True, checks_integers=True)
    def floor_divide(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 / x2` rounded toward negative infinity.

        Args:
            x1: The dividend, integer or real floating.
            x2: The divisor, likewise.

        Raises:
            ZeroDivisionError: If both are integers and `x2` is zero.
        """
        return self._apply_binary("floor_divide", x1, x2)

    @binary
    @elementwise_spec(
        REAL,
        None,
        lambda k, a, b, y: -k.floor_divide(a, b),
        kernel=checked_remainder,
        takes_scalar=True,
        checks_integers=True,
    )
    def remainder(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 % x2`, with the sign of `x2`.

        Args:
            x1: The dividend, integer or real floating.
            x2: The divisor, likewise.

        Raises:
            ZeroDivisionError: If both are integers and `x2` is zero.
        """
        return self._apply_binary("remainder", x1, x2)

    @binary
    @elementwise_spec(
        ORDERED,
        lambda k, a, b, y: _get_share(k, a, b, y),
        lambda k, a, b, y: _get_share(k, b, a, y),
        selects=True,
    )
    def maximum(self, x1: Operand, x2: Operand, /) -> Any:
        """Return the elementwise maximum. NaN propagates.

        Args:
            x1: A bool, integer or real floating operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("maximum", x1, x2)

    @binary
    @elementwise_spec(
        ORDERED,
        lambda k, a, b, y: _get_share(k, a, b, y),
        lambda k, a, b, y: _get_share(k, b, a, y),
        selects=True,
    )
    def minimum(self, x1: Operand, x2: Operand, /) -> Any:
        """Return the elementwise minimum. NaN propagates.

        Args:
            x1: A bool, integer or real floating operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("minimum", x1, x2)

    @elementwise_spec(NUMERIC, lambda *_: -1, safe_value=None)
    def negative(self, x: X, /) -> X:
        """Return `-x`.

        Args:
            x: A numeric tensor.
        """
        return self._apply_unary("negative", x)

    @elementwise_spec(NUMERIC, None, safe_value=None)
    def positive(self, x: X, /) -> X:
        """Return `+x`.

        Args:
            x: A numeric tensor.
        """
        k, tensor = self._promote_operand("positive", x)
        return k.copy(tensor)

    @elementwise_spec(
        NUMERIC,
        lambda k, x, y: k.conj(k.sign(x)) if x.dtype != y.dtype else k.sign(x),
        selects=True,
    )
    def abs(self, x: X, /) -> X:
        """Return the absolute value, with gradient 0 at zero.

        Args:
            x: A numeric tensor. If it is complex, the result is real.
        """
        return self._apply_unary("abs", x)

    @elementwise_spec(NUMERIC)
    def sign(self, x: X, /) -> X:
        """Return -1, 0 or 1, or NaN for NaN; `x / abs(x)` if complex.

        Args:
            x: A numeric tensor.
        """
        return self._apply_unary("sign", x)

    @elementwise_spec(NUMERIC, lambda k, x, y: 2 * x)
    def square(self, x: X, /) -> X:
        """Return `x * x`.

        Args:
            x: A numeric tensor.
        """
        return self._apply_unary("square", x)

    @elementwise_spec(ANY_AS_FLOAT, lambda k, x, y: -y * y)
    def reciprocal(self, x: X, /) -> X:
        """Return `1 / x`; float32 for bools and integers.

        Args:
            x: A tensor of any dtype.
        """
        return self._apply_unary("reciprocal", x)

    @elementwise_spec(REAL)
    def ceil(self, x: X, /) -> X:
        """Return `x` rounded toward positive infinity, in its dtype.

        Args:
            x: An integer or real floating tensor.
        """
        return self._apply_float_op("ceil", x)

    @elementwise_spec(REAL)
    def floor(self, x: X, /) -> X:
        """Return `x` rounded toward negative infinity, in its dtype.

        Args:
            x: An integer or real floating tensor.
        """
        return self._apply_float_op("floor", x)

    @elementwise_spec(REAL)
    def trunc(self, x: X, /) -> X:
        """Return `x` rounded toward zero, in its dtype.

        Args:
            x: An integer or real floating tensor.
        """
        return self._apply_float_op("trunc", x)

    @elementwise_spec(NUMERIC)
    def round(self, x: X, /) -> X:
        """Return `x` rounded to the nearest integer, ties to even, in its dtype.

        Args:
            x: A numeric tensor.
        """
        return self._apply_float_op("round", x)

    def _apply_complex_op(self, op: str, x: Any) -> Array:
        k, tensor = self._promote_operand(op, x)
        dtype = self._dtype_info_by_native[tensor.dtype]
        if dtype.kind == COMPLEX:
            return k.copy(elementwise(k, op, tensor))  # frameworks return a view
        return k.full_like(tensor, 0, dtype) if op == "imag" else k.copy(tensor)

    @elementwise_spec(NUMERIC, None, safe_value=None)
    def real(self, x: X, /) -> X:
        """Return the real part.

        Args:
            x: A numeric tensor.
        """
        return self._apply_complex_op("real", x)

    @elementwise_spec(NUMERIC, safe_value=None)
    def imag(self, x: X, /) -> X:
        """Return the imaginary part; zeros for a real tensor.

        Args:
            x: A numeric tensor.
        """
        return self._apply_complex_op("imag", x)

    @elementwise_spec(NUMERIC, safe_value=None)
    def conj(self, x: X, /) -> X:
        """Return the complex conjugate.

        Args:
            x: A numeric tensor.
        """
        return self._apply_complex_op("conj", x)

    @elementwise_spec(BITS)
    def bitwise_invert(self, x: X, /) -> X:
        """Return `~x`.

        Args:
            x: A bool or integer tensor.
        """
        return self._apply_unary("bitwise_invert", x)

    @binary
    @elementwise_spec(BITS)
    def bitwise_and(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 & x2`.

        Args:
            x1: A bool or integer operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("bitwise_and", x1, x2)

    @binary
    @elementwise_spec(BITS)
    def bitwise_or(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 | x2`.

        Args:
            x1: A bool or integer operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("bitwise_or", x1, x2)

    @binary
    @elementwise_spec(BITS)
    def bitwise_xor(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 ^ x2`.

        Args:
            x1: A bool or integer operand.
            x2: The other operand, likewise.
        """
        return self._apply_binary("bitwise_xor", x1, x2)

    @binary
    @elementwise_spec(INTEGER)
    def bitwise_left_shift(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 << x2`.

        Args:
            x1: The integers to shift.
            x2: The number of bits to shift by.
        """
        return self._apply_binary("bitwise_left_shift", x1, x2)

    @binary
    @elementwise_spec(INTEGER)
    def bitwise_right_shift(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 >> x2`, an arithmetic shift.

        Args:
            x1: The integers to shift.
            x2: The number of bits to shift by.
        """
        return self._apply_binary("bitwise_right_shift", x1, x2)


# These are not holomorphic, so no factor expresses their gradients.
VJP_RULES["sign"] = _differentiate_sign
VJP_RULES["conj"] = lambda k, x: (k.conj(x), [k.conj])
VJP_RULES["imag"] = lambda k, x: (k.imag(x), [lambda g: k.cast(g, k.dtype_of(x)) * -1j])
