import weakref

import marray
import numpy as np
import pytest
import torch
from array_api_compat import array_namespace

from tensorops import (
    AxisError,
    BackendError,
    DTypeError,
    MaskedTensor,
    MaskError,
    ShapeError,
    get_ops,
)
from tensorops.testing import assert_close


def test_attributes(ops, x):
    assert (x.shape, x.ndim, x.size, len(x), x.dtype) == ((2, 3), 2, 6, 2, ops.float32)
    assert type(x.shape) is tuple
    assert x.device == x.values.device
    assert x.valid.tolist() == [[True, False, True], [True, True, False]]
    assert get_ops(x) is ops
    assert weakref.ref(x)() is x


def test_nothing_is_copied(ops):
    values, valid = ops.ones((2, 3)), ops.ones((2, 3), dtype="bool")
    x = MaskedTensor(values, valid=valid)
    assert x.values is values
    assert x._valid is valid


def test_everything_is_valid_by_default(ops):
    assert MaskedTensor(ops.arange(2)).tolist() == [0, 1]
    assert MaskedTensor(ops.asarray(7)).tolist() == 7


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32"])
def test_nonzero_is_valid(ops, dtype):
    valid = ops.astype(ops.asarray([2, 0, -1]), dtype)
    x = MaskedTensor(ops.arange(3), valid=valid)
    assert (x.tolist(), x.valid.dtype) == ([0, None, 2], ops.bool)


def test_a_mask_stays_compact_and_valid_has_the_full_shape(ops):
    x = MaskedTensor(ops.ones((2, 3)), valid=[[True], [False]])
    assert tuple(x._valid.shape) == (2, 1)
    assert x.valid.tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_mask_stays_compact_on_a_round_trip_through_valid(backend):
    x = MaskedTensor.from_lengths(get_ops(backend).ones((2, 3, 4)), [1, 2])
    assert tuple(MaskedTensor(x.values, valid=x.valid)._valid.shape) == (2, 3, 1)


def test_masking_again_intersects_the_masks(x):
    remasked = MaskedTensor(x.rename("a", "b"), valid=[[False], [True]])
    assert (remasked.tolist(), remasked.names) == ([[None] * 3, [4, 5, None]], ("a", "b"))


def test_a_masked_out_element_of_valid_counts_as_false(ops, x):
    assert MaskedTensor(ops.ones((2, 3)), valid=x > 3).tolist() == [[None] * 3, [1, 1, None]]


def test_python_data_uses_the_backend_of_the_mask(ops):
    assert get_ops(MaskedTensor([1, 2], valid=ops.asarray([True, False]))) is ops
    assert get_ops(MaskedTensor([1, 2], valid=[True, False])).name == "numpy"


def test_read_only_reversed_big_endian_input():
    values = np.arange(4, dtype=">f4")[::-1]
    values.flags.writeable = False
    x = MaskedTensor(values, valid=np.array([0, 1, 1, 1], ">i2")[::-1])
    assert (x + 1).tolist() == [4, 3, 2, None]
    assert x.to("torch").tolist() == x.to("jax").tolist() == [3, 2, 1, None]


@pytest.mark.parametrize(
    ("valid", "error", "message"),
    [
        ([1, 0, 1], ShapeError, r"\(2, 3\) and \(3,\).*same rank"),
        (True, ShapeError, "same rank"),
        ([[1, 0]], ShapeError, r"\(1, 2\).*\(2, 3\)"),
        ([[0.0, -np.inf, 0.0]], DTypeError, "additive"),
        ("yes", DTypeError, "str"),
    ],
)
def test_an_invalid_mask_raises(ops, valid, error, message):
    with pytest.raises(error, match=message):
        MaskedTensor(ops.ones((2, 3)), valid=valid)


def test_values_do_not_broadcast_to_the_mask(ops):
    with pytest.raises(ShapeError):
        MaskedTensor(ops.ones((1, 3)), valid=ops.ones((2, 3), dtype="bool"))


def test_a_mask_of_another_backend_raises(ops):
    other = get_ops("torch" if ops.name == "numpy" else "numpy")
    with pytest.raises(BackendError, match=r"ops\.asarray"):
        MaskedTensor(ops.ones(2), valid=other.ones(2, dtype="bool"))


def test_a_mask_on_another_device():
    with pytest.raises(BackendError, match="cpu and meta"):
        MaskedTensor(torch.ones(2), valid=torch.ones(2, dtype=torch.bool, device="meta"))


@pytest.mark.parametrize("values", [None, "text", np.array(["a"]), {1: 2}])
def test_non_numeric_values_raise(values):
    with pytest.raises(DTypeError):
        MaskedTensor(values)


def test_a_masked_tensor_is_immutable(x):
    for name in ("values", "valid", "names", "shape", "anything"):
        with pytest.raises(AttributeError):
            setattr(x, name, None)
    with pytest.raises(TypeError):
        x[0] = 1
    y = x
    y += 1
    assert x.tolist() == [[1, None, 3], [4, 5, None]]


class TestFromLengths:
    def test_padding_is_masked_out_with_a_compact_mask(self, ops):
        x = MaskedTensor.from_lengths(ops.ones((3, 2, 2)), [2, 1, 0])
        assert x.count(axis=2).tolist() == [[2, 2], [2, 0], [0, 0]]
        assert tuple(x._valid.shape) == (3, 2, 1)

    @pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
    def test_lengths_of_any_width(self, ops, dtype):
        x = MaskedTensor.from_lengths(ops.ones((2, 300)), ops.asarray([100, 3], dtype=dtype))
        assert x.count(1).tolist() == [100, 3]

    @pytest.mark.parametrize(
        ("axis", "lengths", "counts"),
        [
            (0, [1, 2, 0], [[1] * 4, [2] * 4, [0] * 4]),
            (-1, [1, 4], [[1, 1, 1], [4, 4, 4]]),
            (2, [[1, 2, 3], [4, 0, 1]], [[1, 2, 3], [4, 0, 1]]),
            (1, 2, [[2] * 4] * 2),
        ],
    )
    def test_any_axis(self, ops, axis, lengths, counts):
        x = MaskedTensor.from_lengths(ops.ones((2, 3, 4)), lengths, axis=axis)
        assert x.count(axis).tolist() == counts

    def test_an_existing_mask_is_kept(self, x):
        assert MaskedTensor.from_lengths(x, [3, 1]).tolist() == [[1, None, 3], [4, None, None]]

    def test_an_empty_batch(self, ops):
        assert MaskedTensor.from_lengths(ops.ones((0, 3)), []).shape == (0, 3)

    @pytest.mark.parametrize(
        ("lengths", "axis", "error", "message"),
        [
            ([1, 4], 1, MaskError, "4 on axis 1 of size 3"),
            ([-1, 2], 1, MaskError, "-1 on axis 1"),
            ([1.0, 2.0], 1, DTypeError, "integers"),
            ([True, False], 1, DTypeError, "integers"),
            ([1, 2, 3], 1, ShapeError, r"\(3,\).*\(2, 3\)"),
            ([1, 2], 2, AxisError, "axis 2"),
        ],
    )
    def test_invalid_lengths_raise(self, ops, lengths, axis, error, message):
        with pytest.raises(error, match=message):
            MaskedTensor.from_lengths(ops.ones((2, 3)), lengths, axis=axis)

    def test_masked_lengths_raise(self, ops):
        with pytest.raises(MaskError, match="filled"):
            MaskedTensor.from_lengths(ops.ones((1, 3)), MaskedTensor(ops.asarray([1]), valid=[0]))


class TestFromSequences:
    @pytest.mark.parametrize("lengths", [[2, 0, 3], [1], [0, 0], [3, 3], [0, 1]])
    @pytest.mark.parametrize("step", [(), (2,), (2, 1)])
    def test_round_trip(self, ops, lengths, step):
        rows = [ops.random_normal((length, *step), seed=i) for i, length in enumerate(lengths)]
        x = MaskedTensor.from_sequences(rows)
        assert x.shape == (len(lengths), max(lengths), *step)
        assert tuple(x._valid.shape[2:]) == (1,) * len(step)
        assert_close(x.to_sequences(), rows, rtol=0, atol=0)

    def test_lists_and_promotion(self, ops):
        x = MaskedTensor.from_sequences(([], [1.5], ops.asarray([1, 2])))
        assert (x.tolist(), x.dtype) == ([[None, None], [1.5, None], [1, 2]], ops.float32)

    def test_an_empty_list_matches_any_dtype_and_step_shape(self, ops):
        x = MaskedTensor.from_sequences([ops.ones((1, 2), dtype="int8"), []])
        assert (x.tolist(), x.dtype) == ([[[1, 1]], [[None, None]]], ops.int8)
        assert MaskedTensor.from_sequences([[], []]).dtype == np.float32

    def test_masked_rows_keep_their_masks(self, x):
        batch = MaskedTensor.from_sequences([x[0], x[1, :1]])
        assert batch.tolist() == [[1, None, 3], [4, None, None]]

    @pytest.mark.parametrize("backend", ["torch", "jax"])
    def test_gradients_reach_each_row_once(self, backend):
        ops = get_ops(backend)
        total = ops.grad(lambda rows: MaskedTensor.from_sequences(rows).sum())
        assert_close(total([ops.ones(1), ops.ones(3)]), [[1], [1, 1, 1]])

    def test_invalid_rows_raise(self, ops):
        with pytest.raises(ShapeError, match="at least one"):
            MaskedTensor.from_sequences([])
        with pytest.raises(ShapeError, match=r"same rank.*\(1, 2\) and \(2, 3, 1\)"):
            MaskedTensor.from_sequences([ops.ones((1, 2)), ops.ones((2, 3, 1))])
        with pytest.raises(ShapeError, match="from_sequences"):
            MaskedTensor.from_sequences([ops.asarray(1.0)])
        with pytest.raises(DTypeError, match="list"):
            MaskedTensor.from_sequences(ops.ones((2, 2)))

    def test_pairs_of_a_sequence_and_a_label(self, ops):
        with pytest.raises(DTypeError, match=r"from_sequences.*separate them"):
            MaskedTensor.from_sequences([(ops.ones(3), 1), (ops.ones(2), 0)])


def test_from_nan(ops):
    x = MaskedTensor.from_nan(ops.asarray([1, ops.nan, ops.inf]))
    assert x.tolist() == [1, None, np.inf]
    assert MaskedTensor.from_nan(ops.arange(2)).tolist() == [0, 1]
    masked = MaskedTensor(ops.asarray([1, 2, ops.nan]), valid=[1, 0, 1])
    assert MaskedTensor.from_nan(masked).tolist() == [1, None, None]


def test_from_numpy_ma():
    a = np.ma.array([1, 2, 3], mask=[False, True, False])
    x = MaskedTensor.from_numpy_ma(a)
    assert (x.tolist(), type(x.values)) == ([1, None, 3], np.ndarray)
    assert np.shares_memory(x.values, a)
    assert MaskedTensor.from_numpy_ma(np.ma.array([1, 2])).tolist() == [1, 2]
    assert MaskedTensor.from_numpy_ma(np.ma.masked).tolist() is None
    with pytest.raises(DTypeError, match="NumPy array"):
        MaskedTensor.from_numpy_ma([1, 2])


@pytest.mark.parametrize("namespace", [np, torch], ids=["numpy", "torch"])
def test_from_marray(namespace):
    values, mask = namespace.asarray([1, 2]), namespace.asarray([True, False])
    a = marray.masked_namespace(array_namespace(values)).asarray(values, mask=mask)
    x = MaskedTensor.from_marray(a)
    assert (x.tolist(), get_ops(x).name) == ([None, 2], namespace.__name__)
    assert get_ops("jax").asarray(a).tolist() == [None, 2]
    with pytest.raises(DTypeError, match="MArray"):
        MaskedTensor.from_marray(values)
