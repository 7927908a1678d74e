"""Equinox filters trees by putting None in place of either leaf of a masked tensor."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close

ops = get_ops("jax")


@pytest.fixture(params=[[[True], [False]], [[True, True], [False, False]]], ids=["compact", "full"])
def x(request):
    values = jnp.array([[1.0, 2.0], [jnp.nan, jnp.nan]])
    return MaskedTensor(values, valid=request.param).rename("row", "column")


def test_partition_and_combine(x):
    combined = eqx.combine(*eqx.partition(x, eqx.is_inexact_array))
    assert (combined.tolist(), combined.names) == ([[1, 2], [None, None]], ("row", "column"))


def test_filter_grad(x):
    gradient = eqx.filter_jit(eqx.filter_grad(lambda x: (x * x).sum().filled()))(x)
    assert gradient.values.tolist() == [[2, 4], [0, 0]]
    assert eqx.apply_updates(x, gradient).tolist() == [[3, 6], [None, None]]


def test_filter_jvp_and_vjp(x):
    ones = jax.tree.map(jnp.ones_like, eqx.filter(x, eqx.is_inexact_array))
    result, tangent = eqx.filter_jvp(lambda x: x * x, (x,), (ones,))
    assert (result.tolist(), tangent.values.tolist()) == ([[1, 4], [None, None]], [[2, 4], [0, 0]])
    _, pull_back = eqx.filter_vjp(lambda x: x * x, x)
    assert pull_back(ones)[0].values.tolist() == [[2, 4], [0, 0]]


def test_a_module_is_a_tree_whose_static_fields_are_not_leaves():
    layer = eqx.nn.Linear(2, 1, key=jax.random.key(0))
    gradient = ops.jit(ops.grad(lambda layer: ops.sum(layer(ops.asarray([3.0, 4.0])))))(layer)
    assert_close([gradient.weight, gradient.bias], [[[3, 4]], [1]])
    assert gradient.in_features == 2
