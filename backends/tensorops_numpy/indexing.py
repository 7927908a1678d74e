"""Reading and writing NumPy arrays by index."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

import tensorops_cpu
from tensorops import shapes
from tensorops.kernels import Array
from tensorops.kernels.primitives import Slices
from tensorops_numpy.arrays import NumpyArrays

_REDUCTION_UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


class NumpyIndexing(NumpyArrays):
    """These kernels take negative indices too, and raise IndexError for those out of range."""

    def apply_indexed(
        self,
        op: str,
        kernel: Callable[[Array], Array],
        x: Array,
        index: Array,
        axis: int,
        clip: bool,
    ) -> Array:
        if not clip and x.size:
            try:
                return kernel(index)
            except IndexError:
                pass
        return NotImplemented

    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        # `ndarray.take` first copies an array that is not contiguous, even for a few indices.
        return x.take(index, axis) if x.flags.c_contiguous else x[(slice(None),) * axis + (index,)]

    def take_along_axis(self, x: Array, index: Array, *, axis: int) -> Array:
        fused = _get_loops(x, index, index.size)
        if fused:
            return fused.gather(x, index, axis)
        before, after = (_make_cached_grid if x.size <= _MAX_CACHED_GRID_SIZE else _make_grid)(
            x.shape, axis
        )
        return x[(*before, index, *after)]

    def index_select(self, x: Array, index: Array, axis: int) -> Array:
        return self.take(x, np.asarray(index), axis=axis)

    def slice_assign(self, x: Array, key: Slices, value: Array, donate: bool) -> Array:
        if not (donate and self.is_reusable(x)):
            x = np.array(x)
        elif np.may_share_memory(x, value):
            value = self.copy(value)
        x[key] = value
        return x

    def scatter(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        shape = shapes.replace_axis(x.shape, axis, index.shape[axis])
        fused = _get_loops(x, index, math.prod(shape))
        if fused:
            target = self._get_update_target(x, donate, index, values)
            fused.scatter(target, index, values, axis, reduce)
            return target
        if reduce == "set" and index.size == index.shape[axis] and x.ndim > 1:
            return self._set_slices(x, index.ravel(), values, axis, donate)
        target = self._get_update_target(x, donate, index, values)
        # With one flat index `ufunc.at` takes its fast loop, and writes are applied in order.
        flat_indices = _compute_flat_indices(x.shape, index, axis).ravel()
        updates = self.broadcast_to(values, shape).ravel()
        if reduce == "set":
            target.reshape(-1)[flat_indices] = updates
        else:
            with self.quiet():
                _REDUCTION_UFUNCS[reduce].at(target.reshape(-1), flat_indices, updates)
        return target

    def _get_update_target(self, x: Array, donate: bool, *sources: Array) -> Array:
        """Return the C-contiguous array that an update of `x` from `sources` may write to."""
        reuse = donate and x.flags.carray and self.is_reusable(x)
        if reuse and not any(np.may_share_memory(x, source) for source in sources):
            return x
        return np.array(x, order="C")

    def _set_slices(self, x: Array, index: Array, values: Array, axis: int, donate: bool) -> Array:
        index = _normalize_index(index, x.shape[axis])
        distinct, first = np.unique(index[::-1], return_index=True)
        if distinct.size < index.size:  # NumPy guarantees no write order among duplicates
            index, values = distinct, self.take(values, index.size - 1 - first, axis=axis)
        target = self._get_update_target(x, donate, index, values)
        target[(slice(None),) * axis + (index,)] = values
        return target


def _make_grid(shape: shapes.Shape, axis: int) -> tuple[list[Array], list[Array]]:
    """Return the open grid of coordinates on the axes before and after `axis`."""
    grid = list(np.indices(shapes.replace_axis(shape, axis, 1), sparse=True))
    return grid[:axis], grid[axis + 1 :]


_MAX_CACHED_GRID_SIZE = 4096
_make_cached_grid = lru_cache(maxsize=64)(_make_grid)


def _get_loops(x: Array, index: Array, access_count: int) -> Any:
    """Return the fused kernels unless copying a non-contiguous `x` would outweigh the speedup."""
    if access_count < tensorops_cpu.MIN_SIZE:
        return None
    is_suitable = x.dtype.char in "?bBhHiIlLqQfd" and index.dtype == np.int64 and x.size
    return (
        tensorops_cpu.get_fused_kernels(access_count)
        if is_suitable and (x.flags.forc or x.size <= 4 * access_count)
        else None
    )


def _normalize_index(index: Array, size: int) -> Array:
    if index.size == 0:
        return index
    lowest = index.min()
    if lowest < -size or index.max() >= size:
        raise IndexError
    return np.where(index < 0, index + size, index) if lowest < 0 else index


def _compute_flat_indices(shape: shapes.Shape, index: Array, axis: int) -> Array:
    """Return the row-major index of each element that `index` selects."""
    outer, size, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    index = _normalize_index(index, size)
    if outer == inner == 1:
        return index
    starts = np.arange(outer)[:, None] * (size * inner) + np.arange(inner)
    return (index if inner == 1 else index * inner) + starts.reshape(
        shapes.replace_axis(shape, axis, 1)
    )
