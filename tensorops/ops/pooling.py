"""Pooling. Padding and masked-out elements are not counted."""

import math
from functools import partial
from typing import Any

from tensorops.dtypes import ORDERED, ORDERED_AS_FLOAT
from tensorops.errors import ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    decomposition,
    inline_decomposition,
    mask_rule,
)
from tensorops.kernels.accuracy import avoid_overflow, is_known_finite
from tensorops.kernels.basics import get_identity, upcast
from tensorops.ops import windows
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import op_spec
from tensorops.ops.window_masks import align_and_fill, compute_window_mask
from tensorops.ops.windows import Padding, Sizes, Window, pad_spatial_axes, reduce_windows
from tensorops.protocols import T, X


@decomposition
def max_pool(k: Kernels, x: Array, window: Window) -> Array:
    """Return the maximum of each window. Its gradient goes to the first of equal elements."""
    result = upcast(k, x)
    result = pad_spatial_axes(k, result, window.padding, get_identity(k, "max", result))
    indices, combine = list(range(len(window.size))), k.maximum
    if k.tracks_gradient(x):  # reducing the last axis first breaks ties in row-major order
        indices, combine = indices[::-1], partial(_select_first_maximum, k)
    for i in indices:
        result = reduce_windows(k, combine, result, 2 + i, window.size[i], window.stride[i])
    return k.cast(k.copy(result) if math.prod(window.size) == 1 else result, k.dtype_of(x))


def _select_first_maximum(k: Kernels, first: Array, second: Array) -> Array:
    return k.where(k.greater(second, first) | k.isnan(second), second, first)


@mask_rule(max_pool)
def _max_pool_masked(m: MaskedKernels, x: Array, window: Window) -> Array:
    k = m.plain
    lowest = get_identity(k, "max", x)
    values, valid = align_and_fill(k, x._values, x._valid, window.stride, lowest)
    return m.wrap(max_pool(k, values, window), compute_window_mask(k, valid, window))


@inline_decomposition
def sum_pool(k: Kernels, x: Array, window: Window) -> Array:
    """Return the sum of each window of float32 or float64 values. It may return a view."""
    x = pad_spatial_axes(k, x, window.padding, 0)
    for index, size in enumerate(window.size):
        x = reduce_windows(k, k.add, x, 2 + index, size, window.stride[index])
    return x


@decomposition
def avg_pool(k: Kernels, x: Array, valid: Array | None, window: Window) -> Array:
    """Return the mean of each window. `x` is 0 wherever the optional mask `valid` is false."""
    wide = k.upcast_half(x)

    def average(terms: Array, counts: Array) -> Array:
        return k.divide(sum_pool(k, terms, window), counts)

    counts = _count_elements(k, wide, valid, window)
    if k.is_cheap_to_read(wide):
        result = k.quietly(average, wide, counts)
        if is_known_finite(k, result):
            return k.cast(result, k.dtype_of(x))
    return k.cast(avoid_overflow(k, average, [wide], counts), k.dtype_of(x))


def _count_elements(k: Kernels, x: Array, valid: Array | None, window: Window) -> Array:
    """Return the number of counted elements in each valid window, and at least 1 in the others."""
    dtype = k.dtype_of(x)
    if window == windows.remove_padding(window):
        return k.make_scalar(math.prod(window.size), dtype, x)
    flags = k.full((1, 1, *x.shape[2:]), 1, dtype, k.device_of(x))
    counts = sum_pool(k, flags if valid is None else k.fill(flags, valid, 0), window)
    return k.maximum(counts, k.make_scalar(1, dtype, x))


@mask_rule(avg_pool)
def _avg_pool_masked(m: MaskedKernels, x: Array, valid: Array | None, window: Window) -> Array:
    k = m.plain
    values, valid = align_and_fill(k, x._values, x._valid, window.stride, 0)
    return m.wrap(avg_pool(k, values, valid, window), compute_window_mask(k, valid, window))


class PoolingOps(OpsBase[T]):
    """Pooling over one to three spatial axes. Padding and masked-out elements are not counted.

    An item of a padded batch gets the values and the number of valid outputs that it gets alone.
    Complex input raises `DTypeError`. A kernel larger than the padded input, or padding as large
    as the kernel, raises `ShapeError`.
    """

    _family = "models"

    def _make_pooling_window(
        self, op: str, x: Array, kernel_size: Any, stride: Any, padding: Any
    ) -> Window:
        rank = windows.get_spatial_rank(op, x.shape)
        size = windows.as_spatial_sizes(op, "kernel_size", kernel_size, rank)
        window = windows.make_window(op, size, size if stride is None else stride, 1, padding)
        if any([max(pair) >= size[index] for index, pair in enumerate(window.padding)]):
            raise ShapeError(
                f"{op}: padding must be smaller than kernel_size, so that no window is empty; "
                f"got padding={padding} and kernel_size={kernel_size}"
            )
        windows.check_window_fits(op, x.shape, window)
        self._check_size(op, windows.get_padded_shape(x.shape, window))
        return window

    @op_spec(ORDERED)
    def max_pool(
        self, x: X, kernel_size: Sizes, *, stride: Sizes | None = None, padding: Padding = 0
    ) -> X:
        """Return the maximum of each window, or NaN if it holds one.

        The gradient goes to the first of equal maxima, in row-major order.

        Args:
            x: The input, of shape (batch, channels, *spatial).
            kernel_size: The size of a window: an int, or one per spatial axis.
            stride: The distance between windows; by default `kernel_size`.
            padding: The padding on each side, in the forms that `conv` takes.

        >>> ops.max_pool(ops.asarray([[[1, 3, 2, 0, 7]]]), 2).tolist()
        [[[3, 2]]]
        """
        k, tensor = self._promote_operand("max_pool", x)
        window = self._make_pooling_window("max_pool", tensor, kernel_size, stride, padding)
        return max_pool(k, tensor, window)

    @op_spec(ORDERED_AS_FLOAT)
    def avg_pool(
        self, x: X, kernel_size: Sizes, *, stride: Sizes | None = None, padding: Padding = 0
    ) -> X:
        """Return the mean of each window, as PyTorch does with `count_include_pad=False`.

        Args:
            x: The input, of shape (batch, channels, *spatial). Bools and integers give float32.
            kernel_size: The size of a window: an int, or one per spatial axis.
            stride: The distance between windows; by default `kernel_size`.
            padding: The padding on each side, in the forms that `conv` takes.

        >>> ops.avg_pool(ops.asarray([[[1.0, 3.0, 5.0]]]), 2, padding=1).tolist()
        [[[1.0, 4.0]]]
        """
        k, tensor = self._promote_operand("avg_pool", x)
        window = self._make_pooling_window("avg_pool", tensor, kernel_size, stride, padding)
        return avg_pool(k, tensor, None, window)
