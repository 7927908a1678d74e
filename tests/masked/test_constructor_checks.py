"""The constructor checks Python data as `asarray` does."""

import pytest

from tensorops import DTypeError, MaskedTensor, ShapeError


def test_only_a_valid_element_is_checked_for_rounding_to_float32():
    with pytest.raises(DTypeError, match=r"1700000001\.5"):
        MaskedTensor([1700000001.5])
    assert MaskedTensor([1, 1700000001.5], valid=[1, 0]).tolist() == [1, None]


def test_a_list_that_contains_itself_raises():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ShapeError):
        MaskedTensor(cycle)
