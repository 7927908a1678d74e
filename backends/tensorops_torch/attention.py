"""PyTorch's fused attention kernel, wherever it is accurate and isolates invisible keys."""

import math

import torch
from torch.nn import functional

from tensorops import shapes
from tensorops.kernels import Array
from tensorops.kernels.accuracy import is_known_finite
from tensorops.ops.attention_kernels import Offset, attend, find_visible_keys, masks_whole_keys
from tensorops_torch.gradients import allow_double_backward
from tensorops_torch.private_api import is_forward_mode, is_transformed
from tensorops_torch.tensors import TorchTensors, is_eager, is_symbolic

_VALUE_HEADROOM = 2.0**28
"""The divisor of large values, which the fused kernel sums before it normalizes."""


def _cannot_overflow(q: Array, k: Array, v: Array, scale: float | None) -> bool:
    """Return whether the operands are finite, and too small for a product of two to overflow."""
    norms = [float(torch.linalg.vector_norm(x.detach())) for x in (q, k, v)]
    max_score = norms[0] * norms[1] * max(scale or 1, 1)
    return math.isfinite(norms[2]) and max_score < torch.finfo(q.dtype).max


def _is_natively_causal(q_offset: Offset, mask: Array | None, bias: Array | None) -> bool:
    return mask is None and bias is None and type(q_offset) is int and q_offset == 0


def _is_grouped(q: Array, k: Array, v: Array) -> bool:
    """Return whether the leading axes are (batch, key heads, group), and groups share keys."""
    return bool(q.ndim == k.ndim == v.ndim == 5 and k.shape[2] == v.shape[2] == 1)


def _call_native(
    q: Array, k: Array, v: Array, attn_mask: Array | None, is_causal: bool, scale: float | None
) -> Array:
    """Call `scaled_dot_product_attention`, whose fused kernels need four axes of equal sizes."""
    batch, is_grouped = q.shape[:-2], _is_grouped(q, k, v)
    key_batch = (*batch[:2], 1) if is_grouped else batch
    if not key_batch == k.shape[:-2] == v.shape[:-2]:
        batch = shapes.broadcast("attention", batch, k.shape[:-2], v.shape[:-2])
        key_batch = (*batch[:2], 1) if is_grouped else batch
        q = q.expand(*batch, -1, -1)
        k, v = k.expand(*key_batch, -1, -1), v.expand(*key_batch, -1, -1)
    if attn_mask is not None:
        attn_mask = attn_mask[(None,) * (q.ndim - attn_mask.ndim)]
    run = functional.scaled_dot_product_attention
    if not is_grouped:
        return run(q, k, v, attn_mask, is_causal=is_causal, scale=scale)
    k, v = k.squeeze(2), v.squeeze(2)
    if q.shape[3] == 1 and not is_causal:  # a group's queries are rows, so keys are read once
        attn_mask = None if attn_mask is None else attn_mask.squeeze(3)
        return run(q.squeeze(3), k, v, attn_mask, scale=scale).unsqueeze(3)
    if attn_mask is not None:
        heads = (1, 1) if attn_mask.shape[1:3] == (1, 1) else batch[1:]
        attn_mask = attn_mask.expand(-1, *heads, -1, -1).flatten(1, 2)
    result = run(
        q.flatten(1, 2), k, v, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=True
    )
    return result.unflatten(1, batch[1:])


class TorchAttention(TorchTensors):
    """Attention."""

    def attention(
        self,
        q: Array,
        k: Array,
        v: Array,
        q_offset: Offset,
        mask: Array | None,
        bias: Array | None,
        scale: float | None,
    ) -> Array:
        # Here `attend` declines operands that are not finite, so one check of them suffices.
        if q.element_size() == 2 or not self.is_cheap_to_read(q):
            return NotImplemented
        if bias is not None and not is_known_finite(self, bias):
            return NotImplemented
        return self.attend(q, k, v, q_offset, mask, bias, scale)

    def attend(
        self,
        q: Array,
        k: Array,
        v: Array,
        q_offset: Offset,
        mask: Array | None,
        bias: Array | None,
        scale: float | None,
    ) -> Array:
        if 0 in (*q.shape, *k.shape, *v.shape) or is_transformed() or is_forward_mode():
            return NotImplemented
        if scale is not None and scale <= 0:  # the causal kernel multiplies -inf by it
            return NotImplemented
        if q.is_cpu and q.element_size() == 2:  # the kernel would round the weights to half
            wide = [self.upcast_half(x) for x in (q, k, v)]
            wide_bias = None if bias is None else self.upcast_half(bias)
            result = attend(self, wide[0], wide[1], wide[2], q_offset, mask, wide_bias, scale)
            return result.to(q.dtype)
        is_readable = self.is_cheap_to_read(q)
        # The fused kernel drifts over this many keys. Few queries leave room for all their scores.
        if is_readable and k.shape[-2] > 2**15 and q.shape[-2] <= 256:
            return NotImplemented
        # Other ranks reach no fused kernel, and the native softmax drifts earlier.
        is_fused = max(q.ndim, k.ndim, v.ndim) == 4 or _is_grouped(q, k, v)
        if not is_fused and (is_symbolic() or k.shape[-2] > (2**13 if q.is_cpu else 2**20)):
            return NotImplemented
        is_causal = _is_natively_causal(q_offset, mask, bias)
        if is_readable:
            if not _cannot_overflow(q, k, v, scale):
                return NotImplemented
        elif q.dtype is torch.float16 or (is_causal and q.is_cuda and q.dtype is not torch.float64):
            pass  # it accumulates in float32, or never computes the scores of future keys
        elif q_offset is None and (mask is None or masks_whole_keys(mask, k, v)):
            # Invisible keys are zeros here, so only a sum of visible values can overflow.
            peak = v.detach().abs().amax(-2, keepdim=True)
            is_small = peak < torch.finfo(v.dtype).max / _VALUE_HEADROOM
            divisor = torch.ones_like(peak).where(is_small, _VALUE_HEADROOM)
            result = self._attend_fused(q, k, v / divisor, None, mask, bias, scale)
            return result * divisor.to(result.dtype)
        else:
            return NotImplemented
        return self._attend_fused(q, k, v, q_offset, mask, bias, scale)

    def _attend_fused(
        self,
        q: Array,
        k: Array,
        v: Array,
        q_offset: Offset,
        mask: Array | None,
        bias: Array | None,
        scale: float | None,
    ) -> Array:
        if mask is None and q_offset is None:
            result = _call_native(q, k, v, bias, False, scale)
        elif _is_natively_causal(q_offset, mask, bias):
            result = _call_native(q, k, v, None, True, scale)
        else:
            visible = find_visible_keys(self, q, k, q_offset, mask)
            has_visible_key = visible.any(-1, keepdim=True)
            is_complete = self.is_cheap_to_read(visible) and bool(has_visible_key.all())
            # Some kernels return NaN for a row without a key, so such a row attends to all.
            attn_mask = visible if is_complete else visible | ~has_visible_key
            if bias is not None:
                attn_mask = bias.where(visible, 0).where(attn_mask, -math.inf)
            result = _call_native(q, k, v, attn_mask, False, scale)
            result = result if is_complete else self.fill(result, has_visible_key, 0)
        if not (result.requires_grad and is_eager()):
            return result

        def decompose(q: Array, k: Array, v: Array, bias: Array | None = None) -> Array:
            return attend.default(self, q, k, v, q_offset, mask, bias, scale)

        return allow_double_backward(result, decompose, q, k, v, *([] if bias is None else [bias]))
