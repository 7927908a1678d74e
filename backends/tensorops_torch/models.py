"""PyTorch's fused kernels for model ops, wherever they are accurate."""

import torch
from torch.nn import functional

from tensorops.kernels import Array
from tensorops.kernels.accuracy import try_fast_path
from tensorops.ops.losses import cross_entropy
from tensorops_torch.tensors import TorchTensors, is_symbolic


def _may_lose_precision(x: Array, axis: int) -> bool:
    """Return whether a native kernel would accumulate too many terms in one SIMD lane."""
    if is_symbolic():  # a comparison would constrain a dynamic size
        return True
    lane_count = 1 if axis != x.ndim - 1 else 4 if x.is_cpu else 512
    return bool(x.shape[axis] > 2048 * lane_count)


class TorchModels(TorchTensors):
    """Model kernels."""

    def softmax(self, x: Array, axis: int) -> Array:
        return NotImplemented if _may_lose_precision(x, axis) else torch.softmax(x, axis)

    def log_softmax(self, x: Array, axis: int) -> Array:
        # The CPU kernel rounds its sum to half precision.
        if _may_lose_precision(x, axis) or (x.is_cpu and x.element_size() == 2):
            return NotImplemented
        return torch.log_softmax(x, axis)

    def cross_entropy(
        self, logits: Array, valid: Array | None, labels: Array, axis: int, smoothing: float
    ) -> Array:
        if valid is not None or _may_lose_precision(logits, axis):
            return NotImplemented

        def compute_fast(logits: Array, labels: Array) -> tuple[Array, Array]:
            log_probabilities = torch.log_softmax(self.upcast_half(logits), axis)
            losses = -log_probabilities.gather(axis, labels)
            if smoothing:
                losses = losses * (1 - smoothing) - log_probabilities.mean(axis, True) * smoothing
            return losses.to(logits.dtype), losses.isfinite()

        def compute_stably(logits: Array, labels: Array) -> Array:
            return cross_entropy.default(self, logits, None, labels, axis, smoothing)

        if not smoothing:
            return compute_fast(logits, labels)[0]
        return try_fast_path(self, compute_fast, compute_stably, logits, labels)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        if x.shape[-1] > 2**15 or not (x.is_cpu or self.dtype_of(x).precision):
            # The native sum would lose precision, or integers have no kernel on this device.
            return NotImplemented
        return functional.linear(x, weight, bias)
