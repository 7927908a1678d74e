"""Results that are sharded like their operands, on meshes with automatic or explicit axes.

With explicit axes JAX raises for any op whose result could be sharded in several ways. Such a
kernel runs with automatic axes instead, and a rule derives its result's spec from the operands'.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from tensorops.kernels import Array
from tensorops.shapes import Shape
from tensorops_jax import packing

Spec = tuple[Any, ...]
"""For each axis of an array, the axes of the mesh over which it is sharded, or None."""

Rule = Callable[..., Sequence[Spec]]
"""Given a kernel's arguments, the candidate specs of its result, in order of preference."""


def is_sharded(x: Array) -> bool:
    """Return whether `x` may be on several devices, which is unknown for a tracer."""
    if isinstance(x, jax.core.Tracer):
        return jax.device_count() > 1
    return bool(x.sharding.num_devices > 1)


def get_explicit_spec(x: Array) -> Spec:
    """Return the sharding spec in the type of `x`, with one entry per axis."""
    return _pad_spec(jax.typeof(x).sharding.spec, x.ndim)


def _pad_spec(spec: Any, ndim: int) -> Spec:
    return (*spec.partitions, *[None] * (ndim - len(spec)))


def _resolve_spec(candidates: Sequence[Spec], shape: Shape, mesh: Any) -> PartitionSpec:
    """Accept each entry of `candidates` that divides its axis evenly, over unused mesh axes."""
    resolved: list[Any] = [None] * len(shape)
    used_names: set[str] = set()
    for candidate in candidates:
        for axis, (entry, size) in enumerate(zip(candidate, shape, strict=False)):
            names = entry if isinstance(entry, tuple) else (entry,)
            is_free = entry and resolved[axis] is None and used_names.isdisjoint(names)
            if is_free and size > 1 and size % math.prod(mesh.shape[name] for name in names) == 0:
                resolved[axis] = entry
                used_names.update(names)
    return PartitionSpec(*resolved)


def put_on_device(x: Array, device: Any) -> Array:
    """Return `x` on a device or sharding. Axes of size 1, as in a compact mask, are replicated."""
    if isinstance(device, NamedSharding) and 1 in x.shape:
        pairs = zip(x.shape, device.spec.partitions, strict=False)
        partitions = [None if size == 1 else partition for size, partition in pairs]
        device = device.update(spec=device.spec.update(partitions=partitions))
    return jax.device_put(x, device)


def drop_reduced(x: Array) -> Array:
    """Return `x` with the `reduced` axes of its spec as replicated ones: few JAX ops take them."""
    sharding = jax.typeof(x).sharding
    if not sharding.spec.reduced:
        return x
    spec = sharding.spec.update(reduced=frozenset())
    return jax.sharding.reshard(x, getattr(x, "sharding", sharding).update(spec=spec))


def match_mask_layout(x: Array, like: Array) -> Array:
    """Return `x`, which has the rank of `like` and broadcasts to it, on the same devices."""
    if not any(isinstance(array, jax.core.Tracer) for array in (x, like)):
        return (
            put_on_device(x, like.sharding) if like.committed and x.sharding != like.sharding else x
        )
    if not is_sharded(like):
        return x
    if any(get_explicit_spec(like)):
        mesh = jax.typeof(like).sharding.mesh
        spec = _resolve_spec([get_explicit_spec(like)], x.shape, mesh)
        x = jax.sharding.reshard(x, NamedSharding(mesh, spec))
    if x.shape != like.shape:
        return x
    # Automatic shardings propagate along data flow, so `x` gets a false dependency on `like`.
    never, unused = jax.lax.optimization_barrier((jnp.zeros((), bool), jnp.zeros((), x.dtype)))
    return jnp.where(never & (jax.lax.stop_gradient(like) == 0), unused, x)


def get_operand_specs(*args: Any, **options: Any) -> list[Spec]:
    """The rule for a result whose axes correspond to those of its operands."""
    arrays = [x for x in jax.tree.leaves(args) if isinstance(x, jax.Array)]
    return [get_explicit_spec(x) for x in arrays if x.ndim == arrays[0].ndim]


def with_sharding_rule(rule: Rule) -> Callable[[Callable[..., Array]], Any]:
    """Decorate a kernel, whose other arguments are hashable, so that it takes explicit axes."""

    def decorate(function: Callable[..., Array]) -> Any:
        @functools.wraps(function)
        def kernel(*args: Any, **options: Any) -> Array:
            if _find_explicit_mesh(args) is None:
                return function(*args, **options)
            return _run_with_auto_axes(function, rule, *packing.split((args, options)))

        return kernel

    return decorate


def _find_explicit_mesh(operands: Sequence[Any]) -> Any:
    """Return the mesh of an operand, if it has explicit axes."""
    for x in operands:
        for array in x if type(x) in (list, tuple) else (x,):
            if isinstance(array, jax.Array) and jax.typeof(array).sharding.mesh.explicit_axes:
                return jax.typeof(array).sharding.mesh
    return None


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_with_auto_axes(
    function: Callable[..., Array], rule: Rule, layout: packing.Layout, arrays: list[Array]
) -> Array:
    def run(*operands: Array) -> Array:
        args, options = layout.unflatten(list(operands))
        return function(*args, **options)

    args, options = layout.unflatten(arrays)
    mesh = _find_explicit_mesh(arrays)
    automatic = jax.sharding.auto_axes(run, axes=mesh.explicit_axes)
    with jax.sharding.use_abstract_mesh(mesh):
        shape = jax.eval_shape(lambda: automatic(*arrays, out_sharding=PartitionSpec())).shape
        return automatic(*arrays, out_sharding=_resolve_spec(rule(*args, **options), shape, mesh))
