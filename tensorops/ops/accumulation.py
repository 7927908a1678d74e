"""The steps of a scatter: whole slices, duplicate indices, and sums that do not drift."""

import math
from collections.abc import Callable
from functools import partial

from tensorops import shapes
from tensorops.dtypes import COMPLEX, FLOAT32
from tensorops.kernels import Array, Kernels, inline_decomposition, run_kernel
from tensorops.kernels.accuracy import avoid_overflow, compute_in_double
from tensorops.kernels.basics import make_indices

_SORTING_COST = 128
"""The approximate cost of sorting and searching per index, in table elements zeroed."""

_MAX_RUNNING_TERMS = 1536
"""A running float32 sum of this many terms has a relative error below 1e-4."""

_MAX_SAFE_TERM = 1e27
"""`_MAX_RUNNING_TERMS` terms of this magnitude cannot make a finite float32 overflow."""


def expand_index_rank(k: Kernels, x: Array, index: Array, axis: int) -> Array:
    """Return the index of a "scatter" or "select_assign" with the rank of `x`."""
    if index.ndim == x.ndim:
        return index
    return k.reshape(index, shapes.make_axis_shape(axis, x.ndim, index.shape[0]))


@inline_decomposition
def select_assign(
    k: Kernels, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
) -> Array:
    """Like `scatter`, with a 1-D `index` that selects whole slices."""
    return k.scatter(x, expand_index_rank(k, x, index, axis), values, axis, reduce, donate)


@inline_decomposition
def is_safe_to_add(k: Kernels, x: Array, index: Array, values: Array, axis: int) -> bool:
    """Return whether adding `values` in their own dtype can neither drift nor overflow."""
    count = values.shape[axis]
    if count == 1:
        return True
    is_readable = k.is_cheap_to_read(index) and k.is_cheap_to_read(values)
    if not is_readable or k.dtype_of(x).kind == COMPLEX:
        return False
    if count > _MAX_RUNNING_TERMS and k.dtype_of(x) is FLOAT32:
        # Counting duplicates is worthwhile only if each index selects a long slice.
        slice_size = math.prod(x.shape) // x.shape[axis]
        if math.prod(index.shape) != count or slice_size < 8 or x.shape[axis] > 8 * count:
            return False
        flat_index = k.reshape(index, (count,))
        zeros = k.full((x.shape[axis],), 0, k.index_dtype, k.device_of(x))
        ones = k.full_like(flat_index, 1, k.index_dtype)
        if k.max(k.scatter(zeros, flat_index, ones, 0, "add", True)) > _MAX_RUNNING_TERMS:
            return False
    values = k.stop_gradient(values)
    return bool(k.min(values) > -_MAX_SAFE_TERM and k.max(values) < _MAX_SAFE_TERM)


@inline_decomposition
def add_in_double(
    k: Kernels, op: str, x: Array, index: Array, values: Array, axis: int, donate: bool
) -> Array:
    """Return the "scatter" or "select_assign" that adds, accumulated in double precision."""
    size = x.shape[axis]
    # Under a compiler, the comparison would constrain a dynamic size.
    is_static = type(size) is type(values.shape[axis]) is int and not k.is_compiling()
    is_sparse = is_static and size > 8 * values.shape[axis]
    target, positions = x, index
    kernel: Callable[..., Array] = partial(run_kernel, k, op)
    if is_sparse:  # upcast only the updated elements; the last duplicate collects their sum
        index = expand_index_rank(k, x, index, axis)
        target, kernel = k.take_along_axis(x, index, axis=axis), k.scatter
        positions = find_last_writers(k, k.where(index < 0, index + size, index), axis, size)
    totals = add_accurately(k, kernel, target, positions, values, axis)
    return k.scatter(x, index, totals, axis, "set", donate) if is_sparse else totals


def add_accurately(
    k: Kernels, kernel: Callable[..., Array], x: Array, index: Array, values: Array, axis: int
) -> Array:
    """Return the sums that `kernel` accumulates, without drift or overflow, in a new tensor."""

    def add(x: Array, values: Array, index: Array, donate: bool = False) -> Array:
        return kernel(x, index, values, axis, "add", donate)

    if k.dtype_of(x).precision != FLOAT32.precision:
        return avoid_overflow(k, add, [x, values], index)
    with k.quiet():
        return compute_in_double(
            k, lambda wide, terms: add(wide, terms, index, wide is not x), x, values
        )


def find_last_writers(k: Kernels, index: Array, axis: int, size: int) -> Array:
    """Return, for each index, the position along `axis` of the last index equal to it."""
    count = index.shape[axis]
    # For few writes, sorting is cheaper than a table of `size` elements.
    if 0 < count * _SORTING_COST < size and math.prod(index.shape) == count:
        flat_index = k.reshape(index, (count,))
        order = k.argsort(flat_index, axis=0, stable=True)
        insertion_points = k.searchsorted(
            k.take(flat_index, order, axis=0), flat_index, side="right"
        )
        last = k.take(order, k.cast(insertion_points, k.index_dtype) - 1, axis=0)
        return k.reshape(k.cast(last, k.index_dtype), tuple(index.shape))
    shape = shapes.replace_axis(index.shape, axis, size)
    table = k.full(shape, 0, k.index_dtype, k.device_of(index))
    table = k.scatter(table, index, make_indices(k, index, axis), axis, "max", False)
    return k.take_along_axis(table, index, axis=axis)
