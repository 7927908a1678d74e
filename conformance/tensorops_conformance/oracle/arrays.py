"""A tensor as a flat Python list, with helpers for iteration, broadcasting and casting."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from .dtypes import (
    HALVES,
    convert,
    convert_scalar,
    get_default_dtype,
    get_index_dtype,
    get_kind,
    get_kind_rank,
    promote,
    require,
)

Shape = tuple[int, ...]
Axes = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Array:
    """Row-major values. `None` is a masked-out element, and `...` an unspecified value."""

    shape: Shape
    dtype: str
    data: Sequence[Any]
    masked: bool = False

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __getitem__(self, position: Sequence[int]) -> Any:
        """The value at a position of any shape that this array broadcasts to."""
        flat = 0
        for size, i in zip(self.shape, position[len(position) - self.ndim :], strict=True):
            flat = flat * size + (0 if size == 1 else i)
        return self.data[flat]

    def get_line(self, position: Shape, axis: int) -> list[Any]:
        """The values along `axis` through `position`."""
        size = self.shape[axis - len(position)]
        return [self[replace_item(position, axis, i)] for i in range(size)]


def iterate_positions(shape: Iterable[int]) -> Iterator[Shape]:
    """Every position of `shape`, in row-major order."""
    return itertools.product(*map(range, shape))


def replace_item(items: Shape, axis: int, *new: int) -> Shape:
    """`items` with the one at `axis` replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])


def build_array(shape: Iterable[int], dtype: str, value: Callable[[Shape], Any]) -> Array:
    """The array that holds `value(position)`, stored as `dtype`."""
    shape = tuple(shape)
    return Array(shape, dtype, [convert(value(p), dtype) for p in iterate_positions(shape)])


def nest_values(data: Sequence[Any], shape: Shape) -> Any:
    """Flat values as nested lists."""
    if not shape:
        return data[0]
    step = math.prod(shape[1:])
    return [nest_values(data[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0])]


def flatten(nested: Any) -> tuple[Shape, list[Any]]:
    """The shape and flat values of nested lists."""
    if not isinstance(nested, list):
        return (), [nested]
    parts = [flatten(item) for item in nested]
    require(len({shape for shape, _ in parts}) <= 1, "ShapeError")
    return (len(parts), *(parts[0][0] if parts else ())), [v for _, flat in parts for v in flat]


def filter_valid(values: Iterable[Any]) -> list[Any]:
    """The values that are not masked out."""
    return [value for value in values if value is not None]


def normalize_axis(axis: int, ndim: int) -> int:
    """`axis` as a nonnegative index."""
    require(-ndim <= axis < ndim, "AxisError")
    return axis % ndim


def normalize_axes(axis: Axes, ndim: int) -> Shape:
    """The axes in `axis` as nonnegative indices; `None` selects all axes."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(normalize_axis(a, ndim) for a in ((axis,) if isinstance(axis, int) else axis))
    require(len(set(axes)) == len(axes), "AxisError")
    return axes


def normalize_optional_axis(axis: int | None, ndim: int) -> int:
    """The normalized `axis`, which may be None only if `ndim` is 1."""
    require(axis is not None or ndim == 1, "ValueError")
    return normalize_axis(axis or 0, ndim)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        others = set(sizes) - {1}
        require(len(others) <= 1, "ShapeError")
        result.append(others.pop() if others else 1)
    return tuple(reversed(result))


def get_common_dtype(*operands: Any) -> str:
    """The promoted dtype of arrays and Python scalars."""
    dtypes = [x.dtype for x in operands if isinstance(x, Array)]
    dtype = reduce(promote, dtypes) if dtypes else "bool"
    for scalar in (x for x in operands if not isinstance(x, Array)):
        if get_kind_rank(get_default_dtype(scalar)) > get_kind_rank(dtype):
            dtype = promote(dtype, get_default_dtype(scalar))
    return dtype


def cast(x: Any, dtype: str) -> Array:
    """An array or Python scalar as an array of `dtype`."""
    require(dtype != "int64" or get_index_dtype() == "int64", "DTypeError")
    if isinstance(x, Array):
        return Array(x.shape, dtype, [convert(v, dtype) for v in x.data], x.masked)
    return Array((), dtype, [convert_scalar(x, dtype)])


def cast_operand(x: Any, dtype: str) -> Array:
    """An operand of arithmetic in `dtype`. Scalars and integers are not rounded to a half."""
    is_float_tensor = isinstance(x, Array) and get_kind(x.dtype) == "f"
    return cast(x, "float32" if dtype in HALVES and not is_float_tensor else dtype)


def cast_compared(*operands: Any, kinds: str) -> list[Array]:
    """The operands of a comparison: arrays, Python scalars or lists of scalars.

    Integers are never rounded, nor are Python floats beside them.
    """
    flat = [x if isinstance(x, Array) else Array(*_describe_literal(x)) for x in operands]
    tensors = [x for x in operands if isinstance(x, Array)]
    literals = [value for x in operands if not isinstance(x, Array) for value in flatten(x)[1]]
    dtype = get_common_dtype(*tensors, *literals)
    require(get_kind(dtype) in kinds, "DTypeError")
    if len(tensors) == len(operands):
        return flat if get_kind(dtype) == "f" else [cast(x, dtype) for x in flat]
    if all(get_kind(x.dtype) in "bi" for x in tensors):
        return flat
    dtype = "float32" if dtype in HALVES else dtype
    return [
        replace(x, data=[v if isinstance(v, int) else convert(v, dtype) for v in x.data])
        for x in flat
    ]


def _describe_literal(nested: Any) -> tuple[Shape, str, list[Any]]:
    shape, values = flatten(nested)
    return shape, get_common_dtype(*values), values


def cast_down(value: Any, dtype: str) -> Array:
    """A value to write into a tensor of `dtype`, whose kind it may not exceed."""
    require(get_kind_rank(get_common_dtype(value)) <= get_kind_rank(dtype), "DTypeError")
    return cast(value, dtype)


def promote_operands(*operands: Any, kinds: str = "bifc") -> list[Array]:
    """The operands in their common dtype, which must be of one of `kinds`."""
    dtype = get_common_dtype(*operands)
    require(get_kind(dtype) in kinds, "DTypeError")
    return [cast(x, dtype) for x in operands]


def apply_elementwise(function: Callable[..., Any], dtype: str, *operands: Array) -> Array:
    """`function` applied elementwise; masked out wherever an operand is."""

    def value(position: Shape) -> Any:
        values = [x[position] for x in operands]
        return None if None in values else function(*values)

    return build_array(broadcast_shapes(*(x.shape for x in operands)), dtype, value)
