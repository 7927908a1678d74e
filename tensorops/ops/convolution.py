"""Convolution and transposed convolution."""

from typing import Any

from tensorops import shapes
from tensorops.dtypes import NUMERIC
from tensorops.errors import MaskError, ShapeError
from tensorops.kernels import Array, Kernels, MaskedKernels, MaskedTensorBase, mask_rule
from tensorops.ops import windows
from tensorops.ops.base import OpsBase
from tensorops.ops.convolution_kernels import conv, conv_transpose
from tensorops.ops.models import check_vector
from tensorops.ops.spec import op_spec
from tensorops.ops.window_masks import align_and_fill, compute_transposed_mask, compute_window_mask
from tensorops.ops.windows import Padding, Sizes, Window
from tensorops.protocols import Operand, T, X


@mask_rule(conv)
def _conv_masked(
    m: MaskedKernels, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    k = m.plain
    values, valid = align_and_fill(k, x._values, x._valid, window.stride, 0)
    result = k.quietly(conv, k, values, weight, bias, window, groups)
    valid = compute_window_mask(k, _merge_channels(k, valid, x.shape[1], groups), window)
    return m.wrap(result, _expand_groups(k, valid, result.shape[1]))


@mask_rule(conv_transpose)
def _conv_transpose_masked(
    m: MaskedKernels, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    k = m.plain
    result = k.quietly(conv_transpose, k, m.filled(x, 0), weight, bias, window, groups)
    valid = compute_transposed_mask(k, _merge_channels(k, x._valid, x.shape[1], groups), window)
    return m.wrap(result, _expand_groups(k, valid, result.shape[1]))


def _merge_channels(k: Kernels, valid: Array, channel_count: int, groups: int) -> Array:
    """Return where each group has a valid channel. A mask shared by the channels is unchanged."""
    if channel_count == 0:
        return k.full((1,) * valid.ndim, False, k.dtype_of(valid), k.device_of(valid))
    if valid.shape[1] == 1:
        return valid
    shape = shapes.replace_axis(valid.shape, 1, groups, channel_count // groups)
    return k.any(k.reshape(valid, shape), axis=(2,), keepdims=False)


def _expand_groups(k: Kernels, valid: Array, channel_count: int) -> Array:
    groups = valid.shape[1]
    return valid if groups == 1 else k.repeat(valid, channel_count // groups, axis=1)


def _check_weight(op: str, x: Array, weight: Array, bias: Array | None, groups: Any) -> int:
    """Validate the operands' shapes, and return `groups` as an int."""
    for parameter, operand in (("weight", weight), ("bias", bias)):
        if isinstance(operand, MaskedTensorBase):
            raise MaskError(f"{op}: {parameter} cannot be masked; pass {parameter}.filled(0)")
    rank, channel_count = windows.get_spatial_rank(op, x.shape), x.shape[1]
    group_count = shapes.as_int(op, "groups", groups)
    if not 1 <= group_count <= max(channel_count, 1) or channel_count % group_count:
        raise ShapeError(
            f"{op}: groups must be a positive divisor of the {channel_count} channels of x, "
            f"got {groups}"
        )
    axis, size = (1, channel_count // group_count) if op == "conv" else (0, channel_count)
    if weight.ndim != x.ndim or weight.shape[axis] != size or 0 in weight.shape[2:]:
        channels = f"out, {size}" if op == "conv" else f"{size}, out / groups"
        raise ShapeError(
            f"{op}: weight must have shape ({channels}, *kernel_size) with {rank} non-empty kernel "
            f"axes for x of shape {shapes.format_shapes(x.shape)} and groups={groups}, "
            f"got {shapes.format_shapes(weight.shape)}"
        )
    if weight.shape[0] % group_count:
        raise ShapeError(
            f"{op}: groups={groups} must divide the {weight.shape[0]} output channels of weight"
        )
    check_vector(op, "bias", bias, weight.shape[1] * group_count if axis == 0 else weight.shape[0])
    return group_count


class ConvolutionOps(OpsBase[T]):
    """Convolution over one to three spatial axes, with PyTorch's layout and values.

    An item of a padded batch gets the values and the number of valid outputs that it gets alone.
    Integers stay integers. Bools raise `DTypeError`, a masked `weight` or `bias` raises
    `MaskError`, and incompatible shapes or sizes raise `ShapeError`.
    """

    _family = "models"

    @op_spec(NUMERIC)
    def conv(
        self,
        x: X,
        weight: Operand,
        bias: Operand | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> X:
        """Return the cross-correlation of `x` with `weight`, of shape (batch, out, *spatial).

        Args:
            x: The input, of shape (batch, channels, *spatial).
            weight: The kernels, of shape (out, channels / groups, *kernel_size).
            bias: The bias, of shape (out,), or None.
            stride: The distance between windows: an int, or one per spatial axis.
            padding: The number of zeros on each side: an int, or an int or a (before, after) pair
                per spatial axis. "valid" is 0, and "same" keeps the spatial sizes.
            dilation: The distance between the elements of a window: an int, or one per axis.
            groups: The number of groups of channels, each of which is convolved separately.

        Raises:
            ShapeError: If the kernel is larger than the padded input.
            ValueError: If `padding` is "same" and `stride` is not 1.

        >>> x = MaskedTensor.from_sequences([ops.ones((1, 5)), ops.ones((1, 3))])
        >>> ops.conv(x, ops.ones((1, 1, 3)), stride=2, padding=1).tolist()
        [[[2.0, 3.0, 2.0]], [[2.0, 2.0, None]]]
        """
        op = "conv"
        k, (signal, kernel, shift), dtype = self._promote_optional(op, x, weight, bias)
        if kernel is None:
            raise self._make_operand_error(op, kernel)
        groups = _check_weight(op, signal, kernel, shift, groups)
        window = windows.make_window(op, tuple(kernel.shape[2:]), stride, dilation, padding)
        windows.check_window_fits(op, signal.shape, window)
        self._check_size(op, windows.get_padded_shape(signal.shape, window))
        sizes = windows.get_output_sizes(signal.shape, window)
        self._check_size(op, (signal.shape[0], kernel.shape[0], *sizes))
        return self._round_result(k, conv(k, signal, kernel, shift, window, groups), signal, dtype)

    @op_spec(NUMERIC)
    def conv_transpose(
        self,
        x: X,
        weight: Operand,
        bias: Operand | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> X:
        """Return the transposed convolution: the gradient of `conv` with respect to its input.

        A spatial axis of size n gets size
        `(n - 1) * stride + (kernel_size - 1) * dilation + 1 - before - after + output_padding`.

        Args:
            x: The input, of shape (batch, channels, *spatial).
            weight: The kernels, of shape (channels, out / groups, *kernel_size).
            bias: The bias, of shape (out,), or None.
            stride: The upsampling factor: an int, or one per spatial axis.
            padding: The number of outputs to crop on each side, in the forms that `conv` takes.
            output_padding: The number of outputs to add at the end: an int, or one per axis.
            dilation: The distance between the elements of a kernel: an int, or one per axis.
            groups: The number of groups of channels, each of which is convolved separately.

        Raises:
            ShapeError: If `padding` leaves no output, or `output_padding` is smaller than
                neither `stride` nor `dilation`.
            ValueError: If `padding` is "same" and `stride` is not 1.

        >>> ops.conv_transpose(ops.asarray([[[1, 2]]]), [[[1, 1, 1]]], stride=2).tolist()
        [[[1, 1, 3, 2, 2]]]
        """
        op = "conv_transpose"
        k, (signal, kernel, shift), dtype = self._promote_optional(op, x, weight, bias)
        if kernel is None:
            raise self._make_operand_error(op, kernel)
        groups = _check_weight(op, signal, kernel, shift, groups)
        given = windows.make_window(op, tuple(kernel.shape[2:]), stride, dilation, padding)
        extras = windows.as_spatial_sizes(op, "output_padding", output_padding, signal.ndim - 2, 0)
        if any([n >= max(given.stride[i], given.dilation[i]) for i, n in enumerate(extras)]):
            raise ShapeError(
                f"{op}: output_padding must be smaller than stride or dilation, got "
                f"output_padding={output_padding}, stride={stride} and dilation={dilation}"
            )
        crops = [(before, after - extras[i]) for i, (before, after) in enumerate(given.padding)]
        window = Window(given.size, given.stride, given.dilation, tuple(crops))
        sizes = windows.get_transposed_sizes(signal.shape, window)
        if any([size < 1 for size in sizes]):
            raise ShapeError(
                f"{op}: padding={padding} leaves spatial sizes {sizes} for x of shape "
                f"{shapes.format_shapes(signal.shape)}; each must be at least 1"
            )
        shape = (signal.shape[0], groups * kernel.shape[1], *sizes)
        self._check_size(op, windows.get_padded_shape(shape, given))
        result = conv_transpose(k, signal, kernel, shift, window, groups)
        return self._round_result(k, result, signal, dtype)
