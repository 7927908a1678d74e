"""Random ops beside each framework's own generator. Only the distributions can agree."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.harness import Case, Group, to_host_array
from benchmarks.inputs import RANDOM, random_normal
from tensorops import get_ops

RATE = 0.1


def assert_moments_agree(ours: Any, theirs: Any) -> None:
    """Raise unless two samples have the same shape, mean and spread, within sampling error."""
    a, b = to_host_array(ours), to_host_array(theirs)
    np.testing.assert_equal(a.shape, b.shape)
    tolerance = 6 * b.std() / a.size**0.5
    np.testing.assert_allclose([a.mean(), a.std()], [b.mean(), b.std()], atol=tolerance)


def _make_native_calls(backend: str, x: Any) -> dict[str, Any]:
    shape = tuple(x.shape)
    if backend == "numpy":
        return {
            "uniform": lambda: RANDOM.random(shape, np.float32),
            "normal": lambda: RANDOM.standard_normal(shape, np.float32),
            "integers": lambda: RANDOM.integers(0, 1000, shape),
            "categorical": lambda: (x + RANDOM.gumbel(size=shape)).argmax(-1),
            "dropout": lambda: x * (RANDOM.random(shape, np.float32) >= RATE) / (1 - RATE),
        }
    if backend == "torch":
        return {
            "uniform": lambda: torch.rand(shape),
            "normal": lambda: torch.randn(shape),
            "integers": lambda: torch.randint(0, 1000, shape),
            "categorical": lambda: torch.multinomial(x.softmax(-1), 1)[:, 0],
            "dropout": lambda: torch.nn.functional.dropout(x, RATE),
        }
    calls = {
        "uniform": lambda key, x: jax.random.uniform(key, shape),
        "normal": lambda key, x: jax.random.normal(key, shape),
        "integers": lambda key, x: jax.random.randint(key, shape, 0, 1000),
        "categorical": jax.random.categorical,
        "dropout": lambda key, x: jnp.where(
            jax.random.bernoulli(key, 1 - RATE, shape), x / (1 - RATE), 0
        ),
    }
    return {name: partial(jax.jit(call), jax.random.key(0), x) for name, call in calls.items()}


def _run_synchronously(backend: str, call: Any) -> Any:
    return jax.block_until_ready(call()) if backend == "jax" else call()


def generate_cases(backend: str, shape: tuple[int, int]) -> Iterator[Case]:
    """Yield each random op for a tensor of `shape`."""
    ops = get_ops(backend)
    x, seed = ops.asarray(random_normal(shape)), ops.split_seed(0, 1)[0]
    native = _make_native_calls(backend, x)
    calls = {
        "uniform": partial(ops.random_uniform, shape, seed=seed),
        "normal": partial(ops.random_normal, shape, seed=seed),
        "integers": partial(ops.random_integers, shape, 0, 1000, seed=seed),
        "categorical": partial(ops.random_categorical, x, seed=seed),
        "dropout": partial(ops.dropout, x, RATE, seed=seed),
    }
    for name, call in calls.items():
        yield Case(
            f"{backend} {name} {shape[0]}x{shape[1]}",
            partial(_run_synchronously, backend, call),
            {"native": partial(_run_synchronously, backend, native[name])},
            check=assert_moments_agree,
        )


GROUPS = [
    Group(f"{size} random ops, {backend}", 1 / 1.15, partial(generate_cases, backend, shape))
    for size, shape in (("Large", (2048, 1024)), ("Small", (32, 64)))
    for backend in ("numpy", "torch", "jax")
]
