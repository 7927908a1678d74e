"""Dask's random numbers. Each task generates one chunk from its coordinates."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.layers import ArraySliceDep
from dask.tokenize import tokenize

from tensorops.dtypes import DType
from tensorops.kernels import Array, run_kernel
from tensorops.ops.distributions import run_sampler
from tensorops.shapes import Shape
from tensorops_dask import chunks
from tensorops_dask.arrays import DaskArrays
from tensorops_dask.chunks import Sizes
from tensorops_dask.tasks import get_numpy_kernels


class DaskRandom(DaskArrays):
    """Samplers, chunk by chunk."""

    def run_sampler(
        self, sampler: str, key: Array, shape: Shape, device: Any, options: tuple[Any, ...]
    ) -> Array:
        if not shape:
            return self.reshape(_map_sampler(sampler, key, ((1,),), options), ())
        return _map_sampler(sampler, key, chunks.plan_chunks(shape), options)

    def run_sampler_like(
        self, sampler: str, key: Array, like: Array, options: tuple[Any, ...]
    ) -> Array:
        return _map_sampler(sampler, key, like.chunks, options) if like.ndim else NotImplemented


def _map_sampler(
    sampler: str, key: Array, sizes: tuple[Sizes, ...], options: tuple[Any, ...]
) -> Array:
    axes = tuple(range(len(sizes)))
    probe = run_sampler(get_numpy_kernels(), sampler, np.zeros(2, np.int32), (0,), None, options)
    return da.blockwise(
        partial(_sample_chunk, sampler, options),
        axes,
        key.rechunk(-1),
        (len(axes),),
        ArraySliceDep(sizes),
        axes,
        name=f"{sampler}-{tokenize(key.name, sizes, options)}",
        meta=np.empty((0,) * len(axes), probe.dtype),
        align_arrays=False,
        concatenate=True,
        new_axes=dict(enumerate(sizes)),
    )


def _sample_chunk(
    sampler: str, options: tuple[Any, ...], key: Array, region: tuple[slice, ...]
) -> Array:
    k = get_numpy_kernels()
    for option in options:
        if isinstance(option, DType):
            k.check_dtype(sampler, option)  # which loads bfloat16 on a worker
    origin = [part.start for part in region]
    extra_count = origin[-1] % 2  # a sampler starts at an even index
    origin[-1] -= extra_count
    shape = tuple([part.stop - start for part, start in zip(region, origin, strict=True)])
    return run_kernel(k, sampler, key, tuple(origin), shape, *options)[..., extra_count:]
