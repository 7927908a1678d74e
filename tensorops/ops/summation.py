"""Sums, products and counts, on which most reductions are built. Floats are at least float32."""

from collections.abc import Callable
from typing import Any

from tensorops import shapes
from tensorops.dtypes import BOOL, FLOAT, FLOAT32
from tensorops.kernels import (
    Array,
    Kernels,
    Primitives,
    Vjp,
    decomposition,
    inline_decomposition,
    vjp_rule,
)
from tensorops.kernels.accuracy import avoid_overflow, compute_in_double
from tensorops.shapes import Shape


def expand_reduced(k: Kernels, gradient: Array, shape: Shape, axis: Shape) -> Array:
    """Return the gradient of a reduction over `axis`, broadcast to its operand's `shape`."""
    return k.broadcast_to(k.reshape(gradient, shapes.get_reduced_shape(shape, axis, True)), shape)


@vjp_rule(Primitives.sum_unguarded)
def _sum_unguarded_vjp(k: Kernels, x: Array, axis: Shape, keepdims: bool) -> Vjp:
    shape = x.shape
    return k.sum_unguarded(x, axis, keepdims), [lambda g: expand_reduced(k, g, shape, axis)]


def cast_to_accumulator(k: Kernels, x: Array) -> Array:
    """Return `x` in the dtype of its sums and products."""
    return k.cast(x, k.get_accumulator_dtype(k.dtype_of(x)))


@decomposition
def sum(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """Return the sum, without drift or intermediate overflow."""
    if k.dtype_of(x).kind < FLOAT:
        return k.sum_unguarded(x, axis, keepdims)
    return avoid_overflow(k, lambda x: k.sum_unguarded(x, axis, keepdims), [x])


@vjp_rule(sum)
def _sum_vjp(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Vjp:
    shape = x.shape
    return sum(k, x, axis=axis, keepdims=keepdims), [lambda g: expand_reduced(k, g, shape, axis)]


def sum_and_divide(k: Kernels, x: Array, divisor: Any, axis: Shape, keepdims: bool) -> Array:
    """Return the sum of a floating `x` over `divisor`, even if the sum itself overflows."""

    def compute(x: Array, divisor: Any) -> Array:
        return k.divide(k.sum_unguarded(x, axis, keepdims), divisor)

    return avoid_overflow(k, compute, [x], divisor)


def compute_product(k: Kernels, product: Callable[[Array], Array], x: Array) -> Array:
    """Return `product(x)`. In single precision it could drift, or overflow in between."""
    if k.dtype_of(x).precision == FLOAT32.precision:
        return compute_in_double(k, product, x)
    return product(cast_to_accumulator(k, x))


@decomposition
def count_nonzero(k: Kernels, x: Array, *, axis: Shape, keepdims: bool) -> Array:
    """Return the number of nonzero elements."""
    return sum(k, x if k.dtype_of(x).kind == BOOL else x != 0, axis=axis, keepdims=keepdims)


@inline_decomposition
def count_where(k: Kernels, valid: Array, shape: Shape, axis: Shape, keepdims: bool) -> Array:
    """Count the valid elements of a tensor of `shape`. The result is as compact as `valid`."""
    count = count_nonzero(k, valid, axis=axis, keepdims=keepdims)
    if 1 not in valid.shape:
        return count
    repeat_count = shapes.count_elements(
        shape, [reduced_axis for reduced_axis in axis if valid.shape[reduced_axis] == 1]
    )
    return count if repeat_count == 1 else count * repeat_count
