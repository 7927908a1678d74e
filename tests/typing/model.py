"""A user's generic code. It must pass mypy --strict and pyright, and it runs."""

from typing import Any, TypeVar, assert_type

import jax
import numpy as np
import numpy.typing as npt
import torch

from tensorops import MaskedTensor, Ops, Tensor, get_ops

T = TypeVar("T", bound=Tensor)
Floats = npt.NDArray[np.float32]


def attention_pool(x: T, query: Tensor) -> T:
    """Plain or masked, on any backend."""
    ops = get_ops(x, query)
    weights = ops.softmax(x @ query, axis=1)
    return ops.sum(x * weights[..., None], axis=1)


def apply_operators(x: T, y: T) -> T:
    arithmetic = abs(-x + y - 1) * (2 - y) / (1 + x**2) + 2**x // 3 % 5 + 1 / (+y)
    flags = get_ops(x).logical_not(x < y) & (x <= 1) | (x > y) ^ (x >= 1)
    return get_ops(x).where(flags, arithmetic, 0.0) @ y.T + x.mT


def check_creation(ops: Ops[T]) -> T:
    x = ops.random_normal((2, 2), seed=0) + ops.zeros(2, dtype=ops.float32)
    assert_type(ops.asarray([[1.0]]), T)
    assert_type(ops.one_hot([0], 2), T)
    assert_type(ops.one_hot(ops.arange(2), 2), T)
    assert_type(ops.where(True, x, 0), T)
    assert_type(ops.where([True, False], 0, x), T)
    assert_type(ops.add(1, x), T)
    assert_type(ops.isin(x, [1]), T)
    assert_type(ops.searchsorted(ops.arange(2), x), T)
    assert_type(ops.synchronize(x), T)
    assert_type(ops.concat([x, x]), T)
    assert_type(ops.einsum("ij,jk", x, x), T)
    assert_type(ops.max_with_indices(x, axis=0).indices, T)
    return x


def check_jit(x: T) -> T:
    return assert_type(get_ops(x).jit(apply_operators)(x, x), T)


def check_masking(values: T, index: T) -> T:
    """One masked operand, in any position, makes the result masked."""
    x = MaskedTensor.from_lengths(values, [2, 1])
    ids = MaskedTensor(index, valid=index >= 0)
    ops = get_ops(x)
    assert_type(ops, Ops[T])
    assert_type(x, MaskedTensor[T])
    assert_type(ids, MaskedTensor[T])
    assert_type(MaskedTensor.from_sequences([values, values]), MaskedTensor[T])
    assert_type(MaskedTensor.from_nan(values), MaskedTensor[T])
    remasked: list[MaskedTensor[T]] = [MaskedTensor(x, valid=x > 0), MaskedTensor.from_nan(x)]
    assert_type(ops.stack(remasked), MaskedTensor[T])
    assert_type(ops.asarray(x), MaskedTensor[T])
    assert_type(ops.add(values, x), MaskedTensor[T])
    assert_type(ops.matmul(x, values), MaskedTensor[T])
    assert_type(ops.where(values > 0, x, 0), MaskedTensor[T])
    assert_type(ops.where(x.valid, values, x), MaskedTensor[T])
    assert_type(ops.where(x > 0, values, 0), MaskedTensor[T])
    assert_type(ops.clamp(x, max=1), MaskedTensor[T])
    assert_type(ops.index_select(values, ids, axis=0), MaskedTensor[T])
    assert_type(ops.gather(values[0], ids), MaskedTensor[T])
    assert_type(ops.scatter(values[0], index, x[0], axis=0), MaskedTensor[T])
    assert_type(ops.slice_assign(values, 0, x[0]), MaskedTensor[T])
    assert_type(ops.one_hot(ids, 2), MaskedTensor[T])
    assert_type(ops.linear(x, values), MaskedTensor[T])
    assert_type(ops.attention(values, x, x), MaskedTensor[T])
    assert_type(ops.vecdot(values, x), MaskedTensor[T])
    assert_type(ops.concat([x, values]), MaskedTensor[T])
    assert_type(ops.einsum("ij,jk", values, x), MaskedTensor[T])
    assert_type(attention_pool(x[None], values[0]), MaskedTensor[T])
    assert_type(apply_operators(x, x), MaskedTensor[T])
    assert_type((2 * x + values).rename("a", "b").mean("a").T[0], MaskedTensor[T])
    assert_type(x.top_k(1).values.to(dtype="float16"), MaskedTensor[T])
    assert_type(x.to("numpy"), MaskedTensor[Any])
    assert_type(x.to_sequences(), list[T])
    assert_type((x.values, x.valid, x.count(), x.compressed()), tuple[T, T, T, T])
    assert_type((ops.count(x), ops.argsort(x)), tuple[T, T])
    return x.filled()


def check_on_torch(x: torch.Tensor) -> None:
    assert_type(check_creation(get_ops(x)), torch.Tensor)
    assert_type(attention_pool(x[None], x[0]), torch.Tensor)
    assert_type(check_masking(x, torch.arange(2)), torch.Tensor)
    assert_type(MaskedTensor(x).sum(0).filled(), torch.Tensor)
    assert_type(get_ops(x).add(x, MaskedTensor(x)), MaskedTensor[torch.Tensor])


def check_on_jax(x: jax.Array) -> None:
    assert_type(check_creation(get_ops(x)), jax.Array)
    assert_type(attention_pool(x[None], x[0]), jax.Array)
    assert_type(MaskedTensor.from_nan(x).sum(0).filled(), jax.Array)


def check_on_numpy(x: Floats) -> None:
    assert_type(attention_pool(x[None], x[0]), Floats)
    assert_type(MaskedTensor(x, valid=x > 0).sum(0).filled(), Floats)
    assert_type(MaskedTensor([1, 2]), MaskedTensor[Any])
    assert_type(MaskedTensor.from_lengths([[1, 2]], [1]), MaskedTensor[Any])
    assert_type(MaskedTensor.from_numpy_ma(np.ma.array(x)), MaskedTensor[npt.NDArray[Any]])
    assert_type(get_ops(x).any(x > 0), npt.NDArray[np.bool])
    assert_type(get_ops("numpy"), Ops[Any])


def run() -> None:
    check_on_torch(torch.eye(2))
    check_on_jax(jax.numpy.eye(2))
    check_on_numpy(np.eye(2, dtype=np.float32))
