"""Softmax and its logarithm. They normalize over the valid elements."""

from typing import Any

from tensorops.dtypes import INT, ORDERED_AS_STATISTIC
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Vjp,
    decomposition,
    mask_rule,
    run_kernel,
    vjp_rule,
)
from tensorops.kernels.decompositions import KERNELS
from tensorops.ops.base import OpsBase
from tensorops.ops.integer_statistics import subtract_maximum
from tensorops.ops.masked_reduction import scores_where
from tensorops.ops.spec import op_spec
from tensorops.protocols import T, X
from tensorops.shapes import as_axis


def _subtract_max(k: Kernels, x: Array, axis: int) -> Array:
    wide = k.upcast_half(x)
    if x.shape[axis] == 0:
        return wide
    return k.subtract(wide, k.max(k.stop_gradient(wide), axis=(axis,), keepdims=True))


@decomposition
def softmax(k: Kernels, x: Array, axis: int) -> Array:
    """Return `exp(x)`, scaled to sum to 1 along `axis`."""
    weights = k.exp(_subtract_max(k, x, axis))
    total = k.sum_unguarded(weights, (axis,), True)
    return k.cast(k.divide(weights, total), k.dtype_of(x))


@decomposition
def log_softmax(k: Kernels, x: Array, axis: int) -> Array:
    """Return the logarithm of `softmax`."""
    shifted = _subtract_max(k, x, axis)
    total = k.sum_unguarded(k.exp(shifted), (axis,), True)
    return k.cast(k.subtract(shifted, k.log(total)), k.dtype_of(x))


@decomposition
def softmax_where(k: Kernels, op: str, x: Array, valid: Array, axis: int) -> Array:
    """Return the "softmax" or "log_softmax" of the valid elements."""
    with k.quiet():
        return run_kernel(k, op, scores_where(k, x, valid, (axis,)), axis)


@vjp_rule(softmax)
def _softmax_vjp(k: Kernels, x: Array, axis: int) -> Vjp:
    weights = softmax(k, k.upcast_half(x), axis)

    def pull_back(gradient: Array) -> Array:
        wide = k.upcast_half(gradient)
        return (wide - k.sum_unguarded(wide * weights, (axis,), True)) * weights

    return k.cast(weights, k.dtype_of(x)), [pull_back]


def _normalize_masked(m: MaskedKernels, op: str, x: Array, axis: int) -> Array:
    k, valid = m.plain, x._valid
    if valid.shape[axis] != 1:
        return m.wrap(softmax_where(k, op, x._values, valid, axis), valid)
    with k.quiet():
        return m.wrap(run_kernel(k, op, m.zero_masked_rows(x), axis), valid)


@mask_rule(softmax)
def _softmax_masked(m: MaskedKernels, x: Array, axis: int) -> Array:
    return _normalize_masked(m, "softmax", x, axis)


@mask_rule(log_softmax)
def _log_softmax_masked(m: MaskedKernels, x: Array, axis: int) -> Array:
    return _normalize_masked(m, "log_softmax", x, axis)


class SoftmaxOps(OpsBase[T]):
    """Softmax. Bools and integers give float32, and complex input raises `DTypeError`."""

    _family = "models"

    def _normalize(self, op: str, x: Any, axis: int) -> Array:
        k, x = self._promote_operand(op, x)
        axis = as_axis(op, axis, x.ndim)
        if self._dtype_info_by_native[x.dtype].kind == INT:
            x = subtract_maximum(self, op, x, (axis,))
        return KERNELS[op](k, x, axis)

    @op_spec(ORDERED_AS_STATISTIC)
    def softmax(self, x: X, /, *, axis: int = -1) -> X:
        """Return `exp(x)`, normalized to sum to 1 along `axis`.

        Args:
            x: The logits, a real tensor.
            axis: The axis to normalize.

        >>> ops.softmax(MaskedTensor(ops.asarray([3.0, 3.0, 9.0]), valid=[1, 1, 0])).tolist()
        [0.5, 0.5, None]
        """
        return self._normalize("softmax", x, axis)

    @op_spec(ORDERED_AS_STATISTIC)
    def log_softmax(self, x: X, /, *, axis: int = -1) -> X:
        """Return `log(softmax(x))` without underflow.

        Args:
            x: The logits, a real tensor.
            axis: The axis to normalize.
        """
        return self._normalize("log_softmax", x, axis)
