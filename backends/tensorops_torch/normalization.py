"""PyTorch's fused normalization kernels, wherever they are accurate."""

import math

import torch
from torch.nn import functional

from tensorops.kernels import Array
from tensorops.kernels.accuracy import try_fast_path
from tensorops.ops.elementwise import elementwise_into
from tensorops.ops.moments import divide_by_rms
from tensorops.ops.normalization import get_batch_axes, layer_norm
from tensorops.shapes import Shape, make_axis_shape
from tensorops_torch.tensors import TorchTensors, is_eager, is_symbolic

_MIN_EPS = 1e-24
"""From this `eps`, squares that underflow do not matter."""

_MAX_TERM_COUNT = 2048
"""The most terms that a CPU kernel may add one by one, in each of its 8 or more SIMD lanes."""


def _is_accurate(mean: Array, inverse_std: Array, eps: float) -> Array:
    """Return where a native kernel that found these statistics was accurate."""
    # The kernel multiplies by `inverse_std` before it subtracts, and its backward cubes it.
    is_centered = (mean.abs() * inverse_std < 32) & (inverse_std < 0.99 * eps**-0.5)
    return (is_centered | (mean == 0)) & (inverse_std > 2.0**-24)


def _scale_down(x: Array, peak: Array) -> Array:
    """Return `x` scaled so that `peak` is at most 2**24, beside which `eps` is negligible."""
    if x.dtype is torch.float16:
        return x
    return x * torch.exp2((24 - peak.log2().ceil()).clamp(max=0)).to(x.dtype)


def _shrink_range(x: Array, axes: Shape) -> Array:
    """Return `x` minus the point of its range over `axes` that is nearest to 0, scaled down."""
    low, high = x.detach().amin(axes, keepdim=True), x.detach().amax(axes, keepdim=True)
    pivot = low.clamp(min=0) + high.clamp(max=0)
    return _scale_down(x - pivot, torch.maximum(high - pivot, pivot - low))


def _is_fusable(x: Array, valid: Array | None, eps: float) -> bool:
    """Return whether a native kernel applies. A compiler fuses the decomposition instead."""
    return valid is None and _MIN_EPS <= eps <= 1 and not is_symbolic() and 0 not in x.shape


def _has_short_sums(x: Array) -> bool:
    """Return whether the sums of a native kernel over each channel of `x` do not drift."""
    if not x.is_cpu:
        return True
    return x.shape[0] <= _MAX_TERM_COUNT and math.prod(x.shape[2:]) <= 8 * _MAX_TERM_COUNT


class TorchNormalization(TorchTensors):
    """Normalization kernels."""

    def _tracks_any_gradient(self, *operands: Array | None) -> bool:
        return any([x is not None and self.tracks_gradient(x) for x in operands])

    def _upcast_operands(self, *operands: Array | None) -> list[Array]:
        """Return optional operands as contiguous tensors of at least float32.

        The kernels round statistics to half precision, and drift or cancel in other layouts.
        """
        return [None if x is None else self.upcast_half(x).contiguous() for x in operands]

    def layer_norm(self, x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
        if not (0 < x.shape[-1] <= 8192 and _MIN_EPS <= eps <= 1) or 0 in x.shape:
            return NotImplemented
        # The CPU kernel keeps the statistics for its backward pass in the dtype of `x`, and sums
        # the parameters' gradients row by row.
        if x.is_cpu and (
            self._tracks_any_gradient(x, weight, bias)
            if x.element_size() == 2
            else self._tracks_any_gradient(weight, bias)
            and (is_symbolic() or x[..., 0].numel() > 2048)
        ):
            result = layer_norm(self, self.upcast_half(x), None, None, eps)
            result = result if weight is None else result * weight
            return (result if bias is None else result + bias).to(x.dtype)

        def compute_fast(x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
            result, mean, inverse_std = torch.native_layer_norm(x, x.shape[-1:], weight, bias, eps)
            return result, _is_accurate(mean, inverse_std, eps)

        def compute_stably(x: Array, weight: Array, bias: Array) -> Array:
            return functional.layer_norm(_shrink_range(x, (-1,)), x.shape[-1:], weight, bias, eps)

        return try_fast_path(self, compute_fast, compute_stably, x, weight, bias)

    def rms_norm(self, x: Array, valid: Array | None, weight: Array | None, eps: float) -> Array:
        if not _is_fusable(x, valid, eps) or x.shape[-1] > 4 * _MAX_TERM_COUNT:
            return NotImplemented
        if not x.is_cpu:
            peak = torch.linalg.vector_norm(x.detach(), math.inf, -1, keepdim=True)
            return functional.rms_norm(_scale_down(x, peak), x.shape[-1:], weight, eps)
        if not self.is_cheap_to_read(x) or self._tracks_any_gradient(x, weight):
            return NotImplemented

        # The CPU has no fused kernel, but a norm needs no temporary tensor of squares.
        def compute_fast(x: Array) -> tuple[Array, Array]:
            norm = torch.linalg.vector_norm(x, 2, -1, keepdim=True)
            inverse_rms = (norm * norm / x.shape[-1] + eps).rsqrt()
            return x * inverse_rms, inverse_rms > 0

        def compute_stably(x: Array) -> Array:
            return divide_by_rms(self, x, None, (x.ndim - 1,), eps)

        result = try_fast_path(self, compute_fast, compute_stably, self.upcast_half(x))
        if weight is not None:
            result = elementwise_into(self, "multiply", result, weight)
        return result.to(x.dtype)

    def group_norm(
        self,
        x: Array,
        valid: Array | None,
        weight: Array | None,
        bias: Array | None,
        num_groups: int,
        eps: float,
    ) -> Array:
        if not _is_fusable(x, valid, eps) or (weight is None and bias is not None):
            return NotImplemented
        if self._tracks_any_gradient(x, weight, bias) and not _has_short_sums(x):
            return NotImplemented
        sizes = x.shape[0], x.shape[1], math.prod(x.shape[2:]), num_groups

        def compute_fast(x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
            result, mean, inverse_std = torch.native_group_norm(x, weight, bias, *sizes, eps)
            is_accurate = _is_accurate(mean, inverse_std, eps)
            return result.reshape(*mean.shape, -1), is_accurate[..., None]

        def compute_stably(x: Array, weight: Array, bias: Array) -> Array:
            groups = _shrink_range(x.reshape(x.shape[0], num_groups, -1), (-1,))
            result = torch.native_group_norm(groups.reshape(x.shape), weight, bias, *sizes, eps)[0]
            return result.reshape(groups.shape)

        operands = self._upcast_operands(x, weight, bias)
        result = try_fast_path(self, compute_fast, compute_stably, *operands)
        return result.reshape(x.shape).to(x.dtype)

    def batch_norm(
        self, x: Array, valid: Array | None, weight: Array | None, bias: Array | None, eps: float
    ) -> Array:
        if not (_is_fusable(x, valid, eps) and _has_short_sums(x)):
            return NotImplemented

        def normalize(x: Array, weight: Array, bias: Array) -> tuple[Array, Array, Array]:
            return torch.native_batch_norm(x, weight, bias, None, None, True, 0.0, eps)

        def compute_fast(x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
            result, mean, inverse_std = normalize(x, weight, bias)
            is_accurate = _is_accurate(mean, inverse_std, eps)
            return result, is_accurate.reshape(make_axis_shape(1, x.ndim, -1))

        def compute_stably(x: Array, weight: Array, bias: Array) -> Array:
            return normalize(_shrink_range(x, get_batch_axes(x.ndim)), weight, bias)[0]

        operands = self._upcast_operands(x, weight, bias)
        return try_fast_path(self, compute_fast, compute_stably, *operands).to(x.dtype)

    def batch_norm_inference(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        mean: Array,
        var: Array,
        eps: float,
    ) -> Array:
        if not (_is_fusable(x, None, eps) and is_eager()) or self._tracks_any_gradient(mean, var):
            return NotImplemented
        if self._tracks_any_gradient(weight, bias) and not (
            x.is_contiguous() and x.element_size() > 2 and _has_short_sums(x)
        ):
            return NotImplemented
        weight, bias, mean, var = self._upcast_operands(weight, bias, mean, var)
        # The CPU kernel multiplies before it subtracts the mean, which must therefore be small.
        if not x.is_cuda and not (
            self.is_cheap_to_read(mean) and (mean / (var + eps).sqrt()).abs().max().item() < 32
        ):
            return NotImplemented
        return torch.native_batch_norm(x, weight, bias, mean, var, False, 0.0, eps)[0]
