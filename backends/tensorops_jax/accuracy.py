"""Checked fast paths and double precision, in forms that JAX can compile and differentiate."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp

from tensorops.kernels import Array
from tensorops_jax.arrays import JaxArrays
from tensorops_jax.masked_kernels import MIN_FUSED_SIZE, is_on_one_cpu


@jax.custom_jvp
def _replace_value(x: Array, value: Array) -> Array:
    return value


_replace_value.defjvp(lambda primals, tangents: (_replace_value(*primals), tangents[0]))


class JaxAccuracy(JaxArrays):
    """The kernels that call these are compiled, so XLA removes what only a gradient needs."""

    def enable_64_bits(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = jax.enable_x64(True)
        return context

    def replace_value(self, x: Array, value: Array) -> Array:
        return _replace_value(x, value)

    def try_fast_path(
        self, fast: Callable[..., tuple[Array, Array]], stable: Callable[..., Array], *operands: Any
    ) -> Array:
        # A branch costs compile time, and on an accelerator or a mesh a synchronization.
        arrays = [x for x in operands if isinstance(x, jax.Array)]
        is_large = any(isinstance(x.size, int) and x.size >= MIN_FUSED_SIZE for x in arrays)
        if not (is_large and all(map(is_on_one_cpu, arrays))):
            return stable(*operands)

        @jax.custom_jvp
        def compute(*operands: Any) -> Array:
            result, is_accurate = fast(*operands)
            return jax.lax.cond(
                jnp.all(is_accurate),
                lambda: result,
                lambda: jnp.where(is_accurate, result, stable(*operands)),
            )

        compute.defjvp(lambda primals, tangents: jax.jvp(stable, primals, tangents))
        return compute(*operands)
