import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import DTypeError, MaskedTensor, MaskError, ShapeError, get_ops
from tensorops.labeled import Labels

NUMBERS = st.sampled_from([0, 1, 2, -1, 2**31, 2**62, 2**63 - 1, -(2**63)])
ROWS = st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS), max_size=8)


@settings(max_examples=150)
@given(ROWS, ROWS, st.sampled_from([(1,), (2, 0), (0, 1, 2)]))
def test_rows_behave_as_tuples_in_a_set(rows, others, columns):
    names = ["a", "b", "c"]
    if len(set(rows)) < len(rows):
        with pytest.raises(ValueError, match="is a duplicate"):
            Labels(names, rows)
    rows = list(dict.fromkeys(rows))
    labels, chosen = Labels(names, rows), [names[column] for column in columns]
    assert list(labels) == rows
    seen, requested = ([tuple(row[c] for c in columns) for row in some] for some in (rows, others))
    assert list(labels.unique(chosen)) == sorted(set(seen))
    selected = labels.select(Labels(chosen, sorted(set(requested))))
    assert selected.tolist() == [index for index, row in enumerate(seen) if row in requested]
    assert [row in labels for row in others] == [row in rows for row in others]


def test_a_large_selection():
    labels = Labels(["a", "b"], [(n // 7, n % 7) for n in range(700)])
    selection = Labels(["b", "a"], [(n % 7, n // 7) for n in range(900, -1, -3)])
    assert labels.select(selection).tolist() == list(range(0, 700, 3))


def test_labels_are_immutable_values():
    source = np.array([3, 5], ">i2")[::-1]
    labels = Labels("a", source)
    source[0] = 9
    duplicates = [Labels(("a",), [[5], [3]]), Labels("a", get_ops("torch").asarray([5, 3]))]
    duplicates += [pickle.loads(pickle.dumps(labels)), copy.deepcopy(labels)]
    assert {labels, *duplicates} == {labels}
    assert labels not in (Labels("b", [5, 3]), Labels("a", [3, 5]), Labels("a", [5]), [5, 3])
    assert not any(one.values.flags.writeable for one in (labels, *duplicates))
    assert (labels[-1], labels.position(3), labels.position(4)) == ((3,), 1, None)
    assert (
        repr(Labels.range("n", 7)) == "Labels(['n'], [[0], [1], [2], [3], [4], [5], ... 7 in all])"
    )


@pytest.mark.parametrize(
    ("names", "values", "error", "message"),
    [
        (["a", "b"], [[1, 2], [0, 0], [1, 2]], ValueError, r"\(a=1, b=2\) is a duplicate"),
        (["a", "a"], [[1, 2]], ValueError, "a, a contain a duplicate"),
        ([1], [[1]], DTypeError, "list of names"),
        (["a", "b"], [[1, 2, 3]], ShapeError, "one column for each"),
        (["a", "b"], [1, 2], ShapeError, "one column for each"),
        (["a", "b"], [[1, 2], [3]], ShapeError, "ragged"),
        ("a", [0.5], DTypeError, "integer dtype"),
        ("a", [2**63], OverflowError, "does not fit int64"),
        ("a", np.array([2**63], "uint64"), OverflowError, "does not fit int64"),
        ("a", MaskedTensor([1, 2], valid=[1, 0]), MaskError, "values cannot be masked"),
    ],
)
def test_bad_labels(names, values, error, message):
    with pytest.raises(error, match=f"^Labels: .*{message}"):
        Labels(names, values)
