"""Matches ids with the requested ids, in memory independent of their magnitude."""

from typing import Any, NamedTuple

from tensorops.ops import Ops

MIN_IDS_FOR_TABLE = 2048
"""The minimum number of ids that amortizes building a lookup table."""

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
"""The Fibonacci hashing multiplier, which mixes every bit of an id into the high bits."""


class Matches(NamedTuple):
    """The candidate matches among the input ids."""

    positions: Any
    """Their indices in the input, in ascending order; None for all ids."""
    columns: Any
    """Their indices among the requested ids."""
    is_requested: Any
    """Whether each candidate is a match; None if all are."""


def get_id_range(ops: Ops[Any], ids: Any) -> tuple[int, int] | None:
    """Return the minimum and maximum id, or None if `ids` is short or not cheap to read."""
    if ops.is_cheap_to_read(ids) and ids.shape[0] >= MIN_IDS_FOR_TABLE:
        return int(ops.min(ids)), int(ops.max(ids))
    return None


def match_ids(ops: Ops[Any], ids: Any, requested: Any, id_range: tuple[int, int] | None) -> Matches:
    """Match `ids`, whose range is `id_range`, with the distinct nonnegative ids `requested`."""
    if id_range is None or not ops.is_cheap_to_read(requested) or ops.iinfo(ids).bits != 64:
        return Matches(None, *_match_by_search(ops, ids, requested))
    # Negative ids index from the end of the table, so reserve unused entries there.
    size = max(id_range[1], int(ops.max(requested))) + 1 - min(id_range[0], 0)
    if size <= 2 * ids.shape[0]:
        return Matches(*_match_by_table(ops, ids, requested, size), None)
    return _match_by_hash(ops, ids, requested)


def _match_by_search(ops: Ops[Any], ids: Any, requested: Any) -> tuple[Any, Any]:
    order = ops.argsort(requested)
    rank = ops.searchsorted(ops.take(requested, order, mode="clip"), ids)
    columns = ops.take(order, rank, mode="clip")
    return columns, ops.take(requested, columns, mode="clip") == ids


def _match_by_table(ops: Ops[Any], keys: Any, table_keys: Any, size: int) -> tuple[Any, Any]:
    """Return the indices of the `keys` that are in `table_keys`, and their indices there."""
    device = ops.device_of(keys)

    def build_table(contents: Any, dtype: Any) -> Any:
        empty = ops.zeros(size, dtype=dtype, device=device)
        return ops.scatter(empty, table_keys, contents, axis=0, reduce="set", donate=True)

    # Every key reads the first table, so it is of the narrowest dtype, to stay in the cache.
    (positions,) = ops.nonzero(ops.take(build_table(True, "bool"), keys))
    column_dtype = "int16" if table_keys.shape[0] < 2**15 else "int64"
    all_columns = ops.arange(table_keys.shape[0], dtype=column_dtype, device=device)
    columns = ops.take(build_table(all_columns, column_dtype), ops.take(keys, positions))
    return positions, ops.astype(columns, "int64", copy=False)


def _match_by_hash(ops: Ops[Any], ids: Any, requested: Any) -> Matches:
    # A low load factor gives few false positives; the input size bounds the table size.
    bits = min(512 * requested.shape[0], ids.shape[0] + 4 * requested.shape[0]).bit_length() - 1

    def hash_ids(x: Any) -> Any:
        top = x * _GOLDEN_RATIO
        top >>= 64 - bits
        top &= (1 << bits) - 1
        return top

    positions, columns = _match_by_table(ops, hash_ids(ids), hash_ids(requested), 1 << bits)
    ids = ops.take(ids, positions)
    is_requested = ops.take(requested, columns) == ids
    # After a collision a bucket stores one requested id, so search for the mismatches.
    (unresolved,) = ops.nonzero(~is_requested)
    found_columns, is_found = _match_by_search(ops, ops.take(ids, unresolved), requested)
    columns = ops.scatter(columns, unresolved, found_columns, axis=0, reduce="set", donate=True)
    is_requested = ops.scatter(
        is_requested, unresolved, is_found, axis=0, reduce="set", donate=True
    )
    return Matches(positions, columns, is_requested)
