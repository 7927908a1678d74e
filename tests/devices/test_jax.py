"""JAX fixes its number of devices at start, so these tests run in a subprocess."""

import os
import subprocess
import sys
from pathlib import Path


def test_on_four_host_devices():
    files = sorted(Path(__file__).parent.glob("jax_*.py"))
    # Compiling takes most of the time, and these programs are too small to gain from optimization.
    flags = {"JAX_NUM_CPU_DEVICES": "4", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *files],
        env=os.environ | flags | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
