"""One function, run on several backends."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tensorops.errors import UnsupportedError
from tensorops.kernels import Kernels
from tensorops.testing.backward import locate_backward_divergence
from tensorops.testing.calls import (
    Call,
    Run,
    drop_unsupported_runs,
    list_backends,
    make_call,
    run_call,
    warn_user,
)
from tensorops.testing.closeness import find_tree_difference
from tensorops.testing.compiled import (
    compute_compiled_gradients,
    evaluate_compiled,
    locate_compiled_backward_divergence,
    locate_compiled_divergence,
)
from tensorops.testing.divergence import locate_divergence
from tensorops.testing.locations import Locator
from tensorops.testing.mutation import check_mutations
from tensorops.testing.snapshots import find_snapshot_difference
from tensorops.testing.vacuity import find_vacuity, warn_if_results_vacuous, warn_vacuous

_CALLER = "compare_backends"


def compare_backends(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    backends: Sequence[str] | None = None,
    grad: bool = False,
    jit: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> dict[str, Any]:
    """Run `fn` on each backend, and assert that the outcomes agree as for `assert_close`.

    On a difference, `fn` runs again under a tracer to find the first op or line at which the
    backends diverge. If all backends raise the same exception class, that exception is raised.

    Args:
        fn: The function to test.
        *args: Its arguments, which may be trees and masked. Each backend gets a copy of the
            tensors.
        kwargs: Its keyword arguments, which are treated as `args` are.
        backends: The backend names, each compared with the first. The default is all installed
            backends; one that declares an op of `fn` unsupported is skipped with a warning.
        grad: Whether to also compare the gradients of a weighted sum of the floating results with
            respect to each floating argument.
        jit: Whether to also compare `ops.jit(fn)` with `fn` on each backend that has a compiler,
            and with `grad` the compiled gradients.
        rtol: The relative tolerance; None for the default of the dtype.
        atol: The absolute tolerance; None for the default of the dtype.

    Returns:
        The result of `fn` by backend name.

    Raises:
        AssertionError: The results, exception classes or gradients differ, or `fn` mutates an
            argument differently on two backends.
        ValueError: `backends` is empty or a string, or `grad=True` without a floating argument and
            result.
        DTypeError: An argument or result contains tensors but is not a tree.
        TypeError: `kwargs` is not a mapping.

    Warns:
        VacuousComparisonWarning: A result, or every gradient, is masked out, NaN or within `atol`
            of 0 everywhere.

    >>> from tensorops.testing import compare_backends
    >>> def spread(x):
    ...     return get_ops(x).std(x)
    >>> compare_backends(spread, ops.asarray([1.0, 3.0]), grad=True)["numpy"].tolist()
    1.0
    """
    __tracebackhide__ = True
    call, comparer = make_call(_CALLER, fn, args, kwargs), _Comparer(fn, rtol, atol)
    runs = [run_call(name, call.copy_to(name)) for name in list_backends(_CALLER, backends)]
    runs = drop_unsupported_runs(runs) if backends is None else runs
    comparer.check_results(runs)
    check_mutations(runs, comparer.compare)
    warn_if_results_vacuous(_CALLER, [run.captured for run in runs], atol)
    gradient_runs = []
    if grad:
        gradient_runs = [run_call(run.name, run.call, Call.compute_gradients) for run in runs]
        gradient_runs = drop_unsupported_runs(gradient_runs) if backends is None else gradient_runs
        gradient_runs = _drop_undifferentiable_runs(gradient_runs)
        comparer.check_gradients(gradient_runs)
    if jit:
        comparer.check_compiled(runs, gradient_runs)
    return {run.name: run.result for run in runs}


class _Comparer:
    """The assertions of `compare_backends`, at one tolerance."""

    def __init__(self, fn: Callable[..., Any], rtol: float | None, atol: float | None) -> None:
        self.compare = partial(find_snapshot_difference, rtol=rtol, atol=atol)
        self._locator, self._rtol, self._atol = Locator(fn), rtol, atol

    def _find_difference(self, run: Run, other: Run) -> str | None:
        if type(run.error) is not type(other.error):
            sides = ("no error" if x.error is None else repr(x.error) for x in (run, other))
            return " against ".join(sides)
        return find_tree_difference(run.captured, other.captured, self._rtol, self._atol)

    def _check_errors(self, run: Run, other: Run, context: str = "") -> None:
        __tracebackhide__ = True
        error = run.error or other.error
        if error and (found := self._find_difference(run, other)):
            raise AssertionError(
                f"{run.name} against {other.name}: {context}{found}\n"
                f"It is raised at {self._locator.locate_error(error)}"
            ) from error

    def _check_gradient_pair(self, run: Run, other: Run, *, is_compiled: bool) -> None:
        __tracebackhide__ = True
        self._check_errors(run, other, "the gradient: ")
        for path, gradient in (run.captured or {}).items():
            if found := self.compare(gradient, other.captured[path]):
                if is_compiled:
                    location = locate_compiled_backward_divergence(run.call, self.compare)
                else:
                    location = locate_backward_divergence(run, other, path, self.compare)
                raise AssertionError(
                    f"{run.name} against {other.name}: the gradient with respect to {path} "
                    f"{found}\n{location}"
                )

    def check_results(self, runs: Sequence[Run]) -> None:
        """Assert that the backends agree in their results or errors."""
        __tracebackhide__ = True
        _warn_if_single_backend(runs, "results")
        for run in runs[1:]:
            if found := self._find_difference(run, runs[0]):
                location = locate_divergence(run, runs[0], self.compare)
                message = f"{run.name} against {runs[0].name}: {found}\n{location}"
                raise AssertionError(message) from run.error or runs[0].error
        if runs[0].error is not None:
            names = ", ".join(run.name for run in runs)
            runs[0].error.add_note(f"{_CALLER}: raised the same exception class on {names}")
            raise runs[0].error

    def check_gradients(self, runs: Sequence[Run]) -> None:
        """Assert that the backends agree in their gradients."""
        __tracebackhide__ = True
        _warn_if_single_backend(runs, "gradients")
        for run in runs[1:]:
            self._check_gradient_pair(run, runs[0], is_compiled=False)
        if not runs:
            return
        if runs[0].error is not None:
            raise runs[0].error
        # One gradient alone may be rounding noise, as for a bias before a normalization.
        if reason := find_vacuity([x for run in runs for x in run.captured.values()], self._atol):
            warn_vacuous(_CALLER, f"every gradient {reason}")

    def check_compiled(self, runs: Sequence[Run], gradient_runs: Sequence[Run]) -> None:
        """Assert that compiled code agrees with eager code on each backend."""
        __tracebackhide__ = True
        names = [run.name for run in runs if run.call.ops.jit(run.call.fn) is not run.call.fn]
        if not names:
            backends = [run.name for run in runs]
            warn_vacuous(_CALLER, f"jit=True requires a backend with a compiler, got {backends}")
        for run in filter(lambda run: run.name in names, runs):
            compiled = run_call(f"compiled {run.name}", run.call, evaluate_compiled)
            self._check_errors(compiled, run)
            if found := self._find_difference(compiled, run):
                location = locate_compiled_divergence(run.call, self.compare)
                raise AssertionError(f"{compiled.name} against {run.name}: {found}\n{location}")
        for run in filter(lambda run: run.name in names, gradient_runs):
            compiled = run_call(f"compiled {run.name}", run.call, compute_compiled_gradients)
            self._check_gradient_pair(compiled, run, is_compiled=True)


def _drop_undifferentiable_runs(runs: Sequence[Run]) -> list[Run]:
    """Drop, with a warning, each run whose native code the library's own autodiff cannot follow."""
    kept = []
    for run in runs:
        has_native_grad = type(run.call.ops.kernels).value_and_grad is not Kernels.value_and_grad
        if has_native_grad or not isinstance(run.error, (UnsupportedError, AttributeError)):
            kept.append(run)
        else:
            warn_user(f"{_CALLER}: the gradient on {run.name} is skipped; {run.error}")
    return kept


def _warn_if_single_backend(runs: Sequence[Run], description: str) -> None:
    if len(runs) < 2:
        names = [run.name for run in runs]
        warn_user(f"{_CALLER}: comparing {description} requires two backends, got {names}")
