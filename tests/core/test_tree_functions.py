"""The public functions of `tensorops.tree`."""

import operator
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorops import DTypeError, MaskedTensor, ShapeError, get_ops, tree

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class Layer:
    weight: Any
    bias: Any = None


TREES = st.recursive(
    st.integers(),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", 0]), children)
        | st.builds(Pair, children, children)
        | st.builds(Layer, children, children)
    ),
    max_leaves=8,
)


@given(TREES)
def test_unflatten_inverts_flatten(value):
    leaves, structure = tree.flatten(value)
    assert tree.unflatten(structure, iter(leaves)) == value
    assert hash(structure) == hash(tree.flatten(tree.map(str, value))[1])


@given(TREES)
def test_map_pairs_the_leaves_of_several_trees(value):
    doubled = tree.map(lambda x: 2 * x, value)
    assert tree.map(lambda a, b, c: a + b - c, doubled, value, doubled) == value


def test_a_masked_tensor_and_none_are_leaves(ops):
    x = MaskedTensor(ops.ones(2), valid=[True, False])
    assert tree.map(type, {"x": x, "y": None}) == {"x": MaskedTensor, "y": type(None)}


@pytest.mark.parametrize("dict_type", [dict, OrderedDict])
def test_dicts_are_matched_by_key(dict_type):
    result = tree.map(operator.sub, dict_type(a=10, b=20), {"b": 2, "a": 1})
    assert (type(result), list(result.items())) == (dict_type, [("a", 9), ("b", 18)])


def test_map_accepts_registered_classes():
    assert tree.map(operator.add, deque([1, 2]), deque([3, 4])) == deque([4, 6])


@pytest.mark.parametrize(
    ("first", "other", "message"),
    [
        ([1], (1,), "tree: tree has list of length 1, but others[1] has tuple of length 1"),
        ({"a": [1, 2]}, {"a": [1]}, "tree['a']: tree has list of length 2"),
        ([0, {"a": 1}], [0, {"b": 1}], "tree[1]: tree has dict with keys ['a'], but"),
        ({"a": 1}, {"a": 1, "b": 2}, "others[1] has dict with keys ['a', 'b']"),
        (Layer(Pair(1, 2)), Layer(Pair(1, [2])), "tree.weight.second: tree has a leaf of type int"),
        (Layer(1, [2]), Layer(1), "others[1] has a leaf of type NoneType"),
        (Layer(1, 2), {"weight": 1, "bias": 2}, "tree has Layer with keys ['weight', 'bias']"),
    ],
)
def test_a_mismatch_names_its_path(first, other, message):
    with pytest.raises(ShapeError) as caught:
        tree.map(lambda *leaves: pytest.fail("called before validation"), first, first, other)
    assert message in str(caught.value)


def test_unflatten_checks_its_arguments():
    leaves, structure = tree.flatten([1, (2,)])
    for count in (1, 3):
        with pytest.raises(ShapeError, match=f"structure has 2 leaves, got {count}"):
            tree.unflatten(structure, range(count))
    with pytest.raises(DTypeError, match=r"second result of tree\.flatten, got list"):
        tree.unflatten(leaves, structure)


def test_torch_compiles_tree_functions_in_one_graph():
    def update(weights, gradients):
        ops = get_ops(weights)
        leaves, structure = tree.flatten(tree.map(ops.subtract, weights, gradients))
        return tree.unflatten(structure, [leaf * 2 for leaf in leaves])

    x = torch.tensor([1.0, 2.0])
    masked = MaskedTensor(x, valid=[True, False])
    weights = {"a": Layer(x * 3, Pair(x, masked)), "b": OrderedDict(c=[x])}
    gradients = {"b": {"c": [x * 2]}, "a": Layer(x, Pair(x, x * 4))}
    result = torch.compile(update, fullgraph=True, backend="eager")(weights, gradients)
    assert tree.map(lambda leaf: leaf.tolist(), result) == {
        "a": Layer([4, 8], Pair([0, 0], [-6, None])),
        "b": {"c": [[-2, -4]]},
    }
