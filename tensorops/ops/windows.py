"""The geometry of sliding windows over the spatial axes of (batch, channels, *spatial)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorops import shapes
from tensorops.dtypes import Scalar
from tensorops.errors import ShapeError
from tensorops.kernels import Array, Kernels
from tensorops.ops.padding import pad
from tensorops.shapes import Shape

type Sizes = int | Sequence[int]
type Padding = int | str | Sequence[int | Sequence[int]]
type Pairs = tuple[Shape, ...]

MAX_WINDOW_PARAMETER = 2**30
"""The maximum stride, dilation, padding and kernel size. Native kernels hold them in 32 bits."""


class Window(NamedTuple):
    """A sliding window. Each field has one entry per spatial axis."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs
    """(before, after). A transposed convolution crops these; a negative `after` extends."""


def get_extent(window: Window, index: int) -> int:
    """Return the number of positions that the window spans on spatial axis `index`."""
    return (window.size[index] - 1) * window.dilation[index] + 1


def get_trimmed_extent(window: Window, index: int) -> int:
    """Return the extent minus the padding on both sides, which may be zero or negative."""
    return get_extent(window, index) - sum(window.padding[index])


def get_output_sizes(shape: Sequence[int], window: Window) -> Shape:
    """Return the number of windows on each spatial axis of `shape`."""
    return tuple(
        [
            (shape[2 + index] - get_trimmed_extent(window, index)) // stride + 1
            for index, stride in enumerate(window.stride)
        ]
    )


def get_transposed_sizes(shape: Sequence[int], window: Window) -> Shape:
    """Return the spatial sizes of the transposed convolution of a tensor of `shape`."""
    return tuple(
        [
            (shape[2 + index] - 1) * stride + get_trimmed_extent(window, index)
            for index, stride in enumerate(window.stride)
        ]
    )


def get_padded_shape(shape: Sequence[int], window: Window) -> Shape:
    """Return `shape` with the padding of `window` added."""
    return (*shape[:2], *[shape[2 + i] + sum(pair) for i, pair in enumerate(window.padding)])


def remove_padding(window: Window) -> Window:
    """Return `window` with no padding."""
    return Window(window.size, window.stride, window.dilation, ((0, 0),) * len(window.size))


# Validation


def get_spatial_rank(op: str, shape: Sequence[int]) -> int:
    """Return the number of spatial axes of `shape`, and raise unless there are one to three."""
    if not 3 <= len(shape) <= 5 or 0 in shape[2:]:
        raise ShapeError(
            f"{op}: x must have shape (batch, channels, *spatial) with 1 to 3 non-empty spatial "
            f"axes, got {shapes.format_shapes(shape)}"
        )
    return len(shape) - 2


def as_spatial_sizes(op: str, parameter: str, value: Any, rank: int, minimum: int = 1) -> Shape:
    """Return an int, or one int per spatial axis, as a tuple of `rank` ints."""
    sizes = shapes.as_ints(op, parameter, value)
    if len(sizes) not in (1, rank):
        raise ShapeError(f"{op}: {parameter} must be an int or have {rank} items, got {value}")
    if any([not minimum <= size <= MAX_WINDOW_PARAMETER for size in sizes]):
        raise ShapeError(
            f"{op}: {parameter} must be between {minimum} and {MAX_WINDOW_PARAMETER:,}, got {value}"
        )
    return sizes if len(sizes) == rank else sizes * rank


def make_window(op: str, size: Shape, stride: Any, dilation: Any, padding: Any) -> Window:
    """Validate a user's `stride`, `dilation` and `padding` for a kernel of shape `size`."""
    rank = len(size)
    strides = as_spatial_sizes(op, "stride", stride, rank)
    dilations = as_spatial_sizes(op, "dilation", dilation, rank)
    if not isinstance(padding, str):
        return Window(size, strides, dilations, _as_padding_pairs(op, padding, rank))
    if padding not in ("same", "valid"):
        raise ValueError(f'{op}: a string padding must be "same" or "valid", got {padding!r}')
    if padding == "same" and strides != (1,) * rank:
        # Other libraries derive this padding from the length, which differs between items.
        raise ValueError(
            f'{op}: padding="same" requires stride=1, got stride={stride}; '
            "pass (before, after) pairs"
        )
    totals = [(size[i] - 1) * dilations[i] if padding == "same" else 0 for i in range(rank)]
    return Window(size, strides, dilations, tuple([(n // 2, n - n // 2) for n in totals]))


def _as_padding_pairs(op: str, padding: Any, rank: int) -> Pairs:
    is_sequence = isinstance(padding, (tuple, list, range))
    if type(padding) is int or not (is_sequence or getattr(padding, "ndim", 0) > 0):
        return (as_spatial_sizes(op, "padding", padding, 2, 0),) * rank
    if rank == 1 and len(padding) == 2:
        padding = [padding]
    if len(padding) not in (1, rank):
        raise ShapeError(
            f"{op}: padding must have an int or a (before, after) pair for each of {rank} "
            f"spatial axes, got {padding}"
        )
    pairs = tuple([as_spatial_sizes(op, "padding", pair, 2, 0) for pair in padding])
    return pairs if len(pairs) == rank else pairs * rank


def check_window_fits(op: str, shape: Sequence[int], window: Window) -> None:
    """Raise unless each spatial axis of `shape`, with its padding, holds at least one window."""
    for index, pair in enumerate(window.padding):
        if shape[2 + index] < get_trimmed_extent(window, index):
            raise ShapeError(
                f"{op}: the kernel spans {get_extent(window, index)} elements, but axis "
                f"{2 + index} of x has size {shape[2 + index]} and padding {pair}"
            )


# Kernels


def pad_spatial_axes(k: Kernels, x: Array, padding: Pairs, value: Scalar) -> Array:
    """Return `x` padded with `value`, or `x` itself if `padding` is all zeros."""
    if not any([before or after for before, after in padding]):
        return x
    return pad(k, x, ((0, 0), (0, 0), *padding), k.make_scalar(value, k.dtype_of(x), x))


def slice_axis(k: Kernels, x: Array, axis: int, start: int, count: int, step: int) -> Array:
    """Return `count` elements of `axis` from index `start`, `step` apart."""
    key = [slice(0, size, 1) for size in x.shape]
    key[axis] = slice(start, start + (count - 1) * step + 1, step)
    return k.slice(x, tuple(key))


def reduce_windows(
    k: Kernels,
    combine: Callable[[Array, Array], Array],
    x: Array,
    axis: int,
    size: int,
    stride: int,
    spacing: int = 1,
) -> Array:
    """Reduce each window of `size` elements, `spacing` apart, along `axis`. It may return a view.

    Neighbors are combined pairwise and in order, so it takes O(log(size)) passes, a sum does not
    drift, and the first of equal elements can win.
    """
    length = x.shape[axis]
    count = (length - (size - 1) * spacing - 1) // stride + 1
    if size <= 3:
        result = slice_axis(k, x, axis, 0, count, stride)
        for index in range(1, size):
            result = combine(result, slice_axis(k, x, axis, index * spacing, count, stride))
        return result
    if spacing == 1 and (stride % 2 == 0 or count == 1):  # no window starts at an odd index
        pairs = combine(*[slice_axis(k, x, axis, start, length // 2, 2) for start in (0, 1)])
        stride_in_pairs, spacing_in_pairs = (stride + 1) // 2, 1
    else:
        pairs = combine(k.narrow(x, axis, 0, length - spacing), k.narrow(x, axis, spacing, length))
        stride_in_pairs, spacing_in_pairs = stride, 2 * spacing
    pairs = k.narrow(
        pairs, axis, 0, (count - 1) * stride_in_pairs + (size // 2 - 1) * spacing_in_pairs + 1
    )
    result = reduce_windows(k, combine, pairs, axis, size // 2, stride_in_pairs, spacing_in_pairs)
    if size % 2 == 0:
        return result
    return combine(result, slice_axis(k, x, axis, (size - 1) * spacing, count, stride))
