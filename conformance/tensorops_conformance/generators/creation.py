"""Creation and conversion, and the ops that only `checks/scripts` test."""

from fractions import Fraction
from functools import partial

from ..calls import Call, make_call
from ..oracle import exact
from ..oracle.arrays import nest_values
from ..oracle.dtypes import get_kind
from ..sampling.draw import EXTREME, ORDINARY, Draw
from ..sampling.sampler import Sampler
from ..sampling.tiling import TiledResult
from .common import (
    add_exactly,
    draw_elementwise_axes,
    draw_padded_operand,
    draw_single_operand,
    get_kinds_up_to,
    index_probes,
    use_oracle,
)
from .registry import HardCase, declare


def _draw_asarray(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(special_value_level=EXTREME)
    if d.style.masked or d.style.smooth or d.style.size or d.draw_one_in(2):
        return make_call(op, x, **d.draw_options(dtype=[d.draw_dtype()], copy=[True]))
    kinds = d.choice("b", "i", "f", "bi", "if", "fc")
    values = [d.draw_scalar(kinds, d.choice(ORDINARY, EXTREME)) for _ in x.to_array().data]
    dtype = d.draw_dtype("c" if "c" in kinds else "bifc")
    return make_call(op, nest_values(values, shape), **d.draw_options(dtype=[dtype]))


def _draw_astype(d: Draw, op: str) -> Call:
    x, _ = d.draw_main_operand(special_value_level=EXTREME)
    return make_call(op, x, d.draw_dtype(), **d.draw_options(copy=[False]))


def _draw_constant(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    first = x
    if not op.endswith("_like"):
        first = (-1,) if d.draw_error() else d.choice(shape, d.draw_size())
    value = [d.draw_scalar(get_kinds_up_to(x.dtype))] if op.startswith("full") else []
    dtype = x.dtype if value else d.draw_dtype()
    return make_call(op, first, *value, **d.draw_options(dtype=[dtype]))


def _draw_arange(d: Draw, op: str) -> Call:
    kinds = d.choice("i", "if")
    bounds = [d.draw_scalar(kinds, ORDINARY) for _ in range(d.choice(1, 2, 3, 3))]
    dtype = d.choice("float32", "float32", d.style.dtypes[0])
    return make_call(op, *bounds, **d.draw_options(dtype=[dtype]))


def _draw_linspace(d: Draw, op: str) -> Call:
    ends = d.draw_scalar("if", ORDINARY), d.draw_scalar("if", ORDINARY)
    floats = [name for name in d.style.dtypes if get_kind(name) in "fc"]
    count = -1 if d.draw_error() else d.draw_size()
    return make_call(op, *ends, count, **d.draw_options(dtype=floats, endpoint=[False]))


def _draw_eye(d: Draw, op: str) -> Call:
    sizes = [d.draw_size() for _ in range(d.choice(1, 2))]
    return make_call(op, *sizes, **d.draw_options(k=[1, -1, 2, -7], dtype=[d.draw_dtype()]))


def _draw_triangle(d: Draw, op: str) -> Call:
    x, _ = d.draw_main_operand(0 if d.draw_error() else 2)
    return make_call(op, x, **d.draw_options(k=[1, -1, 7, -7]))


def _draw_meshgrid(d: Draw, op: str) -> Call:
    dtype = d.draw_dtype()
    vectors = [d.draw_tensor((d.draw_size(),), dtype) for _ in range(d.choice(1, 2, 2, 3))]
    return make_call(op, *vectors, **d.draw_options(indexing=["ij"]))


def _draw_hard_astype(s: Sampler, op: str) -> HardCase:
    x = s.draw_tensor(draw_elementwise_axes(s), s.draw_dtype())
    # Narrowing one float to another may give a subnormal number, and leaves nothing else to check.
    dtype = s.draw_dtype("i" if get_kind(x.dtype) == "f" else "if")
    return use_oracle(make_call(op, x, dtype), x.axes)


def _draw_hard_range(s: Sampler, op: str) -> HardCase:
    dtype, count = s.draw_dtype("f" if op == "linspace" else "if"), min(s.size, 140_000)
    start, stop = (s.choice(s.draw_palette(dtype)) for _ in range(2))
    if op == "linspace":
        step = (Fraction(stop) - Fraction(start)) / (count - 1)
        call = make_call(op, start, stop, count, dtype=dtype)
    elif get_kind(dtype) == "i":
        count, step = min(count, 100), Fraction(-1 if start > 100 else 1)
        call = make_call(op, start, start + int(step) * count, int(step), dtype=dtype)
    else:
        start, step = s.choice([0.3, -1234.567]), Fraction(0.1)
        call = make_call(op, start, start + 0.1 * (count - 0.5), 0.1, dtype=dtype)
    probes = sorted({0, 1, count // 3, count // 2, count - 2, count - 1})
    values = [add_exactly([(start, 1), (step, index)], dtype) for index in probes]
    if op == "linspace":  # Each value is a weighted mean of the two ends.
        terms = ([(start, count - 1 - index), (stop, index)] for index in probes)
        values = list(map(exact.compute_mean, terms))
    indices = [index_probes(probes, count)]
    return call, lambda: TiledResult(dtype, (len(probes) + 1,), [*values, ...], indices)


_declare_exact = partial(declare, hard_data=None)
_declare_view = partial(declare, hard_data=None, may_return_view=True)
_declare_like = partial(_declare_exact, draw=_draw_constant, padding=draw_padded_operand)
_declare_triangle = partial(_declare_exact, draw=_draw_triangle, is_selection=True)
_declare_factory = partial(declare, takes_tensor=False, has_gradient=False)

_declare_factory("zeros ones empty full", _draw_constant, hard_data=None)
_declare_factory("eye", _draw_eye, hard_data=None)
_declare_factory("arange", _draw_arange, hard_data=_draw_hard_range, error_scale=1)
_declare_factory("linspace", _draw_linspace, hard_data=_draw_hard_range, error_scale=4)
_declare_like("zeros_like", identities=lambda call, x: [call(x)])
_declare_like("ones_like")
_declare_like("full_like", padding=lambda d, op: draw_padded_operand(d, op, 2.5))
_declare_exact("empty_like", _draw_constant, has_gradient=False)
_declare_triangle("tril", identities=lambda call, x: [call(x, k=5)])
_declare_triangle("triu", identities=lambda call, x: [call(x, k=-5)])
_declare_view("meshgrid", _draw_meshgrid, is_masked=lambda call, n: bool(call.tensors[n].valid))
_declare_view("stop_gradient", draw_single_operand, padding=draw_padded_operand)
_declare_view("asarray", _draw_asarray, identities=lambda call, x: [call(x, copy=True)])
_declare_view(
    "astype",
    _draw_astype,
    hard_data=_draw_hard_astype,
    rule="Integers",
    padding=lambda d, op: draw_padded_operand(d, op, d.choice("float32", "int32")),
    identities=lambda call, x: [call(x, x.dtype)],
)

_declare_view("from_dlpack to_numpy to_device synchronize require", None)
_declare_exact("dtype_name device_of is_cheap_to_read result_type can_cast finfo iinfo", None)
_declare_exact("jit grad value_and_grad vmap", None)
_declare_exact("scan cond while_loop", None)
_declare_exact("broadcast_shapes isdtype supports", None, takes_tensor=False)
