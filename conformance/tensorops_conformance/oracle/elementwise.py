"""Elementwise ops. `ELEMENTWISE_OPS` has one entry for each regular one."""

import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import scalars
from .arrays import (
    Array,
    apply_elementwise,
    broadcast_shapes,
    build_array,
    cast,
    cast_compared,
    cast_operand,
    filter_valid,
    get_common_dtype,
    promote_operands,
)
from .dtypes import (
    FLOATS,
    get_float_dtype,
    get_kind,
    get_limits,
    get_real_dtype,
    get_smallest_normal,
    require,
)


def _keep_dtype(dtype: str) -> str:
    return dtype


def _get_bool_dtype(dtype: str) -> str:
    return "bool"


@dataclass(frozen=True)
class Elementwise:
    """A scalar function, the dtype kinds that it accepts, and its compute and result dtypes."""

    function: Callable[..., Any]
    kinds: str
    arity: int = 1
    computes_in: Callable[[str], str] = _keep_dtype
    returns: Callable[[str], str] = _keep_dtype
    exact: bool = True

    def __call__(self, *operands: Any, donate: bool = False) -> Array:
        """The op's result."""
        require(get_kind(get_common_dtype(*operands)) in self.kinds, "DTypeError")
        dtype = self.computes_in(get_common_dtype(*operands))
        arrays = [cast_operand(x, dtype) for x in operands]
        if get_kind(dtype) == "i" and isinstance(operands[-1], int) and arrays[0].data:
            self.function(1, arrays[-1].data[0])  # A scalar divisor of 0 raises under any mask.
        return apply_elementwise(self.function, self.returns(dtype), *arrays)


def make_float_op(function: Callable[..., Any], kinds: str = "bifc", arity: int = 1) -> Elementwise:
    """An inexact op that computes in a float dtype."""
    return Elementwise(function, kinds, arity, computes_in=get_float_dtype, exact=False)


def _make_logical_op(function: Callable[..., Any], arity: int) -> Elementwise:
    return Elementwise(function, "bifc", arity, computes_in=_get_bool_dtype)


def _invert(x: int) -> int:
    return not x if isinstance(x, bool) else ~x


ELEMENTWISE_OPS: dict[str, Elementwise] = {
    **{
        name: make_float_op(scalars.make_ieee_function(name))
        for name in ("cos", "sin", "tan", "exp", "sqrt")
    },
    **{name: make_float_op(scalars.make_ieee_function(name)) for name in ("acos", "asin", "atan")},
    **{name: make_float_op(scalars.make_ieee_function(name)) for name in ("cosh", "sinh", "tanh")},
    **{name: make_float_op(scalars.make_ieee_function(name)) for name in ("acosh", "asinh")},
    "atanh": make_float_op(scalars.make_ieee_function("atanh", {1: math.inf, -1: -math.inf})),
    "expm1": make_float_op(scalars.expm1),
    "log": make_float_op(scalars.log),
    "log1p": make_float_op(scalars.log1p),
    "log2": make_float_op(lambda x: scalars.log(x) / math.log(2)),
    "log10": make_float_op(lambda x: scalars.log(x) / math.log(10)),
    "reciprocal": make_float_op(lambda x: scalars.divide(type(x)(1), x)),
    "erf": make_float_op(math.erf, "bif"),
    "sigmoid": make_float_op(scalars.sigmoid, "bif"),
    "silu": make_float_op(lambda x: x * scalars.sigmoid(x), "bif"),
    "relu": Elementwise(lambda x: scalars.find_max(x, 0), "if"),
    "abs": Elementwise(abs, "ifc", returns=get_real_dtype, exact=False),
    "negative": Elementwise(operator.neg, "ifc"),
    "positive": Elementwise(operator.pos, "ifc"),
    "sign": Elementwise(scalars.sign, "ifc", exact=False),
    "square": Elementwise(lambda x: x * x, "ifc", exact=False),
    "ceil": Elementwise(scalars.make_rounding_function(math.ceil), "if"),
    "floor": Elementwise(scalars.make_rounding_function(math.floor), "if"),
    "trunc": Elementwise(scalars.make_rounding_function(math.trunc), "if"),
    "round": Elementwise(scalars.make_rounding_function(round), "ifc"),
    "real": Elementwise(lambda x: x.real, "ifc", returns=get_real_dtype),
    "imag": Elementwise(lambda x: x.imag, "ifc", returns=get_real_dtype),
    "conj": Elementwise(lambda x: x.conjugate(), "ifc"),
    "isnan": Elementwise(cmath.isnan, "bifc", returns=_get_bool_dtype),
    "isinf": Elementwise(cmath.isinf, "bifc", returns=_get_bool_dtype),
    "isfinite": Elementwise(cmath.isfinite, "bifc", returns=_get_bool_dtype),
    "signbit": Elementwise(scalars.sign_bit, "bif", returns=_get_bool_dtype),
    "add": Elementwise(operator.add, "ifc", 2, exact=False),
    "subtract": Elementwise(operator.sub, "ifc", 2, exact=False),
    "multiply": Elementwise(operator.mul, "ifc", 2, exact=False),
    "divide": make_float_op(scalars.divide, "ifc", 2),
    "floor_divide": Elementwise(scalars.floor_divide, "if", 2, exact=False),
    "remainder": Elementwise(scalars.remainder, "if", 2, exact=False),
    "pow": Elementwise(scalars.power, "ifc", 2, exact=False),
    "maximum": Elementwise(scalars.find_max, "bif", 2),
    "minimum": Elementwise(scalars.find_min, "bif", 2),
    "atan2": make_float_op(math.atan2, "if", 2),
    "hypot": make_float_op(math.hypot, "if", 2),
    "copysign": make_float_op(scalars.copy_sign, "if", 2),
    "logaddexp": make_float_op(scalars.logsumexp, "if", 2),
    "bitwise_invert": Elementwise(_invert, "bi"),
    "bitwise_and": Elementwise(operator.and_, "bi", 2),
    "bitwise_or": Elementwise(operator.or_, "bi", 2),
    "bitwise_xor": Elementwise(operator.xor, "bi", 2),
    "bitwise_left_shift": Elementwise(scalars.shift_left, "i", 2),
    "bitwise_right_shift": Elementwise(scalars.shift_right, "i", 2),
    "logical_not": _make_logical_op(operator.not_, 1),
    "logical_and": _make_logical_op(operator.and_, 2),
    "logical_or": _make_logical_op(operator.or_, 2),
    "logical_xor": _make_logical_op(operator.xor, 2),
}


@dataclass(frozen=True)
class Comparison:
    """A comparison. It is exact wherever an operand is an integer."""

    function: Callable[[Any, Any], bool]
    kinds: str

    def __call__(self, *operands: Any) -> Array:
        """The op's result."""
        return apply_elementwise(self.function, "bool", *cast_compared(*operands, kinds=self.kinds))


COMPARISONS = {
    "equal": Comparison(operator.eq, "bifc"),
    "not_equal": Comparison(operator.ne, "bifc"),
    "less": Comparison(operator.lt, "bif"),
    "less_equal": Comparison(operator.le, "bif"),
    "greater": Comparison(operator.gt, "bif"),
    "greater_equal": Comparison(operator.ge, "bif"),
}


def nextafter(x1: Any, x2: Any) -> Array:
    """The next representable value after `x1` in the direction of `x2`."""
    require(get_kind(get_common_dtype(x1, x2)) in "if", "DTypeError")
    dtype = get_float_dtype(get_common_dtype(x1, x2))

    def step(a: float, b: float) -> Any:
        if a != a or b != b or a == b:
            return b if a == a else a
        if math.isinf(a):
            return math.copysign(get_limits(dtype)[1], a)
        if abs(a) <= get_smallest_normal(dtype):
            return ...  # Backends may flush subnormals.
        exponent = math.frexp(min(abs(a), abs(math.nextafter(a, b))))[1]
        return a + math.copysign(2.0 ** (exponent - FLOATS[dtype][0]), b - a)

    return apply_elementwise(step, dtype, cast(x1, dtype), cast(x2, dtype))


def where(condition: Array, x1: Any, x2: Any) -> Array:
    """The chosen side, valid where the condition and that side are."""
    require(condition.dtype == "bool", "DTypeError")
    a, b = promote_operands(x1, x2)
    shape = broadcast_shapes(condition.shape, a.shape, b.shape)
    return build_array(
        shape, a.dtype, lambda p: None if condition[p] is None else (a if condition[p] else b)[p]
    )


def clamp(x: Array, min: Any = None, max: Any = None, *, donate: bool = False) -> Array:
    """`x` clamped to the bounds and to its dtype's range; `max` takes precedence over `min`."""
    dtype = get_common_dtype(*filter_valid([x, min, max]))
    require(get_kind(dtype) != "c", "DTypeError")
    result = cast(x, dtype)
    bounds = zip((min, max), (scalars.find_max, scalars.find_min), get_limits(dtype), strict=True)
    for bound, choose, limit in bounds:
        # A non-binding bound may be out of range.
        if type(bound) is int and get_kind(dtype) == "i":
            bound = choose(bound, limit)
        if bound is not None:
            result = apply_elementwise(choose, dtype, result, cast_operand(bound, dtype))
    if get_kind(dtype) == get_kind(x.dtype) == "i":
        limits = get_limits(x.dtype)
        return apply_elementwise(lambda value: sorted([value, *limits])[1], x.dtype, result)
    return cast(result, x.dtype) if get_kind(dtype) == get_kind(x.dtype) else result


def nan_to_num(x: Array, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """NaN and the infinities replaced; by default with 0 and the dtype's finite limits."""
    low, high = get_limits(x.dtype)
    infinities = {math.inf: high if posinf is None else posinf}
    infinities[-math.inf] = low if neginf is None else neginf

    def replace(value: Any) -> Any:
        if isinstance(value, complex):
            return complex(replace(value.real), replace(value.imag))
        return nan if value != value else infinities.get(value, value)

    return apply_elementwise(replace, x.dtype, x)


OPS = {**ELEMENTWISE_OPS, **COMPARISONS, "clip": clamp}
