"""Named columns of unique integer rows."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tensorops import shapes, tree
from tensorops.arguments import as_integers
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, MaskError, ShapeError
from tensorops.labeled import rows
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.rows import Integers
from tensorops.masked import MaskedTensor

Names = str | Sequence[str]


class Labels(tree.Leaf):
    """Immutable unique rows of integers with named columns, stored on the host.

    Args:
        names: One column name, or a list of distinct names.
        values: An integer matrix, as lists or any backend's tensor, which is copied. For one name
            it may be a vector.

    Raises:
        ValueError: A name or a row is repeated.
        ShapeError: `values` does not have one column per name.
        DTypeError: `names` are not strings, or `values` are not integers.
        OverflowError: A value does not fit int64.
        MaskError: `values` carries a mask.

    >>> from tensorops.labeled import Labels
    >>> atoms = Labels(["system", "atom"], [[0, 0], [0, 1], [4, 0]])
    >>> atoms.column("system").tolist(), atoms.position((4, 0))
    ([0, 0, 4], 2)
    """

    __slots__ = ("_hash", "_names", "_values")

    _names: tuple[str, ...]
    _values: Integers
    _hash: int | None

    @disable_tracing
    def __new__(cls, names: Names, values: Any) -> Self:
        """Check `names` and `values`, and keep a copy."""
        columns = as_names("Labels", names)
        matrix = _as_matrix(columns, values)
        duplicate_index = rows.find_duplicate(matrix)
        if duplicate_index is not None:
            row = format_row(columns, matrix[duplicate_index])
            raise ValueError(f"Labels: the row {row} is a duplicate")
        return cls._from_unique_rows(columns, matrix)

    @classmethod
    def _from_unique_rows(cls, names: tuple[str, ...], values: Integers) -> Self:
        """Wrap `values` without validation or a copy. Its rows must be unique and never mutated."""
        labels = object.__new__(cls)
        values.flags.writeable = False
        labels._names, labels._values, labels._hash = names, values, None
        return labels

    @classmethod
    @disable_tracing
    def range(cls, name: str, count: int) -> Self:
        """Return labels with one column of the values 0 to `count - 1`.

        Args:
            name: The column name.
            count: The number of rows.

        Raises:
            ShapeError: `count` is negative or exceeds the element limit.
        """
        size = shapes.as_size("Labels.range", "count", count)
        shapes.check_size("Labels.range", (size,))
        return cls(name, np.arange(size))

    @classmethod
    def single(cls) -> Self:
        """Return `Labels("_", [0])`, the placeholder for an axis or map with one entry."""
        return cls("_", [0])

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return self._names

    @property
    def values(self) -> Integers:
        """A read-only int64 NumPy matrix, with one row per entry."""
        return self._values

    @disable_tracing
    def column(self, name: str) -> Integers:
        """Return one column as a read-only int64 NumPy vector.

        Args:
            name: The column name.

        Raises:
            ValueError: `name` is not among `names`.
        """
        return self._get_columns("Labels.column", (name,))[:, 0]

    def _get_columns(self, op: str, names: Sequence[str]) -> Integers:
        for name in names:
            if name not in self._names:
                raise ValueError(f"{op}: {name!r} is not among the names {', '.join(self._names)}")
        indices = [self._names.index(name) for name in names]
        return self._values[:, indices[0], None] if len(indices) == 1 else self._values[:, indices]

    @disable_tracing
    def unique(self, names: Names) -> "Labels":
        """Return the unique rows of some columns as `Labels`, in ascending order.

        Args:
            names: The column or columns to keep.

        Raises:
            ValueError: A name is unknown or repeated.
        """
        requested = as_names("Labels.unique", names)
        return Labels(requested, rows.find_unique(self._get_columns("Labels.unique", requested))[0])

    @disable_tracing
    def select(self, selection: "Labels") -> Integers:
        """Find the rows that match a row of `selection`.

        Args:
            selection: The rows to match. Only the columns that it names are compared.

        Returns:
            The ascending indices of the matching rows, as a NumPy vector.

        Raises:
            DTypeError: `selection` is not `Labels`.
            ValueError: `selection` names an unknown column.
        """
        return np.flatnonzero(self._match_rows("Labels.select", selection))

    def _match_rows(self, op: str, selection: "Labels") -> np.ndarray[Any, Any]:
        check_type(op, "selection", selection, Labels)
        return rows.isin_rows(self._get_columns(op, selection._names), selection._values)

    def _take_rows(self, positions: Integers) -> "Labels":
        return self._from_unique_rows(self._names, self._values.take(positions, 0))

    @disable_tracing
    def position(self, row: int | Sequence[int]) -> int | None:
        """Return the index of `row`, or None if it is absent.

        Args:
            row: One integer per column; an int if there is one column.

        Raises:
            ShapeError: `row` does not have one value per column.
        """
        found = self.select(Labels(self._names, [shapes.as_ints("Labels.position", "row", row)]))
        return int(found[0]) if len(found) else None

    def __contains__(self, row: int | Sequence[int]) -> bool:
        return self.position(row) is not None

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: int) -> tuple[int, ...]:
        return tuple(self._values[shapes.as_int("Labels", "a position", position)].tolist())

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return map(tuple, self._values.tolist())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Labels):
            return NotImplemented
        return self is other or (
            self._names == other._names and self._values.tobytes() == other._values.tobytes()
        )

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self._names, self._values.tobytes()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._names, self._values)

    def __repr__(self) -> str:
        formatted = [str(row) for row in self._values[:6].tolist()]
        if len(self) > len(formatted):
            formatted.append(f"... {len(self)} in all")
        return f"Labels({list(self._names)}, [{', '.join(formatted)}])"


def as_names(op: str, names: Names) -> tuple[str, ...]:
    """Return one name, or a sequence of distinct ones, as a tuple."""
    found = (names,) if isinstance(names, str) else names
    if not isinstance(found, (list, tuple)) or not all([isinstance(item, str) for item in found]):
        raise DTypeError(f"{op}: expected a name or a list of names, got {names!r}")
    if len(set(found)) < len(found):
        raise ValueError(f"{op}: the names {', '.join(found)} contain a duplicate")
    return tuple(found)


def _as_matrix(names: tuple[str, ...], values: Any) -> Integers:
    array = as_integers("Labels: values", get_ops("numpy"), values, None)
    if isinstance(array, MaskedTensor):
        raise MaskError("Labels: values cannot be masked; call values.filled(value) first")
    if array.ndim == 1 and (len(names) == 1 or array.size == 0):
        array = array.reshape(array.size, len(names))
    if array.ndim != 2 or array.shape[1] != len(names) or (not names and len(array)):
        raise ShapeError(
            f"Labels: values of shape {array.shape} do not have one column for each of {names}"
        )
    if array.dtype == np.uint64 and array.max() >= 2**63:
        raise OverflowError(f"Labels: {array.max()} does not fit int64")
    return np.array(array, np.int64, order="C")


def format_row(names: Sequence[str], row: Any) -> str:
    """Format one row for an error message."""
    return f"({', '.join([f'{name}={value}' for name, value in zip(names, row, strict=True)])})"


def check_type(op: str, subject: str, value: object, *expected_types: type) -> None:
    """Raise unless `value` is an instance of one of `expected_types`."""
    if not isinstance(value, expected_types):
        foreign = type(value).__module__.startswith("metatensor")
        expected = " or ".join([cls.__name__ for cls in expected_types])
        raise DTypeError(
            f"{op}: {subject} must be a {expected}, not "
            + ("metatensor's; convert it with from_metatensor" if foreign else type(value).__name__)
        )
