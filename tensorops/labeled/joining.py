"""Joins blocks, or maps key by key, along their samples or their properties."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.errors import ShapeError
from tensorops.labeled import rows
from tensorops.labeled.block import TensorBlock, check_axis, check_same_storage
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.indices import make_zero_rows, to_backend_of
from tensorops.labeled.labels import Labels, as_names, check_type, format_row
from tensorops.labeled.map import TensorMap
from tensorops.labeled.rows import Integers
from tensorops.labeled.slicing import Axis
from tensorops.protocols import T

Blocks = Sequence[TensorBlock[Any]]
_KEY_RULES = ("error", "intersection", "union")


@disable_tracing
def join(
    tensors: Sequence[TensorMap[T]],
    axis: Axis,
    different_keys: Literal["error", "intersection", "union"] = "error",
    add_dimension: str | None = None,
) -> TensorMap[T]:
    """Join maps key by key, applying `join_blocks` to the blocks of each key.

    Args:
        tensors: A nonempty list or tuple of maps with the same key names.
        axis: "samples" or "properties".
        different_keys: How to handle a key that some maps lack: "error" raises, "intersection"
            drops it, and "union" joins the blocks of the maps that have it.
        add_dimension: The name of a new last label column that holds each map's index in `tensors`.

    Returns:
        A map with the keys in order of first appearance, and the `info` of the first map.

    Raises:
        ValueError: The keys differ and `different_keys="error"`, an option is invalid, or the
            joined labels contain a duplicate.
        ShapeError: `tensors` is empty, the key names differ, or the blocks are incompatible.
        DTypeError: An item is not a `TensorMap`, or the dtypes differ.
        BackendError: The backends or devices differ.
    """
    op = "join"
    _check_call(op, tensors, TensorMap, axis)
    if different_keys not in _KEY_RULES:
        raise ValueError(
            f"{op}: different_keys must be one of {', '.join(_KEY_RULES)}, got {different_keys!r}"
        )
    names = tensors[0].keys.names
    _check_same(op, "key names", [tensor.keys.names for tensor in tensors])
    by_key: dict[tuple[int, ...], dict[int, TensorBlock[T]]] = {}
    for source, tensor in enumerate(tensors):
        for key, block in tensor.items():
            by_key.setdefault(key, {})[source] = block
    missing_keys = [key for key, found in by_key.items() if len(found) < len(tensors)]
    if missing_keys and different_keys == "error":
        raise ValueError(
            f"{op}: not every map has the key {format_row(names, missing_keys[0])}; "
            "pass different_keys='union' or 'intersection'"
        )
    if different_keys == "intersection":
        by_key = {key: found for key, found in by_key.items() if len(found) == len(tensors)}
    # The blocks of a map share their names, so collect them from all maps for every key.
    axis_names = _collect_names([tensor.block(0) for tensor in tensors if len(tensor)], axis)
    blocks = [
        _join_indexed_blocks(op, found, axis, axis_names, add_dimension)
        for found in by_key.values()
    ]
    return TensorMap(Labels(names, list(by_key)), blocks, info=tensors[0].info)


def _collect_names(blocks: Blocks, axis: Axis) -> list[tuple[str, ...]]:
    """Return the distinct tuples of names that `blocks` have on `axis`."""
    return list(dict.fromkeys([getattr(block, axis).names for block in blocks]))


@disable_tracing
def join_blocks(
    blocks: Sequence[TensorBlock[T]], axis: Axis, add_dimension: str | None = None
) -> TensorBlock[T]:
    """Concatenate blocks and their gradients along the samples or the properties.

    Args:
        blocks: A nonempty list or tuple of blocks with equal labels on the other axes.
        axis: "samples" or "properties".
        add_dimension: The name of a new last label column that holds each block's index in
            `blocks`, which makes the joined labels unique.

    Returns:
        The joined block. Without `add_dimension`, properties with different names are relabeled
            with the columns "joined_index" and "property".

    Raises:
        ValueError: `axis` is invalid, or the joined labels contain a duplicate row or name.
        ShapeError: `blocks` is empty, or the other labels, the names or the gradients differ.
        DTypeError: An item is not a `TensorBlock`, or the dtypes differ.
        BackendError: The backends or devices differ.

    >>> from tensorops.labeled import Labels, TensorBlock, join_blocks
    >>> block = TensorBlock(ops.ones((1, 1)), Labels("atom", [7]), [], Labels.single())
    >>> join_blocks([block, block], "samples", add_dimension="frame").samples
    Labels(['atom', 'frame'], [[7, 0], [7, 1]])
    """
    op = "join_blocks"
    _check_call(op, blocks, TensorBlock, axis)
    axis_names = _collect_names(blocks, axis)
    return _join_indexed_blocks(op, dict(enumerate(blocks)), axis, axis_names, add_dimension)


def _check_call(op: str, parts: Sequence[Any], expected_type: type, axis: Axis) -> None:
    check_type(op, "the first argument", parts, list, tuple)
    check_axis(op, axis)
    if not parts:
        raise ShapeError(f"{op}: needs at least one {expected_type.__name__}")
    for part in parts:
        check_type(op, "each item", part, expected_type)


def _check_same(op: str, subject: str, items: Sequence[Any]) -> None:
    for item in items:
        if item != items[0]:
            raise ShapeError(f"{op}: the {subject} differ, {items[0]} and {item}")


def _join_indexed_blocks(
    op: str,
    by_source: Mapping[int, TensorBlock[Any]],
    axis: Axis,
    axis_names: list[tuple[str, ...]],
    add_dimension: str | None,
) -> TensorBlock[Any]:
    """Join blocks, each keyed by the index of the input that it comes from."""
    blocks = list(by_source.values())
    other = "properties" if axis == "samples" else "samples"
    _check_same(op, other, [getattr(block, other) for block in blocks])
    for block in blocks:
        check_same_storage(op, blocks[0], block)
    labels = _join_labels(op, by_source, axis, axis_names, add_dimension)
    if axis == "samples":
        return _join_samples(op, blocks, labels)
    all_rows = np.arange(len(blocks[0].samples))
    return _join_properties(op, blocks, blocks[0].samples, [all_rows] * len(blocks), labels)


def _join_labels(
    op: str,
    by_source: Mapping[int, TensorBlock[Any]],
    axis: Axis,
    axis_names: list[tuple[str, ...]],
    add_dimension: str | None,
) -> Labels:
    parts: list[Labels] = [getattr(block, axis) for block in by_source.values()]
    names, sizes = parts[0].names, [len(part) for part in parts]
    source = np.repeat(list(by_source), sizes)
    if axis == "properties" and add_dimension is None and len(axis_names) > 1:
        values = np.column_stack([source, np.concatenate([np.arange(size) for size in sizes])])
        return Labels._from_unique_rows(("joined_index", "property"), values)
    _check_same(op, f"names of the {axis}", axis_names)
    values = np.concatenate([part.values for part in parts])
    if add_dimension is not None:
        names = as_names(op, [*names, add_dimension])
        return Labels._from_unique_rows(names, np.column_stack([values, source]))
    duplicate_index = rows.find_duplicate(values)
    if duplicate_index is not None:
        raise ValueError(
            f"{op}: the {axis} {format_row(names, values[duplicate_index])} are a duplicate; "
            "pass add_dimension to make them unique"
        )
    return Labels._from_unique_rows(names, values)


def _collect_gradients(op: str, blocks: Blocks) -> dict[str, Blocks]:
    """Validate that `blocks` are compatible, and return their gradients by parameter."""
    _check_same(op, "components", [block.components for block in blocks])
    _check_same(op, "gradients", [sorted(block._gradients) for block in blocks])
    found: dict[str, Blocks] = {}
    for parameter in blocks[0]._gradients:
        found[parameter] = [block.gradient(parameter) for block in blocks]
        _check_same(op, "gradients' sample names", [g.samples.names for g in found[parameter]])
    return found


def _renumber_samples(gradients: Blocks, row_indices: Sequence[Integers]) -> Integers:
    """Concatenate the sample rows of `gradients`, mapping column 0 through `row_indices`."""
    joined = np.concatenate([gradient.samples.values for gradient in gradients])
    pairs = zip(gradients, row_indices, strict=True)
    joined[:, 0] = np.concatenate([new[gradient.samples.values[:, 0]] for gradient, new in pairs])
    return joined


def _split_by_block(positions: Integers, blocks: Blocks) -> list[Integers]:
    return np.split(positions, np.cumsum([len(block.samples) for block in blocks[:-1]], dtype=int))


def _join_samples(op: str, blocks: Blocks, samples: Labels) -> TensorBlock[Any]:
    row_indices, gradients = _split_by_block(np.arange(len(samples)), blocks), {}
    for parameter, parts in _collect_gradients(op, blocks).items():
        renumbered = _renumber_samples(parts, row_indices)
        labels = Labels._from_unique_rows(parts[0].samples.names, renumbered)
        gradients[parameter] = _join_samples(op, parts, labels)
    values = get_ops(blocks[0].values).concat([block.values for block in blocks])
    return blocks[0]._replace(values, samples, blocks[0].properties, gradients)


def _join_properties(
    op: str, blocks: Blocks, samples: Labels, row_indices: Sequence[Integers], properties: Labels
) -> TensorBlock[Any]:
    """Join along the properties; `row_indices` maps each block's rows into `samples`."""
    ops, gradients = get_ops(blocks[0].values), {}
    for parameter, parts in _collect_gradients(op, blocks).items():
        union, inverse = rows.find_unique(_renumber_samples(parts, row_indices), sort=False)
        labels = Labels._from_unique_rows(parts[0].samples.names, union)
        inner = _split_by_block(inverse, parts)
        gradients[parameter] = _join_properties(op, parts, labels, inner, properties)
    pieces = []
    for block, block_rows in zip(blocks, row_indices, strict=True):
        piece = block.values
        if not np.array_equal(block_rows, np.arange(len(samples))):  # missing rows are zero
            zeros = make_zero_rows(piece, len(samples))
            piece = ops.select_assign(
                zeros, to_backend_of(piece, block_rows), piece, axis=0, reduce="set", donate=True
            )
        pieces.append(piece)
    return blocks[0]._replace(ops.concat(pieces, axis=-1), samples, properties, gradients)
