"""A tensorops backend for array-api-strict, which allows nothing beyond the Array API standard."""

from contextlib import AbstractContextManager
from typing import Any

import array_api_strict as xp
import numpy as np

from tensorops.kernels import Array
from tensorops_array_api import ArrayApiKernels


class StrictKernels(ArrayApiKernels):
    """The namespace supplies the kernels. Each override fixes a conformance failure."""

    name = "strict"
    tensor_types = (type(xp.empty(0)),)

    def __init__(self) -> None:
        super().__init__(xp)

    def quiet(self) -> AbstractContextManager[Any]:
        """Suppress NumPy's floating-point warnings, which masked-out values would trigger."""
        return np.errstate(all="ignore")

    def bitwise_left_shift(self, x: Array, count: Array) -> Array:
        """Shift by any count; the namespace raises for a negative `count`."""
        return xp.bitwise_left_shift(x, _replace_negative_counts(count))

    def bitwise_right_shift(self, x: Array, count: Array) -> Array:
        """Shift by any count; the namespace raises for a negative `count`."""
        return xp.bitwise_right_shift(x, _replace_negative_counts(count))


def _replace_negative_counts(count: Array) -> Array:
    """Return `count` with negative values replaced by 64, which shifts every bit out."""
    return xp.where(count < 0, 64, count)
