"""PyTorch's convolution and pooling kernels."""

import math
from typing import Any

import torch
from torch.nn import functional

from tensorops.kernels import Array
from tensorops.kernels.primitives import BLOCK
from tensorops.ops.convolution_kernels import MAX_NATIVE_TERMS
from tensorops.ops.windows import Pairs, Window, get_transposed_sizes, pad_spatial_axes
from tensorops.shapes import Shape
from tensorops_torch import cudnn
from tensorops_torch.tensors import TorchTensors

_CONVOLUTIONS = functional.conv1d, functional.conv2d, functional.conv3d
_TRANSPOSED = functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d
_MAX_POOLS = torch.max_pool1d, torch.max_pool2d, torch.max_pool3d


def _split_padding(padding: Pairs, limits: list[int]) -> tuple[Shape, Pairs]:
    """Return the symmetric padding, up to `limits`, that a native kernel takes, and the rest."""
    shared = [max(0, min(*pair, limits[index])) for index, pair in enumerate(padding)]
    rest = [(before - shared[i], after - shared[i]) for i, (before, after) in enumerate(padding)]
    return tuple(shared), tuple(rest)


def _has_native_convolution(x: Array, weight: Array, output_count: int) -> bool:
    is_short = 0 < weight.numel() <= MAX_NATIVE_TERMS * output_count
    return bool(x.is_floating_point() and 0 not in x.shape and is_short and cudnn.is_accurate(x))


class TorchConvolution(TorchTensors):
    """Convolution and pooling of real floating tensors."""

    def conv(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        if not _has_native_convolution(x, weight, weight.shape[0]):
            return NotImplemented
        shared, rest = _split_padding(window.padding, [pair[0] for pair in window.padding])
        options = window.stride, shared, window.dilation, groups
        padded = pad_spatial_axes(self, x, rest, 0)
        return self._convolve(_CONVOLUTIONS[x.ndim - 3], padded, weight, bias, options)

    def conv_transpose(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        if not _has_native_convolution(x, weight, groups * weight.shape[1]):
            return NotImplemented
        # The kernel crops `before` on both sides, and `output_padding` restores under a stride.
        crops, extras = [], []
        for index, (before, after) in enumerate(window.padding):
            crops.append(max(0, min(before, after + window.stride[index] - 1)))
            extras.append(max(0, crops[index] - after))
        options = window.stride, crops, extras, groups, window.dilation
        result = self._convolve(_TRANSPOSED[x.ndim - 3], x, weight, bias, options)
        for index, size in enumerate(get_transposed_sizes(x.shape, window)):
            if size != result.shape[2 + index]:
                result = result.narrow(2 + index, window.padding[index][0] - crops[index], size)
        return result

    def _convolve(
        self, function: Any, x: Array, weight: Array, bias: Array | None, options: tuple[Any, ...]
    ) -> Array:
        if x.is_cpu and x.element_size() == 2:  # some CPU kernels accumulate in half precision
            wide_bias = None if bias is None else bias.float()
            return function(x.float(), weight.float(), wide_bias, *options).to(x.dtype)
        if cudnn.would_round(x):
            return cudnn.call_without_tf32(function, x, weight, bias, *options)
        return function(x, weight, bias, *options)

    def max_pool(self, x: Array, window: Window) -> Array:
        if not x.is_floating_point() or 0 in x.shape:
            return NotImplemented
        shared, rest = _split_padding(window.padding, [size // 2 for size in window.size])
        # The gradients of overlapping windows are summed in the dtype of the input.
        wide = self.upcast_half(x) if self.tracks_gradient(x) else x
        padded = pad_spatial_axes(self, wide, rest, -math.inf)
        result = _MAX_POOLS[x.ndim - 3](padded, window.size, window.stride, shared)
        return result if wide is x else result.to(x.dtype)

    def sum_pool(self, x: Array, window: Window) -> Array:
        if math.prod(window.size) > BLOCK or 0 in x.shape:  # a running sum would drift
            return NotImplemented
        # The 3-D kernel rejects an input that is smaller than the window before padding.
        limits = [0 if x.ndim == 5 else size // 2 for size in window.size]
        shared, rest = _split_padding(window.padding, limits)
        x = pad_spatial_axes(self, x, rest, 0)
        if x.ndim == 3:  # the 1-D kernel has no `divisor_override`
            options = (1, *window.size), (1, *window.stride), (0, *shared)
            return functional.avg_pool2d(x.unsqueeze(2), *options, divisor_override=1).squeeze(2)
        pool = functional.avg_pool2d if x.ndim == 4 else functional.avg_pool3d
        return pool(x, window.size, window.stride, shared, divisor_override=1)
