"""Fused Numba loops over NumPy arrays, shared by the NumPy backend and by PyTorch on the CPU.

Numba is loaded by the first tensor that is large enough.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

MIN_SIZE = 1 << 15
"""Smaller tensors take the portable kernels. It is fixed, so one input always gives one result."""

THREAD_LIMITS: list[Callable[[], int]] = []
"""Each returns how many threads the user lets a framework use. The loops keep to the lowest."""

TEAM_RUNNER: ContextVar[Callable[[Callable[[], None], int], None]] = ContextVar("team_runner")
"""A framework's way to call a task on a number of its own threads. It may do nothing."""


def get_status() -> str:
    """Say whether large tensors take the fused loops, and if not, why."""
    return _load()[1]


def get_fused_kernels(size: int) -> ModuleType | None:
    """Return the module `fused` if it should serve a tensor of `size` elements."""
    return _load()[0] if size >= MIN_SIZE and size else None


def get_random_loop(size: int) -> ModuleType | None:
    """Return the module `random_loop` if it should generate `size` words.

    Its results are exact, so once it is compiled it also serves small tensors.
    """
    fused = _load()[0] if size >= MIN_SIZE or _load.cache_info().currsize else None
    if fused is None or size == 0:
        return None
    loop: ModuleType = fused.random_loop
    return loop if size >= MIN_SIZE or loop.is_compiled() else None


@cache
def _load() -> tuple[ModuleType | None, str]:
    if os.environ.get("TENSOROPS_FUSED") == "0":
        return None, "off: TENSOROPS_FUSED=0"
    # Imported late, since it imports tensorops, which may load a backend that needs this module.
    from tensorops_cpu.isolation import run_isolated

    return run_isolated(_import_loops)


def _import_loops() -> tuple[ModuleType | None, str]:
    if find_spec("numba") is None:
        return None, "off: pip install 'tensorops[fast]'"
    try:
        if import_module("numba").config.DISABLE_JIT:
            return None, "off: NUMBA_DISABLE_JIT"
        return import_module("tensorops_cpu.fused"), f"on, from {MIN_SIZE:,} elements"
    except Exception as error:  # typically a NumPy or an llvmlite that does not match Numba
        return None, f"off: {error}"
