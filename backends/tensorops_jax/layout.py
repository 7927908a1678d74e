"""Rearranging JAX arrays, with the sharding that each result keeps."""

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tensorops.kernels import Array, Primitives
from tensorops.kernels.primitives import Key, Slices
from tensorops.shapes import Shape
from tensorops_jax.arrays import JaxArrays
from tensorops_jax.sharding import Spec, get_explicit_spec, get_operand_specs, with_sharding_rule
from tensorops_jax.windows import locate_key, read_grid, write_grid


def _get_reshape_specs(x: Array, shape: Shape) -> list[Spec]:
    """Move each axis's sharding to the new axis whose leading axes have the same total size."""
    entries = {
        math.prod(x.shape[:axis]): entry for axis, entry in enumerate(get_explicit_spec(x)) if entry
    }
    return [tuple(entries.get(math.prod(shape[:axis])) for axis in range(len(shape)))]


def _get_slice_specs(x: Array, key: tuple[Any, ...]) -> list[Spec]:
    entries = iter(get_explicit_spec(x))
    pairs = [(part, None if part is None else next(entries)) for part in key]
    return [tuple(entry for part, entry in pairs if not isinstance(part, int))]


@with_sharding_rule(_get_reshape_specs)
@functools.partial(jax.jit, static_argnums=1, inline=True)  # JAX's fastest dispatch path
def _reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


@with_sharding_rule(_get_slice_specs)
def _slice(x: Array, key: tuple[Any, ...]) -> Array:
    return x[tuple(slice(*part) if type(part) is tuple else part for part in key)]


_concat = with_sharding_rule(get_operand_specs)(jnp.concat)
_repeat = with_sharding_rule(get_operand_specs)(jnp.repeat)
_tile = with_sharding_rule(get_operand_specs)(jnp.tile)
_write_grid = jax.jit(write_grid, static_argnums=(1, 4))
_write_grid_in_place = jax.jit(write_grid, static_argnums=(1, 4), donate_argnums=0)


class JaxLayout(JaxArrays):
    """Kernels that move values."""

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x if x.shape == shape else _reshape(x, shape)

    def slice(self, x: Array, key: Key) -> Array:
        bounds = [(p.start, p.stop, p.step) if type(p) is builtins.slice else p for p in key]
        return _slice(x, tuple(bounds))

    def read_window(self, flat: Array, offset: int, shape: Shape, key: Slices | Array) -> Array:
        return read_grid(self, flat, *locate_key(offset, shape, key))

    def write_window(
        self, flat: Array, offset: int, shape: Shape, key: Slices | Array, value: Array
    ) -> Array:
        is_traced = any([isinstance(x, jax.core.Tracer) for x in (flat, key, value)])
        write = _write_grid if is_traced else _write_grid_in_place
        return write(flat, self, *locate_key(offset, shape, key), value)

    def _replicate(self, kernel: Callable[..., Array], x: Array, *args: Any) -> Array:
        """Call a `kernel` that copies elements, such that its gradient accumulates in float32."""
        if self.tracks_gradient(x) and self.dtype_of(x).is_half:
            return self.cast(kernel(self.upcast_half(x), *args), self.dtype_of(x))
        return kernel(x, *args)

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        return x if x.shape == shape else self._replicate(super().broadcast_to, x, shape)

    def repeat(self, x: Array, repeats: Any, *, axis: int) -> Array:
        return self._replicate(
            _repeat if isinstance(repeats, int) else jnp.repeat, x, repeats, axis
        )

    def tile(self, x: Array, times: Shape) -> Array:
        return self._replicate(_tile, x, times)

    def concat(self, arrays: Sequence[Array], *, axis: int) -> Array:
        # `jnp.concat` returns a single operand itself.
        return self.copy(arrays[0]) if len(arrays) == 1 else _concat(arrays, axis=axis)

    flip = staticmethod(with_sharding_rule(get_operand_specs)(jnp.flip))
    roll = staticmethod(with_sharding_rule(get_operand_specs)(jnp.roll))
    argsort = staticmethod(with_sharding_rule(get_operand_specs)(jnp.argsort))
    sort = with_sharding_rule(get_operand_specs)(Primitives.sort)
    cumprod = with_sharding_rule(get_operand_specs)(Primitives.cumprod)
    searchsorted = staticmethod(
        with_sharding_rule(lambda _, x, side: get_operand_specs(x))(jnp.searchsorted)
    )
