"""The plugin as a user's project loads it: in a fresh process, outside the checkout."""

import re
import subprocess
import sys

import pytest

from tensorops import available_backends


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *options):
        (tmp_path / "test_user.py").write_text(source)
        # Equinox installs the jaxtyping plugin, which imports NumPy.
        command = [sys.executable, "-m", "pytest", "-v", "-p", "no:jaxtyping", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


USES_OPS = """
import sys

def test_name(ops):
    assert ops.sum(ops.ones(2)) == 2
    assert not {"torch", "jax"} & set(sys.modules)
"""


def test_one_test_per_installed_backend(run_pytest):
    output = run_pytest(USES_OPS, "--collect-only")
    assert re.findall(r"test_name\[(\w+)\]", output) == available_backends()


def test_a_chosen_backend_imports_no_other(run_pytest):
    assert " 1 passed in " in run_pytest(USES_OPS, "--ops-backend", "numpy")


def test_an_unknown_backend_lists_the_installed_ones(run_pytest):
    output = run_pytest(USES_OPS, "--ops-backend", "nunpy")
    assert "['nunpy'] not among the installed ['numpy'" in output


def test_other_tests_import_nothing_and_keep_their_own_ops(run_pytest):
    source = """
import sys
import pytest

@pytest.mark.parametrize("ops", ["+"])
def test_parameter(ops):
    assert ops == "+"

class TestFixture:
    @pytest.fixture
    def ops(self):
        return "-"

    def test_fixture(self, ops):
        assert ops == "-"

def test_nothing_was_imported():
    assert not {"tensorops", "numpy", "torch", "jax"} & set(sys.modules)
"""
    assert " 3 passed in " in run_pytest(source)
