"""Runs the suite under pytest, and shows its progress."""

import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from tensorops import get_ops

from . import pytest_plugin, suite
from .backend import Backend
from .checks import FAMILY_OF, Settings
from .report import Results
from .rules import describe_failure

# The user's working directory, configuration and plugins must not affect the results.
_ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
_OPTIONS = (
    *("--config-file", os.devnull, "--noconftest", "--rootdir", str(Path(__file__).parent)),
    *("--import-mode=importlib", "--assert=plain", "--capture=no"),
    *(f"-pno:{name}" for name in ("terminal", "cacheprovider", "warnings", "logging")),
)


def run_jobs(name: str, ops: Sequence[str], settings: Settings, job_count: int) -> Results:
    """Test `ops` on one backend in up to `job_count` processes, and merge their results."""
    job_count = min(job_count, len(ops))
    if job_count == 1:
        return run_backend(name, ops, settings, name)
    # Frameworks start threads, so forking is unsafe.
    with ProcessPoolExecutor(job_count, get_context("spawn")) as pool:
        jobs = [
            pool.submit(run_backend, name, ops[n::job_count], settings, f"{name} (job {n + 1})")
            for n in range(job_count)
        ]
        parts = [job.result() for job in jobs]
    return replace(
        next((part for part in parts if part.load_error), parts[0]),
        passed={op: part.passed[op] for op in ops for part in parts if op in part.passed},
        failed={op: part.failed[op] for op in ops for part in parts if op in part.failed},
        seconds=max(part.seconds for part in parts),
    )


def run_backend(name: str, ops: Sequence[str], settings: Settings, label: str) -> Results:
    """Test `ops` on one backend in this process. `label` prefixes the progress lines."""
    try:
        backend = Backend(get_ops(name), settings.device)
        backend.ops.zeros(1, device=backend.variables["device"])
        results = Results.from_backend(backend)
    except Exception as error:
        return Results(load_error=f"{type(error).__name__}: {error}")
    plugins = [pytest_plugin, _Recorder(label, ops, settings, results)]
    with mock.patch.dict(os.environ, _ENVIRONMENT):
        status = pytest.main([suite.__file__, f"--ops-backend={name}", *_OPTIONS], plugins)
    if len(results.passed) + len(results.failed) < len(ops):
        raise SystemExit(f"The run on {name} did not finish: {pytest.ExitCode(status).name}")
    return results


class _Recorder:
    """A pytest plugin that selects `ops` of one backend and records their results."""

    def __init__(
        self, label: str, ops: Sequence[str], settings: Settings, results: Results
    ) -> None:
        self._label, self._ops, self._settings, self._results = label, ops, settings, results
        self._start = time.monotonic()

    def pytest_configure(self, config: pytest.Config) -> None:
        """Pass the settings to the tests."""
        config.stash[suite.SETTINGS] = self._settings

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """Keep only the selected ops."""
        items[:] = [item for item in items if item.callspec.params["op"] in self._ops]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Record an op's result, and show a failure at once."""
        if report.when != "call":
            return
        op, results = report.nodeid.rpartition("-")[2].rstrip("]"), self._results
        properties: dict[str, Any] = dict(report.user_properties)
        if report.passed:
            results.passed[op] = properties["cases"]
        else:
            results.failed[op] = failure = properties["failure"]
            self._show_status("")
            mode = f" ({failure['mode']} mode)" if failure["mode"] else ""
            print(f"\nFAILED {self._label}: {op}{mode}\n{describe_failure(failure)}\n", flush=True)
        results.seconds = time.monotonic() - self._start
        self._print_progress(op)

    def _print_progress(self, op: str) -> None:
        done = self._ops.index(op) + 1
        line = f"{self._label}: {done}/{len(self._ops)} ops, {len(self._results.failed)} failed"
        if done == len(self._ops):
            self._show_status("")
        if done == len(self._ops) or (
            not sys.stdout.isatty() and FAMILY_OF[self._ops[done]] != FAMILY_OF[op]
        ):
            print(line, flush=True)
        else:
            self._show_status(f"{line}, now {self._ops[done]}")

    def _show_status(self, status: str) -> None:
        """Replace the last line of a terminal."""
        if sys.stdout.isatty():
            print(f"\r\x1b[K{status}", end="", flush=True)
