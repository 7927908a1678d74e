"""Variance and standardization that neither cancel nor overflow, over plain or valid elements.

Each has a fast path, the usual two passes, which also reports where it was accurate. The stable
path first shifts and scales each group of elements, and needs no branch on values.
Throughout, `valid` is None for a plain tensor, and results keep the reduced axes.
"""

import math
from typing import Any

from tensorops import shapes
from tensorops.dtypes import COMPLEX, FLOAT32, FLOAT64, DType, get_real_dtype
from tensorops.kernels import Array, Kernels, Vjp, inline_decomposition, vjp_rule
from tensorops.kernels.accuracy import try_fast_path
from tensorops.kernels.basics import compute_root, squared_magnitude
from tensorops.ops.selection import clamp
from tensorops.ops.summation import count_where
from tensorops.shapes import Shape


def is_well_conditioned(
    mean_square: Array, variance: Array, dtype: DType, count: Array | None = None
) -> Array:
    """Return where a two-pass `variance` in `dtype` is accurate, given the squared mean.

    Given the floating `count` of terms, only the variance must be accurate, not each deviation.
    """
    # The mean's rounding error, which grows with the count, must be small beside the deviations.
    max_ratio: Any = 64.0 if dtype is FLOAT32 else 2.0**32
    if count is not None and dtype is FLOAT32:
        max_ratio = 2.0**14 + 2.0**32 / (count * count + 1)
    is_spread = (variance > 2.0**64 / dtype.max) & (variance * max_ratio > mean_square)
    # Beside a mean of this size, the square of no deviation underflows.
    is_constant = (variance == 0) & (mean_square > 2.0**96 / dtype.max)
    return (is_spread & (variance < math.inf)) | is_constant


def compute_scale(k: Kernels, magnitude: Array, degree: int = 1, floor: float = 0) -> Array:
    """Return a power of two that divides `max(magnitude, floor)` into the range 2**-24 to 2**24.

    It stays as near 1 as it can, and bounded, since gradients are multiplied by its `degree`-th
    power and must neither overflow nor underflow.
    """
    dtype = k.dtype_of(magnitude)
    limit = 2.0 ** ((90 if dtype is FLOAT32 else 960) // degree)
    floor = min(max(floor, 2.0**-24 / limit), limit)
    magnitude = k.fill(magnitude, magnitude > floor, floor)
    magnitude = clamp(k, k.divide(magnitude, clamp(k, magnitude, 2.0**-24, 2.0**24)), None, limit)
    spacing = k.nextafter(magnitude, k.make_scalar(math.inf, dtype, magnitude)) - magnitude
    return spacing * 2.0 ** (dtype.precision - 1)


class ReductionGroups:
    """The groups of elements that a reduction over `axis` combines."""

    def __init__(self, k: Kernels, x: Array, valid: Array | None, axis: Shape) -> None:
        self.k, self.x, self.valid, self.axis = k, x, valid, axis
        self.dtype = get_real_dtype(k.dtype_of(x))
        self.count: Any = shapes.count_elements(x.shape, axis)
        if valid is not None:
            self.count = k.convert(count_where(k, valid, x.shape, axis, True), self.dtype)

    def fill(self, x: Array, value: float) -> Array:
        """Return `x` with `value` at the masked-out elements."""
        return x if self.valid is None else self.k.fill(x, self.valid, value)

    def average(self, terms: Array, correction: float = 0) -> Array:
        """Return the sum of `terms`, which are 0 where masked out, over `count - correction`."""
        k, divisor = self.k, self.count - correction if correction else self.count
        if self.valid is not None:
            divisor = k.fill(divisor, divisor > 0, 1)
        elif not divisor > 0:
            divisor = math.nan
        return k.divide(k.sum_unguarded(terms, self.axis, True), divisor)

    def center(self, x: Array) -> tuple[Array, Array]:
        """Return the deviations of `x`, which is 0 where masked out, and its mean."""
        mean = self.average(x)
        return self.fill(self.k.subtract(x, mean), 0), mean

    def center_fast(
        self, correction: float, eps: float | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the deviations, the variance plus `eps`, and where they are accurate.

        Without `eps`, the flags concern the variance alone.
        """
        k = self.k
        deviations, mean = self.center(self.fill(self.x, 0))
        variance = self.average(squared_magnitude(k, deviations), correction)
        mean_square = squared_magnitude(k, k.stop_gradient(mean))
        count = self.count if eps is None else None
        is_accurate = is_well_conditioned(mean_square, k.stop_gradient(variance), self.dtype, count)
        if eps is not None and eps > 0:  # `eps` makes underflow negligible, as in rows of zeros
            is_accurate = is_accurate | ((mean == 0) & (variance < math.inf))
        return deviations, variance + eps if eps else variance, is_accurate | (self.count <= 1)

    def center_stably(self, degree: int, floor: float = 0) -> tuple[Array, Array]:
        """Return the deviations of real values in units of a `compute_scale`, and that scale."""
        k, constant = self.k, self.k.stop_gradient(self.x)
        low = k.min(self.fill(constant, math.inf), axis=self.axis, keepdims=True)
        high = k.max(self.fill(constant, -math.inf), axis=self.axis, keepdims=True)
        # The point of the range nearest to 0: subtracting it is exact for data with a large offset.
        pivot = k.where(low > 0, low, k.fill(high, high < 0, 0))
        magnitude = k.maximum(k.subtract(high, pivot), k.subtract(pivot, low))
        scale = compute_scale(k, magnitude, degree, floor)
        scaled = k.divide(self.fill(k.subtract(self.x, pivot), 0), scale)
        return self.center(self.center(scaled)[0])[0], scale


def compute_dispersion(
    k: Kernels, op: str, x: Array, valid: Array | None, axis: Shape, correction: float
) -> Array:
    """Return the "var" or "std" of `x` over `axis`."""

    def compute_fast(x: Array, valid: Array | None) -> tuple[Array, Array]:
        _, variance, is_accurate = ReductionGroups(k, x, valid, axis).center_fast(correction)
        return variance if op == "var" else compute_root(k, variance), is_accurate

    def compute_stably(x: Array, valid: Array | None) -> Array:
        if k.dtype_of(x) is FLOAT32 and k.get_widest_float(x) is FLOAT64:
            # Double precision suffices for any float32 values, in fewer passes.
            return k.cast(compute_fast(k.cast(x, FLOAT64), valid)[0], FLOAT32)
        return compute_dispersion_stably(k, op, x, valid, axis, correction)

    if 0 in x.shape:
        return k.quietly(compute_fast, x, valid)[0]
    return try_fast_path(k, compute_fast, compute_stably, x, valid)


def compute_dispersion_stably(
    k: Kernels, op: str, x: Array, valid: Array | None, axis: Shape, correction: float
) -> Array:
    """The stable path of `compute_dispersion`. `x` is not empty."""
    if k.dtype_of(x).kind == COMPLEX:
        real = compute_dispersion_stably(k, op, k.real(x), valid, axis, correction)
        imag = compute_dispersion_stably(k, op, k.imag(x), valid, axis, correction)
        return k.add(real, imag) if op == "var" else k.hypot(real, imag)
    groups = ReductionGroups(k, x, valid, axis)
    # A variance is not scaled up: where its squares underflow, so does the result.
    deviations, scale = groups.center_stably(2, 1) if op == "var" else groups.center_stably(1)
    variance = groups.average(squared_magnitude(k, deviations), correction)
    return k.multiply(
        k.multiply(variance, scale) if op == "var" else compute_root(k, variance), scale
    )


@inline_decomposition
def standardize(k: Kernels, x: Array, valid: Array | None, axis: Shape, eps: float) -> Array:
    """Return `(x - mean) / sqrt(var + eps)` for a real `x`."""

    def compute_fast(x: Array, valid: Array | None) -> tuple[Array, Array]:
        deviations, variance, is_accurate = ReductionGroups(k, x, valid, axis).center_fast(0, eps)
        return k.divide(deviations, k.sqrt(variance)), is_accurate

    def compute_stably(x: Array, valid: Array | None) -> Array:
        groups, floor = ReductionGroups(k, x, valid, axis), math.sqrt(abs(eps))
        deviations, scale = groups.center_stably(1, floor)
        scaled_eps = k.square(floor / scale) * (-1 if eps < 0 else 1)
        return k.divide(deviations, k.sqrt(groups.average(k.square(deviations)) + scaled_eps))

    if 0 in x.shape:
        return k.quietly(compute_fast, x, valid)[0]
    return try_fast_path(k, compute_fast, compute_stably, x, valid)


@vjp_rule(standardize)
def _standardize_vjp(k: Kernels, x: Array, valid: Array | None, axis: Shape, eps: float) -> Vjp:
    if 0 in x.shape or not (k.is_cheap_to_read(x) and eps > 0):
        return NotImplemented
    groups = ReductionGroups(k, x, valid, axis)
    with k.quiet():
        deviations, variance, is_accurate = groups.center_fast(0, eps)
        if not k.all(is_accurate):
            return NotImplemented
        scale = 1 / k.sqrt(variance)
        result = deviations * scale

    def pull_back(gradient: Array) -> Array:
        gradient = groups.fill(gradient, 0)
        projection = result * groups.average(gradient * result) + groups.average(gradient)
        return groups.fill((gradient - projection) * scale, 0)

    return result, [pull_back]


def divide_by_rms(k: Kernels, x: Array, valid: Array | None, axis: Shape, eps: float) -> Array:
    """Return `x / sqrt(mean(x ** 2) + eps)` for a real `x`."""

    def compute_fast(x: Array, valid: Array | None) -> tuple[Array, Array]:
        groups = ReductionGroups(k, x, valid, axis)
        values = groups.fill(x, 0)
        mean_square = groups.average(k.square(values)) + eps
        is_accurate = (mean_square > 2.0**64 / groups.dtype.max) & (mean_square < math.inf)
        return k.divide(values, k.sqrt(mean_square)), is_accurate

    def compute_stably(x: Array, valid: Array | None) -> Array:
        groups, floor = ReductionGroups(k, x, valid, axis), math.sqrt(eps)
        values = groups.fill(x, 0)
        magnitude = k.max(k.abs(k.stop_gradient(values)), axis=axis, keepdims=True)
        scale = compute_scale(k, magnitude, 1, floor)
        scaled = k.divide(values, scale)
        return k.divide(scaled, k.sqrt(groups.average(k.square(scaled)) + k.square(floor / scale)))

    if 0 in x.shape:
        return k.quietly(compute_fast, x, valid)[0]
    return try_fast_path(k, compute_fast, compute_stably, x, valid)
