"""What `Ops` offers to libraries that are written on it."""

import pytest

from tensorops import MaskedTensor, ShapeError, get_ops


@pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)
def test_require_reports_a_failing_value_but_never_a_masked_out_one(ops):
    x = ops.asarray([77, 5])
    with pytest.raises(KeyError, match="too large: 5"):
        ops.require(MaskedTensor(x, valid=[0, 1]), x < 0, KeyError, "too large", detail=str)
    with pytest.raises(ShapeError):
        ops.require(x[:1], x < 0, KeyError, "too large", detail=str)


def test_only_eager_tensors_on_the_cpu_are_cheap_to_read():
    ops, jax_ops = get_ops("torch"), get_ops("jax")
    meta = MaskedTensor(ops.ones(2, device="meta"))
    assert (ops.is_cheap_to_read(ops.ones(2)), ops.is_cheap_to_read(meta)) == (True, False)
    assert ops.zeros(1, device=ops.device_of(meta)).is_meta
    assert not jax_ops.is_cheap_to_read(jax_ops.ones(2))
    assert (
        jax_ops.jit(lambda x: jax_ops.zeros(1, device=jax_ops.device_of(x)))(jax_ops.ones(2)) == 0
    )
