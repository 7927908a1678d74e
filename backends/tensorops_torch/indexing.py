"""Reading and writing PyTorch tensors by index."""

from collections.abc import Callable

import torch

from tensorops import shapes
from tensorops.kernels import Array
from tensorops.kernels.basics import make_indices
from tensorops.kernels.primitives import Slices
from tensorops.ops.accumulation import find_last_writers
from tensorops_torch.private_api import is_transformed
from tensorops_torch.tensors import TorchTensors, is_eager

_REDUCTIONS = {"mul": "prod", "min": "amin", "max": "amax"}


class TorchIndexing(TorchTensors):
    """On the CPU these kernels raise for negative indices as well as those out of range."""

    def apply_indexed(
        self,
        op: str,
        kernel: Callable[[Array], Array],
        x: Array,
        index: Array,
        axis: int,
        clip: bool,
    ) -> Array:
        # On a GPU an out-of-range index would invalidate the CUDA context.
        if not clip and x.is_cpu and is_eager() and x.numel():
            try:
                return kernel(index)
            except (IndexError, RuntimeError):
                pass
        return NotImplemented

    def take_along_axis(self, x: Array, index: Array, *, axis: int) -> Array:
        if x.shape != index.shape:
            shape = shapes.broadcast("gather", shapes.replace_axis(x.shape, axis, 1), index.shape)
            x = self.broadcast_to(x, shapes.replace_axis(shape, axis, x.shape[axis]))
            index = self.broadcast_to(index, shape)
        return x.gather(axis, index)

    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        return torch.index_select(x, axis, index)

    def slice_assign(self, x: Array, key: Slices, value: Array, donate: bool) -> Array:
        if is_transformed():  # a mapped value cannot be written into a tensor that is not
            return _scatter_slices(x, key, value, 0)
        if not (donate and self.is_reusable(x)) or self.tracks_gradient(value):
            x = x.clone()
        elif not self.is_reusable(x, value):
            value = value.clone()
        x[key] = value
        return x

    def scatter(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        reuse = donate and x is not values and x is not index and self.is_reusable(x, index, values)
        if reduce == "set" and not (x.is_cpu and is_eager() and not values.requires_grad):
            values = self._resolve_duplicates(index, values, axis, x.shape[axis])
        shape = shapes.replace_axis(x.shape, axis, index.shape[axis])
        index, values = self.broadcast_to(index, shape), self.broadcast_to(values, shape)
        if reduce == "set":
            return (x.scatter_ if reuse else x.scatter)(axis, index, values)
        if reduce == "add":
            return (x.scatter_add_ if reuse else x.scatter_add)(axis, index, values)
        update = x.scatter_reduce_ if reuse else x.scatter_reduce
        return update(axis, index, values, _REDUCTIONS[reduce])

    def select_assign(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        if reduce != "add" or is_transformed():
            return NotImplemented
        reuse = donate and x is not values and x is not index and self.is_reusable(x, index, values)
        values = self.broadcast_to(values, shapes.replace_axis(x.shape, axis, index.shape[0]))
        return (x.index_add_ if reuse else x.index_add)(axis, index, values)

    def _resolve_duplicates(self, index: Array, values: Array, axis: int, size: int) -> Array:
        """Give each duplicate index its last value, so that the write order does not matter."""
        last = find_last_writers(self, index, axis, size)
        last_values = self.take_along_axis(values, last, axis=axis)
        return torch.where(last == make_indices(self, index, axis), values, last_values.detach())

    def unpack_rows(self, packed: Array, index: Array, rows: int) -> Array:
        if is_transformed():
            return NotImplemented
        return packed.new_zeros((rows, packed.shape[1])).index_copy_(0, index, packed)


def _scatter_slices(x: Array, key: Slices, value: Array, axis: int) -> Array:
    if x.dtype.is_complex:  # for which `slice_scatter` has no gradient
        real, imag = (
            _scatter_slices(x.real, key, value.real, 0),
            _scatter_slices(x.imag, key, value.imag, 0),
        )
        return torch.complex(real, imag)
    if axis == len(key):
        return value.expand(x.shape)
    part = key[axis]
    inner = _scatter_slices(x[(slice(None),) * axis + (part,)], key, value, axis + 1)
    return torch.slice_scatter(x, inner, axis, part.start, part.stop, part.step)
