"""Gradients on backends that have none of their own. Conformance checks each op's."""

import gc
import math
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

from tensorops import BackendError, MaskedTensor, UnsupportedError, get_ops
from tensorops.kernels.autodiff import VJP_RULES

ops = get_ops("numpy")
X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def differentiate_numerically(function, x, step=1e-6):
    steps = np.eye(x.size).reshape(x.size, *x.shape) * step
    slopes = [(function(x + each) - function(x - each)) / (2 * step) for each in steps]
    return np.reshape(slopes, (*x.shape, *np.shape(slopes[0])))


ARRAY_CODE = {
    "operators": lambda x: (-x * x / 3 + 2**x - abs(x) ** 1.5 + x % 0.7 + 1 / x).sum(),
    "an array on the left": lambda x: (X * x - X.T[:2, :2] @ x + np.float64(2) / x).sum(),
    "slices": lambda x: x[0, ::-1] @ x[-1] + x[..., None, 1:].sum(),
    "index arrays": lambda x: (x[[0, 0, 1], [2, 2, 0]] ** 2).sum() + x[x > 0].prod(),
    "iteration": lambda x: sum(row[0] * row[1] for row in x) * len(x),
    "methods": lambda x: x.T.reshape(-1).cumsum().std() + x.max(axis=1).dot(x.mean(1)),
    "ufuncs": lambda x: np.sum(np.tanh(x) * np.maximum(x, 0) + np.exp(x)),
    "functions": lambda x: np.linalg.norm(np.concatenate([x, np.where(x > 0, x, X * x)])),
    "einsum": lambda x: np.einsum("ij,kj->", x, np.sort(x)) + np.median(x),
    "missing values": lambda x: np.nanmean(np.where(X > 1, np.nan, x * x), axis=1).sum(),
    "a branch": lambda x: (x * x if x[0, 0] > 0 else -x).sum(),
    "a list of variables": lambda x: ops.prod(ops.asarray([x[0, 0], x[1, 1], 3.0])),
    "a complex mean": lambda x: (ops.mean(x[0] + 1j * x[1]) ** 2).real,
    "complex numbers": lambda x: (np.sign(x[0] + 1j * x[1]) * (2 + 1j)).imag.sum(),
}


@pytest.mark.parametrize("name", ARRAY_CODE)
def test_array_code_has_its_own_value_and_gradient(name):
    function = ARRAY_CODE[name]
    value, gradient = ops.value_and_grad(function)(X)
    assert type(gradient) is np.ndarray
    assert value == pytest.approx(function(X))
    np.testing.assert_allclose(gradient, differentiate_numerically(function, X), atol=1e-6)


def write_into_array(x):
    np.zeros(3)[:] = x[0]


def add_into_array(x):
    total = np.zeros(3)
    total += x[0]


DROPPING_CODE = {
    "asarray": np.asarray,
    "a list": lambda x: np.array([x[0], x[1]]),
    "math": lambda x: math.exp(x[0, 0]),
    "math on a masked tensor": lambda x: math.exp(MaskedTensor(x).sum()),
    "a scalar type": lambda x: np.float32(x[0, 0]),
    "an unknown function": np.linalg.pinv,
    "an unknown ufunc": np.cbrt,
    "a ufunc method": np.add.reduce,
    "assignment": write_into_array,
    "in-place addition": add_into_array,
    "pickling": pickle.dumps,
    "another backend": lambda x: get_ops("torch").asarray(x),
    "a masked array": lambda x: MaskedTensor(x).to("jax"),
}


@pytest.mark.parametrize("name", DROPPING_CODE)
def test_code_that_would_drop_a_gradient_raises(name):
    with pytest.raises(UnsupportedError, match="would drop the gradient"):
        ops.grad(lambda x: (DROPPING_CODE[name](x), x.sum())[1])(X)


def test_a_variable_of_another_backend_is_rejected():
    with pytest.raises(BackendError, match="the dask backend got a numpy tensor"):
        ops.grad(get_ops("dask").sum)(X)


SMOOTH_CODE = {
    "elementwise": lambda x: ops.sum(ops.gelu(x) * ops.sigmoid(x) ** 3 + ops.silu(ops.tanh(x))),
    "normalization": lambda x: ops.sum(ops.layer_norm(x, x[0], x[1]) ** 3 * ops.softmax(x)),
    "log_softmax": lambda x: ops.sum(ops.log_softmax(x) ** 2) + ops.sum(ops.relu(x) ** 3),
    "reductions": lambda x: (
        ops.std(x) * ops.prod(x) + ops.mean(ops.cumulative_prod(x, axis=1)) ** 2
    ),
    "attention": lambda x: ops.sum(ops.attention(x, x, x, causal=True) ** 2),
    "indexing": lambda x: ops.sum(ops.scatter(x, [[0, 0]], x[:, 1:] ** 2, axis=1)[:, [0, 0]] ** 2),
    "masked": lambda x: MaskedTensor(x, valid=X < 2).softmax().var().filled(0),
}


@pytest.mark.parametrize("name", SMOOTH_CODE)
def test_second_derivatives(name):
    first, direction = ops.grad(SMOOTH_CODE[name]), np.cos(X)
    product = ops.grad(lambda x: ops.sum(first(x) * direction))(X)
    expected = np.tensordot(differentiate_numerically(first, X), direction)
    np.testing.assert_allclose(product, expected, atol=1e-5, rtol=1e-6)


def test_nested_tapes_are_not_confused():
    one = np.float64(1)
    assert ops.grad(lambda x: x * ops.grad(lambda y: x + y)(one))(one) == 1
    assert ops.grad(lambda x: x * ops.grad(lambda y: x * y)(one))(one * 3) == 6
    assert ops.grad(ops.grad(ops.grad(lambda x: x**4)))(one * 2) == 48


def test_gradients_compose_with_vmap():
    weight = np.array([1.0, 2.0, 3.0])
    per_row = ops.vmap(lambda row: ops.grad(lambda w: ops.sum(w * row) ** 2)(weight))(X)
    np.testing.assert_allclose(per_row, 2 * (X @ weight)[:, None] * X)
    captured = ops.grad(lambda w: ops.sum(ops.vmap(lambda row: row @ w)(X)))(weight)
    np.testing.assert_allclose(captured, X.sum(0))


def test_a_later_write_to_a_constant_does_not_change_the_gradient():
    def compute_loss(x):
        total, buffer = 0, np.empty(3)
        for row in X:
            buffer[:] = row
            total = total + x @ buffer
            ops.multiply(buffer, 100, donate=True)
        return total

    np.testing.assert_allclose(ops.grad(compute_loss)(np.ones(3)), X.sum(0))


def test_half_precision_gradients_accumulate_in_float32():
    gradient = ops.grad(lambda x: ops.mean(ops.concat([x] * 4096)))(np.ones(1, np.float16))
    assert gradient.tolist() == [1]


def test_a_long_tape_needs_no_recursion_and_no_garbage_collection():
    references = []

    def compute_loss(x):
        for _ in range(20_000):
            x = ops.sin(x)
        references.append(weakref.ref(ops.to_numpy(x)))
        return ops.sum(x * x)

    gc.disable()
    try:
        assert ops.grad(compute_loss)(np.zeros(2)).tolist() == [0, 0]
        assert references[0]() is None
    finally:
        gc.enable()


def test_an_unused_branch_is_freed_during_the_forward_pass():
    def compute_loss(x):
        for _ in range(200):
            ops.exp(x)
        return ops.sum(x)

    x = np.ones(10_000)
    tracemalloc.start()
    ops.grad(compute_loss)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


def test_a_variable_that_outlives_its_tape_is_a_constant():
    log = []
    ops.grad(lambda x: (log.append(x * 2), x.sum())[1])(X)
    np.testing.assert_array_equal(np.asarray(log[0]), 2 * X)
    assert type(log[0] + 1) is np.ndarray
    np.testing.assert_array_equal(ops.grad(lambda x: ops.sum(x * log[0]))(X), 2 * X)


def test_threads_differentiate_independently():
    results = {}

    def differentiate(scale):
        results[scale] = ops.grad(lambda x: sum(x[0] * scale for _ in range(300)))(np.ones(1))

    threads = [threading.Thread(target=differentiate, args=(scale,)) for scale in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {scale: x.item() for scale, x in results.items()} == {0: 0, 1: 300, 2: 600, 3: 900}


def test_a_primitive_without_a_rule_raises(monkeypatch):
    monkeypatch.delitem(VJP_RULES, "flip")
    incomplete = type(ops)(ops.kernels)
    with pytest.raises(UnsupportedError, match="the kernel flip has no gradient"):
        incomplete.grad(lambda x: incomplete.sum(incomplete.flip(x)))(X)


def test_dask_gradients_are_lazy():
    dask_ops = get_ops("dask")
    gradient = dask_ops.grad(lambda x: dask_ops.sum(dask_ops.tanh(x @ x.T)))(dask_ops.asarray(X))
    expected = differentiate_numerically(lambda x: np.tanh(x @ x.T).sum(), X)
    np.testing.assert_allclose(gradient.compute(), expected, atol=1e-6)
