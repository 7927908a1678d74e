"""Argument conversion for the libraries built on `Ops`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, TensorOpsError
from tensorops.ops import Ops
from tensorops.protocols import Device


@contextmanager
def attribute_errors_to(subject: str) -> Iterator[None]:
    """Replace the op name in errors raised within the context with `subject`, the public name."""
    try:
        yield
    except (TensorOpsError, OverflowError, IndexError) as error:
        error.args = (f"{subject}: {str(error).split(': ', 1)[-1]}",)
        raise


def get_ops_and_device(*operands: Any) -> tuple[Ops[Any], Device]:
    """Return the operands' one backend, and the first tensor's device; NumPy for Python data."""
    tensors = [x for x in operands if hasattr(x, "dtype") and not isinstance(x, np.generic)]
    if not tensors:
        return get_ops("numpy"), None
    ops = get_ops(*tensors)
    return ops, ops.device_of(tensors[0])


def as_integers(subject: str, ops: Ops[Any], data: Any, device: Device) -> Any:
    """Return integers of any width, in a tensor or a list, as a tensor on `device`."""
    with attribute_errors_to(subject):
        try:
            x = ops.asarray(data, device=device)
        except OverflowError:  # for an int64 array, the backend's error explains how to enable it
            x = ops.asarray(get_ops("numpy").asarray(data), device=device)
    if 0 in x.shape:  # an empty list has no dtype of its own
        return ops.zeros(x.shape, dtype=ops.index_dtype, device=device)
    if not ops.isdtype(x.dtype, "integral"):
        raise DTypeError(f"{subject} must be of an integer dtype, not {ops.dtype_name(x)}")
    return x
