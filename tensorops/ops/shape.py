"""Ops that rearrange one tensor's axes. A mask stays as compact as it can."""

import math
from collections.abc import Sequence
from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY
from tensorops.errors import ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    mask_rule,
    vjp_rule,
)
from tensorops.kernels.autodiff import pass_through
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import op_spec
from tensorops.protocols import AnyTensor, T, X
from tensorops.shapes import Axes, Shape, as_axes, as_axis, as_ints, as_sizes


@mask_rule(Primitives.reshape)
def _reshape_masked(m: MaskedKernels, x: Array, shape: Shape) -> Array:
    k = m.plain
    if not isinstance(x, MaskedTensorBase):
        return k.reshape(x, shape)
    values, valid, after = k.reshape(x._values, shape), x._valid, shape
    if valid.shape != x._values.shape:
        before, after = _compute_mask_shapes(x._values.shape, valid.shape, tuple(values.shape))
        valid = k.broadcast_to(valid, before)
    return m.wrap(values, k.reshape(valid, after))


def _compute_mask_shapes(old: Shape, mask: Shape, new: Shape) -> tuple[Shape, Shape]:
    """Return the shapes that a compact mask must have before and after a reshape.

    A reshape regroups runs of axes. The mask stays compact over a run on which it is constant.
    """
    if 0 in old:
        return tuple(old), new
    before: list[int] = []
    after: list[int] = []
    while len(before) < len(old) and len(after) < len(new):
        first, second = len(before), len(after)
        old_end, new_end = first + 1, second + 1
        while (left := math.prod(old[first:old_end])) != (right := math.prod(new[second:new_end])):
            old_end, new_end = (old_end + 1, new_end) if left < right else (old_end, new_end + 1)
        varies = math.prod(mask[first:old_end]) != 1
        before += old[first:old_end] if varies else [1] * (old_end - first)
        after += new[second:new_end] if varies else [1] * (new_end - second)
    return (*before, *old[len(before) :]), (*after, *new[len(after) :])


@mask_rule(Primitives.permute_dims)
def _permute_dims_masked(m: MaskedKernels, x: Array, axes: Shape) -> Array:
    k = m.plain
    if not isinstance(x, MaskedTensorBase):
        return k.permute_dims(x, axes)
    named = x._names and tuple([x._names[axis] for axis in axes])
    return m.wrap(k.permute_dims(x._values, axes), k.permute_dims(x._valid, axes), named)


@mask_rule(Primitives.broadcast_to)
def _broadcast_to_masked(m: MaskedKernels, x: Array, shape: Shape) -> Array:
    if not isinstance(x, MaskedTensorBase):
        return m.plain.broadcast_to(x, shape)
    values = m.plain.broadcast_to(x._values, shape)
    return m.wrap(values, m.match_rank(x._valid, len(shape)))


@mask_rule(Primitives.flip)
def _flip_masked(m: MaskedKernels, x: Array, *, axis: Shape) -> Array:
    return m.wrap(*[m.plain.flip(part, axis=axis) for part in m.get_parts(x)])


@mask_rule(Primitives.roll)
def _roll_masked(m: MaskedKernels, x: Array, shift: Shape, *, axis: Shape) -> Array:
    return m.wrap(*[m.plain.roll(part, shift, axis=axis) for part in m.get_parts(x)])


@vjp_rule(Primitives.reshape)
def _reshape_vjp(k: Kernels, x: Array, shape: Shape) -> Vjp:
    original = x.shape
    return k.reshape(x, shape), [lambda gradient: k.reshape(gradient, original)]


@vjp_rule(Primitives.permute_dims)
def _permute_dims_vjp(k: Kernels, x: Array, axes: Shape) -> Vjp:
    inverse = tuple([axes.index(axis) for axis in range(len(axes))])
    return k.permute_dims(x, axes), [lambda gradient: k.permute_dims(gradient, inverse)]


@vjp_rule(Primitives.broadcast_to)
def _broadcast_to_vjp(k: Kernels, x: Array, shape: Shape) -> Vjp:
    return k.broadcast_to(x, shape), [pass_through]


@vjp_rule(Primitives.flip)
def _flip_vjp(k: Kernels, x: Array, *, axis: Shape) -> Vjp:
    return k.flip(x, axis=axis), [lambda gradient: k.flip(gradient, axis=axis)]


@vjp_rule(Primitives.roll)
def _roll_vjp(k: Kernels, x: Array, shift: Shape, *, axis: Shape) -> Vjp:
    reverse = tuple([-step for step in shift])
    return k.roll(x, shift, axis=axis), [lambda gradient: k.roll(gradient, reverse, axis=axis)]


class ShapeOps(OpsBase[T]):
    """Ops that rearrange axes. The mask moves with the values, and results may be views.

    An axis that is out of range or repeated raises `AxisError`, and an incompatible shape
    `ShapeError`.
    """

    _family = "shape"

    @op_spec()
    def reshape(self, x: X, /, shape: int | Sequence[int], *, copy: bool | None = None) -> X:
        """Return the elements of `x`, in row-major order, in another shape.

        Args:
            x: The input tensor.
            shape: The shape of the result. One size may be -1, and is then inferred.
            copy: If true, the result owns its memory. Otherwise it is a view where possible.

        >>> ops.reshape(ops.arange(4), (2, -1)).tolist()
        [[0, 1], [2, 3]]
        """
        k, tensor = self._promote_operand("reshape", x)
        sizes = as_ints("reshape", "shape", shape)
        count, known, unknown_count = math.prod(tensor.shape), 1, 0
        for size in sizes:
            if size >= 0:
                known *= size
            else:
                unknown_count += 1 if size == -1 else 2
        # Sizes that divide a small element count are within the limits.
        if self._is_compiling() or not 0 < known <= count < 2**31 or len(sizes) > shapes.MAX_RANK:
            self._check_size("reshape", sizes)
        if unknown_count == 1 and known and count % known == 0:
            axis = sizes.index(-1)
            sizes = (*sizes[:axis], count // known, *sizes[axis + 1 :])
        elif unknown_count or known != count:
            raise ShapeError(
                f"reshape: cannot reshape {shapes.format_shapes(tensor.shape)} to shape={shape}"
            )
        result = k.reshape(tensor, sizes)
        return k.copy(result) if copy else result

    @op_spec()
    def permute_dims(self, x: X, /, axes: Sequence[int]) -> X:
        """Return `x` with its axis `axes[i]` at position `i`.

        Args:
            x: The input tensor.
            axes: A permutation of all axes of `x`.
        """
        k, tensor = self._promote_operand("permute_dims", x)
        order, ndim = as_ints("permute_dims", "axes", axes), tensor.ndim
        if sorted(order) != [*range(ndim)]:
            order = as_axes("permute_dims", order, ndim)
            if len(order) != ndim:
                raise ShapeError(f"permute_dims: axes must list all {ndim} axes, got axes={axes}")
        return k.permute_dims(tensor, order)

    @op_spec()
    def swapaxes(self, x: X, axis1: int, axis2: int, /) -> X:
        """Return `x` with two axes swapped.

        Args:
            x: The input tensor.
            axis1: The first axis.
            axis2: The second axis.
        """
        k, tensor = self._promote_operand("swapaxes", x)
        first, second = (as_axis("swapaxes", axis, tensor.ndim) for axis in (axis1, axis2))
        order = list(range(tensor.ndim))
        order[first], order[second] = second, first
        return k.permute_dims(tensor, tuple(order))

    @op_spec()
    def matrix_transpose(self, x: X, /) -> X:
        """Return `x` with its last two axes swapped.

        Args:
            x: A tensor with at least two axes.
        """
        _, tensor = self._promote_operand("matrix_transpose", x)
        shapes.check_rank("matrix_transpose", tensor.shape, 2)
        return self.swapaxes(tensor, -1, -2)

    @op_spec()
    def moveaxis(self, x: X, source: int | Sequence[int], destination: int | Sequence[int], /) -> X:
        """Return `x` with the `source` axes moved, and the others in their original order.

        Args:
            x: The input tensor.
            source: The axis or axes to move.
            destination: The position of each in the result.
        """
        k, tensor = self._promote_operand("moveaxis", x)
        moved = as_axes("moveaxis", source, tensor.ndim)
        positions = as_axes("moveaxis", destination, tensor.ndim)
        if len(moved) != len(positions):
            raise ShapeError(
                "moveaxis: source and destination must have equal lengths, "
                f"got source={source}, destination={destination}"
            )
        order = [axis for axis in range(tensor.ndim) if axis not in moved]
        for position in sorted(positions):
            order.insert(position, moved[positions.index(position)])
        return k.permute_dims(tensor, tuple(order))

    @op_spec()
    def expand_dims(self, x: X, /, axis: int | Sequence[int] = 0) -> X:
        """Return `x` with new axes of size 1.

        Args:
            x: The input tensor.
            axis: The position of each new axis in the result.
        """
        k, tensor = self._promote_operand("expand_dims", x)
        positions = as_ints("expand_dims", "axis", axis)
        shapes.check_max_rank("expand_dims", tensor.ndim + len(positions))
        sizes = list(tensor.shape)
        for position in sorted(as_axes("expand_dims", positions, tensor.ndim + len(positions))):
            sizes.insert(position, 1)
        return k.reshape(tensor, tuple(sizes))

    @op_spec()
    def squeeze(self, x: X, /, axis: int | Sequence[int]) -> X:
        """Return `x` without the given axes.

        Args:
            x: The input tensor.
            axis: The axis or axes to remove; each must have size 1.
        """
        k, tensor = self._promote_operand("squeeze", x)
        axes = as_axes("squeeze", as_ints("squeeze", "axis", axis), tensor.ndim)
        if shapes.count_elements(tensor.shape, axes) != 1:
            raise ShapeError(
                f"squeeze: axis={axis} must have size 1, "
                f"got shape {shapes.format_shapes(tensor.shape)}"
            )
        return k.reshape(tensor, shapes.get_reduced_shape(tensor.shape, axes, False))

    @op_spec()
    def broadcast_to(self, x: X, /, shape: Sequence[int]) -> X:
        """Return `x` broadcast to `shape`.

        Args:
            x: The input tensor.
            shape: The shape of the result.
        """
        k, tensor = self._promote_operand("broadcast_to", x)
        sizes = as_sizes("broadcast_to", "shape", shape)
        self._check_size("broadcast_to", sizes)
        shapes.check_broadcasts_to("broadcast_to", tensor.shape, sizes)
        return k.broadcast_to(tensor, sizes)

    @op_spec()
    def broadcast_shapes(self, *shapes_: Sequence[int]) -> Shape:
        """Return the shape to which the given shapes broadcast.

        Args:
            *shapes_: Any number of shapes.
        """
        op = "broadcast_shapes"
        return shapes.broadcast(op, *[as_sizes(op, "shape", shape) for shape in shapes_])

    @op_spec()
    def broadcast_arrays(self, *arrays: AnyTensor) -> tuple[Any, ...]:
        """Return the tensors broadcast to their common shape.

        Args:
            *arrays: Any number of tensors. Each keeps its dtype, and stays plain or masked.
        """
        _, items, like = self._canonicalize_operands("broadcast_arrays", arrays)
        tensors = [self._to_tensor("broadcast_arrays", item, like) for item in items]
        shape = shapes.broadcast("broadcast_arrays", *[x.shape for x in tensors])
        self._check_size("broadcast_arrays", shape)
        return tuple([self._get_kernels(x).broadcast_to(x, shape) for x in tensors])

    @op_spec()
    def flip(self, x: X, /, *, axis: Axes = None) -> X:
        """Return `x` reversed along `axis`.

        Args:
            x: The input tensor.
            axis: The axis or axes to reverse; None reverses all.
        """
        k, tensor = self._promote_operand("flip", x)
        axes = as_axes("flip", axis, tensor.ndim)
        return k.flip(tensor, axis=axes) if axes else tensor

    @op_spec(ANY)
    def roll(self, x: X, /, shift: int | Sequence[int], *, axis: Axes = None) -> X:
        """Return a copy of `x`, shifted cyclically along `axis`.

        Args:
            x: The input tensor.
            shift: The number of positions toward higher indices: one for all axes, or one per axis.
            axis: The axis or axes to shift; None shifts the flattened tensor and restores its
                shape.

        >>> ops.roll(ops.arange(4), 1).tolist()
        [3, 0, 1, 2]
        """
        k, tensor = self._promote_operand("roll", x)
        if axis is None:
            flat = k.reshape(tensor, (math.prod(tensor.shape),))
            return k.reshape(self.roll(flat, shift, axis=0), tuple(tensor.shape))
        axes, shifts = as_axes("roll", axis, tensor.ndim), as_ints("roll", "shift", shift)
        if len(shifts) == 1:
            shifts *= len(axes)
        if len(shifts) != len(axes):
            raise ShapeError(
                f"roll: shift and axis must have equal lengths, got shift={shift}, axis={axis}"
            )
        if not axes or 0 in tensor.shape:
            return k.copy(tensor)
        steps = tuple([step % tensor.shape[i] for step, i in zip(shifts, axes, strict=True)])
        return k.roll(tensor, steps, axis=axes)
