"""Creation ops, conversion ops and dtype queries."""

import math
from functools import partial
from typing import Any

from .arrays import (
    Array,
    Shape,
    apply_elementwise,
    build_array,
    cast,
    flatten,
    get_common_dtype,
    replace_item,
)
from .dtypes import convert, convert_scalar, get_float_dtype, get_kind, require


def _loses_whole_units(value: float) -> bool:
    """Whether neither the nearest float32 nor its shortest decimal form is `value`."""
    if not 2**24 <= abs(value) < 2**53:
        return False
    stored = convert(value, "float32")
    decimals = (float(f"{stored:.{digits}e}") for digits in range(9))
    return value not in (stored, next(x for x in decimals if convert(x, "float32") == stored))


def asarray(obj: Any, *, dtype: str | None = None, copy: bool | None = None) -> Array:
    """Nested lists or a tensor as a tensor."""
    if isinstance(obj, Array):
        return astype(obj, dtype or obj.dtype)
    shape, values = flatten(obj)
    if dtype is None:
        dtype = get_common_dtype(*values) if values else "float32"
        require(dtype != "float32" or not any(map(_loses_whole_units, values)), "DTypeError")
    return Array(shape, dtype, [convert_scalar(value, dtype) for value in values])


def astype(x: Array, dtype: str, *, copy: bool = True) -> Array:
    """`x` converted to `dtype`; discarding an imaginary part raises `DTypeError`."""
    require(get_kind(x.dtype) != "c" or get_kind(dtype) in "bc", "DTypeError")
    return cast(x, dtype)


def stop_gradient(x: Array) -> Array:
    """`x` unchanged."""
    return x


def full(shape: int | Shape, fill_value: Any, *, dtype: str | None = None) -> Array:
    """An array of `shape` filled with `fill_value`."""
    shape = (shape,) if isinstance(shape, int) else shape
    require(all(size >= 0 for size in shape), "ShapeError")
    dtype = dtype or get_common_dtype(fill_value)
    value = convert_scalar(fill_value, dtype)
    return build_array(shape, dtype, lambda _: value)


def full_like(x: Array, fill_value: Any, *, dtype: str | None = None) -> Array:
    """`fill_value` wherever `x` is valid."""
    dtype = dtype or x.dtype
    value = convert_scalar(fill_value, dtype)
    return apply_elementwise(lambda _: value, dtype, x)


def arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: str | None = None) -> Array:
    """`start, start + step, ...` up to but without `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    require(step != 0, "ValueError")
    count = max(math.ceil((stop - start) / step), 0)
    dtype = dtype or get_common_dtype(start, stop, step)
    return Array((count,), dtype, [convert_scalar(start + i * step, dtype) for i in range(count)])


def linspace(
    start: Any, stop: Any, num: int, *, dtype: str | None = None, endpoint: bool = True
) -> Array:
    """`num` evenly spaced values."""
    require(num >= 0, "ValueError")
    step = (stop - start) / max(num - endpoint, 1)
    dtype = dtype or get_float_dtype(get_common_dtype(start, stop))
    return build_array((num,), dtype, lambda p: start + p[0] * step)


def eye(n_rows: int, n_cols: int | None = None, *, k: int = 0, dtype: str = "float32") -> Array:
    """Ones on diagonal `k`."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    require(min(shape) >= 0, "ShapeError")
    return build_array(shape, dtype, lambda p: p[1] - p[0] == k)


def tril(x: Array, *, k: int = 0) -> Array:
    """Valid zeros above diagonal `k`."""
    require(x.ndim >= 2, "ShapeError")
    return build_array(x.shape, x.dtype, lambda p: x[p] if p[-1] - p[-2] <= k else 0)


def triu(x: Array, *, k: int = 0) -> Array:
    """Valid zeros below diagonal `k`."""
    require(x.ndim >= 2, "ShapeError")
    return build_array(x.shape, x.dtype, lambda p: x[p] if p[-1] - p[-2] >= k else 0)


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    """Each vector broadcast to the shape of the grid."""
    require(indexing in ("xy", "ij"), "ValueError")
    require(all(x.ndim == 1 for x in arrays), "ShapeError")
    axes = tuple(range(len(arrays)))
    if indexing == "xy" and len(arrays) > 1:
        axes = replace_item(replace_item(axes, 0, 1), 1, 0)
    shape = [arrays[axis].shape[0] for axis in axes]

    def broadcast_vector(x: Array, axis: int) -> Array:
        return build_array(shape, x.dtype, lambda p: x.data[p[axis]])

    return tuple(map(broadcast_vector, arrays, axes))


OPS = {
    **dict.fromkeys(["zeros", "empty"], partial(full, fill_value=0, dtype="float32")),
    **dict.fromkeys(["zeros_like", "empty_like"], partial(full_like, fill_value=0)),
    "ones": partial(full, fill_value=1, dtype="float32"),
    "ones_like": partial(full_like, fill_value=1),
}
