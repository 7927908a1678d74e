"""`TensorMap`: blocks indexed by key labels."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Generic, Self

from tensorops import shapes, tree
from tensorops.errors import DTypeError, ShapeError
from tensorops.labeled.block import (
    TensorBlock,
    check_same_schema,
    check_same_storage,
    convert_tensors,
    freeze_blocks,
)
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.labels import Labels, check_type, format_row
from tensorops.protocols import Device, DTypeLike, T

Key = int | Sequence[int] | Mapping[str, int] | Labels


class TensorMap(tree.PyTreeNode, Generic[T]):
    """One block per row of `keys`.

    Args:
        keys: The labels that identify the blocks.
        blocks: A list or tuple of blocks with the same label names, gradient parameters, backend,
            device and dtype. They accept no new gradients afterward.
        info: String metadata, as stored in `.mts` files.

    Raises:
        ShapeError: The numbers of keys and blocks differ.
        ValueError: The blocks have different label names or gradients.
        DTypeError: The dtypes differ, or an argument has the wrong type.
        BackendError: The backends or devices differ.

    >>> from tensorops.labeled import Labels, TensorBlock, TensorMap
    >>> block = TensorBlock(ops.ones((2, 1)), Labels("atom", [4, 7]), [], Labels.single())
    >>> TensorMap(Labels("species", [8]), [block]).block(species=8).shape
    (2, 1)
    """

    __slots__ = ("_blocks", "_info", "_keys")

    def __init__(
        self,
        keys: Labels,
        blocks: Sequence[TensorBlock[T]],
        *,
        info: Mapping[str, str] | None = None,
    ) -> None:
        op = "TensorMap"
        check_type(op, "keys", keys, Labels)
        check_type(op, "blocks", blocks, list, tuple)
        if len(blocks) != len(keys):
            raise ShapeError(f"{op}: got {len(keys)} keys, but {len(blocks)} blocks")
        for block in blocks:
            check_type(op, "each block", block, TensorBlock)
            check_same_schema(op, blocks[0], block)
            check_same_storage(op, blocks[0], block)
        self._keys, self._blocks, self._info = keys, tuple(blocks), tuple((info or {}).items())
        for text in tree.leaves(self._info):
            check_type(op, "each key and value of info", text, str)
        freeze_blocks(blocks)

    def _replace(self, keys: Labels, blocks: Sequence[TensorBlock[Any]]) -> Self:
        """Return a map with the same `info` and the given fields, without validation."""
        return self._unflatten_node((keys, self._info), blocks)

    @property
    def keys(self) -> Labels:
        """One row per block."""
        return self._keys

    @property
    def info(self) -> dict[str, str]:
        """A copy of the map's string metadata."""
        return dict(self._info)

    @disable_tracing
    def block(self, key: Key | None = None, /, **columns: int) -> TensorBlock[T]:
        """Return the block at an index, or the single block that matches a key.

        Args:
            key: An int index, a complete row of `keys`, or some columns as a dict or `Labels`.
            **columns: Key values by column name, as an alternative to `key`.

        Raises:
            IndexError: The index is out of range.
            ValueError: A column is unknown, or the number of matching blocks is not 1.
            DTypeError: Both `key` and `columns` are given.
        """
        op = "TensorMap.block"
        if key is not None and columns:
            raise DTypeError(f"{op}: takes a key or keywords, not both")
        key = columns if key is None else key
        if isinstance(key, Mapping):
            selection = Labels(list(key), [list(key.values())]) if key else self._keys
        elif isinstance(key, Labels):
            selection = key
        elif isinstance(key, (list, tuple)) or getattr(key, "ndim", False):
            selection = Labels(self._keys.names, [key])
        else:
            position = shapes.as_int(op, "a position", key)
            shapes.check_index(op, position, 0, len(self))
            return self._blocks[position]
        found = self._keys._match_rows(op, selection).nonzero()[0]
        if len(found) != 1:
            text = format_row(selection.names, selection[0]) if len(selection) == 1 else selection
            raise ValueError(f"{op}: {len(found)} blocks match {text}, expected exactly 1")
        return self._blocks[int(found[0])]

    def blocks(self) -> list[TensorBlock[T]]:
        """Return the blocks, in the order of the keys."""
        return list(self._blocks)

    def items(self) -> list[tuple[tuple[int, ...], TensorBlock[T]]]:
        """Return a list of (key row, block) pairs."""
        return list(zip(self._keys, self._blocks, strict=True))

    def to(
        self, backend: str | None = None, *, device: Device = None, dtype: DTypeLike = None
    ) -> "TensorMap[Any]":
        """Convert every block to another backend, device or dtype.

        Args:
            backend: The name of the target backend; None keeps the current one.
            device: The target device, as for `ops.asarray`.
            dtype: The target dtype, as for `ops.asarray`.

        Returns:
            A map with the same labels. A tensor that needs no conversion is shared.

        Raises:
            BackendError: `backend` or `device` is unknown.
            DTypeError: `dtype` is invalid, or float64 values go to 32-bit JAX without one.
        """
        tensor: TensorMap[Any] = convert_tensors(self, backend, device, dtype)
        return tensor

    def __getitem__(self, key: Key) -> TensorBlock[T]:
        return self.block(key)

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[TensorBlock[T]]:
        return iter(self._blocks)

    def __repr__(self) -> str:
        return f"TensorMap({len(self)} blocks, keys={list(self._keys.names)})"

    def _flatten_node(self) -> tuple[list[Any], Hashable]:
        return list(self._blocks), (self._keys, self._info)

    @classmethod
    def _unflatten_node(cls, context: Any, children: Sequence[Any]) -> Self:
        tensor = object.__new__(cls)
        (tensor._keys, tensor._info), tensor._blocks = context, tuple(children)
        freeze_blocks(children)
        return tensor
