"""Losses of classifiers."""

import math
from typing import Any, overload

from tensorops import shapes
from tensorops.dtypes import INT, ORDERED_AS_STATISTIC
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    decomposition,
    mask_rule,
    replace_values,
    unwrap,
)
from tensorops.kernels.tape import detach
from tensorops.ops.base import OpsBase
from tensorops.ops.indices import convert_index
from tensorops.ops.integer_statistics import subtract_maximum
from tensorops.ops.literals import Literal, as_real
from tensorops.ops.padding import pad_empty_axes
from tensorops.ops.selection import clamp
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import count_where, sum_and_divide
from tensorops.protocols import Index, M, Operand, T, X

_LABEL_ERROR = (
    "cross_entropy: labels must be at least 0 and below the class count; to ignore negative "
    "labels such as -100, pass MaskedTensor(labels, valid=labels >= 0)"
)


@decomposition
def cross_entropy(
    k: Kernels, logits: Array, valid: Array | None, labels: Array, axis: int, smoothing: float
) -> Array:
    """Return the losses over the classes where `valid`, which the mask rule supplies, is true.

    `labels` and the result have the shape of `logits`, with size 1 on `axis`.
    """
    scores = k.upcast_half(logits)
    if valid is not None:
        scores = k.fill(scores, valid, -math.inf)
    with k.quiet():
        maximum = k.max(k.stop_gradient(scores), axis=(axis,), keepdims=True)
        total = k.sum_unguarded(k.exp(k.subtract(scores, maximum)), (axis,), True)
        selected = k.take_along_axis(scores, labels, axis=axis)
        if not smoothing:
            return k.cast(k.log(total) + k.subtract(maximum, selected), k.dtype_of(logits))
        # Halved, since a difference of logits may overflow where its share of the loss does not.
        gaps, count = k.subtract(maximum * 0.5, scores * 0.5), logits.shape[axis]
        if valid is not None:
            gaps = k.fill(gaps, valid, 0)
            count = k.convert(count_where(k, valid, logits.shape, (axis,), True), k.dtype_of(gaps))
        uniform_gap = sum_and_divide(k, gaps, count, (axis,), True)
        gap = k.subtract(maximum * 0.5, selected * 0.5) * (1 - smoothing) + uniform_gap * smoothing
        return k.cast(k.log(total) + gap * 2, k.dtype_of(logits))


@mask_rule(cross_entropy)
def _cross_entropy_masked(
    m: MaskedKernels, logits: Array, valid: None, labels: Array, axis: int, smoothing: float
) -> Array:
    k, (values, class_valid) = m.plain, pad_empty_axes(m, m.wrap(*m.get_parts(logits)), (axis,))
    indices, has_class_mask = unwrap(labels), class_valid.shape[axis] != 1
    loss_valid = class_valid
    if has_class_mask:
        loss_valid = k.take_along_axis(class_valid, indices, axis=axis)
    if isinstance(labels, MaskedTensorBase):
        loss_valid = loss_valid & labels._valid
    if k.tracks_gradient(values):  # the logits of a masked-out loss may be NaN, or all masked out
        values = k.fill(values, loss_valid, 0)
        class_valid = class_valid | ~loss_valid
    losses = cross_entropy(
        k, values, class_valid if has_class_mask else None, indices, axis, smoothing
    )
    return m.wrap(losses, loss_valid)


class LossOps(OpsBase[T]):
    """Losses. Bools and integers give float32, and complex input raises `DTypeError`."""

    _family = "models"

    def _convert_labels(self, op: str, item: Any, logits: Array, axis: int) -> Array:
        """Return canonical labels as `index_dtype`, in range even where they are masked out."""
        k, like, class_count = self.kernels, detach(unwrap(logits)), logits.shape[axis]
        if type(item) is Literal and not item.values:
            labels = self._convert_operand(op, item, k.index_dtype, like)
        else:
            labels = self._to_tensor(op, item, like)
        if k.dtype_of(labels).kind != INT:
            raise DTypeError(
                f"{op}: labels must be class indices of an integer dtype, "
                f"got {k.dtype_of(labels).name}"
            )
        expected_shape = shapes.replace_axis(logits.shape, axis)
        if tuple(labels.shape) != expected_shape:
            raise ShapeError(
                f"{op}: labels must have shape {shapes.format_shapes(expected_shape)} for logits "
                f"of shape {shapes.format_shapes(logits.shape)} with the classes on axis={axis}, "
                f"got {shapes.format_shapes(labels.shape)}"
            )
        labels = convert_index(self, op, labels, like, axis, class_count, "raise")
        indices = unwrap(labels)
        is_in_range = (indices >= 0) & (indices < class_count)
        if isinstance(labels, MaskedTensorBase):
            is_in_range = is_in_range | ~labels._valid
        indices = k.require(
            indices,
            is_in_range,
            IndexError,
            _LABEL_ERROR,
            lambda label: f"got {label} for {class_count} classes",
        )
        # Clipped even after the check, which a compiler may schedule after the access.
        return replace_values(labels, clamp(k, indices, 0, max(class_count - 1, 0)))

    @overload
    def cross_entropy(
        self, logits: Operand, labels: M, *, axis: int = -1, label_smoothing: float = 0.0
    ) -> M: ...
    @overload
    def cross_entropy(
        self, logits: X, labels: Index, *, axis: int = -1, label_smoothing: float = 0.0
    ) -> X: ...
    @op_spec(ORDERED_AS_STATISTIC)
    def cross_entropy(
        self, logits: Operand, labels: Index, *, axis: int = -1, label_smoothing: float = 0.0
    ) -> Any:
        """Return one loss per label: the negative `log_softmax` of `logits` at that label.

        Args:
            logits: The scores, a real tensor with the classes on `axis`. Masked-out classes are
                excluded from the softmax and from the smoothing.
            labels: The class indices, of the shape of `logits` without `axis`.
            axis: The axis of the classes.
            label_smoothing: The fraction of the target that is uniform over the classes.

        Returns:
            A tensor of the shape of `labels`, masked out where the label or its logit is.

        Raises:
            IndexError: If a valid label is negative, or not below the class count.
            DTypeError: If `labels` does not have an integer dtype.
            ShapeError: If `labels` has another shape.
            ValueError: If `label_smoothing` is outside [0, 1].

        >>> labels = ops.asarray([1, -100])
        >>> losses = ops.cross_entropy(ops.zeros((2, 4)), MaskedTensor(labels, valid=labels >= 0))
        >>> losses.valid.tolist(), round(float(ops.mean(losses)), 3)
        ([True, False], 1.386)
        """
        op = "cross_entropy"
        k, (item, label_item), like = self._canonicalize_operands(op, (logits, labels))
        scores = self._to_domain(op, ORDERED_AS_STATISTIC, item, like)
        axis = shapes.as_axis(op, axis, scores.ndim)
        smoothing = float(as_real(op, "label_smoothing", label_smoothing))
        if not 0 <= smoothing <= 1:
            raise ValueError(f"{op}: label_smoothing must be from 0 to 1, got {smoothing}")
        indices = self._convert_labels(op, label_item, scores, axis)
        if k.dtype_of(scores).kind == INT:
            scores = subtract_maximum(self, op, scores, (axis,))
        if k is k.plain and scores.shape[axis] == 0:  # no label is in range, so there is none
            return k.sum_unguarded(scores, (axis,), False)
        column = self._get_kernels(indices).reshape(
            indices, shapes.replace_axis(scores.shape, axis, 1)
        )
        losses = cross_entropy(k, scores, None, column, axis, smoothing)
        return k.reshape(losses, tuple(indices.shape))
