"""Pads tensors of different shapes into a batch, and crops a batch back into tensors."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tensorops import shapes
from tensorops.errors import MaskError, ShapeError
from tensorops.kernels import Array, MaskedTensorBase, unwrap
from tensorops.masked.core import MaskedCore
from tensorops.ops import Ops
from tensorops.shapes import Shape


def pad_items(
    cls: type[MaskedCore[Any]], ops: Ops[Any], items: Sequence[Array], length: int | None, side: str
) -> Any:
    """Implement `from_sequences` for `items` of one backend, device and dtype."""
    op = "from_sequences"
    lengths = [item.shape[0] for item in items]
    padded_length = max(lengths) if length is None else length
    if max(lengths) > padded_length:
        raise ShapeError(
            f"{op}: tensors[{lengths.index(max(lengths))}] has size {max(lengths)} on axis 0, "
            f"which exceeds length={length}"
        )
    # An empty list has shape (0,), and is compatible with items of any rank.
    shaped_items = [item for item in items if tuple(item.shape) != (0,)] or items
    first_shape = shaped_items[0].shape
    if all([item.shape[1:] == first_shape[1:] for item in shaped_items]):
        return _pad_first_axis(cls, ops, ops.concat(shaped_items), lengths, padded_length, side)

    for item in shaped_items:
        if item.ndim != len(first_shape):
            shape_text = shapes.format_shapes(first_shape, item.shape)
            raise ShapeError(f"{op}: tensors must have the same rank, got shapes {shape_text}")
    inner_axes = range(1, len(first_shape))
    shape = (padded_length, *[max([x.shape[axis] for x in shaped_items]) for axis in inner_axes])
    shapes.check_size(op, (len(items), *shape))
    items = [x if x.ndim > 1 else ops.reshape(unwrap(x), (0, *shape[1:])) for x in items]
    values = ops.stack([_pad_to_shape(ops, unwrap(item), shape, side) for item in items])
    # With `length`, the mask's shape must not depend on the lengths, or `jit` would recompile.
    valid = _stack_masks(ops, items, shape, side, has_full_first_axis=length is not None)
    return cls(values, valid=valid)


def _pad_first_axis(
    cls: type[MaskedCore[Any]],
    ops: Ops[Any],
    steps: Array,
    lengths: list[int],
    padded_length: int,
    side: str,
) -> Any:
    """Return the concatenated `steps` of all items as a batch, with one gather."""
    shapes.check_size("from_sequences", (len(lengths), padded_length, *steps.shape[1:]))
    device = ops.device_of(steps)
    starts = ops.asarray([[start] for start in accumulate(lengths[:-1], initial=0)], device=device)
    counts = ops.asarray([[count] for count in lengths], device=device)
    positions = ops.arange(padded_length, device=device)
    if side == "left":
        positions = positions + (counts - padded_length)
    valid = positions >= 0 if side == "left" else positions < counts
    index: Any = cls(starts + positions, valid=valid)
    return ops.index_select(steps, index, axis=0, mode="clip")


def _stack_masks(
    ops: Ops[Any], items: list[Array], shape: Shape, side: str, *, has_full_first_axis: bool
) -> Array:
    """Return the mask of the batch, with size 1 on each axis where no item is padded or masked."""
    all_valid = ops.ones((1,) * len(shape), dtype="bool", device=ops.device_of(items[0]))
    masks = [item._valid if isinstance(item, MaskedTensorBase) else all_valid for item in items]
    is_full = [
        (axis == 0 and has_full_first_axis)
        or any([item.shape[axis] != size for item in items])
        or any([mask.shape[axis] != 1 for mask in masks])
        for axis, size in enumerate(shape)
    ]

    def get_mask_shape(sizes: Shape) -> Shape:
        return tuple([size if is_full[axis] else 1 for axis, size in enumerate(sizes)])

    masks = [
        ops.broadcast_to(mask, get_mask_shape(item.shape))
        for item, mask in zip(items, masks, strict=True)
    ]
    return ops.stack([_pad_to_shape(ops, mask, get_mask_shape(shape), side) for mask in masks])


def _pad_to_shape(ops: Ops[Any], x: Array, shape: Shape, side: str) -> Array:
    widths = [size - x.shape[axis] for axis, size in enumerate(shape)]
    pairs = [(width, 0) if side == "left" else (0, width) for width in widths]
    return ops.pad(x, pairs, value=False)  # zero in any dtype


def crop_items(ops: Ops[Any], values: Array, valid: np.ndarray[Any, Any]) -> list[Array]:
    """Implement `to_sequences` for a batch in which some step is partly masked out."""
    batch_size, *shape = values.shape
    masks = np.broadcast_to(valid, (batch_size, *valid.shape[1:]))
    regions = [_find_region(mask, shape, index) for index, mask in enumerate(masks)]
    # An item without valid elements keeps the size of each axis on which no other is cropped.
    empty_region = [
        np.arange(size if all([len(r[axis]) == size for r in regions if r]) else 0)
        for axis, size in enumerate(shape)
    ]
    items = []
    for item, region in zip(ops.unstack(values), regions, strict=True):
        steps, *ranges = region or empty_region
        key = [slice(int(r[0]), int(r[-1]) + 1) if len(r) else slice(0, 0) for r in ranges]
        index = ops.asarray(steps, device=ops.device_of(values))
        items.append(ops.index_select(item[(slice(None), *key)], index, axis=0))
    return items


def _find_region(mask: np.ndarray[Any, Any], shape: list[int], item_index: int) -> list[Any] | None:
    """Return the valid indices along each axis of one item, or None if there are none."""
    valid_count = np.count_nonzero(mask)
    if not valid_count:
        return None
    axes = range(mask.ndim)
    projections = [mask.any(tuple([other for other in axes if other != axis])) for axis in axes]
    region = [np.flatnonzero(np.broadcast_to(projections[axis], shape[axis])) for axis in axes]
    # Dropping a gap on an inner axis would silently renumber channels or features.
    has_gap = any([len(r) and r[-1] - r[0] >= len(r) for r in region[1:]])
    if has_gap or valid_count != math.prod(map(np.count_nonzero, projections)):
        raise MaskError(
            f"to_sequences: a step of item {item_index} is partly masked out, and the valid "
            "elements do not form a box; call x.filled(value) or x.tolist()"
        )
    return region
