"""Plain ops on large tensors, checks included, against the framework's own call."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import torch
from torch.nn import functional

from benchmarks.harness import Case, Group
from benchmarks.inputs import RANDOM, random_normal
from tensorops import get_ops


def _add_at(x: Any, key: Any, values: Any) -> Any:
    result = x.copy()
    np.add.at(result, key, values)
    return result


def _make_index_grid(index: Any, axis: int) -> tuple[Any, ...]:
    key = list(np.indices(index.shape, sparse=True))
    key[axis] = index
    return tuple(key)


_jax_scatter = jax.jit(
    lambda x, i, v, axis: x.at[_make_index_grid(i, axis)].add(v), static_argnums=3
)
_jax_rows = jax.jit(lambda x, i, v: x.at[i].add(v))

# Gather, scatter and whole-row update, each in the framework's own way.
INDEXING = {
    "numpy": (
        np.take_along_axis,
        lambda x, i, v, axis: _add_at(x, _make_index_grid(i, axis), v),
        _add_at,
    ),
    "torch": (
        lambda x, i, axis: x.gather(axis, i),
        lambda x, i, v, axis: x.scatter_add(axis, i, v),
        lambda x, i, v: x.index_add(0, i, v),
    ),
    "jax": (jnp.take_along_axis, _jax_scatter, _jax_rows),
}


def _make_case(ops: Any, name: str, ours: Any, native: Any) -> Case:
    wait = jax.block_until_ready if ops.name == "jax" else lambda x: x
    return Case(name, lambda: wait(ours()), {"native": lambda: wait(native())})


def indexing_cases(*backends: str) -> Iterator[Case]:
    """Yield gathers and updates with random indices."""
    for backend in backends:
        ops, (gather, scatter, add_rows) = get_ops(backend), INDEXING[backend]
        for shape, axis in [((2048, 2048), 1), ((3000, 1300), 0), ((48, 300, 288), 1)]:
            x, values = ops.asarray(random_normal(shape)), ops.asarray(random_normal(shape))
            index = ops.asarray(RANDOM.integers(0, shape[axis], shape))
            where = f"{'x'.join(map(str, shape))} axis {axis}"
            ours, native = partial(ops.gather, x, index, axis=axis), partial(gather, x, index, axis)
            yield _make_case(ops, f"{backend} gather {where}", ours, native)
            ours = partial(ops.scatter, x, index, values, axis=axis)
            yield _make_case(
                ops, f"{backend} scatter {where}", ours, partial(scatter, x, index, values, axis)
            )
        for rows, count, width in [(20_000, 100_000, 64), (500, 400_000, 8)]:
            x, values = (
                ops.asarray(random_normal((rows, width))),
                ops.asarray(random_normal((count, width))),
            )
            index = ops.asarray(RANDOM.integers(0, rows, count))
            ours = partial(ops.select_assign, x, index, values, axis=0)
            name = f"{backend} select_assign {count}x{width}"
            yield _make_case(ops, name, ours, partial(add_rows, x, index, values))


def _make_native_calls(backend: str, x: Any, y: Any, rows: Any) -> dict[str, Any]:
    xp = {"numpy": np, "torch": torch, "jax": jnp}[backend]
    shared = {
        "add": lambda: x + y,
        "pow": lambda: x**2,
        "exp": lambda: xp.exp(x),
        "where": lambda: xp.where(x > 0, x, y),
        "clamp": lambda: xp.clip(x, -1, 1),
        "sum axis 0": lambda: x.sum(0),
        "mean": lambda: x.mean(1),
        "var": lambda: xp.var(x, 1, correction=1),
        "max": lambda: xp.amax(x, 1),
        "argmax": lambda: x.argmax(1),
        "cumulative_sum": lambda: x.cumsum(1),
        "concat": lambda: xp.concatenate([x, y], 1),
        "index_select": lambda: x[rows],
        "matmul": lambda: x[:256] @ y,
        "einsum": lambda: xp.einsum("ij,ij->i", x, y),
    }
    if backend == "numpy":
        return shared | {
            "sort": lambda: np.sort(x),
            "top_k": lambda: np.sort(np.partition(x, -8)[:, -8:])[:, ::-1],
            "softmax": lambda: scipy.special.softmax(x, 1),
            "logsumexp": lambda: scipy.special.logsumexp(x, 1),
            "gelu": lambda: x * scipy.special.ndtr(x),
        }
    if backend == "torch":
        return shared | {
            "sort": lambda: x.sort().values,
            "top_k": lambda: x.topk(8).values,
            "softmax": lambda: x.softmax(1),
            "logsumexp": lambda: x.logsumexp(1),
            "gelu": lambda: functional.gelu(x),
        }
    return shared | {
        "top_k": lambda: jax.lax.top_k(x, 8)[0],
        "softmax": lambda: jax.nn.softmax(x),
        "logsumexp": lambda: jax.nn.logsumexp(x, 1),
        "gelu": lambda: jax.nn.gelu(x, approximate=False),
    }


def other_op_cases(backend: str) -> Iterator[Case]:
    """Yield one or more ops of every family."""
    ops = get_ops(backend)
    x, y = ops.asarray(random_normal((2000, 2000))), ops.asarray(random_normal((2000, 2000)))
    rows = ops.asarray(RANDOM.integers(0, 2000, 2000))
    ours = {
        "add": lambda: ops.add(x, y),
        "pow": lambda: ops.pow(x, 2),
        "exp": lambda: ops.exp(x),
        "where": lambda: ops.where(ops.greater(x, 0), x, y),
        "clamp": lambda: ops.clamp(x, -1, 1),
        "sum axis 0": lambda: ops.sum(x, axis=0),
        "mean": lambda: ops.mean(x, axis=1),
        "var": lambda: ops.var(x, axis=1, correction=1),
        "max": lambda: ops.max(x, axis=1),
        "argmax": lambda: ops.argmax(x, axis=1),
        "cumulative_sum": lambda: ops.cumulative_sum(x, axis=1),
        "concat": lambda: ops.concat([x, y], axis=1),
        "index_select": lambda: ops.index_select(x, rows, axis=0),
        "matmul": lambda: ops.matmul(x[:256], y),
        "einsum": lambda: ops.einsum("ij,ij->i", x, y),
        "sort": lambda: ops.sort(x),
        "top_k": lambda: ops.top_k(x, 8).values,
        "softmax": lambda: ops.softmax(x),
        "logsumexp": lambda: ops.logsumexp(x, axis=1),
        "gelu": lambda: ops.gelu(x),
    }
    for name, native in _make_native_calls(backend, x, y, rows).items():
        yield _make_case(ops, name, ours[name], native)


def donation_cases() -> Iterator[Case]:
    """Yield a donated one-row write against the copying one."""
    for backend in ("numpy", "torch", "jax"):
        ops = get_ops(backend)
        row, copied_target, donated_target = (
            ops.ones(1024),
            ops.zeros((4096, 1024)),
            [ops.zeros((4096, 1024))],
        )

        def donated(ops: Any = ops, row: Any = row, donated_target: Any = donated_target) -> Any:
            donated_target[0] = ops.synchronize(
                ops.slice_assign(donated_target[0], 7, row, donate=True)
            )
            return donated_target[0]

        def copying(ops: Any = ops, row: Any = row, copied_target: Any = copied_target) -> Any:
            return ops.synchronize(ops.slice_assign(copied_target, 7, row))

        yield Case(backend, donated, {"copying": copying})


GROUPS = [
    Group("Gather, scatter and select_assign, NumPy", 4, partial(indexing_cases, "numpy")),
    Group(
        "The same on PyTorch and JAX, checked", 1 / 1.15, partial(indexing_cases, "torch", "jax")
    ),
    Group("Other large plain ops, NumPy", 1 / 1.15, partial(other_op_cases, "numpy")),
    Group("Other large plain ops, PyTorch", 1 / 1.15, partial(other_op_cases, "torch")),
    Group("Other large plain ops, JAX", 1 / 1.15, partial(other_op_cases, "jax")),
    Group("Donated one-row write against the copying one", 20, donation_cases),
]
