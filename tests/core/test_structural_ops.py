"""Memory ownership and accuracy of the ops that create, copy and contract tensors."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import MaskedTensor, MaskError, get_ops
from tensorops.strided import Buffer, pack

IDENTITY_CALLS = {
    "pad": lambda ops, x: ops.pad(x, 0),
    "concat": lambda ops, x: ops.concat([x]),
    "concat with an empty tensor": lambda ops, x: ops.concat([x[:0], x]),
    "stack": lambda ops, x: ops.stack([x]),
    "roll": lambda ops, x: ops.roll(x, 0, axis=0),
    "roll on no axis": lambda ops, x: ops.roll(x, (), axis=()),
    "repeat": lambda ops, x: ops.repeat(x, 1, axis=0),
    "repeat_dim": lambda ops, x: ops.repeat_dim(x, 1, axis=0),
    "tile": lambda ops, x: ops.tile(x, (1,)),
    "tile on no axis": lambda ops, x: ops.tile(x, ()),
    "tril": lambda ops, x: ops.tril(x, k=5),
    "einsum": lambda ops, x: ops.einsum("ij", x),
    "einsum transpose": lambda ops, x: ops.einsum("ij->ji", x),
    "einsum diagonal": lambda ops, x: ops.einsum("ii->i", x),
    "slice_assign": lambda ops, x: ops.slice_assign(x, ..., x),
    "pack": lambda ops, x: pack([x])[0],
}


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("name", IDENTITY_CALLS)
def test_donating_a_result_preserves_the_input(ops, name, is_masked):
    x = ops.ones((2, 2))
    x = MaskedTensor(x, valid=ops.ones((2, 2), dtype="bool")) if is_masked else x
    ops.add(IDENTITY_CALLS[name](ops, x), 1, donate=True)
    assert x.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("name", IDENTITY_CALLS)
def test_assigning_to_a_dask_result_preserves_the_input(name):
    ops = get_ops("dask")
    x = ops.ones((2, 2))
    IDENTITY_CALLS[name](ops, x)[...] = 7
    assert ops.to_numpy(x).tolist() == [[1, 1], [1, 1]]


REPLICATING_CALLS = {
    "broadcast_to": lambda ops, x: ops.broadcast_to(x, (32, 1, 32)),
    "meshgrid": lambda ops, x: ops.meshgrid(ops.ones(32), x, ops.ones(32))[1],
    "repeat": lambda ops, x: ops.repeat(x, 1024),
    "repeat by counts": lambda ops, x: ops.repeat(x, [1024]),
    "tile": lambda ops, x: ops.tile(x, (32, 32)),
    "pad": lambda ops, x: ops.pad(ops.ones((0, 0), dtype=x.dtype), 16, value=x[0]),
    "slice_assign": lambda ops, x: ops.slice_assign(ops.zeros((32, 32), dtype=x.dtype), ..., x),
    "einsum": lambda ops, x: ops.einsum("i,jk->jik", x, ops.ones((32, 32), dtype=x.dtype)),
}


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("name", REPLICATING_CALLS)
def test_half_precision_gradients_accumulate_in_float32(backend, name):
    ops = get_ops(backend)
    gradient = ops.grad(lambda x: ops.sum(ops.astype(REPLICATING_CALLS[name](ops, x), "float32")))
    assert gradient(ops.ones(1, dtype="bfloat16")).tolist() == [1024]


@pytest.mark.parametrize("is_masked", [False, True])
def test_contractions_do_not_round_integers_to_half_precision(ops, is_masked):
    integers, halves = ops.asarray([70001, 70000]), ops.asarray([1, -1], dtype="float16")
    halves = MaskedTensor(halves, valid=[True, True]) if is_masked else halves
    for result in (
        ops.matmul(integers, halves),
        ops.matmul(halves, [70001, 70000]),
        ops.vecdot(integers, halves),
        ops.tensordot(halves, integers, axes=1),
        ops.einsum("i,i", integers, halves),
    ):
        assert (result.tolist(), ops.dtype_name(result)) == (1, "float16")


@pytest.mark.parametrize("is_masked", [False, True])
def test_einsum_rounds_half_precision_once(ops, is_masked):
    large, small = [ops.full(2, value, dtype="float16") for value in (2.0**15, 2.0**-14)]
    large = MaskedTensor(large, valid=[True, True]) if is_masked else large
    assert ops.einsum("i,i,i,i", large, large, small, small).tolist() == 8
    assert ops.einsum("i,j->j", large, small).tolist() == [4, 4]
    assert ops.dtype_name(ops.einsum("i,j->j", large, small)) == "float16"


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", "dask"])
def test_a_long_matrix_product_does_not_drift(backend):
    ops, size = get_ops(backend), 1_000_003
    a, b = ops.full((2, size), 0.1), ops.ones((size, 2))
    for result in (ops.matmul(a, b), ops.matmul(a[0], b), ops.tensordot(a, b[:, 0], axes=1)):
        np.testing.assert_allclose(ops.to_numpy(result), 100_000.3, 1e-4)


@pytest.mark.parametrize("left", [(), (2,), (3, 1, 2)])
@pytest.mark.parametrize(("batch", "columns"), [((), ()), ((), (3,)), ((2,), (3,))])
def test_a_long_masked_matrix_product_equals_that_of_zero_filled_operands(left, batch, columns):
    random, size = np.random.default_rng(0), 33_000
    a = random.integers(-3, 4, (*left, size)).astype("float32")
    b = random.integers(-3, 4, (*batch, size, *columns)).astype("float32")
    valid = random.random(a.shape) < 0.5
    result = MaskedTensor(np.where(valid, a, np.float32("nan")), valid=valid) @ b
    assert result.tolist() == ((a * valid) @ b).tolist()


def test_ranges_are_accurate_with_a_large_offset(ops):
    assert ops.arange(-2e7, 3, 6666667.0).tolist()[-1] == 1
    assert ops.arange(1.7e9, 1.7e9 + 3, dtype="int32").tolist() == [
        1700000000 + i for i in range(3)
    ]
    assert ops.arange(2**40, 2**40 + 1, dtype="float32").tolist() == [2**40]
    assert ops.linspace(-20000001.0, 20000003.0, 3).tolist()[1] == 1
    assert ops.linspace(1.0, 7.0, 7, dtype="int8").tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_linspace_spans_the_whole_float64_range():
    result = get_ops("numpy").linspace(-1.6e308, 1.6e308, 9, dtype="float64")
    np.testing.assert_allclose(result, np.arange(-4, 5) * 4e307, 1e-15, 1e293)


@settings(max_examples=30)
@given(st.data(), st.integers(2, 9), st.booleans())
def test_linspace_of_integers_is_exact(data, num, endpoint):
    ops = get_ops(data.draw(st.sampled_from(["numpy", "torch", "jax"])))
    limits = ops.iinfo(ops.index_dtype)
    start, stop = [data.draw(st.integers(limits.min, limits.max)) for _ in range(2)]
    expected = [int(start + Fraction(i * (stop - start), num - endpoint)) for i in range(num)]
    result = ops.linspace(start, stop, num, dtype=ops.index_dtype, endpoint=endpoint)
    assert result.tolist() == expected


def test_a_masked_out_size_axis_or_bound_raises(ops):
    x, one = ops.ones((2, 2)), np.ma.array(1, mask=True)
    for call in (
        lambda: ops.zeros(np.ma.array([1, 2], mask=[False, True])),
        lambda: ops.roll(x, one),
        lambda: ops.flip(x, axis=one),
        lambda: ops.slice(x, one),
        lambda: ops.slice(x, slice(one, None)),
        lambda: Buffer(ops, 2)[one[None]],
    ):
        with pytest.raises(MaskError):
            call()
    assert ops.zeros(np.ma.array([1, 2], mask=False)).shape == (1, 2)
