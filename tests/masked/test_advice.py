"""An error names a replacement, and that replacement gives the correct value."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils.data._utils.pin_memory import pin_memory

from tensorops import MaskedTensor, MaskError


def get_message(error_class, function, *args):
    with pytest.raises(error_class) as caught:
        function(*args)
    return str(caught.value)


def test_the_advice_for_nll_loss_gives_the_loss_of_the_valid_tokens():
    logits = MaskedTensor.from_lengths(torch.tensor([[[0.0, 0.0], [9.0, torch.nan]]]), [1])
    labels = torch.tensor([[1, 0]])
    message = get_message(MaskError, functional.nll_loss, torch.log_softmax(logits, -1), labels)
    assert "keep = input.valid.all(-1)" in message
    keep = logits.valid.all(-1)
    loss = functional.nll_loss(logits.values[keep].log_softmax(-1), labels[keep])
    assert loss.item() == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    "name", ["cross_entropy", "mse_loss", "nll_loss", "kl_div", "binary_cross_entropy_with_logits"]
)
def test_no_loss_suggests_a_fill_value(name):
    x = MaskedTensor(torch.ones(2, 2))
    message = get_message(MaskError, getattr(functional, name), x, torch.ones(2, 2))
    assert "input.values[keep]" in message
    assert "filled" not in message


@pytest.mark.parametrize("function", [np.cov, np.ptp, np.histogram, torch.median, np.asarray])
def test_a_statistic_suggests_the_valid_elements_and_warns_of_a_fill_value(function):
    message = get_message(MaskError, function, MaskedTensor([1.0, 2.0]))
    assert "x.compressed()" in message
    assert message.endswith("After x.filled(value), every statistic counts value as data")


@pytest.mark.parametrize(("function", "expected"), [(np.nanargmin, 3), (np.average, 2.5)])
def test_the_suggested_expression_gives_the_correct_value(function, expected):
    first = np.nan if function is np.nanargmin else 1
    x = MaskedTensor(np.array([first, -9, 4, 1]), valid=[1, 0, 1, 1])
    expression = get_message(MaskError, function, x).split("; call ")[1].split(" of x, ")[-1]
    names = {"MaskedTensor": MaskedTensor, "np": np, "weights": np.array([1, 5, 2, 1])}
    assert eval(expression, names | {"x": x, "axis": 0}).item() == expected


def test_backward_suggests_a_replacement():
    weight = torch.ones(2, requires_grad=True)
    loss = MaskedTensor(weight * 3, valid=[1, 0]).mean()
    assert "loss.filled(0).backward()" in get_message(AttributeError, getattr, loss, "backward")
    assert "loss.filled(0)" in get_message(MaskError, torch.autograd.grad, loss, weight)
    loss.filled(0).backward()
    assert weight.grad.tolist() == [3, 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("detach", "stop_gradient"),
        ("astype", "x.to(dtype="),
        ("unsqueeze", "expand_dims"),
        ("numel", "x.count()"),
        ("exp", "get_ops(x).exp"),
        ("unknown", "'MaskedTensor' object has no attribute 'unknown'"),
    ],
)
def test_a_native_attribute_names_its_replacement(x, name, expected):
    assert expected in get_message(AttributeError, getattr, x, name)
    assert not hasattr(x, name)


def test_a_data_loader_pins_the_values_and_the_mask(monkeypatch):
    pinned = []

    def record_pinning(tensor):  # real pinning needs an accelerator
        pinned.append(tensor.clone())
        return pinned[-1]

    monkeypatch.setattr(torch.Tensor, "pin_memory", record_pinning)
    x = MaskedTensor.from_lengths(torch.ones(2, 3, 4), [1, 3]).rename("batch", "time", None)
    on_host = x.to("numpy")
    batch = pin_memory({"x": x, "on_host": on_host})
    assert [tuple(tensor.shape) for tensor in pinned] == [(2, 3, 4), (2, 3, 1)]
    assert (batch["x"].values is pinned[0], batch["x"]._valid is pinned[1]) == (True, True)
    assert (batch["x"].tolist(), batch["x"].names) == (x.tolist(), x.names)
    assert batch["on_host"] is on_host
