"""Slices, gathers and scatters."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..calls import Call, Tensor, make_call, make_tensor
from ..oracle.arrays import Shape, replace_item
from ..oracle.dtypes import HALVES, convert, get_kind
from ..sampling.draw import INFINITE, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import Sampler
from ..sampling.tiling import build_result, make_short_axis
from .common import add_exactly, draw_tensor_and_axis, get_kinds_up_to
from .registry import CallFactory, HardCase, declare


def _draw_key(d: Draw, shape: Shape) -> tuple[Any, Shape]:
    """Return a key for `slice`, and the shape that it selects."""
    parts: list[tuple[Any, Shape]] = []
    for size in shape:
        first, last = (d.choice(None, None, 0, 1, -1, 2, -2, 9, -9) for _ in range(2))
        part = slice(first, last, d.choice(None, None, -1, 2, -2))
        selected = range(size)[part]
        form = d.choice("slice", "slice", "slice", "int", "range")
        if form == "int":
            parts.append((size if d.draw_error() else d.draw_int(size) - d.choice(0, size), ()))
        else:
            parts.append((selected if form == "range" else part, (len(selected),)))
    if d.draw_one_in(3):
        start = d.draw_int(len(shape) + 1)
        stop = start + d.draw_int(len(shape) - start + 1)
        parts[start:stop] = [(..., shape[start:stop])]
    if d.draw_one_in(4):
        parts.insert(d.draw_int(len(parts) + 1), (None, (1,)))
    key = tuple(part for part, _ in parts)
    return key[0] if len(key) == 1 else key, sum((sizes for _, sizes in parts), ())


def _draw_slice(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    key, selected = _draw_key(d, shape)
    if op == "slice":
        return make_call(op, x, key)
    value = d.draw_operand(selected, x.dtype, get_kinds_up_to(x.dtype))
    return make_call(op, x, key, value, **d.draw_options(donate=[True]))


def _draw_index_mode(d: Draw) -> dict[str, Any]:
    return {"mode": "clip"} if d.draw_one_in(4) else {}


def _draw_gather(d: Draw, op: str) -> Call:
    x, shape, axis, axis_index = draw_tensor_and_axis(d)
    mode = {} if op.startswith("take") else _draw_index_mode(d)
    if op in ("gather", "take_along_axis"):
        index_shape = d.draw_broadcastable_shape(shape, keep_rank=True)
        index_shape = d.perturb_shape(replace_item(index_shape, axis_index, d.draw_size()))
    else:
        index_shape = tuple(d.draw_size() for _ in range(d.choice(1, 1, 0, 2)))
    index = d.draw_index(index_shape, shape[axis_index], clipped=bool(mode))
    return make_call(op, x, index, axis=axis, **mode)


def _draw_scatter(d: Draw, op: str) -> Call:
    x, shape, axis, axis_index = draw_tensor_and_axis(d)
    mode, count = _draw_index_mode(d), d.draw_size()
    d.small_integers_only = get_kind(x.dtype) != "i"
    index_shape: Shape = (count,)
    if op == "scatter":
        index_shape = d.draw_broadcastable_shape(shape, keep_rank=True)
        index_shape = replace_item(index_shape, axis_index, count)
    index = d.draw_index(index_shape, shape[axis_index], clipped=bool(mode))
    value_shape = replace_item(shape, axis_index, count)
    values = d.draw_operand(value_shape, x.dtype, get_kinds_up_to(x.dtype), INFINITE)
    reduce = "sum" if d.draw_error() else d.choice("add", "add", "set", "set", "mul", "min", "max")
    options = mode | d.draw_options(donate=[True])
    return make_call(op, x, index, values, axis=axis, reduce=reduce, **options)


def _draw_one_hot(d: Draw, op: str) -> Call:
    classes = d.draw_size() or 1
    index = d.draw_index(d.draw_shape(0, 2), classes)
    return make_call(op, index, classes, **d.draw_options(dtype=[d.draw_dtype()]))


def _draw_hard_scatter(s: Sampler, op: str) -> HardCase:
    axes, axis = s.draw_axes()
    dtype = s.draw_dtype()
    palette = s.draw_palette(dtype)
    target_axes = (*axes[:axis], make_short_axis(s.choice([1, 3])), *axes[axis + 1 :])
    x = s.draw_tensor(target_axes, dtype, palette, masked=s.random() < 0.5)
    index_axes = axes if op == "scatter" else axes[axis : axis + 1]
    index = s.draw_tensor(index_axes, "int32", range(target_axes[axis].size), masked=False)
    values = s.draw_tensor(axes, dtype, palette)
    if dtype in HALVES and s.random() < 0.5:
        values = s.draw_tensor(axes, "int32", (70_001, -70_000, 2049, -2048))

    target, targets, updates = x.to_array(), index.to_array(), values.to_array()

    def add_updates(position: Shape) -> Any:
        terms = [(target[position], 1)]
        for i, count in enumerate(axes[axis].counts):
            source = replace_item(position, axis, i)
            if targets[source if op == "scatter" else (i,)] == position[axis]:
                terms.append((updates[source], count))
        terms = [term for term in terms if term[0] is not None]
        return add_exactly(terms, dtype) if terms else None

    call = make_call(op, x, index, values, axis=axis)
    return call, lambda: build_result(dtype, target_axes, add_updates)


def _draw_padded_take(d: Draw, op: str) -> Call:
    indices = Batched((Length(),), "int32", (0, 1, 2, -1))
    return make_call(op, d.draw_tensor((3, 2), "float32"), indices, axis=0)


def _draw_padded_gather(d: Draw, op: str) -> Call:
    rows = Length()
    return make_call(op, Batched((rows, 3)), Batched((rows, 2), "int32", (0, 1, 2, -1)), axis=2)


def _draw_padded_one_hot(d: Draw, op: str) -> Call:
    return make_call(op, Batched((Length(),), "int32", (0, 1, 2)), 3)


def _make_zeros(shape: Shape, dtype: str = "int32") -> Tensor:
    return Tensor(shape, dtype, [convert(0, dtype)] * min(math.prod(shape), 3))


def _declare_scatter(op: str, index_rank: int) -> None:
    def list_identities(call: CallFactory, x: Tensor) -> Iterator[Call]:
        for size, reduce in ((0, "add"), (0, "set"), (1, "set")):
            yield call(x, _make_zeros((3, size)[-index_rank:]), x, axis=1, reduce=reduce)

    def list_reuses(call: CallFactory, x: Tensor, rows: Tensor) -> Iterator[Call]:
        yield call(_make_zeros(x.shape, x.dtype), _make_zeros(rows.shape[:index_rank]), x, axis=0)

    fields = {"error_scale": 4, "identities": list_identities, "reuses": list_reuses}
    _declare_selection(op, _draw_scatter, hard_data=_draw_hard_scatter, rule="Duplicates", **fields)


_declare_selection = partial(declare, hard_data=None, is_selection=True, rule="Indices")
_declare_gather = partial(
    _declare_selection,
    padding=_draw_padded_gather,
    identities=lambda call, x: [call(x, _make_zeros((3, 1)), axis=1)],
    reuses=lambda call, x, rows: [call(x, _make_zeros(rows.shape), axis=0)],
)
_declare_take = partial(
    _declare_selection,
    padding=_draw_padded_take,
    identities=lambda call, x: [call(x, i, axis=0) for i in ([0, 1, 2], [1], make_tensor(1))],
    reuses=lambda call, x, rows: [call(x, _make_zeros(rows.shape[:1]), axis=0)],
)

_declare_selection("slice", _draw_slice, rule="Slices", may_return_view=True)
_declare_selection(
    "slice_assign",
    _draw_slice,
    rule="Slices",
    identities=lambda call, x: [call(x, ..., x), call(x, slice(0, 0), False)],
    reuses=lambda call, x, rows: [call(rows, ..., x)],
)
_declare_gather("gather", _draw_gather)
_declare_gather("take_along_axis", _draw_gather, alias_of="gather")
_declare_take("index_select", _draw_gather)
_declare_take("take", _draw_gather, alias_of="index_select")
_declare_scatter("scatter", index_rank=2)
_declare_scatter("select_assign", index_rank=1)
declare(
    "one_hot",
    _draw_one_hot,
    hard_data=None,
    rule="Indices",
    has_gradient=False,
    padding=_draw_padded_one_hot,
)
