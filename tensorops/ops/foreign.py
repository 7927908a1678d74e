"""Reads arrays of libraries that are not backends, without dropping their masks."""

from collections.abc import Buffer, Iterator, Mapping, MappingView, Set
from typing import Any

import numpy as np

from tensorops import registry
from tensorops.dtypes import DTYPES
from tensorops.errors import DTypeError, MaskError

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def is_array_like(x: Any) -> bool:
    """Return whether NumPy converts `x` as a whole, and not element by element."""
    return isinstance(x, Buffer) or any([hasattr(x, name) for name in _ARRAY_PROTOCOLS])


def is_custom_sequence(x: Any) -> bool:
    """Return whether `x` is a sequence, such as a deque, that is equivalent to `list(x)`."""
    kind = type(x)
    is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    is_array = is_array_like(x) or hasattr(x, "shape")
    return is_sequence and not is_array and not isinstance(x, (str, Mapping))


def read_foreign_array(op: str, x: Any) -> Any:
    """Return `x` as a backend's tensor. A mask or nulls make that a masked NumPy array."""
    kind = type(x)
    if hasattr(kind, "dims") and hasattr(kind, "data"):
        x = x.data  # xarray's `__array__` drops the mask of the array that it wraps
        if registry.find_backend(type(x)) is not None:
            return x
    if x is None:
        raise DTypeError(
            f"{op}: None is not a number; to mask out missing values in a list, use "
            "MaskedTensor.from_nan(np.array(data, dtype=float))"
        )
    if not is_array_like(x):
        check_no_mask(op, x)
        is_iterable = isinstance(x, (Iterator, Set, MappingView))
        raise DTypeError(
            f"{op}: {kind.__name__} is not a number, a list or an array"
            + ("; convert it with list()" if is_iterable else "")
        )
    # `np.asarray` would drop a mask that `__array__` returns.
    array = _read_nullable(op, x) if _has_nulls(x) else np.asanyarray(x)
    if get_mask(array) is None:
        check_no_mask(op, x)
    if array.dtype.name not in DTYPES:
        raise DTypeError(
            f"{op}: {kind.__name__} data of dtype {array.dtype} is not numeric; "
            f"the dtypes are {', '.join(DTYPES)}"
        )
    if hasattr(kind, "is_null") and array.ndim > 1 and np.isnan(array).any():
        raise MaskError(
            f"{op}: a NaN in this nested {kind.__name__} may be a null; flatten it first"
        )
    return array


def get_mask(x: Any) -> Any:
    """Return the mask of `x` under the protocol of `numpy.ma`: true where masked out, or None."""
    return getattr(x, "_mask", None)


def check_no_mask(op: str, x: Any) -> None:
    """Raise `MaskError` if `x` has a mask array, which the caller is about to drop."""
    if hasattr(type(x), "isna"):
        return  # pandas: `_has_nulls` covers its masks, and its labels are attributes too
    for mask in (getattr(x, "mask", None), get_mask(x)):
        # A bool is `np.ma.nomask`, or netCDF4's auto-masking flag.
        is_array = hasattr(mask, "shape") and mask is not np.False_
        if is_array or isinstance(mask, (list, tuple)):
            raise MaskError(
                f"{op}: {type(x).__name__} has a mask, and libraries disagree on whether true "
                "means valid; pass its values and mask to MaskedTensor(values, valid=...)"
            )


def _drop_nulls(x: Any) -> Any:
    """Return a pandas, Arrow or polars object without its null rows, and anything else as it is."""
    for name in ("dropna", "drop_null", "drop_nulls"):
        if hasattr(type(x), name):
            return getattr(x, name)()
    return x


def _has_nulls(x: Any) -> bool:
    if hasattr(type(x), "isna"):  # in pandas, only extension dtypes have nulls: NaN is a value
        columns = [column for _, column in x.items()] if x.ndim == 2 else [x]
        return any([not isinstance(c.dtype, np.dtype) and c.isna().any() for c in columns])
    is_arrow = hasattr(type(x), "null_count") or hasattr(type(x), "drop_null")
    return is_arrow and len(_drop_nulls(x)) != len(x)


def _read_nullable(op: str, x: Any) -> Any:
    """Return a column as a masked array. Its `__array__` would round integers to make NaN."""
    if hasattr(type(x), "columns"):
        raise MaskError(
            f"{op}: the {type(x).__name__} holds nulls; convert each column with ops.asarray, "
            "then call ops.stack(columns, axis=1)"
        )
    is_null = np.asarray(x.isna() if hasattr(x, "isna") else x.is_null())
    kept = np.asarray(_drop_nulls(x))
    column = np.ma.MaskedArray(np.zeros((len(x), *kept.shape[1:]), kept.dtype), mask=True)
    column[~is_null] = kept
    return column
