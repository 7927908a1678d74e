"""Reading and writing Dask arrays by indices that are lazy themselves.

Any index may point into any chunk, so each index chunk is paired with each chunk along the axis.
"""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorops import shapes
from tensorops.kernels import Array, run_kernel
from tensorops.kernels.basics import get_identity
from tensorops.kernels.primitives import Slices
from tensorops.ops.accumulation import add_accurately
from tensorops.ops.indexing import index_select
from tensorops_dask import partial_reductions
from tensorops_dask.arrays import DaskArrays
from tensorops_dask.partial_reductions import Partial
from tensorops_dask.tasks import (
    convert_chunks,
    fold_chunks,
    get_numpy_kernels,
    map_chunks,
    map_kernel,
)

_INDEX = "index"
"""The label of the axis along which the indices lie."""


class GatheredPart(NamedTuple):
    """The values that one chunk contributes to a chunk of the result, which has `shape`."""

    shape: shapes.Shape
    key: Any
    """The destination: a subscript, or an array of flat positions."""
    values: Array


class DaskIndexing(DaskArrays):
    """An index is checked in the task that first reads it."""

    def resolve_index(self, op: str, index: Array, axis: int, size: int, clip: bool) -> Array:
        return map_kernel("resolve_index", op, index, axis, size, clip, dtype=index.dtype)

    def take_along_axis(self, x: Array, index: Array, *, axis: int) -> Array:
        axes = list(range(x.ndim))
        labels = _label_index_axis(axes, axis)
        terms = [(x, axes), (index, labels)]
        gathered = fold_chunks(
            "gather",
            partial(_gather_from_chunk, axis),
            operator.add,
            terms,
            labels,
            [axis],
            slice_label=axis,
        )
        return convert_chunks("gather", _assemble_chunk, gathered, x.dtype)

    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        index = self.reshape(index, shapes.make_axis_shape(axis, x.ndim, index.shape[0]))
        return self.take_along_axis(x, index, axis=axis)

    def scatter(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        axes = list(range(x.ndim))
        labels = _label_index_axis(axes, axis)
        # Only the chunks' shapes are needed of `x`, so it is read once, at the end.
        template = self.full_like(x, 0, self.dtype_of(x))
        updates = fold_chunks(
            "scatter",
            partial(_accumulate_updates, axis, reduce),
            partial(_merge_updates, reduce),
            [(template, axes), (index, labels), (values, labels)],
            axes,
            [_INDEX],
            slice_label=axis,
        )
        terms = [(x, axes), (updates, axes)]
        return map_chunks("scatter", partial(_apply_updates, reduce), terms, axes, x.dtype)

    def add_in_double(
        self, op: str, x: Array, index: Array, values: Array, axis: int, donate: bool
    ) -> Array:
        return add_accurately(self, partial(run_kernel, self, op), x, index, values, axis)

    def slice_assign(self, x: Array, key: Slices, value: Array, donate: bool) -> Array:
        if any(part.start >= part.stop for part in key):
            return self.copy(x)
        return super().slice_assign(x, key, value, donate) if key else self.copy(value)


def _label_index_axis(axes: list[int], axis: int) -> list[Any]:
    return [_INDEX if i == axis else i for i in axes]


def _is_in_chunk(index: Array, bounds: tuple[slice]) -> Array:
    return (index >= bounds[0].start) & (index < bounds[0].stop)


def _gather_from_chunk(
    axis: int, x: Array, index: Array, bounds: tuple[slice]
) -> tuple[GatheredPart]:
    """Return the values of those indices that fall into the chunk `x`."""
    is_in_chunk, local_index = _is_in_chunk(index, bounds), index - bounds[0].start
    shape = np.broadcast_shapes(shapes.replace_axis(x.shape, axis, 1), index.shape)
    if index.size == index.shape[axis]:  # whole slices
        (positions,) = np.nonzero(is_in_chunk.ravel())
        values = index_select(get_numpy_kernels(), x, local_index.ravel()[positions], axis)
        return (GatheredPart(shape, (*[slice(None)] * axis, positions), values),)
    if is_in_chunk.all():
        return (
            GatheredPart(
                shape, ..., get_numpy_kernels().take_along_axis(x, local_index, axis=axis)
            ),
        )
    key = np.nonzero(np.broadcast_to(is_in_chunk, shape))
    source = np.broadcast_to(x, shapes.replace_axis(shape, axis, x.shape[axis]))
    axis_index = np.broadcast_to(local_index, shape)[key]
    values = source[(*key[:axis], axis_index, *key[axis + 1 :])]
    return (GatheredPart(shape, np.ravel_multi_index(key, shape), values),)


def _assemble_chunk(gathered_parts: tuple[GatheredPart, ...]) -> Array:
    result = np.empty(gathered_parts[0].shape, gathered_parts[0].values.dtype)
    for gathered_part in gathered_parts:
        target = result.reshape(-1) if isinstance(gathered_part.key, np.ndarray) else result
        target[gathered_part.key] = gathered_part.values
    return result


def _accumulate_updates(
    axis: int, reduce: str, x: Array, index: Array, values: Array, bounds: tuple[slice]
) -> Partial | None:
    """Reduce one chunk of updates into a chunk shaped like `x`; None if no index is in it."""
    k, is_in_chunk, size = get_numpy_kernels(), _is_in_chunk(index, bounds), x.shape[axis]
    if not is_in_chunk.any():
        return None
    # Updates for other chunks go to an extra element at the end.
    local_index = np.where(is_in_chunk, index - bounds[0].start, size)
    initial = 0 if reduce == "set" else get_identity(k, reduce, x)
    table = np.full(shapes.replace_axis(x.shape, axis, size + 1), initial, x.dtype)
    is_updated = np.zeros(shapes.replace_axis(index.shape, axis, size + 1), bool)
    return Partial(
        k.narrow(k.scatter(table, local_index, values, axis, reduce, True), axis, 0, size),
        k.narrow(k.scatter(is_updated, local_index, is_in_chunk, axis, "set", True), axis, 0, size),
    )


def _merge_updates(reduce: str, a: Partial | None, b: Partial | None) -> Partial | None:
    if a is None or b is None:
        return a or b
    return partial_reductions.merge_partials(reduce, a, b)


def _apply_updates(reduce: str, x: Array, updates: Partial | None) -> Array:
    original = Partial(x, np.True_)
    return (_merge_updates(reduce, original, updates) or original).values
