"""Searching and sets. Masked-out elements belong to no set."""

import math
import typing
from typing import Any, Generic, NamedTuple

from tensorops import shapes
from tensorops.dtypes import ANY, BOOLEAN, COMPLEX, FLOAT, LOGICAL, ORDERED
from tensorops.errors import MaskError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    decomposition,
    inline_decomposition,
    mask_rule,
)
from tensorops.kernels.basics import find_first_true
from tensorops.ops.base import OpsBase
from tensorops.ops.cumulative import cumulative_sum
from tensorops.ops.exact_promotion import DOWN, NEITHER, UP, promote_exactly
from tensorops.ops.indexing import index_select, read_indexed
from tensorops.ops.padding import extend, pad_empty_axes
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import count_nonzero
from tensorops.protocols import AnyTensor, Index, Operand, T, binary


class UniqueAll(NamedTuple, Generic[T]):
    """Distinct values, their first flat indices, the inverse indices and the counts."""

    values: T
    indices: T
    inverse_indices: Any
    counts: T


class UniqueCounts(NamedTuple, Generic[T]):
    """Distinct values, and the number of occurrences of each."""

    values: T
    counts: T


class UniqueInverse(NamedTuple, Generic[T]):
    """Distinct values, and the index into them of each input element."""

    values: T
    inverse_indices: Any


@decomposition
def find_insertion_points(k: Kernels, ordered: Array, values: Array, side: str) -> Array:
    """Return the insertion indices of `values` in the sorted 1-D `ordered`."""
    dtype = k.dtype_of(ordered)
    if dtype.kind != FLOAT:
        return k.cast(k.searchsorted(ordered, values, side=side), k.index_dtype)
    # Frameworks disagree about NaN here, so it is replaced with infinity.
    ordered_is_nan, is_nan = k.isnan(ordered), k.isnan(values)
    infinity = k.make_scalar(math.inf, dtype, ordered)
    points = k.searchsorted(
        k.where(ordered_is_nan, infinity, ordered),
        k.where(is_nan, infinity, values),
        side=side,
    )
    non_nan_count = count_nonzero(k, ~ordered_is_nan, axis=(0,), keepdims=False)
    points = k.minimum(k.cast(points, k.index_dtype), non_nan_count)
    nan_point = (
        non_nan_count if side == "left" else k.make_scalar(ordered.shape[0], k.index_dtype, values)
    )
    return k.where(is_nan, nan_point, points)


@mask_rule(find_insertion_points)
def _find_insertion_points_masked(
    m: MaskedKernels, ordered: Array, values: Array, side: str
) -> Array:
    return m.wrap(find_insertion_points(m.plain, ordered, values._values, side), values._valid)


@decomposition
def isin(k: Kernels, x: Array, pool: Array) -> Array:
    """Return whether each value equals one of the 1-D `pool`."""
    if pool.shape[0] == 0:
        return k.full_like(x, False, BOOLEAN)
    if k.dtype_of(x).kind == COMPLEX:
        return k.any(k.reshape(x, (*x.shape, 1)) == pool, axis=(x.ndim,), keepdims=False)
    pool = k.sort(pool, axis=0, descending=False)
    last = k.make_scalar(pool.shape[0] - 1, k.index_dtype, x)
    nearest = k.minimum(find_insertion_points(k, pool, x, "left"), last)
    return index_select(k, pool, nearest, 0) == x


@mask_rule(isin)
def _isin_masked(m: MaskedKernels, x: Array, pool: Array) -> Array:
    k, (values, valid) = m.plain, m.get_parts(x)
    with k.quiet():
        if not isinstance(pool, MaskedTensorBase):
            return m.wrap(isin(k, values, pool), valid)
        members, pool_valid = pad_empty_axes(m, pool, (0,))
        first = find_first_true(k, pool_valid, 0, True)
        found = isin(
            k, values, k.where(pool_valid, members, k.take_along_axis(members, first, axis=0))
        )
    return m.wrap(found & k.any(pool_valid, axis=(0,), keepdims=False), valid)


@inline_decomposition
def find_nonzero(k: Kernels, op: str, x: Array) -> tuple[Array, ...]:
    """Return the coordinates of the true elements of a bool tensor."""
    k.check_readable(op, x)
    return tuple(k.cast(index, k.index_dtype) for index in k.nonzero(x))


@mask_rule(find_nonzero)
def _find_nonzero_masked(m: MaskedKernels, op: str, x: Array) -> tuple[Array, ...]:
    return find_nonzero(m.plain, op, m.filled(x, False))


@inline_decomposition
def unique(k: Kernels, op: str, x: Array, *, indices: bool) -> tuple[Array, ...]:
    """Return the distinct values of a 1-D tensor and their counts.

    With `indices`, also the index of each one's first occurrence, and the inverse indices.
    """
    k.check_readable(op, x)
    if k.dtype_of(x).kind == COMPLEX:
        order = k.argsort(k.imag(x), axis=0, stable=True)
        by_real = k.argsort(index_select(k, k.real(x), order, 0), axis=0, stable=True)
        order = index_select(k, order, by_real, 0)
    else:
        order = k.argsort(x, axis=0, stable=True) if indices else None
    ordered = k.sort(x, axis=0, descending=False) if order is None else k.take(x, order, axis=0)
    length = x.shape[0]
    changes = k.narrow(ordered, 0, min(1, length), length) != k.narrow(
        ordered, 0, 0, max(length - 1, 0)
    )
    is_first = extend(k, changes, 0, min(1, length), 0, True)
    (starts,) = find_nonzero(k, op, is_first)
    ends = k.narrow(extend(k, starts, 0, 0, 1, length), 0, 1, starts.shape[0] + 1)
    values, counts = index_select(k, ordered, starts, 0), ends - starts
    if not indices:
        return values, counts
    groups = cumulative_sum(k, is_first, axis=0) - 1
    inverse = k.scatter(k.full_like(groups, 0, k.index_dtype), order, groups, 0, "add", True)
    return values, counts, index_select(k, order, starts, 0), inverse


@mask_rule(unique)
def _unique_masked(m: MaskedKernels, op: str, x: Array, *, indices: bool) -> tuple[Array, ...]:
    k = m.plain
    k.check_readable(op, x._values)
    (valid_indices,) = find_nonzero(k, op, k.broadcast_to(x._valid, x.shape))
    found = unique(k, op, index_select(k, x._values, valid_indices, 0), indices=indices)
    if not indices:
        return found
    values, counts, first, groups = found
    zeros = k.full_like(x._values, 0, k.index_dtype)
    inverse = m.wrap(k.scatter(zeros, valid_indices, groups, 0, "add", True), x._valid)
    return values, counts, index_select(k, valid_indices, first, 0), inverse


class SetOps(OpsBase[T]):
    """Searching and sets. NaN is the largest value.

    `searchsorted` raises `DTypeError` for complex input. The shapes of `nonzero` and `unique_*`
    depend on the values, so they cannot be part of a compiled graph.
    """

    _family = "ordering"

    @binary
    @op_spec(ORDERED)
    def searchsorted(
        self,
        x1: AnyTensor,
        x2: Operand,
        /,
        *,
        side: typing.Literal["left", "right"] = "left",
        sorter: Index | None = None,
    ) -> Any:
        """Return the index at which each element of `x2` would be inserted into sorted `x1`.

        Args:
            x1: A plain vector in ascending order.
            x2: The values to search for. The result has their shape and mask.
            side: Whether to insert before ("left") or after ("right") equal elements.
            sorter: The permutation that sorts `x1`, if `x1` is not sorted.

        Raises:
            ShapeError: If `x1` is not 1-D, or `sorter` has another shape.
            MaskError: If `x1` is masked.

        >>> ops.searchsorted(ops.asarray([1, 3, 3]), [3, 4]).tolist()
        [1, 3]
        """
        op = "searchsorted"
        self._check_choice(op, "side", side, ("left", "right"))
        _, (item, _), like = self._canonicalize_operands(op, (x1, x2))
        shape = tuple(getattr(item, "shape", ()))
        if len(shape) != 1:
            raise ShapeError(f"{op}: x1 must be 1-D, got shape {shapes.format_shapes(shape)}")
        if sorter is not None:
            x1 = read_indexed(
                self, op, self._to_tensor(op, item, like), sorter, 0, "raise", slices=True
            )
            if tuple(x1.shape) != shape:
                raise ShapeError(
                    f"{op}: x1 and sorter must have equal shapes, "
                    f"got {shapes.format_shapes(shape, x1.shape)}"
                )
        index_dtype, direction = self.kernels.index_dtype, DOWN if side == "left" else UP
        with self.kernels.enable_64_bits():
            k, ordered, values = promote_exactly(self, op, x1, x2, direction)
            if isinstance(ordered, MaskedTensorBase):
                raise MaskError(f"{op}: x1 cannot be masked; call x1.compressed() first")
            return k.cast(find_insertion_points(k, ordered, values, side), index_dtype)

    @binary
    @op_spec(ANY)
    def isin(self, x1: Operand, x2: Operand, /, *, invert: bool = False) -> Any:
        """Return whether each element of `x1` equals a valid element of `x2`; NaN equals nothing.

        Args:
            x1: The values to test. The result has their shape.
            x2: The values to test against, of any shape.
            invert: Whether to negate the result.
        """
        with self.kernels.enable_64_bits():
            k, x, candidates = promote_exactly(self, "isin", x1, x2, NEITHER)
            found = isin(k, x, k.reshape(candidates, (math.prod(candidates.shape),)))
        return k.logical_not(found) if invert else found

    @op_spec(LOGICAL)
    def nonzero(self, x: AnyTensor, /) -> tuple[T, ...]:
        """Return the indices of the valid nonzero elements, one plain vector per axis.

        Args:
            x: A tensor with at least one axis.
        """
        k, tensor = self._promote_operand("nonzero", x)
        shapes.check_rank("nonzero", tensor.shape, 1)
        return find_nonzero(k, "nonzero", tensor)

    def _find_unique(self, op: str, x: Any, *, indices: bool) -> tuple[Array, ...]:
        k, (x,), dtype = self._promote_operands(op, x)
        flat = k.reshape(x, (math.prod(x.shape),))
        values, counts, *index_results = unique(k, op, flat, indices=indices)
        values = k.plain.cast(values, dtype)
        if not indices:
            return values, counts
        return values, index_results[0], k.reshape(index_results[1], tuple(x.shape)), counts

    @op_spec(ANY, upcast="always")
    def unique_values(self, x: AnyTensor, /) -> T:
        """Return the distinct valid values in ascending order. Each NaN is distinct.

        Args:
            x: A tensor of any shape, which is flattened.
        """
        return self._find_unique("unique_values", x, indices=False)[0]

    @op_spec(ANY, upcast="always")
    def unique_counts(self, x: AnyTensor, /) -> UniqueCounts[T]:
        """Return `unique_values`, and the number of occurrences of each.

        Args:
            x: A tensor of any shape, which is flattened.

        >>> ops.unique_counts(ops.asarray([7, 1, 7])).counts.tolist()
        [1, 2]
        """
        return UniqueCounts(*self._find_unique("unique_counts", x, indices=False))

    @op_spec(ANY, upcast="always")
    def unique_inverse(self, x: AnyTensor, /) -> UniqueInverse[T]:
        """Return `unique_values`, and the index into them of each element of `x`.

        Args:
            x: A tensor of any shape. `inverse_indices` has its shape and mask.
        """
        values, _, inverse, _ = self._find_unique("unique_inverse", x, indices=True)
        return UniqueInverse(values, inverse)

    @op_spec(ANY, upcast="always")
    def unique_all(self, x: AnyTensor, /) -> UniqueAll[T]:
        """Return `unique_values`, their first flat indices, the inverse indices and the counts.

        Args:
            x: A tensor of any shape. `inverse_indices` has its shape and mask.
        """
        return UniqueAll(*self._find_unique("unique_all", x, indices=True))
