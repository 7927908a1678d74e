"""Ops that rearrange, join, split or repeat elements."""

import math
from functools import partial

from ..calls import Call, Tensor, make_call, make_tensor
from ..oracle.arrays import replace_item
from ..sampling.draw import Draw
from .common import draw_padded_operand, draw_single_operand, draw_tensor_and_axis, get_kinds_up_to
from .registry import declare


def _draw_reshape(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    merged = (math.prod(shape[:2]), *shape[2:])
    target = d.choice((math.prod(shape),), d.draw_permutation((*shape, 1)), merged)
    if d.draw_one_in(3):
        target = replace_item(target, d.draw_int(len(target)), -1)
    return make_call(op, x, d.perturb_shape(target), **d.draw_options(copy=[True]))


def _draw_permute_dims(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    return make_call(op, x, d.draw_permutation(range(len(shape)))[d.draw_error() :])


def _draw_axis_pair(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(1)
    if op == "moveaxis" and d.draw_one_in(2):
        return make_call(op, x, *(d.draw_permutation(range(len(shape)))[:2] for _ in range(2)))
    return make_call(op, x, d.draw_axis(len(shape)), d.draw_axis(len(shape)))


def _draw_squeeze(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(1)
    ones = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return make_call(op, x, axis=d.choice(ones, ones, d.draw_axis(len(shape))))


def _draw_expand_dims(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    axis, axes = d.draw_axis(len(shape) + 1), d.draw_permutation(range(len(shape) + 2))[:2]
    return make_call(op, x, axis=d.choice(axis, axes))


def _draw_flip(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    return make_call(op, x, axis=d.draw_axes(len(shape)))


def _draw_unstack(d: Draw, op: str) -> Call:
    x, _, axis, _ = draw_tensor_and_axis(d)
    return make_call(op, x, axis=axis)


def _draw_broadcast(d: Draw, op: str) -> Call:
    shape = d.draw_shape()
    shapes = (d.perturb_shape(d.draw_broadcastable_shape(shape)) for _ in range(2))
    x, y = (d.draw_tensor(each, d.draw_dtype()) for each in shapes)
    return make_call(op, x, shape if op == "broadcast_to" else y)


def _draw_join(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(op == "concat")
    axis, parts = d.draw_axis(len(shape) + (op == "stack")), [x]
    for _ in range(d.choice(0, 1, 1, 2)):
        other = replace_item(shape, axis % len(shape), d.draw_size()) if op == "concat" else shape
        parts.append(d.draw_tensor(d.perturb_shape(other), d.draw_other_dtype(x.dtype)))
    parts = list(d.draw_permutation(parts))
    return make_call(op, parts, axis=None if op == "concat" and d.draw_one_in(8) else axis)


def _draw_split(d: Draw, op: str) -> Call:
    x, shape, axis, axis_index = draw_tensor_and_axis(d)
    first = d.draw_int(shape[axis_index] + 1)
    second = d.draw_int(shape[axis_index] - first + 1)
    third = shape[axis_index] - first - second + d.draw_error()
    return make_call(op, x, [first, second, third], axis=axis)


def _draw_roll(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    axis, shift = d.draw_axes(len(shape)), partial(d.choice, 1, -1, 2, 0, 7)
    paired = isinstance(axis, tuple) and d.draw_one_in(2)
    return make_call(op, x, tuple(shift() for _ in axis) if paired else shift(), axis=axis)  # type: ignore[union-attr]


def _draw_repeat(d: Draw, op: str) -> Call:
    x, shape, axis, axis_index = draw_tensor_and_axis(d)
    times = -1 if d.draw_error() else d.choice(2, 1, 0, 3)
    if op == "tile":
        return make_call(op, x, (*[d.choice(1, 2) for _ in range(d.draw_int(4))], times))
    if op == "repeat" and d.draw_one_in(3):
        counts = d.draw_broadcastable_shape(shape[axis_index : axis_index + 1], keep_rank=True)
        each = d.draw_tensor(counts, "int32", values=(2, 1, 0, times), maskable=d.draw_error())
        return make_call(op, x, each, axis=axis)
    return make_call(op, x, times, axis=None if op == "repeat" and d.draw_one_in(4) else axis)


def _draw_pad(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(1)
    pairs = [(d.draw_int(3), -1 if d.draw_error() else d.draw_int(3)) for _ in shape]
    value = d.draw_scalar(get_kinds_up_to(x.dtype))
    options = d.draw_options(mode=["edge", "reflect", "wrap"]) or d.draw_options(value=[value])
    return make_call(op, x, d.choice(pairs, pairs, pairs[0], 1), **options)


_declare_copy = partial(declare, hard_data=None)
_declare_view = partial(declare, hard_data=None, may_return_view=True)

_declare_view("reshape", _draw_reshape, identities=lambda call, x: [call(x, x.shape, copy=True)])
_declare_view(
    "permute_dims", _draw_permute_dims, padding=lambda d, op: draw_padded_operand(d, op, (0, 2, 1))
)
_declare_view(
    "swapaxes moveaxis", _draw_axis_pair, padding=lambda d, op: draw_padded_operand(d, op, 1, 2)
)
_declare_view(
    "matrix_transpose", partial(draw_single_operand, min_rank=2), padding=draw_padded_operand
)
_declare_view("squeeze", _draw_squeeze)
_declare_view("expand_dims", _draw_expand_dims)
_declare_view("flip", _draw_flip)
_declare_view("unstack", _draw_unstack)
_declare_view("split", _draw_split)
_declare_view("broadcast_to", _draw_broadcast, reuses=lambda call, x, rows: [call(x, rows.shape)])
_declare_view(
    "broadcast_arrays",
    _draw_broadcast,
    is_masked=lambda call, n: bool(call.tensors[n].valid),
    reuses=lambda call, x, rows: [call(x, rows)],
)
_declare_copy("stack", _draw_join, identities=lambda call, x: [call([x])])
_declare_copy("pad", _draw_pad, identities=lambda call, x: [call(x, 0), call(x, 0, mode="edge")])
_declare_copy(
    "concat",
    _draw_join,
    identities=lambda call, x: [
        call([x]),
        call([x], axis=None),
        call([x, Tensor((0, 1), x.dtype, [])]),
    ],
)
_declare_copy(
    "roll",
    _draw_roll,
    identities=lambda call, x: [call(x, 0), call(x, 3, axis=0), call(x, 1, axis=())],
)
_declare_copy(
    "repeat",
    _draw_repeat,
    has_dynamic_shape=lambda call: len(call.tensors) == 2,
    identities=lambda call, x: [call(x, 1, axis=0), call(x, 1), call(x, 2, axis=1)],
    reuses=lambda call, x, rows: [
        call(x, times, axis=0) for times in (rows.shape[0], make_tensor([rows.shape[0]]))
    ],
)
_declare_copy(
    "repeat_dim",
    _draw_repeat,
    identities=lambda call, x: [call(x, 1, axis=1), call(x, 2, axis=1)],
    reuses=lambda call, x, rows: [call(x, rows.shape[0], axis=0)],
)
_declare_copy(
    "tile",
    _draw_repeat,
    identities=lambda call, x: [call(x, times) for times in ((), (1,), (1, 1, 1), (1, 2))],
    reuses=lambda call, x, rows: [call(x, (rows.shape[0], 1))],
)
