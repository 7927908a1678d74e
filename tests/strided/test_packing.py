from collections import namedtuple

import pytest

from tensorops import DTypeError, MaskedTensor, ShapeError, get_ops
from tensorops.strided import Layout, pack, unpack
from tensorops.testing import assert_close

on_each_backend = pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)
Pair = namedtuple("Pair", "first second")


@on_each_backend
def test_pack_and_unpack_round_trip(ops):
    weight = ops.asarray([[1.0, 2.0], [3.0, 4.0]]).T
    tree = {"z": Pair(weight, None), "a": [ops.zeros((0, 3)), ops.asarray(5.0)]}
    flat, layouts = pack(tree)
    assert flat.tolist() == [1, 3, 2, 4, 5]
    assert layouts == {"z": (Layout((2, 2)), None), "a": [Layout((0, 3), 4), Layout((), 4)]}
    assert_close(unpack(flat, layouts), tree)
    assert type(unpack(flat, layouts)["z"]) is Pair
    assert_close(unpack(flat, dict(sorted(layouts.items()))), tree)


@on_each_backend
def test_pack_preserves_masks(ops):
    flat, layouts = pack([MaskedTensor(ops.ones(2), valid=[0, 1]), 2.0])
    assert [part.tolist() for part in unpack(flat, layouts)] == [[None, 1], 2]


@pytest.mark.parametrize("ops", ["torch", "jax"], indirect=True)
def test_pack_and_unpack_are_differentiable(ops):
    tree = {"w": ops.asarray([1.0, 2.0]), "b": ops.asarray(3.0)}
    flat, layouts = pack(tree)

    def loss(flat):
        parameters = unpack(flat, layouts)
        return ops.sum(parameters["w"] * parameters["b"])

    assert ops.grad(loss)(flat).tolist() == [3, 3, 3]
    assert_close(ops.grad(lambda tree: ops.sum(pack(tree)[0] ** 2))(tree), {"w": [2, 4], "b": 6})
    if ops.name == "torch":
        import torch

        assert torch.compile(loss, fullgraph=True, backend="aot_eager")(flat) == 9
    else:
        assert ops.jit(unpack)(flat, layouts)["w"].tolist() == [1, 2]


def test_input_that_cannot_round_trip_raises():
    ops = get_ops("numpy")
    flat, layouts = pack([ops.ones(2), ops.ones(1)])
    for tree in ([ops.ones(2), ops.arange(2)], [ops.arange(2), 0.5]):
        with pytest.raises(DTypeError, match="must share one dtype, got float32 and int64"):
            pack(tree)
    with pytest.raises(ShapeError, match="pack: expected at least one tensor"):
        pack({})
    for wrong in (ops.ones(2), ops.ones(4), ops.ones((1, 3))):
        with pytest.raises(ShapeError, match=r"need shape \(3,\)"):
            unpack(wrong, layouts)
    with pytest.raises(ShapeError, match="gap at position 0"):
        unpack(flat, layouts[1:])
    with pytest.raises(DTypeError, match="tree of Layouts"):
        unpack(layouts, flat)
