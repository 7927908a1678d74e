"""Arrays that are committed to one of several devices. `test_jax.py` runs this file."""

import jax
import numpy as np
import pytest

from tensorops import BackendError, MaskedTensor, get_ops

ops = get_ops("jax")
_, DEVICE, OTHER_DEVICE, _ = jax.devices()


# Each op and shape is compiled, so this is one op of each kind; `test_meta.py` takes them all.
SAMPLED_OPS = """
    full zeros_like arange linspace eye tril meshgrid astype reshape concat pad
    repeat slice_assign gather index_select scatter select_assign one_hot add floor_divide where
    clamp isnan imag std count argmax median cumulative_sum diff top_k searchsorted nonzero
    matmul softmax layer_norm attention
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", SAMPLED_OPS)
def test_op_stays_on_the_device(name, draw_valid_calls, run_call, monkeypatch):
    monkeypatch.setattr(
        ops.kernels, "to_numpy", lambda x: pytest.fail("unexpected copy to the host")
    )
    calls = list(draw_valid_calls(name, 1, typical=True))
    assert calls
    for call in calls:
        for x in run_call(ops, call, DEVICE):
            assert x.devices() == {DEVICE} and x.committed, call.expression()


def test_mixed_devices_raise(multi_tensor_calls, run_call):
    for call in multi_tensor_calls:
        with pytest.raises(BackendError, match=r"different devices, cpu:[12] and cpu:[12]; move"):
            run_call(ops, call, DEVICE, OTHER_DEVICE)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: MaskedTensor(x),
        lambda x: MaskedTensor(x, valid=ops.ones((2, 1), dtype="bool")),
        lambda x: MaskedTensor.from_lengths(x, [1, 3]),
        lambda x: MaskedTensor.from_sequences([x[0], x[1, :1]]),
        lambda x: MaskedTensor.from_sequences([x, x[:1, :1]], length=5, side="left"),
        lambda x: MaskedTensor(ops.ones((2, 3))) + x,
        lambda x: MaskedTensor(ops.ones(2, device=OTHER_DEVICE)).to(device="cpu:1"),
        lambda x: ops.jit(ops.softmax)(MaskedTensor(x)),
    ],
)
def test_a_mask_follows_its_values(make):
    result = make(ops.ones((2, 3), device=DEVICE))
    assert result.device == result.valid.device == ops.count(result).device == DEVICE


def test_python_data_follows_a_tensor():
    x = ops.ones(2, device=DEVICE)
    result = [*ops.broadcast_arrays(x, 1.0, [1, 2]), *ops.meshgrid(x, [1, 2]), ops.take(x, [])]
    assert [array.device for array in result] == [DEVICE] * 6


def test_an_uncommitted_array_follows_a_committed_one():
    assert ops.add(ops.ones(2), ops.ones(2, device=DEVICE)).device == DEVICE


def test_a_mask_on_another_device_raises():
    with pytest.raises(BackendError, match="different devices"):
        MaskedTensor(
            ops.ones(2, device=DEVICE), valid=ops.ones(2, dtype="bool", device=OTHER_DEVICE)
        )


def test_masked_code_exports_and_differentiates_with_several_devices():
    def pool(x):
        return ops.sum(ops.ones_like(x) * MaskedTensor(x, valid=x > 0)).filled()

    x = ops.asarray([2.0, -1.0])
    assert jax.export.export(jax.jit(pool))(x).call(x) == 2
    assert ops.grad(pool)(x).tolist() == [1, 0]
    assert ops.vmap(pool)(ops.asarray(np.eye(2), dtype="float32")).tolist() == [1, 1]
