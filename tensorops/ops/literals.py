"""Validation and representation of Python data before its conversion to a tensor."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from tensorops.dtypes import BOOL, FLOAT, FLOAT32, SCALAR_KINDS, DType, Scalar, convert_scalar
from tensorops.errors import DTypeError, ShapeError
from tensorops.shapes import Shape

SEQUENCES = (list, tuple, range)
MAX_DEPTH = 32
MAX_ELEMENTS = 2**27
"""The maximum element count of Python data. A range or shared sublists can exceed any memory."""

_FLOAT32_EXACT_LIMIT, _FLOAT64_EXACT_LIMIT = 2.0**24, 2.0**53


class Literal:
    """Python numbers in row-major order, weakly typed as a Python scalar is."""

    def __init__(self, shape: Shape, values: Sequence[Any], types: set[type]) -> None:
        self.shape, self.values, self.types = shape, values, types
        self.kind = max([SCALAR_KINDS[kind] for kind in types]) if types else BOOL

    def convert_values(self, op: str, dtype: DType) -> Sequence[Scalar]:
        """Return the values, converted and range-checked for `dtype`."""
        if self.kind > dtype.kind or (self.kind >= FLOAT and int in self.types):
            return [convert_scalar(op, value, dtype) for value in self.values]
        if int in self.types:
            convert_scalar(op, min(self.values), dtype)
            convert_scalar(op, max(self.values), dtype)
        return self.values


class TypedScalar:
    """A number that keeps its dtype, as a 0-d tensor does."""

    def __init__(self, value: Any, dtype: DType) -> None:
        self.value, self.dtype = value, dtype


PYTHON_DATA = frozenset([*SCALAR_KINDS, Literal, TypedScalar])
"""The types of operands that are not tensors yet."""


def as_literal(item: Any) -> Literal:
    """Return an operand of one of the types in `PYTHON_DATA` as a Literal."""
    if type(item) is Literal:
        return item
    value = item.value if type(item) is TypedScalar else item
    return Literal((), [value], {type(value)})


def check_nested_shape(op: str, shape: Sequence[int]) -> None:
    """Raise `ShapeError` if nested sequences of these lengths exceed a limit."""
    if len(shape) > MAX_DEPTH:
        raise ShapeError(f"{op}: the data is nested more than {MAX_DEPTH} deep, or contains itself")
    count = 1
    for length in shape:
        count *= length or 1  # empty sequences are visited too
    if count > MAX_ELEMENTS:
        raise ShapeError(
            f"{op}: the Python data has more than {MAX_ELEMENTS} elements, or contains itself; "
            "build large data as an array, for example with ops.arange or ops.full"
        )


def _get_length(items: Sequence[Any]) -> int:
    # `len` overflows for a range past 2**63.
    return len(items[: MAX_ELEMENTS + 1]) if type(items) is range else len(items)


def find_first_element(op: str, data: Any) -> Any:
    """Return `data[0][0]...`, or the empty sequence at its end. Also check the size limits."""
    shape: list[int] = []
    while isinstance(data, SEQUENCES) and len(shape) <= MAX_DEPTH:
        shape.append(_get_length(data))
        if not shape[-1]:
            break
        data = data[0]
    check_nested_shape(op, shape)
    return data


def infer_nested_shape(op: str, data: Any) -> tuple[Shape, list[Any], set[type]]:
    """Return the shape of nested sequences, the elements below that shape, and their types."""
    find_first_element(op, data)  # checks the limits for every level that is not ragged
    shape: list[int] = []
    level = [data]
    while True:
        types = set(map(type, level))
        nested = [issubclass(kind, SEQUENCES) for kind in types]
        if not types or not all(nested):
            if any(nested) and any([kind in SCALAR_KINDS for kind in types]):
                raise ShapeError(f"{op}: the data mixes numbers and lists at depth {len(shape)}")
            return tuple(shape), level, types
        lengths = set(map(_get_length if range in types else len, level))
        if len(lengths) > 1:
            raise ShapeError(
                f"{op}: the data is ragged, with lengths {min(lengths)} and {max(lengths)} on "
                f"axis {len(shape)}; MaskedTensor.from_sequences pads such data"
            )
        shape.append(len(level[0]))
        level = list(chain.from_iterable(level))


def check_float32_rounding(op: str, literal: Literal, valid: Any = None) -> None:
    """Raise `DTypeError` if float32 would change a number of `literal` by whole units.

    `valid` is None, or one bool for each number: a masked-out number raises nothing.
    """
    numbers: Sequence[Any] = literal.values
    if valid is not None:
        numbers = list(compress(numbers, valid))
    if complex in literal.types:
        numbers = [part for number in numbers for part in (number.real, number.imag)]
    # `min` and `max` skip a NaN unless it comes first, and then the comparison is false.
    if not numbers or (
        min(numbers) > -_FLOAT32_EXACT_LIMIT and max(numbers) < _FLOAT32_EXACT_LIMIT
    ):
        return
    for number in numbers:
        size = abs(number)
        if _FLOAT32_EXACT_LIMIT <= size < _FLOAT64_EXACT_LIMIT and not _round_trips_float32(size):
            rounded = _round_to_float32(size) * (1 if number > 0 else -1)
            wide, narrow = (64, 32) if complex not in literal.types else (128, 64)
            name = "complex" if complex in literal.types else "float"
            raise DTypeError(
                f"{op}: {name}{narrow} would round {number} to {rounded}; call ops.asarray with "
                f"dtype='{name}{wide}' to keep it, or with dtype='{name}{narrow}' to round it"
            )


def _round_to_float32(size: float) -> int:
    """Return the float32 nearest to `size`, which is at least 2**23."""
    spacing = 1 << max(int(size).bit_length() - FLOAT32.precision, 0)
    return round(size / spacing) * spacing


def _round_trips_float32(size: float) -> bool:
    """Return whether float32 stores `size` exactly, or prints as `size`.

    A compiler can trace this arithmetic, but not NumPy's formatting.
    """
    stored = _round_to_float32(size)
    if stored == size:
        return True
    for zero_count in range(len(str(stored)) - 1, 0, -1):
        printed = round(stored, -zero_count)
        if _round_to_float32(printed) == stored:
            return printed == size
    return False


def as_number(op: str, parameter: str, value: Any) -> Scalar:
    """Return a Python or NumPy scalar as a Python number."""
    if isinstance(value, np.generic):
        value = value.item()
    for kind in SCALAR_KINDS:
        if isinstance(value, kind):
            return value if type(value) is kind else kind(value)  # type: ignore[return-value]
    raise DTypeError(f"{op}: {parameter} must be a number, got {type(value).__name__}")


def as_real(op: str, parameter: str, value: Any) -> float:
    """Like `as_number`, but not complex."""
    if type(value) is int or type(value) is float:
        return value
    number = as_number(op, parameter, value)
    if isinstance(number, complex):
        raise DTypeError(f"{op}: {parameter} must be real, got {number}")
    return number
