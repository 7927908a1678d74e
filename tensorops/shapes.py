"""Checks and arithmetic on shapes and axes."""

import operator
from collections.abc import Sequence
from typing import Any

from tensorops.errors import AxisError, DTypeError, MaskError, ShapeError

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None

MAX_RANK = 32
"""The maximum rank of a tensor. NumPy cannot sort a higher one, and kernels add temporary axes."""

MAX_ELEMENTS = 2**48
"""The maximum element count: larger than any memory, and far from overflowing a 64-bit stride."""

MAX_PARTS = 2**24
"""The maximum length of a list of sizes or axes, and of the tuple of tensors that an op returns."""


def as_int(op: str, parameter: str, value: Any) -> int:
    """Return `value`, an integer of any type but bool, as an int."""
    if type(value) is int:
        return value
    mask = getattr(value, "_mask", None)  # of numpy.ma or astropy, whose `__index__` ignores it
    if mask is not None and mask.any():
        raise MaskError(f"{op}: {parameter} is masked out")
    if "bool" not in str(getattr(value, "dtype", type(value))) and not getattr(value, "ndim", 0):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise DTypeError(f"{op}: {parameter} must be an int, not {value!r}")


def as_ints(op: str, parameter: str, values: Any) -> tuple[int, ...]:
    """Return one integer, or a sequence of them, as a tuple of ints."""
    if type(values) is int:  # a traced symbolic size also passes, and has no attributes
        return (values,)
    if type(values) is tuple:
        for value in values:
            if type(value) is not int:
                break
        else:
            return values
    if isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0) == 1:
        if len(values[: MAX_PARTS + 1]) > MAX_PARTS:  # `len` overflows for a long range
            raise ShapeError(f"{op}: {parameter} exceeds the limit of {MAX_PARTS:,} items")
        return tuple(
            [value if type(value) is int else as_int(op, parameter, value) for value in values]
        )
    return (as_int(op, parameter, values),)


def as_sizes(op: str, parameter: str, values: Any) -> Shape:
    """Return one size, or a sequence of them, as a tuple; none may be negative."""
    sizes = as_ints(op, parameter, values)
    for size in sizes:
        if size < 0:
            raise ShapeError(f"{op}: {parameter} cannot be negative, got {values}")
    return sizes


def as_size(op: str, parameter: str, value: Any) -> int:
    """Return `value` as an int that is not negative."""
    return as_sizes(op, parameter, as_int(op, parameter, value))[0]


def check_max_rank(op: str, ndim: int) -> None:
    """Raise `ShapeError` if `ndim` exceeds `MAX_RANK`."""
    if ndim > MAX_RANK:
        raise ShapeError(f"{op}: {ndim} axes exceed the limit of {MAX_RANK} axes")


def check_size(op: str, shape: Sequence[int], max_elements: int = MAX_ELEMENTS) -> None:
    """Raise `ShapeError` if `shape` has over `MAX_RANK` axes or over `max_elements` elements.

    An empty axis counts as size 1, since frameworks still compute the strides of the others.
    """
    check_max_rank(op, len(shape))
    element_count = 1
    for size in shape:
        if type(size) is int and size > 1:  # a symbolic size may not be comparable
            element_count *= size
    if element_count > max_elements:
        raise ShapeError(
            f"{op}: shape {format_shapes(shape)} exceeds the limit of {max_elements:,} elements"
            + (" (an empty axis counts as size 1)" if 0 in shape else "")
        )


def as_axis(op: str, axis: Any, ndim: int) -> int:
    """Return `axis` as a non-negative index."""
    position: int = axis if type(axis) is int else as_int(op, "axis", axis)
    if not -ndim <= position < ndim:
        raise AxisError(f"{op}: axis {axis} is out of range for {ndim} dimensions")
    return position + ndim if position < 0 else position


def as_axes(op: str, axis: Axes, ndim: int) -> tuple[int, ...]:
    """Return distinct non-negative axes, in the given order. None means all."""
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if axis is None:
        return tuple(range(ndim))
    axes = as_ints(op, "axis", axis)
    for position in axes:
        if not 0 <= position < ndim:
            axes = tuple([as_axis(op, item, ndim) for item in axes])
            break
    if len(set(axes)) != len(axes):
        raise AxisError(f"{op}: axes must be distinct, got {axis}")
    return axes


def broadcast(op: str, *shapes: Sequence[int]) -> Shape:
    """Return the shape that `shapes` broadcast to."""
    result: list[int] = []
    for shape in shapes:
        if len(shape) > len(result):
            result = [1] * (len(shape) - len(result)) + result
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ShapeError(f"{op}: shapes {format_shapes(*shapes)} do not broadcast")
    return tuple(result)


def check_broadcast(op: str, a: Shape, b: Shape) -> None:
    """Raise `ShapeError` unless two shapes broadcast, without building the result."""
    axis, first_axis = -1, -(len(a) if len(a) < len(b) else len(b))
    while axis >= first_axis:
        if a[axis] != b[axis] and a[axis] != 1 and b[axis] != 1:
            raise ShapeError(f"{op}: shapes {format_shapes(a, b)} do not broadcast")
        axis -= 1


def check_broadcasts_to(op: str, shape: Sequence[int], target: Sequence[int]) -> None:
    """Raise `ShapeError` unless `shape` broadcasts to exactly `target`."""
    is_compatible = len(shape) <= len(target)
    for axis in range(-len(shape), 0):
        is_compatible = is_compatible and (shape[axis] == target[axis] or shape[axis] == 1)
    if not is_compatible:
        raise ShapeError(
            f"{op}: shape {format_shapes(shape)} does not broadcast to {format_shapes(target)}"
        )


def format_shapes(*shapes: Sequence[int]) -> str:
    """Format shapes for an error message, identically on every backend."""
    return " and ".join([str(tuple(shape)) for shape in shapes])


def replace_axis(shape: Sequence[int], axis: int, *sizes: int) -> Shape:
    """Return `shape` with one axis replaced by `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def get_reduced_shape(shape: Sequence[int], axes: Sequence[int], keepdims: bool) -> Shape:
    """Return the shape of the result of a reduction over `axes`."""
    if len(axes) == 1:
        return replace_axis(shape, axes[0], 1) if keepdims else replace_axis(shape, axes[0])
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def count_elements(shape: Sequence[int], axes: Sequence[int]) -> int:
    """Return the number of elements that `axes` span."""
    count = 1
    for axis in axes:
        count *= shape[axis]
    return count


def make_axis_shape(axis: int, ndim: int, size: int) -> Shape:
    """Return the shape of rank `ndim` that has `size` on `axis` and 1 elsewhere."""
    return replace_axis((1,) * ndim, axis, size)


def check_rank(op: str, shape: Sequence[int], min_rank: int) -> None:
    """Raise unless `shape` has at least `min_rank` axes."""
    if len(shape) < min_rank:
        raise ShapeError(
            f"{op}: expected {min_rank} or more dimensions, got shape {format_shapes(shape)}"
        )


def as_optional_axis(op: str, axis: Any, ndim: int) -> int:
    """Like `as_axis`, but `axis` may be None if `ndim` is 1."""
    if axis is None and ndim != 1:
        raise ShapeError(f"{op}: axis is required for a tensor of {ndim} dimensions")
    return as_axis(op, 0 if axis is None else axis, ndim)


def describe_index(index: int, axis: int, size: int) -> str:
    """Format an out-of-range `index` for an error message."""
    return f"{index} on axis {axis} of size {size}"


def check_index(op: str, index: int, axis: int, size: int) -> None:
    """Raise unless `index`, counted from either end, is inside an axis of `size`."""
    if not -size <= index < size:
        raise IndexError(f"{op}: index out of range: {describe_index(index, axis, size)}")
