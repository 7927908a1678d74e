"""The options of attention against PyTorch, and the isolation of invisible keys."""

import math
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from tensorops import DTypeError, MaskedTensor, ShapeError, get_ops


def draw_normal(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype("float32") for shape in shapes]


def compute_reference(q, k, v, bias, visible, scale=None):
    """Return PyTorch's float64 result, and the gradients of its sum of squares."""
    operands = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (q, k, v, bias)]
    attn_mask = torch.where(torch.tensor(visible), operands[3], -math.inf)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        result = functional.scaled_dot_product_attention(
            *operands[:3], attn_mask, scale=scale, enable_gqa=True
        )
    gradients = torch.autograd.grad(result.square().sum(), operands)
    return result.detach().numpy(), [x.numpy() for x in gradients]


SCORE_SHAPES = st.tuples(*[st.sampled_from([1, size]) for size in (2, 6, 3, 5)])


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@settings(max_examples=100)
@given(
    seed=st.integers(0, 99),
    query_count=st.sampled_from([1, 3]),
    key_heads=st.sampled_from([1, 2, 3, 6]),
    mask_shape=st.none() | SCORE_SHAPES,
    bias_shape=SCORE_SHAPES,
    q_offset=st.none() | st.integers(-2, 4),
    scale=st.sampled_from([None, 0.3, 2.0, -1.0]),
)
def test_options_match_pytorch(
    backend, seed, query_count, key_heads, mask_shape, bias_shape, q_offset, scale
):
    ops, key_shape = get_ops(backend), (2, key_heads, 5, 4)
    q, k, v, bias, noise = draw_normal(
        seed, (2, 6, query_count, 4), key_shape, key_shape, bias_shape, mask_shape or bias_shape
    )
    arrays, mask = (q, k, v, bias[:, :, :query_count]), noise[:, :, :query_count] > -0.5
    visible = np.tri(query_count, 5, 5 if q_offset is None else q_offset, dtype=bool)
    visible = visible & mask if mask_shape else visible
    expected, expected_gradients = compute_reference(*arrays, visible, scale)
    operands = [ops.asarray(x) for x in arrays]
    if backend == "torch":
        operands = [x.requires_grad_() for x in operands]
    result = ops.attention(
        *operands[:3],
        causal=q_offset is not None,
        q_offset=q_offset,
        mask=ops.asarray(mask) if mask_shape else None,
        bias=operands[3],
        scale=scale,
        enable_gqa=True,
    )
    np.testing.assert_allclose(ops.to_numpy(result), expected, 1e-4, 1e-5)
    if backend == "torch":
        gradients = torch.autograd.grad(result.square().sum(), operands)
        for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
            np.testing.assert_allclose(gradient, expected_gradient, 1e-3, 1e-4)


VISIBLE = {
    "per key": np.array([[True, False, True]]),
    "per query": np.array([[True, False, True], [False, True, True]]),
}


@pytest.mark.parametrize("visible", VISIBLE.values(), ids=VISIBLE)
@pytest.mark.parametrize("option", ["mask", "bias"])
@pytest.mark.parametrize("mode", ["numpy", "torch eager", "torch traced", "torch func", "jax"])
def test_an_invisible_key_reaches_no_result_or_gradient(mode, option, visible):
    """Key 1 is invisible to query 0, whose result is the only one that the loss reads."""
    ops = get_ops(mode.split()[0])
    q, k, v, bias = draw_normal(0, (1, 4, 2, 4), (1, 2, 3, 4), (1, 2, 3, 4), visible.shape)
    expected, expected_gradients = compute_reference(q[:, :, :1], k, v, bias[:1], visible[:1])

    def attend(operands):
        *qkv, bias = operands
        mask = ops.asarray(visible.tolist())
        options = {"mask": mask, "bias": bias}
        if option == "bias":
            options = {"bias": ops.where(mask, bias, -math.inf)}
        return ops.attention(*qkv, enable_gqa=True, **options)[:, :, :1]

    def compute_loss(operands):
        return ops.sum(attend(operands) ** 2)

    if mode == "torch traced":  # no value can be read, as on a GPU
        example = [torch.zeros(x.shape, requires_grad=True) for x in (q, k, v, bias)]
        attend = torch.fx.experimental.proxy_tensor.make_fx(attend)(example)
    for fill_value in (math.nan, math.inf, -math.inf, 3e38):
        # A visible key of this size makes a score overflow, so only its value gets it there.
        k[:, :, 1] = 1 if fill_value == 3e38 and len(visible) > 1 else fill_value
        v[:, :, 1] = bias[0, 1] = fill_value
        operands = [ops.asarray(x) for x in (q, k, v, bias)]
        np.testing.assert_allclose(ops.to_numpy(attend(operands)), expected, 1e-4, 1e-5)
        if mode == "numpy":
            continue
        if mode in ("torch func", "jax"):
            gradients = ops.grad(compute_loss)(operands)
        else:
            operands = [x.requires_grad_() for x in operands]
            gradients = torch.autograd.grad(compute_loss(operands), operands)
        d_q, d_k, d_v, d_bias = map(ops.to_numpy, gradients)
        actual = d_q[:, :, :1], d_k, d_v, d_bias[:1]
        for gradient, expected_gradient in zip(actual, expected_gradients, strict=True):
            np.testing.assert_allclose(gradient, expected_gradient, 1e-3, 1e-5)
        assert not (d_k[:, :, 1].any() or d_v[:, :, 1].any() or d_bias[0, 1])


def test_bias_has_forward_and_second_derivatives():
    def attend(x, bias):
        return get_ops(x).attention(x, x[:, :2], x[:, :2], causal=True, bias=bias, enable_gqa=True)

    arrays = draw_normal(1, (1, 4, 2, 2), (2, 2))
    operands = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    assert torch.autograd.gradcheck(attend, operands, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(attend, operands, fast_mode=True)


def test_grouped_heads_do_not_repeat_the_keys_on_numpy():
    q, k = draw_normal(2, (1, 16, 1, 256), (1, 2, 512, 256))
    tracemalloc.start()
    get_ops(q).attention(q, k, k, enable_gqa=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < k.nbytes


@pytest.mark.parametrize("scale", [None, -1.0], ids=["fused", "decomposed"])
def test_grouped_heads_do_not_repeat_the_keys_on_torch(scale):
    q, k = map(torch.tensor, draw_normal(2, (2, 16, 1, 256), (2, 2, 512, 256)))
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        get_ops(q).attention(q, k, k, scale=scale, enable_gqa=True)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < k.nbytes


def test_the_native_function_combines_its_mask_with_masked_keys():
    q, k, v, bias = map(torch.tensor, draw_normal(3, (4, 2, 3), (2, 3, 3), (2, 3, 3), (2, 3)))
    options = {"scale": 0.5, "enable_gqa": True}
    k[:, 2] = math.nan
    keys = MaskedTensor.from_lengths(k, [2, 2])
    for attn_mask in (bias, torch.tensor([[True, False, True], [True, True, True]])):
        result = functional.scaled_dot_product_attention(q, keys, v, attn_mask, **options)
        expected = functional.scaled_dot_product_attention(
            q, k[:, :2], v[:, :2], attn_mask[:, :2], **options
        )
        torch.testing.assert_close(result.filled(math.nan), expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": [0.0, -math.inf]}, DTypeError, "got float32; pass an additive mask as bias"),
        ({"bias": [True, False]}, DTypeError, "got bool; pass it as mask"),
        ({"mask": [True] * 3}, ShapeError, r"mask.*\(3,\).*\(3, 2, 2\)"),
        ({"scale": math.inf}, ValueError, "scale must be finite, got inf"),
    ],
)
def test_an_invalid_option_is_named(ops, options, error, message):
    x = ops.ones((3, 2, 4))
    with pytest.raises(error, match=message):
        ops.attention(x, x, x, **options)


def test_head_counts_must_divide(ops):
    x = ops.ones((3, 2, 4))
    with pytest.raises(ShapeError, match=r"head count .* got 3 and 2"):
        ops.attention(x, x[:2], x[:2], enable_gqa=True)
