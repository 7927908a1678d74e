"""JAX's arithmetic, where it departs from the contract or is better compiled as a whole."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorops.dtypes import FLOAT, INT, Scalar
from tensorops.kernels import Array, Primitives, run_kernel
from tensorops.kernels.accuracy import avoid_overflow, detach_unselected
from tensorops.ops.arithmetic import check_exponent
from tensorops.ops.summation import cast_to_accumulator
from tensorops.shapes import Shape
from tensorops_jax import interop, labeled, modules  # noqa: F401  They register pytrees.
from tensorops_jax.accuracy import JaxAccuracy
from tensorops_jax.control_flow import JaxControlFlow
from tensorops_jax.convolution import JaxConvolution
from tensorops_jax.fusion import compile_decompositions
from tensorops_jax.indexing import DonatingUpdate, JaxIndexing
from tensorops_jax.layout import JaxLayout
from tensorops_jax.masked_kernels import JaxMaskedKernels, is_on_one_cpu
from tensorops_jax.models import JaxModels
from tensorops_jax.quantiles import JaxQuantiles
from tensorops_jax.random import JaxRandom
from tensorops_jax.sharding import Spec, get_explicit_spec, get_operand_specs, with_sharding_rule
from tensorops_jax.transforms import JaxTransforms

_APPLY = DonatingUpdate(lambda x, k, op, *others: run_kernel(k, op, x, *others), 1, 2)


def _get_matmul_specs(k: Any, a: Array, b: Array) -> list[Spec]:
    """Shard a product like the batch axes of both, the rows of `a` and the columns of `b`."""
    left, right, rank = get_explicit_spec(a), get_explicit_spec(b), max(a.ndim, b.ndim, 2)
    matrix_spec = left[-2:-1] + right[1:][-1:]
    return [
        (*[None] * (rank - max(len(spec), 2)), *spec[:-2], *matrix_spec) for spec in (left, right)
    ]


class JaxKernels(
    JaxControlFlow,
    JaxTransforms,
    JaxLayout,
    JaxIndexing,
    JaxMaskedKernels,
    JaxQuantiles,
    JaxAccuracy,
    JaxConvolution,
    JaxRandom,
    JaxModels,
):
    """The kernels of the JAX backend."""

    # Elementwise

    def elementwise_into(self, op: str, *operands: Array) -> Array:
        x, *others = operands
        if op == "pow":
            others = [check_exponent(self, *operands)]
        return _APPLY(True, x, self, op, *others)

    def abs(self, x: Array) -> Array:
        if self.tracks_gradient(x):  # JAX's gradient is 1 at zero
            x = jnp.where(x == 0, self.stop_gradient(x), x)
        return self.copy(x) if x.dtype.kind == "u" else jnp.abs(x)

    def maximum(self, a: Array, b: Array) -> Array:
        return self._select_extreme(jnp.maximum, jnp.greater, a, b)

    def minimum(self, a: Array, b: Array) -> Array:
        return self._select_extreme(jnp.minimum, jnp.less, a, b)

    def _select_extreme(self, extreme: Any, compare: Any, a: Array, b: Array) -> Array:
        """Return `extreme(a, b)` by selection. JAX multiplies the unselected gradient by 0."""
        if not (self.tracks_gradient(a) or self.tracks_gradient(b)):
            return extreme(a, b)
        return jnp.where(a == b, extreme(a, b), jnp.where(compare(a, b) | jnp.isnan(a), a, b))

    def divide(self, x: Array, divisor: Any) -> Array:
        is_small_scalar = isinstance(divisor, (int, float)) and not abs(divisor) > 2**24
        return jnp.divide(x, divisor) if is_small_scalar else _divide_exactly(x, divisor)

    def pow(self, x: Array, exponent: Any) -> Array:
        if self.dtype_of(x).kind == INT and not isinstance(exponent, int):
            return _compute_integer_power(x, exponent)
        if self.dtype_of(x).kind != INT and isinstance(exponent, int) and abs(exponent) > 4:
            exponent = float(exponent)  # repeated squaring would lose precision
        if self.tracks_gradient(x) and not isinstance(exponent, int):  # JAX's is NaN at 0 ** 0
            x = jnp.where((x == 0) & (exponent == 0), 1, x)
        return jnp.power(x, exponent)

    def atan2(self, a: Array, b: Array) -> Array:
        return self.zero_gradient_at_origin(jnp.atan2, a, b)

    def hypot(self, a: Array, b: Array) -> Array:
        return self.zero_gradient_at_origin(jnp.hypot, a, b)

    def copysign(self, x: Array, sign: Array) -> Array:
        if self.tracks_gradient(x):  # like `abs`, it has gradient 0 at zero
            x = jnp.where(x == 0, self.stop_gradient(x), x)
        return jnp.copysign(x, sign)

    def erf(self, x: Array) -> Array:
        return jax.lax.erf(x)

    def sigmoid(self, x: Array) -> Array:
        return self.cast(jax.lax.logistic(self.upcast_half(x)), self.dtype_of(x))

    def fill(self, x: Array, valid: Array, value: Scalar) -> Array:
        return jnp.where(valid, x, np.array(value, x.dtype))

    # Reductions

    def sum_unguarded(self, x: Array, axis: Shape, keepdims: bool) -> Array:
        # XLA adds in a tree, which has a small rounding error.
        return jnp.sum(
            x,
            axis,
            self.native[self.get_accumulator_dtype(self.dtype_of(x)).name],
            keepdims=keepdims,
        )

    def max(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        if self.tracks_gradient(x):
            x = detach_unselected(self, x, jnp.max(self.stop_gradient(x), axis, keepdims=True))
        return jnp.max(x, axis, keepdims=keepdims)

    def min(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        if self.tracks_gradient(x):
            x = detach_unselected(self, x, jnp.min(self.stop_gradient(x), axis, keepdims=True))
        return jnp.min(x, axis, keepdims=keepdims)

    @with_sharding_rule(get_operand_specs)
    def cumulative_sum(self, x: Array, *, axis: int) -> Array:
        def accumulate(x: Array) -> Array:
            return jnp.cumsum(x, axis)

        if self.dtype_of(x).kind < FLOAT:
            return accumulate(cast_to_accumulator(self, x))
        # XLA adds in a tree, whose partial sums may overflow where no running sum does.
        return avoid_overflow(self, accumulate, [x])

    @with_sharding_rule(_get_matmul_specs)
    def matmul(self, a: Array, b: Array) -> Array:
        # By default accelerators round float32 factors to fewer bits.
        # A CPU does not, and there "highest" makes a product with a vector 4 times slower.
        has_vector = a.shape[-2:-1] in ((), (1,)) or b.shape[1:][-1:] in ((), (1,))
        is_default = jax.config.jax_default_matmul_precision or (has_vector and is_on_one_cpu(a))
        return jnp.matmul(a, b, precision=None if is_default else "highest")

    def top_k(self, x: Array, count: int, axis: int) -> tuple[Array, Array]:
        keys = self.stop_gradient(x)
        if self.dtype_of(x).kind == FLOAT:  # XLA distinguishes the signs of zeros and of NaNs
            keys = jnp.where(jnp.isnan(keys), jnp.nan, jnp.where(keys == 0, 0, keys))
        index = self.cast(jax.lax.top_k(keys, count, axis=axis)[1], self.index_dtype)
        return self.take_along_axis(x, index, axis=axis), index

    saturate = jax.jit(Primitives.saturate, static_argnums=(0, 2))


compile_decompositions(JaxKernels)


@jax.jit
def _divide_exactly(x: Array, divisor: Array) -> Array:
    """Return `x / divisor`, with a divisor that has a false data dependency on `x`.

    XLA multiplies by the reciprocal of a broadcast divisor, and flushes a tiny one to zero.
    """
    always_false = (x == divisor) & (x != divisor)
    return x / jnp.where(always_false, jax.lax.stop_gradient(x), divisor)


@jax.jit
def _compute_integer_power(base: Array, exponent: Array) -> Array:
    """Return a power that wraps. JAX's own reads only the low six bits of the exponent."""
    base, exponent = jnp.broadcast_arrays(base, exponent)

    def step(_: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        result, square, bits = state
        return jnp.where(bits & 1, result * square, result), square * square, bits >> 1

    return jax.lax.fori_loop(0, 8 * base.itemsize, step, (jnp.ones_like(base), base, exponent))[0]
