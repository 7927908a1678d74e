"""Rearranging Dask arrays without letting a chunk grow past the limit."""

from collections.abc import Sequence
from typing import Any

import dask.array as da

from tensorops import shapes
from tensorops.errors import ShapeError
from tensorops.kernels import Array
from tensorops.kernels.primitives import Key
from tensorops.shapes import Shape
from tensorops_dask import chunks
from tensorops_dask.arrays import DaskArrays

_MAX_RANGE_CHUNKS = 2**18
"""Dask builds the tasks of a range at once, one for each chunk."""


class DaskLayout(DaskArrays):
    """Kernels that move values between shapes."""

    def arange(self, length: int, device: Any) -> Array:
        if length > _MAX_RANGE_CHUNKS * chunks.get_capacity():
            raise ShapeError(
                f"arange: {length} elements exceed the limit of {_MAX_RANGE_CHUNKS:,} Dask chunks; "
                "increase array.chunk-size"
            )
        return super().arange(length, device)

    def slice(self, x: Array, key: Key) -> Array:
        return chunks.drop_empty(x[key])

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return x if axes == tuple(range(x.ndim)) else x.transpose(axes)

    def reshape(self, x: Array, shape: Shape) -> Array:
        shape = (x.size,) if shape == (-1,) else tuple(shape)
        if x.shape == shape:
            return x
        if x.size == 0:  # made from a chunk, so that its value checks still run
            return x.blocks[(0,) * x.ndim].reshape(shape)
        if x.npartitions == 1:
            return x.reshape(shape)
        # Axes of size 1 are added and removed by indexing, which never moves data between chunks.
        squeezed = x[tuple(0 if size == 1 else slice(None) for size in x.shape)]
        sizes = tuple(size for size in shape if size != 1)
        try:
            squeezed = squeezed.reshape(sizes)
        except NotImplementedError:  # Dask only merges or splits axes
            squeezed = squeezed.reshape(-1).reshape(sizes)
        # Dask rounds to whole rows, which may exceed the limit.
        plan = chunks.limit_chunks(dict(enumerate(squeezed.chunks)), chunks.get_capacity(x))
        squeezed = chunks.rechunk(squeezed, plan.values())
        return squeezed[tuple(None if size == 1 else slice(None) for size in shape)]

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        if x.shape == tuple(shape):
            return x
        x = self.reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
        requested = {
            axis: (size,) if x.shape[axis] == 1 else x.chunks[axis]
            for axis, size in enumerate(shape)
        }
        plan = tuple(chunks.limit_chunks(requested, chunks.get_capacity(x)).values())
        return da.broadcast_to(chunks.rechunk(x, plan), shape, plan)

    def broadcast_like(self, x: Array, like: Array) -> Array:
        if x.shape == like.shape:
            return x
        return da.broadcast_to(self.match_mask_layout(x, like), like.shape, like.chunks)

    def concat(self, arrays: Sequence[Array], *, axis: int) -> Array:
        # Dask returns the only non-empty operand itself, and assignment mutates an array.
        return self.copy(chunks.drop_empty(da.concatenate(arrays, axis)))

    def flip(self, x: Array, *, axis: Shape) -> Array:
        return da.flip(x, axis) if x.size else x

    def roll(self, x: Array, shift: Shape, *, axis: Shape) -> Array:
        return da.roll(x, shift, axis)

    def repeat(self, x: Array, times: int, *, axis: int) -> Array:
        return self._repeat_along(x, times, axis, axis + 1)

    def tile(self, x: Array, times: Shape) -> Array:
        for axis, count in enumerate(times):
            x = self._repeat_along(x, count, axis, axis)
        return x

    def _repeat_along(self, x: Array, times: int, axis: int, new_axis: int) -> Array:
        """Return copies along a new axis at `new_axis`, merged into `axis`."""
        if times == 1:
            return self.copy(x)
        before, after = x.shape[:new_axis], x.shape[new_axis:]
        copies = self.broadcast_to(self.reshape(x, (*before, 1, *after)), (*before, times, *after))
        return self.reshape(copies, shapes.replace_axis(x.shape, axis, x.shape[axis] * times))
