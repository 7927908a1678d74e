"""The fused loops against NumPy's own functions, on every layout that they rearrange."""

import math
import warnings

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops_cpu import fused

SPECIAL = [0.0, -0.0, 1.0, -2.0, 3.5, np.inf, -np.inf, np.nan]


@st.composite
def laid_out(draw, array):
    """Return the same values permuted, reversed or spread out in memory."""
    order = draw(st.permutations(range(array.ndim)))
    stored = np.array(array.transpose(order), order="C").transpose(np.argsort(order))
    kind = draw(st.sampled_from(["dense", "reversed", "gaps"]))
    if kind == "reversed":
        return stored[::-1].copy()[::-1]
    return np.repeat(stored, 2, axis=-1)[..., ::2] if kind == "gaps" else stored


@st.composite
def masked(draw, values=SPECIAL):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 37]), min_size=1, max_size=4))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    pool = values[: draw(st.integers(3, len(values)))]
    x = random.choice(pool, [draw(st.sampled_from([n, n, n, 1])) for n in shape]).astype("float32")
    valid = random.random([draw(st.sampled_from([n, 1])) for n in shape]) < 0.6
    return np.broadcast_to(draw(laid_out(x)), shape), draw(laid_out(valid))


@given(masked())
def test_fill_equals_where(pair):
    x, valid = pair
    np.testing.assert_array_equal(fused.fill(x, valid, 7), np.where(valid, x, 7))


@pytest.mark.parametrize("op", ["sum", "mean", "var", "std", "min", "max"])
@settings(max_examples=150)
@given(masked(), st.data())
def test_reductions_equal_numpy_with_where(op, pair, data):
    x, valid = pair
    axes = tuple(data.draw(st.sets(st.integers(0, x.ndim - 1), min_size=1)))
    result, present = fused.reduce_where(op, x, valid, axes, 0)[:2]
    full = np.broadcast_to(valid, x.shape)
    start = {"min": {"initial": np.inf}, "max": {"initial": -np.inf}}.get(op, {})
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(np, op)(x.astype(float), axes, keepdims=True, where=full, **start)
    np.testing.assert_array_equal(present, full.any(axes, keepdims=True))
    np.testing.assert_allclose(result[present], expected[present], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("op", ["argmin", "argmax"])
@given(masked(), st.data())
def test_positions_equal_those_among_the_valid_values(op, pair, data):
    x, valid = pair
    axis = data.draw(st.integers(0, x.ndim - 1))
    result, present = fused.reduce_where(op, x, valid, (axis,), 0)
    arrays = x, np.broadcast_to(valid, x.shape), result, present
    rows = [np.moveaxis(a, axis, -1).reshape(-1, a.shape[axis])[:50] for a in arrays]
    for row, keep, found, is_valid in zip(*rows, strict=True):
        assert is_valid[0] == keep.any()
        if keep.any():
            assert found[0] == np.flatnonzero(keep)[getattr(np, op)(row[keep])]


@given(masked(), st.data())
def test_softmax_equals_that_of_filled_values(pair, data):
    x, valid = pair
    axis, full = data.draw(st.integers(0, x.ndim - 1)), np.broadcast_to(valid, x.shape)
    with np.errstate(all="ignore"):
        expected = scipy.special.softmax(np.where(full, x, -np.inf), axis)
        actual = np.divide(*fused.compute_softmax_terms(x, valid, axis))
    np.testing.assert_allclose(actual[full], expected[full], 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_exponential_is_good_to_the_last_bits_until_it_underflows(dtype):
    limits = np.finfo(dtype)
    x = np.linspace(0, 1.2 * np.log(limits.tiny), 100_001).astype(dtype)
    weights, _ = fused.compute_softmax_terms(x, np.ones(1, bool), 0)
    expected = [math.exp(value) for value in x.tolist()]
    np.testing.assert_allclose(weights, expected, 2 * limits.eps, 1.001 * limits.tiny)


@st.composite
def indexed(draw):
    x, pattern = draw(masked([1.0, -2.0, 0.5, 4.0, np.nan]))
    axis = draw(st.integers(0, x.ndim - 1))
    shape = [*pattern.shape[:axis], draw(st.sampled_from([1, 5])), *pattern.shape[axis + 1 :]]
    index = np.random.default_rng(0).integers(-x.shape[axis], x.shape[axis], shape)
    return x, draw(laid_out(index)), axis


@given(indexed())
def test_gather_equals_take_along_axis(call):
    np.testing.assert_array_equal(fused.gather(*call), np.take_along_axis(*call))


@pytest.mark.parametrize(
    ("reduce", "ufunc"),
    [("add", np.add), ("mul", np.multiply), ("min", np.minimum), ("max", np.maximum)],
)
@settings(max_examples=40)
@given(indexed())
def test_scatter_equals_ufunc_at(reduce, ufunc, call):
    x, index, axis = call
    values = np.take_along_axis(x, index, axis)[::-1]
    key = list(np.indices(values.shape, sparse=True))
    key[axis] = index
    actual, expected = np.array(x, order="C"), np.array(x)
    fused.scatter(actual, index, values, axis, reduce)
    with np.errstate(all="ignore"):
        ufunc.at(expected, tuple(key), values)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("bad", [3, -4, 2**62, -(2**63)])
def test_an_index_out_of_range_is_refused(bad):
    with pytest.raises(IndexError):
        fused.gather(np.zeros(3, "float32"), np.array([0, bad]), 0)
    with pytest.raises(IndexError):
        fused.scatter(np.zeros(3, "float32"), np.array([0, bad]), np.ones(2, "float32"), 0, "add")
