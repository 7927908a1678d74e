"""Reading and writing JAX arrays by index."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorops import registry, shapes
from tensorops.kernels import Array
from tensorops.kernels.basics import make_indices
from tensorops.kernels.primitives import Slices
from tensorops.ops.accumulation import add_in_double, find_last_writers, is_safe_to_add
from tensorops.ops.indices import resolve_index
from tensorops_jax.arrays import JaxArrays, Tracer
from tensorops_jax.sharding import Spec, get_explicit_spec, get_operand_specs, with_sharding_rule


class DonatingUpdate:
    """A compiled function whose first argument may be donated."""

    def __init__(self, function: Callable[..., Array], *static: int) -> None:
        self._copying = jax.jit(function, static_argnums=static)
        self._donating = jax.jit(function, static_argnums=static, donate_argnums=0)

    def __call__(self, donate: bool, x: Array, *others: Any) -> Array:
        for other in others:
            donate = donate and other is not x and not isinstance(other, Tracer)
        reuse = donate and not isinstance(x, Tracer)
        return (self._donating if reuse else self._copying)(x, *others)


@with_sharding_rule(get_operand_specs)
def _write_block(x: Array, value: Array, starts: Array, shape: shapes.Shape) -> Array:
    return jax.lax.dynamic_update_slice(x, jnp.broadcast_to(value, shape), list(starts))


@with_sharding_rule(get_operand_specs)
def _write_strided(x: Array, value: Array, key: tuple[tuple[int, int, int], ...]) -> Array:
    return x.at[tuple(slice(*part) for part in key)].set(value)


@with_sharding_rule(get_operand_specs)
def _scatter(x: Array, index: Array, values: Array, k: Any, axis: int, reduce: str) -> Array:
    if index.ndim != x.ndim:  # the index selects whole slices
        index = index.reshape(shapes.make_axis_shape(axis, x.ndim, index.size))
    count = index.shape[axis]
    values = k.broadcast_to(values, shapes.replace_axis(x.shape, axis, count))
    if values.size == 0 or x.size == 0:
        return x
    if reduce == "set":  # duplicates except the last get out-of-range indices, which are dropped
        is_last = find_last_writers(k, index, axis, x.shape[axis]) == make_indices(k, index, axis)
        index = jnp.where(is_last, index, x.shape[axis] + make_indices(k, index, axis))
    return _scatter_reduce(x, index, values, axis, reduce)


def _scatter_reduce(x: Array, index: Array, values: Array, axis: int, reduce: str) -> Array:
    varying = [i for i in range(x.ndim) if i != axis and index.shape[i] != 1]
    if varying:  # mapped over, an axis can stay sharded
        mapped_axis = varying[0]
        scatter_slice = partial(_scatter_reduce, axis=axis - (mapped_axis < axis), reduce=reduce)
        return jax.vmap(scatter_slice, mapped_axis, mapped_axis)(x, index, values)
    selection = x.at[(*[slice(None)] * axis, index.reshape(-1))]
    update = getattr(selection, "multiply" if reduce == "mul" else reduce)
    return update(values, mode="drop", unique_indices=reduce == "set")


def _get_gather_specs(k: Any, x: Array, index: Array, *, axis: int) -> list[Spec]:
    spec = get_explicit_spec(x)
    return [get_explicit_spec(index), (*spec[:axis], None, *spec[axis + 1 :])]


def _get_take_specs(k: Any, x: Array, index: Array, *, axis: int) -> list[Spec]:
    spec = get_explicit_spec(x)
    return [(*spec[:axis], *get_explicit_spec(index), *spec[axis + 1 :])]


@jax.jit
def _compute_bounds(index: Array) -> Array:
    return jnp.stack([jnp.min(index), jnp.max(index)])


def _is_on_host(x: Array) -> bool:
    return [device.platform for device in x.sharding.device_set] == ["cpu"]


def _are_all_below(index: np.ndarray[Any, Any], size: int) -> bool:
    """Return whether no index is negative or too large, much faster than XLA would."""
    return int(index.view(f"u{index.itemsize}").max()) < size


_clip_index = jax.jit(resolve_index.default, static_argnums=(0, 1, 3, 4, 5))
_WRITE_BLOCK = DonatingUpdate(_write_block, 3)
_WRITE_STRIDED = DonatingUpdate(_write_strided, 2)
_SCATTER = DonatingUpdate(_scatter, 3, 4, 5)
_ADD_IN_DOUBLE = DonatingUpdate(
    lambda x, index, values, k, op, axis: add_in_double.default(
        k, op, x, index, values, axis, False
    ),
    *(3, 4, 5),
)


class JaxIndexing(JaxArrays):
    """Indices are checked first, since JAX itself never raises for an out-of-range index."""

    def resolve_index(self, op: str, index: Array, axis: int, size: int, clip: bool) -> Array:
        if size and index.size and not isinstance(index, Tracer):
            if clip:
                return _clip_index(self, op, index, axis, size, True)
            if _is_on_host(index) and _are_all_below(np.asarray(index), size):
                return index
            bounds = _compute_bounds(index)
            if not isinstance(bounds, Tracer):
                lowest, highest = np.asarray(bounds).tolist()
                if -size <= lowest and highest < size:
                    return index if lowest >= 0 else _clip_index(self, op, index, axis, size, True)
        return NotImplemented

    @with_sharding_rule(_get_gather_specs)
    def take_along_axis(self, x: Array, index: Array, *, axis: int) -> Array:
        return jnp.take_along_axis(x, index, axis, mode="promise_in_bounds")

    @with_sharding_rule(_get_take_specs)
    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        taken, device = jnp.take(x, index, axis, mode="clip"), self.device_of(x)
        # JAX makes an empty result on its default device.
        return self.to_device(taken, device) if device and 0 in taken.shape else taken

    def index_select(self, x: Array, index: Array, axis: int) -> Array:
        return self.take(x, index, axis=axis)

    def slice_assign(self, x: Array, key: Slices, value: Array, donate: bool) -> Array:
        if isinstance(value, Tracer):  # the kernel sums a half-precision gradient in float32
            counts = [(part.stop - part.start + part.step - 1) // part.step for part in key]
            value = self.broadcast_to(value, tuple(counts))
        if any([part.step != 1 for part in key]):
            bounds = tuple((part.start, part.stop, part.step) for part in key)
            return _WRITE_STRIDED(donate, x, value, bounds)
        # The start indices are traced, so that writing row after row compiles once.
        starts = np.array([part.start for part in key], self.index_dtype.name)
        return _WRITE_BLOCK(
            donate, x, value, starts, tuple([part.stop - part.start for part in key])
        )

    def scatter(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        return _SCATTER(donate, x, index, values, self, axis, reduce)

    def is_safe_to_add(self, x: Array, index: Array, values: Array, axis: int) -> bool:
        operands = x, index, values
        if any(isinstance(one, Tracer) or not _is_on_host(one) for one in operands):
            return NotImplemented
        # NumPy reads the same memory, and compiles nothing.
        target, positions, terms = map(np.asarray, operands)
        return is_safe_to_add(registry.load("numpy"), target, positions, terms, axis)

    def add_in_double(
        self, op: str, x: Array, index: Array, values: Array, axis: int, donate: bool
    ) -> Array:
        return _ADD_IN_DOUBLE(donate, x, index, values, self, op, axis)

    select_assign = scatter  # which reshapes the index inside its one program
