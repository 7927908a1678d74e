import operator
from unittest import mock

import numpy as np
import pytest
import torch

from tensorops import BackendError, DTypeError, MaskedTensor, get_ops
from tensorops.testing import assert_close

NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le gt ge eq ne"
BINARY = [getattr(operator, name) for name in NAMES.split()]
each_operator = pytest.mark.parametrize("op", BINARY, ids=lambda op: op.__name__)

OPERAND_FACTORIES = {
    "int": lambda ops: 3,
    "numpy scalar": lambda ops: np.int32(3),
    "list": lambda ops: [3, 3, 3],
    "0-d": lambda ops: ops.asarray(3, dtype="int32"),
    "native": lambda ops: ops.full((3,), 3, dtype="int32"),
    "masked": lambda ops: MaskedTensor(ops.full((1,), 3, dtype="int32")),
}


@each_operator
def test_an_operand_on_either_side(ops, op):
    x = MaskedTensor(ops.asarray([5, 0, 3], dtype="int32"), valid=[1, 0, 1])
    for kind, make_operand in OPERAND_FACTORIES.items():
        other = make_operand(ops)
        assert op(x, other).tolist() == pytest.approx([op(5, 3), None, op(3, 3)]), kind
        assert op(other, x).tolist() == pytest.approx([op(3, 5), None, op(3, 3)]), kind


@each_operator
def test_another_backends_tensor_on_either_side(ops, op):
    x = MaskedTensor(ops.asarray([1, 2]))
    for name in {"numpy", "torch", "jax"} - {ops.name}:
        other = get_ops(name).asarray([1, 2])
        for pair in ((x, other), (other, x), (x, MaskedTensor(other))):
            with pytest.raises(BackendError):
                op(*pair)


def test_unary(ops):
    x = MaskedTensor(ops.asarray([-2, 7, 3]), valid=[1, 0, 1])
    assert_close([-x, +x, abs(x), ~x], [[2, None, -3], [-2, None, 3], [2, None, 3], [1, None, -4]])


def test_divmod(ops):
    x = MaskedTensor(ops.asarray([7, 0]), valid=[1, 0])
    assert_close(divmod(x, 2), ([3, None], [1, None]))
    assert_close(divmod(9, x), ([1, None], [2, None]))
    assert_close(divmod(ops.asarray([9, 9]), x), ([1, None], [2, None]))


def test_matmul(ops, x):
    assert (x @ ops.ones(3)).tolist() == [4, 9]
    assert (ops.ones(2) @ x).tolist() == ([1, 1] @ x).tolist() == [5, 5, 3]
    assert (x @ x.T).tolist() == [[10, 4], [4, 41]]


def test_a_python_scalar_does_not_widen(ops, x):
    half = x.to(dtype="float16")
    assert (half * 3.5).dtype == (2.5 - half).dtype == ops.float16


def test_a_parameter_on_either_side():
    weight = torch.nn.Parameter(torch.ones(2))
    x = MaskedTensor(torch.tensor([2.0, torch.nan]), valid=[1, 0])
    (weight * x + x * weight).sum().filled().backward()
    assert weight.grad.tolist() == [4, 0]


def test_unsupported_operand_types(x):
    for other in (None, "a", {}, object()):
        assert (x == other, x != other) == (False, True)
        with pytest.raises(DTypeError, match="add"):
            x + other
    assert x == mock.ANY
    with pytest.raises(TypeError):
        hash(x)


def test_iteration_and_membership(x):
    assert [row.tolist() for row in x] == [[1, None, 3], [4, 5, None]]
    assert [element.tolist() for element in reversed(x[0])] == [3, None, 1]
    assert (3 in x, 50 in x, 3 in x[:0]) == (True, False, False)
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0, 0])


def test_numpy_ma_operands():
    x, a = MaskedTensor([1, 2, 3], valid=[1, 0, 1]), np.ma.array([1, 2, 3], mask=[1, 0, 0])
    for result in (x + a, np.add(a, x), get_ops(a).add(a, x), MaskedTensor(a) + x):
        assert result.tolist() == [None, None, 6]
    assert (x + np.ma.masked).tolist() == [None] * 3
    assert np.concatenate([a, x]).tolist() == [None, 2, 3, 1, None, 3]


@each_operator
def test_numpy_ma_on_the_left_keeps_both_masks_or_raises(op):
    x, a = MaskedTensor([1, 2, 3], valid=[1, 0, 1]), np.ma.array([1, 2, 3], mask=[1, 0, 0])
    if op.__name__ in ("mod", "lshift", "rshift", "and_", "or_", "xor"):  # ndarray's own operators
        assert op(a, x).tolist() == [None, None, op(3, 3)]
    else:
        with pytest.raises(ValueError, match="drop the mask"):
            op(a, x)


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_torch_masked_operands():
    x = MaskedTensor(torch.tensor([1.0, 2, 3]), valid=[1, 0, 1])
    torch_masked = torch.masked.masked_tensor(
        torch.tensor([1.0, 2, 3]), torch.tensor([False, True, True])
    )
    for result in (
        x + torch_masked,
        torch_masked + x,
        MaskedTensor(torch_masked) + x,
        get_ops(x).add(torch_masked, x),
    ):
        assert result.tolist() == [None, None, 6]
    assert get_ops("jax").asarray(torch_masked).tolist() == [None, 2, 3]
