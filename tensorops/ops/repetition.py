"""Ops that repeat elements or whole tensors."""

import math
from collections.abc import Sequence

from tensorops import shapes
from tensorops.dtypes import ANY, INTEGER
from tensorops.errors import MaskError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    mask_rule,
    unwrap,
    vjp_rule,
)
from tensorops.ops import summation
from tensorops.ops.base import OpsBase
from tensorops.ops.indexing import index_select
from tensorops.ops.spec import op_spec
from tensorops.protocols import Index, T, X
from tensorops.shapes import Shape, as_axis, as_size, as_sizes


@mask_rule(Primitives.tile)
def _tile_masked(m: MaskedKernels, x: Array, times: Shape) -> Array:
    values, valid = m.get_parts(x)
    mask_repeats = tuple(
        [1 if valid.shape[axis] == 1 else count for axis, count in enumerate(times)]
    )
    return m.wrap(m.plain.tile(values, times), m.plain.tile(valid, mask_repeats))


@mask_rule(Primitives.repeat)
def _repeat_masked(m: MaskedKernels, x: Array, times: int, *, axis: int) -> Array:
    values, valid = m.get_parts(x)
    if valid.shape[axis] != 1:
        valid = m.plain.repeat(valid, times, axis=axis)
    return m.wrap(m.plain.repeat(values, times, axis=axis), valid)


@vjp_rule(Primitives.tile)
def _tile_vjp(k: Kernels, x: Array, times: Shape) -> Vjp:
    shape = x.shape

    def pull_back(gradient: Array) -> Array:
        for axis, count in enumerate(times):
            if count != 1:
                sizes = shapes.replace_axis(gradient.shape, axis, count, shape[axis])
                gradient = k.sum_unguarded(
                    k.reshape(k.upcast_half(gradient), sizes), (axis,), False
                )
        return gradient

    return k.tile(x, times), [pull_back]


@vjp_rule(Primitives.repeat)
def _repeat_vjp(k: Kernels, x: Array, times: int, *, axis: int) -> Vjp:
    sizes = shapes.replace_axis(x.shape, axis, x.shape[axis], times)
    return k.repeat(x, times, axis=axis), [
        lambda g: k.sum_unguarded(k.reshape(k.upcast_half(g), sizes), (axis + 1,), False)
    ]


class RepetitionOps(OpsBase[T]):
    """Ops that repeat. The mask is repeated with the values.

    Negative counts, and results beyond the size limits, raise `ShapeError`.
    """

    _family = "shape"

    @op_spec(ANY)
    def repeat(self, x: X, repeats: Index, /, *, axis: int | None = None) -> X:
        """Return `x` with each slice along `axis` repeated consecutively.

        Args:
            x: The tensor to repeat.
            repeats: One non-negative count for all slices, or a vector with one per slice.
            axis: The axis to repeat along; None flattens `x` first.

        Raises:
            MaskError: If `repeats` is masked.

        >>> ops.repeat(ops.asarray([1, 2]), 2).tolist()
        [1, 1, 2, 2]
        >>> ops.repeat(ops.asarray([1, 2]), [0, 3]).tolist()
        [2, 2, 2]
        """
        k, tensor = self._promote_operand("repeat", x)
        if axis is None:
            tensor, axis = k.reshape(tensor, (math.prod(tensor.shape),)), 0
        axis = as_axis("repeat", axis, tensor.ndim)
        if type(repeats) is int:
            times = shapes.make_axis_shape(axis, tensor.ndim, as_size("repeat", "repeats", repeats))
            self._check_repetitions("repeat", tensor.shape, times)
            if 0 in tensor.shape:  # NumPy would still loop over the other axes
                return k.tile(tensor, times)
            return k.repeat(tensor, repeats, axis=axis)
        plain, length = k.plain, tensor.shape[axis]
        _, (_, item), like = self._canonicalize_operands("repeat", (tensor, repeats))
        if isinstance(item, MaskedTensorBase):
            raise MaskError("repeat: repeats cannot be masked; call repeats.filled(0) first")
        if getattr(item, "shape", ()) != (0,):
            INTEGER.resolve("repeat", self._get_common_dtype("repeat", [item]))
        counts = self._convert_operand("repeat", item, plain.index_dtype, like)
        shapes.check_broadcasts_to("repeat", counts.shape, (length,))
        plain.check_readable("repeat", counts)
        counts = plain.require(
            counts, counts >= 0, ShapeError, "repeat: repeats must not be negative"
        )
        counts = plain.broadcast_to(counts, (length,))
        as_floats = plain.cast(counts, plain.widest_float)  # an integer sum could wrap
        total = int(summation.sum(plain, as_floats, axis=(0,), keepdims=False))
        self._check_size("repeat", shapes.replace_axis(tensor.shape, axis, total))
        index = plain.arange(length, plain.device_of(like))
        if length:
            index = plain.repeat(index, counts, axis=0)
        dtype = self._dtype_info_by_native[tensor.dtype]
        if dtype.is_half and plain.tracks_gradient(unwrap(tensor)):  # which sums over the copies
            return k.cast(index_select(k, k.upcast_half(tensor), index, axis), dtype)
        return index_select(k, tensor, index, axis)

    def _check_repetitions(self, op: str, shape: Shape, times: Shape) -> None:
        """Raise `ShapeError` if `times[i]` copies along each axis `i` would exceed a limit."""
        # A framework broadcasts before it reshapes, so a size or count of 0 is counted as 1.
        self._check_size(
            op, [max(size, 1) * max(n, 1) for size, n in zip(shape, times, strict=True)]
        )

    @op_spec(ANY)
    def repeat_dim(self, x: X, times: int, /, *, axis: int) -> X:
        """Return `times` copies of `x`, concatenated along `axis`.

        Args:
            x: The tensor to repeat.
            times: The number of copies.
            axis: The axis to concatenate along.

        >>> ops.repeat_dim(ops.asarray([1, 2]), 2, axis=0).tolist()
        [1, 2, 1, 2]
        """
        k, tensor = self._promote_operand("repeat_dim", x)
        axis = as_axis("repeat_dim", axis, tensor.ndim)
        counts = shapes.make_axis_shape(axis, tensor.ndim, as_size("repeat_dim", "times", times))
        self._check_repetitions("repeat_dim", tensor.shape, counts)
        return k.tile(tensor, counts)

    @op_spec(ANY)
    def tile(self, x: X, repetitions: Sequence[int], /) -> X:
        """Return copies of `x`, concatenated along each of its last axes.

        Args:
            x: The tensor to repeat.
            repetitions: The number of copies along each axis. Leading 1s are added to it, or to the
                shape of `x`, until the lengths are equal.
        """
        k, tensor = self._promote_operand("tile", x)
        times = as_sizes("tile", "repetitions", repetitions)
        if not times:
            return k.copy(tensor)
        shape = (1,) * (len(times) - tensor.ndim) + tuple(tensor.shape)
        times = (1,) * (len(shape) - len(times)) + times
        self._check_repetitions("tile", shape, times)
        return k.tile(k.reshape(tensor, shape), times)
