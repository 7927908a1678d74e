"""What every loop needs to traverse an `IterationPlan`.

Arrays are flat and offsets unsigned, and a value is loaded before it is selected. That leaves no
branch in a run, so it is vectorized. Each loop ends with the parameters `steps`, `sizes` and
`starts` of one part of the plan.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

ZERO, ONE = np.uint64(0), np.uint64(1)


@register_jitable  # type: ignore[untyped-decorator]
def count_planes(sizes: Any) -> Any:
    """Return the number of planes: the product of all levels but the rows and the run."""
    count = ONE
    for level in range(len(sizes) - 2):
        count *= sizes[level]
    return count


@register_jitable  # type: ignore[untyped-decorator]
def find_offset(plane: Any, sizes: Any, starts: Any, steps: Any, operand: int) -> Any:
    """Return the offset at which `plane` begins in one operand."""
    offset = starts[operand]
    for level in range(len(sizes) - 3, -1, -1):
        offset += plane % sizes[level] * steps[operand, level]
        plane //= sizes[level]
    return offset


@register_jitable  # type: ignore[untyped-decorator]
def find_offsets(plane: Any, sizes: Any, starts: Any, steps: Any) -> Any:
    """Return `find_offset` for each of the three operands that every loop has."""
    first = find_offset(plane, sizes, starts, steps, 0)
    second = find_offset(plane, sizes, starts, steps, 1)
    return first, second, find_offset(plane, sizes, starts, steps, 2)
