import itertools

import numpy as np
import pytest

from tensorops import DTypeError, MaskedTensor, ShapeError, get_ops
from tensorops.strided import Layout

on_each_backend = pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)


def test_a_layout_is_a_row_major_value():
    layout = Layout([2, np.int64(3), 4], offset=5)
    assert (layout.shape, layout.strides, layout.size, layout.end) == (
        (2, 3, 4),
        (12, 4, 1),
        24,
        29,
    )
    assert {layout} == {Layout((2, 3, 4), 5)} != {Layout((2, 3, 4))}
    assert Layout(3).shape == (3,)


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3), (2, 0)])
def test_index_is_row_major_and_coordinate_inverts_it(shape):
    layout = Layout(shape, 7)
    coordinates = list(itertools.product(*map(range, shape)))
    positions = range(7, 7 + len(coordinates))
    assert [layout.index(*coordinate) for coordinate in coordinates] == list(positions)
    assert [layout.coordinate(position) for position in positions] == coordinates
    for outside in (-1, 6, positions.stop):
        with pytest.raises(IndexError, match=rf"{outside} is not in range\(7, {positions.stop}\)"):
            layout.coordinate(outside)


def test_bad_layouts_and_coordinates():
    layout = Layout((2, 3))
    assert layout.index(-1, np.int8(-3)) == 3
    with pytest.raises(IndexError, match="3 on axis 1 of size 3"):
        layout.index(0, 3)
    with pytest.raises(IndexError, match="needs 2 indices, got 1"):
        layout.index(0)
    for bad in (1.0, True, [0.5]):
        with pytest.raises(DTypeError, match=r"Layout\.index: an index must be"):
            layout.index(0, bad)
    with pytest.raises(ShapeError, match="do not broadcast"):
        layout.index([0, 1], [0, 1, 2])
    for arguments in [((2, -1),), ((2,), -1)]:
        with pytest.raises(ShapeError, match="cannot be negative"):
            Layout(*arguments)


@on_each_backend
def test_index_tensors_broadcast_and_do_not_wrap_in_a_narrow_dtype(ops):
    layout = Layout((3, 2, 200), 10)
    index = layout.index(ops.asarray([[2], [-3]], dtype="int8"), 1, [0, -1])
    assert index.tolist() == [[1010, 1209], [210, 409]]
    assert index.dtype == ops.index_dtype
    parts = [part.tolist() for part in layout.coordinate(index)]
    assert parts == [[[2, 2], [0, 0]], [[1, 1], [1, 1]], [[0, 199], [0, 199]]]


@on_each_backend
def test_index_tensors_are_range_checked_unless_masked_out(ops):
    layout, index = Layout((2, 3), 10), ops.asarray([1, 3])
    with pytest.raises(IndexError, match="3 on axis 1 of size 3"):
        layout.index(0, index)
    with pytest.raises(IndexError, match=r"9 is not in range\(10, 16\)"):
        layout.coordinate(index + 8)
    widest = "uint64" if ops.supports("int64") else "uint32"
    with pytest.raises(IndexError):
        layout.index(0, ops.asarray(np.array([0, np.iinfo(widest).max], widest)))
    assert layout.index(0, MaskedTensor(index, valid=[1, 0])).tolist() == [11, None]


def test_on_32_bit_jax_overflow_raises_and_checks_run_under_jit():
    ops = get_ops("jax")
    with pytest.raises(OverflowError, match="do not fit int32"):
        Layout((2**20, 2**20)).index(ops.asarray([2**19]), 0)
    index = ops.jit(lambda layout, row: layout.index(row, 1))
    assert index(Layout((2, 3)), ops.asarray([1, 0])).tolist() == [4, 1]
    with pytest.raises((ValueError, RuntimeError), match="2 on axis 0 of size 2"):
        index(Layout((2, 3)), ops.asarray([2, 0])).tolist()
