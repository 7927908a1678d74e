"""Set operations on the rows of int64 matrices, on the host and with no loop over rows."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def encode_rows(rows: Integers) -> Integers:
    """Return one integer code per row, whose order is the rows' lexicographic order."""
    if rows.size == 0:
        return np.zeros(len(rows), np.int64)
    code = rows[:, 0]
    for column in rows.T[1:]:
        (code, span), (column, width) = _shift_to_zero(code), _shift_to_zero(column)
        if span * width >= 2**63:
            code, column = _compute_ranks(code), _compute_ranks(column)
            width = len(rows)
        code = code * width + column
    return code


def _shift_to_zero(column: Integers) -> tuple[Integers, int]:
    """Return order-preserving codes for `column` that start at 0, and their upper bound."""
    lowest = int(column.min())
    span = int(column.max()) - lowest + 1
    if span >= 2**63:
        return _compute_ranks(column), len(column)
    return column - lowest if lowest else column, span


def _compute_ranks(column: Integers) -> Integers:
    return np.unique(column, return_inverse=True)[1]


def find_duplicate(rows: Integers) -> int | None:
    """Return the index of a row that occurs more than once, or None."""
    code = encode_rows(rows)
    if (code[1:] > code[:-1]).all():
        return None
    ordered = np.sort(code)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return int(np.argmax(code == repeated[0])) if len(repeated) else None


def isin_rows(rows: Integers, candidates: Integers) -> NDArray[np.bool_]:
    """Return whether each of `rows` is a row of `candidates`."""
    if rows.shape[1] == 1:
        row_codes, candidate_codes = rows[:, 0], candidates[:, 0]
    else:
        codes = encode_rows(np.concatenate([rows, candidates]))
        row_codes, candidate_codes = np.split(codes, [len(rows)])
    if len(row_codes) * len(candidate_codes) <= _MAX_PAIRWISE_COMPARISONS:
        found: NDArray[np.bool_] = np.logical_or.reduce(candidate_codes[:, None] == row_codes)
        return found
    return np.isin(row_codes, candidate_codes)


_MAX_PAIRWISE_COMPARISONS = 1 << 14
"""Up to this many pairs, a pairwise comparison is faster than the setup of `np.isin`."""


def find_unique(rows: Integers, *, sort: bool = True) -> tuple[Integers, Integers]:
    """Return the unique rows, sorted or in order of appearance, and the inverse indices."""
    _, first, inverse = np.unique(encode_rows(rows), return_index=True, return_inverse=True)
    if not sort:
        first, inverse = np.sort(first), _compute_ranks(first)[inverse]
    return rows.take(first, 0), inverse
