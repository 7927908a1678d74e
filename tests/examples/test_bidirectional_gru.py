"""The GRU example against `torch.nn.GRU` on packed sequences."""

import math

import pytest
import torch
from torch.nn.utils import rnn

from tensorops import MaskedTensor, tree
from tensorops.testing import assert_close

LENGTHS = [3, 6, 1]


@pytest.fixture(scope="module")
def reference():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.nn.GRU(4, 5, batch_first=True, bidirectional=True)
        x, scale = torch.randn(3, 6, 4, requires_grad=True), torch.randn(3, 6, 10)
    packed, last = model(rnn.pack_padded_sequence(x, LENGTHS, True, enforce_sorted=False))
    outputs = rnn.pad_packed_sequence(packed, batch_first=True)[0]
    ((outputs * scale).sum() + last.square().sum()).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return dict(model.state_dict()), x.detach(), scale, (outputs, last), (gradients, x.grad)


def test_values_and_gradients_match_packed_sequences(ops, example, reference):
    run_gru = example("bidirectional_gru").run_gru
    weights, x, scale, expected, expected_gradients = tree.map(
        lambda tensor: ops.asarray(tensor.detach().numpy()), reference
    )
    valid = ops.arange(6)[None, :, None] < ops.asarray(LENGTHS)[:, None, None]
    batch = MaskedTensor(ops.where(valid, x, math.nan), valid=valid)

    def compute_loss(weights, batch):
        outputs, last = run_gru(weights, batch)
        return ops.sum(outputs * scale) + ops.sum(last * last), (outputs, last)

    differentiate = ops.grad(compute_loss, argnums=(0, 1), has_aux=True)
    if ops.name == "jax":
        differentiate = ops.jit(differentiate)
    gradients, (outputs, last) = differentiate(weights, batch)
    assert_close(outputs, MaskedTensor(expected[0], valid=valid), rtol=1e-4, atol=1e-5)
    assert_close(last, expected[1], rtol=1e-4, atol=1e-5)
    assert_close(gradients, expected_gradients, rtol=1e-4, atol=1e-5)
