"""Normalization, activations and cross-entropy, against native and hand-written masked code."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Case, Group
from benchmarks.inputs import RANDOM, random_normal
from tensorops import MaskedTensor, get_ops

SHAPE = (16, 64, 1024)
GROUP_COUNT = 8
Layers = dict[str, Callable[..., Any]]
"""Functions of a batch, a vector per channel, a vector per step, and a label per row."""


def _list_our_layers(ops: Any) -> Layers:
    return {
        "gelu, approximate": lambda x, *_: ops.gelu(x, approximate=True),
        "softplus": lambda x, *_: ops.softplus(x),
        "leaky_relu": lambda x, *_: ops.leaky_relu(x),
        "elu": lambda x, *_: ops.elu(x),
        "rms_norm": lambda x, _, row, __: ops.rms_norm(x, row),
        "group_norm": lambda x, v, *_: ops.group_norm(x, GROUP_COUNT, v, v),
        "batch_norm": lambda x, v, *_: ops.batch_norm(x, v, v),
        "batch_norm, inference": lambda x, v, *_: ops.batch_norm(x, v, v, mean=v, var=v),
        "cross_entropy": lambda x, _, __, labels: ops.cross_entropy(x, labels),
    }


_TORCH_LAYERS: Layers = {
    "gelu, approximate": lambda x, *_: functional.gelu(x, approximate="tanh"),
    "softplus": lambda x, *_: functional.softplus(x),
    "leaky_relu": lambda x, *_: functional.leaky_relu(x),
    "elu": lambda x, *_: functional.elu(x),
    "rms_norm": lambda x, _, row, __: functional.rms_norm(x, row.shape, row, 1e-6),
    "group_norm": lambda x, v, *_: functional.group_norm(x, GROUP_COUNT, v, v),
    "batch_norm": lambda x, v, *_: functional.batch_norm(x, None, None, v, v, True),
    "batch_norm, inference": lambda x, v, *_: functional.batch_norm(x, v, v, v, v),
    "cross_entropy": lambda x, _, __, labels: functional.cross_entropy(
        x.flatten(0, 1), labels.flatten(), reduction="none"
    ).reshape(labels.shape),
}


def _list_formulas(xp: Any) -> Layers:
    """Return the usual formulas, for NumPy or `jax.numpy`."""

    def standardize(x: Any, axis: Any) -> Any:
        centered = x - x.mean(axis, keepdims=True)
        return centered / xp.sqrt((centered * centered).mean(axis, keepdims=True) + 1e-5)

    def normalize_groups(x: Any, v: Any, *_: Any) -> Any:
        groups = standardize(x.reshape(len(x), GROUP_COUNT, -1), -1)
        return groups.reshape(x.shape) * v[:, None] + v[:, None]

    def apply_statistics(x: Any, v: Any, *_: Any) -> Any:
        return (x - v[:, None]) * (v / xp.sqrt(v + 1e-5))[:, None] + v[:, None]

    def compute_cross_entropy(x: Any, _: Any, __: Any, labels: Any) -> Any:
        shifted = x - x.max(-1, keepdims=True)
        selected = xp.take_along_axis(shifted, labels[..., None], axis=-1)[..., 0]
        return xp.log(xp.exp(shifted).sum(-1)) - selected

    return {
        "gelu, approximate": lambda x, *_: (
            0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))
        ),
        "softplus": lambda x, *_: xp.logaddexp(x, 0),
        "leaky_relu": lambda x, *_: xp.maximum(x, 0.01 * x),
        "elu": lambda x, *_: xp.where(x > 0, x, xp.expm1(x)),
        "rms_norm": lambda x, _, row, __: x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * row,
        "group_norm": normalize_groups,
        "batch_norm": lambda x, v, *_: standardize(x, (0, 2)) * v[:, None] + v[:, None],
        "batch_norm, inference": apply_statistics,
        "cross_entropy": compute_cross_entropy,
    }


def _make_inputs(ops: Any) -> list[Any]:
    vectors = [RANDOM.uniform(0.5, 1.5, size).astype("float32") for size in SHAPE[1:]]
    labels = RANDOM.integers(0, SHAPE[2], SHAPE[:2])
    return [ops.asarray(array) for array in (random_normal(SHAPE), *vectors, labels)]


def _bind_inputs(ops: Any, function: Callable[..., Any], *inputs: Any) -> Callable[[], Any]:
    compiled = jax.jit(function) if ops.name == "jax" else function
    return lambda: ops.synchronize(compiled(*inputs))


def generate_plain_cases(backend: str) -> Iterator[Case]:
    """Yield each layer beside PyTorch's kernel, or the usual formula. JAX compiles both."""
    ops = get_ops(backend)
    inputs = _make_inputs(ops)
    peers = _TORCH_LAYERS if backend == "torch" else _list_formulas(ops.kernels.xp)
    for name, layer in _list_our_layers(ops).items():
        peer = _bind_inputs(ops, peers[name], *inputs)
        yield Case(f"{backend} {name}", _bind_inputs(ops, layer, *inputs), {"native": peer})


def _standardize_valid(xp: Any, x: Any, valid: Any, axis: Any, count: Any) -> Any:
    centered = xp.where(valid, x - xp.where(valid, x, 0.0).sum(axis, keepdims=True) / count, 0.0)
    return centered / xp.sqrt((centered * centered).sum(axis, keepdims=True) / count + 1e-5)


def _group_norm_by_hand(xp: Any, x: Any, v: Any, valid: Any) -> Any:
    groups, valid = x.reshape(len(x), GROUP_COUNT, -1, x.shape[2]), valid[:, None]
    count = valid.sum(3, keepdims=True, dtype=x.dtype) * groups.shape[2]
    groups = _standardize_valid(xp, groups, valid, (2, 3), count)
    return groups.reshape(x.shape) * v[:, None] + v[:, None]


def _batch_norm_by_hand(xp: Any, x: Any, v: Any, valid: Any) -> Any:
    result = _standardize_valid(xp, x, valid, (0, 2), valid.sum(dtype=x.dtype))
    return result * v[:, None] + v[:, None]


def _apply_masked(layer: Callable[..., Any], x: Any, vector: Any, valid: Any) -> Any:
    return layer(MaskedTensor(x, valid=valid), vector)


def generate_masked_cases() -> Iterator[Case]:
    """Yield the layers whose statistics span the padding."""
    peers = {"group_norm": _group_norm_by_hand, "batch_norm": _batch_norm_by_hand}
    valid = np.arange(SHAPE[2]) < RANDOM.integers(200, SHAPE[2], (SHAPE[0], 1, 1))
    for backend, xp in {"numpy": np, "torch": torch, "jax": jax.numpy}.items():
        ops = get_ops(backend)
        inputs = *_make_inputs(ops)[:2], ops.asarray(valid)
        for name, peer in peers.items():
            ours = _bind_inputs(ops, partial(_apply_masked, _list_our_layers(ops)[name]), *inputs)
            by_hand = _bind_inputs(ops, partial(peer, xp), *inputs)
            yield Case(f"{backend} {name}", ours, {"by hand": by_hand})


GROUPS = [
    *[
        Group(f"Plain layers on {backend}", 1 / 1.15, partial(generate_plain_cases, backend))
        for backend in ("numpy", "torch", "jax")
    ],
    Group("Masked normalization against hand-written code", 2, generate_masked_cases),
]
