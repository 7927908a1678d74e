"""The keys of `slice` and `slice_assign`."""

from types import EllipsisType, NoneType
from typing import Any

from tensorops import shapes
from tensorops.kernels.primitives import Key
from tensorops.shapes import Shape, as_int

SliceKey = Any
"""An int, `slice`, `range`, `...` or None, or a tuple of them."""

_BOUND_TYPES = frozenset([int, NoneType])


def normalize_key(op: str, key: SliceKey, shape: Shape) -> tuple[Key, Shape, Shape]:
    """Return `key` with positive steps, the selection's shape, and the axes that `key` reverses.

    PyTorch's compiler specializes a slice's symbolic bounds in a named tuple or an `is` test.
    """
    parts: list[Any] = []
    sizes: list[int] = []
    reversed_axes, axis = [], 0
    for part in expand_ellipsis(op, key, len(shape)):
        if isinstance(part, NoneType):
            parts.append(None)
            sizes.append(1)
            continue
        if isinstance(part, (slice, range)):
            start, count, step = _resolve_slice(op, part, shape[axis])
            if count <= 1:
                start, step = start if count else 0, 1
            elif step < 0:
                reversed_axes.append(len(sizes))
                start, step = start + (count - 1) * step, -step
            parts.append(slice(start, start + (count - 1) * step + 1, step))
            sizes.append(count)
        else:
            index = as_int(op, "each part of a key that is not a slice, range, ... or None", part)
            shapes.check_index(op, index, axis, shape[axis])
            parts.append(index)
        axis += 1
    shapes.check_max_rank(op, len(sizes))
    return tuple(parts), tuple(sizes), tuple(reversed_axes)


def is_simple_key(parts: tuple[Any, ...], shape: Shape) -> bool:
    """Return whether a key is valid, and holds only None, ints, and slices that have no step."""
    axis, rank = 0, len(shape)
    for part in parts:
        if part is None:
            continue
        if axis == rank:
            return False
        if type(part) is slice:
            start, stop = part.start, part.stop
            if not (
                part.step is None and type(start) in _BOUND_TYPES and type(stop) in _BOUND_TYPES
            ):
                return False
            if (start or 0) < -(2**60) or (stop or 0) < -(2**60):  # PyTorch would warn
                return False
        elif type(part) is not int or not -shape[axis] <= part < shape[axis]:
            return False
        axis += 1
    return len(parts) + rank <= shapes.MAX_RANK


def expand_ellipsis(op: str, key: SliceKey, ndim: int) -> list[Any]:
    """Return the parts of `key` with a full slice for each axis that it omits."""
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [position for position, part in enumerate(parts) if isinstance(part, EllipsisType)]
    used = len([part for part in parts if not isinstance(part, NoneType)]) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError(f"{op}: key must contain at most one '...', got {len(ellipses)}")
    if used > ndim:
        raise IndexError(f"{op}: too many indices, {used} for {ndim} axes")
    position = ellipses[0] if ellipses else len(parts)
    return parts[:position] + [slice(None)] * (ndim - used) + parts[position + 1 :]


def _resolve_slice(op: str, part: slice | range, size: int) -> tuple[int, int, int]:
    """Return the first index, the number of indices and the step."""
    if isinstance(part, range):
        clipped = _clip_range(op, part, size)
        return clipped.start, len(clipped), clipped.step
    step = 1 if part.step is None else as_int(op, "slice step", part.step)
    if step == 0:
        raise ValueError(f"{op}: slice step must be nonzero, got step=0")
    # `slice.indices` would specialize a size that a compiler keeps symbolic.
    first, last = (0, size) if step > 0 else (size - 1, -1)
    start = first if part.start is None else _clip_bound(op, part.start, size, step)
    stop = last if part.stop is None else _clip_bound(op, part.stop, size, step)
    return start, max(0, -((start - stop) // step)), step


def _clip_bound(op: str, value: Any, size: int, step: int) -> int:
    bound, lowest = as_int(op, "slice bound", value), 0 if step > 0 else -1
    return max(bound + size, lowest) if bound < 0 else min(bound, size + lowest)


def _clip_range(op: str, positions: range, size: int) -> range:
    if positions.step < 0:
        return _clip_range(op, positions[::-1], size)[::-1]
    start, step = positions.start, positions.step
    if positions and start < 0:
        if positions[-1] >= 0:
            raise IndexError(
                f"{op}: {positions} mixes negative and non-negative indices; use a slice"
            )
        start += size
        positions = range(start, positions.stop + size, step)
    return positions[max(0, -(start // step)) : max(0, -((start - size) // step))]
