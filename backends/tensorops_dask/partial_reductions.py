"""The partial result, or summary, of a reduction over one chunk, and its merge step, in NumPy.

`valid` is None for a plain chunk.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorops import shapes
from tensorops.kernels import Array, run_kernel
from tensorops.kernels.accuracy import HEADROOM
from tensorops.ops.masked_reduction import reduce_where
from tensorops.ops.summation import count_where
from tensorops.shapes import Shape
from tensorops_dask.tasks import get_numpy_kernels

_COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    **dict.fromkeys(["sum", "add", "count_nonzero"], np.add),
    **dict.fromkeys(["prod", "mul"], np.multiply),
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
    "set": lambda _, later: later,
}

_ILL_CONDITIONED_RATIO = 128
"""The ratio of mean to deviation above which the mean's rounding error affects a variance."""


class Partial(NamedTuple):
    """A partial result, and where at least one element has contributed to it."""

    values: Array
    has_value: Array


def merge_partials(op: str, a: Partial, b: Partial) -> Partial:
    """Combine by `op` where both are valid; elsewhere keep the valid operand."""
    both, either = _COMBINERS[op](a.values, b.values), np.where(a.has_value, a.values, b.values)
    return Partial(np.where(a.has_value & b.has_value, both, either), a.has_value | b.has_value)


def upcast_to_double(x: Array) -> Array:
    """Return floating values in double precision, in which merging loses nothing."""
    return np.asarray(x, np.promote_types(x.dtype, np.float64) if x.dtype.kind in "fc" else None)


def reduce_chunk(op: str, axis: Shape, x: Array, valid: Array = None, **options: float) -> Partial:
    """Return NumPy's reduction of one chunk, without the reduced axes."""
    if valid is not None:
        correction = options.get("correction", 0)
        values, has_value = reduce_where(get_numpy_kernels(), op, x, valid, axis, False, correction)
    else:
        axes = axis[0] if op.startswith("arg") else axis
        values = run_kernel(get_numpy_kernels(), op, x, axis=axes, keepdims=False, **options)
        has_value = True
    return Partial(np.asarray(values), np.broadcast_to(has_value, np.shape(values)))


def reduce_chunk_in_double(op: str, axis: Shape, x: Array, valid: Array = None) -> Partial:
    """Like `reduce_chunk`. A product is upcast first, since it may overflow within one chunk."""
    values, has_value = reduce_chunk(op, axis, upcast_to_double(x) if op == "prod" else x, valid)
    return Partial(upcast_to_double(values), has_value)


def _count_valid(axis: Shape, x: Array, valid: Array) -> Array:
    if valid is None:
        return np.asarray(shapes.count_elements(x.shape, axis))
    return np.asarray(count_where(get_numpy_kernels(), valid, x.shape, axis, False))


class Sum(NamedTuple):
    """A sum, the same scaled down by `HEADROOM` in case it overflows, and how many terms it has."""

    total: Array
    scaled: Array
    element_count: Array


def summarize_sum(axis: Shape, x: Array, valid: Array = None) -> Sum:
    """Summarize a floating chunk for a sum or mean."""

    def sum_terms(terms: Array) -> Array:
        values, has_value = reduce_chunk_in_double("sum", axis, terms, valid)
        return np.where(has_value, values, 0)

    result = sum_terms(x)
    scaled = result / HEADROOM if np.isfinite(result).all() else sum_terms(x / HEADROOM)
    return Sum(result, scaled, _count_valid(axis, x, valid))


def merge_sums(a: Sum, b: Sum) -> Sum:
    """Return the summary of both."""
    return Sum(a.total + b.total, a.scaled + b.scaled, a.element_count + b.element_count)


def finish_sum(op: str, summary: Sum) -> Partial:
    """Return the "sum" or "mean"."""
    result, rescaled = summary.total, summary.scaled
    if op == "mean":
        result, rescaled = result / summary.element_count, rescaled / summary.element_count
    is_kept = np.isfinite(result)
    if result.dtype.kind == "c":  # a product spreads one part's NaN to the other
        is_kept |= ~np.isfinite(rescaled)
    values = np.where(is_kept, result, rescaled * HEADROOM)
    return Partial(values, np.broadcast_to(summary.element_count > 0, values.shape))


class Moments(NamedTuple):
    """A count, a mean of `pivot + offset`, and the standard deviation."""

    element_count: Array
    pivot: Array
    offset: Array
    std: Array


def summarize_moments(axis: Shape, x: Array, valid: Array = None) -> Moments:
    """Summarize a chunk for a variance."""
    element_count = _count_valid(axis, x, valid)

    def compute_moment(op: str, values: Array, **options: float) -> Array:
        return np.where(
            element_count > 0, reduce_chunk(op, axis, values, valid, **options).values, 0
        )

    pivot, std = compute_moment("mean", x), compute_moment("std", x, correction=0)
    offset = np.zeros_like(pivot)
    is_ill_conditioned = (element_count > 1) & (np.abs(pivot) > _ILL_CONDITIONED_RATIO * std)
    if is_ill_conditioned.any():
        centered = x - np.expand_dims(np.where(is_ill_conditioned, pivot, 0), axis)
        offset = np.where(is_ill_conditioned, compute_moment("mean", centered), 0)
    return Moments(
        element_count, upcast_to_double(pivot), upcast_to_double(offset), upcast_to_double(std)
    )


def merge_moments(a: Moments, b: Moments) -> Moments:
    """Return the summary of both, by the update of Chan, Golub and LeVeque without its squares."""
    element_count, has_first = a.element_count + b.element_count, a.element_count > 0
    first_weight, second_weight = (
        a.element_count / np.maximum(element_count, 1),
        b.element_count / np.maximum(element_count, 1),
    )
    # Halved, since the difference of two means may overflow.
    half_difference = (b.pivot / 2 - a.pivot / 2) + (b.offset / 2 - a.offset / 2)
    half_difference = np.where(has_first & (b.element_count > 0), half_difference, 0)
    within_std = np.hypot(a.std * np.sqrt(first_weight), b.std * np.sqrt(second_weight))
    is_first_pivot = first_weight >= second_weight
    return Moments(
        element_count,
        np.where(is_first_pivot, a.pivot, b.pivot),
        np.where(
            is_first_pivot,
            a.offset + half_difference * (2 * second_weight),
            b.offset - half_difference * (2 * first_weight),
        ),
        np.hypot(within_std, np.abs(half_difference) * (2 * np.sqrt(first_weight * second_weight)))
        + (0 * a.std + 0 * b.std),  # `hypot` returns inf for (inf, NaN)
    )


def finish_variance(op: str, correction: float, summary: Moments) -> Partial:
    """Return the "var" or "std"."""
    degrees_of_freedom = summary.element_count - correction
    std = summary.std * np.sqrt(
        summary.element_count / np.where(degrees_of_freedom > 0, degrees_of_freedom, np.nan)
    )
    is_valid = np.broadcast_to(summary.element_count > max(correction, 0), std.shape)
    return Partial(std if op == "std" else std * std, is_valid)


class ArgReductionState(NamedTuple):
    """The index of the extreme value so far, where there is one, and that value."""

    index_: Array
    has_value: Array
    value: Array


def summarize_arg_reduction(op: str, axis: int, x: Array, *rest: Array) -> ArgReductionState:
    """Summarize a chunk for "argmin" or "argmax"; `rest` is an optional mask, then its slice."""
    *valid, (bounds,) = rest
    index, has_value = reduce_chunk(op, (axis,), x, *valid)
    value = np.take_along_axis(x, np.expand_dims(index, axis), axis).squeeze(axis)
    return ArgReductionState(index + bounds.start, has_value, value)


def merge_arg_reductions(op: str, a: ArgReductionState, b: ArgReductionState) -> ArgReductionState:
    """Return the summary of both. It selects the first NaN, or else the first extremum."""
    is_better = b.value > a.value if op == "argmax" else b.value < a.value
    is_better |= np.isnan(b.value) & ~np.isnan(a.value)
    is_replaced = b.has_value & (is_better | ~a.has_value)
    return ArgReductionState(
        *[np.where(is_replaced, new, old) for old, new in zip(a, b, strict=True)]
    )


def finish_arg_reduction(summary: ArgReductionState) -> Partial:
    """Return the index."""
    return Partial(summary.index_, summary.has_value)
