"""NumPy's convolution: blocked im2col into a preallocated result, or a direct loop."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorops.kernels import Array
from tensorops.ops.convolution_kernels import MAX_NATIVE_TERMS, conv_transpose
from tensorops.ops.matrix_product import matmul
from tensorops.ops.windows import Window, get_extent, get_output_sizes, get_transposed_sizes
from tensorops.shapes import Shape
from tensorops_cpu import get_fused_kernels
from tensorops_numpy.arrays import NumpyArrays

_BLOCK_SIZE, _MAX_BLOCK_SIZE = 1 << 20, 1 << 23
"""The usual and the largest element count of a block's im2col matrix and product."""

_MIN_COLUMN_COUNT = 1024
"""From this many columns per product, BLAS amortizes packing the weights."""

_MAX_DIRECT_ROW_COUNT = 4
"""Up to this many output channels per group, im2col would cost more than the arithmetic."""


class NumpyConvolution(NumpyArrays):
    """Convolution, whose temporary memory does not grow with the input."""

    def conv(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        if x.size == 0 or weight.size == 0:
            return NotImplemented
        weight, bias = self.upcast_half(weight), None if bias is None else self.upcast_half(bias)
        row_count, inner_size = weight.shape[0] // groups, math.prod(weight.shape[1:])
        is_narrow = row_count <= _MAX_DIRECT_ROW_COUNT and math.prod(window.size) > 1
        if is_narrow and inner_size <= MAX_NATIVE_TERMS and x.dtype.char in "fd":
            fused = get_fused_kernels(x.size)
            shift = np.zeros(weight.shape[0], x.dtype) if bias is None else bias
            result = fused and fused.convolve(x, weight, shift, window, groups)
            if result is not None:
                return result
        matrices = weight.reshape(groups, row_count, inner_size)
        counts = get_output_sizes(x.shape, window)
        out = np.empty((x.shape[0], weight.shape[0], *counts), x.dtype)
        # Both have the axes (groups, channels, batch, *spatial).
        source, target = [
            np.moveaxis(a.reshape(a.shape[0], groups, -1, *a.shape[2:]), 0, 2) for a in (x, out)
        ]
        shifts = None if bias is None else bias.reshape(groups, -1, 1)
        # Strides skip input that a padded block still holds.
        column_size = max(inner_size, weight.shape[1] * math.prod(window.stride)) + row_count
        limit = max(
            _BLOCK_SIZE // column_size, min(_MIN_COLUMN_COUNT, _MAX_BLOCK_SIZE // column_size), 1
        )
        for group, batch, *region in _iterate_blocks((groups, x.shape[0], *counts), limit):
            patches = _view_patches(source[group, :, batch], region, window)
            block = target[(group, slice(None), batch, *region)]
            self._multiply_block(
                matrices[group], patches, None if shifts is None else shifts[group], block
            )
        return out

    def conv_transpose(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        shape = (x.shape[0], groups * weight.shape[1], *get_transposed_sizes(x.shape, window))
        if math.prod(shape) <= _MAX_BLOCK_SIZE:  # the decomposition needs a few copies of this size
            return NotImplemented
        out = np.empty(shape, x.dtype)
        limit = _MAX_BLOCK_SIZE // (2 * shape[1])
        for batch, *region in _iterate_blocks((shape[0], *shape[2:]), limit):
            sources, cropping = _locate_transposed_block(x.shape, region, window)
            part = x[batch, :, *sources]
            out[batch, :, *region] = conv_transpose.default(
                self, part, weight, bias, cropping, groups
            )
        return out

    def _multiply_block(
        self, matrices: Array, patches: Array, bias: Array | None, out: Array
    ) -> None:
        columns = self.upcast_half(patches).reshape(len(matrices), matrices.shape[2], -1)
        if columns.strides[2] != columns.itemsize or columns.strides[1] < columns[0, 0].nbytes:
            columns = np.ascontiguousarray(columns)  # BLAS takes no overlapping or strided rows
        # The outputs of a single item already have the layout of the product.
        is_direct = (
            out.shape[2] == 1
            and out.dtype == columns.dtype
            and matrices.shape[2] <= MAX_NATIVE_TERMS
        )
        if is_direct:
            product = np.matmul(matrices, columns, out=out.reshape(*out.shape[:2], -1, copy=False))
        else:
            product = matmul(self, matrices, columns)
        if bias is not None:
            product += bias
        if not is_direct:
            out[...] = product.reshape(out.shape)


def _iterate_blocks(shape: Shape, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut `shape` into contiguous blocks of similar sizes, of at most `limit` elements."""
    slices = []
    for size in reversed(shape):
        count = -(-size // max(limit, 1))
        slices.append([slice(size * i // count, size * (i + 1) // count) for i in range(count)])
        limit //= size
    return itertools.product(*reversed(slices))


def _locate_transposed_block(
    shape: Shape, region: list[slice], window: Window
) -> tuple[list[slice], Window]:
    """Return the input slices that reach the outputs in `region`, and a window cropped to it."""
    sources, crops = [], []
    for index, part in enumerate(region):
        stride, extent, size = window.stride[index], get_extent(window, index), shape[2 + index]
        start, stop = (bound + window.padding[index][0] for bound in (part.start, part.stop))
        first = min(max((start - extent + 1) // stride, 0), size - 1)
        last = min((stop - 1) // stride, size - 1)
        sources.append(slice(first, last + 1))
        crops.append((start - first * stride, last * stride + extent - stop))
    return sources, window._replace(padding=tuple(crops))


def _view_patches(x: Array, region: list[slice], window: Window) -> Array:
    """Return the windows of the outputs in `region`, as (groups, channels, *taps, batch, *region).

    `x` has shape (groups, channels, batch, *spatial). Only a part that needs padding is copied.
    """
    shape, sources, targets = list(x.shape[:3]), [], []
    for index, part in enumerate(region):
        start = part.start * window.stride[index] - window.padding[index][0]
        length = (part.stop - part.start - 1) * window.stride[index] + get_extent(window, index)
        low = max(start, 0)
        high = max(min(start + length, x.shape[3 + index]), low)
        shape.append(length)
        sources.append(slice(low, high))
        targets.append(slice(low - start, high - start))
    block = x[..., *sources]
    if block.shape != tuple(shape):
        padded: Array = np.zeros(shape, x.dtype)
        padded[..., *targets] = block
        block = padded
    steps = block.strides[3:]
    tap_strides = [step * dilation for step, dilation in zip(steps, window.dilation, strict=True)]
    strides = [step * stride for step, stride in zip(steps, window.stride, strict=True)]
    return as_strided(
        block,
        (*shape[:2], *window.size, shape[2], *[each.stop - each.start for each in region]),
        (*block.strides[:2], *tap_strides, block.strides[2], *strides),
        writeable=False,
    )
