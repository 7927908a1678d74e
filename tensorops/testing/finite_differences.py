"""Directional derivatives in float64, with a bound on their own error."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorops.kernels import replace_values, unwrap
from tensorops.testing.calls import Call, draw_weights
from tensorops.testing.snapshots import HostArray, snapshot

MAX_ELEMENT_COUNT = 32
"""A larger argument is checked at a sample of its elements, and along random directions."""
_SAMPLE_COUNT, _DIRECTION_COUNT = 8, 4


@dataclass(frozen=True)
class Precision:
    """A relative step, and the relative rounding error of the function that it suits."""

    step: float
    epsilon: float


DOUBLE, SINGLE = Precision(1e-6, 2.0**-52), Precision(1e-3, 2.0**-23)
_SUB_SINGLE_STEP = 1e-10
"""A relative step that float64 resolves and a cast to float32 erases."""


@dataclass(frozen=True)
class Derivative:
    """The one-sided differences of a loss along a direction."""

    left: float
    right: float
    spread: float
    """Half the distance between the sides, summed over the outputs: curvature, or a kink."""
    noise: float
    """The bound on the rounding error."""

    @property
    def central(self) -> float:
        """The central difference."""
        return (self.left + self.right) / 2

    @property
    def is_finite(self) -> bool:
        """Whether the function is finite on both sides."""
        return math.isfinite(self.spread + self.noise)

    def admits(self, value: float, tolerance: float) -> bool:
        """Return whether `value` may be the derivative, or at a kink lies between the sides."""
        limit = tolerance + self.spread + self.noise
        return not self.is_finite or abs(value - self.central) <= limit


def estimate_derivative(
    evaluate: Callable[[float], HostArray], center: HostArray, step: float, epsilon: float
) -> Derivative:
    """Differentiate the sum of `evaluate(t)` at 0, where its terms are `center`."""
    with np.errstate(all="ignore"):
        before, after = evaluate(-step), evaluate(step)
        is_constant = (before == center) & (after == center)  # such as a logit of -inf
        left, right = (center - before)[~is_constant] / step, (after - center)[~is_constant] / step
        noise = 4 * epsilon * np.abs(center[~is_constant]).sum() / step
        spread = np.abs(right - left).sum() / 2
        return Derivative(float(left.sum()), float(right.sum()), float(spread), float(noise))


class FiniteDifferences:
    """The derivatives of a call's loss with respect to its floating arguments."""

    def __init__(self, call: Call) -> None:
        ops = call.ops
        with ops.kernels.enable_64_bits():
            self.call = call.cast_floats("float64")
            """The call in float64."""
            self._floats = self.call.find_floats()
            self._arguments = {path: snapshot(x) for path, x in self._floats.items()}
        self._center = self._evaluate(self.call)
        self._magnitude = float(np.abs(self._center[np.isfinite(self._center)]).sum())
        self._generator = np.random.default_rng(0)
        self.precision = DOUBLE
        if any(map(self._has_rounding_noise, self._floats)):
            self.precision = SINGLE
        self.samples = {
            path: [self.differentiate(path, pattern) for pattern in self._draw_patterns(path)]
            for path in self._floats
        }
        """For each argument, directions with the derivatives along them."""

    @property
    def loss_noise(self) -> float:
        """The bound on the loss's rounding error, divided by the relative step."""
        return self.precision.epsilon * self._magnitude / self.precision.step

    def _evaluate(self, call: Call) -> HostArray:
        """Return the terms of the loss."""
        with call.ops.kernels.enable_64_bits():
            return _list_loss_terms(call, call.copy().evaluate())

    def _evaluate_at(self, path: str, offset: HostArray) -> HostArray:
        ops, x = self.call.ops, self._floats[path]
        with ops.kernels.enable_64_bits():
            values = np.asarray(ops.to_numpy(unwrap(x)) + offset)
            moved = replace_values(x, ops.asarray(values, device=ops.device_of(x)))
        floats = self._floats | {path: moved}
        return self._evaluate(self.call.replace_floats(list(floats.values())))

    def _get_support(self, path: str) -> HostArray:
        """Return where an argument can be perturbed."""
        x = self._arguments[path]
        return np.asarray(x.full_mask & np.isfinite(x.values))

    def _draw_dense_pattern(self, path: str) -> HostArray:
        support = self._get_support(path)
        signs = self._generator.choice([-1, 1], support.shape)
        return np.asarray(support * signs * self._generator.uniform(0.5, 1.5, support.shape))

    def _draw_patterns(self, path: str) -> Iterator[HostArray]:
        support = self._get_support(path)
        indices = np.flatnonzero(support)
        is_large = len(indices) > MAX_ELEMENT_COUNT
        for index in self._generator.choice(indices, _SAMPLE_COUNT, False) if is_large else indices:
            pattern = np.zeros(support.shape)
            pattern.flat[index] = 1
            yield pattern
        for _ in range(_DIRECTION_COUNT * is_large):
            yield self._draw_dense_pattern(path)

    def _has_rounding_noise(self, path: str) -> bool:
        """Return whether the function rounds to less than float64, as after a cast to float32."""
        pattern = self._draw_dense_pattern(path)
        values = np.where(pattern, self._arguments[path].values, 0)
        direction = pattern * np.where(values, values, 1)

        def compute_slopes(step: float) -> HostArray:
            before, after = (self._evaluate_at(path, t * direction) for t in (-step, step))
            slopes: HostArray = (after - before) / (2 * step)
            return np.where(np.isfinite(slopes), slopes, 0)

        with np.errstate(all="ignore"):
            slopes = compute_slopes(DOUBLE.step)
            if not slopes.any():
                return bool(compute_slopes(SINGLE.step).any())
            error = np.abs(compute_slopes(_SUB_SINGLE_STEP) - slopes).sum()
        noise = 4 * DOUBLE.epsilon * self._magnitude / _SUB_SINGLE_STEP
        return bool(error > noise + 1e-4 * np.abs(slopes).sum())

    def differentiate(self, path: str, pattern: HostArray) -> tuple[HostArray, Derivative]:
        """Return `pattern` scaled to the argument's elements, and the derivative along that."""
        support = self._get_support(path)
        magnitudes = np.where(support, np.abs(self._arguments[path].values), 0)
        typical = float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 1.0
        # A small element gets a typical step, unless that leaves the function's domain.
        for scales in np.maximum(magnitudes, typical), np.where(magnitudes, magnitudes, typical):
            scale = float(scales[pattern != 0].mean())
            direction = pattern * scales / scale
            derivative = estimate_derivative(
                lambda t: self._evaluate_at(path, t * direction),  # noqa: B023
                self._center,
                self.precision.step * scale,
                self.precision.epsilon,
            )
            if derivative.is_finite:
                break
        return direction, derivative

    def has_outputs(self, call: Call, result: Any, rtol: float) -> bool:
        """Return whether `result`, of any backend, is that of the differentiated function."""
        terms = _list_loss_terms(call, result)
        if terms.shape != self._center.shape:
            return False
        largest = np.abs(self._center[np.isfinite(self._center)]).max(initial=0)
        return bool(np.allclose(terms, self._center, rtol, rtol * largest / 10))


def _list_loss_terms(call: Call, result: Any) -> HostArray:
    outputs = [snapshot(y).values for y in call.list_outputs(result)]
    pairs = zip(outputs, draw_weights([y.shape for y in outputs]), strict=True)
    return np.concatenate([(y.astype(float) * weight).ravel() for y, weight in pairs])
