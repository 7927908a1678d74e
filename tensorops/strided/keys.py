"""Turns a buffer's key into a region of its flat storage."""

import math
from typing import Any, NamedTuple

from tensorops import shapes
from tensorops.arguments import as_integers
from tensorops.errors import DTypeError, MaskError
from tensorops.masked import MaskedTensor
from tensorops.ops import Ops
from tensorops.ops.keys import expand_ellipsis, normalize_key
from tensorops.protocols import Device
from tensorops.strided.layout import Layout, is_index_tensor


class Region(NamedTuple):
    """The elements that a key selects from a window of the storage."""

    window: Layout
    """The part of the storage that `key` indexes."""
    key: Any
    """None for the whole window, an ascending slice for each axis, or a 1-D index of rows."""
    shape: shapes.Shape
    """The shape of the selection that `buffer[key]` returns."""
    reversed_axes: shapes.Shape = ()
    """The axes of `shape` that the original key selects with a negative step."""

    @property
    def window_shape(self) -> shapes.Shape:
        """The shape of `window[key]`."""
        if isinstance(self.key, tuple):
            return tuple([len(range(part.start, part.stop, part.step)) for part in self.key])
        return (self.key.shape[0], *self.window.shape[1:])


def resolve_key(ops: Ops[Any], device: Device, layout: Layout, key: Any) -> Region:
    """Return the region of `layout` that `key` selects. Omitted axes are selected entirely."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if any([part is None for part in parts]):
        raise DTypeError("Buffer: a key cannot contain None; add the axis to the result")
    if any([is_index_tensor(part) for part in parts]):
        expand_ellipsis("Buffer", key, len(layout.shape))  # which checks the number of parts
        return _resolve_index_key(ops, device, layout, parts)
    return _resolve_slice_key(layout, parts)


def _resolve_slice_key(layout: Layout, parts: list[Any]) -> Region:
    ascending, shape, reversed_axes = normalize_key("Buffer", tuple(parts), layout.shape)
    if 0 in shape:
        return Region(Layout(shape), None, shape)
    key, first, last = [], 0, 0
    part: Any  # not None, which `resolve_key` rejects
    for part, size in zip(ascending, layout.shape, strict=True):
        span = part if isinstance(part, slice) else slice(part % size, part % size + 1, 1)
        first, last = first * size + span.start, last * size + span.stop - 1
        key.append(span)
    if last - first + 1 == math.prod(shape):  # the elements are consecutive
        return Region(Layout(shape, layout.offset + first), None, shape, reversed_axes)
    return Region(layout, tuple(key), shape, reversed_axes)


def _resolve_index_key(ops: Ops[Any], device: Device, layout: Layout, parts: list[Any]) -> Region:
    if any([part is Ellipsis or isinstance(part, slice) for part in parts]):
        raise DTypeError("Buffer: a key with an index tensor cannot contain a slice or Ellipsis")
    coordinate = [
        as_integers("Buffer: an index", ops, part, device) if is_index_tensor(part) else part
        for part in parts
    ]
    if any([isinstance(part, MaskedTensor) for part in coordinate]):
        raise MaskError("Buffer: an index cannot be masked; call index.compressed() first")
    trailing = layout.shape[len(parts) :]
    leading = Layout(layout.shape[: len(parts)])
    rows, window = leading.index(*coordinate), Layout((leading.size, *trailing), layout.offset)
    shape = (*rows.shape, *trailing)
    if 0 in shape:
        return Region(Layout(shape), None, shape)
    return Region(window, ops.reshape(rows, -1), shape)
