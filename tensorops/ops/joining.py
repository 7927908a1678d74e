"""Ops that join and split."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, overload

from tensorops import shapes
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    Vjp,
    inline_decomposition,
    mask_rule,
    vjp_rule,
)
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import op_spec
from tensorops.protocols import M, Masked, T, X
from tensorops.shapes import Shape, as_axis, as_sizes

if TYPE_CHECKING:
    from tensorops.masked import MaskedTensor


@mask_rule(Primitives.concat)
def _concat_masked(m: MaskedKernels, arrays: Sequence[Array], *, axis: int) -> Array:
    k, (values, masks, are_full) = m.plain, _unwrap_all(m, arrays)
    if not are_full:
        common = shapes.broadcast(
            "concat", *[shapes.replace_axis(mask.shape, axis, 1) for mask in masks]
        )
        masks = [
            k.broadcast_to(valid, shapes.replace_axis(common, axis, x.shape[axis]))
            for x, valid in zip(values, masks, strict=True)
        ]
    return m.wrap(k.concat(values, axis=axis), k.concat(masks, axis=axis))


@vjp_rule(Primitives.concat)
def _concat_vjp(k: Kernels, arrays: Sequence[Array], *, axis: int) -> Vjp:
    bounds = pairwise(accumulate([x.shape[axis] for x in arrays], initial=0))
    pullbacks = [lambda g, pair=pair: k.narrow(g, axis, *pair) for pair in bounds]
    return k.concat(arrays, axis=axis), pullbacks


def _unwrap_all(m: MaskedKernels, arrays: Sequence[Array]) -> tuple[list[Array], list[Array], bool]:
    """Return the values, the masks, and whether each mask has its values' shape."""
    values, masks, are_full = [], [], True
    for x in arrays:
        native_values, valid = m.get_parts(x)
        values.append(native_values)
        masks.append(valid)
        are_full = are_full and valid.shape == native_values.shape
    return values, masks, are_full


def _stack_by_concat(k: Primitives, arrays: Sequence[Array], axis: int) -> Array:
    shape = (*arrays[0].shape[:axis], 1, *arrays[0].shape[axis:])
    return k.concat([k.reshape(x, shape) for x in arrays], axis=axis)


@inline_decomposition
def stack(k: Kernels, arrays: Sequence[Array], axis: int) -> Array:
    """Return tensors of one shape joined along a new axis."""
    return _stack_by_concat(k, arrays, axis)


@mask_rule(stack)
def _stack_masked(m: MaskedKernels, arrays: Sequence[Array], axis: int) -> Array:
    k, (values, masks, are_full) = m.plain, _unwrap_all(m, arrays)
    if are_full:
        return m.wrap(stack(k, values, axis), stack(k, masks, axis))
    return _stack_by_concat(m, arrays, axis)


@inline_decomposition
def split(k: Kernels, x: Array, sizes: Shape, axis: int) -> Sequence[Array]:
    """Return consecutive slices of `x` that together cover `axis`."""
    parts, start = [], 0
    for size in sizes:
        parts.append(k.narrow(x, axis, start, start + size))
        start += size
    return parts


@mask_rule(split)
def _split_masked(m: MaskedKernels, x: Array, sizes: Shape, axis: int) -> Sequence[Array]:
    k, (values, valid) = m.plain, m.get_parts(x)
    masks = [valid] * len(sizes) if valid.shape[axis] == 1 else split(k, valid, sizes, axis)
    return [m.wrap(*pair) for pair in zip(split(k, values, sizes, axis), masks, strict=True)]


def check_concat(op: str, tensors: Sequence[Array], axis: int) -> int:
    """Return `axis` as a non-negative index, or raise if `tensors` differ on another axis."""
    first = tensors[0].shape
    axis = as_axis(op, axis, len(first))
    for x in tensors[1:]:
        shape = x.shape
        if shape != first and (
            len(shape) != len(first)
            or shapes.replace_axis(shape, axis) != shapes.replace_axis(first, axis)
        ):
            raise ShapeError(
                f"{op}: arrays must have equal sizes except on axis={axis}, "
                f"got {shapes.format_shapes(first, shape)}"
            )
    return axis


def find_other_shape(tensors: Sequence[Array]) -> Shape | None:
    """Return the first shape that differs from that of the first tensor, or None."""
    shape = tensors[0].shape
    for x in tensors[1:]:
        if x.shape != shape:
            return tuple(x.shape)
    return None


class JoiningOps(OpsBase[T]):
    """Ops that join and split. The mask moves with the values.

    Incompatible shapes raise `ShapeError`, and an axis out of range `AxisError`.
    """

    _family = "shape"

    @overload
    def concat(self, arrays: Sequence[M], /, *, axis: int | None = 0) -> M: ...  # type: ignore[overload-overlap]
    @overload
    def concat(self, arrays: Sequence[T], /, *, axis: int | None = 0) -> T: ...
    @overload
    def concat(
        self, arrays: Sequence[T | Masked], /, *, axis: int | None = 0
    ) -> "MaskedTensor[T]": ...
    @op_spec()
    def concat(self, arrays: Sequence[Any], /, *, axis: int | None = 0) -> Any:
        """Return the tensors concatenated along an existing axis, in their promoted dtype.

        Args:
            arrays: A non-empty list or tuple of tensors with equal sizes except on `axis`.
            axis: The axis to concatenate along; None flattens each tensor first.

        >>> ops.concat([ops.asarray([1, 2]), ops.asarray([0.5])]).tolist()
        [1.0, 2.0, 0.5]
        """
        k, tensors = self._promote_sequence("concat", arrays)
        if axis is None:
            return k.concat([k.reshape(x, (math.prod(x.shape),)) for x in tensors], axis=0)
        return k.concat(tensors, axis=check_concat("concat", tensors, axis))

    @overload
    def stack(self, arrays: Sequence[M], /, *, axis: int = 0) -> M: ...  # type: ignore[overload-overlap]
    @overload
    def stack(self, arrays: Sequence[T], /, *, axis: int = 0) -> T: ...
    @overload
    def stack(self, arrays: Sequence[T | Masked], /, *, axis: int = 0) -> "MaskedTensor[T]": ...
    @op_spec()
    def stack(self, arrays: Sequence[Any], /, *, axis: int = 0) -> Any:
        """Return the tensors stacked along a new axis, in their promoted dtype.

        Args:
            arrays: A non-empty list or tuple of tensors of one shape.
            axis: The position of the new axis in the result.
        """
        k, tensors = self._promote_sequence("stack", arrays)
        rank, other = tensors[0].ndim + 1, find_other_shape(tensors)
        axis = as_axis("stack", axis, rank)
        if other is not None:
            given = shapes.format_shapes(tensors[0].shape, other)
            raise ShapeError(f"stack: arrays must have equal shapes, got {given}")
        shapes.check_max_rank("stack", rank)
        return stack(k, tensors, axis)

    @op_spec()
    def split(self, x: X, sizes: Sequence[int], /, *, axis: int = 0) -> tuple[X, ...]:
        """Return consecutive slices of `x` along `axis`, which may be views.

        Args:
            x: The tensor to split.
            sizes: The size of each slice; they must sum to the size of `axis`.
            axis: The axis to split.

        >>> [piece.tolist() for piece in ops.split(ops.arange(5), [2, 3])]
        [[0, 1], [2, 3, 4]]
        """
        k, tensor = self._promote_operand("split", x)
        axis = as_axis("split", axis, tensor.ndim)
        if isinstance(sizes, int):
            raise DTypeError(f"split: sizes must be a sequence of ints, got sizes={sizes}")
        lengths = as_sizes("split", "sizes", sizes)
        if sum(lengths) != tensor.shape[axis]:
            raise ShapeError(
                f"split: sizes must sum to {tensor.shape[axis]}, the size of axis={axis}, "
                f"got sizes={list(lengths)}"
            )
        return tuple(split(k, tensor, lengths, axis))

    @op_spec()
    def unstack(self, x: X, /, *, axis: int = 0) -> tuple[X, ...]:
        """Return one slice of `x` per index of `axis`, without that axis. They may be views.

        Args:
            x: The tensor to split.
            axis: The axis to remove.
        """
        k, tensor = self._promote_operand("unstack", x)
        axis = as_axis("unstack", axis, tensor.ndim)
        if tensor.shape[axis] > shapes.MAX_PARTS:
            raise ShapeError(
                f"unstack: {tensor.shape[axis]} slices along axis={axis} exceed the limit of "
                f"{shapes.MAX_PARTS:,} tensors"
            )
        shape = shapes.replace_axis(tensor.shape, axis)
        pieces = split(k, tensor, (1,) * tensor.shape[axis], axis)
        return tuple([k.reshape(piece, shape) for piece in pieces])
