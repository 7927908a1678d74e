"""Normalization layers, with the statistics of the valid elements."""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from . import scalars
from .arrays import (
    Array,
    Shape,
    apply_elementwise,
    build_array,
    cast,
    cast_operand,
    filter_valid,
    get_common_dtype,
    iterate_positions,
)
from .dtypes import get_float_dtype, get_kind, require


def _check_operands(x: Array, axis: int, *vectors: Any) -> str:
    """The result's dtype. Each optional vector must match `axis` of `x`."""
    dtype = get_float_dtype(get_common_dtype(*filter_valid([x, *vectors])))
    require(get_kind(dtype) == "f", "DTypeError")
    require(0 <= axis < x.ndim, "ShapeError")
    require(all(v.shape == x.shape[axis : axis + 1] for v in filter_valid(vectors)), "ShapeError")
    return dtype


def _normalize_groups(
    x: Array, get_group: Callable[[Shape], Hashable], eps: float, *, is_centered: bool = True
) -> Array:
    """Each valid value over the root mean square of its group, both minus the mean if centered."""
    groups = defaultdict(list)
    for position in iterate_positions(x.shape):
        groups[get_group(position)].append(x[position])

    def normalize(position: Shape) -> Any:
        if x[position] is None:
            return None
        values = [x[position], *filter_valid(groups[get_group(position)])]
        shift = max(values) if is_centered and get_kind(x.dtype) == "i" else 0  # it is exact
        value, *group = (float(each - shift) for each in values)
        mean = scalars.sum_exactly(group) / len(group) if is_centered else 0
        variance = scalars.sum_exactly((v - mean) * (v - mean) for v in group) / len(group)
        return scalars.divide(value - mean, scalars.sqrt(variance + eps))

    return replace(build_array(x.shape, "float64", normalize), masked=x.masked)


def _apply_vectors(x: Array, axis: int, dtype: str, *steps: tuple[Any, Any]) -> Array:
    """`x` combined in float64 with each step's optional vector along `axis`, as `dtype`."""
    for combine, vector in steps:
        if vector is not None:
            operand = cast_operand(vector, dtype)
            aligned = replace(operand, shape=(*operand.shape, *[1] * (x.ndim - axis - 1)))
            x = apply_elementwise(combine, "float64", x, aligned)
    return cast(x, dtype)


def layer_norm(x: Array, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Array:
    """Zero mean and unit variance over the last axis, then scale and shift."""
    dtype = _check_operands(x, x.ndim - 1, weight, bias)
    x = _normalize_groups(x, lambda position: position[:-1], eps)
    return _apply_vectors(x, x.ndim - 1, dtype, (operator.mul, weight), (operator.add, bias))


def rms_norm(x: Array, weight: Any = None, *, eps: float = 1e-6) -> Array:
    """Unit mean square over the last axis, then scale."""
    require(eps >= 0, "ValueError")
    dtype = _check_operands(x, x.ndim - 1, weight)
    x = _normalize_groups(x, lambda position: position[:-1], eps, is_centered=False)
    return _apply_vectors(x, x.ndim - 1, dtype, (operator.mul, weight))


def group_norm(
    x: Array, num_groups: int, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
) -> Array:
    """Zero mean and unit variance in each item's groups of channels, then scale and shift."""
    require(eps >= 0, "ValueError")
    dtype = _check_operands(x, 1, weight, bias)
    require(num_groups > 0 and x.shape[1] % num_groups == 0, "ShapeError")
    group_size = x.shape[1] // num_groups
    x = _normalize_groups(x, lambda position: (position[0], position[1] // group_size), eps)
    return _apply_vectors(x, 1, dtype, (operator.mul, weight), (operator.add, bias))


def batch_norm(
    x: Array,
    weight: Any = None,
    bias: Any = None,
    *,
    mean: Any = None,
    var: Any = None,
    eps: float = 1e-5,
) -> Array:
    """Each channel standardized by the batch's or the given statistics, then scale and shift."""
    require(eps >= 0 and (mean is None) == (var is None), "ValueError")
    dtype = _check_operands(x, 1, weight, bias, mean, var)
    if mean is None:
        x = _normalize_groups(x, lambda position: position[1], eps)
    else:
        x = cast_operand(x, dtype)

    def divide_by_std(value: float, variance: float) -> Any:
        return scalars.divide(value, scalars.sqrt(variance + eps))

    steps = (operator.sub, mean), (divide_by_std, var), (operator.mul, weight), (operator.add, bias)
    return _apply_vectors(x, 1, dtype, *steps)
