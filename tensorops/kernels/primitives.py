"""The closed set of kernels that a backend implements. All others are built from these.

A transformation, such as masking, implements this interface too.
"""

import builtins
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorops import shapes
from tensorops.dtypes import BOOL, COMPLEX, FLOAT, FLOAT32, FLOAT64, INT, DType, Scalar
from tensorops.kernels.standard import Array, StandardKernels
from tensorops.shapes import Shape

if TYPE_CHECKING:
    from tensorops.kernels.base import Kernels

Key = tuple[int | slice | None, ...]
"""One part per axis, and None for new ones: an int, possibly negative, or an ascending slice."""

Slices = tuple[slice, ...]
"""One slice per axis, each with explicit bounds inside the axis and a positive step."""

BLOCK = 512
"""A running float32 sum of this many same-sign terms has a relative error of at most 3e-5."""


class Primitives(StandardKernels):
    """The standard's kernels, and those below, whose bodies are defaults for plain tensors."""

    native: dict[str, Any]
    dtype_info_by_native: dict[Any, DType]

    @property
    def plain(self) -> "Kernels":
        """The backend's own kernels, which also answer questions about devices and tracing."""
        raise NotImplementedError

    def dtype_of(self, x: Array) -> DType:
        """Return the `DType` of `x`."""
        return self.dtype_info_by_native[x.dtype]

    # These also take masked tensors.

    def full_like(self, x: Array, value: Scalar, dtype: DType) -> Array:
        """Return a tensor filled with `value`, with the shape and device of `x`."""
        return self.xp.full_like(x, value, dtype=self.native[dtype.name])

    def copy(self, x: Array) -> Array:
        """Return `x` in newly allocated memory."""
        return self.xp.astype(x, x.dtype, copy=True)

    def cast(self, x: Array, dtype: DType) -> Array:
        """Return `x` as `dtype`. Floats saturate in an integer dtype, and NaN becomes 0."""
        source = self.dtype_info_by_native[x.dtype]
        if source is dtype:
            return x
        if source.kind == FLOAT and dtype.kind == INT:
            return self.saturate(self.upcast_half(x), dtype)
        if source.kind == COMPLEX and dtype.kind == BOOL:
            return x != 0
        return self.convert(x, dtype)

    def upcast_half(self, x: Array) -> Array:
        """Return a half-precision tensor as float32, and any other unchanged."""
        return self.convert(x, FLOAT32) if self.dtype_info_by_native[x.dtype].is_half else x

    def slice(self, x: Array, key: Key) -> Array:
        """Return `x[key]`."""
        return x[key]

    def narrow(self, x: Array, axis: int, start: int, stop: int) -> Array:
        """Return `start:stop` of one axis."""
        key = [builtins.slice(0, size, 1) for size in x.shape]
        key[axis] = builtins.slice(start, stop, 1)
        return self.slice(x, tuple(key))

    def slice_assign(self, x: Array, key: Slices, value: Array, donate: bool) -> Array:
        """Return `x` with `x[key]` replaced by `value`, which has its rank and broadcasts."""
        raise NotImplementedError

    def sort(self, x: Array, *, axis: int, descending: bool) -> Array:
        """Return the sorted values, NaN last. Ties keep their order."""
        if not descending:
            return self.xp.sort(x, axis=axis, stable=True)
        # Namespaces reverse ties, which affects gradients and the signs of zeros.
        ascending = self.xp.sort(self.flip(x, axis=(axis,)), axis=axis, stable=True)
        return self.flip(ascending, axis=(axis,))

    def erf(self, x: Array) -> Array:
        """Return the error function of a real floating tensor."""
        raise NotImplementedError

    # These take only plain tensors.

    def full(self, shape: Shape, value: Scalar, dtype: DType, device: Any) -> Array:
        """Return a tensor filled with `value`, which fits `dtype`."""
        native = self.native[dtype.name]
        if value == 0 and not isinstance(value, complex) and math.copysign(1, value) > 0:
            return self.xp.zeros(shape, dtype=native, device=device)
        return self.xp.full(shape, value, dtype=native, device=device)

    def make_scalar(self, value: Scalar, dtype: DType, like: Array) -> Array:
        """Return `value` as a 0-d operand for an elementwise kernel that also takes `like`."""
        return self.full(
            (), bool(value) if dtype.kind == BOOL else value, dtype, self.plain.device_of(like)
        )

    def arange(self, length: int, device: Any) -> Array:
        """Return the indices below `length`."""
        return self.xp.arange(length, dtype=self.native[self.plain.index_dtype.name], device=device)

    def from_python(self, data: Sequence[Any], dtype: DType, device: Any) -> Array:
        """Return nested numbers as a tensor; raise OverflowError or ValueError as NumPy does."""
        host = FLOAT32 if dtype.name == "bfloat16" else dtype  # which NumPy may lack
        with np.errstate(over="ignore"):
            array = np.asarray(data, dtype=host.name)
        return self.cast(self.plain.from_numpy(array, device), dtype)

    def convert(self, x: Array, dtype: DType) -> Array:
        """Return `x` cast as the framework casts it."""
        return self.xp.astype(x, self.native[dtype.name], copy=False)

    def saturate(self, x: Array, dtype: DType) -> Array:
        """Cast float32 or float64 to the integer `dtype`."""
        # Both bounds are zero or powers of two, so they are exactly representable.
        low, limit = float(dtype.min), float(dtype.max + 1)
        in_range = self.where((x >= low) & (x < limit), x, self.make_scalar(0, self.dtype_of(x), x))
        result = self.where(
            x < low, self.make_scalar(dtype.min, dtype, x), self.convert(in_range, dtype)
        )
        return self.where(x >= limit, self.make_scalar(dtype.max, dtype, x), result)

    def fill(self, x: Array, valid: Array, value: Scalar) -> Array:
        """Return `x` with `value` where the bool `valid` is false. The two broadcast."""
        return self.where(valid, x, self.make_scalar(value, self.dtype_of(x), x))

    def scatter(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        """Return `x` with `values` combined in at `index`; with "set" the last write wins.

        `index` and `values` have `x`'s rank and agree on `axis`; on other axes they broadcast.
        """
        raise NotImplementedError

    def sum_unguarded(self, x: Array, axis: Shape, keepdims: bool) -> Array:
        """Return the sum, without drift. A partial sum may overflow."""
        dtype = self.dtype_of(x)
        if dtype.kind < FLOAT:
            x = self.cast(x, self.plain.get_accumulator_dtype(dtype))
        elif (
            dtype.precision < FLOAT64.precision and shapes.count_elements(x.shape, axis) > 2 * BLOCK
        ):
            shape = shapes.get_reduced_shape(x.shape, axis, keepdims)
            for reduced_axis in sorted(axis, reverse=True):
                x = self._sum_in_blocks(x, reduced_axis)
            return self.reshape(x, shape)
        return self.xp.sum(x, axis=axis, keepdims=keepdims)

    def _sum_in_blocks(self, x: Array, axis: int) -> Array:
        length = x.shape[axis]
        if length <= BLOCK:
            return self.xp.sum(x, axis=axis, keepdims=True)
        blocked_length = length - length % BLOCK
        shape = shapes.replace_axis(x.shape, axis, blocked_length // BLOCK, BLOCK)
        blocks = self.reshape(self.narrow(x, axis, 0, blocked_length), shape)
        total = self._sum_in_blocks(self.xp.sum(blocks, axis=axis + 1), axis)
        if blocked_length == length:
            return total
        return total + self._sum_in_blocks(self.narrow(x, axis, blocked_length, length), axis)

    def prod_unguarded(self, x: Array, axis: Shape, keepdims: bool) -> Array:
        """Return the product in the dtype of `x`. A partial product may overflow."""
        return self.xp.prod(x, axis=axis, keepdims=keepdims)

    def cumsum(self, x: Array, axis: int, dtype: DType) -> Array:
        """Return running sums in `dtype`. A partial sum may overflow."""
        return self.xp.cumulative_sum(x, axis=axis, dtype=self.native[dtype.name])

    def cumprod(self, x: Array, axis: int) -> Array:
        """Return running products in the dtype of `x`. A partial product may overflow."""
        return self.xp.cumulative_prod(x, axis=axis)
