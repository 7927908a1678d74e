"""Dask's arrays: validation, creation and computation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute

from tensorops import shapes
from tensorops.dtypes import DType, Scalar
from tensorops.errors import UnsupportedError
from tensorops.kernels import Array
from tensorops.shapes import Shape
from tensorops_array_api.kernels import ArrayApiKernels
from tensorops_dask import chunks
from tensorops_dask.namespace import NAMESPACE, make_constant
from tensorops_dask.tasks import (
    check_chunks,
    get_numpy_kernels,
    make_chunkwise_kernel,
    map_chunks,
    map_kernel,
)


class DaskArrays(ArrayApiKernels):
    """Kernels that create, check and compute arrays whose chunks are NumPy's."""

    name = "dask"
    tensor_types = (da.Array,)
    single_device = True
    is_lazy = True

    def __init__(self) -> None:
        super().__init__(NAMESPACE)
        self.native, self.dtype_info_by_native = (
            get_numpy_kernels().native,
            get_numpy_kernels().dtype_info_by_native,
        )

    def native_dtype(self, dtype: Any) -> Any:
        return np.dtype(dtype)

    def check_dtype(self, op: str, dtype: DType) -> None:
        get_numpy_kernels().check_dtype(op, dtype)

    def canonicalize_tensor(self, op: str, x: Array) -> Array:
        chunks.check_supported(op)
        if math.isnan(x.size):
            raise UnsupportedError(
                f"{op}: the array's shape {x.shape} is unknown; call x.compute_chunk_sizes() "
                "first, or mask out elements with a MaskedTensor instead of filtering"
            )
        if not isinstance(x._meta, (np.ndarray, np.generic)):
            kind = type(x._meta)
            raise UnsupportedError(
                f"{op}: chunks must be NumPy arrays, got {kind.__module__}.{kind.__name__}"
            )
        x = check_chunks(chunks.drop_empty(x))
        return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))

    def device_of(self, x: Array) -> Any:
        return None

    def is_colocated(self, a: Array, b: Array) -> bool:
        return True

    def devices(self) -> Sequence[Any]:
        return get_numpy_kernels().devices()

    def to_device(self, x: Array, device: Any) -> Array:
        return x

    def match_mask_layout(self, valid: Array, values: Array) -> Array:
        return chunks.rechunk(check_chunks(valid), values.chunks)

    # Computing

    def is_concrete(self, x: Array) -> bool:
        return False

    def to_numpy(self, x: Array) -> np.ndarray[Any, Any]:
        return np.asarray(x.compute())

    def materialize_arrays(self, *arrays: Array) -> Sequence[Array]:
        # `persist` would return futures, which cannot be unpickled outside their cluster.
        pairs = zip(arrays, compute(*arrays), strict=True)
        return [da.from_array(np.asarray(data), x.chunks, name=False) for x, data in pairs]

    def synchronize(self, x: Array) -> None:
        ones = dict.fromkeys(range(x.ndim), 1)
        map_chunks(
            "wait", _mark_done, [(x, list(ones))], list(ones), bool, output_chunks=ones
        ).compute()

    def require(
        self,
        values: Array,
        ok: Array,
        error: type[Exception],
        summary: str,
        detail: Callable[[Any], str] | None = None,
    ) -> Array:
        if ok.shape != values.shape and ok.ndim:
            ok = self.all(ok, axis=tuple(range(ok.ndim)), keepdims=False)
        return map_kernel("require", values, ok, error, summary, detail, dtype=values.dtype)

    # Creation

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Array:
        # `name=False` avoids hashing the data.
        return da.from_array(array, chunks.plan_chunks(array.shape), name=False)

    def full(self, shape: Shape, value: Scalar, dtype: DType, device: Any) -> Array:
        return make_constant(chunks.plan_chunks(shape), value, self.native[dtype.name])

    def arange(self, length: int, device: Any) -> Array:
        return da.arange(length, dtype=np.int64, chunks=chunks.plan_chunks((length,)))

    def make_indices(self, x: Array, axis: int) -> Array:
        length = x.shape[axis]
        indices = da.arange(length, dtype=np.int64, chunks=(x.chunks[axis],))
        return self.reshape(indices, shapes.make_axis_shape(axis, x.ndim, length))

    saturate = make_chunkwise_kernel("saturate")


def _mark_done(block: Array) -> Array:
    return np.ones((1,) * block.ndim, bool)
