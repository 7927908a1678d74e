"""Normalization layers. Their statistics are those of the valid elements.

A kernel's `valid` is the compact mask of `x`, which its mask rule supplies, or None.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensorops import shapes
from tensorops.dtypes import INT, ORDERED_AS_FLOAT, ORDERED_AS_STATISTIC, DType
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
from tensorops.kernels.accuracy import try_fast_path
from tensorops.ops import moments
from tensorops.ops.base import OpsBase
from tensorops.ops.elementwise import elementwise, elementwise_into
from tensorops.ops.integer_statistics import subtract_maximum
from tensorops.ops.literals import as_real
from tensorops.ops.masked_reduction import reduce_where
from tensorops.ops.models import check_vector
from tensorops.ops.spec import op_spec
from tensorops.protocols import Operand, T, X
from tensorops.shapes import Shape


def _align_vector(k: Primitives, vector: Array, axis: int, ndim: int) -> Array:
    """Return `vector` as at least float32, shaped to broadcast along `axis`."""
    return k.reshape(k.upcast_half(vector), shapes.make_axis_shape(axis, ndim, vector.shape[0]))


def _scale_and_shift(
    k: Kernels, x: Array, valid: Array | None, weight: Array | None, bias: Array | None, axis: int
) -> Array:
    """Return `x * weight + bias` for vectors along `axis`. It may overwrite `x`."""
    if weight is not None:
        if valid is not None and (k.tracks_gradient(x) or k.tracks_gradient(weight)):
            x = k.fill(x, valid, 0)
        x = elementwise_into(k, "multiply", x, _align_vector(k, weight, axis, x.ndim))
    if bias is not None:
        x = elementwise_into(k, "add", x, _align_vector(k, bias, axis, x.ndim))
    return x


def _intersect_masks(m: MaskedKernels, x: Array, vectors: Sequence[Array], axis: int) -> Array:
    """Return where `x` and all the optional `vectors` along `axis` are valid."""
    valid = m.get_parts(x)[1]
    for vector in vectors:
        if isinstance(vector, MaskedTensorBase):
            valid = valid & _align_vector(m.plain, vector._valid, axis, x.ndim)
    return valid


def _normalize_masked(
    m: MaskedKernels,
    kernel: Callable[..., Array],
    x: Array,
    vectors: Sequence[Array],
    axis: int,
    *options: Any,
) -> Array:
    """Return `kernel` of the valid elements of `x`, masked out also where one of `vectors` is."""
    k, valid = m.plain, x._valid if isinstance(x, MaskedTensorBase) else None
    filled = [m.filled(vector, 0) for vector in vectors]
    result = k.quietly(kernel, k, unwrap(x), valid, *filled, *options)
    return m.wrap(result, _intersect_masks(m, x, vectors, axis))


@decomposition
def layer_norm(k: Kernels, x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    """Standardize the last axis, then scale and shift it."""
    result = moments.standardize(k, k.upcast_half(x), None, (x.ndim - 1,), eps)
    return k.cast(_scale_and_shift(k, result, None, weight, bias, x.ndim - 1), k.dtype_of(x))


@decomposition
def layer_norm_where(k: Kernels, x: Array, valid: Array, eps: float) -> Array:
    """Return the valid elements standardized along the last axis."""
    return moments.standardize(k, x, valid, (x.ndim - 1,), eps)


@mask_rule(layer_norm)
def _layer_norm_masked(
    m: MaskedKernels, x: Array, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    k = m.plain
    if m.masks_whole_rows(x, weight, bias) and eps > 0:
        with k.quiet():
            result = layer_norm(k, m.zero_masked_rows(x, weight, bias), weight, bias, eps)
        return m.wrap(result, x._valid)
    values, valid = m.get_parts(m.upcast_half(x))
    result = m.wrap(layer_norm_where(k, values, valid, eps), valid)
    for op, operand in (("multiply", weight), ("add", bias)):
        if operand is not None:
            result = elementwise(m, op, result, m.upcast_half(m.wrap(*m.get_parts(operand))))
    return m.cast(result, m.dtype_of(x))


@decomposition
def rms_norm(k: Kernels, x: Array, valid: Array | None, weight: Array | None, eps: float) -> Array:
    """Divide the last axis by its root mean square, then scale it."""
    result = moments.divide_by_rms(k, k.upcast_half(x), valid, (x.ndim - 1,), eps)
    return k.cast(_scale_and_shift(k, result, valid, weight, None, x.ndim - 1), k.dtype_of(x))


@mask_rule(rms_norm)
def _rms_norm_masked(
    m: MaskedKernels, x: Array, valid: None, weight: Array | None, eps: float
) -> Array:
    k = m.plain
    if m.masks_whole_rows(x, weight) and eps >= 2.0**-60:  # a row of zeros has a finite gradient
        result = k.quietly(rms_norm, k, m.zero_masked_rows(x, weight), None, weight, eps)
        return m.wrap(result, x._valid)
    return _normalize_masked(m, rms_norm, x, [weight], x.ndim - 1, eps)


def _standardize_valid(
    k: Kernels, x: Array, valid: Array, scale: Array, shift: Array, axis: Shape, eps: float
) -> Array:
    """Return the valid elements standardized over `axis`, times `scale`, plus `shift`.

    It builds on `reduce_where`, which a backend may fuse, and takes no gradient.
    """

    def compute_fast(x: Array, valid: Array, scale: Array, shift: Array) -> tuple[Array, Array]:
        mean, has_valid = reduce_where(k, "mean", x, valid, axis, True, 0)
        variance, _ = reduce_where(k, "var", x, valid, axis, True, 0)
        is_accurate = moments.is_well_conditioned(k.square(mean), variance, k.dtype_of(x))
        factor = k.divide(scale, k.sqrt(variance + eps))
        scaled = elementwise_into(k, "multiply", k.subtract(x, mean), factor)
        # The mean of equal values may be off by a rounding error.
        is_accurate = (is_accurate & (variance > 0)) | ~has_valid
        return elementwise_into(k, "add", scaled, shift), is_accurate

    def compute_stably(x: Array, valid: Array, scale: Array, shift: Array) -> Array:
        return k.add(k.multiply(moments.standardize(k, x, valid, axis, eps), scale), shift)

    return try_fast_path(k, compute_fast, compute_stably, x, valid, scale, shift)


def _standardize_channels(
    k: Kernels,
    x: Array,
    valid: Array | None,
    vectors: tuple[Array | None, Array | None],
    num_groups: int | None,
    eps: float,
) -> Array:
    """Return `group_norm` with the weight and bias `vectors`, or without groups `batch_norm`."""

    def split_channels(tensor: Array) -> Array:
        if num_groups is None:
            return tensor
        sizes = (1, 1) if tensor.shape[1] == 1 else (num_groups, tensor.shape[1] // num_groups)
        return k.reshape(tensor, shapes.replace_axis(tensor.shape, 1, *sizes))

    groups, shape = split_channels(k.upcast_half(x)), tuple(x.shape)
    groups_valid = None if valid is None else split_channels(valid)
    axis = get_batch_axes(x.ndim) if num_groups is None else tuple(range(2, groups.ndim))
    tensors = [one for one in (x, valid, *vectors) if one is not None]
    is_readable = all([k.is_cheap_to_read(one) and not k.tracks_gradient(one) for one in tensors])
    if valid is None or not is_readable or 0 in shape:
        groups = moments.standardize(k, groups, groups_valid, axis, eps)
        result = _scale_and_shift(k, k.reshape(groups, shape), valid, *vectors, 1)
    else:
        scale, shift = [
            k.make_scalar(identity, k.dtype_of(groups), x)
            if vector is None
            else split_channels(_align_vector(k, vector, 1, x.ndim))
            for vector, identity in zip(vectors, (1, 0), strict=True)
        ]
        result = k.reshape(
            _standardize_valid(k, groups, groups_valid, scale, shift, axis, eps), shape
        )
    return k.cast(result, k.dtype_of(x))


@decomposition
def group_norm(
    k: Kernels,
    x: Array,
    valid: Array | None,
    weight: Array | None,
    bias: Array | None,
    num_groups: int,
    eps: float,
) -> Array:
    """Standardize each group of channels of each item, then scale and shift each channel."""
    return _standardize_channels(k, x, valid, (weight, bias), num_groups, eps)


@mask_rule(group_norm)
def _group_norm_masked(
    m: MaskedKernels,
    x: Array,
    valid: None,
    weight: Array | None,
    bias: Array | None,
    num_groups: int,
    eps: float,
) -> Array:
    return _normalize_masked(m, group_norm, x, [weight, bias], 1, num_groups, eps)


def get_batch_axes(ndim: int) -> Shape:
    """Return the axes over which `batch_norm` computes its statistics."""
    return (0, *range(2, ndim))


@decomposition
def batch_norm(
    k: Kernels, x: Array, valid: Array | None, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    """Standardize each channel over the whole batch, then scale and shift it."""
    return _standardize_channels(k, x, valid, (weight, bias), None, eps)


@mask_rule(batch_norm)
def _batch_norm_masked(
    m: MaskedKernels, x: Array, valid: None, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    return _normalize_masked(m, batch_norm, x, [weight, bias], 1, eps)


@decomposition
def batch_norm_inference(
    k: Kernels,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    eps: float,
) -> Array:
    """Like `batch_norm`, with the given statistics."""
    wide, center = k.upcast_half(x), _align_vector(k, mean, 1, x.ndim)
    std = k.sqrt(k.upcast_half(var) + eps)
    scale = 1 / std if weight is None else k.divide(k.upcast_half(weight), std)
    is_small = k.abs(center) < 2.0**100
    if not (k.is_cheap_to_read(is_small) and k.all(is_small)):  # `x - mean` could overflow
        factor = k.fill(k.full_like(center, 1, k.dtype_of(center)), is_small, 0.5)
        wide, center = k.multiply(wide, factor), k.multiply(center, factor)
        scale = k.divide(scale, k.reshape(factor, tuple(scale.shape)))
    result = _scale_and_shift(k, k.subtract(wide, center), None, scale, bias, 1)
    return k.cast(result, k.dtype_of(x))


@mask_rule(batch_norm_inference)
def _batch_norm_inference_masked(
    m: MaskedKernels,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    var: Array,
    eps: float,
) -> Array:
    k, vectors = m.plain, (weight, bias, mean, var)
    values, valid = unwrap(x), _intersect_masks(m, x, vectors, 1)
    filled = [m.filled(vector, 1) for vector in vectors]
    if any([one is not None and k.tracks_gradient(one) for one in (values, *filled)]):
        values = k.fill(values, valid, 0)
    return m.wrap(k.quietly(batch_norm_inference, k, values, *filled, eps), valid)


def _as_epsilon(op: str, eps: Any) -> float:
    number = float(as_real(op, "eps", eps))
    if not number >= 0:
        raise ValueError(f"{op}: eps must be at least 0, got {number}")
    return number


class NormalizationOps(OpsBase[T]):
    """Normalization layers, with the statistics of the valid elements.

    Bools and integers give float32. Complex input raises `DTypeError`, and incompatible shapes
    `ShapeError`.
    """

    _family = "models"

    def _shift_integers(self, op: str, x: Any, promoted: Array, shape: Shape, axes: Shape) -> Array:
        """Return `promoted`, or for an integer `x` its offsets from its maximum in each group.

        The groups are `axes` of `x` reshaped to `shape`. Large integers would round as floats.
        """
        given = self._as_tensor(op, x)
        k = self._get_kernels(given)
        if given is promoted or ORDERED_AS_STATISTIC.resolve(op, k.dtype_of(given)).kind != INT:
            return promoted
        shifted = subtract_maximum(self, op, k.reshape(given, shape), axes)
        return k.cast(k.reshape(shifted, tuple(given.shape)), k.dtype_of(promoted))

    def _promote_channel_operands(
        self, op: str, x: Any, **vectors: Any
    ) -> tuple[Primitives, list[Array], DType]:
        """Like `_promote_optional`, for a batch and vectors of one element per channel."""
        k, tensors, dtype = self._promote_optional(op, x, *vectors.values())
        shape = tensors[0].shape
        shapes.check_rank(op, shape, 2)
        for parameter, vector in zip(vectors, tensors[1:], strict=True):
            check_vector(op, parameter, vector, shape[1])
        return k, tensors, dtype

    @op_spec(ORDERED_AS_FLOAT)
    def layer_norm(
        self, x: X, weight: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5
    ) -> X:
        """Return `(x - mean) / sqrt(var + eps) * weight + bias`, normalized over the last axis.

        Args:
            x: The input, a real tensor of shape (..., dim).
            weight: The scale, of shape (dim,), or None.
            bias: The shift, of shape (dim,), or None.
            eps: The constant that is added to the variance.
        """
        op = "layer_norm"
        k, (rows, scale, shift), dtype = self._promote_optional(op, x, weight, bias)
        shapes.check_rank(op, rows.shape, 1)
        check_vector(op, "weight", scale, rows.shape[-1])
        check_vector(op, "bias", shift, rows.shape[-1])
        rows = self._shift_integers(op, x, rows, tuple(rows.shape), (rows.ndim - 1,))
        result = layer_norm(k, rows, scale, shift, float(as_real(op, "eps", eps)))
        return self._round_result(k, result, rows, dtype)

    @op_spec(ORDERED_AS_FLOAT)
    def rms_norm(self, x: X, weight: Operand | None = None, *, eps: float = 1e-6) -> X:
        """Return `x / sqrt(mean(x ** 2) + eps) * weight`, normalized over the last axis.

        Args:
            x: The input, a real tensor of shape (..., dim).
            weight: The scale, of shape (dim,), or None.
            eps: The constant that is added to the mean square.

        Raises:
            ValueError: If `eps` is negative.

        >>> ops.rms_norm(MaskedTensor([3.0, -3.0, 9.0], valid=[1, 1, 0]), eps=0).tolist()
        [1.0, -1.0, None]
        """
        op = "rms_norm"
        k, (rows, scale), dtype = self._promote_optional(op, x, weight)
        shapes.check_rank(op, rows.shape, 1)
        check_vector(op, "weight", scale, rows.shape[-1])
        result = rms_norm(k, rows, None, scale, _as_epsilon(op, eps))
        return self._round_result(k, result, rows, dtype)

    @op_spec(ORDERED_AS_FLOAT)
    def group_norm(
        self,
        x: X,
        num_groups: int,
        weight: Operand | None = None,
        bias: Operand | None = None,
        *,
        eps: float = 1e-5,
    ) -> X:
        """Return `(x - mean) / sqrt(var + eps) * weight + bias`, per item and group of channels.

        Args:
            x: The input, a real tensor of shape (batch, channels, *spatial).
            num_groups: The number of groups of consecutive channels. One group per channel is
                instance normalization.
            weight: The scale, of shape (channels,), or None.
            bias: The shift, of shape (channels,), or None.
            eps: The constant that is added to the variance.

        Raises:
            ShapeError: If `num_groups` is not a positive divisor of the channel count.
            ValueError: If `eps` is negative.

        >>> ops.group_norm(ops.asarray([[1.0, 3.0, 10.0, 50.0]]), 2, eps=0).tolist()
        [[-1.0, 1.0, -1.0, 1.0]]
        """
        op = "group_norm"
        k, (batch, *vectors), dtype = self._promote_channel_operands(
            op, x, weight=weight, bias=bias
        )
        num_groups, channel_count = shapes.as_int(op, "num_groups", num_groups), batch.shape[1]
        if num_groups < 1 or channel_count % num_groups:
            raise ShapeError(
                f"{op}: num_groups must be a positive divisor of the {channel_count} channels on "
                f"axis 1 of shape {shapes.format_shapes(batch.shape)}, got {num_groups}"
            )
        shape = shapes.replace_axis(batch.shape, 1, num_groups, channel_count // num_groups)
        batch = self._shift_integers(op, x, batch, shape, tuple(range(2, len(shape))))
        scale, shift = vectors
        result = group_norm(k, batch, None, scale, shift, num_groups, _as_epsilon(op, eps))
        return self._round_result(k, result, batch, dtype)

    @op_spec(ORDERED_AS_FLOAT)
    def batch_norm(
        self,
        x: X,
        weight: Operand | None = None,
        bias: Operand | None = None,
        *,
        mean: Operand | None = None,
        var: Operand | None = None,
        eps: float = 1e-5,
    ) -> X:
        """Return `(x - mean) / sqrt(var + eps) * weight + bias`, per channel.

        Without `mean` and `var`, they are `ops.mean` and `ops.var` of `x` over every axis except
        axis 1. Use those ops to update running statistics. With `mean` and `var`, an integer `x`
        is rounded to the result's dtype first.

        Args:
            x: The input, a real tensor of shape (batch, channels, *spatial).
            weight: The scale, of shape (channels,), or None.
            bias: The shift, of shape (channels,), or None.
            mean: The mean, of shape (channels,), or None.
            var: The variance, of shape (channels,), or None.
            eps: The constant that is added to the variance.

        Raises:
            ValueError: If only one of `mean` and `var` is given, or `eps` is negative.

        >>> x = ops.asarray([[1.0], [5.0]])
        >>> ops.batch_norm(x, eps=0).tolist(), ops.batch_norm(x, mean=[1], var=[4], eps=0).tolist()
        ([[-1.0], [1.0]], [[0.0], [2.0]])
        """
        op = "batch_norm"
        if (mean is None) != (var is None):
            given = "var" if mean is None else "mean"
            raise ValueError(f"{op}: pass both mean and var, or neither; got only {given}")
        k, (batch, scale, shift, center, variance), dtype = self._promote_channel_operands(
            op, x, weight=weight, bias=bias, mean=mean, var=var
        )
        eps = _as_epsilon(op, eps)
        if mean is None:
            axes = get_batch_axes(batch.ndim)
            batch = self._shift_integers(op, x, batch, tuple(batch.shape), axes)
            result = batch_norm(k, batch, None, scale, shift, eps)
        else:
            result = batch_norm_inference(k, batch, scale, shift, center, variance, eps)
        return self._round_result(k, result, batch, dtype)
