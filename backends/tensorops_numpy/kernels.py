"""NumPy's arithmetic, where it departs from the contract or has a faster kernel."""

from typing import Any

import numpy as np

from tensorops import shapes
from tensorops.dtypes import FLOAT
from tensorops.kernels import Array
from tensorops.kernels.primitives import BLOCK
from tensorops.ops.arithmetic import check_exponent
from tensorops.ops.masked_reduction import scores_where
from tensorops.ops.ordering import top_k_by_selection
from tensorops.shapes import Shape
from tensorops_cpu import get_fused_kernels
from tensorops_cpu.iteration import BITS
from tensorops_numpy import erf, function_overrides, tiny
from tensorops_numpy.convolution import NumpyConvolution
from tensorops_numpy.indexing import NumpyIndexing
from tensorops_numpy.masked_kernels import MIN_BRANCH_FREE_SIZE, NumpyMaskedKernels
from tensorops_numpy.random import NumpyRandom

_IN_PLACE = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
_REDUCE: dict[str, Any] = {
    name: getattr(np, name).reduce
    for name in ("add", "maximum", "minimum", "logical_or", "logical_and")
}
"""The methods behind `np.sum` and similar functions, without their Python overhead."""


class NumpyKernels(NumpyIndexing, NumpyMaskedKernels, NumpyConvolution, NumpyRandom):
    """The kernels of the NumPy backend."""

    def get_function_override(self, function: Any) -> Any:
        return function_overrides.OVERRIDES.get(function)

    # Elementwise

    def elementwise_into(self, op: str, *operands: Array) -> Array:
        x = operands[0]
        if not self.is_reusable(x):
            return NotImplemented
        # Under `np.seterr(all="raise")`, an error would leave `x` partly overwritten.
        with self.quiet():
            if op == "clamp":
                return np.clip(x, operands[1], operands[2], out=x)
            if op == "pow":
                exponent = check_exponent(self, *operands)
                return np.power(self.correct_power_base(x, exponent), exponent, out=x)
            return _IN_PLACE[op](x, operands[1], out=x)

    def pow(self, x: Array, exponent: Any) -> Array:
        if type(exponent) in (int, float) and exponent == 2:
            return np.square(x)
        return np.power(self.correct_power_base(x, exponent), exponent)

    def clamp(self, x: Array, low: Array | None, high: Array | None) -> Array:
        if self.dtype_of(x).is_half:  # ml_dtypes has no `clip`
            return NotImplemented
        return x.clip(low, high)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, x.dtype.type(0))

    def sigmoid(self, x: Array) -> Array:
        with self.quiet():
            return self.cast(1 / (1 + np.exp(-self.upcast_half(x))), self.dtype_of(x))

    # `where` on the sign of random data is several times slower than `maximum`.

    def softplus(self, x: Array, beta: float, threshold: float) -> Array:
        if not (beta == 1 and threshold >= 20 and x.dtype == np.float32):
            return NotImplemented
        with self.quiet():  # above 20, the logarithm is less than the rounding error of `x`
            return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0)

    def leaky_relu(self, x: Array, negative_slope: float) -> Array:
        if not 2.0**-126 <= negative_slope <= 1 or x.itemsize == 2:
            return NotImplemented
        return np.maximum(x, x * negative_slope)

    def elu(self, x: Array, alpha: float) -> Array:
        wide = self.upcast_half(x)
        result = np.expm1(np.minimum(wide, 0)) * alpha + np.maximum(wide, 0)
        return self.cast(result, self.dtype_of(x))

    def erf(self, x: Array) -> Array:
        fused = get_fused_kernels(x.size) if x.dtype == np.float64 else None
        if fused:
            return fused.erf(x)
        return self.cast(erf.erf(self.upcast_half(x)), self.dtype_of(x))

    # Reductions

    def is_known_finite(self, x: Array) -> bool:
        return tiny.is_finite(x)

    def sum(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        total = self.quietly(self.sum_unguarded, x, axis, keepdims)
        if x.dtype.kind in "biu" or tiny.is_finite(total):
            return total
        return NotImplemented

    def mean(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        total = self.quietly(self.sum_unguarded, x, axis, keepdims)
        if x.size and tiny.is_finite(total):
            return total / shapes.count_elements(x.shape, axis)
        return NotImplemented

    def sum_unguarded(self, x: Array, axis: Shape, keepdims: bool) -> Array:
        dtype = self.dtype_info_by_native[x.dtype]
        if dtype.kind < FLOAT:
            return _REDUCE["add"](
                x, axis, self.native[self.get_accumulator_dtype(dtype).name], None, keepdims
            )
        if x.size <= BLOCK or _is_summed_pairwise(x, axis):
            return _REDUCE["add"](x, axis, None, None, keepdims)
        return super().sum_unguarded(x, axis, keepdims)

    def count_nonzero(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        flags = x if x.dtype.kind == "b" else x != 0
        if len(axis) == x.ndim:
            return np.array(np.count_nonzero(flags)).reshape((1,) * x.ndim if keepdims else ())
        if x.size >= MIN_BRANCH_FREE_SIZE and shapes.count_elements(x.shape, axis) < 2**16:
            return _REDUCE["add"](flags, axis, np.uint16, None, keepdims).astype(np.int64)
        return _REDUCE["add"](flags, axis, np.int64, None, keepdims)

    def max(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return _REDUCE["maximum"](x, axis, None, None, keepdims)

    def min(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return _REDUCE["minimum"](x, axis, None, None, keepdims)

    def any(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return _REDUCE["logical_or"](x, axis, None, None, keepdims)

    def all(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return _REDUCE["logical_and"](x, axis, None, None, keepdims)

    def argmax(self, x: Array, *, axis: int, keepdims: bool) -> Array:
        return x.argmax(axis, keepdims=keepdims)

    def argmin(self, x: Array, *, axis: int, keepdims: bool) -> Array:
        return x.argmin(axis, keepdims=keepdims)

    def sort(self, x: Array, *, axis: int, descending: bool) -> Array:
        # The unstable sort is many times faster, and its result differs only for signed zeros.
        if x.dtype.kind == "f" and x.size:
            bits = x.view(BITS[x.itemsize])
            if bits.min() == np.iinfo(bits.dtype).min:
                order = self.argsort(x, axis=axis, descending=descending, stable=True)
                return self.take_along_axis(x, order, axis=axis)
        rows = np.array(x.swapaxes(axis, -1), order="C")  # a strided sort is several times slower
        rows.sort()
        return (rows[..., ::-1] if descending else rows).swapaxes(axis, -1)

    def top_k(self, x: Array, count: int, axis: int) -> tuple[Array, Array]:
        def select(x: Array, count: int) -> Array:
            length = x.shape[axis]
            return self.narrow(x.argpartition(length - count, axis), axis, length - count, length)

        return top_k_by_selection(self, select, x, count, axis)

    def softmax(self, x: Array, axis: int) -> Array:
        return self._softmax_into(None, x, axis)

    def softmax_where(self, op: str, x: Array, valid: Array, axis: int) -> Array:
        if op != "softmax":
            return NotImplemented
        fused = get_fused_kernels(x.size) if x.dtype.char in "fd" else None
        if fused:
            weights, totals = fused.compute_softmax_terms(x, valid, axis)
            return self.quietly(np.divide, weights, totals, weights)
        scores = self.upcast_half(scores_where(self, x, valid, (axis,)))
        return self.cast(self.quietly(self._softmax_into, scores, scores, axis), self.dtype_of(x))

    def _softmax_into(self, out: Array, x: Array, axis: int) -> Array:
        if x.size == 0:
            return x
        wide = self.upcast_half(x)
        weights = np.subtract(wide, self.max(wide, axis=(axis,), keepdims=True), out=out)
        np.exp(weights, out=weights)
        weights /= self.sum_unguarded(weights, (axis,), True)
        return self.cast(weights, self.dtype_of(x))

    def matmul(self, a: Array, b: Array) -> Array:
        dtype = self.dtype_info_by_native[a.dtype]
        if dtype.is_half:
            return self.cast(np.matmul(self.upcast_half(a), self.upcast_half(b)), dtype)
        return np.matmul(a, b)


def _is_summed_pairwise(x: Array, axes: Shape) -> bool:
    """Return whether `axes` form one contiguous block, the only case that NumPy sums pairwise."""
    contiguous_bytes = x.itemsize
    for stride, size in sorted((x.strides[axis], x.shape[axis]) for axis in axes):
        if size > 1 and stride != contiguous_bytes:
            return False
        contiguous_bytes *= size
    return bool(x.flags.aligned and (x.flags.c_contiguous or x.flags.f_contiguous))
