"""The values and the mask of a plain or masked tensor."""

from typing import Any

from .arrays import Array, broadcast_shapes, build_array, cast, get_common_dtype
from .dtypes import get_kind_rank, require


def filled(x: Array, value: Any = 0) -> Array:
    """`x` with `value` at the masked-out elements."""
    require(not (isinstance(value, Array) and value.masked), "MaskError")
    is_zero = type(value) is int and value == 0
    require(
        is_zero or get_kind_rank(get_common_dtype(value)) <= get_kind_rank(x.dtype), "DTypeError"
    )
    fill = cast(False if is_zero else value, x.dtype)
    require(broadcast_shapes(x.shape, fill.shape) == x.shape, "ShapeError")
    return build_array(x.shape, x.dtype, lambda p: fill[p] if x[p] is None else x[p])


def get_valid_mask(x: Array) -> Array:
    """Whether each element is valid."""
    return build_array(x.shape, "bool", lambda position: x[position] is not None)
