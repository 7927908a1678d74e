"""Convolution as matrix products (im2col), and its transpose as convolutions."""

import itertools
import math
from typing import NamedTuple

from tensorops import shapes
from tensorops.kernels import Array, Kernels, decomposition
from tensorops.ops.matrix_product import matmul
from tensorops.ops.windows import (
    Window,
    get_extent,
    get_output_sizes,
    get_transposed_sizes,
    pad_spatial_axes,
    remove_padding,
    slice_axis,
)

MAX_NATIVE_TERMS = 1 << 13
"""Above this many terms per output, the running float32 sum of a native convolution drifts."""

_MAX_BLOCK_SIZE = 1 << 22
"""The element count of the im2col matrix above which a convolution is split into blocks."""

_MAX_SPLIT_COUNT = 8
"""The blocks per level of splitting. The gradient of each slice has the size of its source."""


@decomposition
def conv(
    k: Kernels, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    """Return the cross-correlation of `x` with `weight`, plus `bias`."""
    padded = pad_spatial_axes(k, k.upcast_half(x), window.padding, 0)
    row_count, inner_size = weight.shape[0] // groups, math.prod(weight.shape[1:])
    matrices = k.reshape(k.upcast_half(weight), (groups, row_count, inner_size))
    result = _convolve_in_blocks(k, padded, matrices, remove_padding(window))
    return k.cast(add_bias(k, result, bias), k.dtype_of(x))


def add_bias(k: Kernels, x: Array, bias: Array | None) -> Array:
    """Return `x`, which is not in half precision, plus one optional `bias` per channel."""
    if bias is None:
        return x
    column = k.reshape(k.upcast_half(bias), shapes.make_axis_shape(1, x.ndim, bias.shape[0]))
    return k.add(x, column)


def _convolve_in_blocks(k: Kernels, x: Array, matrices: Array, window: Window) -> Array:
    counts = (x.shape[0], 1, *get_output_sizes(x.shape, window))
    element_count = math.prod(counts) * x.shape[1] * math.prod(window.size)
    # A compiler would unroll the blocks, and a lazy tensor has its own.
    if not k.is_concrete(x) or element_count <= _MAX_BLOCK_SIZE or max(counts) == 1:
        return _convolve_block(k, x, matrices, window)
    axis = next(axis for axis, count in enumerate(counts) if count > 1)
    stride, extent = (window.stride[axis - 2], get_extent(window, axis - 2)) if axis else (1, 1)
    split_count = min(-(-element_count // _MAX_BLOCK_SIZE), _MAX_SPLIT_COUNT, counts[axis])
    bounds = [counts[axis] * index // split_count for index in range(split_count + 1)]
    blocks = [
        k.narrow(x, axis, start * stride, (stop - 1) * stride + extent)
        for start, stop in itertools.pairwise(bounds)
    ]
    return k.concat([_convolve_in_blocks(k, part, matrices, window) for part in blocks], axis=axis)


def _convolve_block(k: Kernels, x: Array, matrices: Array, window: Window) -> Array:
    (groups, row_count, inner_size), batch_size = matrices.shape, x.shape[0]
    counts = get_output_sizes(x.shape, window)
    # The batch joins the columns, since one large product is faster than many small ones.
    columns = k.permute_dims(x, (1, 0, *range(2, x.ndim)))
    columns = k.reshape(columns, (x.shape[1], 1, batch_size, *x.shape[2:]))
    for index in reversed(range(len(counts))):
        columns = _unfold_axis(k, columns, window, index, counts[index])
    columns = k.reshape(columns, (groups, inner_size, batch_size * math.prod(counts)))
    product = k.reshape(matmul(k, matrices, columns), (groups * row_count, batch_size, *counts))
    return k.permute_dims(product, (1, 0, *range(2, x.ndim)))


def _unfold_axis(k: Kernels, x: Array, window: Window, index: int, count: int) -> Array:
    """Move the taps of spatial axis `index` of (channels, taps, batch, *spatial) to `taps`."""
    axis, size = 3 + index, window.size[index]
    stride, dilation = window.stride[index], window.dilation[index]
    if dilation > 1 or stride != size:
        taps = [slice_axis(k, x, axis, tap * dilation, count, stride) for tap in range(size)]
        return taps[0] if size == 1 else k.concat(taps, axis=1)
    patches = k.narrow(x, axis, 0, count * size)  # the windows tile the axis
    patches = k.reshape(patches, shapes.replace_axis(x.shape, axis, count, size))
    order = (0, axis + 1, *range(1, axis + 1), *range(axis + 2, x.ndim + 1))
    shape = shapes.replace_axis(shapes.replace_axis(x.shape, axis, count), 1, size * x.shape[1])
    return k.reshape(k.permute_dims(patches, order), shape)


class _Phases(NamedTuple):
    """On one axis, consecutive output indices modulo the stride that have equally many taps."""

    first_tap: int
    phase_count: int
    tap_count: int
    tap_step: int


def _list_phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    if dilation == 1:
        quotient, remainder = size // stride, size % stride
        both = [
            _Phases(0, remainder, quotient + 1, stride),
            _Phases(remainder, stride - remainder, quotient, stride),
        ]
        return [phases for phases in both if phases.phase_count and phases.tap_count]
    step = stride // math.gcd(stride, dilation)
    return [_Phases(tap, 1, (size - tap - 1) // step + 1, step) for tap in range(min(step, size))]


@decomposition
def conv_transpose(
    k: Kernels, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    """Return the transposed convolution, by polyphase decomposition: no zeros are inserted."""
    wide, wide_weight = k.upcast_half(x), k.upcast_half(weight)
    sizes, rank = get_transposed_sizes(x.shape, window), len(window.size)
    leading = (x.shape[0], groups * weight.shape[1])
    # Before cropping, each spatial axis is stored as (frames, phases).
    grid: list[int] = []
    options = []
    for index in range(rank):
        stride = 1 if x.shape[2 + index] == 1 else window.stride[index]
        length = sizes[index] + window.padding[index][0] + max(window.padding[index][1], 0)
        grid += [(length + stride - 1) // stride, stride]
        options.append(_list_phases(window.size[index], stride, window.dilation[index]))
    result = k.full((*leading, *grid), 0, k.dtype_of(wide), k.device_of(x))
    for phases in itertools.product(*options):
        key, dilations, padding = [slice(0, size, 1) for size in leading], [], []
        for index, part in enumerate(phases):
            frame_count, stride = grid[2 * index], grid[2 * index + 1]
            offset = part.first_tap * window.dilation[index]
            shift, first_phase = offset // stride, offset % stride
            dilations.append(part.tap_step * window.dilation[index] // stride)
            before = shift + (part.tap_count - 1) * dilations[index]
            padding.append((before, frame_count - x.shape[2 + index] - shift))
            key += [slice(0, frame_count, 1), slice(first_phase, first_phase + part.phase_count, 1)]
        taps = _select_taps(k, wide_weight, phases, groups)
        inner = Window(tuple(taps.shape[2:]), (1,) * rank, tuple(dilations), tuple(padding))
        frames = conv(k, wide, taps, None, inner, groups)
        frames = k.reshape(frames, (*leading, *[part.phase_count for part in phases], *grid[::2]))
        order = [axis for index in range(2, 2 + rank) for axis in (index + rank, index)]
        result = k.slice_assign(result, tuple(key), k.permute_dims(frames, (0, 1, *order)), True)
    result = k.reshape(result, (*leading, *[grid[2 * i] * grid[2 * i + 1] for i in range(rank)]))
    for index, (before, _) in enumerate(window.padding):
        result = k.narrow(result, 2 + index, before, before + sizes[index])
    return k.cast(add_bias(k, result, bias), k.dtype_of(x))


def _select_taps(k: Kernels, weight: Array, phases: tuple[_Phases, ...], groups: int) -> Array:
    """Return the weight of a convolution with one output channel per channel and phase."""
    input_count, output_count = weight.shape[0] // groups, weight.shape[1]
    split, device = [groups, input_count, output_count], k.device_of(weight)
    for axis, part in enumerate(phases, 2):
        last_tap = part.first_tap + (part.tap_count - 1) * part.tap_step
        rows = k.reshape(k.arange(part.phase_count, device), (part.phase_count, 1))
        index = rows + (last_tap - k.arange(part.tap_count, device) * part.tap_step)
        weight = k.take(weight, k.reshape(index, (part.phase_count * part.tap_count,)), axis=axis)
        split += [part.phase_count, part.tap_count]
    order = (0, 2, *range(3, len(split), 2), 1, *range(4, len(split), 2))
    shape = (groups * output_count * math.prod(split[3::2]), input_count, *split[4::2])
    return k.reshape(k.permute_dims(k.reshape(weight, tuple(split)), order), shape)
