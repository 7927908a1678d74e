"""Matrix products and other sums of products."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

from ..calls import Call, Tensor, make_call
from ..oracle.arrays import Shape, cast_operand, get_common_dtype, iterate_positions, replace_item
from ..oracle.dtypes import HALVES, get_kind, get_limits
from ..sampling.draw import ORDINARY, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import ORDINARY_PALETTE, Sampler, get_palettes
from ..sampling.tiling import Axis, TiledResult, TiledTensor, build_result, make_short_axis
from .common import add_exactly, draw_factors
from .registry import CallFactory, HardCase, declare

_SUBSCRIPTS = """
    ij,jk->ik ij->ji ij->i i,i i,j->ij ii->i ii bij,bjk->bik ...i,...i->... ij,ij->j ji,jk
    i,ij,j-> ij,jk,kl->il ij,k->i ...ij->...ji iij,j->i
""".split()  # noqa: SIM905


_CONTRACTIONS = {
    "matmul": ["ik,kj->ij", "k,k->", "k,kj->j", "ik,k->i", "bik,bkj->bij"],
    "vecdot": ["k,k->", "ik,ik->i", "ki,ki->i"],
    "tensordot": ["ik,kj->ij", "ki,kj->ij", "k,k->"],
    "linear": ["ik,jk->ij", "k,jk->j", "bik,jk->bij"],
    "einsum": ["ik,kj->ij", "ki->i", "ik->", "ki,ki->i", "k,k,k->", "ki,j->ij"],
}


def _draw_linear(d: Draw, op: str) -> Call:
    shape, width = d.draw_shape(1), d.draw_size()
    shapes = [shape, (width, shape[-1]), (width,)]
    return make_call(op, *draw_factors(d, *shapes[: d.choice(2, 3)]))


def _draw_matmul(d: Draw, op: str) -> Call:
    shape, width = d.draw_shape(1), d.draw_size()
    right = d.choice((*d.draw_broadcastable_shape(shape[:-2]), shape[-1], width), shape[-1:])
    return make_call(op, *draw_factors(d, shape, right))


def _draw_vecdot(d: Draw, op: str) -> Call:
    shape, _ = d.draw_shape(1), d.draw_size()
    axis = -1 - d.draw_int(len(shape))
    right = d.draw_broadcastable_shape(shape, keep_rank=True)
    right = replace_item(right, len(shape) + axis, shape[axis])
    return make_call(op, *draw_factors(d, shape, right), axis=axis)


def _draw_tensordot(d: Draw, op: str) -> Call:
    shape, width = d.draw_shape(1), d.draw_size()
    count = d.draw_int(len(shape) + 1)
    if d.draw_one_in(2):
        right = (*shape[len(shape) - count :], width)
        return make_call(op, *draw_factors(d, shape, right), axes=count)
    axes = d.draw_permutation(range(len(shape)))[:count]
    factors = draw_factors(d, shape, (width, *(shape[axis] for axis in axes)))
    return make_call(op, *factors, axes=(axes, tuple(range(1, count + 1))))


def _draw_einsum(d: Draw, op: str) -> Call:
    subscripts = d.choice(*_SUBSCRIPTS)
    sizes = {label: d.draw_size() for label in "bijkl."}
    terms = subscripts.replace("...", ".").partition("->")[0].split(",")
    shapes = [tuple(sizes[label] for label in term) for term in terms]
    # No infinities: whether they cancel depends on the summation order.
    return make_call(op, subscripts, *draw_factors(d, *shapes, level=ORDINARY))


def _draw_hard_factors(s: Sampler, operand_axes: Sequence[Sequence[Axis]]) -> list[TiledTensor]:
    """Return one tensor of hard values, and others that keep the products in range."""
    dtype = s.draw_dtype()
    palettes = get_palettes(dtype)
    name = s.choice([name for name in palettes if name != "tiny"])
    other_dtype = dtype
    other = s.choice([ORDINARY_PALETTE, (0.1,)]) if get_kind(dtype) == "f" else (1, 2, 3)
    if name == "square overflows" and len(operand_axes) == 2:
        other = palettes["square underflows"]
    if dtype in HALVES and s.random() < 0.3:
        name, other_dtype, other = "square underflows", "int32", (70_000, 2049, 257)
    first = s.draw_tensor(operand_axes[0], dtype, palettes[name])
    masked = s.random() < 0.3
    return [first, *(s.draw_tensor(a, other_dtype, other, masked=masked) for a in operand_axes[1:])]


def _draw_hard_contraction(s: Sampler, op: str) -> HardCase:
    subscripts = s.choice(_CONTRACTIONS[op])
    left, output = subscripts.split("->")
    inputs = left.split(",")
    axis_of = dict.fromkeys("bij", make_short_axis(2))
    axis_of["k"] = s.draw_long_axis(2 ** (len(inputs[0]) - 1))
    factors = _draw_hard_factors(s, [[axis_of[label] for label in labels] for labels in inputs])
    summed = sorted({*"".join(inputs)} - {*output})
    options: dict[str, Any] = {}
    if op == "vecdot":
        options["axis"] = inputs[0].find("k") - len(inputs[0])
    if op == "tensordot":
        options["axes"] = tuple((labels.find("k"),) for labels in inputs)

    def compute() -> TiledResult:
        dtype = get_common_dtype(*(x.to_array() for x in factors))
        arrays = [cast_operand(x.to_array(), dtype) for x in factors]

        def add_products(position: Shape) -> Any:
            terms = []
            for rest in iterate_positions(axis_of[label].period for label in summed):
                at = dict(zip([*output, *summed], position + rest, strict=True))
                pairs = zip(arrays, inputs, strict=True)
                values = [x[[at[label] for label in labels]] for x, labels in pairs]
                if None not in values:
                    count = math.prod(axis_of[label].counts[at[label]] for label in summed)
                    terms.append((math.prod(map(Fraction, values)), count))
            total = add_exactly(terms, dtype) if terms else None
            # Unlike those of `sum`, the partial sums of a matrix product may overflow.
            accumulator = "float32" if dtype in HALVES else dtype
            return ... if total and total.scale > get_limits(accumulator)[1] else total

        return build_result(dtype, [axis_of[label] for label in output], add_products)

    return make_call(op, *[subscripts] * (op == "einsum"), *factors, **options), compute


def _draw_padded_product(d: Draw, op: str) -> Call:
    # An empty sum is masked out in a batch, but 0 alone.
    rows, inner = Length(), d.choice(Length(1), 3)
    if op == "vecdot":
        return make_call(op, Batched((rows, inner)), Batched((rows, inner)))
    if op == "tensordot" or (op == "matmul" and d.draw_one_in(3)):
        options = {"axes": 1} if op == "tensordot" else {}
        return make_call(op, Batched((rows, 3)), d.draw_tensor((3, 2), "float32"), **options)
    subscripts = ["bik,bkj->bij"] if op == "einsum" else []
    return make_call(op, *subscripts, Batched((rows, inner)), Batched((inner, Length())))


def _draw_padded_linear(d: Draw, op: str) -> Call:
    parameters = [d.draw_tensor(shape, "float32") for shape in ((2, 3), (2,))]
    return make_call(op, Batched((Length(), 3)), *parameters[: d.choice(1, 2, 2)])


def _list_einsum_identities(call: CallFactory, x: Tensor) -> Iterator[Call]:
    yield from (call(subscripts, x) for subscripts in ("ij->ij", "ij->ji", "ij->i", "...->..."))
    yield call("ii->i", Tensor((1, 1), x.dtype, x.data[:1]))


_declare_product = partial(
    declare, hard_data=_draw_hard_contraction, error_scale=16, padding=_draw_padded_product
)

_declare_product(
    "linear",
    _draw_linear,
    padding=_draw_padded_linear,
    reuses=lambda call, x, rows: [call(rows, x)],
)
_declare_product("vecdot", _draw_vecdot, reuses=lambda call, x, rows: [call(rows, x)])
_declare_product(
    "matmul",
    _draw_matmul,
    reuses=lambda call, x, rows: [call(x, replace(rows, shape=(*rows.shape, 1)))],
)
_declare_product(
    "tensordot", _draw_tensordot, reuses=lambda call, x, rows: [call(rows, x, axes=((1,), (1,)))]
)
_declare_product(
    "einsum",
    _draw_einsum,
    error_scale=32,
    identities=_list_einsum_identities,
    reuses=lambda call, x, rows: [call("ik,jk->ij", rows, x)],
)
