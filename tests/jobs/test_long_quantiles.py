"""Quantiles of rows long enough for JAX to find them without sorting."""

import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops

jax = pytest.importorskip("jax")
ops = get_ops("jax")


def make_rows(dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7, 1100)).astype(dtype)
    x[1] = rng.integers(-2, 3, 1100)  # ties, and zeros of both signs
    x[1, ::2] *= -1
    x[2] = -np.exp(20 * x[2])
    x[3, 5] = -np.nan
    valid = rng.random(x.shape) < 0.7
    valid[3, 5], valid[4], valid[5], valid[6] = True, False, np.arange(1100) == 9, True
    return x, valid


@pytest.mark.parametrize(("dtype", "levels"), [("float32", [0, 0.3, 0.5, 1]), ("float64", [0.5])])
def test_values(dtype, levels):
    x, valid = make_rows(dtype)
    with jax.enable_x64(dtype == "float64"):
        plain = ops.quantile(ops.asarray(x), levels, axis=1)
        masked_input = MaskedTensor(np.where(valid, x, np.nan), valid=valid).to("jax")
        masked = masked_input.quantile(levels, 1).filled(7)
    expected = [
        np.quantile(row[keep], levels) if keep.any() else [7] * len(levels)
        for row, keep in zip(x, valid, strict=True)
    ]
    np.testing.assert_allclose(plain, np.quantile(x, levels, axis=1), rtol=1e-3)
    np.testing.assert_allclose(masked, np.transpose(expected), rtol=1e-3)


def test_infinities_and_a_mask_of_whole_rows():
    x = np.tile(np.arange(1025, dtype="float32"), (3, 1))
    x[0, :600], x[1, 900:] = -np.inf, np.inf
    masked = MaskedTensor(ops.asarray(x), valid=[[True], [True], [False]])
    assert masked.quantile([0.5, 1], 1).tolist() == [[-np.inf, 512, None], [1024, np.inf, None]]


def test_gradient_under_vmap():
    x = np.tile(np.arange(1030, dtype="float32"), (2, 1))
    x[0, 1000:], x[1] = np.nan, np.nan
    expected = np.zeros_like(x)
    expected[0, 499:501] = 0.5
    medians = ops.vmap(lambda row: MaskedTensor.from_nan(row).median().filled(0))
    assert ops.jit(medians)(ops.asarray(x)).tolist() == [499.5, 0]
    gradient = ops.jit(ops.grad(lambda x: medians(x).sum()))(ops.asarray(x))
    np.testing.assert_array_equal(gradient, expected)
