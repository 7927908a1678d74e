"""Selection of samples, properties or blocks by label."""

from typing import Any, Literal

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.labeled.block import TensorBlock, check_axis
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.indices import to_backend_of
from tensorops.labeled.labels import Labels, check_type
from tensorops.labeled.map import TensorMap
from tensorops.protocols import T

Axis = Literal["samples", "properties"]


class _AxisSelection:
    """The selected entries of one axis, computed once for all blocks with equal labels."""

    def __init__(self, keep: Any, index: Any, labels: Labels) -> None:
        self.keep, self.index, self.labels = keep, index, labels
        self._gradient_cache: dict[Labels, _AxisSelection] = {}

    def select_gradient_rows(self, gradient: TensorBlock[Any]) -> "_AxisSelection":
        """Return the selection of the rows of `gradient` that refer to the selected samples."""
        samples = gradient._samples
        selected = self._gradient_cache.get(samples)
        if selected is None:
            keep = self.keep.take(samples._values[:, 0])
            positions = keep.nonzero()[0]
            rows = samples._values.take(positions, 0)
            rows[:, 0] = (self.keep.cumsum() - 1).take(rows[:, 0])
            labels = Labels._from_unique_rows(samples._names, rows)
            selected = _AxisSelection(keep, to_backend_of(gradient._values, positions), labels)
            self._gradient_cache[samples] = selected
        return selected


def _slice_blocks(
    op: str, blocks: list[TensorBlock[Any]], axis: Axis, selection: Labels
) -> list[Any]:
    check_axis(op, axis)
    check_type(op, "labels", selection, Labels)
    if not blocks:
        return []
    take = get_ops(blocks[0]._values).index_select

    def slice_samples(block: TensorBlock[Any], selected: _AxisSelection) -> TensorBlock[Any]:
        gradients = {
            name: slice_samples(item, selected.select_gradient_rows(item))
            for name, item in block._gradients.items()
        }
        values = take(block._values, selected.index, axis=0)
        return block._replace(values, selected.labels, block._properties, gradients)

    def slice_properties(block: TensorBlock[Any], selected: _AxisSelection) -> TensorBlock[Any]:
        gradients = {
            name: slice_properties(item, selected) for name, item in block._gradients.items()
        }
        values = take(block._values, selected.index, axis=-1)
        return block._replace(values, block._samples, selected.labels, gradients)

    cache: dict[Labels, _AxisSelection] = {}
    results = []
    for block in blocks:
        labels = getattr(block, axis)
        selected = cache.get(labels)
        if selected is None:
            keep = labels._match_rows(op, selection)
            kept = keep.nonzero()[0]
            index = to_backend_of(block._values, kept)
            selected = cache[labels] = _AxisSelection(keep, index, labels._take_rows(kept))
        results.append((slice_samples if axis == "samples" else slice_properties)(block, selected))
    return results


@disable_tracing
def slice_block(block: TensorBlock[T], axis: Axis, labels: Labels) -> TensorBlock[T]:
    """Select the samples or properties of a block that match a row of `labels`.

    Args:
        block: The block to slice.
        axis: "samples" or "properties".
        labels: The rows to match. Only the columns that it names are compared.

    Returns:
        A block with the matching entries in their original order. Gradients are sliced too, and
            their "sample" column is renumbered.

    Raises:
        ValueError: `axis` is invalid, or `labels` names an unknown column.
        DTypeError: `block` or `labels` has the wrong type.

    >>> from tensorops.labeled import Labels, TensorBlock, slice_block
    >>> samples = Labels(["system", "atom"], [[0, 0], [1, 0], [1, 1]])
    >>> block = TensorBlock(ops.asarray([[1], [2], [3]]), samples, [], Labels.single())
    >>> slice_block(block, "samples", Labels("system", [1])).values.tolist()
    [[2], [3]]
    """
    check_type("slice_block", "block", block, TensorBlock)
    result: TensorBlock[T] = _slice_blocks("slice_block", [block], axis, labels)[0]
    return result


@disable_tracing
def slice(tensor: TensorMap[T], axis: Axis, labels: Labels) -> TensorMap[T]:
    """Apply `slice_block` to every block of a map.

    Args:
        tensor: The map to slice.
        axis: "samples" or "properties".
        labels: The rows to match. Only the columns that it names are compared.

    Returns:
        A map with the same keys, including those of blocks that become empty.

    Raises:
        ValueError: `axis` is invalid, or `labels` names an unknown column.
        DTypeError: `tensor` or `labels` has the wrong type.
    """
    check_type("slice", "tensor", tensor, TensorMap)
    return tensor._replace(tensor.keys, _slice_blocks("slice", tensor.blocks(), axis, labels))


@disable_tracing
def drop_blocks(tensor: TensorMap[T], keys: Labels) -> TensorMap[T]:
    """Remove the blocks whose keys match a row of `keys`.

    Args:
        tensor: The map to filter.
        keys: The rows to match. Only the columns that it names are compared.

    Returns:
        A map that shares the remaining blocks with `tensor`.

    Raises:
        ValueError: `keys` names an unknown column.
        DTypeError: `tensor` or `keys` has the wrong type.
    """
    check_type("drop_blocks", "tensor", tensor, TensorMap)
    kept = np.flatnonzero(~tensor.keys._match_rows("drop_blocks", keys))
    blocks = [tensor._blocks[index] for index in kept.tolist()]
    return tensor._replace(tensor.keys._take_rows(kept), blocks)
