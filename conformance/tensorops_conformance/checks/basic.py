"""The checks of a single call. Each raises `ConformanceError` on failure."""

import inspect
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensorops.errors import UnsupportedError
from tensorops.testing.snapshots import snapshot

from ..backend import PROVIDED_ONLY, Backend, Outcome
from ..calls import FILL_VALUE_COUNT, LAYOUTS, Call, Tensor
from ..generators import DECLARATIONS
from ..nested import list_leaves, map_leaves
from ..oracle import Raises
from ..oracle.arrays import Array
from ..rules import ConformanceError
from .outcomes import (
    check_outcome,
    check_warnings,
    describe_error,
    find_result_difference,
    is_declared_unsupported,
)


def _run_and_check(
    backend: Backend, call: Call, expected: Any, program: list[str], rule: str | None = None
) -> Outcome:
    outcome = backend.run(program)
    check_outcome(backend, call, expected, outcome, program, rule=rule)
    check_warnings(call, outcome, program)
    donated = call.kwargs.get("donate") and outcome.error is None
    for name, before in list(zip(call.list_names(), call.tensors, strict=True))[bool(donated) :]:
        if name in outcome.variables:
            after = snapshot(outcome.variables[name])
            if found := find_result_difference(call, after, before.to_array(), (0, 0)):
                detail = found.detail.replace("the result", f"{name} after the call")
                raise ConformanceError("Mutation", detail, [*program, f"result = {name}"])
    return outcome


def check_eager(backend: Backend, call: Call, expected: Any, rule: str | None = None) -> None:
    """Check the eager result, and that no input is mutated."""
    _run_and_check(backend, call, expected, call.build_program(), rule)


def check_provided(backend: Backend, call: Call, expected: Any, rule: str | None = None) -> None:
    """Check the call without the backend's overrides of provided kernels."""
    _run_and_check(backend, call, expected, [PROVIDED_ONLY, *call.build_program()], rule)


def check_layouts(backend: Backend, call: Call, expected: Any) -> None:
    """Check the call with inputs in each of `LAYOUTS`, with and without donation."""
    calls = [call]
    if "donate" in inspect.signature(getattr(backend.ops, call.op)).parameters:
        donating = replace(call, kwargs={**call.kwargs, "donate": True})
        calls += [donating] * isinstance(call.args[0], Tensor)
    for each, layout in itertools.product(calls, range(len(LAYOUTS))):
        _run_and_check(backend, each, expected, each.build_program(layout=layout))


def _list_diagnostics(outcome: Outcome) -> list[str]:
    caught_warnings = {f"{w.category.__name__}: {w.message}" for w in outcome.caught_warnings}
    return [describe_error(outcome.error), *sorted(caught_warnings)]


def assert_no_leak(
    backend: Backend, call: Call, programs: Sequence[list[str]], first: Outcome
) -> None:
    """Check that `programs`, which differ only in masked-out values, all match `first`."""
    for program in programs[1:]:
        outcome = backend.run(program)
        if _list_diagnostics(outcome) != _list_diagnostics(first):
            detail = f"     got {_list_diagnostics(outcome)}\nexpected {_list_diagnostics(first)}"
        elif outcome.error is None and (
            found := find_result_difference(call, outcome.result, first.result, (0, 0))
        ):
            detail = found.detail
        else:
            continue
        detail += "\nas with other values in the masked-out elements."
        raise ConformanceError("Nothing leaks", detail, program)


def check_masked(backend: Backend, call: Call, expected: Any, rule: str | None = None) -> None:
    """Check the call with 1, NaN, infinities, 0 and extreme values in masked-out elements."""
    programs = [call.build_program(fill_index=fill_index) for fill_index in range(FILL_VALUE_COUNT)]
    first = _run_and_check(backend, call, expected, programs[0], rule)
    assert_no_leak(backend, call, programs, first)


def define_function(calls: Sequence[Call]) -> tuple[list[str], str]:
    """Return the definition of a function that makes all `calls`, and its arguments."""
    prefixes = ["x"] if len(calls) == 1 else [f"x{number}_" for number in range(len(calls))]
    pairs = list(zip(calls, prefixes, strict=True))
    names = ", ".join(name for call, prefix in pairs for name in call.list_names(prefix))
    body = ", ".join(call.build_expression(prefix) for call, prefix in pairs)
    setup = [line for call, prefix in pairs for line in call.build_setup(prefix)]
    return [*setup, f"def function({names}):", f"    return {body}"], names


def check_compiled(backend: Backend, call: Call, expected: Any, rule: str | None = None) -> None:
    """Check the call under `jit`."""
    lines, names = define_function([call])
    program = [*lines, f"result = ops.jit(function)({names})"]
    outcome = backend.run(program)
    has_dynamic_shape = DECLARATIONS[call.op].has_dynamic_shape(call)
    if not (has_dynamic_shape and isinstance(outcome.error, UnsupportedError)):
        rule = rule or "Under a compiler"
        check_outcome(backend, call, expected, outcome, program, transformed=True, rule=rule)


def check_compiled_batch(backend: Backend, cases: Sequence[tuple[Call, Any]]) -> None:
    """Check several valid calls under one `jit`, to amortize the compiler's startup cost."""
    lines, names = define_function([call for call, _ in cases])
    program = [*lines, f"result = ops.jit(function)({names})"]
    outcome = backend.run(program)
    if isinstance(outcome.error, UnsupportedError):
        for call, expected in cases:
            check_compiled(backend, call, expected)
        return
    if outcome.error is not None:
        detail = f"Valid calls raised {describe_error(outcome.error)}"
        raise ConformanceError("Under a compiler", detail, program)
    for (call, expected), result in zip(cases, outcome.result, strict=True):
        check_outcome(backend, call, expected, Outcome(result), program, rule="Under a compiler")


def check_mapped(backend: Backend, call: Call, expected: Any) -> None:
    """Check the call under `vmap`, over a batch of two."""
    is_sorted = call.op == "searchsorted"
    second = call if is_sorted else call.map(lambda _, x: replace(x, data=x.data[::-1]))
    other = second.compute_expected(backend.index_dtype)
    if isinstance(other, Raises) or isinstance(expected, Raises):
        expected = expected if isinstance(expected, Raises) else other
    else:
        others = iter(list_leaves(other))
        expected = map_leaves(lambda x: _stack_pair(x, next(others)), expected)
    lines, _ = define_function([call])
    batch = ", ".join(f"ops.stack([{name}, y{name[1:]}])" for name in call.list_names())
    program = [*second.build_setup("y"), *lines, f"result = ops.vmap(function)({batch})"]
    outcome = backend.run(program)
    if not is_declared_unsupported(backend, replace(call, op="vmap"), expected, outcome.error):
        check_outcome(
            backend, call, expected, outcome, program, transformed=True, rule="Transforms"
        )


def _stack_pair(first: Array, second: Array) -> Array:
    return Array((2, *first.shape), first.dtype, [*first.data, *second.data])
