"""Migrates format 1 pickles of masked Dask tensors, which store their task graphs.

Such a graph refers to its task functions by module and name. Pickles are now computed first, so
this table does not grow.
"""

import sys
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tensorops.dtypes import FLOAT32, DType
from tensorops.shapes import Shape
from tensorops_dask import arrays, indexing, ordering, partial_reductions, reductions, tasks


def _call_renamed_kernel(kernel: str, *args: Any) -> Any:
    return tasks._call_kernel("compute_root" if kernel == "root" else kernel, *args)


def _generate_pcg64_chunk(kind: str, shape: Shape, seed: int, dtype: DType, _: Any) -> Any:
    """Return the values that a stored `random_normal` or `random_uniform` had in release 0.1.0."""
    generator, k = np.random.Generator(np.random.PCG64(seed)), tasks.get_numpy_kernels()
    k.check_dtype(kind, dtype)  # which loads bfloat16 on a worker
    if kind == "normal":
        numbers = generator.standard_normal(shape)
    else:
        numbers = np.floor(generator.random(shape) * 2.0**dtype.precision) / 2.0**dtype.precision
    return k.cast(np.asarray(numbers, (FLOAT32 if dtype.is_half else dtype).name), dtype)


def register_task_names() -> None:
    """Make each task function of format 1 importable under the name that its pickles store."""
    summaries = sys.modules["tensorops_dask.summaries"] = ModuleType("tensorops_dask.summaries")
    vars(summaries).update(
        reduced=partial_reductions.reduce_chunk,
        total=partial_reductions.reduce_chunk_in_double,
        merge_partials=partial_reductions.merge_partials,
        average=partial_reductions.summarize_sum,
        merge_averages=partial_reductions.merge_sums,
        mean=partial(partial_reductions.finish_sum, "mean"),
        moments=partial_reductions.summarize_moments,
        merge_moments=partial_reductions.merge_moments,
        spread=partial_reductions.finish_variance,
        leader=partial_reductions.summarize_arg_reduction,
        merge_leaders=partial_reductions.merge_arg_reductions,
        position=partial_reductions.finish_arg_reduction,
    )
    vars(arrays).update(_random=_generate_pcg64_chunk)
    vars(indexing).update(
        _read=indexing._gather_from_chunk,
        _assemble=indexing._assemble_chunk,
        _collect=indexing._accumulate_updates,
        _apply=indexing._apply_updates,
    )
    vars(ordering).update(
        _best_of_each_chunk=ordering._select_top_k_per_chunk,
        _best=ordering._select_top_k,
        _places=ordering._find_insertion_points,
        _members=ordering._test_membership,
    )
    kernels = sys.modules["tensorops_dask.kernels"]  # which imports this module
    vars(kernels).update(_product=kernels._multiply_chunks)
    vars(reductions).update(_first=reductions._get_first, _field=reductions._extract_field)
    vars(tasks).update(
        _unchanged=tasks._return_unchanged,
        _merged=tasks._merge_summaries,
        _call=_call_renamed_kernel,
    )
