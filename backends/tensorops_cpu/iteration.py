"""Maps several arrays that broadcast together onto one nest of loops.

A loop visits planes, the rows of each, and the run of adjacent elements in each row. So it serves
any axes, any order in memory and any broadcast mask, and expands nothing.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorops import shapes
from tensorops.shapes import Shape

Array = np.ndarray[Any, Any]

BITS = {1: np.int8, 2: np.int16, 4: np.int32, 8: np.int64}
"""The integer type through which items of each size are moved and compared."""


_MIN_PART_SIZE = 1 << 19
"""The fewest elements that repay handing a part to another thread."""
GAP = 16
"""The elements between two copies of an output, so that threads share no line of the cache."""
MIN_PARTS, _MAX_PARTS = 4, 32
_SHORT_RUN, _LANES = 32, 32
"""A run too short to fill vectors, and how many such rows are then taken as one."""


class IterationPlan(NamedTuple):
    """The nest of loops. Its last two levels are the rows and the run."""

    steps: Array
    """For each operand and level, how many elements one step moves on."""
    moves: tuple[bool, ...]
    """For each operand, whether it moves along the run, by one element, or stays."""
    parts: tuple[tuple[Array, Array], ...]
    """Pieces that may run at once: the size of each level, and where each operand starts."""
    copies: int
    """How many copies of the output the parts write to, each followed by a `GAP`."""
    lanes: int = 1
    """How many short rows of the shape make one run here. Each has its own output in a copy."""


def view_flat_bits(x: Array) -> Array:
    """Return a dense array as a vector of integers."""
    return x.reshape(-1).view(BITS[x.itemsize])


def find_memory_order(x: Array) -> tuple[int, ...]:
    """Return the axes of `x` from the outermost in memory to the innermost."""
    if x.flags.c_contiguous:
        return tuple(range(x.ndim))
    return tuple(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]) or -np.inf))


def make_dense(x: Array, order: Sequence[int]) -> Array:
    """Return `x` with its axes in `order`, read-only, without gaps and without repeats."""
    x = x.transpose(order)
    if 0 in x.strides:
        x = x[tuple([slice(None) if stride else slice(1) for stride in x.strides])]
    if not (x.flags.c_contiguous and x.flags.aligned):
        x = np.array(x, order="C")
    x.flags.writeable = False  # of this view; a loop is compiled for one kind of array
    return x


def restore_axes(x: Array, order: Sequence[int]) -> Array:
    """Undo the change of axes that `make_dense` makes."""
    return x.transpose([order.index(axis) for axis in range(x.ndim)])


@lru_cache(maxsize=256)
def compute_steps(shape: Shape) -> Shape:
    """Return the steps through a dense array of `shape`; 0 where it broadcasts."""
    steps, step = [], 1
    for size in reversed(shape):
        steps.append(step if size != 1 else 0)
        step *= size
    return tuple(steps[::-1])


@lru_cache(maxsize=256)
def plan_iteration(shape: Shape, *operands: Shape, output: int | None = None) -> IterationPlan:
    """Return the shallowest iteration plan over `shape`, given each operand's steps.

    It is cut into parts if `output` says which operand is written to. The cut depends on the shapes
    alone, so the result does not depend on the number of threads.
    """
    sizes: list[int] = []
    levels: list[Shape] = []
    for size, steps in zip(shape, zip(*operands, strict=True), strict=True):
        if size == 1:
            continue
        if levels and levels[-1] == tuple([step * size for step in steps]):
            sizes[-1], levels[-1] = sizes[-1] * size, steps
        else:
            sizes.append(size)
            levels.append(steps)
    stationary = (0,) * len(operands)
    if not levels or max(levels[-1]) > 1:
        sizes, levels = [*sizes, 1], [*levels, stationary]
    if len(levels) == 1:
        sizes, levels = [1, *sizes], [stationary, *levels]
    moves = tuple([step == 1 for step in levels[-1]])
    part_count = min(math.prod(sizes) // _MIN_PART_SIZE, _MAX_PARTS)
    part_count = part_count if part_count >= MIN_PARTS else 1
    if output is None:
        return IterationPlan(_make_step_table(levels), moves, (_make_part(sizes, stationary),), 1)
    if not _is_narrow_table(sizes, levels, output):
        parts, copies = _split_into_parts(sizes, levels, output, part_count)
        return IterationPlan(_make_step_table(levels), moves, parts, copies)
    (rows, rest), run = divmod(sizes[0], _LANES), sizes[1]
    levels = [tuple([step * _LANES for step in levels[0]]), levels[1]]
    parts, copies = _split_into_parts([rows, run * _LANES], levels, output, part_count)
    starts = [step * rows for step in levels[0]]
    starts[output] = copies * (run * _LANES + GAP)
    parts += (_make_part((1, run * rest), starts),)
    return IterationPlan(_make_step_table(levels), moves, parts, copies + 1, _LANES)


def _is_narrow_table(sizes: list[int], levels: list[Shape], output: int) -> bool:
    """Return whether many short rows share their output, and the inputs before it have no gaps."""
    if len(sizes) != 2 or sizes[1] > _SHORT_RUN or sizes[0] < 128 * _LANES:
        return False
    row_steps, run_steps = levels[0][: output + 1], levels[1][: output + 1]
    return row_steps == (sizes[1],) * output + (0,) and set(run_steps) == {1}


def _split_into_parts(
    sizes: list[int], levels: list[Shape], output: int, part_count: int
) -> tuple[tuple[tuple[Array, Array], ...], int]:
    """Return up to `part_count` parts along the outermost large level, and the number of copies."""
    written = [steps[output] for steps in levels]
    # Parts that would share their output get a copy each, which must be small beside their work.
    capacity = [size if step else size // 128 for size, step in zip(sizes, written, strict=True)]
    capacity[-1] = sizes[-1] // 2048
    level = max(range(len(sizes)), key=lambda index: min(capacity[index], part_count))
    count = max(1, min(capacity[level], part_count))
    output_size = math.prod([size for size, step in zip(sizes, written, strict=True) if step])
    parts = []
    for number in range(count):
        first, last = [sizes[level] * end // count for end in (number, number + 1)]
        starts = [step * first for step in levels[level]]
        starts[output] += 0 if written[level] else number * (output_size + GAP)
        parts.append(_make_part(shapes.replace_axis(sizes, level, last - first), starts))
    return tuple(parts), 1 if written[level] else count


def _make_step_table(levels: list[Shape]) -> Array:
    return np.array(list(zip(*levels, strict=True)), np.uint64)


def _make_part(sizes: Sequence[int], starts: Sequence[int]) -> tuple[Array, Array]:
    return np.array(sizes, np.uint64), np.array(starts, np.uint64)
