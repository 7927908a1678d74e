"""Convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ..calls import Call, Tensor, make_call, make_tensor
from ..oracle import Raises, exact
from ..oracle.arrays import Shape, cast
from ..oracle.dtypes import HALVES, get_float_dtype, get_kind, get_limits
from ..oracle.exact import Exact
from ..sampling.draw import INFINITE, ORDINARY, Draw
from ..sampling.ragged import Batched, Length
from ..sampling.sampler import ORDINARY_PALETTE, Sampler, get_palettes
from ..sampling.tiling import TiledResult, build_result, make_short_axis
from .common import add_exactly, collect_terms
from .registry import HardCase, add_examples, declare


def _draw_window(d: Draw, op: str, rank: int) -> tuple[Shape, dict[str, Any], list[int]]:
    """Return a kernel size, the op's options, and the smallest input size that they allow."""
    is_pool, is_transposed = "pool" in op, op == "conv_transpose"
    sizes = tuple(d.choice(*(2, 1, 3, 5, 4)[: 7 - 2 * rank + (rank == 3)]) for _ in range(rank))
    is_same = d.draw_one_in(5)
    strides = tuple(1 if is_same else d.choice(1, 2, 2, 3) for _ in sizes)
    dilations = tuple(1 if is_pool else d.choice(1, 1, 2) for _ in sizes)
    pairs = [[d.draw_int(size if is_pool else 3) for _ in range(2)] for size in sizes]
    pairs = [[before, d.choice(before, after)] for before, after in pairs]
    options: dict[str, Any] = {"stride": strides, "padding": "same" if is_same else pairs}
    if not is_pool:
        options["dilation"] = dilations
    if is_transposed:
        options["output_padding"] = tuple(map(d.draw_int, map(max, strides, dilations)))
    minimums = []
    for size, stride, dilation, pair in zip(sizes, strides, dilations, pairs, strict=True):
        trimmed = 1 if is_same else (size - 1) * dilation + 1 - sum(pair)
        minimums.append(max(1, 1 + math.ceil((1 - trimmed) / stride) if is_transposed else trimmed))
    if d.draw_error():
        options |= d.choice({"stride": 0}, {"padding": -1}, {"stride": (1,) * 4})
    return sizes, options, minimums


def _draw_parameters(
    d: Draw, op: str, sizes: Shape, dtype: str, options: dict[str, Any]
) -> tuple[int, list[Tensor]]:
    """Return the number of input channels, and a weight with an optional bias."""
    groups = options["groups"] = d.choice(1, 1, 2)
    counts = (1, 2) if d.style.typical or d.style.size else (1, 2, 1, 2, 1, 2, 1, 2, 0)
    input_count, output_count = d.choice(*counts) or groups - 1, d.choice(*counts)
    channels = (groups * output_count, input_count)
    channels = channels if op == "conv" else (groups * input_count, output_count)
    shapes = [(*channels, *sizes), d.perturb_shape((groups * output_count,))][: d.choice(1, 2)]
    # Finite weights only: whether the padding's zeros multiply them is unspecified.
    parameters = [d.draw_tensor(shape, dtype, ORDINARY, maskable=False) for shape in shapes]
    return groups * input_count, parameters


def _draw_call(d: Draw, op: str) -> Call:
    rank = d.choice(1, 1, 1, 2, 2, 3)
    sizes, options, minimums = _draw_window(d, op, rank)
    spatial = [minimum + d.draw_int(8 - 2 * rank) - d.draw_error() for minimum in minimums]
    dtype = d.draw_dtype("bif" if "pool" in op else "ifc")
    args: Sequence[Any] = [sizes]
    channel_count = d.choice(1, 2)
    if "conv" in op:
        other_dtype = d.draw_other_dtype(dtype, "ifc")
        d.small_integers_only = get_kind(dtype) != get_kind(other_dtype)
        channel_count, args = _draw_parameters(d, op, sizes, other_dtype, options)
    d.small_integers_only |= op == "avg_pool"
    batch_size = 2 if d.style.typical else d.choice(1, 1, 1, 1, 2, 2, 2, 0)
    if d.style.size:
        batch_size = d.style.size // (channel_count * math.prod(spatial)) + 1
    x = d.draw_tensor((batch_size, channel_count, *spatial), dtype, INFINITE)
    return make_call(op, x, *args, **options)


def _draw_padded_call(d: Draw, op: str) -> Call:
    sizes, options, minimums = _draw_window(d, op, d.choice(1, 1, 2, 2, 3))
    channel_count, args = 2, list[Any]([sizes])
    if "conv" in op:
        channel_count, args = _draw_parameters(d, op, sizes, "float32", options)
    return make_call(op, Batched((channel_count, *map(Length, minimums))), *args, **options)


def _draw_hard_convolution(s: Sampler, op: str) -> HardCase:
    """One output per item and channel, which sums over many input channels."""
    dtype, one, two = s.draw_dtype(), make_short_axis(1), make_short_axis(2)
    long_axis, palettes = s.draw_long_axis(2), get_palettes(dtype)
    palette = palettes[s.choice([name for name in palettes if name != "tiny"])]
    x = s.draw_tensor((two, long_axis, one), dtype, palette)
    factors = s.choice([ORDINARY_PALETTE, (0.1,)]) if get_kind(dtype) == "f" else (1, 2, 3)
    channel_axes = (two, long_axis) if op == "conv" else (long_axis, two)
    weight = s.draw_tensor((*channel_axes, one), dtype, factors, masked=False)

    def add_products(position: Shape) -> Any:
        row = weight.to_array().get_line((position[1], position[1], 0), int(op == "conv"))
        rows = zip(x.to_array().get_line(position, 1), row, long_axis.counts, strict=True)
        terms = [(Fraction(a) * Fraction(b), count) for a, b, count in rows if a is not None]
        total = add_exactly(terms, dtype) if terms else None
        # As in a matrix product, partial sums may overflow.
        limit = get_limits("float32" if dtype in HALVES else dtype)[1]
        return ... if total and total.scale > limit else total

    return make_call(op, x, weight), lambda: build_result(dtype, (two, two, one), add_products)


def _draw_hard_average(s: Sampler, op: str) -> HardCase:
    """One long window per channel."""
    one = make_short_axis(1)
    axes = one, make_short_axis(2), s.draw_long_axis(2)
    x = s.draw_tensor(axes, s.draw_dtype())
    dtype = get_float_dtype(x.dtype)

    def compute_element(position: Shape) -> Exact | None:
        terms = collect_terms(cast(x.to_array(), dtype), axes, position, (2,))
        is_complete = sum(count for _, count in terms) == axes[2].size
        return exact.compute_mean(terms) if is_complete else None

    def compute() -> TiledResult:
        return build_result(dtype, (*axes[:2], one), compute_element)

    return make_call(op, x, axes[2].size), compute


def _add_axis(x: Tensor) -> Tensor:
    return replace(x, shape=(*x.shape, 1), valid=x.valid and _add_axis(x.valid))


declare(
    "conv conv_transpose",
    _draw_call,
    hard_data=_draw_hard_convolution,
    error_scale=64,
    padding=_draw_padded_call,
)
declare(
    "max_pool",
    _draw_call,
    hard_data=None,
    padding=_draw_padded_call,
    identities=lambda call, x: [call(_add_axis(x), 1)],
)
declare(
    "avg_pool",
    _draw_call,
    hard_data=_draw_hard_average,
    error_scale=4,
    padding=_draw_padded_call,
    identities=lambda call, x: [call(_add_axis(x), 1)],
)


def _make_signal(*values: Any) -> Tensor:
    return make_tensor([[list(values)]])


_RAMP, _TAPS = _make_signal(1.0, 2.0, 3.0, 4.0, 5.0), _make_signal(1.0, 10.0, 100.0)
_GAP = _make_signal(1.0, 2.0, None, 4.0, 5.0, 6.0)
_LEFT_PADDED = _make_signal(None, 1.0, 2.0, 3.0, 4.0, 5.0)

add_examples(
    "Values",
    (make_call("conv", _RAMP, _TAPS, stride=2, padding=1), _make_signal(210.0, 432.0, 54.0)),
    (make_call("conv", _RAMP, _TAPS, dilation=2), _make_signal(531.0)),
    (
        make_call("conv", _make_signal(1, 2, 3), _make_signal(1, 10), padding="same"),
        _make_signal(21, 32, 3),
    ),
    (
        make_call("conv_transpose", _make_signal(1.0, 2.0), _TAPS, stride=2, output_padding=1),
        _make_signal(1.0, 10.0, 102.0, 20.0, 200.0, 0.0),
    ),
    (make_call("max_pool", _RAMP, 3, stride=2, padding=1), _make_signal(2.0, 4.0, 5.0)),
    (make_call("avg_pool", _RAMP, 3, stride=2, padding=1), _make_signal(1.5, 3.0, 4.5)),
    (make_call("conv", _make_signal(1.0, 2.0), _TAPS), Raises(("ShapeError",))),
    (make_call("conv", _RAMP, _TAPS, stride=2, padding="same"), Raises(("ValueError",))),
    (make_call("max_pool", _RAMP, 2, padding=2), Raises(("ShapeError",))),
)
add_examples(
    "Masks",
    (make_call("conv", _GAP, _TAPS), _make_signal(None, None, None, 654.0)),
    (
        make_call("conv", _GAP, _TAPS, padding="same"),
        _make_signal(210.0, 21.0, None, 540.0, 654.0, 65.0),
    ),
    (
        make_call("conv", _LEFT_PADDED, _TAPS, stride=2, padding=1),
        _make_signal(210.0, 432.0, 54.0),
    ),
    (
        make_call(
            "conv", make_tensor([[[1.0, None], [None, None]]]), make_tensor([[[2.0], [3.0]]])
        ),
        _make_signal(2.0, None),
    ),
    (
        make_call("conv_transpose", _make_signal(1.0, None), _TAPS, stride=2),
        _make_signal(1.0, 10.0, 100.0, None, None),
    ),
    (make_call("max_pool", _GAP, 2), _make_signal(2.0, None, 6.0)),
    (
        make_call("avg_pool", _GAP, 3, stride=1, padding=1),
        _make_signal(1.5, 1.5, None, 4.5, 5.0, 5.5),
    ),
    (make_call("conv", _RAMP, _make_signal(1.0, None)), Raises(("MaskError",))),
)
add_examples(
    "Gradients",
    (
        make_call("max_pool", make_tensor([[[[0.0, 1.0], [1.0, 1.0]]]]), 2),
        [make_tensor([[[[0.0, 1.0], [0.0, 0.0]]]])],
    ),
    of_gradient=True,
)
