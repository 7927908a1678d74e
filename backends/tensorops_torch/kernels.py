"""PyTorch's reductions, each as the framework's own kernel."""

import cmath
from typing import Any

import torch

from tensorops.dtypes import FLOAT32, FLOAT64, DType
from tensorops.kernels import Array
from tensorops.kernels.accuracy import detach_unselected
from tensorops.ops.ordering import top_k_by_selection
from tensorops.shapes import Shape
from tensorops_torch import function_overrides, interop, labeled  # noqa: F401  The last two register pytrees.
from tensorops_torch.attention import TorchAttention
from tensorops_torch.control_flow import TorchControlFlow
from tensorops_torch.convolution import TorchConvolution
from tensorops_torch.elementwise import TorchElementwise
from tensorops_torch.gradients import replace_value
from tensorops_torch.indexing import TorchIndexing
from tensorops_torch.masked_kernels import TorchMaskedKernels
from tensorops_torch.models import TorchModels
from tensorops_torch.normalization import TorchNormalization
from tensorops_torch.private_api import is_transformed
from tensorops_torch.random import TorchRandom
from tensorops_torch.transforms import TorchTransforms


class TorchKernels(
    TorchControlFlow,
    TorchTransforms,
    TorchIndexing,
    TorchElementwise,
    TorchMaskedKernels,
    TorchModels,
    TorchNormalization,
    TorchConvolution,
    TorchRandom,
    TorchAttention,
):
    """The kernels of the PyTorch backend."""

    def get_function_override(self, function: Any) -> Any:
        return function_overrides.get_function_override(function)

    def get_widest_float(self, x: Array) -> DType:
        return FLOAT32 if x.is_mps else FLOAT64

    def is_known_finite(self, x: Array) -> bool:
        if not self.is_cheap_to_read(x):
            return False
        if x.ndim <= 1 and x.numel() <= 32 and not is_transformed():  # faster than another op
            return cmath.isfinite(sum(x.tolist()) if x.ndim else x.item())
        return cmath.isfinite(x.sum().item())

    def replace_value(self, x: Array, value: Array) -> Array:
        return replace_value(x, value)

    def sum_unguarded(self, x: Array, axis: Shape, keepdims: bool) -> Array:
        return torch.sum(x, axis, keepdims)  # cascade summation has a small rounding error

    def sum(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        if x.is_cpu:
            total = torch.sum(x, axis, keepdims)
            if self.is_known_finite(total):
                return total
        return NotImplemented

    def mean(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        if x.is_cpu:
            result = torch.mean(x, axis, keepdims)
            if self.is_known_finite(result):
                return result
        return NotImplemented

    def max(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        axis = axis or ()
        if self.tracks_gradient(x):
            x = detach_unselected(self, x, torch.amax(x.detach(), axis, True))
        return torch.amax(x, axis, keepdims)

    def min(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        axis = axis or ()
        if self.tracks_gradient(x):
            x = detach_unselected(self, x, torch.amin(x.detach(), axis, True))
        return torch.amin(x, axis, keepdims)

    def any(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return x.any() if axis is None else torch.any(x, axis, keepdims)

    def all(self, x: Array, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return x.all() if axis is None else torch.all(x, axis, keepdims)

    def argmax(self, x: Array, *, axis: int, keepdims: bool) -> Array:
        return x.argmax(axis, keepdims)

    def argmin(self, x: Array, *, axis: int, keepdims: bool) -> Array:
        return x.argmin(axis, keepdims)

    def cumulative_sum(self, x: Array, *, axis: int) -> Array:
        # The CPU kernel keeps its running total in double precision.
        if x.is_cpu and x.dtype not in (torch.float64, torch.complex128):
            return torch.cumsum(x, axis)
        return NotImplemented

    def cumprod(self, x: Array, axis: int) -> Array:
        if is_transformed() and self.tracks_gradient(x):
            return _scan_products(x.movedim(axis, 0)).movedim(0, axis)
        return torch.cumprod(x, axis)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.is_cpu or self.dtype_of(a).precision:
            return torch.matmul(a, b)
        return _multiply_integer_matrices(a, b)

    def top_k(self, x: Array, count: int, axis: int) -> tuple[Array, Array]:
        return top_k_by_selection(
            self, lambda x, k: x.topk(k, axis, sorted=False)[1], x, count, axis
        )

    def sort(self, x: Array, *, axis: int, descending: bool) -> Array:
        return torch.sort(x, dim=axis, descending=descending, stable=True).values

    def searchsorted(self, ordered: Array, values: Array, *, side: str) -> Array:
        return torch.searchsorted(ordered.contiguous(), values.contiguous(), side=side)


def _scan_products(x: Array) -> Array:
    """Return `cumprod` along axis 0. Under `torch.func` its own backward is quadratic."""
    length = x.shape[0]
    if length <= 1:
        return x.clone()
    odd = _scan_products(x[: length - 1 : 2] * x[1::2])
    even = torch.cat([x[:1], odd[: (length - 1) // 2] * x[2::2]])
    pairs = torch.stack([even[: length // 2], odd], 1).flatten(0, 1)
    return torch.cat([pairs, even[length // 2 :]])


def _multiply_integer_matrices(a: Array, b: Array) -> Array:
    """Return `a @ b`, which CUDA lacks for integers, from exact float64 products of digits."""
    width = 16 if a.shape[-1] <= 2**21 else 8
    shifts = range(0, 8 * a.element_size(), width)
    left, right = [
        [(x.long() >> shift & 2**width - 1).double() for shift in shifts] for x in (a, b)
    ]
    products: Array = sum(
        (left[i] @ right[j]).long() << width * (i + j)
        for i in range(len(shifts))
        for j in range(len(shifts) - i)
    )
    return products.to(a.dtype)
