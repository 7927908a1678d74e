"""JAX's random numbers.

The portable generator fuses into one loop. On a CPU, JAX's own Threefry primitive is slower.
"""

from functools import lru_cache
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from tensorops.kernels import Array
from tensorops.ops.distributions import run_sampler
from tensorops.shapes import Shape
from tensorops_jax.arrays import JaxArrays


@lru_cache(maxsize=16)
def _compile_sharded_sampler(sharding: NamedSharding) -> Any:
    return jax.jit(run_sampler.default, static_argnums=(0, 1, 3, 4, 5), out_shardings=sharding)


class JaxRandom(JaxArrays):
    """Sharded results, of which each device generates only its own shard."""

    def run_sampler(
        self, sampler: str, key: Array, shape: Shape, device: Any, options: tuple[Any, ...]
    ) -> Array:
        if not isinstance(device, jax.sharding.Sharding):
            return NotImplemented
        if not isinstance(device, NamedSharding) or 1 in shape:
            return self.to_device(run_sampler(self, sampler, key, shape, None, options), device)
        key = jax.device_put(key, device.update(spec=PartitionSpec()))
        return _compile_sharded_sampler(device)(self, sampler, key, shape, None, options)
