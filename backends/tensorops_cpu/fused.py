"""Kernels on NumPy arrays that are not empty, each as one or two passes of a loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorops import shapes
from tensorops_cpu import loops, random_loop, threads  # noqa: F401  `get_random_loop` reads it.
from tensorops_cpu.convolution import convolve as convolve
from tensorops_cpu.iteration import (
    Array,
    compute_steps,
    find_memory_order,
    make_dense,
    plan_iteration,
    restore_axes,
    view_flat_bits,
)
from tensorops_cpu.reduction import Reduction

_UPDATES = {
    "set": loops.SET,
    "add": loops.ADD,
    "mul": loops.MULTIPLY,
    "min": loops.MINIMUM,
    "max": loops.MAXIMUM,
}


def fill(x: Array, valid: Array, value: Any) -> Array:
    """Return `x` with `value` where `valid` is false. The two broadcast."""
    rank = max(x.ndim, valid.ndim)
    x, valid = [array[(None,) * (rank - array.ndim) + (...,)] for array in (x, valid)]
    shape = shapes.broadcast("fill", x.shape, valid.shape)
    order = find_memory_order(valid if 0 in x.strides or x.size < valid.size else x)
    x, valid = make_dense(x, order), make_dense(valid, order)
    out = np.empty([shape[axis] for axis in order], x.dtype)
    steps = compute_steps(x.shape), compute_steps(valid.shape), compute_steps(out.shape)
    plan = plan_iteration(out.shape, *steps, output=2)
    loop = loops.build_fill_kernel(f"int{8 * x.itemsize}", *plan.moves[:2])
    threads.run_loop(loop, plan, *map(view_flat_bits, (x, valid, np.array(value, x.dtype), out)))
    return restore_axes(out, order)


def reduce_where(
    op: str, x: Array, valid: Array, axes: Sequence[int], correction: float
) -> tuple[Array, ...] | None:
    """Return what `Reduction.compute_moment` or `Reduction.find_extreme` returns for `op`."""
    reduction = Reduction(x, valid, axes)
    if op[-3:] in ("min", "max"):
        return reduction.find_extreme(op)
    with np.errstate(all="ignore"):
        return reduction.compute_moment(op, correction)


def compute_softmax_terms(x: Array, valid: Array, axis: int) -> tuple[Array, ...]:
    """Return new arrays whose quotient is the softmax of the valid float32 or float64 values."""
    with np.errstate(all="ignore"):
        return Reduction(np.array(x) if 0 in x.strides else x, valid, (axis,)).compute_weights()


def _move_elements(
    op: int, table: Array, size: int, index: Array, values: Array, shape: Sequence[int], axis: int
) -> None:
    """Run the indexing loop over `shape` on dense arrays. `table` has `size` on `axis`."""
    steps = compute_steps(table.shape)
    table_steps = shapes.replace_axis(steps, axis, 0)
    operands = table_steps, compute_steps(index.shape), compute_steps(values.shape)
    # Updates may meet in one element, where their order counts.
    plan = plan_iteration(tuple(shape), *operands, output=2 if op == loops.GATHER else None)
    as_bits = op in (loops.GATHER, loops.SET)
    table, values = [view_flat_bits(x) if as_bits else x.reshape(-1) for x in (table, values)]
    loop = loops.build_indexing_kernel(op, table.dtype.name, *plan.moves)
    if not all(threads.run_loop(loop, plan, table, index.reshape(-1), values, size, steps[axis])):
        raise IndexError


def gather(x: Array, index: Array, axis: int) -> Array:
    """Pick one element per int64 index, which may be negative; raise IndexError for a bad one."""
    shape = shapes.broadcast("gather", shapes.replace_axis(x.shape, axis, 1), index.shape)
    order = find_memory_order(x)
    out = np.empty([shape[dim] for dim in order], x.dtype)
    table, index = make_dense(x, order), make_dense(index, order)
    _move_elements(loops.GATHER, table, x.shape[axis], index, out, out.shape, order.index(axis))
    return restore_axes(out, order)


def scatter(target: Array, index: Array, values: Array, axis: int, reduce: str) -> None:
    """Combine `values` into the C-contiguous `target`; a bad index stops this halfway."""
    shape, order = list(target.shape), range(target.ndim)
    shape[axis] = index.shape[axis]
    index, values = make_dense(index, order), make_dense(values, order)
    _move_elements(_UPDATES[reduce], target, target.shape[axis], index, values, shape, axis)


def erf(x: Array) -> Array:
    """Return the error function of float64 values."""
    out = np.empty(x.shape)
    flat = np.ravel(x).view()
    flat.flags.writeable = False
    loops.build_erf_kernel()(flat, out.reshape(-1))
    return out
