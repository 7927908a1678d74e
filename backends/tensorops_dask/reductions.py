"""Reductions that read each chunk once, so that it can be released immediately."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorops import shapes
from tensorops.kernels import Array
from tensorops.shapes import Shape
from tensorops_dask import partial_reductions
from tensorops_dask.arrays import DaskArrays
from tensorops_dask.namespace import make_constant
from tensorops_dask.tasks import convert_chunks, fold_chunks, quietly

Step = Callable[..., Any]


def _get_steps(
    op: str, axis: Shape, is_single_chunk: bool, is_floating: bool, **options: float
) -> tuple[Step, Step, Step]:
    """Return how `op` summarizes a chunk, merges two summaries, and gets a `Partial` of one."""
    if op.startswith("arg"):
        summarize = partial(partial_reductions.summarize_arg_reduction, op, axis[0])
        return (
            summarize,
            partial(partial_reductions.merge_arg_reductions, op),
            partial_reductions.finish_arg_reduction,
        )
    if is_single_chunk:  # nothing to merge
        return partial(partial_reductions.reduce_chunk, op, axis, **options), _get_first, _get_first
    if op in ("sum", "mean") and is_floating:
        finish = partial(partial_reductions.finish_sum, op)
        return (
            partial(partial_reductions.summarize_sum, axis),
            partial_reductions.merge_sums,
            finish,
        )
    if op in ("var", "std"):
        finish = partial(partial_reductions.finish_variance, op, options["correction"])
        return (
            partial(partial_reductions.summarize_moments, axis),
            partial_reductions.merge_moments,
            finish,
        )
    merge = partial(partial_reductions.merge_partials, op)
    return partial(partial_reductions.reduce_chunk_in_double, op, axis), merge, _get_first


def _get_first(summary: Any, *_: Any) -> Any:
    return summary


def _extract_field(finish: Step, field: int, dtype: Any, summary: Any) -> Array:
    return np.asarray(finish(summary)[field], dtype)


def _make_plain_kernel(op: str) -> Any:
    def kernel(
        self: "DaskReductions", x: Array, *, axis: Any, keepdims: bool, **options: float
    ) -> Array:
        axes = (axis,) if isinstance(axis, int) else axis
        return self._reduce(op, [x], axes, keepdims, **options)[0]

    return kernel


class DaskReductions(DaskArrays):
    """Each chunk goes through NumPy's kernel, which is fused for a masked one."""

    def _reduce(
        self, op: str, operands: list[Array], axis: Shape, keepdims: bool, **options: float
    ) -> tuple[Array, Array]:
        """Return the reduction of values, or of values and their mask, and where it is valid."""
        x, axis = operands[0], tuple(sorted(axis))
        is_single_chunk = all(y.numblocks[i] == 1 for y in operands for i in axis)
        summarize, merge, finish = _get_steps(
            op, axis, is_single_chunk, x.dtype.kind in "fc", **options
        )
        folded = fold_chunks(
            op,
            summarize,
            merge,
            [(y, range(x.ndim)) for y in operands],
            [i for i in range(x.ndim) if i not in axis],
            axis,
            slice_label=axis[0] if op.startswith("arg") else None,
        )
        sample = quietly(partial_reductions.reduce_chunk, op, (0,), np.ones(1, x.dtype), **options)
        values, valid = [
            convert_chunks(op, partial(_extract_field, finish, field, y.dtype), folded, y.dtype)
            for field, y in enumerate(sample)
        ]
        shape = shapes.get_reduced_shape(x.shape, axis, keepdims)
        return self.reshape(values, shape), self.reshape(valid, shape)

    def reduce_where(
        self, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
    ) -> tuple[Array, Array]:
        options = {"correction": correction} if op in ("var", "std") else {}
        return self._reduce(op, [x, valid], axis, keepdims, **options)

    def sum_unguarded(self, x: Array, axis: Shape, keepdims: bool) -> Array:
        return self._reduce("sum", [x], axis, keepdims)[0]

    sum = _make_plain_kernel("sum")
    prod = _make_plain_kernel("prod")
    mean = _make_plain_kernel("mean")
    var = _make_plain_kernel("var")
    std = _make_plain_kernel("std")
    min = _make_plain_kernel("min")
    max = _make_plain_kernel("max")
    any = _make_plain_kernel("any")
    all = _make_plain_kernel("all")
    argmin = _make_plain_kernel("argmin")
    argmax = _make_plain_kernel("argmax")
    count_nonzero = _make_plain_kernel("count_nonzero")

    def count(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        kept = [(1,) if i in axis else sizes for i, sizes in enumerate(x.chunks)]
        count = make_constant(tuple(kept), shapes.count_elements(x.shape, axis), np.int64)
        return self.reshape(count, shapes.get_reduced_shape(x.shape, axis, keepdims))
