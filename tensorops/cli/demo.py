"""`tensorops demo`: one masked model on NumPy, PyTorch and JAX, compared with `numpy.ma`."""

import inspect
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorops_cpu
from tensorops import MaskedTensor, Ops, available_backends, get_ops
from tensorops.cli.table import print_table

BATCH, TIME, FEATURES, CLASSES = 64, 512, 128, 10
BACKENDS = ("numpy", "torch", "jax")
TOLERANCE = 1e-4


def model(x: Any, weight: Any) -> Any:
    """Pool each sequence into statistics over time, and classify those."""
    ops = get_ops(x, weight)
    pooled = [ops.mean(x, axis=1), ops.std(x, axis=1), ops.max(x, axis=1)]
    return ops.tanh(ops.linear(ops.concat(pooled, axis=1), weight))


def _run_model_on_numpy_ma(x: Any, weight: Any) -> Any:
    ma: Any = np.ma
    pooled = ma.concatenate([x.mean(axis=1), x.std(axis=1), x.max(axis=1)], axis=1)
    return ma.tanh(ma.dot(pooled, weight.T))


def run() -> int:
    """Print the comparison. The status is 1 if a backend disagrees or a gradient leaks."""
    rng = np.random.default_rng(0)
    lengths = np.append(0, rng.integers(2, TIME + 1, BATCH - 1))
    data = rng.standard_normal((BATCH, TIME, FEATURES), np.float32)
    data[np.arange(TIME) >= lengths[:, None]] = np.nan
    weight = rng.standard_normal((CLASSES, 3 * FEATURES), np.float32) / (3 * FEATURES)
    masked_out = np.isnan(data)

    def run_numpy_ma() -> Any:
        with np.errstate(all="ignore"):
            return _run_model_on_numpy_ma(np.ma.MaskedArray(data, mask=masked_out), weight)

    print(inspect.getsource(model))
    print(f"Input: {BATCH} sequences of 0 to {lengths.max()} steps with {FEATURES} features.")
    print(f"The padding, {masked_out.mean():.0%} of the batch, holds NaN.")
    print(f"Fused kernels: {tensorops_cpu.get_status()}\n", flush=True)
    expected, peer_seconds = run_numpy_ma(), _measure_seconds(run_numpy_ma)
    rows = [
        ("backend", "against numpy.ma", "gradients", "time", "speed-up"),
        ("numpy.ma", "-", "-", f"{peer_seconds * 1e3:.1f} ms", "-"),
    ]
    passed = True
    for name in (name for name in BACKENDS if name in available_backends()):
        ops = get_ops(name)
        values, matrix = ops.asarray(data), ops.asarray(weight)

        def forward(values: Any = values, matrix: Any = matrix) -> Any:
            return model(MaskedTensor.from_lengths(values, lengths.tolist()), matrix)

        result = forward().to_numpy_ma()
        error = float(np.abs(result - expected).max())
        agrees = error <= TOLERANCE and np.array_equal(result.mask, expected.mask)
        gradients_ok = _check_gradients(ops, forward, values, matrix, masked_out)
        seconds = _measure_seconds(lambda ops=ops, forward=forward: ops.synchronize(forward()))  # type: ignore[misc]
        passed = passed and agrees and gradients_ok
        agreement = f"{'agrees' if agrees else 'DIFFERS'}, error {error:.0e}"
        gradients = "finite, 0 in the padding" if gradients_ok else "LEAK"
        timing = f"{seconds * 1e3:.1f} ms", f"{peer_seconds / seconds:.1f}x"
        rows.append((name, agreement, gradients, *timing))
    print_table(rows)
    missing = [name for name in BACKENDS if name not in available_backends()]
    if missing:
        print(f"\nFor more backends: pip install 'tensorops[{','.join(missing)}]'")
    return int(not passed)


def _measure_seconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=1, repeat=7))


def _check_gradients(
    ops: Ops[Any], forward: Callable[..., Any], values: Any, weight: Any, masked_out: Any
) -> bool:
    """Return whether all gradients are finite, and 0 in the padding."""
    gradient = ops.grad(lambda *inputs: ops.sum(forward(*inputs)), argnums=(0, 1))
    values_gradient, weight_gradient = map(ops.to_numpy, gradient(values, weight))
    finite = np.isfinite(values_gradient).all() and np.isfinite(weight_gradient).all()
    return bool(finite and not values_gradient[masked_out].any())
