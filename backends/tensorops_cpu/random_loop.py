"""Threefry as one vectorized loop. Its words equal those of the portable kernel."""

from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import uint32, uint64

from tensorops.ops.random_words import KEY_PARITY, ROTATIONS
from tensorops_cpu import threads
from tensorops_cpu.compilation import Loop, compile_loop
from tensorops_cpu.iteration import Array, IterationPlan

_TILE_SIZE = 512
"""The number of counters that are buffered, so that short rows also fill vectors."""
_PART_SIZE = 1 << 16
_ODD_ROTATIONS, _EVEN_ROTATIONS = ROTATIONS[:4], ROTATIONS[4:]


# Numba widens every result to 64 bits. The casts keep the vector lanes at 32.
@register_jitable  # type: ignore[untyped-decorator]
def _run_round(x0: Any, x1: Any, distance: int) -> tuple[Any, Any]:
    total = uint32(x0 + x1)
    return total, uint32((uint32(x1 << distance) | uint32(x1 >> (32 - distance))) ^ total)


@register_jitable  # type: ignore[untyped-decorator]
def _run_rounds(x0: Any, x1: Any, rotations: Any, key0: Any, key1: Any) -> tuple[Any, Any]:
    """Run four rounds and inject a key. They are unrolled, since a loop would not vectorize."""
    x0, x1 = _run_round(x0, x1, rotations[0])
    x0, x1 = _run_round(x0, x1, rotations[1])
    x0, x1 = _run_round(x0, x1, rotations[2])
    x0, x1 = _run_round(x0, x1, rotations[3])
    return uint32(x0 + key0), uint32(x1 + key1)


@cache
def _build_loop() -> Loop:
    def hash_blocks(
        key: Any, rows0: Any, rows1: Any, first_block: int, out: Any, _: Any, start: int, stop: int
    ) -> None:
        key0, key1 = uint32(key[0]), uint32(key[1])
        key2 = uint32(key0 ^ key1 ^ KEY_PARITY)
        counters0, counters1 = np.empty(_TILE_SIZE, uint32), np.empty(_TILE_SIZE, uint32)
        row_length = out.size // rows0.size
        row, column = divmod(start, row_length)
        for tile_start in range(start, stop, _TILE_SIZE):
            tile_size, filled = min(_TILE_SIZE, stop - tile_start), 0
            while filled < tile_size:
                run_length = min(tile_size - filled, row_length - column)
                row0, row1 = rows0[row], rows1[row]
                for i in range(run_length):
                    block = first_block + column + i
                    counters0[uint64(filled + i)] = row0 + block
                    counters1[uint64(filled + i)] = row1 + (block >> 32)
                filled, column = filled + run_length, column + run_length
                if column == row_length:
                    row, column = row + 1, 0
            for i in range(tile_size):
                x0, x1 = uint32(counters0[i] + key0), uint32(counters1[i] + key1)
                x0, x1 = _run_rounds(x0, x1, _ODD_ROTATIONS, key1, key2 + 1)
                x0, x1 = _run_rounds(x0, x1, _EVEN_ROTATIONS, key2, key0 + 2)
                x0, x1 = _run_rounds(x0, x1, _ODD_ROTATIONS, key0, key1 + 3)
                x0, x1 = _run_rounds(x0, x1, _EVEN_ROTATIONS, key1, key2 + 4)
                counters0[i], counters1[i] = _run_rounds(x0, x1, _ODD_ROTATIONS, key2, key0 + 5)
            for i in range(tile_size):
                out[uint64(tile_start + i)] = uint64(counters1[i]) << uint64(32) | counters0[i]

    return compile_loop(hash_blocks, KEY_PARITY, *ROTATIONS)


def is_compiled() -> bool:
    """Return whether `hash_rows` would run without loading or compiling its loop."""
    loop: Any = _build_loop()
    return bool(loop.signatures)


def hash_rows(key: Array, rows0: Array, rows1: Array, first_block: int, length: int) -> Array:
    """Return `length` words per row from `first_block`, given the counter words of each row."""
    out = np.empty((*rows0.shape[:-1], (length + 1) // 2), uint64)
    starts = range(0, out.size, _PART_SIZE)
    parts: Any = tuple([(start, min(start + _PART_SIZE, out.size)) for start in starts])
    plan = IterationPlan(np.empty(0), (), parts, 1)
    operands = np.array(key), rows0.reshape(-1), rows1.reshape(-1), first_block, out.reshape(-1)
    threads.run_loop(_build_loop(), plan, *operands)
    return out.view(np.int32)[..., :length]  # Numba runs only on little-endian processors
