"""Attention against the native kernels, and distilgpt2's generation against native models."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Case, Group
from benchmarks.inputs import RANDOM, random_normal
from tensorops import get_ops

_GENERATION_SIZES = [(1, 16, 16), (4, 128, 16)]
"""The batch size, the prompt length and the number of generated tokens."""


def _attend_torch(
    q: Any, k: Any, v: Any, mask: Any = None, bias: Any = None, **options: Any
) -> Any:
    options["is_causal"] = options.pop("causal", False)
    attn_mask = bias if mask is None else mask
    return functional.scaled_dot_product_attention(q, k, v, attn_mask, **options)


def _attend_jax(q: Any, k: Any, v: Any, mask: Any = None, bias: Any = None, **options: Any) -> Any:
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    is_causal = options.get("causal", False)
    return jax.nn.dot_product_attention(q, k, v, bias, mask, is_causal=is_causal).swapaxes(1, 2)


def yield_op_cases(backend: str) -> Iterator[Case]:
    """Yield each option of `attention`, eager on PyTorch and compiled on JAX."""
    ops, length = get_ops(backend), 256
    window = np.abs(np.arange(length)[:, None] - np.arange(length)) < 64
    # The query count, the key head count, the tensor options and the other options.
    variants: dict[str, tuple[int, int, dict[str, Any], dict[str, Any]]] = {
        "no option": (length, 8, {}, {}),
        "causal": (length, 8, {}, {"causal": True}),
        "sliding-window mask": (length, 8, {"mask": window}, {}),
        "bias": (length, 8, {"bias": random_normal((1, 8, length, length))}, {}),
        "grouped heads": (length, 2, {}, {"causal": True, "enable_gqa": True}),
        "grouped heads, one query": (1, 2, {}, {"enable_gqa": True}),
    }

    def run(function: Any, operands: list[Any], tensors: dict[str, Any]) -> Any:
        return ops.synchronize(function(*operands, **tensors))

    for name, (query_count, key_heads, arrays, options) in variants.items():
        shapes = [(4, 8, query_count, 64), *[(4, key_heads, length, 64)] * 2]
        operands = [ops.asarray(random_normal(shape)) for shape in shapes]
        tensors = {option: ops.asarray(x) for option, x in arrays.items()}
        ours, native = partial(ops.attention, **options), partial(_attend_torch, **options)
        if backend == "jax":
            ours, native = jax.jit(ours), jax.jit(partial(_attend_jax, **options))
        peer = partial(run, native, operands, tensors)
        yield Case(name, partial(run, ours, operands, tensors), {"native": peer})


@torch.inference_mode()
def _generate_with_transformers(model: Any, prompts: Any, token_count: int) -> Any:
    """Decode in a bare loop, which is faster than `model.generate`."""
    tokens, cache = [prompts], None
    for _ in range(token_count):
        output = model(tokens[-1], cache=cache, logits_to_keep=1)
        cache = output.cache
        tokens.append(output.logits.argmax(-1))
    return torch.cat(tokens[1:], 1)


@jax.jit
def _predict_with_jax(weights: Any, tokens: Any, cache: Any, index: Any) -> Any:
    def project(name: str, x: Any) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize(name: str, x: Any) -> Any:
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions, layers = index + jnp.arange(tokens.shape[1]), []
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for number, (keys, values) in enumerate(cache):
        layer = f"h.{number}"
        qkv = project(f"{layer}.attn.c_attn", normalize(f"{layer}.ln_1", x))
        q, k, v = qkv.reshape(*tokens.shape, 3, -1, 64).transpose(2, 0, 3, 1, 4)
        keys = jax.lax.dynamic_update_slice_in_dim(keys, k, index, 2)
        values = jax.lax.dynamic_update_slice_in_dim(values, v, index, 2)
        layers.append((keys, values))
        visible = jnp.arange(keys.shape[2]) <= positions[:, None]
        heads = jax.nn.softmax(jnp.where(visible, q @ keys.mT / 8, -math.inf)) @ values
        x = x + project(f"{layer}.attn.c_proj", heads.swapaxes(1, 2).reshape(x.shape))
        hidden = project(f"{layer}.mlp.c_fc", normalize(f"{layer}.ln_2", x))
        x = x + project(f"{layer}.mlp.c_proj", jax.nn.gelu(hidden))
    logits = normalize("ln_f", x[:, -1]) @ weights["wte.weight"].T
    return logits, layers, index + tokens.shape[1]


def _generate_with_jax(weights: Any, prompts: Any, token_count: int) -> Any:
    zeros = jnp.zeros((prompts.shape[0], 12, prompts.shape[1] + token_count, 64))
    tokens, cache, index = [prompts], [(zeros, zeros)] * 6, np.int32(0)
    for _ in range(token_count):
        logits, cache, index = _predict_with_jax(weights, tokens[-1], cache, index)
        tokens.append(logits.argmax(1, keepdims=True))
    return jnp.concatenate(tokens[1:], 1).block_until_ready()


def yield_generation_cases(backend: str) -> Iterator[Case]:
    """Yield greedy generation from prompts of equal length. This downloads the model."""
    from transformers import AutoModelForCausalLM

    from examples import text_generation as example

    ops = get_ops(backend)
    weights = example.load_weights(ops)
    if backend == "torch":
        model = AutoModelForCausalLM.from_pretrained(example.MODEL).eval()
        peer_name, peer = "transformers", partial(_generate_with_transformers, model)
        step = example.predict_next
    else:
        # The checkpoint's own (in, out) layout, with which `x @ weight + bias` is fastest.
        stored = {name: x.T if ".c_" in name else x for name, x in weights.items()}
        peer_name, peer = "hand-written", partial(_generate_with_jax, stored)
        step = ops.jit(example.predict_next)

    @torch.inference_mode()
    def generate(prompts: Any, token_count: int) -> Any:
        return ops.synchronize(example.generate(weights, prompts, token_count, step))

    for batch_size, length, token_count in _GENERATION_SIZES:
        inputs = ops.asarray(RANDOM.integers(0, 20000, (batch_size, length))), token_count
        name = f"{token_count} tokens after {batch_size} prompts of {length}"
        yield Case(name, partial(generate, *inputs), {peer_name: partial(peer, *inputs)})


GROUPS = [
    Group("Attention on PyTorch", 1 / 1.15, partial(yield_op_cases, "torch")),
    Group("Attention on JAX, compiled", 1 / 1.15, partial(yield_op_cases, "jax")),
    Group("distilgpt2 on PyTorch", 1 / 1.15, partial(yield_generation_cases, "torch")),
    Group("distilgpt2 on JAX, compiled", 1 / 1.15, partial(yield_generation_cases, "jax")),
]
