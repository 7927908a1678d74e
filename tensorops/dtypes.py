"""The dtypes and their promotion rules, independent of any backend."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

from tensorops.errors import DTypeError

Scalar = bool | int | float | complex

# Kinds, in promotion order.
BOOL, INT, FLOAT, COMPLEX = range(4)
SCALAR_KINDS: dict[type, int] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


@dataclass(frozen=True, eq=False)
class DType:
    """A dtype's properties. A complex dtype has the limits and precision of its components."""

    name: str
    kind: int
    bits: int
    min: int | float
    max: int | float
    precision: int = 0
    """Significant bits of a floating dtype."""
    is_half: bool = False
    """Whether this is float16 or bfloat16."""

    def __reduce__(self) -> tuple[Callable[[str], "DType"], tuple[str]]:
        return _named, (self.name,)  # dtypes compare by identity, in other processes too

    @property
    def lowest(self) -> Scalar:
        """The identity element of `max` for this dtype."""
        return -math.inf if self.kind >= FLOAT else self.min

    @property
    def highest(self) -> Scalar:
        """The identity element of `min` for this dtype."""
        return math.inf if self.kind >= FLOAT else self.max


def _named(name: str) -> DType:
    return DTYPES[name]


def _make_float_dtype(name: str, kind: int, bits: int, precision: int, max_exponent: int) -> DType:
    largest = math.ldexp(1 - 2.0**-precision, max_exponent)
    return DType(name, kind, bits, -largest, largest, precision, bits == 16)


_WIDTHS = (8, 16, 32, 64)
DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", BOOL, 8, False, True),
        *(DType(f"int{n}", INT, n, -(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in _WIDTHS),
        *(DType(f"uint{n}", INT, n, 0, 2**n - 1) for n in _WIDTHS),
        _make_float_dtype("float16", FLOAT, 16, 11, 16),
        _make_float_dtype("bfloat16", FLOAT, 16, 8, 128),
        _make_float_dtype("float32", FLOAT, 32, 24, 128),
        _make_float_dtype("float64", FLOAT, 64, 53, sys.float_info.max_exp),
        _make_float_dtype("complex64", COMPLEX, 64, 24, 128),
        _make_float_dtype("complex128", COMPLEX, 128, 53, sys.float_info.max_exp),
    )
}
BOOLEAN, UINT8, INT32, INT64 = (DTYPES[name] for name in ("bool", "uint8", "int32", "int64"))
FLOAT32, FLOAT64 = DTYPES["float32"], DTYPES["float64"]
COMPLEX64, COMPLEX128 = DTYPES["complex64"], DTYPES["complex128"]


def get_real_dtype(dtype: DType) -> DType:
    """Return the dtype of a complex dtype's components, and any other dtype unchanged."""
    return DTYPES[f"float{dtype.bits // 2}"] if dtype.kind == COMPLEX else dtype


def promote(op: str, a: DType, b: DType) -> DType:
    """Return the dtype in which tensors of dtypes `a` and `b` are combined."""
    if a is b:
        return a
    if a.kind != b.kind:
        low, high = (a, b) if a.kind < b.kind else (b, a)
        return COMPLEX128 if low is FLOAT64 else high
    if a.kind != INT or (a.min < 0) == (b.min < 0):
        return FLOAT32 if a.bits == b.bits else a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.min < 0 else (b, a)
    if unsigned.bits == 64:
        raise DTypeError(f"{op}: {a.name} and {b.name} have no common dtype; cast with ops.astype")
    return DTYPES[f"int{max(signed.bits, 2 * unsigned.bits)}"]


def promote_scalar(dtype: DType | None, kind: int, index_dtype: DType) -> DType:
    """Return the dtype in which Python data of `kind` is combined with a tensor, if any."""
    if dtype is not None and kind <= dtype.kind:
        return dtype
    return COMPLEX128 if dtype is FLOAT64 else (BOOLEAN, index_dtype, FLOAT32, COMPLEX64)[kind]


def convert_scalar(op: str, value: Scalar, dtype: DType) -> Scalar:
    """Return `value` as the Python number that `dtype` stores for it, as a cast would."""
    if dtype.kind == BOOL:
        return bool(value)
    if isinstance(value, int):
        if not dtype.min <= value <= dtype.max:
            raise OverflowError(f"{op}: {value} does not fit {dtype.name}")
        return int(value) if dtype.kind == INT else float(value)
    if isinstance(value, complex):
        if dtype.kind != COMPLEX:
            raise DTypeError(f"{op}: {value} is complex and does not fit {dtype.name}")
        return complex(_convert_float(value.real, dtype), _convert_float(value.imag, dtype))
    if dtype.kind == INT:
        return 0 if math.isnan(value) else int(min(max(value, dtype.min), dtype.max))
    return _convert_float(value, dtype)


def _convert_float(value: float, dtype: DType) -> float:
    # Frameworks warn or raise where a cast would round to the largest value or to infinity.
    if abs(value) > dtype.max:
        overflows = abs(value) >= dtype.max * (1 + 2.0 ** -(dtype.precision + 1))
        return math.copysign(math.inf if overflows else dtype.max, value)
    return value


def is_representable(value: Scalar, dtype: DType) -> bool:
    """Return whether the real `value` is zero or a normal number of the floating `dtype`."""
    magnitude = abs(value)
    if not 4 / dtype.max <= magnitude <= dtype.max:
        return magnitude == 0
    return math.ldexp(math.frexp(magnitude)[0], dtype.precision).is_integer()


def find_neighbors(value: int | float, dtype: DType) -> tuple[Scalar | None, Scalar | None]:
    """Return the values of `dtype` just below and just above `value`; None where there is none.

    Both are `value` if it is representable. For a floating dtype, `value` must be an int.
    """
    if value > dtype.max:
        return dtype.max, math.inf if dtype.kind >= FLOAT else None
    if value < dtype.min:
        return -math.inf if dtype.kind >= FLOAT else None, dtype.min
    if dtype.kind < FLOAT:
        return (None, None) if value != value else (math.floor(value), math.ceil(value))
    if abs(value) <= 2**dtype.precision:
        return float(value), float(value)
    spacing = 1 << (int(value).bit_length() - dtype.precision)
    return float(value // spacing * spacing), float(-(-value // spacing) * spacing)


@dataclass(frozen=True, eq=False)
class Domain:
    """The kinds of dtype that an op accepts, and the dtype it computes each in."""

    description: str
    kinds: tuple[int, ...]
    casts_to: DType | None = None
    """Bool for logical ops, which cast everything. Float32 for those that cast bools and ints."""
    is_exact: bool = False
    """Whether integers that float32 would round are left for the op to convert."""

    def resolve(self, op: str, dtype: DType) -> DType:
        """Return the dtype to compute in, or raise if `dtype` is not accepted."""
        if dtype.kind not in self.kinds:
            raise DTypeError(f"{op}: expected {self.description} tensors, got {dtype.name}")
        if self.casts_to is None or (self.casts_to is FLOAT32 and dtype.kind >= FLOAT):
            return dtype
        return dtype if self.is_exact and dtype.bits > FLOAT32.precision else self.casts_to


def _make_float_domain(domain: Domain, is_exact: bool = False) -> Domain:
    return Domain(domain.description, domain.kinds, FLOAT32, is_exact)


ANY = Domain("any", (BOOL, INT, FLOAT, COMPLEX))
STORED = Domain("any", ANY.kinds)
"""For ops that only move values, which a backend can do with more dtypes than it computes in."""
LOGICAL = Domain("any", ANY.kinds, BOOLEAN)
NUMERIC = Domain("numeric", (INT, FLOAT, COMPLEX))
REAL = Domain("integer or real floating", (INT, FLOAT))
ORDERED = Domain("bool, integer or real floating", (BOOL, INT, FLOAT))
BITS = Domain("bool or integer", (BOOL, INT))
INTEGER = Domain("integer", (INT,))
ANY_AS_FLOAT, NUMERIC_AS_FLOAT = _make_float_domain(ANY), _make_float_domain(NUMERIC)
REAL_AS_FLOAT, ORDERED_AS_FLOAT = _make_float_domain(REAL), _make_float_domain(ORDERED)
ANY_AS_STATISTIC = _make_float_domain(ANY, is_exact=True)
ORDERED_AS_STATISTIC = _make_float_domain(ORDERED, is_exact=True)
