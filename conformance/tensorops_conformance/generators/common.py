"""Parts that the generators of several op families share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..calls import Call, Tensor, make_call
from ..nested import map_leaves
from ..oracle import FUNCTIONS, exact
from ..oracle.arrays import Array, Shape, iterate_positions
from ..oracle.dtypes import KINDS, convert, get_float_dtype, get_kind, get_kind_rank
from ..oracle.exact import Exact, Terms
from ..oracle.reduction import require_result_fits
from ..sampling.draw import INFINITE, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import PERIOD, Sampler
from ..sampling.tiling import Axis, TiledResult, TiledTensor, build_result, make_short_axis
from .registry import DECLARATIONS, HardCase


def get_kinds_up_to(dtype: str) -> str:
    """Return the dtype kinds whose values a tensor of `dtype` can store."""
    return KINDS[: get_kind_rank(dtype) + 1]


def draw_tensor_and_axis(
    d: Draw, kinds: str = "bifc", level: int = INFINITE
) -> tuple[Any, Shape, int, int]:
    """Return a tensor, its shape, a possibly negative axis, and the normalized axis."""
    x, shape = d.draw_main_operand(1, kinds, level)
    axis = d.draw_axis(len(shape))
    return x, shape, axis, axis % len(shape)


def draw_factors(
    d: Draw, *shapes: Shape, kinds: str = "ifc", level: int = INFINITE
) -> list[Tensor]:
    """Return operands of `shapes`, mostly of one dtype."""
    dtype = d.draw_dtype(kinds)
    dtypes = [dtype, *(d.draw_other_dtype(dtype, kinds) for _ in shapes[1:])]
    d.small_integers_only = kinds != "ifc" or len(set(map(get_kind, dtypes))) > 1
    # Draw in random order, since the first tensor drawn is always masked.
    order = d.draw_permutation(range(len(shapes)))
    drawn = {n: d.draw_tensor(d.perturb_shape(shapes[n]), dtypes[n], level) for n in order}
    return [drawn[n] for n in range(len(shapes))]


def draw_single_operand(d: Draw, op: str, min_rank: int = 0) -> Call:
    """Return a call whose only argument is a tensor."""
    return make_call(op, d.draw_main_operand(0 if d.draw_error() else min_rank)[0])


def draw_padded_operand(d: Draw, op: str, *args: Any) -> Call:
    """Return a call on one batch of matrices, followed by `args`."""
    return make_call(op, Batched((Length(), d.choice(2, Length()))), *args)


def draw_padded_lines(d: Draw, op: str, length: Length, *args: Any, **options: Any) -> Call:
    """Return a call along an axis of `length`, beside an axis of fixed or ragged size."""
    axes = d.draw_permutation([length, d.choice(2, Length())])
    return make_call(op, Batched(axes), *args, axis=1 + axes.index(length), **options)


def collect_terms(x: Array, axes: Sequence[Axis], position: Shape, reduced: Shape) -> Terms:
    """Return the valid values along the `reduced` axes through `position`, with their counts."""
    terms = []
    for indices in iterate_positions(axes[n].period for n in reduced):
        moved = dict(zip(reduced, indices, strict=True))
        value = x[[moved.get(n, index) for n, index in enumerate(position)]]
        if value is not None:
            terms.append((value, math.prod(axes[n].counts[i] for n, i in moved.items())))
    return terms


def add_exactly(terms: Terms, dtype: str, *, wraps: bool = True) -> Exact:
    """Return the sum of `terms`. An integer sum `wraps`, or else must fit `dtype`."""
    total = exact.compute_sum(terms)
    if get_kind(dtype) != "i":
        return total
    value = total.value if wraps else require_result_fits(total.value, dtype)
    return Exact(convert(int(value), dtype))


def use_oracle(call: Call, axes: Sequence[Axis | None]) -> HardCase:
    """Compute the result with the general oracle, for an op that treats slices independently.

    `axes` are those of the result; None is one that does not repeat.
    """
    scale = DECLARATIONS[call.op].error_scale

    def describe(value: Any) -> Any:
        if value is None or value is ...:
            return value
        if scale is None or isinstance(value, int):
            return Exact(value)
        # Where terms cancel, as in `gelu` and `logaddexp`, the error is relative to the terms.
        return Exact(value, max(abs(value), 0.02 if scale == 1 else 1e-320))

    def tile(x: Array) -> TiledResult:
        pairs = zip(axes, x.shape, strict=True)
        indices = [np.arange(size) if axis is None else axis.indices for axis, size in pairs]
        return TiledResult(x.dtype, x.shape, list(map(describe, x.data)), indices)

    def compute() -> Any:
        arrays = call.map(lambda _, x: x.to_array())
        return map_leaves(tile, FUNCTIONS[call.op](*arrays.args, **arrays.kwargs))

    return call, compute


def draw_elementwise_axes(s: Sampler) -> tuple[Axis, Axis]:
    """Return axes for independent elements, where only the size thresholds matter."""
    return Axis(PERIOD, max(PERIOD, min(s.size, 140_000) // 4)), make_short_axis(4)


def draw_hard_short_lines(s: Sampler, op: str) -> HardCase:
    """Many short lines. The error of a long product is unbounded, and the other ops are exact."""
    dtype, axis = s.draw_dtype(), s.randrange(2)
    axes = list(draw_elementwise_axes(s))[:: 1 if axis else -1]
    multiplies = "prod" in op and get_kind(dtype) == "f"
    x = s.draw_tensor(axes, dtype, (300.7, 1.003, -0.013, 0.997) if multiplies else ())
    call = make_call(op, x, *[2] * (op == "top_k"), axis=axis)
    result_axes = [None if n == axis else each for n, each in enumerate(axes)]
    return use_oracle(call, [axes[1 - axis]] if op == "prod" else result_axes)


def index_probes(probes: Sequence[int], size: int) -> Any:
    """Return for each position its index in `probes`, or `len(probes)` if it is not among them."""
    indices = np.full(size, len(probes))
    indices[probes] = range(len(probes))
    return indices


def map_lines(
    x: TiledTensor, axis: int, function: Callable[..., Any], fill: Any = None
) -> TiledResult:
    """Return `function(value, terms of its line, position)` where `x` is valid, else `fill`."""
    array = x.to_array()

    def compute_element(position: Shape) -> Any:
        if array[position] is None:
            return fill
        return function(array[position], collect_terms(array, x.axes, position, (axis,)), position)

    return build_result(get_float_dtype(x.dtype), x.axes, compute_element)
