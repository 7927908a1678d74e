"""Normalization, activations and `cross_entropy`, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tensorops import DTypeError, MaskedTensor, MaskError, ShapeError
from tensorops.testing import assert_close

LABELS = [[3, 0, 1, 1, 2], [2, 2, 0, 3, 1]]
LAYERS = {
    "gelu": (
        lambda ops, x, v: ops.gelu(x, approximate=True),
        lambda x, v: functional.gelu(x, approximate="tanh"),
    ),
    "softplus": (lambda ops, x, v: ops.softplus(x), lambda x, v: functional.softplus(x)),
    "leaky_relu": (lambda ops, x, v: ops.leaky_relu(x), lambda x, v: functional.leaky_relu(x)),
    "elu": (lambda ops, x, v: ops.elu(x, 0.5), lambda x, v: functional.elu(x, 0.5)),
    "rms_norm": (
        lambda ops, x, v: ops.rms_norm(x.mT, v),
        lambda x, v: functional.rms_norm(x.mT, (4,), v, 1e-6),
    ),
    "group_norm": (
        lambda ops, x, v: ops.group_norm(x, 2, v, v),
        lambda x, v: functional.group_norm(x, 2, v, v),
    ),
    "batch_norm": (
        lambda ops, x, v: ops.batch_norm(x, v, v),
        lambda x, v: functional.batch_norm(x, None, None, v, v, True),
    ),
    "batch_norm_inference": (
        lambda ops, x, v: ops.batch_norm(x, v, v, mean=[1, 2, 3, 4], var=[4, 3, 2, 1]),
        lambda x, v: functional.batch_norm(x, *v.new_tensor([[1, 2, 3, 4], [4, 3, 2, 1]]), v, v),
    ),
    "cross_entropy": (
        lambda ops, x, v: ops.cross_entropy(x, LABELS, axis=1, label_smoothing=0.1),
        lambda x, v: functional.cross_entropy(
            x, torch.tensor(LABELS), reduction="none", label_smoothing=0.1
        ),
    ),
}


def assert_matches(actual, expected):
    assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_match_pytorch(ops, name):
    layer, native_layer = LAYERS[name]
    rng = np.random.default_rng(0)
    arrays = [3 * rng.standard_normal(shape, "float32") for shape in ((2, 4, 5), (4,))]
    arrays[0][0, 0, 0] = 0  # where the activations switch branches
    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    expected = native_layer(*leaves)
    cotangent = rng.standard_normal(expected.shape, "float32")
    operands = [ops.asarray(array) for array in arrays]
    assert_matches(layer(ops, *operands), expected.detach())

    def compute_loss(x, vector):
        return ops.sum(layer(ops, x, vector) * ops.asarray(cotangent))

    gradients = ops.grad(compute_loss, argnums=(0, 1))(*operands)
    loss = (expected * torch.tensor(cotangent)).sum()
    assert_matches(gradients, torch.autograd.grad(loss, leaves, materialize_grads=True))


def test_approximate_gelu_has_a_finite_gradient_where_the_cube_overflows(ops):
    compute_gradient = ops.grad(lambda x: ops.sum(ops.gelu(x, approximate=True)))
    assert compute_gradient(ops.asarray([-1e30, 0.0, 1e30])).tolist() == [0, 0.5, 1]


def test_batch_statistics_are_those_of_mean_and_var(ops):
    items = [np.random.default_rng(n).standard_normal((3, n), "float32") for n in (2, 5)]
    batch = MaskedTensor.from_sequences([ops.asarray(item) for item in items])
    joined = torch.tensor(np.concatenate(items, 1))[None]
    expected = functional.batch_norm(joined, None, None, training=True)[0].split([2, 5], 1)
    statistics = {"mean": ops.mean(batch, axis=(0, 2)), "var": ops.var(batch, axis=(0, 2))}
    for options in ({}, statistics):
        assert_matches(tuple(ops.batch_norm(batch, **options).to_sequences()), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ops, x: ops.gelu(x, approximate="none"), ValueError, "True or False, got 'none'"),
        (lambda ops, x: ops.softplus(x, 0), ValueError, "beta must not be 0"),
        (lambda ops, x: ops.elu(x, 1e300), ValueError, "alpha must be finite"),
        (lambda ops, x: ops.group_norm(x, 2), ShapeError, "divisor of the 3 channels"),
        (lambda ops, x: ops.batch_norm(x, mean=x[0]), ValueError, "got only mean"),
        (lambda ops, x: ops.cross_entropy(x, x), DTypeError, "class indices"),
        (lambda ops, x: ops.cross_entropy(x, [0]), ShapeError, r"must have shape \(2,\)"),
        (lambda ops, x: ops.cross_entropy(x, [0, 3]), IndexError, "got 3 for 3 classes"),
        (
            lambda ops, x: ops.cross_entropy(x, [0, -100]),
            IndexError,
            r"MaskedTensor\(labels, valid=labels >= 0\).*got -100",
        ),
    ],
)
def test_errors_name_the_cause(ops, call, error, message):
    with pytest.raises(error, match=message):
        call(ops, ops.ones((2, 3)))


def test_skip_masked_is_accepted_for_plain_and_masked_tensors(ops):
    values = ops.asarray([[3.0, 4.0], [1.0, 2.0]])
    masked = MaskedTensor(values, valid=[[1, 1], [1, 0]])
    assert ops.vector_norm(masked, axis=1, skip_masked=False).tolist() == [5, None]
    assert ops.top_k(masked, 1, skip_masked=False).values.tolist() == [[4], [None]]
    assert ops.sum(values, axis=1, skip_masked=False).tolist() == [7, 3]


def test_functional_batch_norm_updates_running_statistics_from_the_valid_elements():
    items = [torch.randn(3, n, generator=torch.Generator().manual_seed(n)) for n in (2, 5)]
    batch, joined = MaskedTensor.from_sequences(items), torch.cat(items, 1)[None]
    actual, expected = [(torch.zeros(3), torch.ones(3)) for _ in range(2)]
    for is_training in (True, False):
        result = functional.batch_norm(batch, *actual, training=is_training, momentum=0.25)
        native = functional.batch_norm(joined, *expected, training=is_training, momentum=0.25)
        assert_close(torch.cat(result.to_sequences(), 1), native[0])
        assert_close(actual, expected)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy_loss_with_class_weights_ignores_padding(reduction, smoothing):
    criterion = torch.nn.CrossEntropyLoss(
        torch.tensor([1.0, 2.0, 0.5]), reduction=reduction, label_smoothing=smoothing
    )
    values = torch.tensor([[1, 0, 2], [0, 3, 1], [4, 4, 0], [torch.nan] * 3], requires_grad=True)
    labels = torch.tensor([2, -100, 1, 0])
    actual = criterion(MaskedTensor.from_nan(values), labels).filled(0)
    expected = criterion(values[:3], labels[:3])
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, values), torch.autograd.grad(expected, values))


def test_functional_cross_entropy_rejects_class_probabilities():
    with pytest.raises(MaskError, match="pass only the valid elements"):
        functional.cross_entropy(MaskedTensor(torch.ones(2, 2)), torch.ones(2, 2))
