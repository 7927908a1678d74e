"""Sorting and searching. A sort needs its whole axis in one task; the others do not."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from tensorops.kernels import Array
from tensorops.ops.ordering import top_k
from tensorops.ops.sets import find_insertion_points, isin
from tensorops_dask import chunks
from tensorops_dask.arrays import DaskArrays
from tensorops_dask.tasks import (
    convert_chunks,
    fold_chunks,
    get_numpy_kernels,
    map_chunks,
    map_kernel,
)

_POOL = "pool"


class DaskOrdering(DaskArrays):
    """Kernels that order values."""

    def sort(self, x: Array, *, axis: int, descending: bool) -> Array:
        merged = chunks.merge_along_axis("sort", x, axis)
        return map_kernel("sort", merged, axis=axis, descending=descending)

    def argsort(
        self, x: Array, *, axis: int, descending: bool = False, stable: bool = True
    ) -> Array:
        merged = chunks.merge_along_axis("argsort", x, axis)
        return map_kernel("argsort", merged, axis=axis, descending=descending, stable=True)

    def quantiles(self, x: Array, levels: Sequence[float]) -> Array:
        merged = chunks.merge_along_axis("quantile", x, x.ndim - 1)
        return map_kernel("quantiles", merged, levels, output_chunks={x.ndim - 1: len(levels)})

    def quantiles_where(self, x: Array, valid: Array, levels: Sequence[float]) -> Array:
        merged = chunks.merge_along_axis("quantile", x, x.ndim - 1)
        valid, output_chunks = self.match_mask_layout(valid, merged), {x.ndim - 1: len(levels)}
        return map_kernel("quantiles_where", merged, valid, levels, output_chunks=output_chunks)

    def top_k(self, x: Array, k: int, axis: int) -> tuple[Array, Array]:
        if x.numblocks[axis] > 1 and k:  # the top k overall are among each chunk's top k
            values, index = _select_top_k_per_chunk(x, k, axis)
            values, index = [chunks.merge_along_axis("top_k", y, axis) for y in (values, index)]
            values, chosen = _select_top_k_per_chunk(values, k, axis)
            return values, self.take_along_axis(index, chosen, axis=axis)
        return _select_top_k_per_chunk(self.narrow(x, axis, 0, x.shape[axis] if k else 0), k, axis)

    def find_insertion_points(self, ordered: Array, values: Array, side: str) -> Array:
        # A value's insertion point is the sum of its insertion points in the chunks.
        return _search(
            "searchsorted", partial(_find_insertion_points, side), np.add, values, ordered, np.int64
        )

    def searchsorted(self, ordered: Array, values: Array, *, side: str) -> Array:
        return DaskOrdering.find_insertion_points(self, ordered, values, side)

    def isin(self, x: Array, pool: Array) -> Array:
        return _search("isin", _test_membership, np.logical_or, x, pool, bool)


def _select_top_k_per_chunk(x: Array, k: int, axis: int) -> tuple[Array, Array]:
    axes, output_chunks = range(x.ndim), {axis: tuple(min(k, size) for size in x.chunks[axis])}
    selected = map_chunks(
        "top_k",
        partial(_select_top_k, k, axis),
        [(x, axes)],
        axes,
        object,
        output_chunks=output_chunks,
        slice_label=axis,
    )
    return tuple(
        convert_chunks("top_k", itemgetter(field), selected, dtype)
        for field, dtype in enumerate((x.dtype, np.int64))
    )


def _select_top_k(k: int, axis: int, x: Array, bounds: tuple[slice]) -> tuple[Array, Array]:
    values, index = top_k(get_numpy_kernels(), x, min(k, x.shape[axis]), axis)
    return values, index + bounds[0].start


def _search(
    name: str,
    search_chunk: Callable[..., Array],
    merge: np.ufunc,
    x: Array,
    pool: Array,
    dtype: type,
) -> Array:
    axes = range(x.ndim)
    results = fold_chunks(name, search_chunk, merge, [(x, axes), (pool, [_POOL])], axes, [_POOL])
    return convert_chunks(name, np.asarray, results, dtype)


def _find_insertion_points(side: str, values: Array, ordered: Array) -> Array:
    return find_insertion_points(get_numpy_kernels(), ordered, values, side)


def _test_membership(x: Array, pool: Array) -> Array:
    return isin(get_numpy_kernels(), x, pool)
