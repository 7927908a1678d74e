"""Convolution and pooling. In a window, a masked-out element acts as the op's own padding."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from . import scalars
from .arrays import Array, Shape, build_array, cast, filter_valid, iterate_positions
from .dtypes import get_float_dtype, get_kind, require
from .models import _promote_factors


@dataclass(frozen=True)
class _Axis:
    """The window on one spatial axis of `length` elements."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def trimmed_extent(self) -> int:
        return (self.size - 1) * self.dilation + 1 - self.before - self.after

    def count_outputs(self, transposed: bool) -> int:
        if transposed:
            return (self.length - 1) * self.stride + self.trimmed_extent
        return (self.length - self.trimmed_extent) // self.stride + 1

    def find_input(self, output: int, tap: int, transposed: bool) -> int | None:
        """The index that `tap` reads for `output`, or None if that is padding."""
        index, rest = output * self.stride + tap * self.dilation - self.before, 0
        if transposed:
            index, rest = divmod(output + self.before - tap * self.dilation, self.stride)
        return index if rest == 0 and 0 <= index < self.length else None

    def has_output(self, flags: Sequence[bool], output: int, transposed: bool) -> bool:
        """Whether a run of valid positions would have `output` if it were the whole input."""
        start = 0
        for is_valid, run in itertools.groupby(flags):
            last = start + len(list(run)) - 1
            if transposed:
                inside = start * self.stride <= output < last * self.stride + self.trimmed_extent
            else:
                inside = start <= output * self.stride <= last + 1 - self.trimmed_extent
            if is_valid and inside:
                return True
            start = last + 1
        return False


def _expand_sizes(value: Any, rank: int, minimum: int = 1) -> list[int]:
    sizes = [value] * rank if isinstance(value, int) else list(value)
    require(len(sizes) == rank and min(sizes) >= minimum, "ShapeError")
    return sizes


def _make_axes(x: Array, size: Any, stride: Any, dilation: Any, padding: Any) -> list[_Axis]:
    rank = x.ndim - 2
    require(1 <= rank <= 3 and 0 not in x.shape[2:], "ShapeError")
    sizes, strides, dilations = (_expand_sizes(each, rank) for each in (size, stride, dilation))
    if padding == "same":
        require(set(strides) == {1}, "ValueError")
        totals = [(n - 1) * step for n, step in zip(sizes, dilations, strict=True)]
        padding = [(total // 2, (total + 1) // 2) for total in totals]
    pairs = [padding] * rank if isinstance(padding, int) else padding
    require(len(pairs) == rank, "ShapeError")
    rows = zip(x.shape[2:], sizes, strides, dilations, pairs, strict=True)
    return [_Axis(*row[:4], *_expand_sizes(row[4], 2, 0)) for row in rows]


def _align_items(x: Array, axes: Sequence[_Axis]) -> Array:
    """`x` with each item moved left, to start at a multiple of the stride."""
    valid = [p for p in iterate_positions(x.shape) if x[p] is not None]
    shifts = [
        [
            min((p[n] for p in valid if p[0] == item), default=0) % a.stride
            for n, a in enumerate(axes, 2)
        ]
        for item in range(x.shape[0])
    ]
    moved = {
        (*p[:2], *(i - shift for i, shift in zip(p[2:], shifts[p[0]], strict=True))): x[p]
        for p in valid
    }
    return replace(x, data=[moved.get(p) for p in iterate_positions(x.shape)])


def _iterate_taps(
    axes: Sequence[_Axis], output: Shape, transposed: bool = False
) -> Iterator[tuple[Shape, Shape]]:
    """Each tap of the window of `output` that is inside the input, with the position it reads."""
    for taps in iterate_positions(axis.size for axis in axes):
        rows = zip(axes, output, taps, strict=True)
        position = filter_valid(axis.find_input(i, tap, transposed) for axis, i, tap in rows)
        if len(position) == len(axes):
            yield taps, tuple(position)


def _is_valid(
    is_input_valid: Callable[[Shape], bool], axes: Sequence[_Axis], output: Shape, transposed: bool
) -> bool:
    """Whether `output` is valid: the rule of one axis, applied from the first axis to the last."""
    if not axes:
        return is_input_valid(())
    flags = [
        _is_valid(lambda p, i=i: is_input_valid((*p, i)), axes[:-1], output[:-1], transposed)  # type: ignore[misc]
        for i in range(axes[-1].length)
    ]
    return axes[-1].has_output(flags, output[-1], transposed)


def _convolve(
    operands: Sequence[Array | None], axes: Sequence[_Axis], groups: int, transposed: bool
) -> Array:
    given = filter_valid(operands)
    dtype, (x, weight, *bias) = _promote_factors(*given)
    require(not any(each.masked for each in given[1:]), "MaskError")
    require(1 <= groups <= max(x.shape[1], 1) and x.shape[1] % groups == 0, "ShapeError")
    input_count = x.shape[1] // groups
    channel_count = weight.shape[1] * groups if transposed else weight.shape[0]
    matches = weight.shape[0] == x.shape[1] if transposed else weight.shape[1] == input_count
    require(matches and channel_count % groups == 0, "ShapeError")
    require(all(each.shape == (channel_count,) for each in bias), "ShapeError")
    sizes = [axis.count_outputs(transposed) for axis in axes]
    require(min(sizes) >= 1, "ShapeError")
    x = x if transposed else _align_items(x, axes)

    def compute_element(position: Shape) -> Any:
        item, channel, output = position[0], position[1], position[2:]
        group, row = divmod(channel, channel_count // groups)
        inputs = range(group * input_count, (group + 1) * input_count)

        def is_input_valid(p: Shape) -> bool:
            return any(x[(item, c, *p)] is not None for c in inputs)

        if given[0].masked and not _is_valid(is_input_valid, axes, output, transposed):
            return None
        terms = [each[(channel,)] for each in bias]
        for (taps, p), c in itertools.product(_iterate_taps(axes, output, transposed), inputs):
            if (value := x[(item, c, *p)]) is not None:
                index = (c, row) if transposed else (channel, c - inputs.start)
                terms.append(value * weight[(*index, *taps)])
        return scalars.sum_exactly(terms)

    return build_array((x.shape[0], channel_count, *sizes), dtype, compute_element)


def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of `x` with `weight`."""
    axes = _make_axes(x, weight.shape[2:], stride, dilation, padding)
    return _convolve((x, weight, bias), axes, groups, False)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """The adjoint of `conv`."""
    axes = _make_axes(x, weight.shape[2:], stride, dilation, padding)
    pairs = list(zip(axes, _expand_sizes(output_padding, len(axes), 0), strict=True))
    require(all(extra < max(axis.stride, axis.dilation) for axis, extra in pairs), "ShapeError")
    axes = [replace(axis, after=axis.after - extra) for axis, extra in pairs]
    return _convolve((x, weight, bias), axes, groups, True)


def _pool(
    reduce: Callable[[list[Any]], Any], x: Array, size: Any, stride: Any, padding: Any
) -> Array:
    require(get_kind(x.dtype) != "c", "DTypeError")
    axes = _make_axes(x, size, size if stride is None else stride, 1, padding)
    require(all(max(axis.before, axis.after) < axis.size for axis in axes), "ShapeError")
    sizes = [axis.count_outputs(False) for axis in axes]
    require(min(sizes) >= 1, "ShapeError")
    aligned = _align_items(x, axes)

    def compute_element(position: Shape) -> Any:
        plane, output = position[:2], position[2:]
        if not _is_valid(lambda p: aligned[(*plane, *p)] is not None, axes, output, False):
            return None
        return reduce(filter_valid(aligned[(*plane, *p)] for _, p in _iterate_taps(axes, output)))

    return build_array((*x.shape[:2], *sizes), x.dtype, compute_element)


def max_pool(x: Array, kernel_size: Any, *, stride: Any = None, padding: Any = 0) -> Array:
    """The maximum of the valid elements of each window, or NaN if there is one."""

    def find_maximum(values: list[Any]) -> Any:
        return math.nan if any(value != value for value in values) else max(values)

    return _pool(find_maximum, x, kernel_size, stride, padding)


def avg_pool(x: Array, kernel_size: Any, *, stride: Any = None, padding: Any = 0) -> Array:
    """The mean of the valid elements of each window."""

    def compute_mean(values: list[Any]) -> Any:
        if all(map(math.isfinite, values)):
            return float(sum(map(Fraction, values)) / len(values))
        return sum(value for value in values if not math.isfinite(value))

    return _pool(compute_mean, cast(x, get_float_dtype(x.dtype)), kernel_size, stride, padding)
