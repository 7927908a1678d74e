"""Sorting, searching and set ops. NaN is the largest value; masked-out elements sort last."""

from typing import Any

from .arrays import (
    Array,
    Shape,
    apply_elementwise,
    build_array,
    cast_compared,
    filter_valid,
    iterate_positions,
    normalize_axis,
    replace_item,
)
from .dtypes import get_index_dtype, get_kind, require
from .indexing import gather
from .scalars import get_sort_key
from .shape import select_slices


def _argsort_line(values: list[Any], descending: bool = False) -> list[int]:
    valid_indices = [i for i, value in enumerate(values) if value is not None]
    masked_indices = [i for i, value in enumerate(values) if value is None]
    valid_indices.sort(key=lambda i: get_sort_key(values[i]), reverse=descending)
    return valid_indices + masked_indices


def argsort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The stable permutation that sorts `x`, as a plain tensor."""
    require(get_kind(x.dtype) != "c", "DTypeError")
    axis = normalize_axis(axis, x.ndim)
    starts = iterate_positions(replace_item(x.shape, axis, 1))
    rankings = {p: _argsort_line(x.get_line(p, axis), descending) for p in starts}
    dtype = get_index_dtype()
    return build_array(x.shape, dtype, lambda p: rankings[replace_item(p, axis, 0)][p[axis]])


def sort(x: Array, *, axis: int = -1, **options: Any) -> Array:
    """The values in order."""
    return gather(x, argsort(x, axis=axis, **options), axis=axis)


def top_k(x: Array, k: int, *, axis: int = -1) -> dict[str, Array]:
    """The first `k` of a stable descending sort."""
    axis = normalize_axis(axis, x.ndim)
    require(0 <= k <= x.shape[axis], "ValueError")
    indices = select_slices(argsort(x, axis=axis, descending=True), axis, range(k))
    values = gather(x, indices, axis=axis)
    indices = apply_elementwise(lambda i, _: i, indices.dtype, indices, values)
    return {"values": values, "indices": indices}


def searchsorted(x1: Array, x2: Any, *, side: str = "left", sorter: Any = None) -> Array:
    """How many values of `x1` come before each of `x2`."""
    require(not x1.masked and not (sorter and sorter.masked), "MaskError")
    require(side in ("left", "right"), "ValueError")
    require(x1.ndim == 1, "ShapeError")
    x1, x2 = cast_compared(x1, x2, kinds="bif")
    keys = [get_sort_key(value) for value in x1.data]

    def find_insertion_point(value: Any) -> int:
        ties = keys.count(get_sort_key(value)) if side == "right" else 0
        return sum(key < get_sort_key(value) for key in keys) + ties

    return apply_elementwise(find_insertion_point, get_index_dtype(), x2)


def isin(x1: Any, x2: Any, *, invert: bool = False) -> Array:
    """Whether each value equals a valid one of `x2`; NaN equals nothing."""
    x1, x2 = cast_compared(x1, x2, kinds="bifc")
    candidates = filter_valid(x2.data)
    return apply_elementwise(lambda a: any(a == b for b in candidates) != invert, "bool", x1)


def _make_vector(values: list[Any], dtype: str) -> Array:
    return Array((len(values),), dtype, values)


def nonzero(x: Array) -> tuple[Array, ...]:
    """The positions of valid non-zero values, one plain vector per axis."""
    require(x.ndim > 0, "ShapeError")
    found: list[Shape] = [p for p in iterate_positions(x.shape) if x[p]]
    columns = [[position[axis] for position in found] for axis in range(x.ndim)]
    return tuple(_make_vector(column, get_index_dtype()) for column in columns)


def unique_all(x: Array) -> dict[str, Array]:
    """The distinct valid values in order; each NaN is distinct."""
    groups: list[list[int]] = []
    for i in _argsort_line(list(x.data))[: len(filter_valid(x.data))]:
        if groups and x.data[groups[-1][0]] == x.data[i]:
            groups[-1].append(i)
        else:
            groups.append([i])
    group_of = {i: number for number, group in enumerate(groups) for i in group}
    inverse = [group_of.get(i) for i in range(len(x.data))]
    return {
        "values": _make_vector([x.data[group[0]] for group in groups], x.dtype),
        "indices": _make_vector([group[0] for group in groups], get_index_dtype()),
        "inverse_indices": Array(x.shape, get_index_dtype(), inverse),
        "counts": _make_vector(list(map(len, groups)), get_index_dtype()),
    }


def unique_values(x: Array) -> Array:
    """The distinct valid values in order; each NaN is distinct."""
    return unique_all(x)["values"]


def unique_counts(x: Array) -> dict[str, Array]:
    """The distinct valid values in order, and how often each occurs."""
    return {name: unique_all(x)[name] for name in ("values", "counts")}


def unique_inverse(x: Array) -> dict[str, Array]:
    """The distinct valid values in order, and which of them each element holds."""
    return {name: unique_all(x)[name] for name in ("values", "inverse_indices")}
