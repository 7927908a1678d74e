"""Promotion for comparisons, which must not silently round an integer or a Python number.

`a < b` has the same result if `a` is rounded down to the dtype of `b`, or `b` up to that of `a`.
A `direction` says how the first operand may be rounded: `DOWN`, `UP`, or for equality `NEITHER`,
where a value that the other dtype cannot represent becomes NaN.
"""

import math
from typing import Any

from tensorops.dtypes import (
    ANY,
    BOOL,
    COMPLEX,
    FLOAT,
    FLOAT32,
    INT,
    INT64,
    UINT8,
    DType,
    find_neighbors,
    get_real_dtype,
    is_representable,
)
from tensorops.errors import DTypeError
from tensorops.kernels import Array, Kernels, MaskedTensorBase, Primitives, unwrap
from tensorops.kernels.tape import detach
from tensorops.ops.base import OpsBase
from tensorops.ops.literals import PYTHON_DATA, Literal, TypedScalar, as_literal
from tensorops.ops.spec import SPECS

DOWN, NEITHER, UP = -1, 0, 1


def promote_exactly(
    ops: OpsBase[Any], op: str, x1: Any, x2: Any, direction: int
) -> tuple[Primitives, Array, Array]:
    """Like `_promote_operands`, in a dtype in which the comparison is exact.

    Call it within `enable_64_bits`: a list may need float64.
    """
    k, items, like = ops._canonicalize_operands(op, (x1, x2))
    dtype = SPECS[op].domain.resolve(op, ops._get_common_dtype(op, items))
    # If both operands are Python data, the one of the lower kind becomes the tensor.
    ranks = [ops._get_common_dtype(op, [item]).kind if _is_untyped(item) else -1 for item in items]
    index = 0 if ranks[0] <= ranks[1] else 1
    tensor, other = ops._to_tensor(op, items[index], like), items[1 - index]
    direction, like = -direction if index else direction, detach(unwrap(tensor))
    if not _is_untyped(other):
        other = ops._to_tensor(op, other, like)
    elif as_literal(other).kind != COMPLEX:
        other = _round_python_data(ops, op, as_literal(other), tensor, -direction)
        dtype = ops._get_common_dtype(op, (tensor, other))
    dtype = ops._resolve_domain(op, ANY, FLOAT32 if dtype.is_half else dtype)
    dtype = UINT8 if dtype.kind == BOOL else dtype
    tensor = _round_operand(ops, op, tensor, dtype, direction, like)
    other = _round_operand(ops, op, other, dtype, -direction, like)
    return (k, other, tensor) if index else (k, tensor, other)


def _round_operand(
    ops: OpsBase[Any], op: str, item: Any, dtype: DType, direction: int, like: Array
) -> Array:
    """Return a canonical operand as `dtype`, with integers rounded in `direction`."""
    input_dtype = None if type(item) in PYTHON_DATA else ops._dtype_info_by_native[item.dtype]
    if (
        input_dtype is None
        or input_dtype.kind != INT
        or dtype.kind < FLOAT
        or input_dtype.bits < dtype.precision
    ):
        return ops._convert_operand(op, item, dtype, like)
    values = unwrap(as_computable_integers(ops, op, item))
    rounded = _round_integers(ops.kernels, values, get_real_dtype(dtype), direction)
    rounded = ops.kernels.cast(rounded, dtype)
    return item._with_values(rounded) if isinstance(item, MaskedTensorBase) else rounded


def as_computable_integers(ops: OpsBase[Any], op: str, x: Array) -> Array:
    """Return integers in a dtype that the backend computes with, and not only stores."""
    input_dtype = ops._dtype_info_by_native[x.dtype]
    if input_dtype.name in ops.kernels.storage_dtypes and input_dtype.bits < 64:
        return ops._convert_operand(op, x, INT64, None)
    return ops._convert_operand(op, x, ops._resolve_domain(op, ANY, input_dtype), None)


def _round_python_data(
    ops: OpsBase[Any], op: str, data: Literal, tensor: Array, direction: int
) -> Array:
    """Return real `data` as a tensor that compares with `tensor` as `data` does."""
    input_dtype, like = ops._dtype_info_by_native[tensor.dtype], unwrap(tensor)
    dtype = UINT8 if input_dtype.kind == BOOL else FLOAT32 if input_dtype.is_half else input_dtype
    values = [_round_number(value, get_real_dtype(dtype), direction) for value in data.values]
    if dtype.kind == INT and any([type(value) is float for value in values]):
        dtype = ops.kernels.get_widest_float(like)
        for value in values:
            if type(value) is int and not is_representable(value, dtype):
                raise DTypeError(
                    f"{op}: no dtype holds both {value} and the numbers that "
                    f"{input_dtype.name} cannot represent; compare with them separately"
                )
    if not data.shape:
        return ops._convert_operand(op, values[0], dtype, like)
    return ops._convert_operand(
        op, Literal(data.shape, values, set(map(type, values))), dtype, like
    )


def _is_untyped(item: Any) -> bool:
    return type(item) in PYTHON_DATA and type(item) is not TypedScalar


def _round_number(value: Any, dtype: DType, direction: int) -> Any:
    """Return `value` rounded to the real `dtype`; an infinity or NaN if it has no such value."""
    if type(value) is float and dtype.kind == FLOAT and not dtype.max < abs(value) < math.inf:
        return value  # a Python float adopts the precision of a floating tensor
    below, above = find_neighbors(value, dtype)
    if value != value or (direction == NEITHER and below != above):
        return math.nan
    if direction == UP:
        return math.inf if above is None else above
    return -math.inf if below is None else below


def _round_integers(k: Kernels, x: Array, dtype: DType, direction: int) -> Array:
    """Return the integers `x` in the real floating `dtype`, rounded in `direction`."""
    nearest, exact_limit = k.convert(x, dtype), 2**dtype.precision
    if k.is_cheap_to_read(x) and (0 in x.shape or k.max(k.abs(nearest)) < exact_limit):
        return nearest
    input_dtype = k.dtype_of(x)
    restored = k.cast(nearest, input_dtype)
    is_above, is_below = (restored > x) | (nearest >= input_dtype.max + 1.0), restored < x
    if direction == NEITHER:
        return k.fill(nearest, ~(is_above | is_below), math.nan)
    neighbor = k.nextafter(nearest, k.make_scalar(direction * math.inf, dtype, nearest))
    return k.where(is_below if direction == UP else is_above, neighbor, nearest)
