"""Softmax and the normalization layers."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

from ..calls import Call, Tensor, make_call
from ..calls import make_tensor as t
from ..oracle import Raises, exact
from ..oracle.arrays import Shape
from ..oracle.dtypes import get_float_dtype, get_kind
from ..oracle.exact import Exact, Terms
from ..sampling.draw import NAN, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import ORDINARY_PALETTE, Sampler
from ..sampling.tiling import build_result, make_short_axis
from .common import (
    collect_terms,
    draw_factors,
    draw_padded_lines,
    draw_tensor_and_axis,
    map_lines,
)
from .registry import HardCase, add_examples, declare


def _draw_softmax(d: Draw, op: str) -> Call:
    x, _, axis, _ = draw_tensor_and_axis(d, "if")
    return make_call(op, x, axis=axis)


def _count_operands(op: str) -> int:
    return 2 if op == "rms_norm" else 3


def _draw_layer_norm(d: Draw, op: str) -> Call:
    shape = d.draw_shape(1)
    shapes = [shape, shape[-1:], shape[-1:]][: min(d.choice(1, 2, 3), _count_operands(op))]
    operands = draw_factors(d, *shapes, kinds="if", level=NAN)
    return make_call(op, *operands, eps=d.choice(0.125, 0.5))


def _draw_hard_softmax(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    x, axis = s.draw_tensor(axes, s.draw_dtype()), s.draw_axis(axes, long_axis)
    function = exact.compute_softmax if op == "softmax" else exact.compute_log_softmax
    return make_call(op, x, axis=axis), lambda: map_lines(x, axis, lambda *a: function(*a[:2]))


def _draw_hard_layer_norm(s: Sampler, op: str) -> HardCase:
    axes, _ = s.draw_axes()
    x, eps = s.draw_tensor(axes, s.draw_dtype()), s.choice([1e-5, 1e-5, 1e-12])
    dtype, count = get_float_dtype(x.dtype), s.choice([0, 0, 2])
    draw_parameter = partial(s.draw_tensor, axes[-1:], dtype, ORDINARY_PALETTE, masked=False)
    parameters = [draw_parameter() for _ in range(count)]

    def normalize(value: float, terms: Terms, position: Shape) -> Exact:
        weight, bias = [each.data[position[-1]] for each in parameters] or (1, 0)
        return exact.compute_layer_norm(value, terms, eps, weight, bias)

    return make_call(op, x, *parameters, eps=eps), lambda: map_lines(x, len(axes) - 1, normalize)


def _draw_layer_norm_gradient(s: Sampler, op: str) -> HardCase:
    axes, _ = s.draw_axes()
    x, axis = s.draw_tensor(axes, s.draw_dtype("f")), len(axes) - 1
    weight = s.draw_tensor(axes[-1:], x.dtype, ORDINARY_PALETTE, masked=False)

    def differentiate(value: float, terms: Terms, position: Shape) -> Exact:
        line = zip(x.to_array().get_line(position, axis), weight.data, strict=True)
        weights = [each for element, each in line if element is not None]
        own_weight = weight.data[position[-1]]
        return exact.differentiate_layer_norm(value, own_weight, terms, weights, 1e-5)

    return make_call(op, x, weight, eps=1e-5), lambda: map_lines(x, axis, differentiate, Exact(0))


def _draw_padded_layer_norm(d: Draw, op: str) -> Call:
    if d.draw_one_in(2):
        return make_call(op, Batched((d.choice(2, Length()), Length())), eps=0.125)
    vectors = [d.draw_tensor((3,), "float32") for _ in range(_count_operands(op) - 1)]
    return make_call(op, Batched((Length(), 3)), *vectors, eps=0.125)


def _draw_hard_rms_norm(s: Sampler, op: str) -> HardCase:
    axes, _ = s.draw_axes()
    x, eps = s.draw_tensor(axes, s.draw_dtype()), s.choice([1e-6, 1e-6, 1e-30])

    def normalize(value: float, terms: Terms, position: Shape) -> Exact:
        return exact.compute_rms_norm(value, terms, eps)

    return make_call(op, x, eps=eps), lambda: map_lines(x, len(axes) - 1, normalize)


def _draw_group_norm(d: Draw, op: str) -> Call:
    num_groups, rest = d.choice(1, 2, 2, 3), d.draw_shape(1, 3)
    shape = (rest[0], num_groups * d.choice(1, 2), *rest[1:])
    shapes = [shape, shape[1:2], shape[1:2]][: d.choice(1, 2, 3)]
    x, *vectors = draw_factors(d, *shapes, kinds="if", level=NAN)
    num_groups = d.choice(0, 5) if d.draw_error() else num_groups
    return make_call(op, x, num_groups, *vectors, eps=d.choice(0.125, 0.5))


def _draw_batch_norm(d: Draw, op: str) -> Call:
    shape, vector_count = d.draw_shape(2, 4), d.choice(0, 1, 2)
    keys = d.choice((), ("mean", "var"))[: 1 if d.draw_error() else 2]
    shapes = [shape, *[shape[1:2]] * (vector_count + len(keys))]
    x, *vectors = draw_factors(d, *shapes, kinds="if", level=NAN)
    statistics = dict(zip(keys, vectors[vector_count:], strict=True))
    if "var" in statistics and get_kind(statistics["var"].dtype) == "f":
        statistics["var"] = _make_non_negative(statistics["var"])
    return make_call(op, x, *vectors[:vector_count], **statistics, eps=d.choice(0.125, 0.5))


def _make_non_negative(x: Tensor) -> Tensor:
    return replace(x, data=[abs(value) for value in x.data])


def _draw_hard_channel_norm(s: Sampler, op: str) -> HardCase:
    """One group, or one channel per group, or the statistics of the batch."""
    axes = [make_short_axis(2), make_short_axis(2)]
    axes.insert(0 if op == "batch_norm" and s.random() < 0.5 else 2, s.draw_long_axis(4))
    x, num_groups = s.draw_tensor(axes, s.draw_dtype()), s.choice([1, 2])
    array, dtype = x.to_array(), get_float_dtype(x.dtype)
    reduced = (0, 2) if op == "batch_norm" else (1, 2)[num_groups - 1 :]

    def normalize(position: Shape) -> Exact | None:
        if array[position] is None:
            return None
        terms = collect_terms(array, axes, position, reduced)
        return exact.compute_layer_norm(array[position], terms, 1e-5, 1, 0)

    if op == "batch_norm" and x.dtype == dtype and s.random() < 0.4:
        mean = s.draw_tensor(axes[1:2], dtype, x.data, masked=False)
        var = s.draw_tensor(axes[1:2], dtype, (0.5, 16.0), masked=False)

        def apply_statistics(position: Shape) -> Exact | None:
            if array[position] is None:
                return None
            deviation = Fraction(array[position]) - Fraction(mean.data[position[1]])
            value = deviation / Fraction(math.sqrt(var.data[position[1]] + 1e-5))
            return Exact(value, abs(value) + 1)  # the deviation and the std, as for `layer_norm`

        call = make_call(op, x, mean=mean, var=var)
        return call, lambda: build_result(dtype, axes, apply_statistics)
    call = make_call(op, x, *[num_groups] * (op == "group_norm"))
    return call, lambda: build_result(dtype, axes, normalize)


def _draw_padded_channel_norm(d: Draw, op: str) -> Call:
    x = Batched((4, *[Length() for _ in range(d.choice(1, 2))]))
    weight, bias, mean, var = (d.draw_tensor((4,), "float32") for _ in range(4))
    if op == "group_norm":
        return make_call(op, x, d.choice(1, 2, 4), weight, bias, eps=0.125)
    # The statistics of a batch differ from those of each item.
    return make_call(op, x, weight, bias, mean=mean, var=_make_non_negative(var), eps=0.125)


declare(
    "softmax log_softmax",
    _draw_softmax,
    hard_data=_draw_hard_softmax,
    error_scale=1,
    padding=partial(draw_padded_lines, length=Length()),
)
declare(
    "layer_norm",
    _draw_layer_norm,
    hard_data=_draw_hard_layer_norm,
    error_scale=16,
    padding=_draw_padded_layer_norm,
    hard_gradient=_draw_layer_norm_gradient,
)
declare(
    "rms_norm",
    _draw_layer_norm,
    hard_data=_draw_hard_rms_norm,
    error_scale=16,
    padding=_draw_padded_layer_norm,
)
for _op, _draw in (("group_norm", _draw_group_norm), ("batch_norm", _draw_batch_norm)):
    declare(
        _op,
        _draw,
        hard_data=_draw_hard_channel_norm,
        error_scale=16,
        padding=_draw_padded_channel_norm,
    )

add_examples(
    "Accuracy",
    (
        make_call("rms_norm", t([300.0, 400.0], "float16")),
        t([0.8486328125, 1.1318359375], "float16"),
    ),
    (make_call("rms_norm", t([2.0**100, -(2.0**100)])), t([1.0, -1.0])),
    (make_call("rms_norm", t([2.0**-100, -(2.0**-100)]), eps=0.0), t([1.0, -1.0])),
    (make_call("group_norm", t([[1_700_000_001, 1_700_000_003]]), 1, eps=3.0), t([[-0.5, 0.5]])),
    (
        make_call("batch_norm", t([[2.0**127]]), mean=t([-(2.0**127)]), var=t([2.0**100])),
        t([[2.0**78]]),
    ),
)
add_examples(
    "Values",
    (
        make_call("group_norm", t([[[1.0, None], [None, 3.0]]]), 1, eps=3.0),
        t([[[-0.5, None], [None, 0.5]]]),
    ),
    (make_call("batch_norm", t([[1.0], [None], [3.0]]), eps=3.0), t([[-0.5], [None], [0.5]])),
    (make_call("rms_norm", t([1.0]), eps=math.nan), Raises(("ValueError",))),
)
