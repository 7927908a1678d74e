"""What makes convolution and pooling padding-invariant: their input, and their output's mask."""

from tensorops import shapes
from tensorops.dtypes import Scalar
from tensorops.kernels import Array, Kernels, decomposition
from tensorops.kernels.basics import find_first_true
from tensorops.ops.padding import extend
from tensorops.ops.windows import Window, get_trimmed_extent, reduce_windows
from tensorops.shapes import Shape


@decomposition
def align_and_fill(
    k: Kernels, x: Array, valid: Array, stride: Shape, value: Scalar
) -> tuple[Array, Array]:
    """Return `x` with `value` where it is masked out, and its mask. It may return `x` itself.

    Each item is shifted left until its first valid position is a multiple of `stride`, so that
    left padding does not change which elements share a window.
    """
    is_readable = k.is_cheap_to_read(valid)
    if is_readable and not k.tracks_gradient(x) and k.all(valid):
        return x, valid
    for axis, step in enumerate(stride, 2):
        if step == 1 or valid.shape[axis] == 1:
            continue
        others = tuple([other for other in range(1, x.ndim) if other != axis])
        shifts = find_first_true(k, k.any(valid, axis=others, keepdims=True), axis, True) % step
        if is_readable and not k.any(shifts != 0):
            continue
        # One selection per bit of the shift, since the gradient of a gather is a slow scatter.
        distance = 1
        while distance < min(step, x.shape[axis]):
            is_shifted = (shifts & distance) != 0
            x = k.where(is_shifted, k.roll(x, (-distance,), axis=(axis,)), x)
            valid = k.where(is_shifted, k.roll(valid, (-distance,), axis=(axis,)), valid)
            distance *= 2
    return k.fill(x, valid, value), valid


@decomposition
def compute_window_mask(k: Kernels, valid: Array, window: Window) -> Array:
    """Return which windows are valid. An axis of size 1 in the compact `valid` keeps that size."""
    for index, stride in enumerate(window.stride):
        if valid.shape[2 + index] != 1:
            valid = _slide_mask(k, valid, 2 + index, get_trimmed_extent(window, index), stride)
    return valid


@decomposition
def compute_transposed_mask(k: Kernels, valid: Array, window: Window) -> Array:
    """Like `compute_window_mask`, for a transposed convolution."""
    for index, stride in enumerate(window.stride):
        axis, shape = 2 + index, tuple(valid.shape)
        if shape[axis] != 1:
            # Each element has `stride` outputs, except that the last has the trimmed extent.
            column = k.reshape(valid, shapes.replace_axis(shape, axis, shape[axis], 1))
            repeated = k.broadcast_to(column, shapes.replace_axis(shape, axis, shape[axis], stride))
            valid = k.reshape(repeated, shapes.replace_axis(shape, axis, shape[axis] * stride))
            valid = _slide_mask(k, valid, axis, stride + 1 - get_trimmed_extent(window, index), 1)
    return valid


def _slide_mask(k: Kernels, valid: Array, axis: int, extent: int, stride: int) -> Array:
    """Return a mask in which a run of n valid positions gives `(n - extent) // stride + 1`."""
    if extent > 0:
        return reduce_windows(k, k.logical_and, valid, axis, extent, stride)
    growth = 1 - extent  # the padding exceeds the kernel, so each run grows
    padded = extend(k, valid, axis, growth, growth, False)
    return reduce_windows(k, k.logical_or, padded, axis, growth + 1, stride)
