"""The workloads of the contractions and of the layers of models."""

from math import inf
from typing import Any

import torch.nn.functional as functional

from benchmarks.sweep.reductions import compute_moments, fill
from benchmarks.sweep.workload import Function, Peer, Workload


def _compute_gram_matrix(xp: Any, x: Any, valid: Any) -> Any:
    filled = xp.where(valid, x, 0.0)
    return filled.mT @ filled


def _compute_dot_products(xp: Any, x: Any, valid: Any, y: Any, y_valid: Any, axis: int) -> Any:
    if valid.shape[axis] == 1:
        return xp.vecdot(x, y, axis=axis)
    return xp.where(valid & y_valid, x * y, 0.0).sum(axis)


def _contract_leading_axes(xp: Any, x: Any, valid: Any, y: Any, y_valid: Any) -> Any:
    left = xp.where(valid, x, 0.0).reshape(-1, x.shape[-1])
    return left.T @ xp.where(y_valid, y, 0.0).reshape(-1, x.shape[-1])


def _normalize_layer(xp: Any, x: Any, valid: Any, scale: Any) -> Any:
    if valid.shape[-1] > 1:
        centered, variance = compute_moments(xp, x, valid, -1)
    elif hasattr(xp, "layer_norm"):
        return xp.layer_norm(x, scale.shape, scale)
    else:
        centered = x - x.mean(-1, keepdims=True)
        variance = (centered * centered).mean(-1, keepdims=True)
    return centered * (variance + 1e-5) ** -0.5 * scale


def _normalize_rms(xp: Any, x: Any, valid: Any, scale: Any) -> Any:
    if valid.shape[-1] == 1 and hasattr(xp, "rms_norm"):
        return xp.rms_norm(x, scale.shape, scale, 1e-6)
    x = fill(xp, x, valid, -1, 0.0)
    count = x.shape[-1] if valid.shape[-1] == 1 else valid.sum(-1, dtype=x.dtype).clip(1)
    return x * ((xp.vecdot(x, x) / count + 1e-6) ** -0.5)[..., None] * scale


def _normalize_group(xp: Any, x: Any, valid: Any, scale: Any) -> Any:
    centered, variance = compute_moments(xp, x, valid, (1, 2), x.shape[1] // valid.shape[1])
    return centered * ((variance + 1e-5) ** -0.5 * scale[:, None])


def _normalize_batch(xp: Any, x: Any, valid: Any, scale: Any) -> Any:
    centered, variance = compute_moments(xp, x, valid, (0, 2))
    return centered * ((variance + 1e-5) ** -0.5 * scale[:, None])


def _compute_cross_entropy(xp: Any, x: Any, valid: Any, labels: Any) -> Any:
    logits = fill(xp, x, valid, -1, -inf)
    return xp.logsumexp(logits, -1) - xp.take_along_axis(x, labels[..., None], -1)[..., 0]


def _compute_fused_cross_entropy(xp: Any, x: Any, valid: Any, labels: Any) -> Any:
    logits = fill(xp, x, valid, -1, -inf).flatten(0, -2)
    return functional.cross_entropy(logits, labels.ravel(), reduction="none").view(labels.shape)


def _attend(xp: Any, x: Any, valid: Any) -> Any:
    filled = xp.where(valid, x, 0.0)
    return xp.attention(filled, filled, filled, valid.mT)


def _pool_maximum(xp: Any, x: Any, valid: Any) -> Any:
    filled = xp.where(valid, x, -inf)
    return xp.maximum(filled[..., :-1:2], filled[..., 1::2])


def _pool_mean(xp: Any, x: Any, valid: Any) -> Any:
    filled, count = xp.where(valid, x, 0.0), xp.astype(valid, x.dtype)
    return (filled[..., :-1:2] + filled[..., 1::2]) / (count[..., :-1:2] + count[..., 1::2])


def _declare_channels_first(call: Function, native: Function, **options: Any) -> Workload:
    return Workload(call, native, axis=1, ranks=(3,), channels_first=True, **options)


def _declare_convolution(name: str) -> Workload:
    return _declare_channels_first(
        lambda op, x, kernel: op(x, kernel),
        lambda xp, x, valid, kernel: getattr(xp, name)(xp.where(valid, x, 0.0), kernel),
    )


WORKLOADS = {
    "matmul": Workload(lambda op, x: op(x.mT, x), _compute_gram_matrix, axis=0),
    "vecdot": Workload(
        lambda op, x, y, axis: op(x, y, axis=axis),
        _compute_dot_products,
    ),
    "tensordot": Workload(
        lambda op, x, y: op(x, y, axes=[list(range(x.ndim - 1))] * 2),
        _contract_leading_axes,
        axis=0,
    ),
    "einsum": Workload(
        lambda op, x, weight: op("...i,oi->...o", x, weight),
        lambda xp, x, valid, weight: xp.linear(fill(xp, x, valid, -1, 0.0), weight),
        axis=-1,
    ),
    "linear": Workload(
        lambda op, x, weight: op(x, weight),
        lambda xp, x, valid, weight: xp.linear(fill(xp, x, valid, -1, 0.0), weight),
        axis=-1,
    ),
    "layer_norm": Workload(lambda op, x, scale: op(x, scale), _normalize_layer, axis=-1),
    "rms_norm": Workload(lambda op, x, scale: op(x, scale), _normalize_rms, axis=-1),
    "group_norm": _declare_channels_first(lambda op, x, scale: op(x, 1, scale), _normalize_group),
    "batch_norm": _declare_channels_first(lambda op, x, scale: op(x, scale), _normalize_batch),
    "cross_entropy": Workload(
        lambda op, x, labels: op(x, labels),
        _compute_cross_entropy,
        {"functional": Peer(_compute_fused_cross_entropy, ("torch",))},
        axis=-1,
    ),
    "attention": Workload(
        lambda op, x: op(x, x, x), _attend, axis=1, ranks=(3,), masks=("padded",)
    ),
    "conv": _declare_convolution("conv"),
    "conv_transpose": _declare_convolution("conv_transpose"),
    "max_pool": _declare_channels_first(
        lambda op, x: op(x, 2),
        _pool_maximum,
        peers={
            "functional": Peer(
                lambda xp, x, valid: functional.max_pool1d(xp.where(valid, x, -inf), 2), ("torch",)
            )
        },
    ),
    "avg_pool": _declare_channels_first(lambda op, x: op(x, 2), _pool_mean),
}
