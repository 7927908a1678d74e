"""array-api-compat's Dask namespace, without its warnings about masked-out elements."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import array_api_compat.dask.array as compat
import dask.array as da
import numpy as np
from dask.array.reductions import cumreduction

from tensorops.dtypes import Scalar
from tensorops.kernels import Array
from tensorops_dask.chunks import Sizes
from tensorops_dask.tasks import convert_chunks, quietly


def make_constant(chunks: tuple[Sizes, ...], value: Scalar, dtype: Any) -> Array:
    """Return an array of these chunks that holds `value` everywhere."""
    return da.full(tuple(map(sum, chunks)), np.array(value, dtype), dtype=dtype, chunks=chunks)


def _full_like(x: Array, value: Scalar, *, dtype: Any) -> Array:
    return make_constant(x.chunks, value, dtype)


def _astype(x: Array, dtype: Any, *, copy: bool) -> Array:
    if x.dtype == dtype:
        return x.copy() if copy else x
    return convert_chunks("astype", partial(np.asarray, dtype=dtype), x, dtype)


def _scan(ufunc: np.ufunc, x: Array, *, axis: int, dtype: Any = None) -> Array:
    def accumulate(block: Array, axis: int, dtype: Any) -> Array:
        return quietly(ufunc.accumulate, block, axis, dtype)

    combine = partial(quietly, ufunc)
    return cumreduction(accumulate, combine, ufunc.identity, x, axis, np.dtype(dtype or x.dtype))


def _reduce(ufunc: np.ufunc, x: Array, *, axis: Any, keepdims: bool = False) -> Array:
    step = partial(quietly, ufunc.reduce)
    return da.reduction(x, step, step, axis, keepdims, x.dtype)


_OVERRIDES = {
    "astype": _astype,
    "cumulative_prod": partial(_scan, np.multiply),
    "cumulative_sum": partial(_scan, np.add),
    "from_dlpack": np.from_dlpack,
    "full_like": _full_like,
    "prod": partial(_reduce, np.multiply),
    "sum": partial(_reduce, np.add),
}
NAMESPACE = SimpleNamespace(**vars(compat) | _OVERRIDES)
