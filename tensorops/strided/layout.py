"""The map between coordinates and positions in flat storage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorops import shapes, tree
from tensorops.arguments import as_integers, attribute_errors_to, get_ops_and_device
from tensorops.protocols import Index


@dataclass(frozen=True, init=False)
class Layout(tree.Leaf):
    """A row-major tensor of `shape` that starts at `offset` in flat storage.

    Args:
        shape: The size of each axis; an int for a vector.
        offset: The position of the first element.

    Raises:
        ShapeError: A size or `offset` is negative, or `shape` has more than 32 axes.

    >>> from tensorops.strided import Layout
    >>> layout = Layout((2, 3), offset=10)
    >>> layout.strides, layout.index(1, 2), layout.coordinate(15)
    ((3, 1), 15, (1, 2))
    """

    shape: shapes.Shape
    """The size of each axis."""
    offset: int
    """The position of the first element."""

    def __init__(self, shape: int | Sequence[int], offset: int = 0) -> None:
        object.__setattr__(self, "shape", shapes.as_sizes("Layout", "shape", shape))
        shapes.check_max_rank("Layout", len(self.shape))
        object.__setattr__(self, "offset", shapes.as_size("Layout", "offset", offset))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """The position just past the last element."""
        return self.offset + self.size

    @property
    def strides(self) -> shapes.Shape:
        """The distance in elements between adjacent entries along each axis."""
        return tuple([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))])

    def index(self, *coordinate: Index) -> Any:
        """Convert a coordinate to its position in the storage, including `offset`.

        Args:
            *coordinate: One int or index tensor per axis. Tensors broadcast, and negative values
                count from the end.

        Returns:
            An int if all arguments are ints, and otherwise a tensor of `index_dtype`.

        Raises:
            IndexError: An index is out of range, or their number differs from the rank.
            DTypeError: An index is not an integer.
            ShapeError: The index tensors do not broadcast.
            OverflowError: An index is a tensor, and the positions do not fit `index_dtype`.
        """
        op = "Layout.index"
        if len(coordinate) != len(self.shape):
            raise IndexError(
                f"{op}: shape {self.shape} needs {len(self.shape)} indices, got {len(coordinate)}"
            )
        start, terms = self.offset, []
        for axis, (part, stride) in enumerate(zip(coordinate, self.strides, strict=True)):
            size = self.shape[axis]
            if is_index_tensor(part):
                detail = f"on axis {axis} of size {size}"
                indices = self._validate_indices(op, part, -size, size, detail, coordinate)
                terms.append(indices % max(size, 1) * stride)
            else:
                number = shapes.as_int(op, "an index", part)
                shapes.check_index(op, number, axis, size)
                start += number % size * stride
        shapes.broadcast(op, *[term.shape for term in terms])
        return sum(terms, start)

    def coordinate(self, index: Index) -> tuple[Any, ...]:
        """Convert a position in the storage to its coordinate: the inverse of `index`.

        Args:
            index: An int or an index tensor, in `range(offset, end)`.

        Returns:
            A tuple with one int or tensor per axis.

        Raises:
            IndexError: `index` is out of range.
            DTypeError: `index` is not an integer.
            OverflowError: `index` is a tensor, and the positions do not fit `index_dtype`.
        """
        op, detail = "Layout.coordinate", f"is not in range({self.offset}, {self.end})"
        if is_index_tensor(index):
            position = self._validate_indices(op, index, self.offset, self.end, detail, [index])
        else:
            position = shapes.as_int(op, "index", index)
            if not self.offset <= position < self.end:
                raise IndexError(f"{op}: index out of range: {position} {detail}")
        relative = position - self.offset
        pairs = zip(self.shape, self.strides, strict=True)
        return tuple([relative // max(stride, 1) % max(size, 1) for size, stride in pairs])

    def _validate_indices(
        self, op: str, data: Any, low: int, high: int, detail: str, operands: Sequence[Any]
    ) -> Any:
        """Return `data`, which must lie in `range(low, high)`, as a tensor of `index_dtype`."""
        with attribute_errors_to(op):
            ops, device = get_ops_and_device(*operands)
        if self.end - 1 > ops.iinfo(ops.index_dtype).max:
            name = ops.dtype_name(ops.index_dtype)
            raise OverflowError(f"{op}: the positions of {self} do not fit {name}")
        indices = as_integers(f"{op}: an index", ops, data, device)
        x = ops.astype(indices, ops.index_dtype, copy=False)
        if ops.iinfo(indices).min == 0:  # an unsigned index that wraps to negative is out of range
            low = max(low, 0)
        in_range = ops.greater_equal(x, low) & ops.less(x, high)
        message = f"{op}: index out of range"
        return ops.require(x, in_range, IndexError, message, detail=lambda i: f"{i} {detail}")


def is_index_tensor(part: Any) -> bool:
    """Return whether `part` is a tensor or a list, and not one Python or NumPy integer."""
    return isinstance(part, (list, tuple, range)) or (
        hasattr(part, "dtype") and not isinstance(part, np.generic)
    )
