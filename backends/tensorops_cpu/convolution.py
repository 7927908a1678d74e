"""Direct convolution, for groups with too few output channels to fill a matrix product.

Each tile of the input is copied to a buffer with its padding, split into one plane per phase of
the stride. Every tap then reads one contiguous run of that buffer, which vectorizes. Indices in
the inner loops are unsigned, which removes Numba's handling of negative ones.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from tensorops.ops.windows import Window, get_output_sizes
from tensorops.shapes import Shape
from tensorops_cpu import threads
from tensorops_cpu.compilation import Loop, compile_loop
from tensorops_cpu.iteration import Array, make_dense

_TILE_SIZE = 2048
"""The outputs per tile: its sums and its input fit the first-level cache."""

_MAX_BUFFER_SIZE = 1 << 18
_MIN_PART_COST, _MAX_PART_COUNT = 1 << 19, 16


class _Geometry(NamedTuple):
    """A convolution with three spatial axes. Each `Shape` is (depth, height, width)."""

    input_size: Shape
    output_size: Shape
    kernel_size: Shape
    stride: Shape
    dilation: Shape
    padding: Shape
    """Before each axis."""
    groups: int
    input_count: int
    """The input channels of a group."""
    output_count: int
    """The output channels of a group."""
    tile_height: int
    tile_width: int
    buffer_height: int
    buffer_width: int


def _plan_geometry(x: Array, weight: Array, window: Window, groups: int) -> _Geometry:
    missing = 5 - x.ndim
    fields = x.shape[2:], get_output_sizes(x.shape, window), *window[:3]
    inputs, outputs, size, stride, dilation = [(1,) * missing + field for field in fields]
    padding = (0,) * missing + tuple(before for before, _ in window.padding)
    row_halo, column_halo = [(size[axis] - 1) * dilation[axis] // stride[axis] for axis in (1, 2)]
    width = min(outputs[2], _TILE_SIZE)
    height = min(outputs[1], max(2 * _TILE_SIZE // (width + column_halo), 1))
    channels = groups, weight.shape[1], weight.shape[0] // groups
    tile = height, width, height + row_halo, width + column_halo
    return _Geometry(inputs, outputs, size, stride, dilation, padding, *channels, *tile)


def _compute_tap_offsets(g: _Geometry) -> Array:
    """Return where the run of each tap of the last two axes starts in the buffer."""
    (rows, row_phases), (columns, column_phases) = [
        np.divmod(np.arange(g.kernel_size[axis]) * g.dilation[axis], g.stride[axis])
        for axis in (1, 2)
    ]
    phases = row_phases[:, None] * g.stride[2] + column_phases
    offsets: Array = (phases * g.buffer_height + rows[:, None]) * g.buffer_width + columns
    return offsets.astype(np.uint64).reshape(-1)


def convolve(x: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array | None:
    """Return the convolution of float32 or float64 arrays, or None if a tile would be too large."""
    g = _plan_geometry(x, weight, window, groups)
    if g.stride[1] * g.stride[2] * g.buffer_height * g.buffer_width > _MAX_BUFFER_SIZE:
        return None
    out = np.empty((x.shape[0], weight.shape[0], *g.output_size[5 - x.ndim :]), x.dtype)
    flat = [make_dense(np.ascontiguousarray(a), range(a.ndim)).ravel() for a in (x, weight, bias)]
    args = *flat, out.reshape(-1), _compute_tap_offsets(g), g
    depth, height, width = g.output_size
    tile_count = len(x) * groups * depth * -(-height // g.tile_height) * -(-width // g.tile_width)
    cost = out.size * math.prod(weight.shape[1:])
    part_count = max(1, min(cost // _MIN_PART_COST, _MAX_PART_COUNT, tile_count))
    bounds = [tile_count * part // part_count for part in range(part_count + 1)]
    loop = _build_convolution_kernel(x.dtype.name, min(g.stride[2], 3))
    threads.run_calls(loop, [(*args, *bounds[part : part + 2]) for part in range(part_count)])
    return out


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _copy_tile(x: Any, origin: int, top: int, left: int, buffer: Any, g: Any, step: Any) -> None:
    """Copy to `buffer` the tile from (`top`, `left`) of the plane at `origin`, but no padding."""
    (_, height, width), (_, row_stride, column_stride) = g.input_size, g.stride
    for phase in range(row_stride * column_stride):
        row, column = top + phase // column_stride, left + phase % column_stride
        first = max(0, -(column // column_stride))
        count = np.uint64(max(0, min(g.buffer_width, -((column - width) // column_stride)) - first))
        row_stop = min(g.buffer_height, -((row - height) // row_stride))
        for i in range(max(0, -(row // row_stride)), row_stop):
            row_start = origin + (row + i * row_stride) * width
            source = np.uint64(row_start + column + first * column_stride)
            target = np.uint64((phase * g.buffer_height + i) * g.buffer_width + first)
            for j in range(count):
                buffer[target + j] = x[source + j * step]


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _add_taps(
    sums: Any, base: Any, run: Any, buffer: Any, offsets: Any, weight: Any, first: int
) -> None:
    """Add each tap's run of `buffer` times its weight to `sums`, four taps per pass."""
    tap_count = len(offsets)
    for tap in range(0, tap_count - 3, 4):
        a, b, c, d = offsets[tap], offsets[tap + 1], offsets[tap + 2], offsets[tap + 3]
        i = first + tap
        wa, wb, wc, wd = weight[i], weight[i + 1], weight[i + 2], weight[i + 3]
        for j in range(run):
            pair = wa * buffer[a + j] + wb * buffer[b + j]
            sums[base + j] += pair + wc * buffer[c + j] + wd * buffer[d + j]
    for tap in range(tap_count - tap_count % 4, tap_count):
        a, wa = offsets[tap], weight[first + tap]
        for j in range(run):
            sums[base + j] += wa * buffer[a + j]


@cache
def _build_convolution_kernel(dtype: str, known_stride: int) -> Loop:
    """Return the loop over tiles. A `known_stride` of 1 or 2 is that of the last axis."""

    def convolve(
        x: Any, weight: Any, bias: Any, out: Any, offsets: Any, g: Any, start: int, stop: int
    ) -> None:
        (depth, height, width), (out_depth, out_height, out_width) = g.input_size, g.output_size
        step = np.uint64(known_stride if known_stride < 3 else g.stride[2])
        run = np.uint64((g.tile_height - 1) * g.buffer_width + g.tile_width)
        buffer = np.zeros(g.stride[1] * g.stride[2] * g.buffer_height * g.buffer_width, x.dtype)
        sums = np.empty(g.output_count * np.int64(run), x.dtype)
        tile_rows, tile_columns = -(-out_height // g.tile_height), -(-out_width // g.tile_width)
        term_count = g.input_count * g.kernel_size[0]
        for tile in range(start, stop):
            rest, column = divmod(tile, tile_columns)
            rest, row = divmod(rest, tile_rows)
            item_group, out_level = divmod(rest, out_depth)
            row, column = row * g.tile_height, column * g.tile_width
            top, left = row * g.stride[1] - g.padding[1], column * g.stride[2] - g.padding[2]
            first_output = item_group % g.groups * g.output_count
            if tile_rows * tile_columns > 1:  # otherwise the padding is never overwritten
                buffer[:] = 0
            for output in range(g.output_count):
                base, constant = np.uint64(output) * run, bias[first_output + output]
                for j in range(run):
                    sums[base + j] = constant
            for term in range(term_count):
                channel, depth_tap = divmod(term, g.kernel_size[0])
                level = out_level * g.stride[0] + depth_tap * g.dilation[0] - g.padding[0]
                if 0 <= level < depth:
                    plane = (item_group * g.input_count + channel) * depth + level
                    _copy_tile(x, plane * height * width, top, left, buffer, g, step)
                    for output in range(g.output_count):
                        first = ((first_output + output) * term_count + term) * len(offsets)
                        base = np.uint64(output) * run
                        _add_taps(sums, base, run, buffer, offsets, weight, first)
            count = np.uint64(min(g.tile_width, out_width - column))
            for output in range(g.output_count):
                plane = (item_group * g.output_count + output) * out_depth + out_level
                for i in range(min(g.tile_height, out_height - row)):
                    source = np.uint64(output) * run + np.uint64(i * g.buffer_width)
                    target = np.uint64((plane * out_height + row + i) * out_width + column)
                    for j in range(count):
                        out[target + j] = sums[source + j]

    return compile_loop(convolve, dtype, known_stride, reorder=True)
