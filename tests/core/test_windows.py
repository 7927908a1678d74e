"""Convolution, pooling and `pad` modes against PyTorch and NumPy, beyond conformance's sizes."""

import random
import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn import functional

from tensorops import DTypeError, MaskedTensor, MaskError, Ops, ShapeError, get_ops
from tensorops.ops import convolution_kernels
from tensorops_numpy import convolution as numpy_convolution
from tensorops_torch import cudnn

NUMPY = get_ops("numpy")
PORTABLE = Ops(NUMPY.kernels.provided_only())


def make_normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def measure_temporary_bytes(compute):
    tracemalloc.start()
    try:
        result = compute()
        return tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


def draw_convolution(seed, transposed):
    """Return operands, options, and PyTorch's result in float64."""
    rng = random.Random(seed)
    rank, groups = rng.randint(1, 3), rng.choice([1, 1, 3])
    input_count, output_count = rng.choice([1, 2, 5]), rng.choice([1, 2, 6])
    size, stride, dilation = [[rng.randint(1, n) for _ in range(rank)] for n in (6, 4, 3)]
    padding = [(rng.randint(0, 4), rng.randint(0, 4)) for _ in range(rank)]
    lengths = [
        rng.randint(9, 12) if transposed else (n - 1) * d + rng.randint(1, 9)
        for n, d in zip(size, dilation, strict=True)
    ]
    channels = (
        (groups * input_count, output_count) if transposed else (groups * output_count, input_count)
    )
    x = make_normal(rng.randint(1, 3), groups * input_count, *lengths, seed=seed)
    operands = x, make_normal(*channels, *size, seed=seed + 1), make_normal(groups * output_count)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    wide, weight, bias = [torch.tensor(each).double() for each in operands]
    widths = [width for pair in reversed(padding) for width in pair]
    if transposed:
        options["output_padding"] = [rng.randrange(step) for step in stride]
        full = getattr(functional, f"conv_transpose{rank}d")(wide, weight, bias, **options)
        expected = functional.pad(full, [-width for width in widths])
    else:
        expected = getattr(functional, f"conv{rank}d")(
            functional.pad(wide, widths), weight, bias, **options
        )
    return operands, {**options, "padding": padding}, expected.numpy()


@pytest.mark.parametrize("op", ["conv", "conv_transpose"])
@pytest.mark.parametrize(
    "implementation", ["numpy", "numpy-blocks", "direct", "portable-blocks", "torch"]
)
def test_random_convolutions_match_pytorch(op, implementation, monkeypatch):
    ops = {"torch": get_ops("torch"), "portable-blocks": PORTABLE}.get(implementation, NUMPY)
    monkeypatch.setattr("tensorops_cpu.MIN_SIZE", 1 if implementation == "direct" else 1 << 40)
    for seed in range(40):
        operands, options, expected = draw_convolution(seed, op == "conv_transpose")
        if implementation == "portable-blocks":
            monkeypatch.setattr(convolution_kernels, "_MAX_BLOCK_SIZE", 4 * expected.size)
        if implementation == "numpy-blocks":
            for name in ("_BLOCK_SIZE", "_MAX_BLOCK_SIZE"):
                monkeypatch.setattr(numpy_convolution, name, expected.size - 1)
        result = getattr(ops, op)(*map(ops.asarray, operands), **options)
        np.testing.assert_allclose(ops.to_numpy(result), expected, 1e-4, 1e-4, err_msg=f"{seed=}")


@pytest.mark.parametrize("shape", [(2, 3, 9001), (1, 3, 150, 131), (1, 3, 5, 4500)])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_convolution_spans_several_tiles(shape, stride):
    x, weight = make_normal(*shape), make_normal(6, 1, *[5] * (len(shape) - 2))
    options = {"stride": stride, "padding": 3, "groups": 3}
    native = getattr(functional, f"conv{len(shape) - 2}d")
    expected = native(torch.tensor(x), torch.tensor(weight), **options)
    np.testing.assert_allclose(NUMPY.conv(x, weight, **options), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("output_count", [1, 8])
def test_input_layout_does_not_change_a_convolution(output_count):
    x, weight = make_normal(2, 4, 70, 70), make_normal(2 * output_count, 2, 3, 3)
    expected = NUMPY.conv(x, weight, groups=2)
    for convert in (
        np.asfortranarray,
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: a.astype(">f4"),
    ):
        np.testing.assert_array_equal(NUMPY.conv(convert(x), convert(weight), groups=2), expected)


@pytest.mark.parametrize(
    ("shape", "weight_shape"), [((1, 8, 700, 700), (8, 8, 3, 3)), ((1, 1, 500_000), (8, 1, 64))]
)
def test_temporary_memory_is_bounded(shape, weight_shape):
    x, weight = np.ones(shape, "float32"), np.ones(weight_shape, "float32")
    # The whole im2col matrix has over 120e6 bytes.
    assert measure_temporary_bytes(lambda: NUMPY.conv(x, weight, padding="same")) < 8e6


def test_temporary_memory_of_a_transposed_convolution_is_bounded(monkeypatch):
    monkeypatch.setattr(numpy_convolution, "_MAX_BLOCK_SIZE", 1 << 18)
    x, weight = np.ones((1, 8, 350, 350), "float32"), np.ones((8, 8, 4, 4), "float32")
    assert measure_temporary_bytes(lambda: NUMPY.conv_transpose(x, weight, stride=2)) < 4e6


@pytest.mark.parametrize("seed", range(30))
def test_random_pooling_matches_pytorch(seed):
    rng = random.Random(seed)
    size, stride = [[rng.randint(1, n) for _ in range(2)] for n in (14, 8)]
    options = {"stride": stride, "padding": [rng.randint(0, n // 2) for n in size]}
    x = make_normal(2, 2, *[n + rng.choice([0, 1, 20]) for n in size], seed=seed).round()
    tensor = torch.tensor(x, requires_grad=True)
    average = functional.avg_pool2d(tensor, size, **options, count_include_pad=False).detach()
    np.testing.assert_allclose(NUMPY.avg_pool(x, size, **options), average, 1e-5, 1e-6)
    maximum = functional.max_pool2d(tensor, size, **options)
    np.testing.assert_array_equal(NUMPY.max_pool(x, size, **options), maximum.detach())
    # The rounded values have many ties, which the decomposition must break as PyTorch does.
    portable = Ops(get_ops("torch").kernels.provided_only()).max_pool(tensor, size, **options)
    gradients = [torch.autograd.grad(each.sum(), tensor)[0] for each in (portable, maximum)]
    np.testing.assert_array_equal(*gradients)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_stack_of_layers_is_padding_invariant_with_a_compact_mask(ops, side):
    first, second = ops.asarray(make_normal(4, 1, 7)), ops.asarray(make_normal(4, 3, 4))

    def run_layers(x):
        x = ops.conv(x, first, stride=5, padding=(4, 1), groups=2)
        x = ops.avg_pool(ops.max_pool(x, 3, stride=2, padding=1), 2, stride=1, padding="same")
        return ops.conv_transpose(x, second, stride=3, padding=1, output_padding=2)

    items = [make_normal(2, length, seed=length) for length in (61, 2, 23, 44, 37)]
    batch = MaskedTensor.from_sequences([ops.asarray(x) for x in items], side=side)
    result = run_layers(batch + ops.sqrt(ops.where(batch.valid, 0.0, np.nan)))
    assert result._valid.shape == (5, 1, result.shape[2])
    for x, actual in zip(items, ops.to_numpy(result.filled(np.nan)), strict=True):
        weights = torch.tensor(ops.to_numpy(first)), torch.tensor(ops.to_numpy(second))
        alone = functional.conv1d(
            functional.pad(torch.tensor(x), (4, 1)), weights[0], stride=5, groups=2
        )
        alone = functional.max_pool1d(alone, 3, 2, 1)
        alone = functional.avg_pool1d(functional.pad(alone, (0, 1), "replicate"), 2, 1)
        alone = functional.conv_transpose1d(alone, weights[1], None, 3, 1, 2)
        np.testing.assert_allclose(actual[:, ~np.isnan(actual[0])], alone, 1e-4, 1e-4)


def test_an_item_shorter_than_the_kernel_has_no_valid_output(ops):
    batch = MaskedTensor.from_sequences([ops.ones((1, length)) for length in (4, 2, 0)])
    assert ops.conv(batch, ops.ones((1, 1, 3))).tolist() == [[[3, 3]], [[None] * 2], [[None] * 2]]


def test_empty_batches_and_channels(ops):
    weight = ops.ones((3, 2, 2))
    assert ops.conv(ops.ones((0, 2, 5)), weight).shape == (0, 3, 4)
    assert ops.conv_transpose(ops.ones((0, 3, 5)), weight, stride=2).shape == (0, 2, 10)
    assert ops.conv(ops.ones((1, 0, 2)), ops.ones((1, 0, 2)), [7.0]).tolist() == [[[7]]]
    assert ops.max_pool(ops.ones((0, 2, 5)), 2).shape == (0, 2, 2)
    assert ops.avg_pool(ops.ones((2, 0, 5)), 2, padding=1).shape == (2, 0, 3)


def test_integers_are_exact_and_wrap(ops):
    x = ops.asarray([[[2**24 + 1, 2**31 - 1]]], dtype="int32")
    weight = ops.asarray([[[1, 1]]], dtype="int32")
    assert ops.conv_transpose(x, weight).tolist() == [[[2**24 + 1, 2**24 - 2**31, 2**31 - 1]]]
    assert ops.max_pool(-x, 2, stride=1, padding=1).tolist() == [[[-(2**24) - 1] * 2 + [1 - 2**31]]]


def test_the_largest_stride_and_dilation(ops):
    x, weight, limit = ops.asarray([[[1.0, 2.0]]]), ops.asarray([[[3.0]]]), 2**30
    assert ops.conv(x, weight, stride=limit, dilation=limit).tolist() == [[[3]]]
    assert ops.conv_transpose(weight, x, stride=limit).tolist() == [[[3, 6]]]
    assert ops.max_pool(MaskedTensor(x, valid=[[[False, True]]]), 1, stride=limit).tolist() == [
        [[2]]
    ]
    assert ops.avg_pool(x, 2, stride=limit).tolist() == [[[1.5]]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ops, x, w: ops.conv(x[0], w), ShapeError, r"x must have shape \(batch, channels"),
        (lambda ops, x, w: ops.conv(x[..., :0], w, padding=2), ShapeError, "non-empty spatial"),
        (lambda ops, x, w: ops.conv(x, w[:, :1]), ShapeError, r"must have shape \(out, 2, "),
        (lambda ops, x, w: ops.conv(x, w, groups=3), ShapeError, "divisor of the 2 channels"),
        (lambda ops, x, w: ops.conv(x, w, dilation=3), ShapeError, "kernel spans 7 elements"),
        (lambda ops, x, w: ops.conv(x, w, stride=2**31), ShapeError, "stride must be between 1"),
        (lambda ops, x, w: ops.conv(x, w, stride=1.5), DTypeError, "stride must be an int"),
        (lambda ops, x, w: ops.conv(x, w, padding="full"), ValueError, '"same" or "valid"'),
        (lambda ops, x, w: ops.conv(x, None), DTypeError, "expected a tensor, got NoneType"),
        (lambda ops, x, w: ops.conv(x > 0, w > 0), DTypeError, "bool"),
        (lambda ops, x, w: ops.conv(x, MaskedTensor(w)), MaskError, "weight cannot be masked"),
        (
            lambda ops, x, w: ops.conv(x[..., None], w[..., None], padding=2**29),
            ShapeError,
            "limit",
        ),
        (lambda ops, x, w: ops.conv_transpose(x, w, padding=4), ShapeError, "leaves spatial sizes"),
        (lambda ops, x, w: ops.conv_transpose(x, w, output_padding=1), ShapeError, "smaller than"),
        (lambda ops, x, w: ops.avg_pool(x, (2, 2)), ShapeError, "kernel_size must be an int or"),
        (lambda ops, x, w: ops.pad(x, 1, mode="mirror"), ValueError, "mode must be one of"),
        (lambda ops, x, w: ops.pad(x, 1, mode="edge", value=1), ValueError, "value requires"),
        (lambda ops, x, w: ops.pad(x[:0], 1, mode="wrap"), ShapeError, "axis 0, which is empty"),
    ],
)
def test_invalid_arguments_are_named(ops, call, error, message):
    with pytest.raises(error, match=message):
        call(ops, ops.ones((1, 2, 5)), ops.ones((2, 2, 3)))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pad_modes_match_numpy_for_widths_beyond_the_axis(ops, mode):
    x, widths = np.arange(12, dtype="int32").reshape(3, 1, 4), [(7, 2), (2, 3), (0, 9)]
    valid = np.array([True, False, True]).reshape(3, 1, 1)
    result = ops.pad(MaskedTensor(ops.asarray(x), valid=ops.asarray(valid)), widths, mode=mode)
    assert result.filled(-1).tolist() == np.pad(np.where(valid, x, -1), widths, mode).tolist()
    assert result._valid.shape == (12, 1, 1)


def test_tf32_is_off_during_both_passes_and_restored():
    flags, precisions = torch.backends.cudnn.conv, []

    class RecordPrecision(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            precisions.append(flags.fp32_precision)
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            precisions.append(flags.fp32_precision)
            return gradient

    result = cudnn.call_without_tf32(RecordPrecision.apply, torch.ones((), requires_grad=True))
    precisions.append(flags.fp32_precision)
    result.backward()
    assert [*precisions, flags.fp32_precision] == ["ieee", "tf32", "ieee", "tf32"]
