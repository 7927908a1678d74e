"""Reductions of integers that neither round them to float32 first nor wrap in 32 bits."""

from collections.abc import Callable
from typing import Any

from tensorops.dtypes import FLOAT32, INT, INT64, NUMERIC
from tensorops.kernels import Array, Primitives, replace_values, unwrap
from tensorops.ops.base import OpsBase
from tensorops.ops.exact_promotion import as_computable_integers
from tensorops.protocols import DTypeLike
from tensorops.shapes import Shape, count_elements


def reduce_in_double(k: Primitives, reduce: Callable[[Array], Array], integers: Array) -> Array:
    """Return `reduce(integers)`, computed in double precision and rounded to float32."""
    with k.plain.enable_64_bits():
        wide = k.cast(integers, k.plain.get_widest_float(unwrap(integers)))
        return k.cast(reduce(wide), FLOAT32)


def subtract_maximum(ops: OpsBase[Any], op: str, integers: Array, axes: Shape) -> Array:
    """Return `integers` minus their maximum over `axes`, subtracted before the float32 cast."""
    k, plain = ops._get_kernels(integers), ops.kernels
    if 0 in integers.shape or not axes:
        return k.cast(integers, FLOAT32)
    integers = as_computable_integers(ops, op, integers)
    maximum = unwrap(k.max(integers, axis=axes, keepdims=True))
    difference = plain.convert(plain.subtract(maximum, unwrap(integers)), FLOAT32)
    # The difference is negative only if it wrapped.
    unwrapped = -(2.0 ** k.dtype_of(maximum).bits) - difference
    return replace_values(integers, plain.where(difference < 0, unwrapped, -difference))


def may_overflow(k: Primitives, op: str, x: Array, axes: Shape) -> bool:
    """Return whether a sum or product `op` could wrap only because the backend is 32-bit."""
    dtype, index_dtype = k.dtype_of(x), k.plain.index_dtype
    if index_dtype is INT64 or dtype.kind != INT or 0 in x.shape:
        return False
    term_count = count_elements(x.shape, axes)
    is_bounded = op.endswith("sum") and isinstance(term_count, int)
    return not (is_bounded and term_count * (dtype.max + 1) <= index_dtype.max + 1)


def accumulate_checked(
    k: Primitives, op: str, accumulate: Callable[[Array], Array], x: Array
) -> Array:
    """Return `accumulate(x)`, raising `OverflowError` where 64 bits would not have wrapped."""
    plain = k.plain
    dtype = plain.get_accumulator_dtype(k.dtype_of(x))
    with plain.enable_64_bits():
        wide = accumulate(k.cast(x, INT64))
        result = k.cast(wide, dtype)
        is_in_range = plain.equal(plain.cast(unwrap(result), INT64), unwrap(wide))
    message = (
        f"{op}: the result overflows {dtype.name}, and {plain.name} is in 32-bit mode; "
        f"enable 64 bits, or pass dtype={dtype.name!r} to wrap"
    )
    return replace_values(
        result, plain.require(unwrap(result), is_in_range, OverflowError, message)
    )


def cast_input(ops: OpsBase[Any], op: str, x: Any, dtype: DTypeLike) -> Array:
    """Return the operand of a sum or product in the `dtype` that the user requested."""
    requested = ops._resolve_domain(op, NUMERIC, ops._resolve_new_dtype(op, dtype))
    return ops._cast(op, ops._as_tensor(op, x), requested)
