"""Calls on a ragged batch: each item alone, and all of them padded on either side."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..calls import Call, Tensor
from ..nested import list_leaves, map_leaves
from .draw import Draw

ITEM_COUNT = 3

Region = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Length:
    """A size that differs between items. Axes that share this object have equal sizes."""

    minimum: int = 0
    """The size of the shortest item."""
    left_step: int = 1
    """Left padding is a multiple of this, such as a stride. 0 allows only right padding."""


@dataclass(frozen=True)
class Batched:
    """An operand of shape (batch, *axes). An item alone has a batch axis of size 1."""

    axes: tuple[Any, ...]
    """For each axis after the batch axis, an int or a `Length`."""
    dtype: str = "float32"
    values: tuple[Any, ...] = ()
    """The integers to draw from, such as valid labels."""


@dataclass(frozen=True)
class PaddedBatch:
    """A call on all items, with the padding masked out."""

    call: Call
    side: str
    regions: list[list[Region] | None]
    """For each tensor of `call`, the region of each item; None if all items share the tensor."""


def _to_tensor(array: Any, dtype: str) -> Tensor:
    return Tensor(array.shape, dtype, array.ravel().tolist())


def _draw_sizes(d: Draw, length: Length, shortest_item: int) -> list[int]:
    # One item is the shortest on every axis, so that the others are never empty.
    extras = list(d.draw_permutation([d.choice(1, 2), d.choice(3, 4)]))
    extras.insert(shortest_item, 0)
    return [length.minimum + extra for extra in extras]


class RaggedBatch:
    """Sizes and values for the `Batched` operands of `template`."""

    def __init__(self, d: Draw, template: Call) -> None:
        self._template = template
        leaves = list_leaves((template.args, template.kwargs))
        self._operands = [x for x in leaves if isinstance(x, (Batched, Tensor))]
        axes = [axis for x in self._operands if isinstance(x, Batched) for axis in x.axes]
        lengths = dict.fromkeys(axis for axis in axes if isinstance(axis, Length))
        if not lengths:
            raise ValueError(f"the padding call of {template.op} has no operand with a Length")
        shortest_item, self._margin = d.draw_int(ITEM_COUNT), d.choice(0, 1)
        self._sizes = {length: _draw_sizes(d, length, shortest_item) for length in lengths}
        self._has_compact_mask = d.draw_one_in(2)
        self._values = [self._draw_values(d, x) for x in self._operands]

    def _get_padded_size(self, axis: int | Length) -> int:
        if isinstance(axis, int):
            return axis
        return max(self._sizes[axis]) + self._margin + max(axis.left_step - 1, 0)

    def _draw_values(self, d: Draw, x: Batched | Tensor) -> Any:
        if isinstance(x, Tensor):
            return None
        shape = (ITEM_COUNT, *map(self._get_padded_size, x.axes))
        return np.reshape(d.draw_tensor(shape, x.dtype, values=x.values).data, shape)

    def _get_region(self, x: Batched, item: int, side: str = "right") -> Region:
        region = [slice(item, item + 1)]
        for axis in x.axes:
            start, size = 0, axis if isinstance(axis, int) else self._sizes[axis][item]
            if side == "left" and isinstance(axis, Length) and axis.left_step:
                start = (self._get_padded_size(axis) - size) // axis.left_step * axis.left_step
            region.append(slice(start, start + size))
        return tuple(region)

    def _build_call(self, tensors: list[Tensor]) -> Call:
        remaining = iter(tensors)
        args, kwargs = map_leaves(
            lambda leaf: next(remaining) if isinstance(leaf, (Batched, Tensor)) else leaf,
            (self._template.args, self._template.kwargs),
        )
        return replace(self._template, args=args, kwargs=kwargs)

    def build_item(self, item: int) -> Call:
        """Return the call on one item, as plain tensors."""
        tensors = [
            x if isinstance(x, Tensor) else _to_tensor(values[self._get_region(x, item)], x.dtype)
            for x, values in zip(self._operands, self._values, strict=True)
        ]
        return self._build_call(tensors)

    def _pad_operand(self, x: Batched, values: Any, regions: list[Region]) -> Tensor:
        padded, valid = np.zeros_like(values), np.zeros(values.shape, bool)
        for item, region in enumerate(regions):
            padded[region], valid[region] = values[self._get_region(x, item)], True
        fixed_axes = tuple(n for n, axis in enumerate(x.axes, 1) if isinstance(axis, int))
        if len(fixed_axes) == len(x.axes):
            return _to_tensor(padded, x.dtype)
        mask = valid.any(fixed_axes, keepdims=True) if self._has_compact_mask else valid
        return replace(_to_tensor(padded, x.dtype), valid=_to_tensor(mask, "bool"))

    def build_batches(self) -> list[PaddedBatch]:
        """Return the batch padded on the right, and on the left if an axis allows that."""
        allows_left = any(length.left_step for length in self._sizes)
        return [self._build_batch(side) for side in ("right", "left")[: 1 + allows_left]]

    def _build_batch(self, side: str) -> PaddedBatch:
        tensors, all_regions = [], []
        for x, values in zip(self._operands, self._values, strict=True):
            regions = None
            if isinstance(x, Batched):
                regions = [self._get_region(x, item, side) for item in range(ITEM_COUNT)]
                x = self._pad_operand(x, values, regions)
            tensors.append(x)
            all_regions.append(regions)
        return PaddedBatch(self._build_call(tensors), side, all_regions)
