"""`top_k` selects instead of sorting when k is small. Ties must still go to the lowest index."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import MaskedTensor

SPECIAL = st.sampled_from([0.0, -0.0, 1.0, math.inf, -math.inf, math.nan, -math.nan])
ROW = st.one_of(
    st.lists(SPECIAL, min_size=24, max_size=24),
    st.permutations([float(value) for value in range(23)] + [math.nan]),
    st.lists(st.sampled_from([-math.inf, -math.inf, -math.inf, 2.0]), min_size=24, max_size=24),
)


def ranking(row, valid):
    places = [place for place in range(len(row)) if valid[place]]
    return sorted(places, key=lambda i: (0, 0) if math.isnan(row[i]) else (1, -row[i]))


@pytest.mark.parametrize("k", [1, 4])
@settings(max_examples=40)
@given(
    rows=st.lists(ROW, min_size=2, max_size=2),
    valid=st.lists(st.booleans(), min_size=24, max_size=24),
)
def test_indices_are_those_of_a_stable_sort(ops, k, rows, valid):
    x = ops.asarray(rows)
    plain = ops.to_numpy(ops.top_k(ops.matrix_transpose(x), k, axis=0).indices).T.tolist()
    assert plain == [ranking(row, [True] * 24)[:k] for row in rows]
    masked = ops.top_k(MaskedTensor(x, valid=[valid]), k).indices.tolist()
    assert masked == [(ranking(row, valid) + [None] * k)[:k] for row in rows]
