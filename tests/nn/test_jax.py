"""Modules as pytrees: `jax.jit`, optax and Equinox."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch

from tensorops import MaskedTensor, UnsupportedError, get_ops, nn, tree
from tensorops.testing import assert_close
from tensorops_torch import to_torch_module

ops = get_ops("jax")
BATCH = MaskedTensor.from_lengths(np.array([[0, 1, 2], [3, -1, -1]]), [3, 1])


class Tagger(nn.Module):
    embedding: nn.Embedding
    layers: list[Any]
    head: nn.Linear

    def __call__(self, tokens):
        x = self.embedding(tokens).mT
        for layer in self.layers:
            x = layer(x)
        return self.head(x.mT)


def apply_tanh(x):
    return get_ops(x).tanh(x)


def create_model(*, is_tied):
    embedding, head = nn.Embedding(4, 3, seed=0), nn.Linear(3, 4, seed=1)
    head = head.replace(weight=embedding.weight) if is_tied else head
    return Tagger(embedding, [nn.BatchNorm(3), apply_tanh], head)


def compute_loss(model, tokens):
    return get_ops(tokens).cross_entropy(model(tokens), tokens).mean().filled()


def train_on_pytorch(model):
    module = to_torch_module(model)
    optimizer = torch.optim.AdamW(module.parameters(), 0.1, weight_decay=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        compute_loss(module, BATCH.to("torch")).backward()
        optimizer.step()
    return {key: ops.asarray(x) for key, x in module.state_dict().items()}


@pytest.mark.parametrize("is_tied", [False, True])
def test_optax_equals_torch_optim_and_compiles_once(is_tied):
    optimizer, traces = optax.adamw(0.1, weight_decay=0.5, mask=nn.get_parameter_mask), []

    @jax.jit
    def step(model, state, tokens):
        traces.append(None)
        gradient, model = ops.grad(nn.collect_updates(compute_loss), has_aux=True)(model, tokens)
        updates, state = optimizer.update(gradient, state, model)
        return optax.apply_updates(model, updates), state

    model = create_model(is_tied=is_tied).to("jax")
    expected, state = train_on_pytorch(model), optimizer.init(model)
    for _ in range(3):
        model, state = step(model, state, BATCH.to("jax"))
    assert_close(model.state_dict(), expected, rtol=1e-4, atol=1e-5)
    assert (model.head.weight is model.embedding.weight) == is_tied
    assert len(traces) <= 2  # optax turns the moments of the integer buffer into floats once


@pytest.mark.parametrize("is_tied", [False, True])
def test_equinox_filters_modules(is_tied):
    model, tokens = create_model(is_tied=is_tied).eval(), BATCH.to("jax")
    expected = get_ops("numpy").grad(compute_loss)(model, BATCH).state_dict()
    model = model.to("jax")
    gradient = eqx.filter_jit(eqx.filter_grad(compute_loss))(model, tokens)
    del expected["layers.0.num_batches_tracked"]
    assert_close(gradient.state_dict(), expected, rtol=1e-4, atol=1e-6)
    assert_close(eqx.apply_updates(model, gradient).head.bias, model.head.bias + gradient.head.bias)
    assert_close(eqx.combine(*eqx.partition(model, nn.get_parameter_mask(model))), model)


def test_modules_nest_with_equinox_and_allow_surgery():
    model = create_model(is_tied=False).to("jax")
    model = eqx.tree_at(lambda m: m.head, model, eqx.nn.Linear(3, 2, key=jax.random.key(0)))
    assert [x.shape for x in jax.tree.leaves(model)[-2:]] == [(2, 3), (2,)]
    sequence = eqx.nn.Sequential([eqx.nn.Lambda(nn.Linear(2, 1, seed=0).to("jax"))])
    gradient = eqx.filter_grad(lambda f: f(jnp.array([3.0, 4.0]))[0])(sequence)
    assert gradient.layers[0].fn.weight.tolist() == [[3, 4]]


def test_leaves_have_paths_and_may_be_any_object():
    model = create_model(is_tied=False).to("jax")
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(model)]
    assert paths == [f".{key}" for key in model.state_dict()]
    for replace_leaf in (lambda x: 0, lambda x: object(), lambda x: "label"):
        assert jax.tree.structure(jax.tree.map(replace_leaf, model)) == jax.tree.structure(model)
    assert jax.eval_shape(lambda m: m, model).head.bias.shape == (4,)


@pytest.mark.parametrize("compile_function", [jax.jit, ops.jit])
def test_a_compiled_function_sees_static_changes(compile_function):
    run = compile_function(lambda layers, seed: layers[0](jnp.ones(6), seed=seed))
    seed, layer = jnp.asarray(0), nn.Dropout(0.5)
    assert run([layer], seed).tolist() == [2, 2, 0, 0, 0, 0]
    assert run([layer.eval()], seed).tolist() == [1] * 6
    assert run([layer.replace(p=1.0)], seed).tolist() == [0] * 6


@pytest.mark.parametrize("transform", [jax.jit, ops.jit, jax.checkpoint, jax.jacfwd])
def test_an_update_in_a_native_transform_raises(transform):
    run = nn.collect_updates(lambda layer, x: transform(lambda x: layer(x))(x))
    with pytest.raises(UnsupportedError, match="would be lost in a transform"):
        run(nn.BatchNorm(1).to("jax"), jnp.ones((2, 1)))


def test_native_grad_gives_running_statistics_no_gradient():
    layer = nn.BatchNorm(1).to("jax").eval()
    gradient = jax.grad(lambda f: f(jnp.ones((2, 1))).sum(), allow_int=True)(layer)
    assert tree.map(float, [gradient.running_mean[0], gradient.running_var[0]]) == [0, 0]


@pytest.mark.parametrize("imports", [("import jax", ""), ("", "import jax")])
def test_any_import_order(run_python, imports):
    program = f"""
        {imports[0]}
        from tensorops import nn
        class Base(nn.Module):
            layer: nn.Linear
        class Left(Base): pass
        class Model(Left, Base): pass
        model = Model(nn.Linear(1, 2, seed=0))
        {imports[1]}
        print([x.shape for x in jax.tree.leaves(model)])
    """
    assert run_python(program) == "[(2, 1), (2,)]"
