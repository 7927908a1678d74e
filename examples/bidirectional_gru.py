"""A bidirectional GRU on `scan`, written once for every backend. It never mentions padding.

python examples/bidirectional_gru.py [--backend jax]
"""

import argparse
from typing import Any

from tensorops import MaskedTensor, get_ops, nn

Weights = dict[str, Any]
"""The tensors of a one-layer `torch.nn.GRU`, by their names in its `state_dict`."""


def run_direction(weights: Weights, x: Any, *, reverse: bool) -> tuple[Any, Any]:
    """Return the last state and all states of one direction, for `x` of (batch, time, features)."""
    ops, suffix = get_ops(x), "l0_reverse" if reverse else "l0"
    weight, bias = weights[f"weight_hh_{suffix}"], weights[f"bias_hh_{suffix}"]
    size = weight.shape[1]

    def step(state: Any, projected: Any) -> tuple[Any, Any]:
        x_gates, x_candidate = ops.split(projected, [2 * size, size], axis=1)
        gates, candidate = ops.split(ops.linear(state, weight, bias), [2 * size, size], axis=1)
        reset, update = ops.split(ops.sigmoid(x_gates + gates), [size, size], axis=1)
        candidate = ops.tanh(x_candidate + reset * candidate)
        state = candidate + update * (state - candidate)
        return state, state

    projected = ops.linear(x, weights[f"weight_ih_{suffix}"], weights[f"bias_ih_{suffix}"])
    init = ops.zeros((x.shape[0], size), dtype=x.dtype, device=ops.device_of(x))
    return ops.scan(step, init, projected, axis=1, reverse=reverse)


def run_gru(weights: Weights, x: Any) -> tuple[Any, Any]:
    """Return the outputs (batch, time, 2 * size) and the last states (2, batch, size)."""
    ops = get_ops(x)
    forward_last, forward = run_direction(weights, x, reverse=False)
    backward_last, backward = run_direction(weights, x, reverse=True)
    return ops.concat([forward, backward], axis=2), ops.stack([forward_last, backward_last])


def main() -> None:
    """Run sequences of different lengths as one batch, and compare with each sequence alone."""
    parser = argparse.ArgumentParser(description="Run a bidirectional GRU on a ragged batch.")
    parser.add_argument("--backend", default="numpy")
    ops = get_ops(parser.parse_args().backend)
    weights = nn.GRU(8, 16, bidirectional=True, seed=0).to(ops.name).state_dict()
    sequences = [ops.random_normal((length, 8), seed=100 + length) for length in (9, 2, 5)]
    _, last = run_gru(weights, MaskedTensor.from_sequences(sequences))
    alone = ops.concat([run_gru(weights, sequence[None])[1] for sequence in sequences], axis=1)
    error = ops.max(ops.abs(last - alone))
    print(f"largest difference from each sequence alone: {float(error):.1e}")


if __name__ == "__main__":
    main()
