"""Kernels that read and write part of a window of a flat tensor."""

import math

from tensorops import shapes
from tensorops.kernels import Array, Kernels, inline_decomposition
from tensorops.kernels.primitives import Slices
from tensorops.ops.accumulation import select_assign
from tensorops.ops.indexing import index_select
from tensorops.shapes import Shape


@inline_decomposition
def read_window(k: Kernels, flat: Array, offset: int, shape: Shape, key: Slices | Array) -> Array:
    """Return a copy of `window[key]`, where the window of `shape` starts at `flat[offset]`.

    `key` is a non-empty slice for each axis, or a 1-D index of the first axis.
    """
    window = k.reshape(k.narrow(flat, 0, offset, offset + math.prod(shape)), shape)
    if isinstance(key, tuple):
        return k.copy(k.slice(window, key))
    return index_select(k, window, key, 0)


@inline_decomposition
def write_window(
    k: Kernels, flat: Array, offset: int, shape: Shape, key: Slices | Array, value: Array
) -> Array:
    """Return the donated `flat` with `value` written where `read_window` would read."""
    stop = offset + math.prod(shape)
    window = k.reshape(k.narrow(flat, 0, offset, stop), shape)
    if isinstance(key, tuple):
        updated = k.slice_assign(window, key, value, True)
    else:
        rows = k.broadcast_to(value, shapes.replace_axis(value.shape, 0, key.shape[0]))
        updated = select_assign(k, window, key, rows, 0, "set", True)
    if updated is window:  # a view of `flat`, written in place
        return flat
    flat_slice = slice(offset, stop, 1)
    return k.slice_assign(flat, (flat_slice,), k.reshape(updated, (stop - offset,)), True)
