"""Each backend's gradient, checked against finite differences."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorops.testing.backward import NOT_LOCATED, Key, ProbedCall, probe_call
from tensorops.testing.calls import (
    Call,
    Run,
    drop_unsupported_runs,
    list_backends,
    make_call,
    run_call,
)
from tensorops.testing.finite_differences import (
    DOUBLE,
    Derivative,
    FiniteDifferences,
    estimate_derivative,
)
from tensorops.testing.snapshots import HostArray, Snapshot, snapshot
from tensorops.testing.vacuity import warn_vacuous

_CALLER = "check_gradients"
_RTOLS = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-3, "float64": 1e-6}


def check_gradients(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    backends: Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that each backend's gradient of `fn` is finite and agrees with finite differences.

    The gradient is that of a weighted sum of the floating results, with respect to each floating
    argument other than a module's buffer, in the arguments' dtypes. The finite differences run `fn`
    in float64. At a kink, any gradient between the one-sided differences passes.

    Args:
        fn: The function to test. It must be deterministic.
        *args: Its arguments, which may be trees and masked. Each backend gets a copy of the
            tensors.
        kwargs: Its keyword arguments, which are treated as `args` are.
        backends: The backend names. The default is all installed backends; one that declares an op
            of `fn` unsupported is skipped with a warning.
        rtol: The relative tolerance; None for the default of the least precise dtype.
        atol: The absolute tolerance; None for one in proportion to the largest derivative.

    Raises:
        AssertionError: A gradient is wrong, is not finite, or is nonzero at a masked-out element.
            The message names the op or line whose backward pass causes it.
        ValueError: `backends` is empty or a string, or there is no floating argument or result.
        DTypeError: An argument or result contains tensors but is not a tree.
        TypeError: `kwargs` is not a mapping.

    Warns:
        VacuousComparisonWarning: No finite difference is distinguishable from 0.

    >>> from tensorops.testing import check_gradients
    >>> def compute_norm(x):
    ...     return get_ops(x).sqrt(get_ops(x).sum(x * x))
    >>> check_gradients(compute_norm, ops.asarray([3.0, 4.0]), backends=["numpy"])
    >>> check_gradients(compute_norm, ops.zeros(2), backends=["numpy"])
    Traceback (most recent call last):
    AssertionError: numpy: the gradient with respect to args[0] is nan at [0]...
    """
    __tracebackhide__ = True
    call, names = make_call(_CALLER, fn, args, kwargs), list_backends(_CALLER, backends)
    runs = [run_call(name, call.copy_to(name), Call.compute_gradients) for name in names]
    checker = None
    for run in drop_unsupported_runs(runs) if backends is None else runs:
        if run.error is not None:
            run.error.add_note(f"{_CALLER}: raised on {run.name}")
            raise run.error
        _check_elements(run)
        result = run.call.copy().evaluate()
        # Finite differences are slow, so a backend with the same results reuses them.
        if checker is None or not checker.accepts(run, result):
            checker = _Checker(run, result, rtol, atol)
            checker.check_run(run)
            checker.warn_if_vacuous()


def _check_elements(run: Run) -> None:
    """Assert that the gradients are finite, and 0 at masked-out elements."""
    __tracebackhide__ = True
    for path, x in run.call.find_floats().items():
        values, prefix = run.captured[path].values, _format_prefix(run, path)
        is_finite, is_leak = np.isfinite(values), (values != 0) & ~snapshot(x).full_mask
        if not is_finite.all():
            found = _describe_first_element(values, ~is_finite)
            raise AssertionError(f"{prefix} is {found}\n{_locate_non_finite(run.call, path)}")
        if is_leak.any():
            raise AssertionError(
                f"{prefix} is {_describe_first_element(values, is_leak)}, which is masked out; "
                "fn reads masked-out values, as through x.values"
            )


def _format_prefix(run: Run, path: str) -> str:
    return f"{run.name}: the gradient with respect to {path}"


def _describe_first_element(values: HostArray, selected: HostArray) -> str:
    index = np.argwhere(selected)[0].tolist()
    return f"{values[tuple(index)]:.6g}" + (f" at {index}" if index else "")


class _Checker:
    """Finite differences on one backend, and the tolerances for comparing with them."""

    def __init__(self, run: Run, result: Any, rtol: float | None, atol: float | None) -> None:
        try:
            self._differences = FiniteDifferences(run.call)
        except Exception as error:
            error.add_note(
                f"{_CALLER}: raised on {run.name} with float64 arguments; "
                "pass any tensors that fn captures as arguments, so that they are cast too"
            )
            raise
        tensors = [*run.call.find_floats().values(), *run.call.list_outputs(result)]
        dtypes = [run.call.ops.dtype_name(x) for x in tensors]
        dtypes += [] if self._differences.precision is DOUBLE else ["float32"]
        self._rtol = max(_RTOLS[dtype] for dtype in dtypes) if rtol is None else rtol
        largest = {
            path: max(
                (abs(x.central) / float(np.linalg.norm(u)) for u, x in samples if x.is_finite),
                default=0.0,
            )
            for path, samples in self._differences.samples.items()
        }
        # An argument without effect, such as a bias before a normalization, gets rounding noise.
        floor = (max(largest.values()) if self._has_signal(0) else 1) * self._rtol / 100
        self._atols = {
            path: max(floor, value * self._rtol / 10) if atol is None else atol
            for path, value in largest.items()
        }
        self._atol = atol or 0

    def _has_signal(self, atol: float) -> bool:
        """Return whether a gradient of 0 would fail."""
        return not all(
            derivative.admits(0, atol * float(np.linalg.norm(direction)))
            for samples in self._differences.samples.values()
            for direction, derivative in samples
        )

    def warn_if_vacuous(self) -> None:
        """Warn if a gradient of 0 would pass."""
        if not self._has_signal(self._atol):
            reason = "every finite difference is 0 within atol and its own error, or not finite"
            warn_vacuous(_CALLER, f"{reason}; choose other arguments")

    def _is_wrong(
        self, path: str, gradient: Snapshot, direction: HostArray, derivative: Derivative
    ) -> bool:
        atol = self._atols[path] * float(np.linalg.norm(direction))
        tolerance = atol + self._rtol * abs(derivative.central)
        return not derivative.admits(float((gradient.values * direction).sum()), tolerance)

    def _find_mismatch(self, run: Run) -> tuple[str, HostArray, Derivative] | None:
        for path, samples in self._differences.samples.items():
            for sample in samples:
                if self._is_wrong(path, run.captured[path], *sample):
                    return path, *sample
        return None

    def accepts(self, run: Run, result: Any) -> bool:
        """Return whether another backend has the same results, and the right gradients."""
        has_outputs = self._differences.has_outputs(run.call, result, self._rtol)
        return has_outputs and self._find_mismatch(run) is None

    def check_run(self, run: Run) -> None:
        """Assert that the gradients agree with the finite differences."""
        __tracebackhide__ = True
        if (mismatch := self._find_mismatch(run)) is None:
            return
        path, direction, derivative = mismatch
        gradient = run.captured[path]
        while len(indices := np.flatnonzero(direction)) > 1:  # bisect down to one element
            halves = []
            for half in np.array_split(indices, 2):
                pattern = np.zeros_like(direction)
                pattern.flat[half] = direction.flat[half] if len(half) > 1 else 1
                halves.append(self._differences.differentiate(path, pattern))
            wrong_half = next((x for x in halves if self._is_wrong(path, gradient, *x)), None)
            if wrong_half is None:
                break
            direction, derivative = wrong_half
        found = f"{(gradient.values * direction).sum():.6g} along a random direction"
        if len(indices) == 1:
            found = _describe_first_element(gradient.values, direction != 0)
        expected = f"{derivative.central:.6g}"
        if derivative.spread > 10 * derivative.noise + abs(derivative.central) / 10:
            expected = f"{derivative.left:.6g} and {derivative.right:.6g} on the sides of a kink"
        raise AssertionError(
            f"{_format_prefix(run, path)} is {found}, but finite differences give {expected} "
            f"(rtol={self._rtol:.2g}, atol={self._atols[path]:.2g})\n{self._locate_fault(path)}"
        )

    def _locate_fault(self, path: str) -> str:
        call = self._differences.call
        with call.ops.kernels.enable_64_bits():
            probed = probe_call(call, path)
            if probed is None:
                return NOT_LOCATED
            gradient = probed.argument_gradient
            if not any(self._is_wrong(path, gradient, *x) for x in self._differences.samples[path]):
                return "With float64 arguments it is right, so the cause depends on the dtype."
            key = _find_last_wrong_probe(probed, self._differences)
        if key is None:
            return NOT_LOCATED
        probe = probed.probes[key]
        return (
            f"The backward pass first fails at {probe.location}\ngradient of {probe.label} is wrong"
        )


def _find_last_wrong_probe(probed: ProbedCall, differences: FiniteDifferences) -> Key | None:
    """Bisect for the shortest suffix of the probes whose joint finite difference disagrees."""
    keys, generator, precision = (
        list(probed.probes),
        np.random.default_rng(0),
        differences.precision,
    )
    # In proportion to each value, so that none changes its sign.
    directions = {
        key: np.nan_to_num(probe.value.values.astype(float), nan=0, posinf=0, neginf=0)
        * generator.uniform(-1, 1, probe.value.values.shape)
        for key, probe in probed.probes.items()
    }

    def is_suffix_right(start: int) -> bool:
        def evaluate(t: float) -> HostArray:
            offsets = {key: np.asarray(t * directions[key]) for key in keys[start:]}
            return np.array([probed.evaluate(offsets)[0]])

        center = np.array([probed.loss])
        derivative = estimate_derivative(evaluate, center, precision.step, precision.epsilon)
        terms = np.concatenate(
            [(probed.gradients[key].values * directions[key]).ravel() for key in keys[start:]]
        )
        tolerance = differences.loss_noise + precision.step * float(np.linalg.norm(terms))
        return derivative.admits(terms.sum(), tolerance)

    index = bisect.bisect_left(range(len(keys)), True, key=is_suffix_right)
    return keys[index - 1] if index else None


def _locate_non_finite(call: Call, path: str) -> str:
    probed = probe_call(call, path)
    if probed is None:
        return NOT_LOCATED
    for key, probe in reversed(probed.probes.items()):
        is_finite = np.isfinite(probed.gradients[key].values)
        if not is_finite.all():
            gradient = _describe_first_element(probed.gradients[key].values, ~is_finite)
            value = probe.value.values[~is_finite][0]
            return (
                f"The backward pass first fails at {probe.location}\n"
                f"gradient of {probe.label} is {gradient}, where its value is {value:.6g}"
            )
    return NOT_LOCATED
