"""Each layer against `torch.nn`: parameters, values and gradients, alone and in a padded batch."""

import inspect
import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from tensorops import DTypeError, MaskedTensor, ShapeError, UnsupportedError, get_ops, nn, tree
from tensorops.testing import assert_close

TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}
pytestmark = pytest.mark.filterwarnings("ignore:.*(oneDNN|padding='same')")


def call_once(layer, x):
    return layer(x)


def attend(**options):
    return lambda layer, x: layer(x, x, x, **options)


class Case(NamedTuple):
    name: str
    args: tuple
    options: dict
    shape: tuple
    """The shape of one item; None marks an axis whose size varies."""
    call: object = call_once


CASES = [
    Case("Linear", (4, 3), {}, (None, 4)),
    Case("Linear", (4, 3, False), {}, (None, 4)),
    Case("Embedding", (5, 3), {}, (None,)),
    Case("Embedding", (5, 3, -2), {}, (None,)),
    Case("Conv1d", (4, 6, 3, 2, 1), {"groups": 2}, (4, None)),
    Case("Conv1d", (2, 3, 2), {"padding": "same", "dilation": 3, "bias": False}, (2, None)),
    Case("Conv1d", (2, 3, 3, 2, 2), {"padding_mode": "reflect"}, (2, None)),
    Case("Conv1d", (2, 3, 4), {"padding": "same", "padding_mode": "replicate"}, (2, None)),
    Case("Conv2d", (2, 3, (3, 2), (2, 1), (1, 0)), {}, (2, None, None)),
    Case("Conv2d", (2, 3, 3, 1, (1, 2)), {"padding_mode": "circular"}, (2, None, None)),
    Case("LayerNorm", (4,), {}, (None, 4)),
    Case("LayerNorm", ((2, 4), 0.1), {"bias": False}, (None, 2, 4)),
    Case("RMSNorm", (4,), {}, (None, 4)),
    Case("RMSNorm", ([2, 4], 0.1, False), {}, (None, 2, 4)),
    Case("GroupNorm", (2, 4), {}, (4, None)),
    Case("BatchNorm", (4,), {}, (4, None)),
    Case("Dropout", (0.3,), {}, (None, 4)),
    Case("MultiheadAttention", (4, 2), {}, (None, 4), attend(need_weights=False)),
    Case("MultiheadAttention", (4, 2), {"bias": False}, (None, 4), attend()),
    Case(
        "MultiheadAttention",
        (4, 2),
        {"add_bias_kv": True, "add_zero_attn": True, "kdim": 3, "vdim": 2},
        (None, 4),
        lambda layer, x: layer(x, x[..., :3], x[..., 2:], need_weights=False),
    ),
    Case("GRU", (4, 3), {"bias": False}, (None, 4)),
    Case("GRU", (4, 3, 2), {"bidirectional": True, "dropout": 0.5}, (None, 4)),
    Case("LSTM", (4, 3), {}, (None, 4)),
    Case("LSTM", (4, 3, 2), {"bidirectional": True, "proj_size": 2}, (None, 4)),
]
for_each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
# Options run the same Python code on each backend, so JAX, which compiles, gets one case per layer.
for_each_backend_and_case = pytest.mark.parametrize(
    ("backend", "case"),
    [(backend, case) for backend in ("numpy", "torch") for case in CASES]
    + [("jax", case) for case in {case.name: case for case in CASES[::-1]}.values()],
    ids=lambda value: getattr(value, "name", value),
)
on_eager_backends = pytest.mark.parametrize("backend", ["numpy", "torch"])


def create_layers(name, *args, **options):
    """Return a new layer of tensorops and of PyTorch."""
    ours, theirs = getattr(nn, name), getattr(torch.nn, name.replace("BatchNorm", "BatchNorm1d"))
    parameters = inspect.signature(ours).parameters
    seed = {"seed": 0} if "seed" in parameters else {}
    layout = {"batch_first": True} if "batch_first" in parameters else {}
    torch.manual_seed(0)
    return ours(*args, **options, **seed), theirs(*args, **(layout | options))


def load_layers(ops, name, *args, **options):
    """Return both layers for evaluation, with the same random tensors."""
    layer, reference = create_layers(name, *args, **options)
    for key, x in reference.state_dict().items():
        if x.is_floating_point():
            x.uniform_(0.5 if key == "running_var" else -1, 1)
    return layer.to(ops.name).replace_state_dict(reference.state_dict()).eval(), reference.eval()


def draw_input(case, *sizes, seed=0):
    rng, remaining = np.random.default_rng(seed), iter(sizes)
    shape = [next(remaining) if size is None else size for size in case.shape]
    return (
        rng.integers(5, size=shape) if case.name == "Embedding" else draw_floats(*shape, seed=seed)
    )


def draw_floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def sum_outputs(outputs):
    ops = get_ops(outputs)
    return sum([ops.filled(ops.sum(ops.sin(x))) for x in tree.leaves(outputs) if x is not None])


def compare_gradients(ops, case, layer, reference, x, expected):
    """Compare the gradients of the parameters. Return the outputs and the gradient of `x`."""

    def compute_loss(layer, x):
        outputs = case.call(layer, x)
        return sum_outputs(outputs), outputs

    argnums = (0,) if case.name == "Embedding" else (0, 1)
    differentiate = ops.grad(compute_loss, argnums=argnums, has_aux=True)
    gradients, outputs = (ops.jit(differentiate) if ops.name == "jax" else differentiate)(layer, x)
    sum_outputs(expected).requires_grad_().backward()
    for key, parameter in reference.named_parameters():
        assert_close(gradients[0].state_dict()[key], parameter.grad, **TOLERANCE)
    return outputs, gradients[-1]


@for_each_backend_and_case
def test_values_and_gradients_equal_pytorch(backend, case):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, case.name, *case.args, **case.options)
    data = np.stack([draw_input(case, 6, 5, seed=seed) for seed in range(3)])
    x, torch_x = ops.asarray(data), torch.tensor(data, requires_grad=case.name != "Embedding")
    expected = case.call(reference, torch_x)
    outputs, gradient = compare_gradients(ops, case, layer, reference, x, expected)
    assert_close(outputs, expected, **TOLERANCE)
    if torch_x.requires_grad:
        assert_close(gradient, torch_x.grad, **TOLERANCE)


def pad_items(ops, items, side="right"):
    """Return a batch whose padding holds NaN, or an index that is out of range."""
    batch = MaskedTensor.from_sequences(items, side=side)
    fill_value = math.nan if items[0].dtype.kind == "f" else -100
    return MaskedTensor(batch.filled(fill_value), valid=batch.valid).to(ops.name)


def compare_items(case, outputs, expected_outputs):
    outputs = tree.map(lambda x: x if x is None else get_ops("numpy").asarray(x), outputs)
    for index, expected in enumerate(expected_outputs):
        pairs = zip(tree.leaves(outputs), tree.leaves(expected), strict=True)
        for position, (actual, alone) in enumerate(pairs):
            if position and case.name in ("GRU", "LSTM"):
                assert_close(actual[:, index], alone[:, 0], **TOLERANCE)
            elif alone is not None:
                values = actual[index].to_numpy_ma().compressed()
                assert_close(values, alone.flatten(), **TOLERANCE)


@for_each_backend_and_case
def test_a_padded_item_gets_what_pytorch_gives_it_alone(backend, case):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, case.name, *case.args, **case.options)
    items = [draw_input(case, *sizes, seed=sizes[0]) for sizes in [(6, 3), (3, 5), (4, 4)]]
    x = pad_items(ops, items)
    expected = [case.call(reference, torch.tensor(item[None])) for item in items]
    outputs, _ = compare_gradients(ops, case, layer, reference, x, expected)
    compare_items(case, outputs, expected)


@for_each_case
@settings(max_examples=5)
@given(lengths=st.lists(st.integers(3, 8), min_size=2, max_size=4), is_left=st.booleans())
def test_any_lengths_and_either_side(case, lengths, is_left):
    ops = get_ops("numpy")
    layer, reference = load_layers(ops, case.name, *case.args, **case.options)
    items = [draw_input(case, length, 11 - length, seed=length) for length in lengths]
    is_strided = max(getattr(layer, "stride", [1])) > 1  # windows start at the batch's first index
    x = pad_items(ops, items, "left" if is_left and not is_strided else "right")
    expected = [case.call(reference, torch.tensor(item[None])) for item in items]
    compare_items(case, case.call(layer, x), expected)


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("Linear", (50, 400), {}),
        ("Embedding", (60, 50, 7), {}),
        ("Conv1d", (20, 400, 3), {"groups": 4}),
        ("Conv2d", (4, 400, (3, 2)), {}),
        ("LayerNorm", ((2, 3),), {}),
        ("LayerNorm", (3,), {"elementwise_affine": False}),
        ("RMSNorm", (3,), {}),
        ("GroupNorm", (2, 4), {"bias": False}),
        ("BatchNorm", (3,), {}),
        ("BatchNorm", (3,), {"affine": False, "track_running_stats": False}),
        ("MultiheadAttention", (300, 4), {"add_bias_kv": True}),
        ("MultiheadAttention", (40, 4), {"kdim": 100, "vdim": 10}),
        ("GRU", (10, 100, 2), {"bidirectional": True}),
        ("LSTM", (10, 100), {"proj_size": 20}),
    ],
)
def test_keys_and_initial_distributions_equal_pytorch(name, args, options):
    layer, reference = create_layers(name, *args, **options)
    actual, expected = layer.state_dict(), reference.state_dict()
    assert list(actual) == list(expected)
    for key, x in actual.items():
        other = expected[key].numpy()
        assert (type(x), x.shape, x.dtype) == (np.ndarray, other.shape, other.dtype)
        if np.ptp(other) == 0:
            assert_close(x, other)
        else:
            assert ks_2samp(x.ravel(), other.ravel()).pvalue > 1e-3, key
            assert x.std() == pytest.approx(other.std(), rel=0.15)
            assert_close(x == 0, other == 0)


def test_a_seed_determines_independent_parameters(ops):
    layer = nn.GRU(3, np.int64(3), seed=1)
    assert_close(layer, nn.GRU(3, 3, seed=ops.asarray(1)))
    others = [nn.GRU(3, 3, seed=seed).weight_ih_l0 for seed in [2, *ops.split_seed(1, 2)]]
    assert np.unique([layer.weight_ih_l0, layer.weight_hh_l0, *others]).size == 5 * 27


MASK = np.array([[0, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]], bool)


@pytest.mark.parametrize(
    "options",
    [
        {"key_padding_mask": MASK[:2], "attn_mask": MASK, "average_attn_weights": False},
        {"key_padding_mask": draw_floats(2, 4), "attn_mask": draw_floats(4, 3, 4)},
        {"attn_mask": MASK, "need_weights": False},
    ],
)
@pytest.mark.parametrize("layout", [{}, {"batch_first": False, "add_zero_attn": True}])
@on_eager_backends
def test_attention_masks_equal_pytorch(backend, options, layout):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, "MultiheadAttention", 4, 2, **layout)
    inputs = [draw_floats(2, length, 4, seed=seed) for seed, length in enumerate([3, 4, 4])]
    inputs = [x.swapaxes(0, 1) for x in inputs] if layout else inputs

    def run(module, convert):
        args, kwargs = tree.map(lambda x: x if type(x) is bool else convert(x), (inputs, options))
        return module(*args, **kwargs)

    assert_close(run(layer, ops.asarray), run(reference, torch.tensor), **TOLERANCE)


@pytest.mark.parametrize("need_weights", [True, False])
@on_eager_backends
def test_causal_attention_needs_no_mask(backend, need_weights):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, "MultiheadAttention", 4, 2)
    data, future = draw_floats(3, 4), torch.ones(3, 3, dtype=bool).triu(1)
    expected = attend(attn_mask=future, need_weights=need_weights)(reference, torch.tensor(data))
    actual = attend(is_causal=True, need_weights=need_weights)(layer, ops.asarray(data))
    assert_close(actual, expected, **TOLERANCE)


def test_attention_dropout_applies_to_the_weights(ops):
    layer, reference = load_layers(ops, "MultiheadAttention", 4, 1, 0.5)
    data = draw_floats(6, 4)
    result, weights = attend(seed=3)(layer.train(), pad_items(ops, [data, data[:2]]))
    kept, full = torch.tensor(weights[0].tolist()), attend()(reference, torch.tensor(data))[1]
    assert 8 < (kept == 0).sum() < 28
    assert_close(kept, torch.where(kept == 0, 0, 2 * full), **TOLERANCE)
    values = torch.tensor(data) @ reference.in_proj_weight[8:].T + reference.in_proj_bias[8:]
    assert_close(result[0].filled(), reference.out_proj(kept @ values), **TOLERANCE)
    assert ops.all(ops.isfinite(result))
    assert result.count((1, 2)).tolist() == [24, 8]


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
@pytest.mark.parametrize(("shape", "batch_first"), [((5, 2, 4), False), ((5, 4), True)])
@on_eager_backends
def test_a_first_state_and_other_layouts(backend, name, shape, batch_first):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, name, 4, 3, 2, batch_first=batch_first, bidirectional=True)
    states = tuple(draw_floats(2, 4, *shape[1:-1], 3, seed=1))
    args = draw_floats(*shape), states if name == "LSTM" else states[0]
    expected = reference(*tree.map(torch.tensor, args))
    assert_close(layer(*tree.map(ops.asarray, args)), expected, **TOLERANCE)


def test_a_recurrent_layer_skips_gaps_and_keeps_the_state_of_an_empty_item(ops):
    layer, reference = load_layers(ops, "GRU", 4, 3)
    data, state = draw_floats(2, 3, 4), draw_floats(1, 2, 3)
    x = MaskedTensor(data, valid=np.array([[1, 0, 1], [0, 0, 0]], bool)[..., None]).to(ops.name)
    output, final = layer(x, ops.asarray(state))
    expected = reference(torch.tensor(data[0, ::2]), torch.tensor(state[:, 0]))
    assert_close((output.filled()[0, ::2], final[:, 0]), expected, **TOLERANCE)
    assert_close(final[:, 1], state[:, 1])


@on_eager_backends
def test_dropout_between_recurrent_layers(backend):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, "LSTM", 4, 3, 2, dropout=1.0)
    data = draw_floats(2, 5, 4)
    expected = reference.train()(torch.tensor(data))
    assert_close(layer.train()(ops.asarray(data), seed=0), expected, **TOLERANCE)


def test_dropout_needs_a_seed_in_training(ops):
    assert nn.Dropout()(ops.ones(6), seed=0).tolist() == [2, 2, 0, 0, 0, 0]
    assert nn.Dropout(0)(ops.ones(2)).tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"needs seed=.*model\.eval\(\)"):
        nn.Dropout()(ops.ones(6))


@pytest.mark.parametrize("options", [{}, {"momentum": None}, {"track_running_stats": False}])
@pytest.mark.parametrize("is_masked", [False, True])
@on_eager_backends
def test_batch_norm_trains_on_the_valid_elements(backend, options, is_masked):
    ops = get_ops(backend)
    layer, reference = load_layers(ops, "BatchNorm", 3, **options)
    layer, reference = layer.train(), reference.train()
    run = nn.collect_updates(lambda layer, x: sum_outputs(layer(x)))
    for step in range(2):
        items = [3 + draw_floats(3, length, seed=step) for length in (5, 2 if is_masked else 5)]
        x = pad_items(ops, items) if is_masked else ops.asarray(np.stack(items))
        (loss, layer), gradient = ops.value_and_grad(run, has_aux=True)(layer, x)
        expected = sum_outputs(reference(torch.tensor(np.concatenate(items, 1)[None])))
        expected_gradients = torch.autograd.grad(expected, [reference.weight, reference.bias])
        assert_close(
            (loss, gradient.weight, gradient.bias), (expected, *expected_gradients), **TOLERANCE
        )
        expected_state = {key: ops.asarray(x) for key, x in reference.state_dict().items()}
        assert_close(layer.state_dict(), expected_state, **TOLERANCE)


def test_batch_norm_keeps_the_statistics_of_a_channel_with_one_valid_element(ops):
    x = MaskedTensor([[2.0, 5.0, 7.0], [4.0, 6.0, 8.0]], valid=[[1, 1, 0], [1, 0, 0]]).to(ops.name)
    _, layer = nn.collect_updates(call_once)(nn.BatchNorm(3, momentum=0.5).to(ops.name), x)
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([1.5, 0, 0], [1.5, 1, 1])


@for_each_case
def test_lists_and_other_arrays_give_the_same_result(case):
    ops = get_ops("numpy")
    layer, _ = load_layers(ops, case.name, *case.args, **case.options)
    batch = pad_items(ops, [draw_input(case, 6, 5), draw_input(case, 4, 3)])
    data = batch.filled(0)
    reversed_view = data[::-1].astype(data.dtype.newbyteorder(">"))[::-1]
    inputs = [(reversed_view, data), (batch.to_numpy_ma(), batch)]
    if case.call is call_once and layer.state_dict():
        inputs.append((data.tolist(), data))
    for x, clean in inputs:
        expected = case.call(layer, clean)
        assert_close(
            tree.map(lambda y: y if y is None else ops.asarray(y), case.call(layer, x)), expected
        )


@for_each_case
def test_half_precision_keeps_its_dtype(case):
    ops = get_ops("numpy")
    layer, reference = load_layers(ops, case.name, *case.args, **case.options)
    data = draw_input(case, 6, 5)[None]
    x = data if case.name == "Embedding" else data.astype("float16")
    expected = case.call(reference, torch.tensor(data))
    expected = tree.map(lambda x: x if x is None else x.half(), expected)
    assert_close(case.call(layer.to("numpy", dtype="float16"), x), expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("create", "error", "message"),
    [
        (lambda: nn.Linear(0, 2, seed=0), ShapeError, "in_features must be at least 1, got 0"),
        (lambda: nn.Linear(2.0, 2, seed=0), DTypeError, "in_features"),
        (lambda: nn.Linear(2, 2, seed=None), DTypeError, "seed"),
        (lambda: nn.Embedding(3, 2, 3, seed=0), IndexError, "padding_idx"),
        (lambda: nn.Embedding(3, 2, max_norm=1, seed=0), UnsupportedError, "max_norm=1"),
        (lambda: nn.Conv1d(3, 4, 1, groups=2, seed=0), ShapeError, "in_channels=3 must be div"),
        (lambda: nn.Conv2d(3, 4, (1, 2, 3), seed=0), ShapeError, "kernel_size"),
        (lambda: nn.Conv1d(3, 4, 3, 2, "same", seed=0), ValueError, "same"),
        (lambda: nn.Conv1d(3, 4, 1, padding_mode="edge", seed=0), ValueError, "padding_mode"),
        (lambda: nn.LayerNorm(()), ShapeError, "at least one axis"),
        (lambda: nn.GroupNorm(3, 4), ShapeError, "divisible by num_groups=3"),
        (lambda: nn.BatchNorm(3, momentum=2), ValueError, r"momentum must be in \[0, 1\]"),
        (lambda: nn.Dropout("0.1"), DTypeError, "p must be a real number"),
        (lambda: nn.MultiheadAttention(5, 2, seed=0), ShapeError, "divisible by num_heads=2"),
        (lambda: nn.LSTM(2, 3, proj_size=3, seed=0), ShapeError, "proj_size=3"),
    ],
)
def test_invalid_constructor_arguments(create, error, message):
    with pytest.raises(error, match=message):
        create()


@pytest.mark.parametrize(
    ("layer", "call", "error", "message"),
    [
        (nn.Embedding(3, 2, seed=0), call_once, DTypeError, "indices must be integers"),
        (nn.Embedding(3, 2, seed=0), lambda f, x: f(get_ops(x).asarray([-1])), IndexError, "mask"),
        (nn.Embedding(3, 2, seed=0), lambda f, x: f(get_ops(x).asarray(3)), IndexError, "3"),
        (nn.Conv2d(1, 1, 1, seed=0), call_once, ShapeError, "2 spatial axes"),
        (nn.LayerNorm(2, elementwise_affine=False), call_once, ShapeError, "normalized_shape"),
        (nn.GroupNorm(1, 2, affine=False), call_once, ShapeError, r"\(batch, 2, \*spatial\)"),
        (nn.BatchNorm(4), call_once, ShapeError, "more than one element per channel"),
        (nn.GRU(3, 2, seed=0), call_once, ShapeError, "input_size=3"),
        (nn.GRU(4, 2, seed=0), lambda f, x: f(x, x), ShapeError, r"hx must have shapes \[\(1, 2"),
        (nn.GRU(4, 2, 2, dropout=0.1, seed=0), call_once, ValueError, "needs seed="),
        (nn.LSTM(4, 2, seed=0), lambda f, x: f(x, x), DTypeError, "pair"),
        (nn.MultiheadAttention(2, 1, seed=0), attend(), ShapeError, r"sizes \[2, 2, 2\]"),
        (
            nn.MultiheadAttention(4, 1, seed=0),
            lambda f, x: f(x, x, x, x),
            ShapeError,
            "key_padding",
        ),
    ],
)
def test_invalid_inputs(ops, layer, call, error, message):
    with pytest.raises(error, match=message):
        call(layer.to(ops.name), ops.ones((1, 4)))
