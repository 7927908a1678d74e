"""Reading and updating by slices and by index tensors."""

import builtins
import math
from collections.abc import Callable
from operator import eq, getitem
from typing import Any

from . import scalars
from .arrays import (
    Array,
    Shape,
    apply_elementwise,
    broadcast_shapes,
    build_array,
    cast_down,
    cast_operand,
    flatten,
    get_common_dtype,
    iterate_positions,
    normalize_axis,
    normalize_optional_axis,
    replace_item,
)
from .dtypes import get_kind, get_kind_rank, require
from .shape import broadcast_to, reshape

_COMBINE: dict[str, Callable[..., Any]] = {
    "add": lambda *values: scalars.sum_exactly(values),
    "mul": lambda *values: math.prod(values),
    "min": scalars.find_min,
    "max": scalars.find_max,
}


def _make_flat_indices(x: Array) -> Array:
    return Array(x.shape, "int64", range(len(x.data)))


def _normalize_index(index: int, size: int, mode: str = "raise") -> Any:
    inside = size > 0 and (mode == "clip" or -size <= index < size)
    require(inside, "IndexError")
    return min(max(index + size if index < 0 else index, 0), size - 1) if inside else None


def _normalize_indices(index: Any, size: int, mode: str) -> Array:
    """An index tensor or list as nonnegative indices. Masked-out indices are not checked."""
    require(mode in ("raise", "clip"), "ValueError")
    if not isinstance(index, Array):
        shape, values = flatten(index)
        require(all(type(value) is int for value in values), "DTypeError")
        index = Array(shape, "int64", values)
    require(get_kind(index.dtype) == "i", "DTypeError")
    inside = [None if i is None else _normalize_index(i, size, mode) for i in index.data]
    return Array(index.shape, "int64", inside)


def slice(x: Array, key: Any) -> Array:
    """`x[key]`, with Python's list semantics on each axis."""
    parts = list(key) if isinstance(key, tuple) else [key]
    missing = x.ndim - sum(part is not None and part is not ... for part in parts)
    require(missing >= 0 and parts.count(...) <= 1, "IndexError")
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [builtins.slice(None)] * missing
    sizes = iter(x.shape)
    chosen: list[list[int]] = []
    shape: list[int] = []
    for part in parts:
        if part is None:
            shape.append(1)
        elif isinstance(part, int):
            chosen.append([_normalize_index(part, next(sizes))])
        else:
            every = range(next(sizes))
            listed = [i for i in part if i in every] if isinstance(part, range) else every[part]
            chosen.append(list(listed))
            shape.append(len(listed))
    picked = build_array(map(len, chosen), x.dtype, lambda p: x[[*map(getitem, chosen, p)]])
    return reshape(picked, tuple(shape))


def slice_assign(x: Array, key: Any, value: Any, *, donate: bool = False) -> Array:
    """`x` with `value` broadcast into `x[key]`."""
    targets = slice(_make_flat_indices(x), key)
    values = broadcast_to(cast_down(value, x.dtype), targets.shape)
    return _update(x, targets, values, "set")


def gather(x: Array, index: Any, *, axis: int = -1, mode: str = "raise") -> Array:
    """One value per index; `index` and `x` broadcast on the other axes."""
    axis = normalize_axis(axis, x.ndim)
    found = _normalize_indices(index, x.shape[axis], mode)
    require(found.ndim == x.ndim, "ShapeError")
    shape = broadcast_shapes(replace_item(x.shape, axis, 1), found.shape)
    return build_array(
        shape, x.dtype, lambda p: None if found[p] is None else x[replace_item(p, axis, found[p])]
    )


def index_select(x: Array, index: Any, *, axis: int | None = None, mode: str = "raise") -> Array:
    """One whole slice per index; the axes of `index` replace `axis`."""
    along = normalize_optional_axis(axis, x.ndim)
    found = _normalize_indices(index, x.shape[along], mode)
    end = along + found.ndim

    def value(p: Shape) -> Any:
        i = found[p[along:end]]
        return None if i is None else x[(*p[:along], i, *p[end:])]

    return build_array(replace_item(x.shape, along, *found.shape), x.dtype, value)


def scatter(x: Array, index: Any, values: Any, *, axis: int, **options: Any) -> Array:
    """`x` updated at the elements that `gather` would read."""
    return _update_through(gather, x, index, values, axis, **options)


def select_assign(x: Array, index: Any, values: Any, *, axis: int, **options: Any) -> Array:
    """`x` updated at the slices that `index_select` would read."""
    require(len(index.shape if isinstance(index, Array) else flatten(index)[0]) == 1, "ShapeError")
    return _update_through(index_select, x, index, values, axis, **options)


def _update_through(
    read: Callable[..., Array],
    x: Array,
    index: Any,
    values: Any,
    axis: int,
    reduce: str = "add",
    mode: str = "raise",
    donate: bool = False,
) -> Array:
    require(reduce == "set" or reduce in _COMBINE, "ValueError")
    invalid_reductions = {"b": ("add", "mul"), "c": ("min", "max")}.get(get_kind(x.dtype), ())
    require(reduce not in invalid_reductions, "DTypeError")
    require(get_kind_rank(get_common_dtype(values)) <= get_kind_rank(x.dtype), "DTypeError")
    values = (cast_operand if reduce in ("add", "mul") else cast_down)(values, x.dtype)
    targets = read(_make_flat_indices(x), index, axis=axis, mode=mode)
    axis = normalize_axis(axis, x.ndim)
    require(replace_item(targets.shape, axis) == replace_item(x.shape, axis), "ShapeError")
    return _update(x, targets, broadcast_to(values, targets.shape), reduce)


def _update(x: Array, targets: Array, values: Array, reduce: str) -> Array:
    """`x` with each element reduced with the `values` that target it, in row-major order."""
    updates_by_index = [[value] for value in x.data]
    for position in iterate_positions(targets.shape):
        if targets[position] is not None:
            updates_by_index[targets[position]].append(values[position])

    def combine_updates(position: Shape) -> Any:
        updates = updates_by_index[_make_flat_indices(x)[position]]
        valid_updates = [value for value in updates if value is not None]
        if reduce == "set":
            return updates[-1]
        return _COMBINE[reduce](*valid_updates) if valid_updates else None

    return build_array(x.shape, x.dtype, combine_updates)


def one_hot(index: Any, num_classes: int, *, dtype: str = "float32", mode: str = "raise") -> Array:
    """A new last axis that is 1 at the index."""
    found = _normalize_indices(index, num_classes, mode)
    classes = Array((num_classes,), found.dtype, range(num_classes))
    return apply_elementwise(eq, dtype, reshape(found, (*found.shape, 1)), classes)


OPS = {"take": index_select, "take_along_axis": gather}
