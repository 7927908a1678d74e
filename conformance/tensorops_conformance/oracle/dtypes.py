"""Dtypes by name: their ranges, rounding and promotion."""

import math
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

INTEGERS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
# Significand bits and largest exponent.
FLOATS = {"float32": (24, 128), "float64": (53, 1024), "float16": (11, 16), "bfloat16": (8, 128)}
HALVES = ("float16", "bfloat16")
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
DTYPES = (*FLOATS, *INTEGERS, "bool", *COMPLEX_PARTS)
KINDS = "bifc"  # bool < integer < float < complex


@dataclass
class Evaluation:
    """The settings of one oracle call, and the names of the errors recorded during it."""

    index_dtype: str = "int64"
    rounding: bool = True
    """Whether floats are rounded to their dtype. Finite differences need full precision."""
    errors: list[str] = field(default_factory=list)


EVALUATION: ContextVar[Evaluation] = ContextVar("evaluation")


class EvaluationAborted(Exception):
    """Stops an evaluation after an error from which it cannot continue."""


def require(condition: object, error: str) -> None:
    """Record `error` unless `condition` holds.

    A call with two errors may raise either, so evaluation continues after a dtype or index error.
    """
    if not condition:
        EVALUATION.get().errors.append(error)
        if error not in ("DTypeError", "OverflowError", "IndexError"):
            raise EvaluationAborted


def get_index_dtype() -> str:
    """The dtype of indices, counts and Python ints."""
    return EVALUATION.get(Evaluation()).index_dtype


def get_kind(dtype: str) -> str:
    """One letter of `KINDS`."""
    return "i" if dtype in INTEGERS else "f" if dtype in FLOATS else dtype[0]


def get_kind_rank(dtype: str) -> int:
    """The index of the dtype's kind in `KINDS`."""
    return KINDS.index(get_kind(dtype))


def get_bit_width(dtype: str) -> int:
    """The width in the dtype's name."""
    return int(dtype.lstrip("abcefilmnoptux") or 8)


def get_real_dtype(dtype: str) -> str:
    """The dtype of `abs(x)`."""
    return COMPLEX_PARTS.get(dtype, dtype)


def get_limits(dtype: str) -> tuple[Any, Any]:
    """The lowest and highest finite values."""
    if dtype == "bool":
        return False, True
    if dtype in INTEGERS:
        low = 0 if dtype[0] == "u" else -(2 ** (get_bit_width(dtype) - 1))
        return low, low + 2 ** get_bit_width(dtype) - 1
    precision, exponent = FLOATS[get_real_dtype(dtype)]
    high = math.ldexp(1 - 2.0**-precision, exponent)
    return -high, high


def get_epsilon(dtype: str) -> float:
    """The gap between 1 and the next value."""
    return 2.0 ** (1 - FLOATS[get_real_dtype(dtype)][0])


def get_smallest_normal(dtype: str) -> float:
    """The smallest positive value that is not subnormal."""
    return 2.0 ** (2 - FLOATS[get_real_dtype(dtype)][1])


def _round(value: float, dtype: str) -> float:
    evaluation = EVALUATION.get(None)
    if dtype == "float64" or not math.isfinite(value) or (evaluation and not evaluation.rounding):
        return value
    precision, largest = FLOATS[dtype]
    exponent = max(math.frexp(value)[1], 3 - largest)
    if exponent <= largest:
        rounded = math.ldexp(round(math.ldexp(value, precision - exponent)), exponent - precision)
        if abs(rounded) < 2.0**largest:
            return math.copysign(rounded, value)
    return math.copysign(math.inf, value)


def convert(value: Any, dtype: str) -> Any:
    """`value` as `dtype` stores it: ints wrap, floats saturate into ints, NaN becomes 0."""
    if value is None or value is ...:
        return value
    if dtype == "bool":
        return bool(value != 0)
    if dtype in FLOATS:
        return _round(float(value), dtype)
    if dtype in COMPLEX_PARTS:
        part, value = COMPLEX_PARTS[dtype], complex(value)
        return complex(_round(value.real, part), _round(value.imag, part))
    low, high = get_limits(dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, low), high))
    return (value - low) % (high - low + 1) + low


def convert_scalar(value: Any, dtype: str) -> Any:
    """A Python scalar as `dtype`; an int must fit."""
    if dtype != "bool" and isinstance(value, int):
        low, high = get_limits(dtype)
        require(low <= value <= high, "OverflowError")
    return convert(value, dtype)


def get_default_dtype(value: object) -> str:
    """The default dtype of a Python scalar."""
    names: dict[type, str] = {bool: "bool", float: "float32", complex: "complex64"}
    return names.get(type(value), get_index_dtype())


def promote(a: str, b: str) -> str:
    """The promoted dtype of `a` and `b`."""
    a, b = sorted((a, b), key=lambda dtype: (get_kind_rank(dtype), get_bit_width(dtype)))
    if (a, b) == ("float64", "complex64"):
        return "complex128"
    if {a, b} == {"float16", "bfloat16"}:
        return "float32"
    if get_kind(a) == get_kind(b) == "i" and a[0] != b[0]:
        signed, unsigned = sorted((a, b))
        width = max(get_bit_width(signed), 2 * get_bit_width(unsigned))
        require(width <= 64, "DTypeError")
        return f"int{width}"
    return b


def get_float_dtype(dtype: str) -> str:
    """The dtype in which a float op computes."""
    return dtype if get_kind(dtype) in "fc" else "float32"


def get_accumulator_dtype(dtype: str) -> str:
    """The dtype of a sum or product."""
    narrow = get_kind(dtype) in "bi" and get_bit_width(dtype) < get_bit_width(get_index_dtype())
    return get_index_dtype() if narrow else dtype
