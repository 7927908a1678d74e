"""Validates ids, lengths and mask, and computes each entry's index in the dense output."""

import math
from typing import Any, NamedTuple

from tensorops import shapes
from tensorops.arguments import as_integers
from tensorops.errors import MaskError, ShapeError
from tensorops.masked import MaskedTensor
from tensorops.ops import Ops
from tensorops.ops.indices import Mode
from tensorops.protocols import Device
from tensorops.sparse.lookup import get_id_range, match_ids


class Placement(NamedTuple):
    """The output indices of the entries of a sparse input."""

    entry_count: int
    """The number of entries."""
    shape: shapes.Shape
    """The dense shape, without the values' trailing axes."""
    positions: Any
    """The entries that `flat_indices` refers to, in ascending order; None for all."""
    flat_indices: Any
    """Row-major positions in `shape`. An ignored entry has `sentinel_index`."""
    mode: Mode
    """The fastest indexing mode for `flat_indices`, which need no check."""
    lengths_check: Any = None
    """With lengths but no ids, a true flag for the result to depend on, so that checks run."""

    @property
    def sentinel_index(self) -> int:
        """The flat index of ignored entries, one past the end of the output."""
        return math.prod(self.shape)


def compute_placement(
    op: str,
    ops: Ops[Any],
    device: Device,
    indices: Any,
    lengths: Any,
    mask: Any,
    max_skipped: int | None = None,
) -> Placement:
    """Return the placement of `indices`, of which up to `max_skipped` may be negative."""
    raw_ids = _as_vector(f"{op}: indices", ops, indices, device)
    requested = _validate_mask(op, ops, _as_plain_vector(f"{op}: mask", ops, mask, device))
    # Masked-out ids and wrapped unsigned ids become negative, but do not count as skipped.
    signed = ops.astype(raw_ids, ops.index_dtype, copy=False)
    ids = signed.filled(-1) if isinstance(signed, MaskedTensor) else signed
    id_range = get_id_range(ops, ids)
    may_be_negative = id_range is None or id_range[0] < 0
    if max_skipped is not None and ops.iinfo(raw_ids).min < 0 and may_be_negative:
        message = f"{op}: more ids are negative than max_skipped_indices={max_skipped} allows"
        within_limit = ops.less_equal(ops.count_nonzero(signed < 0), max_skipped)
        ids = ops.require(ids, within_limit, ValueError, message)
    positions, flat_indices, is_requested = match_ids(ops, ids, requested, id_range)
    shape: shapes.Shape = (requested.shape[0],)
    lengths_check = None
    if lengths is not None:
        sizes = _as_plain_vector(f"{op}: lengths", ops, lengths, device)
        ends, shape = _compute_row_ends(op, ops, sizes, ids.shape[0]), (sizes.shape[0], *shape)
        offsets = _compute_row_offsets(ops, ends, positions, flat_indices.shape[0], shape[1])
        flat_indices = ops.add(flat_indices, offsets, donate=positions is not None)
        lengths_check = None if ids.shape[0] else ops.all(ends == 0)
    if is_requested is not None:
        flat_indices = ops.where(is_requested, flat_indices, math.prod(shape))
    mode: Mode = "clip" if id_range is None else "raise"
    return Placement(ids.shape[0], shape, positions, flat_indices, mode, lengths_check)


def _compute_row_offsets(ops: Ops[Any], ends: Any, positions: Any, count: int, width: int) -> Any:
    """Return the flat offset of the row of each of the `count` entries at `positions`."""
    if positions is not None:
        if count < ends.shape[0]:
            return ops.searchsorted(ends, positions, side="right") * width
        ends = ops.searchsorted(positions, ends)
    steps = ops.zeros(count + 1, dtype=ops.index_dtype, device=ops.device_of(ends))
    steps = ops.scatter(steps, ends, width, axis=0, mode="clip", donate=True)
    return ops.cumulative_sum(steps[:-1], dtype=ops.index_dtype)


def _as_vector(subject: str, ops: Ops[Any], data: Any, device: Device) -> Any:
    x = as_integers(subject, ops, data, device)
    if x.ndim != 1:
        raise ShapeError(f"{subject} must be 1-D, not of shape {shapes.format_shapes(x.shape)}")
    return x


def _as_plain_vector(subject: str, ops: Ops[Any], data: Any, device: Device) -> Any:
    x = _as_vector(subject, ops, data, device)
    if isinstance(x, MaskedTensor):
        raise MaskError(f"{subject} cannot be masked; call .filled(value) or .compressed()")
    signed = ops.astype(x, ops.index_dtype, copy=False)
    if ops.iinfo(x).max > ops.iinfo(signed).max:
        message = f"{subject} contains a value that does not fit {ops.dtype_name(signed)}"
        return ops.require(signed, signed >= 0, OverflowError, message)
    return signed


def _validate_mask(op: str, ops: Ops[Any], mask: Any) -> Any:
    if mask.shape[0] == 0:
        raise ValueError(f"{op}: mask is empty; expected at least one id")
    mask = ops.require(mask, mask >= 0, ValueError, f"{op}: mask has a negative id", detail=str)
    ordered = ops.sort(mask)
    is_first = ordered != ops.pad(ordered[:-1], (1, 0), value=-1)
    ordered = ops.require(ordered, is_first, ValueError, f"{op}: mask has a duplicate", detail=str)
    # A compiler drops a check whose result goes unused, so make the result depend on it.
    return ops.maximum(mask, ordered[0])


def _compute_row_ends(op: str, ops: Ops[Any], lengths: Any, count: int) -> Any:
    message = f"{op}: a length is negative"
    lengths = ops.require(lengths, lengths >= 0, ValueError, message, detail=str)
    bounds = ops.cumulative_sum(lengths, dtype=ops.index_dtype, include_initial=True)
    # A sum that wraps turns negative.
    has_expected_sum = (bounds[-1] == count) & (ops.min(bounds) >= 0)
    message = f"{op}: lengths do not sum to the number of ids"
    if count and not lengths.shape[0]:  # with an empty output, a compiler would drop the check
        raise ValueError(message)
    return ops.require(bounds, has_expected_sum, ValueError, message)[1:]
