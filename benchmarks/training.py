"""Training steps on NumPy, against the autograd package and against eager PyTorch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
import torch
from autograd.scipy.special import erf, logsumexp
from torch.nn import functional

from benchmarks.harness import Case, Group
from benchmarks.inputs import RANDOM, random_normal
from tensorops import get_ops

OPS = get_ops("numpy")
HEAD_COUNT = 4


class Ours:
    """The layers that the models call, from tensorops. The peers have the same methods."""

    linear, relu, gelu, layer_norm = OPS.linear, OPS.relu, OPS.gelu, OPS.layer_norm
    attention, swapaxes, mean = OPS.attention, OPS.swapaxes, OPS.mean

    def conv_and_pool(self, x: Any, weight: Any, bias: Any) -> Any:
        """Return a padded 3 by 3 convolution, halved by max pooling."""
        return OPS.max_pool(OPS.conv(x, weight, bias, padding=1), 2)

    def compute_loss(self, logits: Any, labels: Any) -> Any:
        """Return the mean cross-entropy."""
        return OPS.mean(OPS.cross_entropy(logits, labels))


class Torch:
    """PyTorch's fused layers."""

    linear, relu = staticmethod(functional.linear), staticmethod(functional.relu)
    gelu, swapaxes = staticmethod(functional.gelu), staticmethod(torch.swapaxes)
    attention = staticmethod(functional.scaled_dot_product_attention)
    mean, compute_loss = staticmethod(torch.mean), staticmethod(functional.cross_entropy)

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], weight, bias)

    def conv_and_pool(self, x: Any, weight: Any, bias: Any) -> Any:
        return functional.max_pool2d(functional.conv2d(x, weight, bias, padding=1), 2)


class Autograd:
    """The same layers in autograd's NumPy, each product as one call of BLAS."""

    swapaxes, mean = staticmethod(anp.swapaxes), staticmethod(anp.mean)

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        rows = anp.matmul(x.reshape(-1, x.shape[-1]), weight.T) + bias
        return rows.reshape(*x.shape[:-1], -1)

    def relu(self, x: Any) -> Any:
        return x * (x > 0)

    def gelu(self, x: Any) -> Any:
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        centered = x - anp.mean(x, -1, keepdims=True)
        variance = anp.mean(centered * centered, -1, keepdims=True)
        return centered / anp.sqrt(variance + 1e-5) * weight + bias

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        scores = anp.matmul(q / math.sqrt(q.shape[-1]), anp.swapaxes(k, -1, -2))
        weights = anp.exp(scores - autograd.tracer.getval(scores).max(-1, keepdims=True))
        return anp.matmul(weights / anp.sum(weights, -1, keepdims=True), v)

    def conv_and_pool(self, x: Any, weight: Any, bias: Any) -> Any:
        # Faster than autograd's own `convolve`, which calls no BLAS.
        batch, _, height, width = x.shape
        padded = anp.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), "constant")
        taps = [padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]
        columns = anp.stack(taps, 2).reshape(batch, -1, height * width)
        y = anp.matmul(weight.reshape(len(weight), -1), columns) + bias[:, None]
        return anp.max(y.reshape(batch, -1, height // 2, 2, width // 2, 2), (3, 5))

    def compute_loss(self, logits: Any, labels: Any) -> Any:
        return anp.mean(logsumexp(logits, 1) - logits[np.arange(len(labels)), labels])


def _run_mlp(layers: Any, parameters: list[Any], x: Any) -> Any:
    for weight, bias in parameters[:-1]:
        x = layers.relu(layers.linear(x, weight, bias))
    return layers.linear(x, *parameters[-1])


def _run_transformer(layers: Any, parameters: list[Any], x: Any) -> Any:
    for start in range(0, len(parameters) - 1, 8):
        norm, *projections, output, second_norm, up, down = parameters[start : start + 8]
        normalized, head_shape = layers.layer_norm(x, *norm), (*x.shape[:2], HEAD_COUNT, -1)
        heads = [layers.linear(normalized, *each).reshape(head_shape) for each in projections]
        mixed = layers.attention(*[layers.swapaxes(each, 1, 2) for each in heads])
        x = x + layers.linear(layers.swapaxes(mixed, 1, 2).reshape(x.shape), *output)
        hidden = layers.gelu(layers.linear(layers.layer_norm(x, *second_norm), *up))
        x = x + layers.linear(hidden, *down)
    return layers.linear(layers.mean(x, axis=1), *parameters[-1])


def _run_convnet(layers: Any, parameters: list[Any], x: Any) -> Any:
    for weight, bias in parameters[:-1]:
        x = layers.relu(layers.conv_and_pool(x, weight, bias))
    return layers.linear(x.reshape(x.shape[0], -1), *parameters[-1])


def _make_layer(*shape: int) -> tuple[Any, Any]:
    return random_normal(shape) / math.sqrt(math.prod(shape[1:])), random_normal(shape[:1])


def _list_models() -> Iterator[tuple[str, Callable[..., Any], list[Any], Any]]:
    for batch, width in [(32, 64), (256, 512)]:
        layers = [_make_layer(width, width) for _ in range(3)] + [_make_layer(10, width)]
        yield f"MLP, {batch} by {width}", _run_mlp, layers, random_normal((batch, width))
    for batch, steps, width in [(4, 16, 32), (16, 64, 128)]:
        shapes = [(width,), *[(width, width)] * 4, (width,), (4 * width, width), (width, 4 * width)]
        layers = [_make_layer(*shape) for shape in [*shapes * 2, (10, width)]]
        x = random_normal((batch, steps, width))
        yield f"transformer, {batch} by {steps} by {width}", _run_transformer, layers, x
    for batch, size, width in [(8, 16, 8), (32, 32, 32)]:
        shapes = [(width, 3, 3, 3), (2 * width, width, 3, 3), (10, width * size * size // 8)]
        layers, x = [_make_layer(*shape) for shape in shapes], random_normal((batch, 3, size, size))
        yield f"convolutional, {batch} by {size} by {size}", _run_convnet, layers, x


def _compute_loss(layers: Any, model: Any, x: Any, labels: Any, parameters: list[Any]) -> Any:
    return layers.compute_loss(model(layers, parameters, x), labels)


def _step_torch(model: Any, x: Any, labels: Any, parameters: list[Any]) -> Any:
    loss = _compute_loss(Torch(), model, x, labels, parameters)
    return torch.autograd.grad(loss, [tensor for layer in parameters for tensor in layer])


def make_cases(peer: str) -> Iterator[Case]:
    """Yield the gradients of each model's loss, beside `peer`."""
    for name, model, parameters, x in _list_models():
        labels = RANDOM.integers(0, 10, len(x))
        ours = partial(OPS.grad(partial(_compute_loss, Ours(), model, x, labels)), parameters)
        if peer == "autograd":
            loss = partial(_compute_loss, Autograd(), model, x, labels)
            theirs = partial(autograd.grad(loss), parameters)
        else:
            tensors = [[torch.tensor(y, requires_grad=True) for y in layer] for layer in parameters]
            theirs = partial(_step_torch, model, torch.tensor(x), torch.tensor(labels), tensors)
        yield Case(name, ours, {peer: theirs})


GROUPS = [
    Group("Training steps on NumPy against autograd", 2, partial(make_cases, "autograd")),
    Group("Training steps on NumPy against PyTorch", 1 / 2, partial(make_cases, "PyTorch")),
]
