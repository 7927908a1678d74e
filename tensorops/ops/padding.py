"""Padding."""

from collections.abc import Sequence
from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY, Scalar
from tensorops.errors import ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    decomposition,
    mask_rule,
    unwrap,
)
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import op_spec
from tensorops.protocols import T, X
from tensorops.shapes import Shape, as_sizes


def _pad_by_concat(k: Primitives, x: Array, widths: Sequence[Shape], border: Array) -> Array:
    if not any([before or after for before, after in widths]):
        return k.copy(x)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            head = k.broadcast_to(border, shapes.replace_axis(x.shape, axis, before))
            tail = k.broadcast_to(border, shapes.replace_axis(x.shape, axis, after))
            x = k.concat([head, x, tail], axis=axis)
    return x


@decomposition
def pad(k: Kernels, x: Array, widths: Sequence[Shape], border: Array) -> Array:
    """Return `x` padded with the 0-d `border`, by a (before, after) width for each axis."""
    return _pad_by_concat(k, x, widths, border)


@mask_rule(pad)
def _pad_masked(m: MaskedKernels, x: Array, widths: Sequence[Shape], border: Array) -> Array:
    return _pad_by_concat(m, m.wrap(*m.get_parts(x)), widths, border)


@decomposition
def pad_from_input(k: Kernels, x: Array, widths: Sequence[Shape], mode: str) -> Array:
    """Return `x` padded with its own elements. `mode` is "edge", "reflect" or "wrap"."""
    if not any([before or after for before, after in widths]):
        return k.copy(x)
    # The gradient of a repeated element is a sum, which must not accumulate in half precision.
    result = k.upcast_half(x) if k.tracks_gradient(x) else x
    for axis, (before, after) in enumerate(widths):
        if before or after:
            size = x.shape[axis]
            head = _take_border(k, result, axis, -before, before, mode)
            tail = _take_border(k, result, axis, size, after, mode)
            result = k.concat([*head, result, *tail], axis=axis)
    return k.cast(result, k.dtype_of(x))


def _take_border(k: Kernels, x: Array, axis: int, start: int, count: int, mode: str) -> list[Array]:
    """Return, unless `count` is 0, the elements for `count` out-of-range indices from `start`."""
    size = x.shape[axis]
    if count == 0:
        return []
    if mode == "edge" or size == 1:
        edge = k.narrow(x, axis, 0, 1) if start < 0 else k.narrow(x, axis, size - 1, size)
        return [k.broadcast_to(edge, shapes.replace_axis(x.shape, axis, count))]
    index = k.arange(count, k.device_of(x)) + start
    if mode == "wrap":
        return [k.take(x, index % size, axis=axis)]
    return [k.take(x, k.abs((index + (size - 1)) % (2 * size - 2) - (size - 1)), axis=axis)]


@mask_rule(pad_from_input)
def _pad_from_input_masked(m: MaskedKernels, x: Array, widths: Sequence[Shape], mode: str) -> Array:
    values, valid = m.get_parts(x)
    mask_widths = [(0, 0) if valid.shape[axis] == 1 else pair for axis, pair in enumerate(widths)]
    valid = pad_from_input(m.plain, valid, tuple(mask_widths), mode)
    return m.wrap(pad_from_input(m.plain, values, widths, mode), valid)


def extend(k: Primitives, x: Array, axis: int, before: int, after: int, value: Scalar) -> Array:
    """Return `x` padded with `value` at both ends of `axis`."""
    widths = tuple([(before, after) if other == axis else (0, 0) for other in range(x.ndim)])
    return pad(k, x, widths, k.plain.make_scalar(value, k.dtype_of(x), unwrap(x)))


def pad_empty_axes(m: MaskedKernels, x: Array, axes: Shape) -> tuple[Array, Array]:
    """Like `m.get_parts`, with one masked-out element added on each empty axis of `axes`."""
    values, valid = (x._values, x._valid) if isinstance(x, MaskedTensorBase) else m.get_parts(x)
    if 0 in values.shape:
        for axis in axes:
            if values.shape[axis] == 0:
                values = extend(m.plain, values, axis, 0, 1, 0)
                valid = m.make_uniform_mask(values, False)
    return values, valid


def _check_input_mode(shape: Shape, widths: Sequence[Shape], value: Any, mode: str) -> None:
    if not isinstance(value, (int, float)) or value != 0:
        raise ValueError(f'pad: value requires mode="constant", got mode={mode!r}')
    for axis, pair in enumerate(widths):
        if shape[axis] == 0 and any(pair):
            raise ShapeError(f"pad: mode={mode!r} cannot extend axis {axis}, which is empty")


class PaddingOps(OpsBase[T]):
    """Padding. Negative widths, and results beyond the size limits, raise `ShapeError`."""

    _family = "shape"

    @op_spec(ANY)
    def pad(
        self, x: X, widths: int | Sequence[Any], /, *, value: Scalar = 0, mode: str = "constant"
    ) -> X:
        """Return `x` padded with a constant, which is valid, or with its own elements.

        Args:
            x: The tensor to pad.
            widths: One non-negative int, one (before, after) pair, or such a pair for each axis.
            value: The scalar to pad with in the mode "constant".
            mode: "constant"; "edge", which repeats the first and last element; "reflect", which
                mirrors the axis around them; or "wrap", which continues it periodically. As in
                NumPy, a width may exceed the axis. A copy of a masked-out element is masked out.

        Raises:
            DTypeError: If `value` is of a higher kind than `x`.
            ShapeError: If a mode other than "constant" pads an empty axis.
            ValueError: If such a mode is given with a `value` other than 0.

        >>> ops.pad(ops.asarray([[1, 2]]), [(0, 1), (1, 0)], value=9).tolist()
        [[9, 1, 2], [9, 9, 9]]
        >>> ops.pad(ops.asarray([1, 2, 3]), 2, mode="reflect").tolist()
        [3, 2, 1, 2, 3, 2, 1]
        """
        k, tensor = self._promote_operand("pad", x)
        if not isinstance(widths, (list, tuple)):
            widths = (widths, widths)
        if widths and not isinstance(widths[0], (list, tuple)):
            widths = [widths] * tensor.ndim
        pairs = tuple([as_sizes("pad", "widths", pair) for pair in widths])
        if len(pairs) != tensor.ndim or any([len(pair) != 2 for pair in pairs]):
            raise ShapeError(
                f"pad: widths must have a (before, after) pair for each of {tensor.ndim} axes, "
                f"got widths={widths}"
            )
        self._check_size("pad", [tensor.shape[axis] + sum(pair) for axis, pair in enumerate(pairs)])
        self._check_choice("pad", "mode", mode, ("constant", "edge", "reflect", "wrap"))
        if mode != "constant":
            _check_input_mode(tensor.shape, pairs, value, mode)
            return pad_from_input(k, tensor, pairs, mode)
        k, (_, item), _ = self._canonicalize_operands("pad", (tensor, value))
        # The default, 0, is valid for every dtype, including bool.
        fill_value = self._convert_update(
            "pad", False if type(item) is int and item == 0 else item, tensor
        )
        if unwrap(fill_value).ndim:
            raise ShapeError(
                f"pad: value must be a scalar, got shape {shapes.format_shapes(fill_value.shape)}"
            )
        dtype = self._dtype_info_by_native[tensor.dtype]
        if dtype.is_half and k.plain.tracks_gradient(unwrap(fill_value)):
            # The gradient of `value` is a sum over each side of each axis.
            return k.cast(pad(k, k.upcast_half(tensor), pairs, k.upcast_half(fill_value)), dtype)
        return pad(k, tensor, pairs, fill_value)
