"""`scan` against `lax.scan`, the GRU example against its peers, and `grad` against `backward`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils import rnn

from benchmarks.harness import Case, Group
from benchmarks.inputs import random_normal
from examples import bidirectional_gru as example
from tensorops import MaskedTensor, get_ops, nn, tree

BATCH_SIZE, STEP_COUNT, SIZE = 32, 64, 128
LENGTHS = np.linspace(STEP_COUNT, STEP_COUNT / 4, BATCH_SIZE).astype(np.int64)


def _run_native_step(xp: Any, sigmoid: Any, weight: Any, bias: Any, state: Any, x: Any) -> Any:
    hidden = state @ weight.T + bias
    gates = sigmoid(x[:, : 2 * SIZE] + hidden[:, : 2 * SIZE])
    candidate = xp.tanh(x[:, 2 * SIZE :] + gates[:, :SIZE] * hidden[:, 2 * SIZE :])
    return candidate + gates[:, SIZE:] * (state - candidate)


def _get_direction_weights(weights: Any, suffix: str) -> list[Any]:
    return [
        weights[f"{name}_{suffix}"] for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
    ]


def _run_lax_scan(weights: Any, x: Any, valid: Any) -> Any:
    input_weight, input_bias, weight, bias = _get_direction_weights(weights, "l0")

    def step(state: Any, inputs: Any) -> Any:
        updated = _run_native_step(jnp, jax.nn.sigmoid, weight, bias, state, inputs[0])
        return updated if valid is None else jnp.where(inputs[1], updated, state), updated

    x = x if valid is None else jnp.where(valid, x, 0)
    inputs = jax.tree.map(lambda x: x.swapaxes(0, 1), (x @ input_weight.T + input_bias, valid))
    last, states = jax.lax.scan(step, jnp.zeros((BATCH_SIZE, SIZE)), inputs)
    return last, states.swapaxes(0, 1)


def _run_scan(weights: Any, x: Any, valid: Any) -> Any:
    batch = x if valid is None else MaskedTensor(x, valid=valid)
    return example.run_direction(weights, batch, reverse=False)


def _create_inputs(backend: str) -> tuple[Any, Any, Any]:
    ops = get_ops(backend)
    x = ops.asarray(random_normal((BATCH_SIZE, STEP_COUNT, SIZE)))
    valid = ops.asarray(np.arange(STEP_COUNT)[:, None] < LENGTHS[:, None, None])
    return nn.GRU(SIZE, SIZE, bidirectional=True, seed=0).to(backend).state_dict(), x, valid


def _run_jax(function: Any, *args: Any) -> Any:
    return jax.block_until_ready(function(*args))


def _compile_and_run(function: Any, *args: Any) -> Any:
    return _run_jax(jax.jit(lambda *args: function(*args)), *args)  # a new function is not cached


def _differentiate(function: Any) -> Any:
    return jax.grad(lambda *args: function(*args)[0].sum())


def generate_scan_cases() -> Iterator[Case]:
    """Yield one direction of the GRU, compiled by JAX."""
    weights, x, valid = _create_inputs("jax")
    for label, mask in [("plain", None), ("masked", valid)]:
        functions = _run_scan, _run_lax_scan
        variants = {
            "compile and run": [partial(_compile_and_run, f) for f in functions],
            "run": [partial(_run_jax, jax.jit(f)) for f in functions],
            "gradient": [partial(_run_jax, jax.jit(_differentiate(f))) for f in functions],
        }
        for name, calls in variants.items():
            ours, native = [partial(call, weights, x, mask) for call in calls]
            yield Case(f"{label}, {name}", ours, {"lax.scan": native})


def _run_torch_loop(weights: Any, x: Any, valid: Any) -> Any:
    outputs, x = [], torch.where(valid, x, 0)
    for suffix, direction in [("l0", 1), ("l0_reverse", -1)]:
        input_weight, input_bias, weight, bias = _get_direction_weights(weights, suffix)
        rows = functional.linear(x, input_weight, input_bias).unbind(1)
        state, states = torch.zeros(BATCH_SIZE, SIZE), []
        for row, is_valid in list(zip(rows, valid.unbind(1), strict=True))[::direction]:
            updated = _run_native_step(torch, torch.sigmoid, weight, bias, state, row)
            state = torch.where(is_valid, updated, state)
            states.append(state)
        outputs.append(torch.stack(states[::direction], 1))
    return torch.cat(outputs, 2)


def generate_gru_cases() -> Iterator[Case]:
    """Yield the bidirectional GRU on a padded batch, in eager PyTorch."""
    weights, x, valid = _create_inputs("torch")
    model = torch.nn.GRU(SIZE, SIZE, batch_first=True, bidirectional=True).requires_grad_(False)
    model.load_state_dict(weights)

    def run_packed() -> Any:
        outputs, _ = model(rnn.pack_padded_sequence(x, torch.tensor(LENGTHS), batch_first=True))
        return rnn.pad_packed_sequence(outputs, batch_first=True)[0]

    yield Case(
        "forward",
        lambda: example.run_gru(weights, MaskedTensor(x, valid=valid))[0],
        {"nn.GRU": run_packed, "loop": partial(_run_torch_loop, weights, x, valid)},
    )


def _compute_encoder_loss(weights: Any, x: Any) -> Any:
    ops = get_ops(x)
    heads = ops.reshape(
        ops.linear(ops.layer_norm(x), weights[0]), (BATCH_SIZE, STEP_COUNT, 3, 4, -1)
    )
    attended = ops.attention(*ops.unstack(ops.permute_dims(heads, (2, 0, 3, 1, 4))))
    x = x + ops.reshape(ops.permute_dims(attended, (0, 2, 1, 3)), x.shape)
    x = x + ops.linear(ops.relu(ops.linear(ops.layer_norm(x), weights[1])), weights[2])
    return MaskedTensor(ops.mean(x * x)).filled()


def _run_backward(compute_loss: Any, weights: Any, x: Any) -> Any:
    parameters = tree.map(lambda weight: weight.detach().requires_grad_(), weights)
    compute_loss(parameters, x).backward()
    return tree.map(lambda parameter: parameter.grad, parameters)


def generate_gradient_cases() -> Iterator[Case]:
    """Yield training steps, differentiated by `ops.grad` and by `backward`."""
    ops = get_ops("torch")
    gru_weights, x, valid = _create_inputs("torch")
    shapes = [(3 * SIZE, SIZE), (4 * SIZE, SIZE), (SIZE, 4 * SIZE)]
    weights = [ops.asarray(random_normal(shape)) / 16 for shape in shapes]
    masked = MaskedTensor(x, valid=valid)
    steps = {
        "plain encoder layer": (_compute_encoder_loss, weights, x),
        "masked encoder layer": (_compute_encoder_loss, weights, masked),
        "masked GRU": (lambda *args: example.run_gru(*args)[1].sum(), gru_weights, masked),
    }
    for name, (compute_loss, *args) in steps.items():
        peer = partial(_run_backward, compute_loss, *args)
        yield Case(name, partial(ops.grad(compute_loss), *args), {"backward": peer})


GROUPS = [
    Group("A 64-step scan on JAX", 1 / 1.2, generate_scan_cases),
    Group("A bidirectional GRU on PyTorch", 1 / 1.15, generate_gru_cases),
    Group("ops.grad on PyTorch", 1 / 1.1, generate_gradient_cases),
]
