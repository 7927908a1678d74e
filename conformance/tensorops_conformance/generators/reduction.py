"""Reductions, cumulative ops and `diff`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..calls import Call, Tensor, make_call
from ..oracle import exact
from ..oracle.arrays import Shape, iterate_positions, replace_item
from ..oracle.dtypes import (
    get_accumulator_dtype,
    get_float_dtype,
    get_index_dtype,
    get_kind,
    get_limits,
    get_real_dtype,
)
from ..oracle.exact import Exact, Terms
from ..sampling.draw import EXTREME, INFINITE, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import PERIOD, Sampler
from ..sampling.tiling import TiledResult, TiledTensor, build_result, get_periods
from .common import (
    add_exactly,
    collect_terms,
    draw_hard_short_lines,
    draw_padded_lines,
    draw_tensor_and_axis,
    index_probes,
    map_lines,
    use_oracle,
)
from .registry import DECLARATIONS, CallFactory, HardCase, declare


def _draw_reduction(d: Draw, op: str) -> Call:
    ordered = any(word in op for word in ("max", "min", "median", "quantile", "logsumexp"))
    special_value_level = INFINITE if DECLARATIONS[op].error_scale else EXTREME
    d.small_integers_only = special_value_level == INFINITE and op not in ("sum", "prod")
    kinds = "bif" if ordered else "bifc"
    x, shape = d.draw_main_operand(op.endswith("indices"), kinds, special_value_level)
    if op.endswith("indices") or (op.startswith("arg") and shape and not d.draw_one_in(4)):
        axis: Any = d.draw_axis(len(shape))
    else:
        axis = None if op.startswith("arg") else d.draw_axes(len(shape))
    options = d.draw_options(keepdims=[True])
    if op in ("sum", "prod") and d.draw_one_in(4):
        dtypes = [name for name in d.style.dtypes if get_kind(name) == get_kind(x.dtype) != "b"]
        options["dtype"] = d.choice(*dtypes or ["int32"])
    if op in ("var", "std"):
        options |= d.draw_options(correction=[1, 1, 0.5, 3])
    if op == "vector_norm":
        options |= d.draw_options(ord=[1, math.inf, 3, 0, -math.inf, -1, 0.5])
    if op != "count" and d.draw_one_in(5):
        options["skip_masked"] = False
    levels = [1.5 if d.draw_error() else d.choice(0.25, 0.5, 0, 1, 0.875, [0.75, 0.25])]
    return make_call(op, x, *levels[: op == "quantile"], axis=axis, **options)


def _draw_cumulative(d: Draw, op: str) -> Call:
    x, shape, axis, _ = draw_tensor_and_axis(d)
    omits_axis = d.draw_one_in(2) if len(shape) == 1 else d.draw_error()
    options = d.draw_options(include_initial=[True])
    return make_call(op, x, axis=None if omits_axis else axis, **options)


def _draw_diff(d: Draw, op: str) -> Call:
    x, shape, axis, axis_index = draw_tensor_and_axis(d, "ifc")
    shapes = (replace_item(shape, axis_index, d.draw_size()) for _ in range(2))
    prepend, append = ([d.draw_tensor(each, x.dtype)] for each in shapes)
    return make_call(
        op, x, axis=axis, **d.draw_options(n=[2, 0, 3], prepend=prepend, append=append)
    )


def _draw_reduced_axes(s: Sampler, x: TiledTensor, long_axis: int) -> tuple[Any, Shape]:
    """Return an `axis` argument, and the axes that it names."""
    every, one = tuple(range(len(x.axes))), s.draw_axis(x.axes, long_axis)
    return s.choice([(one, (one,))] * 6 + [(None, every), (every[:2], every[:2])])


def _reduce_terms(
    x: TiledTensor, reduced: Shape, dtype: str, function: Callable[[Terms], Any], empty: Any = None
) -> TiledResult:
    array, kept = x.to_array(), [n for n in range(len(x.axes)) if n not in reduced]

    def reduce_group(position: Shape) -> Any:
        full = tuple(position[kept.index(n)] if n in kept else 0 for n in range(len(x.axes)))
        terms = collect_terms(array, x.axes, full, reduced)
        return function(terms) if terms else empty

    return build_result(dtype, [x.axes[n] for n in kept], reduce_group)


def _draw_hard_statistic(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    is_ordered = op in ("logsumexp", "median", "quantile")
    step = (1, 100) if op == "quantile" and s.size > PERIOD else ()
    x = s.draw_tensor(axes, s.draw_dtype("if" if is_ordered else "ifc"), step)
    axis, reduced = _draw_reduced_axes(s, x, long_axis)
    options: dict[str, Any] = {}
    if op in ("var", "std"):
        options["correction"] = s.choice([0, 0, 1])
    if op == "vector_norm":
        options["ord"] = s.choice([2, 2, 2, 1, 3, math.inf, -2, 0.5])
    if op == "quantile":
        # Between two distinct values, where an error in the index shows.
        terms = sorted(collect_terms(x.to_array(), axes, (0,) * len(axes), reduced))
        smaller = exact.count_terms([term for term in terms if term[0] < terms[-1][0]])
        options["q"] = (smaller - 0.7) / (exact.count_terms(terms) - 1) if smaller else 0.999
    function = partial(getattr(exact, f"compute_{op.replace('median', 'quantile')}"), **options)
    dtype = get_float_dtype(x.dtype) if op == "mean" else get_real_dtype(get_float_dtype(x.dtype))
    call = make_call(op, x, axis=axis, **options)
    return call, lambda: _reduce_terms(x, reduced, dtype, function)


def _draw_hard_total(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    x = s.draw_tensor(axes, s.draw_dtype("ifc" if op == "sum" else "if"))
    axis, reduced = _draw_reduced_axes(s, x, long_axis)

    def compute() -> TiledResult:
        reduce = partial(_reduce_terms, x, reduced)
        if op == "sum":
            dtype = get_accumulator_dtype(x.dtype)
            return reduce(dtype, partial(add_exactly, dtype=dtype, wraps=False))
        if op in ("max", "min"):
            return reduce(x.dtype, lambda terms: Exact((max if op == "max" else min)(terms)[0]))
        if op in ("any", "all"):
            return reduce("bool", lambda terms: Exact(True))
        empty = {"count": Exact(0), "count_nonzero": None}[op]
        return reduce(get_index_dtype(), lambda terms: Exact(exact.count_terms(terms)), empty)

    return make_call(op, x, axis=axis), compute


def _draw_hard_arg_reduction(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    x, axis = s.draw_tensor(axes, s.draw_dtype()), s.draw_axis(axes, long_axis)
    call, compute_distinct = use_oracle(make_call(op, x, axis=axis), axes[:axis] + axes[axis + 1 :])

    def locate(result: TiledResult) -> TiledResult:
        # Distinct slices first occur in their own order, so ties resolve as among those.
        first = [i and Exact(np.argmax(axes[axis].indices == i.value)) for i in result.data]
        return replace(result, data=first)

    def compute() -> Any:
        result = compute_distinct()
        if isinstance(result, dict):
            return {**result, "indices": locate(result["indices"])}
        return locate(result)

    return call, compute


def _draw_hard_cumulative_sum(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    x, axis = s.draw_tensor(axes, s.draw_dtype()), s.draw_axis(axes, long_axis)
    along = axes[axis]

    def compute() -> TiledResult:
        # The running sum is extreme at the first or last occurrence of a slice, so check those.
        occurrences = [np.flatnonzero(along.indices == index) for index in range(along.period)]
        probes = sorted({int(at[n]) for at in occurrences for n in (0, len(at) // 2, -1)})
        array, dtype = x.to_array(), get_accumulator_dtype(x.dtype)
        counts = [[int(np.searchsorted(at, p, "right")) for at in occurrences] for p in probes]

        def add_prefix(position: Shape) -> Any:
            if position[axis] == len(probes):
                return ...
            line = array.get_line(position, axis)
            if line[along.indices[probes[position[axis]]]] is None:
                return None
            terms = zip(line, counts[position[axis]], strict=True)
            return add_exactly([term for term in terms if term[0] is not None], dtype, wraps=False)

        probe_indices = index_probes(probes, along.size)
        shape = replace_item(get_periods(axes), axis, len(probes) + 1)
        indices = [probe_indices if n == axis else each.indices for n, each in enumerate(axes)]
        return TiledResult(dtype, shape, list(map(add_prefix, iterate_positions(shape))), indices)

    return make_call(op, x, axis=axis), compute


def _draw_hard_gradient(s: Sampler, op: str) -> HardCase:
    axes, long_axis = s.draw_axes()
    x, axis = s.draw_tensor(axes, s.draw_dtype("f")), s.draw_axis(axes, long_axis)

    def differentiate(value: float, terms: Terms, position: Shape) -> Any:
        fits = abs(getattr(exact, f"compute_{op}")(terms).value) < get_limits(x.dtype)[1]
        return getattr(exact, f"differentiate_{op}")(value, terms) if fits else ...

    return make_call(op, x, axis=axis), lambda: map_lines(x, axis, differentiate, Exact(0))


def _draw_padded_reduction(d: Draw, op: str) -> Call:
    options = d.draw_options(keepdims=[True])
    if op in ("var", "std"):
        options |= d.draw_options(correction=[1])
    if op == "vector_norm":
        options |= d.draw_options(ord=[1, 3, math.inf, -math.inf])
    if op == "quantile":
        options["q"] = d.choice(0.25, 0.875)
    # Too few elements give a masked-out result in a batch, but an identity or NaN alone.
    minimum = 0 if op == "count" else 1 + options.get("correction", 0)
    if d.draw_one_in(3):
        return make_call(op, Batched((Length(minimum), 2, Length(1))), axis=(1, 3), **options)
    # `count` is plain, so it has no mask for the padding of an axis that it keeps.
    rows = 2 if op == "count" else d.choice(2, Length())
    axes = d.draw_permutation([length := Length(minimum), rows])
    return make_call(op, Batched(axes), axis=1 + axes.index(length), **options)


def _draw_padded_arg_reduction(d: Draw, op: str) -> Call:
    return draw_padded_lines(d, op, Length(1, left_step=0))  # Indices count left padding.


def _draw_padded_scan(d: Draw, op: str) -> Call:
    return draw_padded_lines(d, op, Length(), **(d.draw_options(n=[2]) if op == "diff" else {}))


def _list_identities(call: CallFactory, x: Tensor) -> list[Call]:
    return [call(x, axis=()), call(x, axis=1, keepdims=True), call(x, axis=1)]


_declare_reduction = partial(
    declare, draw=_draw_reduction, is_reduction=True, padding=_draw_padded_reduction
)
_declare_total = partial(
    _declare_reduction, hard_data=_draw_hard_total, identities=_list_identities
)
_declare_statistic = partial(_declare_reduction, hard_data=_draw_hard_statistic, error_scale=4)
_declare_arg = partial(
    _declare_reduction,
    hard_data=_draw_hard_arg_reduction,
    padding=_draw_padded_arg_reduction,
    rule="NaN and ties",
)
_declare_scan = partial(
    declare, error_scale=4, padding=_draw_padded_scan, identities=lambda call, x: [call(x, axis=1)]
)

_declare_total("sum", error_scale=4)
_declare_total("prod", error_scale=4, hard_data=draw_hard_short_lines)
_declare_total("max min", is_selection=True, rule="NaN and ties")
_declare_total("all any count_nonzero", has_gradient=False)
_declare_total("count", has_gradient=False, is_masked=lambda call, field: False)
_declare_statistic("mean logsumexp", hard_gradient=_draw_hard_gradient, identities=_list_identities)
_declare_statistic("var std vector_norm", hard_gradient=_draw_hard_gradient)
_declare_statistic("median", is_selection=True, identities=_list_identities)
_declare_statistic("quantile", is_selection=True, identities=lambda call, x: [call(x, 0, axis=1)])
_declare_arg("argmax argmin", has_gradient=False)
_declare_arg(
    "max_with_indices min_with_indices",
    is_selection=True,
    identities=lambda call, x: [call(x, axis=1)],
)
_declare_scan("cumulative_sum", _draw_cumulative, hard_data=_draw_hard_cumulative_sum)
_declare_scan("cumulative_prod", _draw_cumulative, hard_data=draw_hard_short_lines)
_declare_scan(
    "diff", _draw_diff, hard_data=draw_hard_short_lines, identities=lambda call, x: [call(x, n=0)]
)
