import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Dask is lazy and does not support some ops, so it has tests of its own.
    config.option.ops_backend = config.option.ops_backend or ["numpy", "torch", "jax"]


@pytest.fixture
def run_python(tmp_path):
    """Run a program in a fresh process, outside the checkout, and return what it prints."""

    def run(program, env=None):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(program))
        process = subprocess.run(
            [sys.executable, str(script)], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run


@pytest.fixture(scope="session")
def real_data():
    """The directory of real keypoint and metatensor files, outside the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("TENSOROPS_DATA", default))
    if not directory.is_dir():
        pytest.skip("no real data: set TENSOROPS_DATA to its directory")
    return directory
