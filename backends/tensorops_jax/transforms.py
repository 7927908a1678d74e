"""JAX's gradients, compiler and value checks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from tensorops.kernels import Array
from tensorops_jax.arrays import JaxArrays, Tracer
from tensorops_jax.compilation import compile_function
from tensorops_jax.failure import emit_failure


def _find_invalid_value(values: Array, ok: Array) -> Array:
    return jnp.min(jnp.where(ok, jnp.max(values), values))


class JaxTransforms(JaxArrays):
    """Kernels that interact with tracing."""

    def tracks_gradient(self, x: Array) -> bool:
        # Whatever is traced now may be differentiated later.
        return isinstance(x, Tracer) and jnp.issubdtype(x.dtype, jnp.inexact)

    def get_trace_state(self) -> Any:
        return super().get_trace_state(), get_opaque_trace_state()

    def stop_gradient(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x) if isinstance(x, Tracer) else x

    def require(
        self,
        values: Array,
        ok: Array,
        error: type[Exception],
        summary: str,
        detail: Callable[[Any], str] | None = None,
    ) -> Array:
        if ok.size == 0:
            return values

        def fail(invalid_value: Any) -> Any:
            raise error(summary if detail is None else f"{summary}: {detail(invalid_value.item())}")

        if self.is_concrete(ok) and (detail is None or self.is_concrete(values)):
            if ok.all():
                return values
            if detail is not None and not getattr(values, "is_fully_addressable", True):
                fail(_find_invalid_value(values, ok))  # other processes hold some of the values
            return super().require(values, ok, error, summary, detail)

        # Mapped, a `cond` would run both branches, so the whole batch is checked at once.
        @jax.custom_batching.custom_vmap
        def check_batch(reported: Array, is_ok: Array) -> Array:
            return check(reported, is_ok)

        def check(reported: Array, is_ok: Array) -> Array:
            def report() -> Array:
                return emit_failure(fail, _find_invalid_value(reported, is_ok), summary)

            return jax.lax.cond(jnp.all(is_ok), lambda: jnp.asarray(True), report)

        @check_batch.def_vmap
        def _(size: int, mapped: list[bool], reported: Array, is_ok: Array) -> tuple[Array, bool]:
            reported, is_ok = jnp.broadcast_arrays(reported, is_ok)
            if self.is_concrete(reported) and self.is_concrete(is_ok):
                self.require(reported, is_ok, error, summary, detail)
                return jnp.asarray(True), False  # an eager `cond` compiles on every call
            return check_batch(reported, is_ok), False

        reported = ok if detail is None else self.stop_gradient(values)
        return jnp.where(check_batch(reported, ok), values, np.zeros((), values.dtype))

    def replace_if(
        self, condition: Array, compute: Callable[..., Array], default: Array, *operands: Array
    ) -> Array:
        if not self.is_concrete(condition):
            return jax.lax.cond(condition, lambda: compute(*operands), lambda: default)
        # An eager `cond` compiles on every call, and reading `condition` stalls an accelerator.
        concrete = condition.to_concrete_value() if isinstance(condition, Tracer) else condition
        is_on_host = next(iter(concrete.devices())).platform == "cpu"
        return default if is_on_host and not concrete else compute(*operands)

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return compile_function(function)

    def clear_caches(self) -> None:
        jax.clear_caches()

    def value_and_grad(
        self, function: Callable[[list[Array]], tuple[Array, list[Array]]], inputs: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        gradients, extra = jax.grad(function, has_aux=True)(inputs)
        return extra, gradients

    def vmap(
        self, function: Callable[[list[Array]], list[Array]], inputs: list[Array]
    ) -> list[Array]:
        return jax.vmap(function)(inputs)
