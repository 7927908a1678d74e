"""Detects a comparison that could not have failed."""

from typing import Any

import numpy as np

from tensorops import tree
from tensorops.testing.calls import warn_user
from tensorops.testing.snapshots import TOLERANCES, Snapshot, find_tensors


class VacuousComparisonWarning(UserWarning):
    """A check passed, but would also have passed with wrong values."""


def warn_vacuous(caller: str, reason: str) -> None:
    """Emit a `VacuousComparisonWarning`."""
    warn_user(f"{caller}: the comparison is vacuous: {reason}", VacuousComparisonWarning)


def find_vacuity(snapshots: list[Snapshot], atol: float | None) -> str | None:
    """Return why comparing `snapshots` tests no value, or None. Exact zeros do test one."""
    if not any(x.values.size for x in snapshots):
        return "has no elements"
    parts = [(x.values[x.full_mask], x.dtype) for x in snapshots]
    if not any(values.size for values, _ in parts):
        return "is masked out everywhere"
    if all(np.isnan(values).all() for values, _ in parts):
        return "is NaN at every valid element"
    largest = limit = 0.0
    for values, dtype in parts:
        tolerance = TOLERANCES.get(dtype, (0, 0))[1] if atol is None else atol
        magnitude = float(np.abs(values[~np.isnan(values)].astype(complex)).max(initial=0))
        if magnitude > tolerance:
            return None
        largest, limit = max(largest, magnitude), max(limit, tolerance)
    if not largest:
        return None
    return f"is at most {largest:.2g} in magnitude, within atol={limit:.2g}; pass a smaller atol"


def warn_if_results_vacuous(caller: str, results: list[Any], atol: float | None) -> None:
    """Warn for each tensor that tests no value in any of `results`, the trees of snapshots."""
    by_path: dict[str, list[Snapshot]] = {}
    for result in results:
        for path, x in find_tensors(result, "result").items():
            by_path.setdefault(path, []).append(x)
    leaves = tree.leaves(results)
    if not any(x.values.size if isinstance(x, Snapshot) else x is not None for x in leaves):
        warn_vacuous(caller, "result has no elements")
    for path, snapshots in by_path.items():
        if any(x.values.size for x in snapshots) and (reason := find_vacuity(snapshots, atol)):
            warn_vacuous(caller, f"{path} {reason}")
