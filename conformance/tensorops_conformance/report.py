"""The results of a run, and their table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensorops.cli.table import print_table
from tensorops.dtypes import DTYPES

from .backend import Backend
from .checks import FAMILY_OF


@dataclass
class Results:
    """The results of one backend."""

    load_error: str | None = None
    lacks: list[str] = field(default_factory=list)
    """The dtypes and transforms that the backend lacks, which were not tested."""
    unsupported_ops: dict[str, str] = field(default_factory=dict)
    passed: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each op, the number of cases by mode."""
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    seconds: float = 0

    @classmethod
    def from_backend(cls, backend: Backend) -> "Results":
        """Return empty results with the backend's declared capabilities."""
        lacks = [name for name in DTYPES if name not in backend.dtypes]
        lacks += ["a compiler"] * (not backend.compiles)
        return cls(None, lacks, dict(backend.ops.kernels.unsupported_ops))

    @property
    def ok(self) -> bool:
        """Whether the backend loaded, at least one case passed, and none failed."""
        return self.load_error is None and any(self.passed.values()) and not self.failed

    def format_cell(self, family: str) -> str:
        """Return the table cell for the ops of `family`."""
        if self.load_error is not None:
            return "FAILED to load"
        passed = [op for op, cases in self.passed.items() if cases and FAMILY_OF[op] == family]
        failed = [op for op in self.failed if FAMILY_OF[op] == family]
        if failed:
            return f"{len(failed)} of {len(passed) + len(failed)} FAILED"
        unsupported_count = len(self.unsupported_ops.keys() & passed)
        counts = [(len(passed) - unsupported_count, "ok"), (unsupported_count, "unsupported")]
        return ", ".join(f"{count} {word}" for count, word in counts if count) or "-"

    def format_summary(self) -> list[str]:
        """Return lines with the pass or fail status and the untested features."""
        if self.load_error is not None:
            return [f"FAILED to load: {self.load_error}"]
        cases = sum(map(Counter, self.passed.values()), Counter[str]()).total()
        status = f"FAILED {', '.join(self.failed)}; " if self.failed else ""
        if not (cases or self.failed):
            status = "FAILED, since no case applies to these ops and modes; "
        lines = [f"{status}{cases:,} cases passed in {self.seconds:.0f} s"]
        lines += [f"  not tested, since it lacks them: {', '.join(self.lacks)}"] * bool(self.lacks)
        reasons = self.unsupported_ops.items()
        return lines + [f"  unsupported: {op}: {reason}" for op, reason in reasons]


def print_report(results: dict[str, Results], ops: Sequence[str]) -> None:
    """Print op families by backend, and each backend's summary."""
    families = dict.fromkeys(FAMILY_OF[op] for op in ops)
    rows = [[name, *(each.format_cell(name) for each in results.values())] for name in families]
    print()
    print_table([["family", *results], *rows])
    print()
    for name, each in results.items():
        print(f"{name}: " + "\n".join(each.format_summary()))
