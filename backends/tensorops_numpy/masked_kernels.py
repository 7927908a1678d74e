"""NumPy's kernels that read only valid elements: fused if available, otherwise branch-free."""

import numpy as np

from tensorops import shapes
from tensorops.dtypes import Scalar
from tensorops.kernels import Array
from tensorops.shapes import Shape
from tensorops_cpu import get_fused_kernels
from tensorops_cpu.iteration import BITS
from tensorops_numpy import tiny
from tensorops_numpy.arrays import NumpyArrays

MIN_BRANCH_FREE_SIZE = 4096
"""From this size, branch mispredictions in `where` cost more than the setup of bit arithmetic."""
_ARG_REDUCTIONS = ("argmin", "argmax")


class NumpyMaskedKernels(NumpyArrays):
    """Fills and masked reductions."""

    def fill(self, x: Array, valid: Array, value: Scalar) -> Array:
        fill_value = np.array(value, x.dtype)
        if x.size < MIN_BRANCH_FREE_SIZE or x.itemsize not in BITS:
            return np.where(valid, x, fill_value)
        fused = get_fused_kernels(x.size)
        if fused and valid.size:
            return fused.fill(x, np.asarray(valid), value)
        if valid.shape[-1:] <= (1,):
            return np.where(valid, x, fill_value)
        bits, pattern = x.view(BITS[x.itemsize]), fill_value.view(BITS[x.itemsize])
        if not pattern:
            return (bits * valid).view(x.dtype)
        result_bits = (bits ^ pattern) * valid
        result_bits ^= pattern
        return result_bits.view(x.dtype)

    def find_first_true(self, flags: Array, axis: int, keepdims: bool) -> Array:
        return flags.argmax(axis, keepdims=keepdims)

    def reduce_where(
        self, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
    ) -> tuple[Array, Array]:
        is_float, size = x.dtype.kind == "f", x.size
        if (
            is_float
            and size <= tiny.MAX_SIZE
            and op not in _ARG_REDUCTIONS
            and valid.shape == x.shape
        ):
            tiny_result = tiny.reduce_where(op, x, valid, axis, keepdims, correction)
            if tiny_result is not None:
                return tiny_result
        fused = get_fused_kernels(size) if is_float else None
        outputs = fused and fused.reduce_where(op, x, valid, axis, correction)
        if not outputs:
            return NotImplemented
        shape = shapes.get_reduced_shape(x.shape, axis, keepdims)
        return outputs[0].reshape(shape), outputs[1].reshape(shape)
