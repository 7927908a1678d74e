import itertools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import MaskedTensor, ShapeError, get_ops
from tensorops.testing import VacuousComparisonWarning, assert_padding_invariant

pytestmark = pytest.mark.filterwarnings("error::tensorops.testing.VacuousComparisonWarning")


def draw_items(*shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape).astype("float32") for shape in shapes]


ITEMS = draw_items((3, 2), (1, 2), (2, 2))


def get_failure_message(fn, items=ITEMS, **options):
    with pytest.raises(AssertionError) as caught:
        assert_padding_invariant(fn, items, **options)
    return str(caught.value)


@dataclass(frozen=True)
class Block:
    get_center: Callable

    def __call__(self, x):
        return get_ops(x).tanh(x - self.get_center(x))


@dataclass(frozen=True)
class Encoder:
    blocks: list

    def __call__(self, x):
        ops = get_ops(x)
        x = x + ops.sin(ops.arange(x.shape[1]))[:, None]
        for block in self.blocks:
            x = block(x)
        return {"states": x, "pooled": x.max(1)}


def get_valid_mean(x):
    return x.mean(1, keepdims=True) / 2


def get_padded_mean(x):
    return get_ops(x).mean(x.filled(0), axis=1, keepdims=True)


def test_an_invariant_model_passes(ops):
    assert_padding_invariant(Encoder([Block(get_valid_mean)]), [ops.asarray(x) for x in ITEMS])


def test_it_names_the_op_the_line_and_the_module(ops):
    model = Encoder([Block(get_valid_mean), Block(get_padded_mean), Block(get_padded_mean)])
    message = get_failure_message(model, [ops.asarray(x) for x in ITEMS])
    assert message.startswith("items[1], padded with 0.0, against alone: result['states'] values")
    assert "They first differ at ops.mean in Encoder > Block (blocks[1])\n" in message
    assert f'"{__file__}", line {get_padded_mean.__code__.co_firstlineno + 1}\n' in message


def test_a_registered_pytree_is_named_by_its_attributes():
    class Pair:
        def __init__(self, first, second):
            self.first, self.second = first, second

        def __call__(self, x):
            return self.second(self.first(x))

    get_ops("jax")  # which makes JAX's registry count
    jax.tree_util.register_pytree_node(
        Pair, lambda pair: ((pair.first, pair.second), None), lambda _, children: Pair(*children)
    )
    model = Pair(Block(get_valid_mean), Block(get_padded_mean))
    assert "ops.mean in Pair > Block (second)\n" in get_failure_message(model)


@pytest.mark.parametrize(
    ("fn", "fill_value"),
    [
        (lambda x: x.values.sum(1), "-1000.0"),
        (lambda x: (x.values * x.valid).sum(1), "inf"),
        (lambda x: np.where(np.isnan(x.values), 1, x.filled(0)).sum(1), "nan"),
    ],
)
def test_each_fill_value_reveals_a_leak(fn, fill_value):
    assert f"padded with {fill_value}, " in get_failure_message(fn)


def test_the_length_of_the_batch_is_a_leak():
    message = get_failure_message(lambda x: x.sum(1) / x.shape[1])
    assert "They first differ at MaskedTensor.__truediv__\n" in message


def test_an_item_must_get_as_many_values():
    assert "valid elements: 0 against 2" in get_failure_message(lambda x: x[:, -1])
    message = get_failure_message(lambda x: (x * 2).filled(0) + 1)
    assert "valid elements: 6 against 2; it is a plain tensor" in message
    assert "They first differ at MaskedTensor.filled\n" in message


@pytest.mark.parametrize("side", ["left", "right"])
def test_mixing_items_is_located_in_any_layout(side):
    def center(x):
        ops = get_ops(x)
        time_major = ops.exp(ops.permute_dims(x, (1, 0, 2)))
        centered = time_major - ops.mean(time_major)
        return ops.permute_dims(centered, (1, 0, 2))

    message = get_failure_message(center, ITEMS[::-1], side=side)
    assert "depends on the other items in the batch.\nThey first differ at ops.mean\n" in message


def test_left_padding_shifts_positions():
    assert_padding_invariant(Block(get_valid_mean), ITEMS, side="left")
    assert "first differ at ops.arange in Encoder\n" in get_failure_message(
        Encoder([]), side="left"
    )


def test_an_error_in_the_padded_batch_names_the_item_and_the_op():
    def embed(tokens):
        return MaskedTensor(get_ops(tokens).take(np.arange(5.0), tokens.values), valid=tokens.valid)

    message = get_failure_message(embed, [[1, 2, 3], [4]])
    assert message.startswith(f"items[1], padded with {2**63 - 1}, against alone: IndexError")
    assert "They first differ at ops.take\n" in message


def test_an_error_for_an_item_alone_is_raised():
    with pytest.raises(ShapeError, match=r"raised for items\[1\] alone"):
        assert_padding_invariant(lambda x: get_ops(x).reshape(x, (1, 6)), ITEMS)


def test_a_nondeterministic_function_is_reported_as_such():
    counter = itertools.count()
    assert "fn is not deterministic" in get_failure_message(lambda x: x + next(counter))


def test_items_may_be_trees():
    items = [{"x": x, "scale": index + 1} for index, x in enumerate(ITEMS)]
    assert_padding_invariant(lambda batch: batch["x"].sum((1, 2)) * batch["scale"], items)
    assert "padded with" in get_failure_message(lambda batch: batch["x"].values.sum(1), items)


@pytest.mark.parametrize(
    ("fn", "items", "reason"),
    [
        (lambda x: x.values.sum(1), draw_items(2, 2), "no item is padded"),
        (lambda x: MaskedTensor(x, valid=[[[0]]]), ITEMS, "masked out everywhere"),
        (lambda x: x * np.nan, ITEMS, "NaN"),
        (lambda x: get_padded_mean(x) * 1e-9, ITEMS, "within atol"),
    ],
)
def test_a_vacuous_check_warns(fn, items, reason):
    with pytest.warns(VacuousComparisonWarning, match=reason):
        assert_padding_invariant(fn, items)


@pytest.mark.parametrize(
    ("fn", "items", "options", "message"),
    [
        (abs, [], {}, "items must be a nonempty list"),
        (abs, ITEMS[0], {}, "items must be a nonempty list or tuple, got ndarray"),
        (abs, ITEMS, {"side": "both"}, "side must be one of"),
        (lambda x: x.sum(), ITEMS, {}, "must have the batch on axis 0"),
        (lambda x: None, ITEMS, {}, "must return tensors"),
    ],
)
def test_bad_input_raises(fn, items, options, message):
    with pytest.raises(ValueError, match=message):
        assert_padding_invariant(fn, items, **options)


@settings(max_examples=25)
@given(
    shapes=st.lists(st.tuples(*[st.integers(1, 4)] * 2), min_size=2, max_size=4, unique=True),
    side=st.sampled_from(["left", "right"]),
)
def test_masked_ops_pass_and_a_leak_fails_for_any_shapes(shapes, side):
    items = draw_items(*shapes)
    assert_padding_invariant(
        lambda x: get_ops(x).flip(x - x.mean(1, keepdims=True) / 2, axis=2), items, side=side
    )
    assert "against alone" in get_failure_message(lambda x: x.values.sum((1, 2)), items, side=side)
