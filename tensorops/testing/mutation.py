"""Detects a function that writes to its arguments."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tensorops.testing.calls import Call, Run, warn_user
from tensorops.testing.interception import Interceptor, replace_ops
from tensorops.testing.snapshots import Compare, Snapshot, find_snapshot_difference, snapshot
from tensorops.testing.tracing import trace_call


def _call_without_donation(name: str, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return op(*args, **{key: value for key, value in kwargs.items() if key != "donate"})


def _snapshot_tensors(tensors: dict[str, Any]) -> dict[str, Snapshot]:
    return {path: snapshot(x) for path, x in tensors.items()}


def _read_final_arguments(run: Run, initial: dict[str, Snapshot]) -> dict[str, Snapshot]:
    """Return the arguments after the call, without the writes that `donate=True` permits."""
    with suppress(RuntimeError):  # a donated tensor may be deleted
        final = _snapshot_tensors(run.arguments)
        if all(x.is_identical(initial[path]) for path, x in final.items()):
            return final
    call: Call = run.call.copy()
    arguments = call.find_tensors()
    with replace_ops(call.ops, Interceptor(call.ops, _call_without_donation).wrappers):
        call.evaluate()
    return _snapshot_tensors(arguments)


def check_mutations(runs: Sequence[Run], compare: Compare) -> None:
    """Raise if the arguments differ between backends after the call. Warn if they changed alike."""
    __tracebackhide__ = True
    initial = [_snapshot_tensors(run.call.find_tensors()) for run in runs]
    final = list(map(_read_final_arguments, runs, initial))
    for path in initial[0]:
        changes = {
            run.name: (run, change)
            for run, before, after in zip(runs, initial, final, strict=True)
            if (change := find_snapshot_difference(after[path], before[path], 0, 0))
        }
        if not changes:
            continue
        run, change = next(iter(changes.values()))
        location = trace_call(run.name, run.call, path).mutation
        detail = f"new against old {change}"
        if location is not None:
            detail += f"\nIt is written by {location}"
        summary = f"fn mutates {path} on {', '.join(changes)}"
        if unchanged := [run.name for run in runs if run.name not in changes]:
            raise AssertionError(f"{summary}, but not on {', '.join(unchanged)}: {detail}")
        if any(compare(after[path], final[0][path]) for after in final[1:]):
            raise AssertionError(f"{summary}, to different values: {detail}")
        warn_user(f"{run.call.caller}: {summary}: {detail}")
