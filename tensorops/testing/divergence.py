"""Finds the step at which the forward passes of two runs diverge."""

from functools import cache
from typing import NamedTuple

from tensorops.testing.calls import Run
from tensorops.testing.locations import Locator, align_sequences
from tensorops.testing.snapshots import Compare, Difference
from tensorops.testing.tracing import Trace, Value, trace_call


class _Mismatch(NamedTuple):
    step_index: int
    path: str
    values: tuple[Value, Value]
    difference: Difference


def locate_divergence(run: Run, reference: Run, compare: Compare) -> str:
    """Run both calls under the tracer, and describe the first difference that reaches the result.

    A difference that no output depends on, or that a later step cancels, is skipped.
    """
    traces = (trace_call(run.name, run.call), trace_call(reference.name, reference.call))
    pairs = align_sequences(*([step.location for step in trace.steps] for trace in traces))
    mismatches, equal_values = _compare_steps(traces, pairs, compare)
    failed = next((side for side, x in enumerate((run, reference)) if x.error), None)
    ancestors = _collect_ancestors(traces[failed or 0].outputs, equal_values)
    causes = [x for x in mismatches if x.values[failed or 0] in ancestors]
    if causes:
        return _describe_mismatch(causes[0], traces, pairs)
    if error := run.error or reference.error:
        return f"They first differ at {Locator(run.call.fn).locate_error(error)}"
    if mismatches:  # which may reach the result through Python numbers or control flow
        return _describe_mismatch(mismatches[0], traces, pairs)
    for step, other in zip(traces[0].steps, traces[1].steps, strict=False):
        if step.location != other.location:
            return (
                f"They take different paths.\n{run.name} runs {step.location}\n"
                f"{reference.name} runs {other.location}"
            )
    return "No single step differs when it is run again without ops.jit."


def _compare_steps(
    traces: tuple[Trace, Trace], pairs: list[tuple[int, int]], compare: Compare
) -> tuple[list[_Mismatch], set[Value]]:
    """Return the differences between corresponding steps, and the values that have none."""

    @cache
    def compare_values(a: Value, b: Value) -> Difference | None:
        return compare(a.snapshot, b.snapshot) if a.snapshot and b.snapshot else None

    mismatches, compared = [], set[Value]()
    for i, j in pairs:
        others = traces[1].steps[j].values
        for path, value in traces[0].steps[i].values.items():
            other = others.get(path)
            if other and value.snapshot and other.snapshot:
                compared.update((value, other))
                if difference := compare_values(value, other):
                    mismatches.append(_Mismatch(i, path, (value, other), difference))
    return mismatches, compared - {value for x in mismatches for value in x.values}


def _collect_ancestors(outputs: list[Value], equal_values: set[Value]) -> set[Value]:
    """Return the values that reach `outputs` without passing through one of `equal_values`."""
    ancestors, pending = set(), list(outputs)
    while pending:
        value = pending.pop()
        if value not in ancestors and value not in equal_values:
            ancestors.add(value)
            pending += value.sources
    return ancestors


def _describe_mismatch(
    mismatch: _Mismatch, traces: tuple[Trace, Trace], pairs: list[tuple[int, int]]
) -> str:
    detail = f"{mismatch.path} {mismatch.difference}"
    location = traces[0].steps[mismatch.step_index].location
    branches = [
        (trace.name, trace.steps[value.step_index].location)
        for side, (trace, value) in enumerate(zip(traces, mismatch.values, strict=True))
        if value.step_index not in {pair[side] for pair in pairs}
    ]
    # An operator may reach a masked tensor through one framework's dispatch and not the other's.
    if not branches or [branch.lines for _, branch in branches] == [location.lines]:
        return f"They first differ at {location}\n{detail}"
    lines = [f"{name} runs {branch}" for name, branch in branches]
    return "\n".join(["They take different paths.", *lines, detail])
