"""Sorting, searching and unique values."""

from functools import partial

from ..calls import Call, Tensor, make_call, make_tensor
from ..oracle.scalars import get_sort_key
from ..sampling.draw import EXTREME, Draw
from ..sampling.ragged import Batched, Length
from .common import (
    draw_hard_short_lines,
    draw_padded_lines,
    draw_single_operand,
    draw_tensor_and_axis,
)
from .elementwise import draw_hard_comparison
from .registry import declare


def _draw_sort(d: Draw, op: str) -> Call:
    x, shape, axis, axis_index = draw_tensor_and_axis(d, "bif", EXTREME)
    if op == "top_k":
        size = shape[axis_index]
        return make_call(op, x, size + 1 if d.draw_error() else d.draw_int(size + 1), axis=axis)
    return make_call(op, x, axis=axis, **d.draw_options(descending=[True]))


def _draw_search(d: Draw, op: str) -> Call:
    kinds = "bif" if op == "searchsorted" else "bifc"
    x, _ = d.draw_main_operand(0, kinds)
    size = d.draw_size()
    dtype = d.draw_other_dtype(x.dtype, kinds)
    candidates = d.draw_tensor((size,), dtype, maskable=op == "isin" or d.draw_error())
    if op == "isin":
        return make_call(op, x, candidates, **d.draw_options(invert=[True]))
    options = d.draw_options(side=["right"])
    if candidates.valid is None:
        data = candidates.to_array().data
        sorter = sorted(range(size), key=lambda i: get_sort_key(data[i]))
        if d.draw_one_in(4):
            options["sorter"] = Tensor((size,), "int32", sorter)
        else:
            candidates = Tensor((size,), candidates.dtype, [data[i] for i in sorter])
    return make_call(op, candidates, x, **options)


def _draw_padded_sort(d: Draw, op: str) -> Call:
    return draw_padded_lines(d, op, Length(), **d.draw_options(descending=[True]))


def _draw_padded_top_k(d: Draw, op: str) -> Call:
    k = d.choice(1, 2)
    return draw_padded_lines(d, op, Length(k, left_step=0), k)  # Indices count left padding.


def _draw_padded_search(d: Draw, op: str) -> Call:
    x, candidates = Batched((Length(), 2), "int32"), make_tensor([-1, 0, 2, 5])
    return make_call(op, *((x, candidates) if op == "isin" else (candidates, x)))


_declare_sort = partial(
    declare, draw=_draw_sort, hard_data=draw_hard_short_lines, rule="NaN and ties"
)
_declare_search = partial(
    declare, hard_data=draw_hard_comparison, padding=_draw_padded_search, has_gradient=False
)
_declare_dynamic = partial(
    declare,
    draw=draw_single_operand,
    hard_data=None,
    has_dynamic_shape=lambda call: True,
    is_masked=lambda call, field: call.masked and field == "inverse_indices",
)

_declare_sort(
    "sort",
    padding=_draw_padded_sort,
    is_selection=True,
    identities=lambda call, x: [call(x, axis=1)],
)
_declare_sort(
    "top_k", padding=_draw_padded_top_k, is_selection=True, identities=lambda call, x: [call(x, 1)]
)
_declare_sort("argsort", has_gradient=False, is_masked=lambda call, field: False)
_declare_search("searchsorted", _draw_search, rule="NaN and ties")
_declare_search("isin", _draw_search)
_declare_dynamic("nonzero", draw=partial(draw_single_operand, min_rank=1), has_gradient=False)
_declare_dynamic("unique_values unique_inverse", identities=lambda call, x: [call(x)])
_declare_dynamic("unique_all unique_counts")
