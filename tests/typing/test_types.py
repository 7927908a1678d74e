"""The diagnostics of mypy --strict and pyright for user code."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import get_origin

import pytest

import tensorops

TEST_DIRECTORY = Path(__file__).parent
ROOT = TEST_DIRECTORY.parents[1]
FILES = [
    TEST_DIRECTORY / "model.py",
    TEST_DIRECTORY / "mistakes.py",
    ROOT / "examples" / "train.py",
]


def run_checker(*command):
    offline = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # skips the update check
    process = subprocess.run(
        [sys.executable, "-m", *command, *FILES], cwd=ROOT, env=offline, capture_output=True
    )
    assert process.returncode == 1, process.stderr + process.stdout
    return process.stdout


def find_mypy_errors():
    lines = run_checker("mypy", "--strict", "--follow-imports=silent", "--output=json").splitlines()
    return {
        (Path(diagnostic["file"]).name, diagnostic["line"]): diagnostic["message"]
        for diagnostic in map(json.loads, lines)
        if diagnostic["severity"] == "error"
    }


def find_pyright_errors():
    report = json.loads(run_checker("pyright", "--outputjson", "--pythonpath", sys.executable))
    return {
        (Path(diagnostic["file"]).name, diagnostic["range"]["start"]["line"] + 1): diagnostic[
            "message"
        ]
        for diagnostic in report["generalDiagnostics"]
    }


@pytest.mark.parametrize(
    "find_errors", [find_mypy_errors, find_pyright_errors], ids=["mypy", "pyright"]
)
def test_only_the_mistakes_are_errors(find_errors):
    lines = enumerate((TEST_DIRECTORY / "mistakes.py").read_text().splitlines(), 1)
    expected = {("mistakes.py", number) for number, line in lines if line.endswith("# error")}
    errors = find_errors()
    assert {location: errors[location] for location in errors.keys() - expected} == {}
    assert errors.keys() == expected


def test_the_declared_types_match_the_runtime_types():
    def check_type(value, declared):
        if (get_origin(declared) or declared) is tensorops.MaskedTensor:
            assert isinstance(value, tensorops.MaskedTensor)
            assert not isinstance(value.values, tensorops.MaskedTensor)
        else:
            assert not isinstance(value, tensorops.MaskedTensor)
        checked.append(declared)

    checked, run = [], runpy.run_path(str(TEST_DIRECTORY / "model.py"))["run"]
    run.__globals__["assert_type"] = check_type
    run()
    assert len(checked) > 50
