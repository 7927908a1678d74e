"""Normalization layers. Their statistics are those of the valid elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorops import shapes
from tensorops.dispatch import get_ops
from tensorops.errors import ShapeError
from tensorops.kernels import MaskedTensorBase
from tensorops.nn.construction import as_bounded, as_count, as_input, check_divisible, create_full
from tensorops.nn.module import Module, buffer
from tensorops.protocols import X


def _as_shape(layer: str, value: int | Sequence[int]) -> shapes.Shape:
    sizes = shapes.as_ints(layer, "normalized_shape", value)
    if not sizes:
        raise ShapeError(f"{layer}: normalized_shape must have at least one axis")
    return tuple([as_count(layer, "normalized_shape", size) for size in sizes])


def _normalize_trailing_axes(
    layer: str, op: Callable[..., Any], shape: shapes.Shape, eps: float, x: Any, *parameters: Any
) -> Any:
    """Apply `op`, which normalizes the last axis, to the trailing axes of `shape`."""
    if tuple(x.shape[-len(shape) :]) != shape:
        raise ShapeError(
            f"{layer}: the shape of x must end in normalized_shape={shape}, got {tuple(x.shape)}"
        )
    if len(shape) == 1:
        return op(x, *parameters, eps=eps)
    ops, size = get_ops(x), math.prod(shape)
    vectors = [None if item is None else ops.reshape(item, (size,)) for item in parameters]
    rows = ops.reshape(x, (*x.shape[: -len(shape)], size))
    return ops.reshape(op(rows, *vectors, eps=eps), tuple(x.shape))


def _check_channels(layer: str, x: Any, channel_count: int) -> None:
    if x.ndim < 2 or x.shape[1] != channel_count:
        raise ShapeError(
            f"{layer}: x must have shape (batch, {channel_count}, *spatial), got {tuple(x.shape)}"
        )


class LayerNorm(Module):
    """Normalizes the trailing axes to mean 0 and variance 1, then scales and shifts them.

    Args:
        normalized_shape: The sizes of the trailing axes; an int for one axis.
        eps: The constant that is added to the variance.
        elementwise_affine: Whether to have parameters.
        bias: Whether to have a bias among them.
    """

    weight: Any
    bias: Any
    normalized_shape: tuple[int, ...]
    eps: float

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        shape = _as_shape("LayerNorm", normalized_shape)
        self.weight = create_full(shape, 1, elementwise_affine)
        self.bias = create_full(shape, 0, elementwise_affine and bias)
        self.normalized_shape, self.eps = shape, as_bounded("LayerNorm", "eps", eps, math.inf)

    def __call__(self, x: X) -> X:
        """Normalize `x` of shape (..., *normalized_shape)."""
        x = as_input("LayerNorm", x, self.weight)
        op, shape = get_ops(x).layer_norm, self.normalized_shape
        result: X = _normalize_trailing_axes(
            "LayerNorm", op, shape, self.eps, x, self.weight, self.bias
        )
        return result


class RMSNorm(Module):
    """Divides the trailing axes by their root mean square, then scales them.

    Args:
        normalized_shape: The sizes of the trailing axes; an int for one axis.
        eps: The constant that is added to the mean square; by default the machine epsilon of
            float64 for that dtype, and else that of float32.
        elementwise_affine: Whether to have a weight.
    """

    weight: Any
    normalized_shape: tuple[int, ...]
    eps: float | None

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
    ) -> None:
        shape = _as_shape("RMSNorm", normalized_shape)
        self.weight = create_full(shape, 1, elementwise_affine)
        self.normalized_shape = shape
        self.eps = None if eps is None else as_bounded("RMSNorm", "eps", eps, math.inf)

    def __call__(self, x: X) -> X:
        """Normalize `x` of shape (..., *normalized_shape)."""
        x = as_input("RMSNorm", x, self.weight)
        ops, shape, eps = get_ops(x), self.normalized_shape, self.eps
        if eps is None:
            eps = 2.0**-52 if ops.dtype_name(x) == "float64" else 2.0**-23
        result: X = _normalize_trailing_axes("RMSNorm", ops.rms_norm, shape, eps, x, self.weight)
        return result


class GroupNorm(Module):
    """Normalizes each item's groups of consecutive channels, then scales and shifts each channel.

    Args:
        num_groups: The number of groups, a divisor of `num_channels`.
        num_channels: The size of axis 1 of the input.
        eps: The constant that is added to the variance.
        affine: Whether to have parameters.
        bias: Whether to have a bias among them.
    """

    weight: Any
    bias: Any
    num_groups: int
    num_channels: int
    eps: float

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        num_groups = as_count("GroupNorm", "num_groups", num_groups)
        num_channels = as_count("GroupNorm", "num_channels", num_channels)
        check_divisible("GroupNorm", num_channels=num_channels, num_groups=num_groups)
        self.weight = create_full(num_channels, 1, affine)
        self.bias = create_full(num_channels, 0, affine and bias)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps = as_bounded("GroupNorm", "eps", eps, math.inf)

    def __call__(self, x: X) -> X:
        """Normalize `x` of shape (batch, num_channels, *spatial)."""
        x = as_input("GroupNorm", x, self.weight)
        _check_channels("GroupNorm", x, self.num_channels)
        return get_ops(x).group_norm(x, self.num_groups, self.weight, self.bias, eps=self.eps)


class BatchNorm(Module):
    """Normalizes each channel over the batch: PyTorch's `BatchNorm1d`, `2d` and `3d`.

    In training it uses the statistics of the batch, and updates its running statistics through
    `collect_updates`. A channel with fewer than two valid elements keeps its running statistics.

    Args:
        num_features: The size of axis 1 of the input.
        eps: The constant that is added to the variance.
        momentum: The weight of a batch in the running statistics; None for a cumulative mean.
        affine: Whether to have parameters.
        track_running_stats: Whether to have running statistics, which evaluation then uses.
        bias: Whether to have a bias among the parameters.
    """

    weight: Any
    bias: Any
    num_features: int
    eps: float
    momentum: float | None
    running_mean: Any = buffer()
    running_var: Any = buffer()
    num_batches_tracked: Any = buffer()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        num_features = as_count("BatchNorm", "num_features", num_features)
        self.weight = create_full(num_features, 1, affine)
        self.bias = create_full(num_features, 0, affine and bias)
        self.running_mean = create_full(num_features, 0, track_running_stats)
        self.running_var = create_full(num_features, 1, track_running_stats)
        self.num_batches_tracked = get_ops("numpy").asarray(0) if track_running_stats else None
        self.num_features, self.eps = num_features, as_bounded("BatchNorm", "eps", eps, math.inf)
        self.momentum = (
            None if momentum is None else as_bounded("BatchNorm", "momentum", momentum, 1)
        )

    def __call__(self, x: X) -> X:
        """Normalize `x` of shape (batch, num_features, *spatial).

        Raises:
            ShapeError: If batch statistics are used, and a plain `x` has one element per channel.
            UnsupportedError: If the update of the running statistics would be lost.
        """
        x = as_input("BatchNorm", x, self.weight)
        _check_channels("BatchNorm", x, self.num_features)
        ops = get_ops(x)
        if self.running_mean is not None and not self.training:
            mean, var = ops.stop_gradient((self.running_mean, self.running_var))
            return ops.batch_norm(x, self.weight, self.bias, mean=mean, var=var, eps=self.eps)
        if math.prod(x.shape) == self.num_features and not isinstance(x, MaskedTensorBase):
            raise ShapeError(
                "BatchNorm: batch statistics need more than one element per channel, got shape "
                f"{tuple(x.shape)}; call `model = model.eval()` to evaluate"
            )
        result = ops.batch_norm(x, self.weight, self.bias, eps=self.eps)
        if self.running_mean is not None:
            self.update_buffers(lambda buffers: self._compute_statistics(buffers, x))
        return result

    def _compute_statistics(self, buffers: dict[str, Any], x: Any) -> dict[str, Any]:
        """Return `buffers` after one more batch, `x`."""
        ops, axes = get_ops(x), (0, *range(2, x.ndim))
        batch_count = buffers["num_batches_tracked"] + 1
        updates = {"num_batches_tracked": batch_count}
        if 0 in x.shape:
            return updates
        dtype = ops.result_type(x.dtype, buffers["running_mean"].dtype, "float32")
        batch = ops.astype(ops.stop_gradient(x), dtype, copy=False)
        weight = self.momentum
        if weight is None:
            weight = 1 / ops.astype(batch_count, dtype)
        is_defined = ops.count(batch, axis=axes) > 1
        for name, statistic in (
            ("running_mean", ops.mean(batch, axis=axes)),
            ("running_var", ops.var(batch, axis=axes, correction=1)),
        ):
            old = ops.astype(buffers[name], dtype, copy=False)
            new = (1 - weight) * old + weight * ops.filled(statistic)
            updates[name] = ops.where(is_defined, new, old)
        return updates
