"""`asarray` and the constructors on Python data, and on arrays of unusual types and layouts."""

import array
import datetime
import enum
import math
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch

from tensorops import DTypeError, MaskedTensor, ShapeError, get_ops

TIMESTAMP = 1700000001.5


@pytest.mark.parametrize(
    "data",
    [
        TIMESTAMP,
        [-TIMESTAMP],
        [math.nan, TIMESTAMP],
        [[0.5], [2**24 + 1]],
        [complex(1, TIMESTAMP)],
        [np.float32(1), TIMESTAMP],
        [np.ma.masked, TIMESTAMP],
        [np.float32([1]), [TIMESTAMP]],
        deque([TIMESTAMP]),
    ],
    ids=repr,
)
def test_rounding_by_whole_units_raises(ops, data):
    with pytest.raises(DTypeError, match=r"asarray: .* would round .* dtype="):
        ops.asarray(data)


def test_other_numbers_become_float32(ops):
    data = [0.1, 1e12, 1e30, 2.0**31, 2.0**53 + 2, 2**24 - 0.5, -1.7e9, math.inf]
    assert ops.asarray(data).tolist() == np.float32(data).tolist()
    assert ops.asarray([TIMESTAMP], dtype="float32").tolist() == [1700000000]
    assert ops.asarray([2**24 + 1]).tolist() == [2**24 + 1]


def test_rounding_check_agrees_with_numpy_formatting():
    generator = np.random.default_rng(0)
    sizes = [*(2 ** generator.uniform(24, 53, 500)).tolist(), *[2.0**n for n in range(24, 53)]]
    numbers = [float(f"{size:.{digits}g}") for size in sizes for digits in (3, 6, 7, 8, 9, 17)]
    for number in numbers:
        stored = np.float32(number)
        expected = 2**24 <= number < 2**53 and number not in (float(stored), float(str(stored)))
        try:
            get_ops("numpy").asarray(number)
        except DTypeError:
            assert expected, number
        else:
            assert not expected, number


@pytest.mark.parametrize(
    "construct",
    [
        MaskedTensor,
        MaskedTensor.from_nan,
        MaskedTensor.from_sequences,
        lambda data: MaskedTensor.from_lengths(data, [2]),
    ],
)
def test_constructors_check_rounding(construct):
    with pytest.raises(DTypeError, match=r"would round 1700000001\.5 to 1700000000"):
        construct([[1, TIMESTAMP]])


def test_a_masked_out_number_is_not_checked():
    assert MaskedTensor.from_lengths([[1, TIMESTAMP]], [1]).tolist() == [[1, None]]


def test_python_numbers_take_the_dtype_of_tensors_in_the_same_list():
    ops = get_ops("torch")
    assert ops.asarray([np.zeros(2), [0.1, TIMESTAMP]]).tolist() == [[0, 0], [0.1, TIMESTAMP]]
    assert ops.asarray([np.float64(1), TIMESTAMP]).tolist() == [1, TIMESTAMP]
    assert ops.asarray([np.float16(1), 2.5]).dtype == ops.float16
    with pytest.raises(OverflowError):
        ops.asarray([np.uint64(2**63 + 1), -1])


def test_python_data_is_traceable():
    ops = get_ops("torch")

    def add_constants(x):
        batch = MaskedTensor.from_nan(ops.asarray([[0.5, 1e12], [x[0], 2.0**31]]))
        return batch.to(torch.float64).to("cpu", non_blocking=True).filled() + x

    compiled = torch.compile(add_constants, fullgraph=True, backend="eager")
    assert compiled(torch.zeros(1)).tolist() == [[0.5, 999999995904], [0, 2**31]]


def create_cycle(container, head, reference_count):
    data = container(head)
    data.extend([data] * reference_count)
    return data


def create_nested(container, width, depth, leaf=1.0):
    for _ in range(depth):
        leaf = container([leaf] * width)
    return leaf


UNBOUNDED = {
    "cycle": lambda: create_cycle(list, [], 1),
    "double cycle": lambda: create_cycle(list, [], 2),
    "cycle after a list": lambda: create_cycle(list, [[1, 2, 3]], 2),
    "cycle after an array": lambda: create_cycle(list, [np.float32([1])], 2),
    "cycle through a deque": lambda: [create_cycle(deque, [], 2)],
    "shared sublists": lambda: create_nested(list, 2, 30),
    "shared deques": lambda: [create_nested(deque, 2, 30)],
    "shared empty lists": lambda: create_nested(list, 1000, 4, []),
    "deep nesting": lambda: create_nested(list, 1, 5000),
    "long range": lambda: range(10**12),
    "range past int64": lambda: [[1], range(10**30)],
}


@pytest.mark.parametrize("name", UNBOUNDED)
def test_data_exceeding_a_limit_raises(name):
    ops = get_ops("numpy")
    for call in (ops.asarray, ops.sum, lambda data: ops.take(ops.ones(2), data)):
        with pytest.raises(ShapeError):
            call(UNBOUNDED[name]())


def test_get_ops_raises_for_a_cycle():
    with pytest.raises(ShapeError, match="contains itself"):
        get_ops(create_cycle(list, [], 1))


class Level(enum.IntEnum):
    LOW = 1


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (np.broadcast_to(np.arange(2, dtype=">i2")[::-1], (2, 2)), [[1, 0], [1, 0]]),
        (np.array(3, ">f4"), 3),
        (np.ma.array(np.array(3, ">f4"), mask=True), None),
        (np.float32([[1, 2]]).view(np.matrix), [[1, 2]]),
        (np.ma.array(np.float32([[1, 2]]).view(np.matrix), mask=[[0, 1]]), [[1, None]]),
        (array.array("h", [1, 2]), [1, 2]),
        (deque([(1, 2), range(2)]), [[1, 2], [0, 1]]),
        ([Level.LOW, 2], [1, 2]),
    ],
)
def test_unusual_input_converts(ops, data, expected):
    assert ops.asarray(data).tolist() == expected


@pytest.mark.parametrize(
    "data",
    [
        (n for n in range(2)),
        {1, 2},
        {0: 1},
        "12",
        b"12",
        ["1"],
        [1, None],
        Decimal(1),
        [Fraction(1, 2), 1],
        np.array([1, 2], object),
        np.array(["2020"], "datetime64[D]"),
        [np.timedelta64(1, "s"), 1],
        [datetime.date(2020, 1, 1)],
        np.ones(1, np.longdouble),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_that_is_not_numeric_raises(ops, data):
    for call in (ops.asarray, lambda data: ops.asarray(data, dtype="float32")):
        with pytest.raises(DTypeError, match="asarray"):
            call(data)


def test_copy_applies_to_an_array_subclass(tmp_path):
    ops, mapped = get_ops("numpy"), np.memmap(tmp_path / "data", "float32", "w+", shape=2)
    assert not np.shares_memory(ops.asarray(mapped, copy=True), mapped)
    assert np.shares_memory(ops.asarray(mapped, copy=False), mapped)
