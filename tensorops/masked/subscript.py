"""`x[key]` with NumPy's semantics, for keys that hold lists and tensors too."""

import math
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from tensorops import shapes
from tensorops.dtypes import BOOL
from tensorops.errors import DTypeError
from tensorops.kernels import Array
from tensorops.ops import Ops
from tensorops.ops.indices import convert_index, resolve_index
from tensorops.ops.keys import expand_ellipsis

_OP = "indexing"


def index_tensor(ops: Ops[Any], x: Array, key: Any) -> Array:
    """Return `x[key]`. A masked-out integer masks its result out; a masked-out bool is False."""
    raw_key = key if isinstance(key, tuple) else (key,)
    for part in raw_key:
        if type(part) is not slice and type(part) is not int and _is_array(part):
            return _index_by_arrays(ops, x, raw_key)
    return ops.slice(x, key)


def _index_by_arrays(ops: Ops[Any], x: Array, raw_key: tuple[Any, ...]) -> Array:
    expanded_key, expected_sizes = _expand_bool_indices(ops, x, raw_key)
    parts = expand_ellipsis(_OP, tuple(expanded_key), x.ndim)
    sizes = iter(x.shape)
    lengths = [1 if isinstance(part, NoneType) else next(sizes) for part in parts]
    # With an array in the key, an int is an advanced index too, which affects the axis order.
    positions = [position for position, part in enumerate(parts) if not _is_basic(part)]
    for position, expected_size in zip(positions, expected_sizes, strict=True):
        if expected_size not in (None, lengths[position]):
            raise IndexError(
                f"{_OP}: a bool index of size {expected_size} does not match "
                f"an axis of size {lengths[position]}"
            )
    sliced = ops.slice(x, tuple([part if _is_basic(part) else slice(None) for part in parts]))
    indices = {_get_axis_at(parts, position): parts[position] for position in positions}
    advanced = [position for position, part in enumerate(expanded_key) if not _is_basic(part)]
    first = positions[0] if advanced[-1] - advanced[0] == len(advanced) - 1 else 0
    # `index_select` checks a single index itself, if its error would name the original axis.
    flat = indices[first] if list(indices) == [first] else _compute_flat_index(ops, x, indices)
    moved = ops.moveaxis(sliced, positions, range(first, first + len(positions)))
    extent = math.prod([lengths[position] for position in positions])
    shape = (*moved.shape[:first], extent, *moved.shape[first + len(positions) :])
    return ops.index_select(ops.reshape(moved, shape), flat, axis=first)


def _is_array(part: Any) -> bool:
    if _is_basic(part) or isinstance(part, (int, np.generic)):
        return False
    return isinstance(part, (list, tuple)) or hasattr(part, "dtype")


def _is_basic(part: Any) -> bool:
    return isinstance(part, (slice, range, NoneType, EllipsisType))


def _expand_bool_indices(
    ops: Ops[Any], x: Array, key: tuple[Any, ...]
) -> tuple[list[Any], list[Any]]:
    """Return `key` with coordinates for its bool arrays, and the axis size that each must match."""
    parts: list[Any] = []
    expected_sizes: list[int | None] = []
    for part in key:
        if _is_array(part):
            _, (_, item), like = ops._canonicalize_operands(_OP, (x, part))
            if ops._get_common_dtype(_OP, [item]).kind == BOOL:
                flags = ops._to_tensor(_OP, item, like)
                if not flags.ndim:
                    raise DTypeError(
                        f"{_OP}: a 0-d bool is not a valid index; use None to add an axis"
                    )
                parts += ops.nonzero(flags)
                expected_sizes += flags.shape
                continue
        parts.append(part)
        expected_sizes += [] if _is_basic(part) else [None]
    return parts, expected_sizes


def _get_axis_at(parts: list[Any], position: int) -> int:
    """Return the axis that the part of a key at `position` applies to."""
    return len([part for part in parts[:position] if not isinstance(part, NoneType)])


def _compute_flat_index(ops: Ops[Any], x: Array, indices: dict[int, Any]) -> Array:
    """Return the row-major position, within the indexed axes, of the elements at `indices`."""
    flat = None
    for axis, raw_index in indices.items():
        size = x.shape[axis]
        _, (_, item), like = ops._canonicalize_operands(_OP, (x, raw_index))
        index = convert_index(ops, _OP, item, like, axis, size, "raise")
        index = resolve_index(ops._get_kernels(index), _OP, index, axis, size, False)
        if flat is not None:
            shapes.broadcast(_OP, flat.shape, index.shape)
            index = ops.add(ops.multiply(flat, size), index)
        flat = index
    return flat
