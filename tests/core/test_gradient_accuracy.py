"""Gradients at the edges of precision, and of attention beside non-finite future keys."""

import math

import pytest

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close

differentiable = pytest.mark.parametrize("ops", [get_ops("torch"), get_ops("jax")], ids=repr)


@differentiable
@pytest.mark.parametrize(
    ("dtype", "row_count", "incoming"), [("bfloat16", 4096, 1.0), ("float32", 500_000, 0.1)]
)
def test_layer_norm_sums_parameter_gradients_without_drift(ops, dtype, row_count, incoming):
    x = ops.tile(ops.asarray([[-1.0, 1.0]], dtype=dtype), (row_count, 1))

    def compute_loss(weight, bias):
        return ops.sum(ops.astype(ops.layer_norm(x, weight, bias, eps=1e-12), "float32")) * incoming

    parameters = ops.ones(2, dtype=dtype), ops.zeros(2, dtype=dtype)
    by_weight, by_bias = ops.grad(compute_loss, argnums=(0, 1))(*parameters)
    total = row_count * incoming
    assert by_weight.tolist() == pytest.approx([-total, total], rel=1e-4)
    assert by_bias.tolist() == pytest.approx([total, total], rel=1e-4)


@differentiable
@pytest.mark.parametrize("scale", [1e-22, 1e18])
def test_the_gradient_of_a_squared_norm_at_extreme_magnitudes(ops, scale):
    gradient = ops.grad(lambda x: ops.vector_norm(x) ** 2)(ops.asarray([3 * scale, 4 * scale]))
    assert gradient.tolist() == pytest.approx([6 * scale, 8 * scale], rel=1e-4, abs=0)


@differentiable
@pytest.mark.parametrize("mask_shape", [(2, 1), (2, 2)])
@pytest.mark.parametrize("future", [math.nan, -math.inf])
def test_a_future_key_reaches_no_earlier_gradient(ops, mask_shape, future):
    valid = ops.ones(mask_shape, dtype="bool")
    keys = MaskedTensor(ops.asarray([[1.0, 2.0], [future, 1.0]]), valid=valid)

    def attend(queries):
        values = ops.asarray([[1.0, 2.0], [2.0, 1.0]])
        return ops.attention(queries, keys, values, causal=True).filled()

    assert_close(attend(ops.ones((2, 2))), ops.asarray([[1.0, 2.0], [math.nan, math.nan]]))
    assert ops.grad(lambda q: ops.sum(attend(q)[0]))(ops.ones((2, 2))).tolist() == [[0, 0], [0, 0]]


def test_a_huge_future_value_does_not_change_a_tiny_result(ops):
    values, ones = ops.asarray([[1e-33], [3e38], [math.nan]]), ops.ones((3, 1))
    assert ops.attention(ones, ones, values, causal=True)[0].tolist() == values[0].tolist()
