"""Losses."""

from dataclasses import replace
from typing import Any

from . import scalars
from .arrays import Array, Shape, build_array, filter_valid, normalize_axis, replace_item
from .dtypes import get_float_dtype, get_kind, require


def cross_entropy(
    logits: Array, labels: Array, *, axis: int = -1, label_smoothing: float = 0.0
) -> Array:
    """The negative log-probability of each label, mixed with the mean over the valid classes."""
    require(get_kind(logits.dtype) != "c" and get_kind(labels.dtype) == "i", "DTypeError")
    require(0 <= label_smoothing <= 1, "ValueError")
    axis = normalize_axis(axis, logits.ndim)
    require(labels.shape == replace_item(logits.shape, axis), "ShapeError")
    require(all(0 <= n < logits.shape[axis] for n in filter_valid(labels.data)), "IndexError")

    def compute_loss(position: Shape) -> Any:
        line = logits.get_line((*position[:axis], 0, *position[axis:]), axis)
        if labels[position] is None or line[labels[position]] is None:
            return None
        maximum = scalars.find_max(*filter_valid(line))
        gaps = [float(maximum - value) for value in filter_valid(line)]
        gap = float(maximum - line[labels[position]])
        if label_smoothing:
            uniform_gap = scalars.sum_exactly(gaps) / len(gaps)
            gap = (1 - label_smoothing) * gap + label_smoothing * uniform_gap
        return gap + scalars.log(scalars.sum_exactly(scalars.exp(-each) for each in gaps))

    losses = build_array(labels.shape, get_float_dtype(logits.dtype), compute_loss)
    return replace(losses, masked=logits.masked or labels.masked)
