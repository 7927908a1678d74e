"""Scaled dot-product attention."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

from ..calls import Call, Tensor, make_call, make_tensor
from ..oracle import Raises, exact
from ..oracle.arrays import Shape
from ..oracle.dtypes import get_kind
from ..sampling.draw import ORDINARY, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import ORDINARY_PALETTE, Sampler
from ..sampling.tiling import build_result, make_short_axis
from .common import draw_factors
from .registry import HardCase, add_examples, declare


def _draw_attention(d: Draw, op: str) -> Call:
    batch, width, keys = d.draw_shape(0, 2), d.draw_size() or 1, d.draw_size()
    queries, causal = d.choice(keys, d.draw_size()), d.draw_one_in(2)
    key_batch, value_batch = d.draw_broadcastable_shape(batch), batch
    options: dict[str, Any] = {"causal": True} if causal else {}
    if d.draw_one_in(4):
        options["enable_gqa"], outer, key_heads = True, batch[:1], d.choice(1, 2, 2)
        key_batch = value_batch = (*outer, key_heads)
        batch = (*outer, 2 * key_heads + d.draw_error())
    shapes = (
        (*batch, queries, width),
        (*key_batch, keys, width),
        (*value_batch, keys, d.draw_size()),
    )
    score_shape = (*batch, queries, keys)
    bias_shapes = [d.draw_broadcastable_shape(score_shape)] if d.draw_one_in(3) else []
    q, k, v, *biases = draw_factors(d, *shapes, *bias_shapes, kinds="f", level=ORDINARY)
    has_nonfinite = not (d.style.smooth or d.style.size)
    for bias in biases:
        options["bias"] = _end_with_nonfinite(d, bias) if has_nonfinite else bias
    if d.draw_one_in(3):
        shape = d.perturb_shape(d.draw_broadcastable_shape(score_shape))
        options["mask"] = d.draw_tensor(shape, "float32" if d.draw_error() else "bool")
    if d.draw_one_in(3):
        options["scale"] = math.inf if d.draw_error() else d.choice(0.25, 1, 1.5, 0.0, -0.5)
    if (causal and (queries != keys or d.draw_one_in(2))) != d.draw_error():
        offsets = (keys - queries, 0, 1, -1, -2, 9)
        shape = d.draw_broadcastable_shape(batch)
        per_item = d.draw_tensor(shape, "int32", values=offsets, maskable=False)
        options["q_offset"] = d.choice(d.choice(*offsets), per_item)
    if has_nonfinite and options.keys() & {"causal", "mask", "bias"}:  # Some queries ignore these.
        k, v = (_end_with_nonfinite(d, x) if d.draw_one_in(2) else x for x in (k, v))
    return make_call(op, q, k, v, **options)


def _end_with_nonfinite(d: Draw, x: Tensor) -> Tensor:
    """Return `x` with NaN or an infinity as its last element."""
    if get_kind(x.dtype) != "f" or not x.data:
        return x
    return replace(x, data=[*x.data[:-1], d.choice(math.nan, math.inf, -math.inf)])


def _draw_hard_attention(s: Sampler, op: str) -> HardCase:
    dtype, batch = s.draw_dtype("f"), [make_short_axis(1)] * s.choice([0, 2])
    queries, keys, width = make_short_axis(2), s.draw_long_axis(4), make_short_axis(4)
    # The large scores overflow float16, yet are exact in float32.
    palettes = [(ORDINARY_PALETTE, ()), (ORDINARY_PALETTE, ()), ((254, 256), ORDINARY_PALETTE)]
    palette, value_palette = s.choice(palettes)
    q = s.draw_tensor([*batch, queries, width], dtype, palette, masked=False)
    k = s.draw_tensor([*batch, keys, width], dtype, palette)
    v = s.draw_tensor([*batch, keys, width], dtype, value_palette, masked=False)
    arrays, compute_weight = [x.to_array() for x in (q, k, v)], cache(exact.compute_softmax)

    def attend(position: Shape) -> Any:
        *item, row, column = position
        scores, values = [], []
        for key, count in enumerate(keys.counts):
            pairs = [(arrays[0][(*item, row, i)], arrays[1][(*item, key, i)]) for i in range(4)]
            if products := [Fraction(a) * Fraction(b) for a, b in pairs if b is not None]:
                scores.append((sum(products) / 2, count))
                values.append(Fraction(arrays[2][(*item, key, column)]))
        weights = [Fraction(compute_weight(score, tuple(scores)).value) for score, _ in scores]
        terms = [(w * value, n) for w, value, (_, n) in zip(weights, values, scores, strict=True)]
        return exact.compute_sum(terms) if terms else None

    return make_call(op, q, k, v), lambda: build_result(dtype, q.axes, attend)


def _draw_padded_attention(d: Draw, op: str) -> Call:
    options: dict[str, Any] = {"causal": d.draw_one_in(2)}
    queries = keys = Length()
    if d.draw_one_in(2):
        # Unequal left padding of queries and keys would shift the causal diagonal.
        left_step = 0 if options["causal"] else 1
        queries, keys = Length(0, left_step), Length(1, left_step)
        if options["causal"]:
            options["q_offset"] = d.choice(0, 1)
    heads, key_heads = d.choice(((), ()), ((2,), (2,)), ((4,), (2,)))
    options["enable_gqa"] = heads != key_heads
    if d.draw_one_in(2):
        options["bias"] = Batched((*heads, queries, keys))
    q, k, v = (*heads, queries, 4), (*key_heads, keys, 4), (*key_heads, keys, 2)
    return make_call(op, Batched(q), Batched(k), Batched(v), **options)


declare(
    "attention",
    _draw_attention,
    hard_data=_draw_hard_attention,
    error_scale=32,
    padding=_draw_padded_attention,
    reuses=lambda call, x, rows: [call(rows, Tensor((1, 2), x.dtype, [1.0, 1.0]), x)],
)


def _make_example(keys: Any, values: Any, expected: Any, **options: Any) -> tuple[Call, Any]:
    """Return a call with two queries of 1, and `expected`: the result or the name of an error."""
    q, k, v = (make_tensor([[x] for x in column]) for column in ([1.0, 1.0], keys, values))
    given = {name: make_tensor(x) if isinstance(x, list) else x for name, x in options.items()}
    call = make_call("attention", q, k, v, **given)
    if isinstance(expected, str):
        return call, Raises((expected,))
    return call, make_tensor([[x] for x in expected])


_ANTI_CAUSAL, _LOG_3 = [[True, True], [False, True]], math.log(3)

add_examples(
    "Values",
    _make_example([0.0, 1.0], [0.0, 4.0], [3.0, 3.0], scale=_LOG_3),
    _make_example([0.0, 0.0], [0.0, 4.0], [3.0, 1.0], bias=[[0.0, _LOG_3], [_LOG_3, 0.0]]),
    _make_example([0.0, 0.0], [2.0, 4.0], [3.0, 0.0], mask=[[True], [False]]),
    _make_example([0.0, 0.0], [2.0, 4.0], [3.0, 0.0], bias=[[0.0], [-math.inf]]),
    _make_example([0.0, 0.0], [2.0, 4.0], [2.0, 4.0], causal=True, mask=_ANTI_CAUSAL),
    (
        make_call(
            "attention",
            *map(make_tensor, ([[[1.0]]] * 4, [[[1.0]]] * 2, [[[2.0]], [[5.0]]])),
            enable_gqa=True,
        ),
        make_tensor([[[2.0]], [[2.0]], [[5.0]], [[5.0]]]),
    ),
)
add_examples(
    "Nothing leaks",
    _make_example([math.nan, 0.0], [2.0, 4.0], [math.nan, 4.0], mask=_ANTI_CAUSAL),
    _make_example([0.0, 0.0], [-math.inf, 4.0], [-math.inf, 4.0], mask=_ANTI_CAUSAL),
    _make_example([math.inf, 0.0], [math.nan, 4.0], [4.0, 4.0], bias=[-math.inf, 0.0]),
    _make_example([0.0, 0.0], [2.0, 4.0], [2.0, math.nan], causal=True, bias=[0.0, math.nan]),
    _make_example([0.0, 0.0], [2.0, 4.0], [3.0, None], bias=[[0.0], [None]]),
    _make_example([0.0, 0.0], [2.0, 4.0], [2.0, None], mask=[[True, None], [False, None]]),
)
add_examples(
    "Errors",
    _make_example([0.0], [2.0], "DTypeError", mask=[0.0]),
    _make_example([0.0], [2.0], "DTypeError", bias=[True]),
    _make_example([0.0], [2.0], "ShapeError", mask=[True, True]),
    _make_example([0.0], [2.0], "ShapeError", bias=[[[0.0]]]),
    _make_example([0.0], [2.0], "ShapeError", enable_gqa=True),
    _make_example([0.0], [2.0], "ValueError", scale=math.nan),
)
