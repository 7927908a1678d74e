"""Masked reductions in the form that XLA compiles well for a CPU.

There a reduction of one operand first materializes that operand. A reduction of two, here a
value and a count, is fused with the code that computes them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorops import shapes
from tensorops.dtypes import DTYPES, FLOAT
from tensorops.kernels import Array
from tensorops.kernels.primitives import BLOCK
from tensorops.ops.masked_reduction import reduce_where
from tensorops.ops.moments import is_well_conditioned
from tensorops.shapes import Shape
from tensorops_jax.arrays import JaxArrays

MIN_FUSED_SIZE = 1 << 17
_OUTER_BLOCK_SIZE = 16
"""The block size along an axis that is not the last: XLA unrolls and vectorizes this many steps."""

_FINAL_REDUCTIONS: dict[Any, Any] = {
    jax.lax.add: jnp.sum,
    jax.lax.max: jnp.max,
    jax.lax.min: jnp.min,
}


class JaxMaskedKernels(JaxArrays):
    """Masked reductions."""

    def reduce_where(
        self, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
    ) -> tuple[Array, Array]:
        def reduce_portably(x: Array, valid: Array) -> tuple[Array, Array]:
            return reduce_where.default(self, op, x, valid, axis, keepdims, correction)

        is_large = isinstance(x.size, int) and MIN_FUSED_SIZE <= x.size < 2**31
        if not (is_large and is_on_one_cpu(x) and self.dtype_of(x).kind == FLOAT):
            return NotImplemented

        @jax.custom_jvp
        def reduce_fused(x: Array, valid: Array) -> tuple[Array, Array]:
            full = jnp.broadcast_to(valid, x.shape)
            if op[-3:] in ("min", "max"):
                result, result_valid = _reduce_extremum(
                    op, x, full, axis, self.native[self.index_dtype.name]
                )
            else:
                result, result_valid, is_accurate = _reduce_moment(op, x, full, axis, correction)
                fast = result
                result = jax.lax.cond(
                    jnp.all(is_accurate),
                    lambda: fast,
                    lambda: reduce_where.default(self, op, x, valid, axis, True, correction)[0],
                )
            result_valid = result_valid[tuple(slice(size) for size in valid.shape)]
            return tuple(
                y.reshape(shapes.get_reduced_shape(y.shape, axis, keepdims))
                for y in (result, result_valid)
            )

        @reduce_fused.defjvp
        def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
            return jax.jvp(
                functools.partial(reduce_portably, valid=primals[1]), primals[:1], tangents[:1]
            )

        return reduce_fused(x, valid)


def is_on_one_cpu(x: Array) -> bool:
    """Return whether `x` is computed on a CPU, unsharded."""
    return jax.default_backend() == "cpu" and bool(jax.typeof(x).sharding.mesh.empty)


def toggle_sortable_bits(bits: Array) -> Array:
    """Return the bits of floats as integers that sort like the floats, or the inverse."""
    limits = np.iinfo(bits.dtype)
    return bits ^ (bits >> (limits.bits - 1) & limits.max)


def _reduce_with_count(
    combine: Callable[[Array, Array], Array],
    compute_term: Callable[[Array, int], Array],
    identity: Array,
    x: Array,
    valid: Array,
    axes: Shape,
) -> tuple[Array, Array]:
    """Return the valid terms combined, and their count, keeping the axes.

    `compute_term` gets a slice of `x` and its offset: XLA would materialize unsliced terms.
    """
    axis = max(axes, key=lambda i: (x.shape[i] >= _OUTER_BLOCK_SIZE, i))
    length, block = x.shape[axis], BLOCK if axis == x.ndim - 1 else _OUTER_BLOCK_SIZE
    blocked_length = length - length % block

    def reduce_range(first: int, last: int) -> tuple[Array, Array]:
        size = min(block, last - first)
        shape = shapes.replace_axis(x.shape, axis, (last - first) // size, size)
        values, flags = [jax.lax.slice_in_dim(y, first, last, 1, axis) for y in (x, valid)]
        terms = jnp.where(flags, compute_term(values, first), identity)
        partial, count = jax.lax.reduce(
            (terms.reshape(shape), flags.astype(np.int32).reshape(shape)),
            (identity, np.int32(0)),
            lambda a, b: (combine(a[0], b[0]), a[1] + b[1]),
            (axis + 1,),
        )
        return _FINAL_REDUCTIONS[combine](partial, axes, keepdims=True), jnp.sum(
            count, axes, keepdims=True
        )

    if blocked_length in (0, length):
        return reduce_range(0, length)
    (head, head_count), (tail, tail_count) = (
        reduce_range(0, blocked_length),
        reduce_range(blocked_length, length),
    )
    return combine(head, tail), head_count + tail_count


def _reduce_moment(
    op: str, x: Array, valid: Array, axes: Shape, correction: float
) -> tuple[Array, ...]:
    """Return the result, where it is valid, and where it is accurate."""
    zero = np.zeros((), x.dtype)
    total, count = _reduce_with_count(jax.lax.add, lambda x, _: x, zero, x, valid, axes)
    mean = total / jnp.maximum(count, 1).astype(x.dtype)
    if op in ("sum", "mean"):
        return total if op == "sum" else mean, count > 0, jnp.isfinite(total)
    squares, count = _reduce_with_count(
        jax.lax.add, lambda x, _: jnp.square(x - mean), zero, x, valid, axes
    )
    result_valid = count > max(correction, 0)
    variance = jnp.where(result_valid, squares / (count.astype(x.dtype) - correction), 0)
    dtype, term_count = DTYPES[x.dtype.name], count.astype(x.dtype)
    is_accurate = is_well_conditioned(mean * mean, variance, dtype, term_count) | (count <= 1)
    return (
        variance if op == "var" else jnp.sqrt(variance),
        result_valid,
        is_accurate | ~result_valid,
    )


def _reduce_extremum(
    op: str, x: Array, valid: Array, axes: Shape, index: Any
) -> tuple[Array, Array]:
    # A maximum of integers is vectorized and one of floats is not, so floats become keys.
    limits, flip = np.iinfo(f"int{8 * x.itemsize}"), 0 if op.endswith("max") else -1

    def compute_key(x: Array, _: int) -> Array:
        return jnp.where(
            jnp.isnan(x), limits.max, toggle_sortable_bits(x.view(limits.dtype)) ^ flip
        )

    best, count = _reduce_with_count(
        jax.lax.max, compute_key, np.array(limits.min, limits.dtype), x, valid, axes
    )
    extreme, last = toggle_sortable_bits(best ^ flip).view(x.dtype), np.int32(x.shape[axes[0]] - 1)
    if not op.startswith("arg"):
        return extreme, count > 0

    def compute_index(x: Array, offset: int) -> Array:
        indices = jax.lax.broadcasted_iota(np.int32, x.shape, axes[0]) + offset
        return jnp.where((x == extreme) | jnp.isnan(x), indices, last)

    first, count = _reduce_with_count(jax.lax.min, compute_index, last, x, valid, axes)
    return first.astype(index), count > 0
