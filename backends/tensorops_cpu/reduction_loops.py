"""The loops of masked reductions, each compiled for the constants that its factory closes over.

The operands are `x`, its mask, the outputs, and for an index the position along the reduced axis.
`moves` says which of the first three advance along a run. A `height` of 2 takes rows that share
their outputs in pairs, and pairs an odd last row with itself.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from tensorops_cpu.compilation import Loop, compile_loop
from tensorops_cpu.traversal import ONE, ZERO, count_planes, find_offset, find_offsets

_BLOCK_SIZE = np.uint64(256)
"""An index is searched for only in the block of a run that holds the extreme."""


@cache
def build_moments_kernel(
    dtype: str, moves: tuple[bool, ...], height: int, degree: int, is_centered: bool
) -> Loop:
    """Return the loop that accumulates, in double precision, the moments of the valid values.

    It adds to `counts` and `sums`, and for `degree` 2 to `squares`. If `is_centered`, it instead
    reads the means from `sums`, and adds the squared deviations to `squares`.
    """
    (x_moves, mask_moves, out_moves), group_size = moves, np.uint64(height)
    is_paired = height == 2

    @register_jitable(fastmath={"contract"})  # type: ignore[untyped-decorator]
    def load_term(x: Any, mask: Any, i: Any, m: Any, j: Any, center: Any, threshold: Any) -> Any:
        value = x[i + j if x_moves else i] - center
        is_counted = np.int64(mask[m + j]) > threshold if mask_moves else True
        return np.int64(is_counted), value if is_counted else 0.0

    def accumulate_moments(
        x: Any, mask: Any, counts: Any, sums: Any, squares: Any, steps: Any, sizes: Any, starts: Any
    ) -> None:
        rows, run = sizes[-2], sizes[-1]
        x_step, mask_step, out_step = steps[0, -2], steps[1, -2], steps[2, -2]
        # A zero that the compiler cannot see. Without it a value's load and its selection become
        # one masked load, which some processors do not prefetch: three times slower from memory.
        zero = np.int64(run >> np.uint64(63))
        origin = np.float64(zero)
        for plane in range(count_planes(sizes)):
            i, m, o = find_offsets(plane, sizes, starts, steps)
            for row in range(ZERO, rows, group_size):
                if not (mask_moves or mask[m]):
                    pass
                elif out_moves:
                    # No flag exceeds 255, so a repeated last row is not counted.
                    down, threshold = (ONE, zero) if row + ONE < rows else (ZERO, zero + 255)
                    i2, m2 = i + down * x_step, m + down * mask_step
                    for j in range(run):
                        center = sums[o + j] if is_centered else origin
                        count, total = load_term(x, mask, i, m, j, center, zero)
                        square_total = total * total
                        if is_paired:
                            flag, term = load_term(x, mask, i2, m2, j, center, threshold)
                            count, total = count + flag, total + term
                            square_total += term * term
                        if not is_centered:
                            counts[o + j] += count
                            sums[o + j] += total
                        if degree == 2:
                            squares[o + j] += square_total
                else:
                    count, total, square_total = 0, 0.0, 0.0
                    center = sums[o] if is_centered else origin
                    for j in range(run):
                        flag, term = load_term(x, mask, i, m, j, center, zero)
                        count, total = count + flag, total + term
                        square_total += term * term
                    if not is_centered:
                        counts[o] += count
                        sums[o] += total
                    if degree == 2:
                        squares[o] += square_total
                i, m, o = i + group_size * x_step, m + group_size * mask_step, o + out_step

    constants = dtype, *moves, height, degree, is_centered
    return compile_loop(accumulate_moments, *constants, reorder=True)


@cache
def build_extreme_kernel(
    dtype: str, moves: tuple[bool, ...], height: int, is_max: bool, with_index: bool
) -> Loop:
    """Return the loop that keeps in `keys` the largest key of a valid value, given floats' bits.

    A key is an integer that orders like its float, reversed unless `is_max`, with NaN highest and
    the lowest integer for "none". With `with_index` the two zeros tie, and `indices` gets the first
    position of the largest key.
    """
    (x_moves, mask_moves, out_moves), group_size = moves, np.uint64(height)
    bits = np.dtype(dtype.replace("float", "int")).type
    highest, lowest, sign_bit = np.iinfo(bits).max, np.iinfo(bits).min, np.iinfo(bits).bits - 1
    infinity, flip = int(np.array(math.inf, dtype).view(bits)), 0 if is_max else -1

    @register_jitable  # type: ignore[untyped-decorator]
    def load_key(x: Any, mask: Any, i: Any, m: Any, j: Any, no_key: Any) -> Any:
        value = x[i + j if x_moves else i]
        magnitude, sign = bits(value & highest), bits(value >> sign_bit ^ flip)
        key = bits(bits(magnitude ^ sign) - sign) if with_index else bits(magnitude ^ sign)
        key = bits(highest) if magnitude > bits(infinity) else key
        # A minimum, since a selection would make the load of `value` a slow masked one.
        return min(key, bits(highest) if mask[m + j] else no_key) if mask_moves else key

    def find_extremes(
        x: Any, mask: Any, keys: Any, indices: Any, steps: Any, sizes: Any, starts: Any
    ) -> None:
        rows, run = sizes[-2], sizes[-1]
        x_step, mask_step, out_step = steps[0, -2], steps[1, -2], steps[2, -2]
        # Opaque to the compiler, which would otherwise emit slow masked stores.
        no_key = bits(lowest + np.int64(run >> np.uint64(63)))
        for plane in range(count_planes(sizes)):
            i, m, o = find_offsets(plane, sizes, starts, steps)
            position, position_step = find_offset(plane, sizes, starts, steps, 3), steps[3, -2]
            for row in range(ZERO, rows, group_size):
                if not (mask_moves or mask[m]):
                    pass
                elif out_moves:
                    last = rows - row - ONE
                    for j in range(run):
                        best, index = keys[o + j], indices[o + j] if with_index else no_key
                        for member in range(group_size):
                            down = min(member, last)
                            key = load_key(
                                x, mask, i + down * x_step, m + down * mask_step, j, no_key
                            )
                            index = bits(position + down * position_step) if key > best else index
                            best = max(best, key)
                        keys[o + j] = best
                        if with_index:
                            indices[o + j] = index
                else:
                    best, best_start = keys[o], run
                    block_size = _BLOCK_SIZE if with_index else run
                    start = ZERO
                    while start < run:
                        peak = no_key
                        for j in range(min(block_size, run - start)):
                            peak = max(peak, load_key(x, mask, i, m, start + j, no_key))
                        best_start = start if peak > best else best_start
                        best, start = max(best, peak), start + block_size
                    keys[o] = best
                    if with_index and best_start < run:
                        first = bits(highest)
                        for j in range(min(block_size, run - best_start)):
                            is_match = load_key(x, mask, i, m, best_start + j, no_key) == best
                            first = min(first, bits(j) if is_match else bits(highest))
                        indices[o] = position + best_start + np.uint64(first)
                i, m, o = i + group_size * x_step, m + group_size * mask_step, o + out_step
                position += group_size * position_step

    return compile_loop(find_extremes, dtype, *moves, height, is_max, with_index)
