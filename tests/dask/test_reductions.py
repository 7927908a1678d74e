"""Per-chunk results combine as accurately as one pass over the whole."""

import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorops_cpu
from tensorops import MaskedTensor, get_ops

ops = get_ops("dask")


@settings(max_examples=40)
@given(
    op=st.sampled_from(["sum", "mean", "var", "std", "min", "max", "argmin", "argmax"]),
    axis=st.sampled_from([0, 1, None]),
    chunks=st.tuples(st.integers(2, 9), st.integers(2, 7)),
    mask_shape=st.sampled_from([(9, 7), (9, 1), (1, 7)]),
    seed=st.integers(0, 1000),
)
def test_masked_reductions_equal_numpy_ma(op, axis, chunks, mask_shape, seed):
    random = np.random.default_rng(seed)
    data, valid = random.integers(-3, 4, (9, 7)).astype(float), random.random(mask_shape) < 0.4
    reference = np.ma.array(data, mask=np.broadcast_to(~valid, data.shape))
    x = MaskedTensor(
        da.from_array(np.where(valid, data, np.inf), chunks), valid=da.from_array(valid, 4)
    )
    with warnings.catch_warnings(action="error"):
        result = getattr(ops, op)(x, axis=axis).to_numpy_ma()
    result_valid = reference.count(axis) > 0
    np.testing.assert_array_equal(~result.mask, result_valid)
    expected = np.ma.getdata(getattr(reference, op)(axis))
    np.testing.assert_allclose(result.data[result_valid], expected[result_valid], atol=1e-12)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 1e14)])
@pytest.mark.parametrize("masked", [False, True])
def test_variance_is_stable_far_from_zero(dtype, offset, masked):
    random = np.random.default_rng(0)
    small = random.integers(-16, 16, 300) / 8 + np.arange(300) // 100
    valid = random.random(300) < 0.6 if masked else np.ones(300, bool)
    x = da.from_array((small + offset).astype(dtype), 7)
    variance = ops.var(MaskedTensor(x, valid=valid.tolist()) if masked else x, correction=1)
    assert float(variance) == pytest.approx(small[valid].var(ddof=1), rel=1e-6)


def test_float32_sums_stay_accurate_across_chunks():
    x = da.full(200_000, 0.1, dtype="float32", chunks=1000)
    total, running = dask.compute(ops.sum(x), ops.cumulative_sum(x, axis=0)[-1])
    assert total.dtype == running.dtype == "float32"
    assert total == pytest.approx(20_000, rel=1e-6) and running == pytest.approx(20_000, rel=1e-6)


def test_the_first_nan_is_selected_across_chunks():
    x = da.from_array(np.array([1, 9, 9, 2, np.nan, 0, np.nan, 3]), 2)
    assert dask.compute(ops.argmax(x), ops.argmin(x), ops.argmax(x[:4])) == (4, 4, 1)


def test_each_chunk_goes_to_the_fused_kernel(monkeypatch):
    size, shapes = tensorops_cpu.MIN_SIZE, []
    fused = tensorops_cpu.get_fused_kernels(size)
    if fused is None:
        pytest.skip("the fused kernels are off")
    original = fused.reduce_where

    def spy(op, x, *args):
        shapes.append(x.shape)
        return original(op, x, *args)

    monkeypatch.setattr(fused, "reduce_where", spy)
    x = da.arange(3 * size, chunks=size, dtype="float32")
    assert float(MaskedTensor(x, valid=x < 5).mean()) == 2
    assert shapes == [(size,)] * 3
