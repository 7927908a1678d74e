"""The functions of docs/recipes.md, against loops and PyTorch's own layers."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close


@pytest.fixture(scope="module")
def recipes():
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return SimpleNamespace(**names)


@pytest.fixture(params=["numpy", "torch", "jax"])
def ops(request):
    pytest.importorskip(request.param)
    return get_ops(request.param)


def run(ops, f, *args):
    """Return `f(*args)`, compiled where that is quicker than running op by op."""
    args = [ops.asarray(x) if isinstance(x, np.ndarray) else x for x in args]
    return (ops.jit(f) if ops.name == "jax" else f)(*args)


def assert_matches(actual, expected):
    assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_series_with_gaps(ops, recipes, dtype):
    rng = np.random.default_rng(0)
    a = np.ma.array(rng.normal(500, 90, (3, 24)).astype(dtype), mask=rng.random((3, 24)) < 0.3)
    a[0, -4:] = np.ma.masked
    a = a[:, ::-1]
    rolled = np.ma.stack([a[:, i : i + 3].mean(1) for i in range(22)], 1)
    filled = a.tolist()
    for row in filled:
        for i in range(1, 24):
            row[i] = row[i - 1] if row[i] is None else row[i]
    pairs = [[np.corrcoef(np.ma.compress_cols(np.ma.stack([p, q])))[0, 1] for q in a] for p in a]
    assert_matches(run(ops, recipes.resample, a, 4), a.reshape(3, 6, 4).mean(-1).tolist())
    assert_matches(run(ops, recipes.rolling_mean, a, 3), rolled.tolist())
    assert_matches(run(ops, recipes.rolling_mean_by_blocks, a, 3), rolled.tolist())
    assert_matches(run(ops, recipes.forward_fill, a), filled)
    assert_matches(run(ops, recipes.correlation, a), np.array(pairs).tolist())


@pytest.mark.parametrize("width", [4, 5])
def test_a_value_that_left_the_window_has_no_effect(ops, recipes, width):
    series = [1, np.inf, 2, 3e38, 3e38, 5, np.nan, 7, 0, 0, 0, 4]
    a = np.ma.masked_equal(np.array([series], "float32"), 0)
    windows = [a[0, i : i + width].compressed().tolist() for i in range(13 - width)]
    expected = [[sum(window) / len(window) if window else None for window in windows]]
    for function in (recipes.rolling_mean, recipes.rolling_mean_by_blocks):
        assert_matches(run(ops, function, a, width), expected)


def test_forward_fill_and_resample_keep_a_special_value_local(ops, recipes):
    a = np.ma.masked_equal(np.array([[np.inf, 0, np.nan, 0, 1e30, 0, 2, 0]], "float32"), 0)
    assert_matches(run(ops, recipes.forward_fill, a), [np.repeat(a.compressed(), 2).tolist()])
    assert_matches(run(ops, recipes.resample, a, 2), [a.compressed().tolist()])


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("float32", 101325.1, 0.125),
        ("float32", 0.1, 1e30),
        ("float32", 0, 1e-30),
        ("float16", -6e4, 1e4),
        ("int32", 1_700_000_000, 1),
        ("int8", -120, 22),
    ],
)
def test_correlation_of_hard_data(ops, recipes, dtype, offset, scale):
    steps = np.array([[0, 3, 1, 7, 11, 2, 5], [9, 4, 8, 0, 1, 6, 2], [1] * 7])
    a = np.ma.array((offset + scale * steps.astype(float)).astype(dtype), mask=False)
    r = np.corrcoef(a.data[:2].astype(float))[0, 1]
    result = run(ops, recipes.correlation, a)
    assert_matches(result, [[1, r, np.nan], [r, 1, np.nan], [np.nan] * 3])
    assert np.nanmax(np.abs(result.tolist())) <= 1


def test_neighbor_mean_counts_each_column(ops, recipes):
    messages = np.ma.masked_equal(np.array([[1, 0, 2], [3, 8, 0], [0, 4, 0]], "float32"), 0)
    result = run(ops, recipes.neighbor_mean, messages, np.array([0, 0, 1]), 2)
    assert_matches(result, [[2, 8, 2], [None, 4, None]])


@pytest.mark.parametrize(("dtype", "value"), [("float16", 2), ("int8", 100), ("float32", 1e35)])
def test_a_node_with_many_edges_does_not_overflow(ops, recipes, dtype, value):
    messages, target = np.full((70_000, 1), value, dtype), np.zeros(70_000, "int32")
    assert_matches(run(ops, recipes.neighbor_mean, messages, target, 1), [[value]])
    assert_matches(run(ops, recipes.edge_softmax, messages, target, 1)[:1] * 70_000, [[1]])


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_token_loss_with_an_excluded_class(ops, recipes, smoothing):
    torch = pytest.importorskip("torch")
    logits = np.array([[1, -np.inf, 2], [0, 3, -np.inf], [5, 6, 7]], "float32")
    leaf = torch.tensor(logits, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(
        leaf, torch.tensor([0, 1, -100]), label_smoothing=smoothing
    )
    loss.backward()
    args = logits, np.array([0, 1, -1]), smoothing
    assert_matches(run(ops, recipes.token_loss, *args), loss.item())
    if ops.name != "numpy":
        assert_matches(run(ops, ops.grad(recipes.token_loss), *args), leaf.grad)


def test_message_passing(ops, recipes):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(1)
    messages = rng.normal(size=(12, 2)).astype("float32")
    target = np.array([0, 2, 0, -1, 1, 2, 2, 0, -1, 1, 2, -1])  # node 3 has no edge
    messages[target < 0] = np.nan

    def layer(m, target):
        weighted = m * recipes.edge_softmax(m[:, 0], target, 4)[:, None]
        pooled = recipes.neighbor_mean(m, target, 4) + recipes.combine(m, target, 4, "max")
        return pooled + recipes.combine(weighted, target, 4, "add")

    leaf = torch.tensor(messages, requires_grad=True)
    groups = [leaf[target == node] for node in range(3)]
    expected = torch.stack([m.mean(0) + m.amax(0) + m[:, 0].softmax(0) @ m for m in groups])
    expected.square().sum().backward()
    args = messages, np.ma.masked_less(target, 0)
    assert_matches(run(ops, layer, *args), [*expected.tolist(), [None, None]])
    if ops.name != "numpy":
        assert_matches(
            run(ops, ops.grad(lambda *args: (layer(*args) ** 2).sum()), *args), leaf.grad
        )


def test_token_loss_and_accuracy(ops, recipes):
    torch = pytest.importorskip("torch")
    logits = np.random.default_rng(2).normal(size=(2, 3, 120)).astype("float32")
    ranked = np.argsort(-logits)
    labels = np.array([[ranked[0, 0, 0], -100, ranked[0, 2, 3]], [ranked[1, 0, 9], -100, -100]])
    leaf = torch.tensor(logits, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(leaf.mT, torch.tensor(labels), label_smoothing=0.1)
    loss.backward()
    logits[labels == -100] = np.nan
    assert_matches(run(ops, recipes.token_loss, logits, labels, 0.1), loss.item())
    assert_matches(run(ops, recipes.token_loss, logits, np.full_like(labels, -100), 0.1), 0.0)
    assert_matches([run(ops, recipes.accuracy, logits, labels, k) for k in (1, 5)], [1 / 3, 2 / 3])
    if ops.name != "numpy":
        assert_matches(run(ops, ops.grad(recipes.token_loss), logits, labels, 0.1), leaf.grad)


def test_causal_attention(ops, recipes):
    torch = pytest.importorskip("torch")
    qkv = np.random.default_rng(3).normal(size=(3, 3, 2, 5, 4)).astype("float32")
    lengths, expected = np.array([5, 2, 0]), np.ma.masked_all(qkv.shape[1:], "float32")
    for row, length in enumerate(lengths):
        expected[row, :, :length] = torch.nn.functional.scaled_dot_product_attention(
            *torch.tensor(qkv[:, row, :, :length]), is_causal=True
        ).numpy()
        qkv[:, row, :, length:] = np.nan
    assert_matches(run(ops, recipes.causal_attention, *qkv, lengths), expected)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda ops: ops.asarray([[1.0, None]]), "None is not a number.*from_nan"),
        (lambda ops: ops.add(ops.ones(2), [1.0, None]), "None is not a number.*from_nan"),
        (lambda ops: ops.scatter(ops.ones((3, 2)), [0, 1], 1.0, axis=0), "use select_assign"),
        (lambda ops: ops.gather(ops.ones((3, 2)), [0, 1], axis=0), "use take"),
        (lambda ops: ops.gather(ops.ones((1, 2, 3)), [[0, 1]]), r"index\[\.\.\., None\]"),
        (lambda ops: MaskedTensor(ops.ones((3, 2)), valid=False), r"valid=\[\[False\]\]"),
    ],
)
def test_common_errors_suggest_a_fix(ops, call, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        call(ops)
