"""Arithmetic, elementwise functions, comparisons and elementwise selection."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..calls import Call, Tensor, make_call, make_tensor
from ..oracle import FUNCTIONS
from ..oracle.dtypes import HALVES, get_kind, get_limits
from ..oracle.elementwise import COMPARISONS, ELEMENTWISE_OPS
from ..sampling.draw import EXTREME, INFINITE, Draw, get_special_values
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import Sampler
from ..sampling.tiling import TiledTensor, make_short_axis
from .common import draw_elementwise_axes, use_oracle
from .registry import DECLARATIONS, HardCase, declare

_MIXED_HALVES = (0.125, 0.003, 2048, -2048, 256, -256, 60_000)
"""Whatever the operator, one of these gives a result that fits, or that shows a rounded operand."""


_SCALARS_BESIDE_HALVES = (131072.0, 70_000, 2049, 257, 0.1, 1e-8, -1e10, 1.0003)


def _draw_elementwise(d: Draw, op: str, kinds: str, arity: int) -> Call:
    # The integer quotient of very large floats depends on rounding.
    x, shape = d.draw_main_operand(0, kinds, INFINITE if op == "floor_divide" else EXTREME)
    if arity == 1:
        return make_call(op, x)
    pair = [x, d.draw_operand(shape, x.dtype, kinds)]
    if d.draw_one_in(3):
        pair.reverse()
    donates = op in ("add", "subtract", "multiply", "divide", "pow") and d.draw_one_in(4)
    return make_call(op, *pair, **({"donate": True} if donates and pair[0] is x else {}))


def _draw_where(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(special_value_level=EXTREME)
    condition = d.draw_tensor(d.draw_broadcastable_shape(shape), d.draw_dtype("b"))
    branches = d.draw_permutation([x, d.draw_operand(shape, x.dtype, "bifc")])
    return make_call(op, condition, *branches)


def _draw_clamp(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand(0, "if", EXTREME)
    keys = (key for key in ("min", "max") if not d.draw_one_in(4))
    bounds = {key: d.draw_operand(shape, x.dtype, "bif") for key in keys}
    return make_call(op, x, **bounds, **(d.draw_options(donate=[True]) if op == "clamp" else {}))


def _draw_nan_to_num(d: Draw, op: str) -> Call:
    x, _ = d.draw_main_operand()
    return make_call(op, x, **d.draw_options(nan=[2.0], posinf=[3.0], neginf=[-4.0]))


def _draw_hard_operand(s: Sampler, x: TiledTensor, kinds: str) -> Any:
    """Return a tensor or a Python scalar to combine with `x`."""
    form = s.choice(["tensor", "tensor", "integers", "scalar", "nearby"])
    if x.dtype in HALVES and form == "scalar":
        return s.choice(_SCALARS_BESIDE_HALVES)
    if form == "scalar":
        return s.choice(s.draw_palette(x.dtype))
    if form == "integers" and get_kind(x.dtype) == "f" and "i" in kinds:
        return s.draw_tensor(x.axes, "int32", (2049, 70_000, 257, -3, 2**24 + 1), masked=False)
    return s.draw_tensor(x.axes, x.dtype, x.data if form == "nearby" else (), masked=False)


def _draw_hard_elementwise(s: Sampler, op: str, kinds: str, arity: int) -> HardCase:
    # Complex arithmetic whose steps overflow is unspecified.
    kinds = kinds if op in ("abs", "sign", "add", "subtract") else kinds.replace("c", "")
    halves = [name for name in HALVES if name in s.dtypes and "f" in kinds]
    dtype = s.choice([s.draw_dtype(kinds), s.draw_dtype(kinds), *halves[:arity]])
    is_mixed = dtype in HALVES and arity == 2 and s.random() < 0.5
    x = s.draw_tensor(draw_elementwise_axes(s), dtype, _MIXED_HALVES if is_mixed else ())
    operands = [x, *(_draw_hard_operand(s, x, kinds) for _ in range(arity - 1))]
    s.shuffle(operands)
    return use_oracle(make_call(op, *operands), x.axes)


def _draw_hard_clamp(s: Sampler, op: str) -> HardCase:
    x = s.draw_tensor(draw_elementwise_axes(s), s.draw_dtype())
    keys = s.sample(["min", "max"], s.randint(1, 2))
    bounds = {key: _draw_hard_operand(s, x, "if") for key in keys}
    if get_kind(x.dtype) == "i" and s.random() < 0.5:
        low, high = get_limits(x.dtype)
        bounds |= s.choice([{"min": low - 5}, {"max": high + 5}, {"max": 2**70}])
    return use_oracle(make_call(op, x, **bounds), x.axes)


def _draw_hard_where(s: Sampler, op: str) -> HardCase:
    x = s.draw_tensor(draw_elementwise_axes(s), s.draw_dtype())
    condition = s.draw_tensor(x.axes, "bool", (True, False), masked=False)
    return use_oracle(make_call(op, condition, x, _draw_hard_operand(s, x, "if")), x.axes)


def draw_hard_comparison(s: Sampler, op: str) -> HardCase:
    """Compare integers with the floats to which they round, or a half with a Python float."""
    integer_dtype, float_dtype = s.draw_dtype("i"), s.draw_dtype("f")
    integers = s.draw_palette(integer_dtype)
    if float_dtype in HALVES and s.random() < 0.5:
        integer_dtype, integers = "int32", (2048, 2049, 2051, 257, 70_000)
    floats = [*map(float, integers), integers[0] + 0.5]
    sides: list[tuple[str, Sequence[Any]]] = [(integer_dtype, integers), (float_dtype, floats)]
    s.shuffle(sides)
    form = s.choice(["tensor", "tensor", "scalar", "list" if op not in COMPARISONS else "scalar"])
    if float_dtype in HALVES and form == "scalar" and s.random() < 0.5:
        sides = [(float_dtype, [0.1, 2049.0, 1e5])] * 2
    axes = draw_elementwise_axes(s)
    x = s.draw_tensor(axes, *sides[0])
    literal = s.choice(sides[1][1]) if form == "scalar" else list(sides[1][1])
    if op in COMPARISONS:
        other = s.draw_tensor(axes, *sides[1], masked=False) if form == "tensor" else literal
        return use_oracle(make_call(op, *s.sample([x, other], 2)), axes)
    pool_axes = [make_short_axis(s.choice([2, 40]))]
    if op == "isin":
        pool = s.draw_tensor(pool_axes, *sides[1], masked=False)
        return use_oracle(make_call(op, x, pool if form == "tensor" else literal), axes)
    pool = s.draw_tensor(pool_axes, *sides[form == "tensor"], masked=False)
    pool, side = replace(pool, data=sorted(pool.data)), s.choice(["left", "right"])
    if form == "tensor":
        return use_oracle(make_call(op, pool, x, side=side), axes)
    return use_oracle(make_call(op, pool, literal, side=side), [None] * (form == "list"))


def _draw_padded_elementwise(d: Draw, op: str, kinds: str = "f", arity: int = 1) -> Call:
    x = Batched((Length(), 2), d.draw_dtype(kinds))
    other = d.choice(x, x, d.draw_tensor((2,), x.dtype))
    return make_call(op, *d.draw_permutation([x, other][:arity]))


def _draw_padded_where(d: Draw, op: str) -> Call:
    x = Batched((Length(), 2))
    return make_call(op, replace(x, dtype="bool"), x, d.choice(x, 0.5))


def _draw_padded_clamp(d: Draw, op: str) -> Call:
    x = Batched((Length(), 2))
    return make_call(op, x, d.choice(x, 0.5), d.choice(None, 3.0))


def _generate_sweeps(op: str, dtypes: Sequence[str], arity: int) -> Iterator[Call]:
    for dtype in dtypes:
        # The integer quotient of very large floats depends on rounding.
        level = INFINITE if op == "floor_divide" and get_kind(dtype) == "f" else EXTREME
        first = second = get_special_values(dtype, level)
        # A single invalid integer makes the whole call raise.
        if get_kind(dtype) == "i" and op in ("floor_divide", "remainder", "pow"):
            second = tuple(n for n in first if (n >= 0 if op == "pow" else n != 0))
        row, column = Tensor((len(second),), dtype, second), Tensor((len(first), 1), dtype, first)
        yield make_call(op, row) if arity == 1 else make_call(op, column, row)


def _declare_by_arity(op: str, kinds: str, arity: int, **fields: Any) -> None:
    fields.setdefault("hard_data", partial(_draw_hard_elementwise, kinds=kinds, arity=arity))
    draw = partial(_draw_elementwise, kinds=kinds, arity=arity)
    fields.setdefault("padding", partial(_draw_padded_elementwise, kinds=kinds, arity=arity))
    declare(op, draw, sweeps=partial(_generate_sweeps, arity=arity), **fields)


def declare_elementwise(op: str, **fields: Any) -> None:
    """Declare an op whose oracle is an `Elementwise`. `fields` override those derived from it."""
    oracle: Any = FUNCTIONS[op]
    is_float = "f" in oracle.kinds and oracle.returns(oracle.computes_in("float32")) == "float32"
    derived: dict[str, Any] = {"error_scale": None if oracle.exact else 0, "has_gradient": is_float}
    derived["identities"] = lambda call, x: [call(x)]
    if oracle.arity == 2:
        derived["identities"] = lambda call, x: [call(x, other) for other in (0, 1, x)]
        derived["reuses"] = lambda call, x, rows: [call(x, rows), call(rows, x)] * is_float
    _declare_by_arity(op, oracle.kinds, oracle.arity, **(derived | fields))


def _declare_activation(op: str, error_scale: float, **choices: Sequence[Any]) -> None:
    """Declare a unary float op, whose keyword arguments are defaults or among `choices`."""

    def draw(d: Draw, op: str, draw_call: Callable[..., Call] = _draw_elementwise) -> Call:
        return replace(draw_call(d, op, "bif", 1), kwargs=d.draw_options(**choices))

    def draw_hard(s: Sampler, op: str) -> HardCase:
        x = s.draw_tensor(draw_elementwise_axes(s), s.draw_dtype("bif"))
        options = {key: s.choice(values) for key, values in choices.items() if s.random() < 0.5}
        return use_oracle(make_call(op, x, **options), x.axes)

    def generate_sweeps(op: str, dtypes: Sequence[str]) -> Iterator[Call]:
        for call in _generate_sweeps(op, dtypes, 1):
            yield call
            yield replace(call, kwargs={key: values[0] for key, values in choices.items()})

    declare(
        op,
        draw,
        hard_data=draw_hard,
        error_scale=error_scale,
        sweeps=generate_sweeps,
        padding=partial(draw, draw_call=_draw_padded_elementwise),
        identities=lambda call, x: [call(x)],
    )


_declare_activation("gelu", 1, approximate=[True])
_declare_activation("softplus", 0, beta=[2.0, 0.5, -1.0], threshold=[1e6, 0.28125])
_declare_activation("leaky_relu", 0, negative_slope=[0.25, 2.0, -0.5])
_declare_activation("elu", 0, alpha=[0.5, -2.0])
declare_elementwise("logaddexp", error_scale=1)
declare_elementwise("remainder", error_scale=1)
declare_elementwise("abs", is_selection=True)
declare_elementwise("relu", is_selection=True, thresholds=())
declare_elementwise("maximum", is_selection=True, thresholds=(0,), rule="NaN and ties")
declare_elementwise("minimum", is_selection=True, thresholds=(1.0,), rule="NaN and ties")
for _op in [op for op in ELEMENTWISE_OPS if op not in DECLARATIONS]:
    declare_elementwise(_op)
for _op, _oracle in COMPARISONS.items():
    _declare_by_arity(_op, _oracle.kinds, 2, hard_data=draw_hard_comparison, has_gradient=False)
_declare_by_arity("nextafter", "f", 2, has_gradient=False)
declare(
    "where",
    _draw_where,
    hard_data=_draw_hard_where,
    padding=_draw_padded_where,
    is_selection=True,
    identities=lambda call, x: [call(make_tensor(True), x, 0), call(make_tensor(False), 0, x)],
    reuses=lambda call, x, rows: [call(Tensor(rows.shape, "bool", [True, False]), x, rows)],
)
_declare_clamp = partial(
    declare,
    hard_data=_draw_hard_clamp,
    padding=_draw_padded_clamp,
    is_selection=True,
    thresholds=(0, 1),
    identities=lambda call, x: [call(x), call(x, -(2**31), 2**31 - 1), call(x, -(2**40), 2**40)],
    reuses=lambda call, x, rows: [call(rows, min=x)],
)
_declare_clamp("clamp", _draw_clamp)
_declare_clamp("clip", _draw_clamp, alias_of="clamp")
declare(
    "nan_to_num",
    _draw_nan_to_num,
    hard_data=partial(_draw_hard_elementwise, kinds="if", arity=1),
    padding=_draw_padded_elementwise,
    identities=lambda call, x: [call(x)],
)
