"""Shares the parts of one loop between the calling thread and a few workers."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba

from tensorops_cpu import TEAM_RUNNER, THREAD_LIMITS
from tensorops_cpu.iteration import MIN_PARTS, IterationPlan

_MAX_THREADS = 8
"""The loops are bound by memory, which a few cores exhaust."""


def get_thread_count() -> int:
    """Return how many threads a loop may use now, the calling one included."""
    if threading.current_thread() is not threading.main_thread():
        return 1  # it belongs to someone's pool, which keeps the cores busy already
    return min([_get_configured_limit(), *[limit() for limit in THREAD_LIMITS]])


@cache
def _get_configured_limit() -> int:
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    limits = [int(openmp)] if openmp.isdecimal() else []
    return max(1, min(_MAX_THREADS, numba.config.NUMBA_NUM_THREADS, *limits))


_pools: list[ThreadPoolExecutor] = []


def _stop_workers() -> None:
    while _pools:
        _pools.pop().shutdown()


if hasattr(os, "register_at_fork"):  # a child would inherit the pool without its threads
    os.register_at_fork(before=_stop_workers, after_in_child=_pools.clear)


def run_loop(loop: Callable[..., Any], plan: IterationPlan, *args: Any) -> list[Any]:
    """Return what `loop` returns for each part of `plan`, in any order."""
    return run_calls(loop, [(*args, plan.steps, *part) for part in plan.parts])


def run_calls(loop: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
    """Return what `loop` returns for each tuple of arguments in `calls`, in any order.

    Each thread takes the next call that is left, so a worker that starts late delays nothing.
    """
    if len(calls) < MIN_PARTS:
        return [loop(*call) for call in calls]
    pending, results = deque(calls), []

    def run_pending() -> None:
        while pending:
            try:
                call = pending.popleft()
            except IndexError:  # another thread took the last
                return
            results.append(loop(*call))

    thread_count, run_on_team = get_thread_count(), TEAM_RUNNER.get(None)
    if run_on_team is not None and thread_count > 1:
        run_on_team(run_pending, thread_count)
    workers = []
    with suppress(RuntimeError, IndexError):  # no thread starts during an exit or a fork
        for _ in range(min(thread_count, len(pending)) - 1):
            if not _pools:
                _pools.append(ThreadPoolExecutor(_MAX_THREADS - 1, "tensorops"))
            workers.append(_pools[0].submit(run_pending))
    run_pending()
    for worker in workers:
        if not worker.cancel():
            worker.result()
    return results
