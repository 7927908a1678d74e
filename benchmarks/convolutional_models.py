"""wav2vec2 and ResNet-18 against transformers, and against the same models in jitted JAX."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch

from benchmarks.harness import Case, Group
from benchmarks.inputs import random_normal
from tensorops import MaskedTensor, get_ops

IMAGES_SHAPE, CLIPS_SHAPE = (4, 3, 224, 224), (2, 32_000)


def _run_jax_resnet(weights: Any, x: Any) -> Any:
    def convolve(name: str, x: Any, stride: int) -> Any:
        kernel = weights[f"{name}.convolution.weight"]
        scale, shift, mean, var = (
            weights[f"{name}.normalization.{key}"][:, None, None]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        x = jax.lax.conv(x, kernel, (stride, stride), [(kernel.shape[-1] // 2,) * 2] * 2)
        return (x - mean) * (scale * jax.lax.rsqrt(var + 1e-5)) + shift

    x = jax.nn.relu(convolve("resnet.embedder.embedder", x, 2))
    padding = (0, 0), (0, 0), (1, 1), (1, 1)
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)
    for index in range(8):
        block = f"resnet.encoder.stages.{index // 2}.layers.{index % 2}"
        stride = 2 if index in (2, 4, 6) else 1
        shortcut = x if stride == 1 else convolve(f"{block}.shortcut", x, stride)
        x = jax.nn.relu(convolve(f"{block}.layer.0", x, stride))
        x = jax.nn.relu(convolve(f"{block}.layer.1", x, 1) + shortcut)
    return x.mean((2, 3)) @ weights["classifier.1.weight"].T + weights["classifier.1.bias"]


def _standardize(x: Any, eps: float = 1e-5) -> Any:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + eps)


def _run_jax_wav2vec2(weights: Any, x: Any) -> Any:
    gelu = partial(jax.nn.gelu, approximate=False)

    def project(name: str, x: Any) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalize(name: str, x: Any) -> Any:
        return _standardize(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = _standardize(x, 1e-7)[:, None]
    for index, stride in enumerate((5, 2, 2, 2, 2, 2, 2)):
        layer = f"feature_extractor.conv_layers.{index}"
        x = jax.lax.conv(x, weights[f"{layer}.conv.weight"], (stride,), "VALID")
        if index == 0:
            scale, shift = (weights[f"{layer}.layer_norm.{key}"] for key in ("weight", "bias"))
            x = _standardize(x) * scale[:, None] + shift[:, None]
        x = gelu(x)
    x = project("feature_projection.projection", normalize("feature_projection.layer_norm", x.mT))
    kernel, bias = (weights[f"encoder.pos_conv_embed.conv.{key}"] for key in ("weight", "bias"))
    positions = jax.lax.conv_general_dilated(x.mT, kernel, (1,), [(64, 63)], feature_group_count=16)
    x = normalize("encoder.layer_norm", x + gelu(positions.mT + bias))
    for layer in (f"encoder.layers.{index}" for index in range(12)):
        q, k, v = (
            project(f"{layer}.attention.{part}_proj", x).reshape(*x.shape[:2], 12, -1)
            for part in "qkv"
        )
        mixed = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
        x = normalize(f"{layer}.layer_norm", x + project(f"{layer}.attention.out_proj", mixed))
        hidden = gelu(project(f"{layer}.feed_forward.intermediate_dense", x))
        update = project(f"{layer}.feed_forward.output_dense", hidden)
        x = normalize(f"{layer}.final_layer_norm", x + update)
    return project("lm_head", x)


def _make_input(backend: str, shape: tuple[int, ...], masked: bool) -> tuple[Any, Any]:
    """Return a plain batch, and the same with an all-true mask of a padded batch's shape."""
    ops = get_ops(backend)
    x = ops.asarray(random_normal(shape))
    mask_shape = shape if len(shape) == 2 else (shape[0], 1, *shape[2:])
    return x, MaskedTensor(x, valid=ops.ones(mask_shape, dtype="bool")) if masked else x


def torch_cases(masked: bool) -> Iterator[Case]:
    """Yield both models on PyTorch. This downloads them."""
    from transformers import AutoModelForCTC, AutoModelForImageClassification

    from examples import image_classification, speech_recognition

    @torch.inference_mode()
    def run_native(model: Any, x: Any) -> Any:
        return model(torch.layer_norm(x, x.shape[1:], eps=1e-7) if x.ndim == 2 else x).logits

    for example, loader, shape in [
        (image_classification, AutoModelForImageClassification, IMAGES_SHAPE),
        (speech_recognition, AutoModelForCTC, CLIPS_SHAPE),
    ]:
        model, (x, batch) = (
            loader.from_pretrained(example.MODEL).eval(),
            _make_input("torch", shape, masked),
        )
        ours = partial(
            torch.inference_mode()(example.compute_logits), example.load_weights("torch"), batch
        )
        yield Case(example.MODEL, ours, {"transformers": partial(run_native, model, x)})


def jax_cases(masked: bool) -> Iterator[Case]:
    """Yield both models under `jax.jit`. This downloads them."""
    from examples import image_classification, speech_recognition

    def run(function: Any, *operands: Any) -> Any:
        return jax.block_until_ready(function(*operands))

    for example, native, shape in [
        (image_classification, _run_jax_resnet, IMAGES_SHAPE),
        (speech_recognition, _run_jax_wav2vec2, CLIPS_SHAPE),
    ]:
        weights, (x, batch) = example.load_weights("jax"), _make_input("jax", shape, masked)
        ours = partial(run, jax.jit(example.compute_logits), weights, batch)
        yield Case(example.MODEL, ours, {"hand-written": partial(run, jax.jit(native), weights, x)})


GROUPS = [
    Group("Convolutional models on PyTorch, plain", 1 / 1.15, partial(torch_cases, False)),
    Group("Convolutional models on PyTorch, all-true mask", 1 / 1.15, partial(torch_cases, True)),
    Group("Convolutional models on JAX, plain", 1 / 1.15, partial(jax_cases, False)),
    Group("Convolutional models on JAX, all-true mask", 1 / 1.15, partial(jax_cases, True)),
]
