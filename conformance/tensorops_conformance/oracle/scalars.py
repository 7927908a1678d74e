"""Arithmetic on single numbers, giving IEEE 754 results where Python raises."""

import cmath
import math
from collections.abc import Callable, Iterable
from math import inf, nan
from typing import Any

from .dtypes import require


def make_ieee_function(name: str, poles: dict[float, float] | None = None) -> Callable[[Any], Any]:
    """The function `name` of `math` or `cmath`; NaN outside its domain, except at poles."""

    def function(x: Any) -> Any:
        try:
            return getattr(cmath if isinstance(x, complex) else math, name)(x)
        except OverflowError:
            return math.copysign(inf, x if name == "sinh" else 1)
        except ValueError:
            return (poles or {}).get(x, nan)

    return function


exp = make_ieee_function("exp")
log = make_ieee_function("log", {0: -inf})
sqrt = make_ieee_function("sqrt")


def expm1(x: Any) -> Any:
    """`exp(x) - 1`."""
    return exp(x) - 1 if isinstance(x, complex) else make_ieee_function("expm1")(x)


def log1p(x: Any) -> Any:
    """`log(1 + x)`."""
    return log(1 + x) if isinstance(x, complex) else make_ieee_function("log1p", {-1: -inf})(x)


def make_rounding_function(rounder: Callable[[float], int]) -> Callable[[Any], Any]:
    """Round with `rounder`, keeping infinities, NaN and the sign of zero."""

    def function(x: Any) -> Any:
        if isinstance(x, complex):
            return complex(function(x.real), function(x.imag))
        return math.copysign(rounder(x), x) if isinstance(x, float) and math.isfinite(x) else x

    return function


def sign(x: Any) -> Any:
    """The sign of `x`; `x / abs(x)` for a complex number."""
    if isinstance(x, complex):
        return x / abs(x) if x else 0
    return x if x != x else (x > 0) - (x < 0)


def sign_bit(x: float) -> Any:
    """Whether `x` is negative. The sign of a NaN is unspecified."""
    return math.copysign(1, x) < 0 if x == x else ...


def copy_sign(a: float, b: float) -> Any:
    """`a` with the sign of `b`, unless that is NaN."""
    return math.copysign(a, b) if b == b else ...


def divide(a: Any, b: Any) -> Any:
    """`a / b`."""
    if b != 0:
        return a / b
    return ... if isinstance(a, complex) else a * math.copysign(inf, b)


def floor_divide(a: Any, b: Any) -> Any:
    """`a // b`."""
    require(b != 0 or isinstance(b, float), "ZeroDivisionError")
    return a // b if b and inf not in (abs(a), abs(b)) else divide(a, b)


def remainder(a: Any, b: Any) -> Any:
    """`a % b`, with the sign of `b`."""
    require(b != 0 or isinstance(b, float), "ZeroDivisionError")
    return a % b if b else nan


def power(a: Any, b: Any) -> Any:
    """`a ** b`; for ints, only the 64 bits that can survive wrapping."""
    if isinstance(a, int):
        require(b >= 0, "ValueError")
        return pow(a, b, 2**64)
    if isinstance(a, complex):
        return a**b if a or not b else ...
    infinity = math.copysign(inf, a) if b % 2 == 1 else inf
    try:
        return math.pow(a, b)
    except OverflowError:
        return infinity
    except ValueError:
        return infinity if a == 0 else nan


def shift_left(a: int, b: int) -> int:
    """`a << b`; a negative count shifts every bit out."""
    return a << (b if 0 <= b < 64 else 64)


def shift_right(a: int, b: int) -> int:
    """`a >> b`; a negative count shifts every bit out."""
    return a >> (b if 0 <= b < 64 else 64)


def get_sort_key(x: Any) -> tuple[Any, ...]:
    """A sort key under which NaN is the largest value."""
    return (1, 0, 0) if x != x else (0, x.real, x.imag)


def find_max(*values: Any) -> Any:
    """The first NaN, or else the first largest value."""
    return max(values, key=get_sort_key)


def find_min(*values: Any) -> Any:
    """The first NaN, or else the first smallest value."""
    return min(values, key=lambda x: (x == x, x if x == x else 0))


def sum_exactly(values: Iterable[Any]) -> Any:
    """The sum, exact wherever it is finite."""
    values = list(values)
    if all(isinstance(x, float) and math.isfinite(x) for x in values) and values:
        return math.fsum(values)
    return sum(values)


def logsumexp(*values: float) -> float:
    """`log(sum(exp(values)))` without overflow."""
    top = find_max(-inf, *values)
    if not math.isfinite(top):
        return float(top)
    others = sorted(values)[:-1]
    return float(top + math.log1p(sum_exactly(exp(x - top) for x in others)))


def sigmoid(x: float) -> float:
    """The logistic function."""
    return float(1 / (1 + exp(-x)))


def interpolate(low: float, high: float, fraction: float) -> Any:
    """Linear interpolation from `low` to `high` at `fraction`; either end may be infinite."""
    return low if fraction == 0 or low == high else low * (1 - fraction) + high * fraction
