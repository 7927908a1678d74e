"""PyTorch's meta device holds no values, so an op that copies to the host fails on it."""

import inspect

import numpy as np
import pytest
import torch

from tensorops import BackendError, MaskedTensor, UnsupportedError, get_ops
from tensorops_conformance.generators import DECLARATIONS, DRAWN_OPS

ops = get_ops("torch")


@pytest.mark.parametrize("op", sorted(DRAWN_OPS))
def test_op_stays_on_the_device(op, draw_valid_calls, run_call):
    for call in draw_valid_calls(op, 6):
        if not call.tensors and "device" not in inspect.signature(getattr(ops, op)).parameters:
            continue
        if DECLARATIONS[op].has_dynamic_shape(call):
            with pytest.raises(UnsupportedError, match="not known"):
                run_call(ops, call, "meta")
            continue
        expected = [(x.shape, x.dtype, "meta") for x in run_call(ops, call, "cpu")]
        actual = [(x.shape, x.dtype, x.device.type) for x in run_call(ops, call, "meta")]
        assert actual == expected, call.build_expression()


@pytest.mark.parametrize("devices", [("cpu", "meta"), ("meta", "cpu")])
def test_mixed_devices_raise(devices, multi_tensor_calls, run_call):
    for call in multi_tensor_calls:
        with pytest.raises(BackendError, match=r"different devices, (cpu and meta|meta and cpu);"):
            run_call(ops, call, *devices)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: MaskedTensor(x),
        lambda x: MaskedTensor(x, valid=[[1, 0, 1]]),
        lambda x: MaskedTensor.from_lengths(x, [1, 3]),
        lambda x: MaskedTensor.from_nan(x),
        lambda x: MaskedTensor.from_sequences([x[0], x[1, :1]]),
        lambda x: MaskedTensor.from_sequences([x, x[:1, :1]], length=5, side="left"),
        lambda x: MaskedTensor(x)[[1, 0], [2, 2]],
        lambda x: MaskedTensor(x).sum(1, skip_masked=False),
        lambda x: MaskedTensor(torch.ones(2)).to(device=x.device),
        lambda x: ops.to_device(MaskedTensor(torch.ones(2)), x.device),
        lambda x: ops.vmap(ops.softmax)(MaskedTensor(x)),
        lambda x: ops.asarray(np.ma.array([1, 2], mask=[0, 1]), device=x.device, copy=True),
    ],
)
def test_a_mask_follows_its_values(make):
    result = make(torch.ones(2, 3, device="meta"))
    assert result.values.is_meta and result.valid.is_meta and result.device.type == "meta"


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_floats_saturate_in_unsigned_dtypes_on_the_device(bits):
    top = 2 ** (bits - 1)
    x = torch.tensor([torch.nan, -3.0, 7.9, top, 1.5 * top, 2.0 * top, torch.inf])
    expected = [0, 0, 7, top, top + top // 2, 2 * top - 1, 2 * top - 1]
    assert ops.astype(x, f"uint{bits}").tolist() == expected
    assert ops.astype(x.to("meta"), f"uint{bits}").is_meta


def test_a_seed_moves_to_the_device_of_the_operand():
    x, seed = torch.ones(2, 3, device="meta"), torch.tensor(7)
    assert ops.dropout(x, 0.5, seed=seed).is_meta and ops.random_categorical(x, seed=seed).is_meta


def test_a_gradient_follows_its_argument():
    x = MaskedTensor.from_lengths(torch.ones(2, 3, device="meta"), [1, 3])
    assert ops.grad(lambda x: ops.std(ops.softmax(x)))(x).is_meta


@pytest.mark.parametrize(
    "mix",
    [
        lambda cpu, meta: MaskedTensor(cpu, valid=meta > 0),
        lambda cpu, meta: MaskedTensor.from_lengths(cpu, meta[:, 0].long()),
        lambda cpu, meta: MaskedTensor.from_sequences([cpu, meta]),
        lambda cpu, meta: MaskedTensor(cpu).filled(meta),
        lambda cpu, meta: MaskedTensor(cpu)[meta.long()],
        lambda cpu, meta: MaskedTensor(meta) + cpu,
        lambda cpu, meta: cpu[0, 0] * MaskedTensor(meta),
        lambda cpu, meta: ops.require(cpu, meta > 0, ValueError, "negative"),
        lambda cpu, meta: ops.asarray([cpu, meta]),
    ],
)
def test_mixed_devices_raise_in_constructors_and_methods(mix):
    with pytest.raises(BackendError, match="different devices"):
        mix(torch.ones(2, 3), torch.ones(2, 3, device="meta"))


def test_operands_override_the_default_device():
    x = MaskedTensor.from_lengths(torch.ones(2, 3), [1, 3])
    with torch.device("meta"):
        assert ops.zeros(2).is_meta
        assert ops.gather(ops.pad(x, 1) + 1, [[1], [2], [3], [0]]).tolist() == [
            [1],
            [None],
            [2],
            [1],
        ]


def test_values_cannot_be_read():
    x = MaskedTensor(torch.ones(2, device="meta"))
    assert repr(x).startswith("MaskedTensor(..., shape=(2,)")
    with pytest.raises(UnsupportedError, match="not known"):
        x.tolist()


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(BackendError, match=r"no device 'abacus'.*cpu"):
        ops.zeros(1, device="abacus")
