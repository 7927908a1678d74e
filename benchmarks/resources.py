"""Memory, growth and start-up, and the speed without Numba."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from unittest import mock

import tensorops_cpu
from benchmarks import masked_large
from benchmarks.harness import Call, Case, Group, measure_seconds
from benchmarks.inputs import random_mask, random_normal
from benchmarks.report import format_duration
from tensorops import MaskedTensor


def portable_kernel_cases() -> Iterator[Case]:
    """Yield the large NumPy reductions on the portable kernels, against numpy.ma."""
    with mock.patch.object(tensorops_cpu, "MIN_SIZE", sys.maxsize):
        for case in masked_large.reduction_cases("numpy"):
            yield Case(case.name, case.ours, {"numpy.ma": case.peers["numpy.ma"]})


GROUPS = [
    Group("Large masked reductions without Numba, against numpy.ma", 2, portable_kernel_cases)
]


def _measure_peak_bytes(call: Call) -> int:
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _time_in_subprocess(setup: str, timed: str, runs: int, **env: str) -> float:
    program = (
        f"import time; {setup}; t = time.perf_counter(); {timed}; print(time.perf_counter() - t)"
    )
    command = [sys.executable, "-c", program]
    return min(float(subprocess.check_output(command, env=os.environ | env)) for _ in range(runs))


def report() -> None:
    """Print peak memory and time at two sizes, and the time to start."""
    print("\nMemory and growth, NumPy")
    for kind, op in [
        ("random", "mean"),
        ("random", "std"),
        ("random", "argmax"),
        ("padded", "mean"),
    ]:
        for rows in (64, 640):
            shape = (rows, 256, 256)
            x = random_normal(shape)
            call = partial(getattr(MaskedTensor(x, valid=random_mask(kind, shape)), op), 1)
            share, time = (
                _measure_peak_bytes(call) / x.nbytes,
                format_duration(measure_seconds({op: call})[op]),
            )
            print(
                f"  {op}, {kind} mask, {x.size / 1e6:.0f}M: {time}, peak {share:.1%} of the input"
            )
    print("\nStart")
    with tempfile.TemporaryDirectory() as directory:  # with bytecode, as an installed package has
        env = {"PYTHONPYCACHEPREFIX": directory, "PYTHONDONTWRITEBYTECODE": ""}
        added = _time_in_subprocess("import numpy", "import tensorops", 7, **env)
        backend = _time_in_subprocess("import tensorops", "tensorops.get_ops('numpy')", 7, **env)
    print(f"  import tensorops after NumPy: {format_duration(added)}")
    print(f"  loading the NumPy backend: {format_duration(backend)}")
    setup = "import numpy, tensorops; x = tensorops.MaskedTensor(numpy.ones((512, 512), 'f'))"
    with tempfile.TemporaryDirectory() as directory:
        for name, runs in (("compiling", 1), ("from the cache", 3)):
            first = _time_in_subprocess(setup, "x.mean(1)", runs, NUMBA_CACHE_DIR=directory)
            print(f"  first large masked mean, {name}: {format_duration(first)}")
