"""Higher-order and forward-mode derivatives, and masked ops that must not read values."""

import math

import pytest
import torch
from torch.autograd import forward_ad

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close
from tensorops_torch.kernels import _multiply_integer_matrices

ops = get_ops("torch")
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # forward mode calls it


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("valid", [None, [[[[1], [0], [1]]]], [[[[1, 0], [1, 1], [0, 1]]]]])
def test_attention_has_forward_and_second_derivatives(valid, causal):
    def attend(x):
        x = x if valid is None else MaskedTensor(x, valid=valid)
        return MaskedTensor(ops.attention(x, x, x, causal=causal)).filled()

    x = ops.random_normal((1, 1, 3, 2), seed=0, dtype="float64").requires_grad_()
    assert torch.autograd.gradcheck(attend, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(attend, x)


def test_std_of_equal_values_has_a_zero_tangent():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.ones(3), torch.tensor([1.0, 2.0, 4.0]))
        for std in (ops.std(x), MaskedTensor(x, valid=[1, 1, 0]).std().filled()):
            assert forward_ad.unpack_dual(std).tangent.item() == 0


def multiply_masked(a, b):
    return (MaskedTensor(a, valid=[[1, 0], [1, 1]]) @ b).filled()


LEFT, RIGHT = [[1.0, 5.0], [2.0, 3.0]], [[3.0, 1.0], [math.inf, 2.0]]


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_valid_infinity_keeps_its_gradient_in_a_masked_product(backend):
    ops = get_ops(backend)
    differentiate = ops.grad(lambda a, b: ops.sum(multiply_masked(a, b)), argnums=(0, 1))
    gradients = differentiate(ops.asarray(LEFT), ops.asarray(RIGHT))
    assert [x.tolist() for x in gradients] == [[[4, 0], [4, math.inf]], [[3, 3], [3, 3]]]


def test_a_masked_product_compiles_under_autocast():
    compiled = torch.compile(multiply_masked, fullgraph=True, backend="aot_eager")
    with torch.autocast("cpu"):
        result = compiled(torch.tensor(LEFT, requires_grad=True), torch.tensor(RIGHT))
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [[3, 1], [math.inf, 8]])


@pytest.mark.parametrize("length", [1, 2, 5, 8])
def test_cumulative_prod_gradient_matches_backward(length):
    x = torch.tensor([2.0, -3.0, 0.5, 0.0, 4.0, 1.5, 0.0, 2.0])[:length].repeat(2, 1)
    (expected,) = torch.autograd.grad(x.requires_grad_().cumprod(1).sum(), x)
    assert_close(ops.grad(lambda x: ops.sum(ops.cumulative_prod(x, axis=1)))(x.detach()), expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_the_integer_product_for_accelerators_wraps_like_the_cpu_kernel(dtype):
    generator = torch.Generator().manual_seed(0)
    a = torch.randint(-(2**63), 2**63 - 1, (3, 50), generator=generator).to(dtype)
    assert_close(_multiply_integer_matrices(a, a.T), a @ a.T)


def test_export_leaves_a_length_unbounded():
    class Pooler(torch.nn.Module):
        def forward(self, values, valid):
            x = ops.layer_norm(MaskedTensor(values, valid=valid))
            x = ops.attention(x, x, x, causal=True)
            return (x * x.softmax(1)).mean(1).filled(), x.std(1).filled()

    def make_batch(length):
        return ops.random_normal((2, length, 4), seed=0), torch.ones(2, length, 1, dtype=torch.bool)

    dynamic = {1: torch.export.Dim("length")}
    program = torch.export.export(Pooler(), make_batch(5), dynamic_shapes=(dynamic, dynamic))
    assert_close(program.module()(*make_batch(9)), Pooler()(*make_batch(9)))
