"""Masked tensors that release 0.1.0 pickled with their task graphs still compute."""

import pickle
from pathlib import Path

import pytest

from tensorops import MaskedTensor
from tensorops.testing import assert_close

# Each is an op on [[--, 1], [2, --], [4, 5], [--, 7]], in two chunks.
EXPECTED = {
    "double": [[None, 2], [4, None], [8, 10], [None, 14]],
    "sum": [6, 13],
    "mean": [3, 13 / 3],
    "var": [1, 56 / 9],
    "argmax": [2, 3],
    "norm": [1, 2, 41**0.5, 7],
    "take": [[2, None], [None, 7]],
    "matmul": [[20, 20], [20, 75]],
    "sort": [[1, None], [2, None], [5, 4], [7, None]],
    "update": [[1, 2], [2, None], [4, 5], [None, 7]],
    "top_k": [[4, 7]],
    "isin": [[None, True], [False, None], [False, False], [None, True]],
    "searchsorted": [[None, 0], [0, None], [1, 1], [None, 1]],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_graph_computes(name):
    stored = pickle.loads(Path(__file__).with_name("format-1.pickle").read_bytes())[name]
    assert isinstance(stored, MaskedTensor)
    assert_close(stored, EXPECTED[name])


@pytest.mark.parametrize(
    ("name", "expected"), [("normal", [0.12573, None]), ("uniform", [0.63696, None])]
)
def test_stored_random_numbers_keep_their_values(name, expected):
    stored = pickle.loads(Path(__file__).with_name("format-1-random.pickle").read_bytes())
    assert_close(stored[name], expected, atol=1e-5)
