"""Reductions and cumulative ops. They skip masked-out elements."""

import builtins
import math
from collections.abc import Callable
from typing import Any

from . import scalars
from .arrays import (
    Array,
    Axes,
    Shape,
    apply_elementwise,
    build_array,
    cast,
    filter_valid,
    iterate_positions,
    normalize_axes,
    normalize_axis,
    normalize_optional_axis,
    replace_item,
)
from .dtypes import (
    get_accumulator_dtype,
    get_float_dtype,
    get_index_dtype,
    get_kind,
    get_limits,
    get_real_dtype,
    require,
)
from .shape import concat, select_slices, stack


def _reduce_groups(
    function: Callable[[list[Any]], Any],
    x: Array,
    dtype: str,
    axis: Axes = None,
    keepdims: bool = False,
    skip_masked: bool = True,
) -> Array:
    """`function` of each group of elements along the axes, masked-out ones included."""
    axes = normalize_axes(axis, x.ndim)
    kept = tuple(1 if a in axes else size for a, size in enumerate(x.shape))
    groups: dict[Shape, list[Any]] = {position: [] for position in iterate_positions(kept)}
    for position, value in zip(iterate_positions(x.shape), x.data, strict=True):
        groups[tuple(0 if a in axes else i for a, i in enumerate(position))].append(value)

    def reduce_group(position: Shape) -> Any:
        return function(groups[position]) if skip_masked or None not in groups[position] else None

    result = build_array(kept, dtype, reduce_group)
    shape = tuple(size for a, size in enumerate(kept) if keepdims or a not in axes)
    return Array(shape, dtype, result.data)


def _reduce_valid(
    function: Callable[[list[Any]], Any], x: Array, dtype: str, **options: Any
) -> Array:
    """`function` of each group's valid values; masked out if a masked group has none."""

    def reduce_group(group: list[Any]) -> Any:
        return function(filter_valid(group)) if filter_valid(group) or not x.masked else None

    return _reduce_groups(reduce_group, x, dtype, **options)


def _cast_to_real_float(x: Array) -> Array:
    require(get_kind(x.dtype) != "c", "DTypeError")
    return cast(x, get_float_dtype(x.dtype))


def _cast_to_accumulator(x: Array, dtype: str | None) -> Array:
    dtype = dtype or get_accumulator_dtype(x.dtype)
    require(get_kind(x.dtype) != "c" or get_kind(dtype) in "bc", "DTypeError")
    return cast(x, dtype)


def _require_orderable(x: Array, axis: Axes = None, **_: bool) -> None:
    require(get_kind(x.dtype) != "c", "DTypeError")
    sizes = [x.shape[a] for a in normalize_axes(axis, x.ndim)]
    require(x.masked or 0 not in sizes, "ShapeError")


def require_result_fits(total: Any, dtype: str) -> Any:
    """`total`. With 32-bit indices, an integer sum or product must fit its `dtype`."""
    if get_kind(dtype) == "i" and get_index_dtype() == "int32":
        require(get_limits(dtype)[0] <= total <= get_limits(dtype)[1], "OverflowError")
    return total


def _check_overflow(
    function: Callable[[list[Any]], Any], x: Array, dtype: str | None
) -> Callable[[list[Any]], Any]:
    """`function` of values of `x`. Only a requested `dtype` may wrap in 32 bits."""
    if dtype is not None:
        return function
    return lambda values: require_result_fits(function(values), get_accumulator_dtype(x.dtype))


def sum(x: Array, *, dtype: str | None = None, **options: Any) -> Array:
    """The sum; bools and narrow integers add up in the index dtype."""
    terms = _cast_to_accumulator(x, dtype)
    add = _check_overflow(scalars.sum_exactly, x, dtype)
    return _reduce_valid(add, terms, terms.dtype, **options)


def prod(x: Array, *, dtype: str | None = None, **options: Any) -> Array:
    """The product; bools and narrow integers multiply in the index dtype."""
    factors = _cast_to_accumulator(x, dtype)
    return _reduce_valid(_check_overflow(math.prod, x, dtype), factors, factors.dtype, **options)


def _compute_mean(values: list[Any]) -> Any:
    return scalars.sum_exactly(values) / len(values) if values else math.nan


def mean(x: Array, **options: Any) -> Array:
    """The mean; NaN for an empty input."""
    return _reduce_valid(_compute_mean, x, get_float_dtype(x.dtype), **options)


def _reduce_variance(
    finalize: Callable[[float], float], x: Array, correction: float, **options: Any
) -> Array:
    def compute_variance(values: list[Any]) -> float | None:
        if len(values) <= correction:
            return None if x.masked else math.nan
        if get_kind(x.dtype) == "i":  # The shift is exact, while the mean of large integers is not.
            values = [value - values[0] for value in values]
        squares = [abs(value - _compute_mean(values)) ** 2 for value in values]
        return finalize(scalars.sum_exactly(squares) / (len(values) - correction))

    return _reduce_valid(compute_variance, x, get_real_dtype(get_float_dtype(x.dtype)), **options)


def var(x: Array, *, correction: float = 0, **options: Any) -> Array:
    """The variance; NaN, or masked out, where the count does not exceed `correction`."""
    return _reduce_variance(float, x, correction, **options)


def std(x: Array, *, correction: float = 0, **options: Any) -> Array:
    """The standard deviation; NaN, or masked out, unless the count exceeds `correction`."""
    return _reduce_variance(scalars.sqrt, x, correction, **options)


def max(x: Array, **options: Any) -> Array:
    """The largest value; NaN propagates."""
    _require_orderable(x, **options)
    return _reduce_valid(lambda values: scalars.find_max(*values), x, x.dtype, **options)


def min(x: Array, **options: Any) -> Array:
    """The smallest value; NaN propagates."""
    _require_orderable(x, **options)
    return _reduce_valid(lambda values: scalars.find_min(*values), x, x.dtype, **options)


def _reduce_to_index(choose: Callable[..., Any], x: Array, **options: Any) -> Array:
    _require_orderable(x, **options)

    def find_index(group: list[Any]) -> int | None:
        # list.index tries identity first, so it finds the NaN object that was chosen.
        return group.index(choose(*filter_valid(group))) if filter_valid(group) else None

    return _reduce_groups(find_index, x, get_index_dtype(), **options)


def argmax(x: Array, **options: Any) -> Array:
    """The index of the first NaN, or else of the first largest valid value."""
    return _reduce_to_index(scalars.find_max, x, **options)


def argmin(x: Array, **options: Any) -> Array:
    """The index of the first NaN, or else of the first smallest valid value."""
    return _reduce_to_index(scalars.find_min, x, **options)


def max_with_indices(x: Array, **options: Any) -> dict[str, Array]:
    """`max` and `argmax` together."""
    return {"values": max(x, **options), "indices": argmax(x, **options)}


def min_with_indices(x: Array, **options: Any) -> dict[str, Array]:
    """`min` and `argmin` together."""
    return {"values": min(x, **options), "indices": argmin(x, **options)}


def all(x: Array, **options: Any) -> Array:
    """Whether every value is non-zero."""
    return _reduce_valid(builtins.all, x, "bool", **options)


def any(x: Array, **options: Any) -> Array:
    """Whether some value is non-zero."""
    return _reduce_valid(builtins.any, x, "bool", **options)


def count_nonzero(x: Array, **options: Any) -> Array:
    """How many values are non-zero."""
    return _reduce_valid(lambda g: len(g) - g.count(0), x, get_index_dtype(), **options)


def count(x: Array, **options: Any) -> Array:
    """How many elements are valid, as a plain tensor."""
    return _reduce_groups(lambda group: len(filter_valid(group)), x, get_index_dtype(), **options)


def quantile(x: Array, q: Any, **options: Any) -> Array:
    """Linear interpolation between sorted values; NaN if there is a NaN or no value."""
    if isinstance(q, list):
        return stack([quantile(x, each, **options) for each in q])
    require(0 <= q <= 1, "ValueError")

    def interpolate_quantile(values: list[float]) -> Any:
        if not values or builtins.any(map(math.isnan, values)):
            return math.nan
        index, ranked = q * (len(values) - 1), sorted(values)
        return scalars.interpolate(ranked[math.floor(index)], ranked[math.ceil(index)], index % 1)

    return _reduce_valid(interpolate_quantile, x, _cast_to_real_float(x).dtype, **options)


def median(x: Array, **options: Any) -> Array:
    """The middle value, or the mean of the middle two."""
    return quantile(x, 0.5, **options)


def logsumexp(x: Array, **options: Any) -> Array:
    """`log(sum(exp(x)))` without overflow."""
    x = _cast_to_real_float(x)
    return _reduce_valid(lambda values: scalars.logsumexp(*values), x, x.dtype, **options)


def vector_norm(x: Array, *, ord: float = 2, **options: Any) -> Array:
    """The `ord`-norm."""

    def compute_norm(values: list[Any]) -> Any:
        sizes = [float(abs(value)) for value in values]
        if math.isinf(ord):
            return scalars.find_max(0, *sizes) if ord > 0 else scalars.find_min(math.inf, *sizes)
        if ord == 0:
            return len(sizes) - sizes.count(0)
        total = float(scalars.sum_exactly(scalars.power(s, ord) for s in sizes))
        return scalars.power(total, 1 / ord)

    return _reduce_valid(compute_norm, x, get_real_dtype(get_float_dtype(x.dtype)), **options)


def _scan_lines(
    function: Callable[[list[Any]], Any],
    x: Array,
    axis: int | None = None,
    dtype: str | None = None,
    include_initial: bool = False,
) -> Array:
    x, along = _cast_to_accumulator(x, dtype), normalize_optional_axis(axis, x.ndim)

    def reduce_prefix(position: Shape) -> Any:
        prefix = x.get_line(position, along)[: position[along] + (not include_initial)]
        return None if prefix and prefix[-1] is None else function(filter_valid(prefix))

    shape = replace_item(x.shape, along, x.shape[along] + include_initial)
    return build_array(shape, x.dtype, reduce_prefix)


def cumulative_sum(x: Array, **options: Any) -> Array:
    """Cumulative sums; masked-out elements are skipped and stay masked out."""
    return _scan_lines(_check_overflow(scalars.sum_exactly, x, options.get("dtype")), x, **options)


def cumulative_prod(x: Array, **options: Any) -> Array:
    """Cumulative products; masked-out elements are skipped and stay masked out."""
    return _scan_lines(_check_overflow(math.prod, x, options.get("dtype")), x, **options)


def diff(x: Array, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Array:
    """The `n`-th differences of adjacent elements."""
    axis = normalize_axis(axis, x.ndim)
    require(n >= 0, "ValueError")
    x = concat(filter_valid([prepend, x, append]), axis=axis)
    require(x.dtype != "bool", "DTypeError")
    for _ in range(n):
        indices = range(x.shape[axis])
        later, earlier = select_slices(x, axis, indices[1:]), select_slices(x, axis, indices[:-1])
        x = apply_elementwise(lambda a, b: a - b, x.dtype, later, earlier)
    return x
