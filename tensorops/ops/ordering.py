"""Sorting and selection. Masked-out elements come last, and keep their relative order."""

import math
from collections.abc import Callable

from tensorops.dtypes import FLOAT, ORDERED, UINT8
from tensorops.errors import ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    Vjp,
    decomposition,
    mask_rule,
    vjp_rule,
)
from tensorops.kernels.basics import make_indices
from tensorops.ops.base import OpsBase
from tensorops.ops.extrema import WithIndices
from tensorops.ops.reduction_base import mask_incomplete_groups
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import count_where
from tensorops.protocols import AnyTensor, T, X
from tensorops.shapes import as_axis, as_size


@mask_rule(Primitives.argsort)
def _argsort_masked(
    m: MaskedKernels, x: Array, *, axis: int, descending: bool = False, stable: bool = True
) -> Array:
    k, valid = m.plain, x._valid
    filled = k.stop_gradient(m.filled(x, 0))
    order = k.argsort(filled, axis=axis, descending=descending, stable=True)
    if valid.shape[axis] == 1:
        return order
    masked_out = k.take_along_axis(k.cast(~valid, UINT8), order, axis=axis)
    return k.take_along_axis(
        order, k.argsort(masked_out, axis=axis, descending=False, stable=True), axis=axis
    )


def _make_prefix_mask(m: MaskedKernels, x: Array, ordered: Array, axis: int) -> Array:
    """Return the mask of the first elements of `x` in sorted order."""
    k, valid = m.plain, x._valid
    if valid.shape[axis] == 1:
        return valid
    return make_indices(k, ordered, axis) < count_where(k, valid, x.shape, (axis,), True)


@mask_rule(Primitives.sort)
def _sort_masked(m: MaskedKernels, x: Array, *, axis: int, descending: bool) -> Array:
    k, dtype = m.plain, m.dtype_of(x)
    if k.tracks_gradient(x._values):
        order = m.argsort(x, axis=axis, descending=descending, stable=True)
        ordered = k.take_along_axis(x._values, order, axis=axis)
    else:  # a fill value that ties with a valid value is interchangeable with it
        largest = math.nan if dtype.kind == FLOAT else dtype.highest
        filled = m.filled(x, dtype.lowest if descending else largest)
        ordered = k.sort(filled, axis=axis, descending=descending)
    return m.wrap(ordered, _make_prefix_mask(m, x, ordered, axis))


@vjp_rule(Primitives.sort)
def _sort_vjp(k: Kernels, x: Array, *, axis: int, descending: bool) -> Vjp:
    order = k.argsort(x, axis=axis, descending=descending, stable=True)

    def pull_back(gradient: Array) -> Array:
        return k.take_along_axis(gradient, k.argsort(order, axis=axis), axis=axis)

    return k.take_along_axis(x, order, axis=axis), [pull_back]


@decomposition
def top_k(k: Kernels, x: Array, count: int, axis: int) -> tuple[Array, Array]:
    """Return the `count` largest values, largest first, and their indices."""
    index = k.narrow(k.argsort(x, axis=axis, descending=True, stable=True), axis, 0, count)
    return k.take_along_axis(x, index, axis=axis), index


def top_k_by_selection(
    k: Kernels, select: Callable[[Array, int], Array], x: Array, count: int, axis: int
) -> tuple[Array, Array]:
    """Like `top_k`, in linear time, given `select(x, count)`: indices of the largest."""
    length, constant = x.shape[axis], k.stop_gradient(x)
    if 0 in x.shape or not 0 < count < length // 4:
        return top_k.default(k, x, count, axis)

    def rank_candidates(index: Array) -> tuple[Array, Array]:
        index = k.sort(index, axis=axis, descending=False)
        values = k.take_along_axis(constant, index, axis=axis)
        values, order = top_k.default(k, values, index.shape[axis], axis)
        return values, k.take_along_axis(index, order, axis=axis)

    values, index = rank_candidates(select(constant, count + 1))
    last = k.narrow(values, axis, count - 1, count)
    next_value = k.narrow(values, axis, count, count + 1)
    if not k.is_cheap_to_read(x) or k.any((last == next_value) | (next_value != next_value)):
        # The last value is tied. Select again, by a score that prefers lower indices.
        is_nan, last_is_nan = constant != constant, last != last
        above, tied = (constant > last) | (is_nan & ~last_is_nan), (constant == last) | is_nan
        score = k.fill(length - make_indices(k, x, axis), tied, 0)
        index = rank_candidates(select(k.fill(score, ~above, length + 1), count))[1]
    index = k.narrow(index, axis, 0, count)
    return k.take_along_axis(x, index, axis=axis), index


@mask_rule(top_k)
def _top_k_masked(m: MaskedKernels, x: Array, count: int, axis: int) -> tuple[Array, Array]:
    k, filled = m.plain, m.plain.stop_gradient(m.filled(x, m.dtype_of(x).lowest))

    def select_by_sorting(values: Array, valid: Array) -> Array:
        order = m.argsort(m.wrap(values, valid), axis=axis, descending=True, stable=True)
        return k.narrow(order, axis, 0, count)

    index = top_k(k, filled, count, axis)[1]
    valid = _make_prefix_mask(m, x, index, axis)
    if x._valid.shape[axis] != 1:  # a fill value may have displaced an equal valid value
        displaced = valid & ~k.take_along_axis(x._valid, index, axis=axis)
        is_displaced = k.any(displaced, axis=tuple(range(x.ndim)), keepdims=False)
        index = k.replace_if(is_displaced, select_by_sorting, index, filled, x._valid)
    return m.wrap(k.take_along_axis(x._values, index, axis=axis), valid), m.wrap(index, valid)


class OrderingOps(OpsBase[T]):
    """Sorting and selection.

    NaN is the largest value, and masked-out elements sort last in both directions. Complex input
    raises `DTypeError`.
    """

    _family = "ordering"

    @op_spec(ORDERED, upcast="always")
    def sort(self, x: X, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> X:
        """Return `x` sorted along `axis`.

        Args:
            x: A tensor that is not complex.
            axis: The axis to sort.
            descending: Whether the largest value comes first.
            stable: Ignored: the sort is always stable.
        """
        k, (tensor,), dtype = self._promote_operands("sort", x)
        axis = as_axis("sort", axis, tensor.ndim)
        return k.cast(k.sort(tensor, axis=axis, descending=bool(descending)), dtype)

    @op_spec(ORDERED, upcast="always")
    def argsort(
        self, x: AnyTensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
    ) -> T:
        """Return the permutation that sorts `x`, as a plain tensor of `index_dtype`.

        Args:
            x: A tensor that is not complex.
            axis: The axis to sort.
            descending: Whether the largest value comes first.
            stable: Ignored: the sort is always stable.

        >>> ops.argsort(ops.asarray([2, 9, 2]), descending=True).tolist()
        [1, 0, 2]
        """
        k, (tensor,), _ = self._promote_operands("argsort", x)
        axis = as_axis("argsort", axis, tensor.ndim)
        return k.argsort(tensor, axis=axis, descending=bool(descending), stable=True)

    @op_spec(ORDERED, upcast="always")
    def top_k(self, x: X, k: int, /, *, axis: int = -1, skip_masked: bool = True) -> WithIndices[X]:
        """Return the `k` largest values, in descending order, and their indices.

        Args:
            x: A tensor that is not complex.
            k: The number of values. Of equal values, the lowest index comes first.
            axis: The axis to select from.
            skip_masked: If False, any masked-out element masks out its result.

        Raises:
            ShapeError: If `k` exceeds the size of `axis`.

        >>> ops.top_k(ops.asarray([3, 9, 3]), 2).indices.tolist()
        [1, 0]
        """
        if not skip_masked:
            x = mask_incomplete_groups(self, "top_k", x, axis)
        kernels, (tensor,), dtype = self._promote_operands("top_k", x)
        axis, k = as_axis("top_k", axis, tensor.ndim), as_size("top_k", "k", k)
        if k > tensor.shape[axis]:
            raise ShapeError(
                f"top_k: k must be at most {tensor.shape[axis]}, the size of axis={axis}, got k={k}"
            )
        values, indices = top_k(kernels, tensor, k, axis)
        return WithIndices(kernels.cast(values, dtype), indices)
