"""Reads and writes part of a window of a flat array. In JAX, slicing the window would copy it."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from tensorops import shapes
from tensorops.kernels import Array
from tensorops.kernels.basics import make_indices
from tensorops.kernels.primitives import Slices
from tensorops.ops.accumulation import find_last_writers
from tensorops.shapes import Shape
from tensorops_jax.sharding import get_operand_specs, with_sharding_rule

Grid = tuple[tuple[int, int], ...]
"""The size and the stride of each axis of a selection."""


def locate_key(offset: int, shape: Shape, key: Slices | Array) -> tuple[int, Array | None, Grid]:
    """Return the first position, any index of rows, and the grid of `key` in a window.

    Only the grid is static, so that moving a slice along an axis compiles once.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not isinstance(key, tuple):
        return offset, key, tuple(zip(shape, strides, strict=True))
    pairs = list(zip(key, strides, strict=True))
    grid = [(len(range(p.start, p.stop, p.step)), p.step * stride) for p, stride in pairs]
    return offset + sum([part.start * stride for part, stride in pairs]), None, tuple(grid)


def _compute_positions(k: Any, start: Array, rows: Array | None, grid: Grid) -> Array:
    positions = start
    for axis, (size, stride) in enumerate(grid):
        index = rows if axis == 0 and rows is not None else k.arange(size, None)
        positions = (
            positions + index.reshape(shapes.make_axis_shape(axis, len(grid), index.size)) * stride
        )
    return positions


@partial(jax.jit, static_argnums=(0, 4))
@with_sharding_rule(lambda *_: [])
def read_grid(k: Any, flat: Array, start: Array, rows: Array | None, grid: Grid) -> Array:
    """Return the elements of `flat` that the results of `locate_key` select."""
    positions = _compute_positions(k, start, rows, grid)
    # The gradient of a repeated row is a sum, which must not accumulate in half precision.
    return k.cast(k.upcast_half(flat).at[positions].get(mode="clip"), k.dtype_of(flat))


@with_sharding_rule(get_operand_specs)
def write_grid(
    flat: Array, k: Any, start: Array, rows: Array | None, grid: Grid, value: Array
) -> Array:
    """Return `flat` with `value` in the elements that `read_grid` reads."""
    positions = _compute_positions(k, start, rows, grid)
    if rows is not None:  # duplicates except the last get out-of-range indices, which are dropped
        is_last = find_last_writers(k, rows, 0, grid[0][0]) == make_indices(k, rows, 0)
        positions = jnp.where(
            is_last.reshape(shapes.make_axis_shape(0, len(grid), -1)), positions, flat.size
        )
    return flat.at[positions].set(value, mode="drop", unique_indices=True)
