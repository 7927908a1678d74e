"""Masked reductions, each as one or two loops over the same iteration plan."""

import math
from collections.abc import Sequence

import numpy as np

from tensorops.dtypes import FLOAT64
from tensorops.ops.moments import is_well_conditioned
from tensorops_cpu import loops, threads
from tensorops_cpu.compilation import Loop
from tensorops_cpu.iteration import (
    GAP,
    Array,
    compute_steps,
    find_memory_order,
    make_dense,
    plan_iteration,
    restore_axes,
    view_flat_bits,
)
from tensorops_cpu.reduction_loops import build_extreme_kernel, build_moments_kernel

_FLOAT_NAMES = {4: "float32", 8: "float64"}
"""By item size. A dtype takes microseconds to compute its name."""


class Reduction:
    """Reductions of float32 or float64 over valid elements. Results keep the reduced axes."""

    def __init__(self, x: Array, valid: Array, axes: Sequence[int]) -> None:
        self._order = order = find_memory_order(x)
        self._dense_shape = shape = tuple([x.shape[axis] for axis in order])
        self._shape = tuple([1 if axis in axes else x.shape[axis] for axis in order])
        x, valid = make_dense(x, order), make_dense(valid, order)
        position_steps = tuple([int(len(axes) == 1 and axis == axes[0]) for axis in order])
        steps = compute_steps(x.shape), compute_steps(valid.shape), compute_steps(self._shape)
        self._plan = plan = plan_iteration(shape, *steps, position_steps, output=2)
        self._x, self._valid = x.reshape(-1), valid.reshape(-1).view(np.uint8)
        self._size = math.prod(self._shape)
        # Rows that share their outputs go in pairs, which halves the loads and stores of those.
        # Pairs of rows of medium length defeat the prefetcher.
        run = int(plan.parts[0][0][-1])
        shares_outputs = plan.moves[1] and plan.moves[2] and not plan.steps[2, -2]
        is_grouped = shares_outputs and not 32 < run < 1024
        self._variant = _FLOAT_NAMES[x.itemsize], plan.moves[:3], 2 if is_grouped else 1

    def _run(self, loop: Loop, x: Array, outputs: list[Array], *others: Array) -> list[Array]:
        """Run `loop` from the initial `outputs`. Return each with shape (copies, lanes, size)."""
        plan = self._plan
        if plan.copies == 1:
            threads.run_loop(loop, plan, x, self._valid, *outputs, *others)
            return [output[None, None] for output in outputs]
        width, copies = plan.lanes * self._size, []
        for output in outputs:
            copies.append(np.empty((plan.copies, width + GAP), output.dtype))
            copies[-1][:, :width] = np.tile(output, plan.lanes)
        flat_copies = [copy.reshape(-1) for copy in copies]
        threads.run_loop(loop, plan, x, self._valid, *flat_copies, *others)
        return [copy[:, :width].reshape(plan.copies, plan.lanes, self._size) for copy in copies]

    def _restore_shapes(self, *results: Array) -> tuple[Array, ...]:
        return tuple([restore_axes(x.reshape(self._shape), self._order) for x in results])

    def _accumulate(self, degree: int, means: Array | None = None) -> list[Array]:
        """Return the counts, sums and, for `degree` 2, squares of `build_moments_kernel`."""
        loop = build_moments_kernel(*self._variant, degree, means is not None)
        sums = np.zeros(self._size) if means is None else means
        squares = np.zeros(self._size) if degree == 2 else sums
        outputs = self._run(loop, self._x, [np.zeros(self._size, np.int64), sums, squares])
        return [_merge_copies(np.add, output) for output in outputs[: degree + 1]]

    def compute_moment(self, op: str, correction: float) -> tuple[Array, ...] | None:
        """Return the "sum", "mean", "var" or "std", where that is valid, and the count.

        The loops add in double precision, which suffices for any float32 values. For float64 values
        that overflow or cancel, the result is None.
        """
        count, result, *squares = self._accumulate(2 if op in ("var", "std") else 1)
        if self._x.itemsize == 8 and not np.isfinite(result).all():
            return None
        valid = count > max(correction, 0)
        if op != "sum":
            divisor = np.maximum(count, 1.0)
            result /= divisor
        if squares:
            variance = self._compute_variance(result, squares[0] / divisor, count > 1, divisor)
            if variance is None:
                return None
            if correction:
                variance *= count / np.where(valid, count - correction, 1)
            result = np.sqrt(variance) if op == "std" else variance
        return self._restore_shapes(result.astype(self._x.dtype, copy=False), valid, count)

    def _compute_variance(
        self, mean: Array, mean_square: Array, has_spread: Array, count: Array
    ) -> Array | None:
        """Return the variance from the raw moments, or from a second pass where they cancel."""
        squared_mean, is_double = mean * mean, self._x.itemsize == 8
        variance: Array = mean_square - squared_mean
        # The subtraction magnifies the sums' rounding, which grows with the number of terms.
        max_ratio = 16 if is_double else 2.0**36 / max(self._x.size // self._size, 2**12)
        is_accurate = variance * max_ratio >= squared_mean
        if is_double:  # whose squares may overflow or underflow
            is_accurate &= is_well_conditioned(squared_mean, variance, FLOAT64)
            variance = np.where(has_spread, variance, 0)
        if (is_accurate | ~has_spread).all():
            return variance
        variance = self._accumulate(2, mean)[2] / count
        if is_double:
            is_doubtful = has_spread & ~is_well_conditioned(squared_mean, variance, FLOAT64)
            if is_doubtful.any() and not self._find_constant_groups()[is_doubtful].all():
                return None
            variance[is_doubtful] = 0
        return variance

    def _find_constant_groups(self) -> Array:
        """Return, flat, where all valid values are equal."""
        is_constant: Array = self._find_flat_extreme("min")[0] == self._find_flat_extreme("max")[0]
        return is_constant

    def _find_flat_extreme(self, op: str) -> tuple[Array, Array]:
        bits, is_max, with_index = view_flat_bits(self._x), op.endswith("max"), op[:3] == "arg"
        sign_bit = 8 * bits.itemsize - 1
        no_key = bits.dtype.type(-(1 << sign_bit))
        loop = build_extreme_kernel(*self._variant, is_max, with_index)
        keys = np.full(self._size, no_key)
        keys, indices = self._run(loop, bits, [keys, np.zeros_like(keys) if with_index else keys])
        best = _merge_copies(np.maximum, keys)
        valid = best != no_key
        if not with_index:
            best = best if is_max else ~best
            return ((best ^ (best >> sign_bit & ~no_key)) * valid).view(self._x.dtype), valid
        if self._plan.copies > 1:  # the loop knows only the position of the first lane
            lanes = np.arange(self._plan.lanes)[:, None]
            indices = np.where(keys == best, indices + lanes, ~no_key)
        return _merge_copies(np.minimum, indices).astype(np.int64, copy=False), valid

    def find_extreme(self, op: str) -> tuple[Array, ...] | None:
        """Return the "min", "max", "argmin" or "argmax", and where that is valid.

        The result is None if an index needs more bits than a value has.
        """
        if op[:3] == "arg" and max(self._dense_shape) >> (8 * self._x.itemsize - 1):
            return None
        return self._restore_shapes(*self._find_flat_extreme(op))

    def compute_weights(self) -> tuple[Array, ...]:
        """Return `exp(x - max)`, with 0 where masked out, and its sums. `x` is not broadcast."""
        weights = np.empty(self._dense_shape, self._x.dtype)
        loop = loops.build_softmax_kernel(self._variant[0], *self._plan.moves[1:3])
        outputs = [self._find_flat_extreme("max")[0], np.zeros(self._size)]
        totals = _merge_copies(np.add, self._run(loop, self._x, outputs, weights.reshape(-1))[1])
        (totals,) = self._restore_shapes(totals.astype(weights.dtype))
        return restore_axes(weights, self._order), totals


def _merge_copies(merge: np.ufunc, output: Array) -> Array:
    """Return one result of `Reduction._run` with its copies and lanes combined."""
    merged: Array = output[0, 0] if len(output) == 1 else merge.reduce(output, (0, 1))
    return merged
