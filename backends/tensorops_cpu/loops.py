"""The elementwise and indexing loops, each compiled for the constants that it closes over."""

import math
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from tensorops_cpu.compilation import Loop, compile_loop
from tensorops_cpu.traversal import ONE, ZERO, count_planes, find_offsets

GATHER, SET, ADD, MULTIPLY, MINIMUM, MAXIMUM = range(6)


@cache
def build_fill_kernel(dtype: str, x_moves: bool, mask_moves: bool) -> Loop:
    """Return the loop that writes `x` where `mask` is set and `fill_value` elsewhere."""

    def fill(
        x: Any, mask: Any, fill_value: Any, out: Any, steps: Any, sizes: Any, starts: Any
    ) -> None:
        rows, run, constant = sizes[-2], sizes[-1], fill_value[0]
        for plane in range(count_planes(sizes)):
            i, m, o = find_offsets(plane, sizes, starts, steps)
            for _ in range(rows):
                for j in range(run):
                    value = x[i + j if x_moves else i]
                    out[o + j] = value if mask[m + j if mask_moves else m] else constant
                i, m, o = i + steps[0, -2], m + steps[1, -2], o + steps[2, -2]

    return compile_loop(fill, dtype, x_moves, mask_moves)


@cache
def build_softmax_kernel(dtype: str, mask_moves: bool, out_moves: bool) -> Loop:
    """Return the loop that writes `exp(x - peak)`, or 0 if not valid, and adds it to `totals`.

    Numba's `exp` is not vectorized, so this is `2 ** n` times a Taylor series of the rest.
    """
    real, bits = np.dtype(dtype).type, np.dtype(dtype.replace("float", "int")).type
    fraction, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    lowest, zero, log2e = real((1 - bias) * math.log(2)), real(0), real(1 / math.log(2))
    # The first part of log(2) has so few digits that its multiples are exact.
    coarse, fine = real(355 / 512), real(-2.1219444005469058e-4)
    degree = 7 if dtype == "float32" else 13
    series = tuple([real(1 / math.factorial(power)) for power in range(degree, -1, -1)])

    @register_jitable(fastmath={"contract"})  # type: ignore[untyped-decorator]
    def exp(gap: Any) -> Any:
        n = np.rint((gap if gap > lowest else lowest) * log2e)
        rest, result = gap - n * coarse - n * fine, zero
        for coefficient in series:
            result = result * rest + coefficient
        result *= bits(bits(n) + bias << fraction).view(real)
        return zero if gap <= lowest else result

    def compute_weights(
        x: Any, mask: Any, peaks: Any, totals: Any, out: Any, steps: Any, sizes: Any, starts: Any
    ) -> None:
        rows, run = sizes[-2], sizes[-1]
        for plane in range(count_planes(sizes)):
            i, m, o = find_offsets(plane, sizes, starts, steps)
            for _ in range(rows):
                total, peak = 0.0, peaks[o]
                for j in range(run):
                    weight = exp(x[i + j] - (peaks[o + j] if out_moves else peak))
                    out[i + j] = weight if mask[m + j if mask_moves else m] else zero
                # A separate loop, since double precision halves a vector's lanes.
                for j in range(run):
                    if out_moves:
                        totals[o + j] += out[i + j]
                    else:
                        total += out[i + j]
                totals[o] += total
                i, m, o = i + steps[0, -2], m + steps[1, -2], o + steps[2, -2]

    return compile_loop(compute_weights, dtype, mask_moves, out_moves, reorder=True)


@cache
def build_indexing_kernel(
    op: int, dtype: str, table_moves: bool, index_moves: bool, values_move: bool
) -> Loop:
    """Return the loop that gathers `values` from `table` at `index`, or combines them into it.

    It returns False at the first index that is out of range.
    """

    def move_elements(
        table: Any,
        index: Any,
        values: Any,
        size: int,
        stride: int,
        steps: Any,
        sizes: Any,
        starts: Any,
    ) -> bool:
        rows, run = sizes[-2], sizes[-1]
        for plane in range(count_planes(sizes)):
            t, i, v = find_offsets(plane, sizes, starts, steps)
            for _ in range(rows):
                start = ZERO
                for j in range(run if index_moves else ONE):
                    position = index[i + j]
                    position += size if position < 0 else 0
                    if np.uint64(position) >= np.uint64(size):
                        return False
                    start = t + np.uint64(position * stride)
                    # One index serves either one element or the whole run.
                    for k in range(ONE if index_moves else run):
                        offset = start + j + k if table_moves else start
                        value_offset = v + j + k if values_move else v
                        if op == GATHER:
                            values[value_offset] = table[offset]
                        elif op == SET:
                            table[offset] = values[value_offset]
                        elif op == ADD:
                            table[offset] += values[value_offset]
                        elif op == MULTIPLY:
                            table[offset] *= values[value_offset]
                        elif op == MINIMUM:
                            table[offset] = np.minimum(table[offset], values[value_offset])
                        else:
                            table[offset] = np.maximum(table[offset], values[value_offset])
                t, i, v = t + steps[0, -2], i + steps[1, -2], v + steps[2, -2]
        return True

    return compile_loop(move_elements, op, dtype, table_moves, index_moves, values_move)


@cache
def build_erf_kernel() -> Loop:
    """Return the loop that writes the error function of float64 values."""

    def compute_erf(x: Any, out: Any) -> None:
        for i in range(len(x)):
            out[i] = math.erf(x[i])

    return compile_loop(compute_erf)
