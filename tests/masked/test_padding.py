"""`from_sequences` pads on every axis and either side, and `to_sequences` inverts it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import DTypeError, MaskedTensor, MaskError, ShapeError, get_ops
from tensorops.testing import assert_close


@st.composite
def draw_shapes(draw, min_size):
    sizes = st.integers(min_size, 3)
    axes = [
        st.just(draw(sizes)) if draw(st.booleans()) else sizes
        for _ in range(draw(st.integers(1, 3)))
    ]
    return draw(st.lists(st.tuples(*axes), min_size=1, max_size=3))


SIDES = st.sampled_from(["left", "right"])
LENGTHS = st.sampled_from([None, 3, 5])


def make_array(shape):
    return np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape)


@settings(max_examples=60)
@given(shapes=draw_shapes(0), length=LENGTHS, side=SIDES, is_masked=st.booleans())
def test_padding_matches_assignment_into_numpy_ma(ops, shapes, length, side, is_masked):
    arrays = [make_array(shape) for shape in shapes]
    if is_masked:
        arrays[0] = np.ma.array(arrays[0], mask=arrays[0] % 3 == 0)
    sizes = np.max(shapes, axis=0)
    expected = np.ma.masked_all((len(shapes), length or sizes[0], *sizes[1:]), "float32")
    for row, array in enumerate(arrays):
        starts = np.subtract(expected.shape[1:], array.shape) * (side == "left")
        expected[row, *map(slice, starts, starts + array.shape)] = array
    items = [ops.asarray(array) for array in arrays]
    batch = MaskedTensor.from_sequences(items, length=length, side=side)
    assert (get_ops(batch), batch.shape) == (ops, expected.shape)
    assert batch.tolist() == expected.tolist()


@settings(max_examples=40)
@given(shapes=draw_shapes(1), length=LENGTHS, side=SIDES)
def test_to_sequences_inverts_from_sequences(ops, shapes, length, side):
    items = [ops.asarray(make_array(shape)) for shape in shapes]
    batch = MaskedTensor.from_sequences(items, length=length, side=side)
    assert_close(batch.to_sequences(), items, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shapes", "length", "expected"),
    [
        ([(3, 4, 5), (3, 2, 6)], None, (2, 1, 4, 6)),
        ([(2, 7), (2, 5)], None, (2, 1, 7)),
        ([(2, 7), (2, 5)], 2, (2, 2, 7)),
        ([(4, 5, 3), (2, 6, 3)], None, (2, 4, 6, 1)),
        ([(4, 3), (2, 3)], 6, (2, 6, 1)),
    ],
)
def test_the_mask_is_compact_on_axes_without_padding(ops, shapes, length, expected):
    items = [ops.asarray(make_array(shape)) for shape in shapes]
    for batch in (items, [MaskedTensor(item) for item in items]):
        assert MaskedTensor.from_sequences(batch, length=length)._valid.shape == expected


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "complex64"])
def test_images_keep_their_dtype(ops, dtype):
    items = [ops.asarray(np.ones(shape, "int8"), dtype=dtype) for shape in [(1, 2), (2, 1)]]
    batch = MaskedTensor.from_sequences(items)
    assert batch.tolist() == [[[1, 1], [None, None]], [[1, None], [1, None]]]
    assert_close(batch.to_sequences(), items)


def test_an_empty_list_among_images(ops):
    batch = MaskedTensor.from_sequences([ops.ones((1, 2, 3)), [], ops.ones((2, 1, 3))])
    assert [item.shape for item in batch.to_sequences()] == [(1, 2, 3), (0, 0, 3), (2, 1, 3)]


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize(
    ("shapes", "expected"),
    [([(1,), (2,)], [[1], [2, 3]]), ([(1, 2), (2, 1)], [[[2, 3]], [[5], [7]]])],
)
def test_gradients_reach_left_padded_items(backend, shapes, expected):
    ops = get_ops(backend)

    def compute_loss(items):
        batch = MaskedTensor.from_sequences(items, length=2, side="left")
        return (batch * ops.reshape(ops.arange(batch.size), batch.shape)).sum()

    assert_close(ops.grad(compute_loss)([ops.ones(shape) for shape in shapes]), expected)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_gradients_flow_through_a_crop(backend):
    ops = get_ops(backend)

    def compute_loss(values):
        return ops.sum(MaskedTensor(values, valid=[[[False, True]]]).to_sequences()[0])

    assert ops.grad(compute_loss)(ops.ones((1, 2, 2))).tolist() == [[[0, 1], [0, 1]]]


def test_cropping_drops_masked_out_steps_and_copies():
    values = make_array((1, 3, 2))
    (item,) = MaskedTensor(values, valid=[[[1, 0], [0, 0], [1, 0]]]).to_sequences()
    assert item.tolist() == [[1], [5]]
    assert not np.shares_memory(item, values)


@pytest.mark.parametrize("valid", [[[1, 0, 1], [1, 0, 1]], [[1, 1, 0], [1, 0, 0]]])
def test_a_region_that_is_not_a_box_raises(ops, valid):
    x = MaskedTensor(ops.ones((2, 2, 3)), valid=[[[1] * 3] * 2, valid])
    with pytest.raises(MaskError, match=r"item 1 .* do not form a box"):
        x.to_sequences()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"length": 2}, ShapeError, r"tensors\[1\] has size 3 on axis 0, which exceeds length=2"),
        ({"length": -1}, ShapeError, "length cannot be negative"),
        ({"length": 2**60}, ShapeError, "from_sequences: .* exceeds the limit"),
        ({"length": 3.0}, DTypeError, "length"),
        ({"side": "top"}, ValueError, "side must be one of left, right, got 'top'"),
    ],
)
def test_invalid_options_raise(ops, options, error, message):
    with pytest.raises(error, match=message):
        MaskedTensor.from_sequences([ops.ones(1), ops.ones(3)], **options)
