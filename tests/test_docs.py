"""Every example in the README, the docs and the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import tensorops

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MODULES = ["tensorops", *(m.name for m in pkgutil.walk_packages(tensorops.__path__, "tensorops."))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_doctest(test):
    report = []
    runner = doctest.DocTestRunner(optionflags=FLAGS)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.exists() and BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), scope)
        else:
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, page.name, 0)
            test.globs = scope
            run_doctest(test)


def collect_docstring_examples():
    scope = {
        "np": np,
        "ops": tensorops.get_ops("numpy"),
        "get_ops": tensorops.get_ops,
        "MaskedTensor": tensorops.MaskedTensor,
    }
    for name in MODULES:
        if not name.endswith("__main__"):
            tests = doctest.DocTestFinder().find(importlib.import_module(name), globs=scope)
            yield from (test for test in tests if test.examples)


@pytest.mark.parametrize("example", list(collect_docstring_examples()), ids=lambda test: test.name)
def test_docstring_runs(example):
    run_doctest(example)
