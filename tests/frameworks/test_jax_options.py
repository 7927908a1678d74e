"""JAX's global options change no result."""

import jax
import numpy as np
import pytest

from tensorops import MaskedTensor, UnsupportedError, get_ops
from tensorops.testing import compare_backends

ops = get_ops("jax")


def broadcast_operands(matrix, row):
    ops = get_ops(matrix)
    return [
        ops.add(matrix, row),
        ops.where(ops.greater(row, 1), matrix, row),
        ops.clamp(matrix, row),
        ops.linear(matrix, matrix, row),
        ops.layer_norm(matrix, row, row),
        ops.attention(matrix[None], matrix[None], matrix[None], causal=True),
        ops.attention(matrix[None], matrix, matrix, mask=ops.greater(row, 1), bias=row),
        ops.one_hot(ops.astype(row, "int32"), 3),
        ops.tril(matrix[None]),
        ops.eye(2),
    ]


@pytest.mark.parametrize("is_masked", [False, True])
def test_ops_broadcast_when_rank_promotion_raises(is_masked):
    matrix, row = np.array([[1, 2], [4, 3]], "float32"), np.array([2, 1], "float32")
    if is_masked:
        matrix, row = MaskedTensor(matrix, valid=matrix < 4), MaskedTensor(row, valid=row > 1)
    with jax.numpy_rank_promotion("raise"):
        results = compare_backends(broadcast_operands, matrix, row, backends=["numpy", "jax"])
        assert results["jax"][0].tolist()[0][0] == 3
        with pytest.raises(ValueError, match="rank_promotion"):  # the user's own code stays strict
            ops.vmap(lambda x: x + x[0])(ops.ones((1, 2, 2)))


@pytest.fixture
def explicit_x64():
    previous = jax.config.jax_explicit_x64_dtypes
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    yield
    jax.config.update("jax_explicit_x64_dtypes", previous)


@pytest.mark.usefixtures("explicit_x64")
@pytest.mark.parametrize("wrap", [lambda f: f, ops.jit], ids=["eager", "jit"])
def test_explicit_64_bit_dtypes_lose_no_bits(wrap):
    floats, integers = ops.asarray(np.array([0.1, 1e300])), ops.asarray([2**40, 5], dtype="int64")
    assert wrap(lambda x: ops.add(x, 0.2))(floats).tolist() == [0.1 + 0.2, 1e300]
    assert wrap(lambda x: ops.add(x, 2**41))(integers).tolist() == [3 * 2**40, 2**41 + 5]
    assert wrap(lambda x: MaskedTensor(x, valid=[1, 0]).min())(integers).tolist() == 2**40
    assert ops.grad(wrap(lambda x: ops.sum(ops.multiply(x, 0.1))))(floats).tolist() == [0.1, 0.1]
    assert [ops.dtype_name(ops.asarray(x)) for x in (1, 1.5)] == ["int32", "float32"]


def test_exporting_a_value_check_names_it():
    x, index = ops.ones((2, 3)), ops.asarray([1, 2])
    with pytest.raises(UnsupportedError, match=r"'take: index out of range'.*mode=\"clip\""):
        jax.export.export(jax.jit(ops.take))(x[0], index)
    exported = jax.export.export(jax.jit(MaskedTensor.from_lengths))(x, index)
    assert exported.call(x, index).tolist() == [[1, None, None], [1, 1, None]]


def test_a_large_linear_layer_on_one_row_matches_numpy():
    random = np.random.default_rng(0)
    x, weight, bias = (
        random.normal(size=s).astype("float32") for s in [(1, 1, 256), (512, 256), 512]
    )
    result = ops.linear(*map(ops.asarray, (x, weight, bias)))
    np.testing.assert_allclose(result, x @ weight.T + bias, atol=1e-4, strict=True)
