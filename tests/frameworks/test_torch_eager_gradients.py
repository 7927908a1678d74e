"""`ops.grad` on plain autograd gives the answers of `torch.func.grad`."""

import contextlib

import pytest
import torch

from tensorops import get_ops
from tensorops_torch.tensors import is_eager

ops = get_ops("torch")


def test_the_fused_kernels_stay_enabled():
    _, was_eager = ops.grad(lambda x: (x.sum(), is_eager()), has_aux=True)(torch.ones(2))
    assert was_eager is True


def test_results_are_detached_unless_the_caller_differentiates():
    x, weight = torch.tensor(3.0), torch.tensor(2.0, requires_grad=True)
    evaluate = ops.value_and_grad(lambda x: (x * x, (x + 1, x * x * weight)), has_aux=True)
    (value, (constant, weighted)), gradient = evaluate(x)
    assert not any(tensor.requires_grad for tensor in (x, value, constant, gradient))
    assert torch.autograd.grad(weighted, weight)[0] == 9


def test_a_captured_tensor_keeps_its_graph_and_its_grad_attribute():
    weight = torch.tensor(2.0, requires_grad=True)
    hidden = weight * weight
    value, gradient = ops.value_and_grad(lambda x: x * x * hidden)(torch.tensor(3.0))
    assert (value.item(), gradient.item(), weight.grad) == (36, 24, None)
    (value + gradient).backward()
    assert weight.grad == 60


def test_an_argument_that_is_also_captured_counts_once():
    x = torch.nn.Parameter(torch.tensor(3.0))
    gradients = ops.grad(lambda a, b: a * a * b * x, argnums=(0, 1))(x, x)
    assert ([gradient.item() for gradient in gradients], x.grad) == ([54, 27], None)
    assert torch.autograd.grad(gradients[1], x)[0] == 27


def test_nested_gradients_do_not_mix():
    differentiate = ops.grad(lambda x: x * ops.grad(lambda y: x * y * y)(x))
    assert differentiate(torch.tensor(2.0)) == 24


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_gradients_where_autograd_is_disabled(context):
    weight = torch.tensor(2.0, requires_grad=True)
    with context():
        value, gradient = ops.value_and_grad(lambda x: x**3 * weight)(weight)
        second = ops.grad(ops.grad(lambda x: x**3))(torch.tensor(2.0))
    assert (value.item(), gradient.item(), second.item()) == (16, 24, 12)
    assert not (value.requires_grad or gradient.requires_grad)


def test_inference_tensors_outside_inference_mode():
    with torch.inference_mode():
        constant = torch.tensor(2.0)
    assert ops.grad(lambda x: x * constant)(torch.tensor(1.0)) == 2
    assert ops.grad(lambda x: x * x)(constant) == 4


def test_unused_arguments_get_zeros():
    x = torch.ones(2)
    assert ops.grad(lambda x: 1.0)(x).tolist() == [0, 0]
    assert ops.grad(lambda a, b: a.sum(), argnums=1)(x, x).tolist() == [0, 0]


def test_donation_does_not_overwrite_a_saved_tensor():
    def compute_loss(x):
        scale = torch.full((2,), 3.0)
        return (x * scale).sum() + ops.add(scale, 1, donate=True).sum()

    assert ops.grad(compute_loss)(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.no_grad])
def test_derivatives_of_a_compiled_function(context):
    cube = torch.compile(lambda x: x**3, backend="aot_eager")
    with context():
        assert ops.grad(cube)(torch.tensor(2.0)) == 12
        assert ops.grad(ops.grad(cube))(torch.tensor(2.0)) == 12
