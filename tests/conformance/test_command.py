"""`tensorops conformance` as a user runs it, in a fresh process outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tensorops_conformance import cli

THIRD_PARTY = """
import types
import numpy as np
from tensorops_array_api import ArrayApiKernels
from tensorops.kernels import Kernels
from tensorops_numpy.kernels import NumpyKernels
from tensorops import UnsupportedError

class Faulty(NumpyKernels):
    name = "faulty"

    def argmax(self, x, *, axis, keepdims):
        return x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=keepdims)

class Undeclared(NumpyKernels):
    name = "undeclared"

    def sort(self, x, *, axis, descending):
        raise UnsupportedError("sort: no")

class Declared(Undeclared):
    name = "declared"
    unsupported_ops = {"sort": "it would gather the array"}

class Partial(ArrayApiKernels):
    name, tensor_types = "partial", (bytes,)

    def __init__(self):
        namespace = types.SimpleNamespace(**vars(np))
        del namespace.matmul
        super().__init__(namespace)

class Abstract(Kernels):
    name, tensor_types = "abstract", (bytes,)

    def __init__(self):
        super().__init__(np)
"""


@pytest.fixture
def run_conformance(tmp_path):
    """Run the command in a directory with third-party backends and conflicting pytest settings."""
    (tmp_path / "third_party.py").write_text(THIRD_PARTY)
    metadata = tmp_path / "third_party-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: third-party\nVersion: 1\n")
    names = "Faulty", "Undeclared", "Declared", "Partial", "Abstract"
    entries = [f"{name.lower()} = third_party:{name}" for name in names]
    entries += ["absent = no_such_module:Kernels"]
    (metadata / "entry_points.txt").write_text("\n".join(["[tensorops.backends]", *entries]))
    (tmp_path / "conftest.py").write_text("raise SystemExit('the suite read conftest.py')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --collect-only\n")
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "PYTEST_ADDOPTS": "-x -k nothing"}

    def run(*arguments):
        command = [Path(sys.executable).with_name("tensorops"), "conformance", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    run.env = env
    return run


def test_a_conforming_backend_passes(run_conformance, tmp_path):
    process = run_conformance("numpy", "-k", "contraction", "-k", "tri*", "--json", "out.json")
    assert (process.returncode, process.stderr) == (0, "")
    assert "numpy: 6/6 ops, 0 failed" in process.stdout
    assert "creation     2 ok\ncontraction  4 ok\n" in process.stdout
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["ok"]
    assert report["backends"]["numpy"]["passed"]["matmul"]["eager"] == 32
    assert not (tmp_path / ".hypothesis").exists()


def test_a_failure_prints_its_rule_and_a_program(run_conformance, run_python, tmp_path):
    process = run_conformance("faulty", "numpy", "-k", "arg???", "--mode=eager", "--json=out.json")
    assert process.returncode == 1
    assert "Broken rule: NaN and ties. NaN wins max and min" in process.stdout
    assert "reduction  1 of 2 FAILED  2 ok\n" in process.stdout
    report = json.loads((tmp_path / "out.json").read_text())
    program = report["backends"]["faulty"]["failed"]["argmax"]["program"]
    assert program in process.stdout
    fixed = program.replace("faulty", "numpy")
    assert run_python(program, run_conformance.env) != run_python(fixed)
    assert not (tmp_path / ".hypothesis").exists()


def test_only_a_declared_unsupported_op_is_accepted(run_conformance):
    process = run_conformance("declared", "undeclared", "-k", "sort", "--mode", "literal")
    assert "ordering  1 unsupported  1 of 1 FAILED\n" in process.stdout
    assert "unsupported: sort: it would gather the array" in process.stdout


def test_a_backend_that_fails_to_load_is_a_failure_that_names_the_cause(run_conformance):
    process = run_conformance("absent", "partial", "abstract", "numpy", "-k", "eye")
    assert process.returncode == 1
    summaries = dict(line.split(": ", 1) for line in process.stdout.splitlines() if ": " in line)
    assert "FAILED to load: ModuleNotFoundError: No module named 'no_such" in summaries["absent"]
    assert summaries["partial"].endswith("Partial lacks required: matmul")
    assert "scatter" in summaries["abstract"]
    assert "cases passed" in summaries["numpy"]


def test_parallel_jobs_give_the_results_of_one_process(run_conformance, tmp_path):
    reports = []
    for job_count in ("1", "2"):
        options = "-k", "arg*", "--mode=eager", "--json=out.json", "--jobs", job_count
        assert run_conformance("faulty", "absent", *options).returncode == 1
        faulty, absent = json.loads((tmp_path / "out.json").read_text())["backends"].values()
        reports.append((faulty["passed"], list(faulty["failed"]), absent))
    assert reports[0] == reports[1]
    assert (list(reports[1][0]), reports[1][1]) == (["argmin", "argsort"], ["argmax"])


def test_devices(run_conformance):
    assert run_conformance("strict", "--device", "device1", "-k", "add").returncode == 0
    process = run_conformance("numpy", "--device", "cuda", "-k", "add")
    assert process.returncode == 1
    assert "numpy has no device 'cuda'" in process.stdout


def test_a_run_that_tests_nothing_does_not_pass(run_conformance):
    process = run_conformance("numpy", "-k", "add", "--mode", "compiled")
    assert process.returncode == 1
    assert "no case applies" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nunpy"], "there is no backend 'nunpy'; the known ones are dask, jax, numpy"),
        (["-k", "scater"], "did you mean scatter?"),
        (["--draws", "0"], "--draws must be at least 1"),
        (["--jobs", "0"], "--jobs must be at least 1, got 0"),
        (["--json", "missing/out.json"], "cannot write missing/out.json"),
    ],
)
def test_invalid_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit) as caught:
        cli.main(arguments)
    assert caught.value.code == 2
    assert message in capsys.readouterr().err


def test_the_test_extra_is_named_when_it_is_missing(run_python):
    output = run_python("""
        import sys
        sys.modules["pytest"] = sys.modules["hypothesis"] = None
        sys.stderr = sys.stdout
        from tensorops_conformance.cli import main
        try:
            main(["numpy"])
        except SystemExit as stop:
            assert stop.code == 2
    """)
    assert "pip install 'tensorops[test]'" in output
