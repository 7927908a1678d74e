"""Ops that move values, and their validity with them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from .arrays import (
    Array,
    Axes,
    Shape,
    broadcast_shapes,
    build_array,
    cast_down,
    normalize_axes,
    normalize_axis,
    promote_operands,
    replace_item,
)
from .dtypes import get_kind, require


def reshape(x: Array, shape: Shape, *, copy: bool | None = None) -> Array:
    """The same row-major values in another shape; one size may be -1."""
    known = math.prod(size for size in shape if size != -1)
    require(shape.count(-1) <= (known > 0) and min(shape, default=0) >= -1, "ShapeError")
    shape = tuple(len(x.data) // known if size == -1 else size for size in shape)
    require(math.prod(shape) == len(x.data), "ShapeError")
    return Array(shape, x.dtype, x.data, x.masked)


def ravel(x: Array) -> Array:
    """`x` as a vector."""
    return reshape(x, (len(x.data),))


def select_slices(x: Array, axis: int, sources: Sequence[int]) -> Array:
    """The slices at `sources` along `axis`."""
    shape = replace_item(x.shape, axis, len(sources))
    return build_array(shape, x.dtype, lambda p: x[replace_item(p, axis, sources[p[axis]])])


def permute_dims(x: Array, axes: Shape) -> Array:
    """Axis `i` of the result is `axes[i]` of `x`."""
    axes = normalize_axes(axes, x.ndim)
    require(len(axes) == x.ndim, "ShapeError")
    shape = [x.shape[axis] for axis in axes]
    return build_array(shape, x.dtype, lambda p: x[[p[axes.index(a)] for a in range(x.ndim)]])


def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    """Two axes exchanged."""
    a, b = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    return permute_dims(x, replace_item(replace_item(tuple(range(x.ndim)), a, b), b, a))


def matrix_transpose(x: Array) -> Array:
    """The last two axes exchanged."""
    require(x.ndim >= 2, "ShapeError")
    return swapaxes(x, -1, -2)


def moveaxis(x: Array, source: Axes, destination: Axes) -> Array:
    """Some axes moved, the others left in order."""
    targets, sources = normalize_axes(destination, x.ndim), normalize_axes(source, x.ndim)
    moved = dict(zip(targets, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return permute_dims(x, tuple(moved[a] if a in moved else next(others) for a in range(x.ndim)))


def expand_dims(x: Array, axis: int | Shape = 0) -> Array:
    """New axes of size 1, at the positions `axis` of the result."""
    ndim = x.ndim + (1 if isinstance(axis, int) else len(axis))
    axes, sizes = normalize_axes(axis, ndim), iter(x.shape)
    return reshape(x, tuple(1 if a in axes else next(sizes) for a in range(ndim)))


def squeeze(x: Array, axis: Axes) -> Array:
    """Axes of size 1 removed."""
    axes = normalize_axes(axis, x.ndim)
    require(all(x.shape[a] == 1 for a in axes), "ShapeError")
    return reshape(x, tuple(size for a, size in enumerate(x.shape) if a not in axes))


def broadcast_to(x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`."""
    require(broadcast_shapes(x.shape, shape) == shape, "ShapeError")
    return build_array(shape, x.dtype, x.__getitem__)


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Each array broadcast to the common shape, in its own dtype."""
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(broadcast_to(x, shape) for x in arrays)


def concat(arrays: Sequence[Array], *, axis: int | None = 0) -> Array:
    """The arrays concatenated along `axis`, in their common dtype."""
    parts = promote_operands(*(map(ravel, arrays) if axis is None else arrays))
    along = normalize_axis(axis or 0, parts[0].ndim)
    require(len({(x.ndim, replace_item(x.shape, along)) for x in parts}) == 1, "ShapeError")
    sources = [(x, i) for x in parts for i in range(x.shape[along])]

    def value(position: Shape) -> Any:
        x, i = sources[position[along]]
        return x[replace_item(position, along, i)]

    return build_array(replace_item(parts[0].shape, along, len(sources)), parts[0].dtype, value)


def stack(arrays: Sequence[Array], *, axis: int = 0) -> Array:
    """The arrays along a new axis."""
    arrays = promote_operands(*arrays)
    require(len({x.shape for x in arrays}) == 1, "ShapeError")
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def split(x: Array, sizes: Sequence[int], *, axis: int = 0) -> tuple[Array, ...]:
    """Consecutive pieces of the given sizes."""
    axis = normalize_axis(axis, x.ndim)
    require(sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0, "ShapeError")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(select_slices(x, axis, range(start, stop)) for start, stop in bounds)


def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along `axis`."""
    axis = normalize_axis(axis, x.ndim)
    return tuple(squeeze(select_slices(x, axis, [i]), axis) for i in range(x.shape[axis]))


def flip(x: Array, *, axis: Axes = None) -> Array:
    """The order along some axes reversed."""
    for a in normalize_axes(axis, x.ndim):
        x = select_slices(x, a, range(x.shape[a])[::-1])
    return x


def roll(x: Array, shift: int | Shape, *, axis: Axes = None) -> Array:
    """Values shifted cyclically along `axis`."""
    if axis is None:
        return reshape(roll(ravel(x), shift, axis=0), x.shape)
    axes = normalize_axes(axis, x.ndim)
    for a, by in zip(axes, (shift,) * len(axes) if isinstance(shift, int) else shift, strict=True):
        x = select_slices(x, a, [(i - by) % x.shape[a] for i in range(x.shape[a])])
    return x


def repeat(x: Array, repeats: int | Array, *, axis: int | None = None) -> Array:
    """Each slice repeated `repeats` times consecutively."""
    x = ravel(x) if axis is None else x
    axis = normalize_axis(axis or 0, x.ndim)
    counts = repeats if isinstance(repeats, Array) else Array((), "int64", [repeats])
    require(not counts.masked, "MaskError")
    require(get_kind(counts.dtype) == "i", "DTypeError")
    require(min(counts.data, default=0) >= 0, "ValueError")
    each = broadcast_to(counts, (x.shape[axis],)).data
    return select_slices(x, axis, [i for i, count in enumerate(each) for _ in range(count)])


def repeat_dim(x: Array, times: int, *, axis: int) -> Array:
    """Whole copies along one axis."""
    axis = normalize_axis(axis, x.ndim)
    require(times >= 0, "ValueError")
    return select_slices(x, axis, list(range(x.shape[axis])) * times)


def tile(x: Array, repetitions: Shape) -> Array:
    """Whole copies along the last axes, with leading axes added as needed."""
    x = reshape(x, (1,) * (len(repetitions) - x.ndim) + x.shape)
    for axis, times in enumerate(repetitions, -len(repetitions)):
        x = repeat_dim(x, times, axis=axis)
    return x


def _fold_index(index: int, size: int, mode: str) -> int:
    if mode == "edge":
        return min(max(index, 0), size - 1)
    period: list[int] = [*range(size), *(range(size - 2, 0, -1) if mode == "reflect" else ())]
    return period[index % len(period)]


def pad(x: Array, widths: Any, *, value: Any = 0, mode: str = "constant") -> Array:
    """A valid border, or copies; `widths` is an int, a (before, after) pair, or a pair per axis."""
    widths = (widths, widths) if isinstance(widths, int) else widths
    pairs = [widths] * x.ndim if widths and isinstance(widths[0], int) else widths
    require(len(pairs) == x.ndim, "ShapeError")
    require(all(min(pair) >= 0 for pair in pairs), "ValueError")
    if mode != "constant":
        require(value == 0, "ValueError")
        require(
            all(n or not sum(pair) for n, pair in zip(x.shape, pairs, strict=True)), "ShapeError"
        )
    border = 0 if value == 0 else cast_down(value, x.dtype).data[0]

    def get_element(position: Shape) -> Any:
        inner = [i - before for i, (before, _) in zip(position, pairs, strict=True)]
        if mode != "constant":
            return x[[_fold_index(i, size, mode) for i, size in zip(inner, x.shape, strict=True)]]
        inside = all(0 <= i < size for i, size in zip(inner, x.shape, strict=True))
        return x[inner] if inside else border

    shape = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
    return build_array(shape, x.dtype, get_element)
