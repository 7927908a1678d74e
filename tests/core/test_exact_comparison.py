"""Integers and floats compare as Python compares them, which is exactly."""

import bisect
import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import MaskedTensor

OPERATORS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
SIZE = 4


def draw_near(center):
    offsets = st.lists(st.integers(-130, 0), min_size=SIZE, max_size=SIZE)
    return offsets.map(lambda values: [center + offset for offset in values])


@settings(max_examples=15)
@given(data=st.data())
def test_integer_tensors_against_float_tensors(ops, data):
    limits = ops.iinfo(ops.index_dtype)
    center = data.draw(st.sampled_from([limits.max, limits.min + 130, 2**24 + 65, 1_700_000_128]))
    integers = data.draw(draw_near(center))
    x, y = ops.asarray(integers), ops.asarray(data.draw(draw_near(center)), dtype="float32")
    floats = y.tolist()
    for name, compare in OPERATORS.items():
        assert getattr(ops, name)(x, y).tolist() == list(map(compare, integers, floats))
        assert getattr(ops, name)(y, x).tolist() == list(map(compare, floats, integers))
        assert getattr(ops, name)(y, integers).tolist() == list(map(compare, floats, integers))
    assert ops.isin(x, y).tolist() == [value in floats for value in integers]
    for side in ("left", "right"):
        search = getattr(bisect, f"bisect_{side}")
        actual = ops.searchsorted(ops.sort(x), y, side=side).tolist()
        assert actual == [search(sorted(integers), value) for value in floats]
        actual = ops.searchsorted(ops.sort(y), x, side=side).tolist()
        assert actual == [search(sorted(floats), value) for value in integers]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    "numbers",
    [
        [0.99999999, 1.0, 1.5],
        [math.nan, math.inf, -math.inf],
        [127.5, -128.5, 1e300],
        [300, 1, -300],
    ],
)
def test_integer_tensors_against_lists(ops, name, numbers):
    integers = [127, 1, -128]
    actual = getattr(ops, name)(ops.asarray(integers, dtype="int8"), numbers)
    assert actual.tolist() == list(map(OPERATORS[name], integers, numbers))


def test_isin_of_masked_integers_with_a_python_float(ops):
    x = MaskedTensor(ops.asarray([20_000_000, 20_000_001, 20_000_001]), valid=[1, 1, 0])
    assert ops.isin(x, 20_000_001.0).tolist() == [False, True, None]


def test_a_list_of_large_integers_and_fractions(ops):
    x, numbers = ops.asarray([20_000_001, 2], dtype="int32"), [2.5, 20_000_001.0, math.inf]
    assert ops.isin(x, numbers).tolist() == [True, False]
    assert ops.searchsorted(numbers, x, side="right").tolist() == [2, 0]
