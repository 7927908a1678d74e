"""Creates indices and zeros on the backend and device of a block's values."""

from typing import Any

from tensorops.dispatch import get_ops


def to_backend_of(values: Any, array: Any) -> Any:
    """Return a NumPy `array` as a tensor on the backend and device of `values`."""
    if type(values) is type(array):
        return array
    ops = get_ops(values)
    return ops.asarray(array, device=ops.device_of(values))


def make_zero_rows(values: Any, count: int) -> Any:
    """Return `count` rows of plain zeros, with the row shape and dtype of `values`."""
    ops = get_ops(values)
    return ops.zeros((count, *values.shape[1:]), dtype=values.dtype, device=ops.device_of(values))
