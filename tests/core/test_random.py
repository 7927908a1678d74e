"""The generator against published vectors, its distributions, and what a number depends on."""

import math
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import DTypeError, MaskedTensor, MaskError, ShapeError, get_ops
from tensorops.dtypes import FLOAT32, FLOAT64
from tensorops.ops import distributions
from tensorops.ops.random_words import compute_row_counters, generate_words, threefry
from tensorops_conformance.oracle import random as oracle

NUMPY = get_ops("numpy")
SAMPLE_COUNT = 200_000

# From the file kat_vectors of Random123: counter, key and output of threefry2x32 with 20 rounds.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 6b200159 99ba4efe",
    "ffffffff ffffffff ffffffff ffffffff 1cb996fc bb002be7",
    "243f6a88 85a308d3 13198a2e 03707344 c4923a9c 483df7a0",
]


def assert_frequencies(samples, probabilities):
    """Apply a chi-squared test, with a threshold of 5 standard deviations."""
    expected = np.asarray(probabilities) * samples.size
    counts = np.bincount(samples.ravel(), minlength=expected.size)
    freedom = expected.size - 1
    assert ((counts - expected) ** 2 / expected).sum() < freedom + 5 * math.sqrt(2 * freedom)


def assert_jointly_uniform(a, b):
    assert_frequencies((a * 8).astype(int) * 8 + (b * 8).astype(int), [1 / 64] * 64)


@pytest.mark.parametrize("vector", KNOWN_ANSWERS)
def test_threefry_gives_the_published_answers(ops, vector):
    words = np.array([int(word, 16) for word in vector.split()], np.uint32)
    x0, x1, key = (ops.asarray(part.view(np.int32)) for part in (words[:1], words[1:2], words[2:4]))
    actual = ops.to_numpy(ops.concat(threefry(ops.kernels, key, x0, x1)))
    assert actual.view(np.uint32).tolist() == words[4:].tolist()
    assert oracle._run_threefry(words[2:4].tolist(), words[:2].tolist()) == tuple(words[4:])


@settings(max_examples=25)
@given(
    key=st.lists(st.integers(-(2**31), 2**31 - 1), min_size=2, max_size=2),
    row=st.sampled_from([0, 5, 2**32 - 1, 2**40]),
    column=st.sampled_from([0, 6, 2**33 - 2, 2**45]),
    shape=st.sampled_from([(1, 40_001), (11_000, 3), (33_000, 1), (3, 100_000), (2, 5)]),
)
def test_the_fused_loop_matches_the_portable_kernel_and_the_oracle(key, row, column, shape):
    arguments = NUMPY.kernels, np.array(key, np.int32), ("uniform", 0), (row, column), shape
    words = generate_words(*arguments)
    np.testing.assert_array_equal(words, generate_words.default(*arguments), strict=True)
    last = row + shape[0] - 1, column + shape[1] - 1
    expected = oracle._draw_bits([word % 2**32 for word in key], "uniform", last)
    assert int(words[-1, -1]) % 2**32 == expected


@pytest.mark.parametrize("shape", [(64, 16, 512, 512), (8,) * 7, (100, 100, 100, 4096)])
def test_no_two_blocks_share_a_counter(shape):
    key, origin = np.zeros(2, np.int32), (0,) * len(shape)
    low, high = compute_row_counters(NUMPY.kernels, key, ("dropout", 0), origin, shape)
    starts = np.sort((high.astype(np.int64) << 32 | low.view(np.uint32)).ravel())
    assert np.diff(starts).min() >= shape[-1] // 2


def test_large_tensors_equal_those_of_numpy(ops):
    def draw(ops):
        x = ops.random_uniform((3, 11_001), seed=5)
        integers = ops.random_integers(x.shape, -7, 2**31 - 9, seed=5, dtype="int32")
        return x, integers, ops.dropout(x, 0.5, seed=5), ops.random_categorical(x, seed=5, axis=0)

    for actual, expected in zip(draw(ops), draw(NUMPY), strict=True):
        np.testing.assert_array_equal(ops.to_numpy(actual), expected)
    normal = ops.to_numpy(ops.random_normal((3, 11_001), seed=5))
    np.testing.assert_allclose(normal, NUMPY.random_normal((3, 11_001), seed=5), rtol=0, atol=2e-6)


def test_neighbors_seeds_and_ops_are_independent():
    shape = 50, 40, 100
    x = NUMPY.random_uniform(shape, seed=0)
    assert_frequencies((x * 1000).astype(int), [1e-3] * 1000)
    for axis in range(3):
        pairs = np.moveaxis(x, axis, 0)
        assert_jointly_uniform(pairs[::2], pairs[1::2])
    for seed in (1, 2**32, NUMPY.split_seed(0, 1)[0]):
        assert_jointly_uniform(x, NUMPY.random_uniform(shape, seed=seed))
    assert_jointly_uniform(x, NUMPY.random_integers(shape, 0, 8, seed=0) / 8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_samples_have_the_normal_distribution(dtype):
    x = NUMPY.random_normal(5 * SAMPLE_COUNT, seed=1, dtype=dtype)
    levels = [1e-5, 1e-4, 1e-3, *np.linspace(0.01, 0.99, 50), 1 - 1e-3, 1 - 1e-4, 1 - 1e-5]
    edges = [statistics.NormalDist().inv_cdf(level) for level in levels]
    assert_frequencies(np.searchsorted(edges, x), np.diff([0, *levels, 1]))
    ranks = np.searchsorted([statistics.NormalDist().inv_cdf(n / 8) for n in range(1, 8)], x) / 8
    assert_jointly_uniform(ranks[::2], ranks[1::2])


@pytest.mark.parametrize(("dtype", "largest"), [(FLOAT32, 6.66), (FLOAT64, 9.42)])
def test_extreme_words_give_finite_samples(monkeypatch, dtype, largest):
    words = np.array([0, 0, -1, -1], np.int32)
    monkeypatch.setattr(distributions, "generate_words", lambda *arguments: words)
    arguments = NUMPY.kernels, None, (0,), (4,), dtype
    assert distributions.sample_normal(*arguments) == pytest.approx([largest, 0, 0, 0], abs=0.01)
    assert distributions.sample_uniform(*arguments)[1:3].tolist() == [0, 1 - 2**-dtype.precision]
    assert np.isfinite(distributions.sample_gumbel(*arguments)).all()


def test_float64_refines_float32():
    wide = NUMPY.random_uniform(SAMPLE_COUNT, seed=2, dtype="float64")
    narrow = NUMPY.random_uniform(SAMPLE_COUNT, seed=2)
    np.testing.assert_array_equal(np.floor(wide * 2**24) / 2**24, narrow)
    assert_frequencies((wide * 2**53).astype(np.int64) % 256, [1 / 256] * 256)


@pytest.mark.parametrize(("span", "dtype"), [(3 * 2**30, "uint32"), (3 * 2**62, "uint64")])
def test_a_wide_range_of_integers_has_no_bias(span, dtype):
    x = NUMPY.random_integers(SAMPLE_COUNT, 0, span, seed=3, dtype=dtype)
    assert_frequencies((x // (span // 3) * 3 + x % 3).astype(int), [1 / 9] * 9)


@pytest.mark.parametrize("offset", [0, 2.0**23])
def test_categories_follow_the_softmax_of_the_valid_logits(offset):
    row = np.array([0, 1, 2, -3, -np.inf, np.nan], np.float32) + offset
    logits = MaskedTensor(np.tile(row, (SAMPLE_COUNT // 4, 1)), valid=~np.isnan(row)[None])
    weights = np.exp([0, 1, 2, -3])
    assert_frequencies(NUMPY.random_categorical(logits, seed=4).filled(9), weights / weights.sum())


@pytest.mark.parametrize("rate", [0.001, 0.1, np.float32(0.9)])
def test_dropout_drops_at_its_rate(rate):
    y = NUMPY.dropout(np.ones(SAMPLE_COUNT), rate, seed=5)
    assert_frequencies((y != 0).astype(int), [rate, 1 - rate])
    assert y.max() == pytest.approx(1 / (1 - float(rate)))


def test_split_seeds_have_64_bits():
    seeds = np.concatenate([NUMPY.split_seed(seed, 150_000) for seed in range(2)])
    assert np.unique(seeds.view(np.int64)).size == 300_000  # 32 bits would repeat about 10 times


def test_every_form_of_a_seed_gives_the_same_numbers(ops):
    tensors = [ops.asarray(7, dtype=dtype) for dtype in ("int8", "int32", "uint32")]
    for seed in (np.int64(7), 2**64 + 7, [0, 7], ops.asarray([0, 7]), *tensors):
        assert ops.split_seed(seed, 1).tolist() == NUMPY.split_seed(7, 1).tolist()
    for value, dtype in ((-2, "int16"), (2**32 - 1, "uint32")):
        seed = ops.asarray(value, dtype=dtype)
        assert ops.split_seed(seed, 1).tolist() == NUMPY.split_seed(value, 1).tolist()


@given(shape=st.lists(st.integers(1, 5), min_size=1, max_size=3), seed=st.integers(0, 2**64 - 1))
@settings(max_examples=20)
def test_a_number_does_not_depend_on_sizes(shape, seed):
    region = (0, *map(slice, shape))
    for draw in (NUMPY.random_uniform, NUMPY.random_normal):
        padded = draw((2, *[6] * len(shape)), seed=seed)
        np.testing.assert_allclose(padded[region], draw(shape, seed=seed), rtol=1e-6)


@pytest.mark.parametrize("op", ["dropout", "random_categorical"])
def test_an_item_with_its_own_seed_gets_what_it_gets_alone(ops, op):
    def apply(x, seed):
        return getattr(ops, op)(x, *[0.5] * (op == "dropout"), seed=seed)

    items = [ops.asarray(NUMPY.random_normal((size, 5), seed=size)) for size in (3, 2)]
    seeds = ops.split_seed(0, 2)
    batch = ops.vmap(apply)(MaskedTensor.from_sequences(items, length=4), seeds)
    for index, actual in enumerate(batch.to_sequences()):
        assert actual.tolist() == apply(items[index], seeds[index]).tolist()


def test_vmap_maps_over_scalar_seeds(ops):
    actual = ops.vmap(lambda seed: ops.random_uniform(3, seed=seed))(ops.arange(2))
    assert actual.tolist() == [NUMPY.random_uniform(3, seed=seed).tolist() for seed in range(2)]


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_compiled_step_draws_new_numbers_without_recompiling(backend):
    import torch

    def step(x, seed):
        first, second = get_ops(x).split_seed(seed, 2)
        return get_ops(x).dropout(x, 0.5, seed=first), second

    ops = get_ops(backend)
    traces = []
    if backend == "torch":
        compiled = torch.compile(step, backend=lambda g, _: traces.append(g) or g, fullgraph=True)
    else:
        compiled = ops.jit(lambda x, seed: traces.append(None) or step(x, seed))
    seed, expected_seed = ops.asarray([0, 3], dtype="int32"), 3
    for _ in range(3):
        actual, seed = compiled(ops.ones(20), seed)
        expected, expected_seed = step(NUMPY.ones(20), expected_seed)
        assert actual.tolist() == expected.tolist()
    assert len(traces) == 1


def test_torch_compiles_symbolic_sizes_int_seeds_and_vmap():
    import torch

    ops = get_ops("torch")

    def drop(x, seed):
        return ops.dropout(x, 0.5, seed=seed)

    compiled = torch.compile(drop, backend="aot_eager", fullgraph=True, dynamic=True)
    for length, seed in [(5, 2**40), (6, 3), (7, 2**63 + 1)]:
        expected = NUMPY.dropout(NUMPY.ones((2, length)), 0.5, seed=seed)
        assert compiled(torch.ones(2, length), seed).tolist() == expected.tolist()
    mapped = torch.compile(torch.vmap(drop), backend="aot_eager", fullgraph=True)
    expected = [NUMPY.dropout(NUMPY.ones(9), 0.5, seed=seed).tolist() for seed in range(2)]
    assert mapped(torch.ones(2, 9), torch.arange(2)).tolist() == expected


def test_invalid_arguments_are_named(ops):
    x = ops.ones(2)
    for error, message, call in [
        (DTypeError, "seed must be an int", lambda: ops.dropout(x, 0.5, seed=None)),
        (DTypeError, "seed must have an integer dtype", lambda: ops.dropout(x, 0.5, seed=x)),
        (ShapeError, "one row of split_seed", lambda: ops.split_seed(ops.arange(3), 1)),
        (MaskError, "plain tensor", lambda: ops.split_seed(MaskedTensor(ops.arange(2)), 1)),
        (DTypeError, "rate must be a real number", lambda: ops.dropout(x, x, seed=0)),
        (ValueError, r"rate must be in \[0, 1\]", lambda: ops.dropout(x, 10, seed=0)),
        (ValueError, "low=3 and high=3", lambda: ops.random_integers(1, 3, 3, seed=0)),
        (OverflowError, "int8", lambda: ops.random_integers(1, 0, 129, seed=0, dtype="int8")),
        (ShapeError, "empty on axis=0", lambda: ops.random_categorical(x[:0], seed=0)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_small_tensor_does_not_load_numba(run_python):
    program = """
        import sys
        from tensorops import get_ops
        get_ops("numpy").random_normal((100, 100), seed=0)
        print("numba" in sys.modules)
    """
    assert run_python(program) == "False"


def test_jax_generates_each_shard_on_its_device(run_python):
    program = """
        import jax
        from jax.sharding import AxisType, NamedSharding, PartitionSpec
        from tensorops import get_ops

        jax.config.update("jax_num_cpu_devices", 2)
        ops, numpy = get_ops("jax"), get_ops("numpy")
        expected = numpy.dropout(numpy.random_uniform((4, 6), seed=1), 0.5, seed=2)
        for axis_type in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("data",), (axis_type,), devices=jax.devices("cpu"))
            rows = NamedSharding(mesh, PartitionSpec("data"))
            x = ops.random_uniform((4, 6), seed=1, device=rows)
            y = ops.dropout(x, 0.5, seed=2)
            assert y.tolist() == expected.tolist()
            print(*[z.addressable_shards[0].data.shape for z in (x, y)], end=" ")
    """
    assert run_python(program).split(") (") == ["(2, 6", "2, 6", "2, 6", "2, 6)"]
