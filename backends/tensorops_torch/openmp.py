"""Runs the fused loops on PyTorch's own OpenMP threads.

Those threads spin after every native op, so threads of another pool would compete with them.
"""

import contextvars
import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch

import tensorops_cpu

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SOFT_PAUSE = 1


@cache
def _load_runtime() -> Any:
    """Return the GNU OpenMP runtime that PyTorch has loaded, or None."""
    runtime: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
    if not all(hasattr(runtime, name) for name in ("GOMP_parallel", "omp_pause_resource_all")):
        return None
    pause = runtime.omp_pause_resource_all
    os.register_at_fork(before=lambda: pause(_SOFT_PAUSE))  # a child would wait for lost threads
    return runtime


def run_on_team(task: Callable[[], None], thread_count: int) -> None:
    """Call `task` on each of PyTorch's threads, if they are `thread_count`; else do nothing."""
    # A team of another size would make the runtime stop and start threads.
    if thread_count != torch.get_num_threads() or _load_runtime() is None:
        return
    errors: list[BaseException] = []

    def run_task(_: Any) -> None:
        try:
            task()
        except BaseException as error:  # which cannot pass through the runtime
            errors.append(error)

    _load_runtime().GOMP_parallel(_CALLBACK(run_task), None, thread_count, 0)
    if errors:
        raise errors[0]


class TeamKernels:
    """The fused kernels of `module`, with their parts offered to `run_on_team`."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Callable[..., Any]:
        context = contextvars.copy_context()
        context.run(tensorops_cpu.TEAM_RUNNER.set, run_on_team)
        return lambda *args: context.run(getattr(self._module, name), *args)
