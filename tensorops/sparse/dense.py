"""`sparse_to_dense_mask` and its gradient."""

from collections.abc import Sequence
from typing import Any

from tensorops import shapes
from tensorops.arguments import attribute_errors_to, get_ops_and_device
from tensorops.errors import ShapeError
from tensorops.protocols import Index, Operand, X
from tensorops.sparse.placement import compute_placement


def sparse_to_dense_mask(
    indices: Index,
    values: X | Sequence[Any],
    default_value: Operand,
    lengths: Index | None = None,
    *,
    mask: Index,
    max_skipped_indices: int = 50,
) -> tuple[X, Any]:
    """Convert (id, value) pairs to a dense tensor with one column per id in `mask`.

    Args:
        indices: The 1-D integer ids. Ids that are masked out or not in `mask` are ignored, and
            among duplicates in a row the last wins.
        values: One value per id along the first axis, with any trailing axes.
        default_value: The value of an absent id. It broadcasts to the trailing axes.
        lengths: The number of pairs in each row. If given, both results gain a batch axis.
        mask: The requested ids in output order: at least one, distinct and nonnegative.
        max_skipped_indices: The maximum number of negative ids, which are skipped.

    Returns:
        The output, of shape ([rows,] len(mask), *trailing axes) and the dtype of `values`, and a
            bool tensor of shape ([rows,] len(mask)) that is true where an id was present.

    Raises:
        ValueError: `mask` is invalid, `lengths` are negative or do not sum to the number of ids, or
            too many ids are negative.
        ShapeError: `indices`, `lengths` or `mask` is not 1-D, or the shape of `values` or
            `default_value` does not match.
        DTypeError: Ids or lengths are not integers, or `default_value` is of a higher kind than
            `values`.
        MaskError: `lengths` or `mask` is a `MaskedTensor`.
        OverflowError: An id in `mask`, or in a list of `indices`, does not fit `index_dtype`.

    >>> from tensorops import sparse_to_dense_mask
    >>> output, presence = sparse_to_dense_mask([7, 3, 5], [1, 2, 3], 0, [2, 1], mask=[5, 7])
    >>> output.tolist(), presence.tolist()
    ([[0, 1], [3, 0]], [[False, True], [True, False]])
    """
    op = "sparse_to_dense_mask"
    limit = shapes.as_size(op, "max_skipped_indices", max_skipped_indices)
    with attribute_errors_to(op):
        ops, device = get_ops_and_device(values, indices, default_value, lengths)
        entries = ops.asarray(values, device=device)
    placement = compute_placement(op, ops, device, indices, lengths, mask, limit)
    if tuple(entries.shape[:1]) != (placement.entry_count,):
        raise ShapeError(
            f"{op}: {placement.entry_count} ids need as many values along the first axis, "
            f"got shape {shapes.format_shapes(entries.shape)}"
        )
    trailing, size = tuple(entries.shape[1:]), placement.sentinel_index + 1
    default = ops.zeros(trailing, dtype=entries.dtype, device=device)
    with attribute_errors_to(f"{op}: default_value"):
        default = ops.slice_assign(default, ..., default_value)
    if placement.positions is not None:
        entries = ops.take(entries, placement.positions, axis=0)

    def scatter_entries(flat: Any, new: Any, *, donate: bool) -> Any:
        index, mode = placement.flat_indices, placement.mode
        flat = ops.select_assign(flat, index, new, axis=0, reduce="set", mode=mode, donate=donate)
        if placement.lengths_check is not None:
            flat = ops.where(placement.lengths_check, flat, ops.logical_not(flat))
        return ops.reshape(flat[:-1], (*placement.shape, *flat.shape[1:]))

    if isinstance(default_value, (int, float)):  # filling is faster than copying a broadcast
        filled = ops.full((size, *trailing), default_value, dtype=entries.dtype, device=device)
        output = scatter_entries(filled, entries, donate=True)
    else:
        defaults = ops.broadcast_to(default, (size, *trailing))
        output = scatter_entries(defaults, entries, donate=False)
    return output, scatter_entries(ops.zeros(size, dtype="bool", device=device), True, donate=True)


def sparse_to_dense_mask_grad(
    indices: Index, grad_output: X | Sequence[Any], lengths: Index | None = None, *, mask: Index
) -> X:
    """Compute the gradient of `sparse_to_dense_mask` with respect to `values`, without autograd.

    Args:
        indices: The ids of the forward call.
        grad_output: The gradient with respect to the dense output.
        lengths: The row lengths of the forward call.
        mask: The requested ids of the forward call.

    Returns:
        A tensor with the shape of `values`. Each entry gets the gradient of the output element that
            it wrote, or 0 if it was ignored, skipped or overwritten.

    Raises:
        ShapeError: The leading axes of `grad_output` do not match the dense output.
        ValueError: `mask` or `lengths` is invalid, as for `sparse_to_dense_mask`.

    >>> from tensorops import sparse_to_dense_mask_grad
    >>> sparse_to_dense_mask_grad([7, 3, 5, 7], [0.5, 2.0], mask=[5, 7]).tolist()
    [0.0, 0.0, 0.5, 2.0]
    """
    op = "sparse_to_dense_mask_grad"
    with attribute_errors_to(op):
        ops, device = get_ops_and_device(grad_output, indices, lengths)
        dense = ops.asarray(grad_output, device=device)
    placement = compute_placement(op, ops, device, indices, lengths, mask)
    flat_indices, mode, rank = placement.flat_indices, placement.mode, len(placement.shape)
    if tuple(dense.shape[:rank]) != placement.shape:
        raise ShapeError(
            f"{op}: the shape of grad_output must begin with "
            f"{shapes.format_shapes(placement.shape)}, got {shapes.format_shapes(dense.shape)}"
        )
    trailing = tuple(dense.shape[rank:])
    order = ops.arange(flat_indices.shape[0], device=device)
    last = ops.zeros(placement.sentinel_index + 1, dtype=ops.index_dtype, device=device)
    last = ops.scatter(last, flat_indices, order, axis=0, reduce="max", mode=mode, donate=True)
    is_last_writer = ops.take(last, flat_indices, mode=mode) == order
    is_kept = is_last_writer & (flat_indices != placement.sentinel_index)
    flat = ops.reshape(dense, (placement.sentinel_index, *trailing))
    selected = ops.take(flat, flat_indices, axis=0, mode="clip")
    is_kept = ops.reshape(is_kept, (*is_kept.shape, *(1,) * len(trailing)))
    gradient = ops.where(is_kept, selected, False)
    if placement.positions is not None:
        zeros = ops.zeros((placement.entry_count, *trailing), dtype=dense.dtype, device=device)
        gradient = ops.select_assign(
            zeros, placement.positions, gradient, axis=0, reduce="set", donate=True
        )
    result: X = gradient
    return result
