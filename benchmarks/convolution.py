"""Convolution and pooling: NumPy against PyTorch, and each framework against its own kernels."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Case, Group
from benchmarks.inputs import random_normal
from tensorops import MaskedTensor, get_ops

CONVOLUTIONS: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, int]]] = {
    "3x3, 64 channels": ((8, 64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
    "3x3, 512 channels": ((8, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
    "3x3, stride 2": ((8, 64, 56, 56), (128, 64, 3, 3), {"stride": 2, "padding": 1}),
    "7x7, stride 2": ((4, 3, 224, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "16x16 patches": ((4, 3, 224, 224), (384, 3, 16, 16), {"stride": 16}),
    "1x1": ((8, 256, 28, 28), (128, 256, 1, 1), {}),
    "depthwise 3x3": ((8, 96, 56, 56), (96, 1, 3, 3), {"padding": 1, "groups": 96}),
    "depthwise 3x3, stride 2": (
        (8, 96, 56, 56),
        (96, 1, 3, 3),
        {"stride": 2, "padding": 1, "groups": 96},
    ),
    "depthwise 7x7": ((8, 384, 14, 14), (384, 1, 7, 7), {"padding": 3, "groups": 384}),
    "1-D, stride 2": ((2, 512, 1600), (512, 512, 3), {"stride": 2}),
    "1-D depthwise, 31 taps": ((8, 256, 500), (256, 1, 31), {"padding": 15, "groups": 256}),
    "1-D, 128 taps, 16 groups": ((2, 768, 150), (768, 48, 128), {"padding": 64, "groups": 16}),
    "1-D filter, 1025 taps": ((4, 1, 48000), (1, 1, 1025), {"padding": 512}),
    "3x3x3": ((2, 32, 16, 32, 32), (32, 32, 3, 3, 3), {"padding": 1}),
    "transposed 4x4": ((8, 128, 28, 28), (128, 64, 4, 4), {"stride": 2, "padding": 1}),
}


def _make_operands(backend: str, name: str) -> list[Any]:
    shape, weight_shape, _ = CONVOLUTIONS[name]
    weight = random_normal(weight_shape) / math.sqrt(math.prod(weight_shape[1:]))
    bias = random_normal((weight_shape[name.startswith("transposed")],))
    return [get_ops(backend).asarray(x) for x in (random_normal(shape), weight, bias)]


def torch_peer_cases(backend: str) -> Iterator[Case]:
    """Yield each convolution on `backend`, beside PyTorch's own."""
    ops = get_ops(backend)
    for name, (shape, _, options) in CONVOLUTIONS.items():
        op = "conv_transpose" if name.startswith("transposed") else "conv"
        operands, native = (
            _make_operands(backend, name),
            getattr(functional, f"{op}{len(shape) - 2}d"),
        )
        peer = partial(native, *map(torch.as_tensor, operands), **options)
        yield Case(name, partial(getattr(ops, op), *operands, **options), {"torch": peer})


def _convolve_in_jax(
    x: Any, weight: Any, bias: Any, stride: int = 1, padding: int = 0, groups: int = 1
) -> Any:
    rank = x.ndim - 2
    result = jax.lax.conv_general_dilated(
        x, weight, (stride,) * rank, [(padding, padding)] * rank, feature_group_count=groups
    )
    return result + bias.reshape(-1, *(1,) * rank)


def _run_jax(function: Any, *operands: Any) -> Any:
    return jax.block_until_ready(function(*operands))


def jax_cases() -> Iterator[Case]:
    """Yield convolutions and pooling on JAX, beside jitted `lax` code."""
    ops = get_ops("jax")
    for name in ("3x3, 64 channels", "7x7, stride 2", "1x1", "1-D, stride 2"):
        operands, options = _make_operands("jax", name), CONVOLUTIONS[name][2]
        peer = partial(_run_jax, jax.jit(partial(_convolve_in_jax, **options)), *operands)
        yield Case(name, partial(_run_jax, partial(ops.conv, **options), *operands), {"lax": peer})
    x, window = ops.asarray(random_normal((8, 64, 56, 56))), (1, 1, 2, 2)
    peers = {
        "max_pool": lambda x: jax.lax.reduce_window(
            x, -np.inf, jax.lax.max, window, window, "VALID"
        ),
        "avg_pool": lambda x: (
            jax.lax.reduce_window(x, 0.0, jax.lax.add, window, window, "VALID") / 4
        ),
    }
    for op, function in peers.items():
        yield Case(
            op,
            partial(_run_jax, getattr(ops, op), x, 2),
            {"lax": partial(_run_jax, jax.jit(function), x)},
        )


def pooling_cases() -> Iterator[Case]:
    """Yield pooling on NumPy and PyTorch, beside PyTorch's own."""
    x, options = random_normal((8, 64, 56, 56)), {"stride": 2, "padding": 1}
    natives = {
        "max_pool": functional.max_pool2d,
        "avg_pool": partial(functional.avg_pool2d, count_include_pad=False),
    }
    for backend in ("numpy", "torch"):
        ops = get_ops(backend)
        for op, native in natives.items():
            ours = partial(getattr(ops, op), ops.asarray(x), 3, **options)
            yield Case(
                f"{backend} {op}",
                ours,
                {"torch": partial(native, torch.as_tensor(x), 3, **options)},
            )


def masked_cases() -> Iterator[Case]:
    """Yield a padded batch on PyTorch, beside code that zeroes the padding and updates lengths."""
    ops = get_ops("torch")
    x, weight, bias = _make_operands("torch", "1-D, stride 2")
    lengths = torch.tensor([1600, 700])
    batch = MaskedTensor(x, valid=torch.arange(1600) < lengths[:, None, None])

    def convolve_by_hand() -> Any:
        zeroed = torch.where(torch.arange(1600) < lengths[:, None, None], x, 0)
        result = functional.conv1d(zeroed, weight, bias, stride=2, padding=1)
        return result, (lengths - 1) // 2 + 1

    def convolve() -> Any:
        result = ops.conv(batch, weight, bias, stride=2, padding=1)
        return result, result.valid[:, 0].sum(1)

    yield Case("1-D, stride 2", convolve, {"hand-written": convolve_by_hand})


GROUPS = [
    Group("Convolution on NumPy, against PyTorch", 1 / 2, partial(torch_peer_cases, "numpy")),
    Group("Convolution on PyTorch", 1 / 1.15, partial(torch_peer_cases, "torch")),
    Group("Convolution and pooling on JAX", 1 / 1.15, jax_cases),
    Group("Pooling against PyTorch", 1 / 1.15, pooling_cases),
    Group("Masked convolution on PyTorch", 1 / 1.15, masked_cases),
]
