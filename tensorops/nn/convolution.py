"""Convolution layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from tensorops.dispatch import get_ops
from tensorops.errors import ShapeError
from tensorops.masked import MaskedTensor
from tensorops.nn.construction import Initializer, as_count, as_input, check_divisible
from tensorops.nn.module import Module
from tensorops.ops import windows
from tensorops.protocols import Operand, X

_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Conv(Module):
    """A convolution over `_rank` spatial axes."""

    _rank: ClassVar[int]

    weight: Any
    bias: Any
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, ...], ...]
    """A (before, after) pair per spatial axis."""
    dilation: tuple[int, ...]
    groups: int
    padding_mode: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int],
        padding: str | int | Sequence[int],
        dilation: int | Sequence[int],
        groups: int,
        bias: bool,
        padding_mode: str,
        seed: Operand,
    ) -> None:
        layer = type(self).__name__
        in_channels = as_count(layer, "in_channels", in_channels)
        out_channels = as_count(layer, "out_channels", out_channels)
        groups = as_count(layer, "groups", groups)
        check_divisible(layer, in_channels=in_channels, groups=groups)
        check_divisible(layer, out_channels=out_channels, groups=groups)
        if padding_mode not in _PAD_MODES:
            raise ValueError(
                f"{layer}: padding_mode must be one of {list(_PAD_MODES)}, got {padding_mode!r}"
            )
        sizes = windows.as_spatial_sizes(layer, "kernel_size", kernel_size, self._rank)
        window = windows.make_window(layer, sizes, stride, dilation, padding)
        shape = (out_channels, in_channels // groups, *sizes)
        initializer, bound = Initializer(seed), math.prod(shape[1:]) ** -0.5
        self.weight = initializer.draw_uniform(shape, bound)
        self.bias = initializer.draw_uniform(out_channels, bound) if bias else None
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, sizes
        self.stride, self.padding, self.dilation = window.stride, window.padding, window.dilation
        self.groups, self.padding_mode = groups, padding_mode

    def __call__(self, x: X) -> X:
        """Convolve `x` of shape (batch, in_channels, *spatial). The batch axis is optional."""
        x = as_input(type(self).__name__, x, self.weight)
        if x.ndim not in (self._rank + 1, self._rank + 2):
            raise ShapeError(
                f"{type(self).__name__}: x must have a channel axis, {self._rank} spatial axes and "
                f"optionally a batch axis, got shape {tuple(x.shape)}"
            )
        ops, has_batch = get_ops(self.weight), x.ndim == self._rank + 2
        batch: Any = x if has_batch else ops.expand_dims(x, axis=0)
        mode = _PAD_MODES[self.padding_mode]
        if mode != "constant" and isinstance(batch, MaskedTensor):
            for index, (before, after) in enumerate(self.padding):
                batch = _pad_items(batch, index + 2, before, after, mode)
        elif mode != "constant":
            batch = ops.pad(batch, [(0, 0), (0, 0), *self.padding], mode=mode)
        result: X = ops.conv(
            batch,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding if mode == "constant" else 0,
            dilation=self.dilation,
            groups=self.groups,
        )
        return result if has_batch else ops.squeeze(result, axis=0)


def _pad_items(x: MaskedTensor[Any], axis: int, before: int, after: int, mode: str) -> Any:
    """Like `ops.pad` on `axis`, but around each item's first and last valid positions."""
    ops, size = get_ops(x), x.shape[axis]
    if not (size and (before or after)):
        return x
    other_axes = tuple([other for other in range(1, x.ndim) if other != axis])
    is_present = ops.astype(ops.any(x.valid, axis=other_axes), "int32")
    start = ops.argmax(is_present, axis=1)[:, None]
    length = size - ops.argmax(ops.flip(is_present, axis=1), axis=1)[:, None] - start
    position = ops.arange(size + before + after, device=ops.device_of(x)) - before - start
    if mode == "edge":
        source = ops.clamp(position, 0, length - 1)
    elif mode == "wrap":
        source = position % length
    else:
        source = ops.abs((position + length - 1) % ops.maximum(2 * length - 2, 1) - (length - 1))
    index = MaskedTensor(start + source, valid=(position >= -before) & (position < length + after))
    shape = [x.shape[0], *[1] * (x.ndim - 1)]
    shape[axis] = size + before + after
    return ops.take_along_axis(x, ops.reshape(index, tuple(shape)), axis=axis)


class Conv1d(_Conv):
    """Convolves (batch, in_channels, length) to (batch, out_channels, length), with `ops.conv`.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of a window. Like the next three, it is an int or one per axis.
        stride: The distance between windows.
        padding: The number of elements to add on each side, or "same" or "valid".
        dilation: The distance between the elements of a window.
        groups: The number of groups of channels, a divisor of both channel counts.
        bias: Whether to add a bias.
        padding_mode: "zeros", "reflect", "replicate" or "circular". Each item of a masked batch
            is padded at its own ends.
        seed: The seed of the initial parameters.
    """

    _rank = 1

    # Without this, a type checker would derive a constructor from the fields.
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: str | int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        seed: Operand,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, seed)


class Conv2d(_Conv):
    """Like `Conv1d`, for input of shape (batch, in_channels, height, width)."""

    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: str | int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        seed: Operand,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, seed)
