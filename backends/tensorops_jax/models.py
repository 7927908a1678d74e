"""Model kernels, where XLA compiles the decomposition badly."""

from tensorops.kernels import Array
from tensorops.ops.matrix_product import matmul
from tensorops_jax.arrays import JaxArrays
from tensorops_jax.masked_kernels import MIN_FUSED_SIZE, is_on_one_cpu


class JaxModels(JaxArrays):
    """Model kernels."""

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        is_large = isinstance(weight.size, int) and weight.size >= MIN_FUSED_SIZE
        if not (is_large and x.size == x.shape[-1] and is_on_one_cpu(weight)):
            return NotImplemented
        # XLA fuses `row @ weight.T` with an addition into a loop that is 4 times slower.
        product = matmul(self, weight, x.reshape(-1)).reshape(*x.shape[:-1], -1)
        return product if bias is None else product + bias
