"""Losses."""

import math
from decimal import Decimal

from ..calls import Call, make_call
from ..calls import make_tensor as t
from ..oracle import Raises, exact
from ..oracle.arrays import Shape, replace_item
from ..oracle.dtypes import get_float_dtype
from ..oracle.exact import Exact
from ..sampling.draw import Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import Sampler
from ..sampling.tiling import build_result
from .common import collect_terms, draw_tensor_and_axis
from .registry import HardCase, add_examples, declare


def _draw_cross_entropy(d: Draw, op: str) -> Call:
    logits, shape, axis, axis_index = draw_tensor_and_axis(d, "if")
    classes = [*range(shape[axis_index] or 1), *[-1, shape[axis_index]] * d.draw_error()]
    label_shape = d.perturb_shape(replace_item(shape, axis_index))
    labels = d.draw_tensor(label_shape, d.choice("int32", "int8"), values=classes[:100])
    options = d.draw_options(label_smoothing=[0.25, 1.5 if d.draw_error() else 0.5])
    return make_call(op, logits, labels, axis=axis, **options)


def _draw_hard_cross_entropy(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    logits, axis = s.draw_tensor(axes, s.draw_dtype()), s.draw_axis(axes, long_axis)
    label_axes, smoothing = [*axes[:axis], *axes[axis + 1 :]], s.choice([0, 0.125])
    labels = s.draw_tensor(label_axes, "int32", (0, axes[axis].size - 1), masked=False)
    array, label_array = logits.to_array(), labels.to_array()

    def compute_loss(position: Shape) -> Exact | None:
        index = axes[axis].indices[label_array[position]]
        selected = (*position[:axis], int(index), *position[axis:])
        if array[selected] is None:
            return None
        terms = collect_terms(array, axes, selected, (axis,))
        mean = exact.compute_mean(terms).value
        target, uniform = (
            exact.compute_log_softmax(v, terms).value for v in (array[selected], mean)
        )
        loss = -(1 - Decimal(smoothing)) * target - Decimal(smoothing) * uniform
        return Exact(loss, max(loss, 1))

    call = make_call(op, logits, labels, axis=axis, label_smoothing=smoothing)
    return call, lambda: build_result(get_float_dtype(logits.dtype), label_axes, compute_loss)


def _draw_padded_cross_entropy(d: Draw, op: str) -> Call:
    step_count, class_count = Length(), d.choice(2, Length(2, left_step=0))
    labels = Batched((step_count,), "int32", (0, 1))
    options = d.draw_options(label_smoothing=[0.25])
    return make_call(op, Batched((step_count, class_count)), labels, **options)


declare(
    "cross_entropy",
    _draw_cross_entropy,
    hard_data=_draw_hard_cross_entropy,
    error_scale=4,
    padding=_draw_padded_cross_entropy,
)
add_examples(
    "Values",
    (make_call("cross_entropy", t([[0.0, 200.0]] * 2), t([0, None], "int32")), t([200.0, None])),
    (
        make_call("cross_entropy", t([0.0, None, 200.0]), t(2, "int32"), label_smoothing=0.25),
        t(25.0),
    ),
    (make_call("cross_entropy", t([0.0, -math.inf]), t(0, "int32")), t(0.0)),
    (make_call("cross_entropy", t([0.0, 1.0]), t(-1, "int32")), Raises(("IndexError",))),
)
