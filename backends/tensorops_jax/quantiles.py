"""Quantiles by bisection: on a CPU, one counting pass per bit is much faster than XLA's sort."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tensorops.kernels import Array
from tensorops.ops.quantiles import compute_ranks, lerp, quantiles_where
from tensorops.ops.summation import count_where
from tensorops_jax.arrays import JaxArrays
from tensorops_jax.masked_kernels import is_on_one_cpu, toggle_sortable_bits

_MIN_ROW_LENGTH = 1024
_MAX_LEVEL_COUNT = 5


class JaxQuantiles(JaxArrays):
    """Quantiles, plain and masked."""

    def quantiles(self, x: Array, levels: Sequence[float]) -> Array:
        if not _is_worth_bisecting(x, levels):
            return NotImplemented
        return quantiles_where(self, x, jnp.ones((1,) * x.ndim, bool), levels)

    def quantiles_where(self, x: Array, valid: Array, levels: Sequence[float]) -> Array:
        portable = functools.partial(quantiles_where.default, self, levels=levels)
        if not _is_worth_bisecting(x, levels):
            return NotImplemented

        @jax.custom_jvp
        def bisect(x: Array, valid: Array) -> Array:
            max_key = np.iinfo(f"int{8 * x.itemsize}").max
            is_nan = jnp.isnan(x)
            keys = jnp.where(
                valid & ~is_nan, toggle_sortable_bits(x.view(f"int{8 * x.itemsize}")), max_key
            )
            count = count_where(self, valid, x.shape, (x.ndim - 1,), True)
            below, above, weight = compute_ranks(self, jnp.maximum(count, 1), levels)
            ranks = jnp.moveaxis(below, -1, 0), jnp.moveaxis(above, -1, 0)
            neighbors = jax.lax.map(lambda pair: _find_neighbors(keys, *pair), ranks)
            low, high = [
                toggle_sortable_bits(jnp.moveaxis(y, 0, -1)).view(x.dtype) for y in neighbors
            ]
            has_nan = jnp.any(valid & is_nan, -1, keepdims=True)
            return jnp.where(has_nan, jnp.nan, lerp(self, low, high, weight))

        @bisect.defjvp
        def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
            return jax.jvp(lambda x: portable(x, primals[1]), primals[:1], tangents[:1])

        return bisect(x, valid)


def _is_worth_bisecting(x: Array, levels: Sequence[float]) -> bool:
    is_long = isinstance(x.size, int) and _MIN_ROW_LENGTH <= x.shape[-1] < 2**31
    return is_long and len(levels) * x.itemsize <= _MAX_LEVEL_COUNT * 4 and is_on_one_cpu(x)


def _find_neighbors(keys: Array, below: Array, above: Array) -> tuple[Array, Array]:
    """Return each row's keys of rank `below` and of rank `above`, which is the same or the next."""
    limits = np.iinfo(keys.dtype)

    def step(bit_count: Array, low: Array) -> Array:
        bit = (limits.bits - 1 - bit_count).astype(keys.dtype)
        candidate = low + (jnp.ones_like(low) << bit)  # the first step wraps to 0
        return jnp.where(
            jnp.sum(keys < candidate[..., None], -1, np.int32) <= below, candidate, low
        )

    low = jax.lax.fori_loop(0, limits.bits, step, jnp.full_like(keys[..., 0], limits.min))
    is_larger = keys > low[..., None]
    next_key = jnp.min(jnp.where(is_larger, keys, limits.max), -1)
    return low, jnp.where(jnp.sum(~is_larger, -1, np.int32) > above, low, next_key)
