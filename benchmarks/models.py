"""Whole models: MiniLM against transformers, and compiled code against its native equivalent."""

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
from benchmarks.inputs import RANDOM, random_mask, random_normal
from tensorops import MaskedTensor, get_ops


def minilm_cases(padding: float) -> Iterator[Case]:
    """Yield batches of which about `padding` is masked out. This downloads the model."""
    from transformers import AutoModel

    from examples import sentence_embeddings as example

    weights = example.load_weights(get_ops("torch"))
    reference = AutoModel.from_pretrained(example.MODEL).eval()

    @torch.inference_mode()
    def ours(ids: Any, lengths: Any) -> Any:
        return example.embed(weights, MaskedTensor.from_lengths(ids, lengths))

    @torch.inference_mode()
    def theirs(ids: Any, lengths: Any) -> Any:
        valid = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
        states = reference(input_ids=ids, attention_mask=valid).last_hidden_state
        return functional.normalize((states * valid[..., None]).sum(1) / lengths[:, None])

    for batch, steps in [(16, 128), (48, 40)]:
        lengths = np.full(batch, steps)
        if padding:
            mean = ((1 - padding) * batch - 1) * steps / (batch - 1)
            lengths[1:] = np.linspace(mean / 4, 7 * mean / 4, batch - 1).round()
        inputs = torch.tensor(RANDOM.integers(1000, 20000, (batch, steps))), torch.tensor(lengths)
        name = f"{batch} sentences of up to {steps} tokens"
        yield Case(name, partial(ours, *inputs), {"transformers": partial(theirs, *inputs)})


def _pooling(x: Any, valid: Any, weight: Any) -> Any:
    ops, batch = get_ops(x), MaskedTensor(x, valid=valid)
    weights = ops.softmax(batch @ weight[0], axis=1)
    return ops.sum(batch * weights[..., None], axis=1).filled(0.0)


def _native_pooling(xp: Any, nn: Any, x: Any, valid: Any, weight: Any) -> Any:
    x = xp.where(valid, x, 0.0)
    weights = nn.softmax(xp.where(valid[..., 0], x @ weight[0], -math.inf), 1)
    return (x * weights[..., None]).sum(1)


def _layer(x: Any, valid: Any, weight: Any) -> Any:
    ops = get_ops(x)
    return x + ops.linear(ops.relu(ops.linear(x, weight)), weight)


def _native_layer(xp: Any, nn: Any, x: Any, valid: Any, weight: Any) -> Any:
    return x + nn.relu(x @ weight.T) @ weight.T


def _standardize(x: Any, valid: Any, weight: Any) -> Any:
    batch = MaskedTensor(x, valid=valid)
    return ((batch - batch.mean(1, keepdims=True)) / batch.std(1, keepdims=True)).filled(0.0)


def _native_standardize(xp: Any, nn: Any, x: Any, valid: Any, weight: Any) -> Any:
    count = valid.sum(1, keepdims=True)
    centered = xp.where(valid, x - xp.where(valid, x, 0.0).sum(1, keepdims=True) / count, 0.0)
    return centered / xp.sqrt((centered * centered).sum(1, keepdims=True) / count)


def _product(x: Any, valid: Any, weight: Any) -> Any:
    batch = MaskedTensor(x, valid=valid)
    return (batch.mT @ batch).filled(0.0)


def _native_product(xp: Any, nn: Any, x: Any, valid: Any, weight: Any) -> Any:
    x = xp.where(valid, x, 0.0)
    return x.mT @ x


def compiled_cases() -> Iterator[Case]:
    """Yield functions compiled by each framework's own compiler."""
    shape = (32, 200, 256)
    functions = {
        "plain layer": (_layer, _native_layer),
        "masked attention pooling": (_pooling, _native_pooling),
        "masked standardising": (_standardize, _native_standardize),
        "masked product over time": (_product, _native_product),
    }
    frameworks = {
        "torch": (partial(torch.compile, fullgraph=True), torch, functional),
        "jax": (jax.jit, jnp, jax.nn),
    }
    for backend, (compile_, xp, nn) in frameworks.items():
        ops = get_ops(backend)
        arrays = random_normal(shape), random_mask("padded", shape), random_normal((256, 256)) / 16
        inputs = [ops.asarray(x) for x in arrays]

        def run(function: Any, ops: Any = ops, inputs: Any = inputs) -> Any:
            return ops.synchronize(function(*inputs))

        for name, (ours, native) in functions.items():
            peer = partial(run, compile_(partial(native, xp, nn)))
            yield Case(f"{backend} {name}", partial(run, compile_(ours)), {"native": peer})


GROUPS = [
    Group("MiniLM on PyTorch, no padding", 1 / 1.15, partial(minilm_cases, 0)),
    Group("MiniLM on PyTorch, 60% padding", 1.5, partial(minilm_cases, 0.6)),
    Group("Compiled code against native code", 1 / 1.1, compiled_cases),
]
