import os

import pytest

from tensorops import cli
from tensorops.cli import demo


def parse_rows(text):
    return {line.split()[0]: line for line in text.splitlines() if line.strip()}


def test_the_demo_agrees_on_every_backend_with_finite_gradients(capsys):
    assert cli.main(["demo"]) == 0
    table = parse_rows(capsys.readouterr().out)
    assert all("agrees" in table[name] for name in ("numpy", "torch", "jax"))
    assert all("finite, 0 in the padding" in table[name] for name in ("torch", "jax"))


def test_the_demo_fails_when_a_result_is_wrong(capsys, monkeypatch):
    original_model = demo.model
    monkeypatch.setattr(demo, "available_backends", lambda: ["numpy"])
    monkeypatch.setattr(demo, "model", lambda x, weight: original_model(x, weight) + 0.01)
    assert cli.main(["demo"]) == 1
    assert "DIFFERS" in parse_rows(capsys.readouterr().out)["numpy"]


def test_info_lists_backends_and_the_fused_kernels(capsys):
    assert cli.main(["info"]) == 0
    table = parse_rows(capsys.readouterr().out)
    assert table["fused"].startswith("fused kernels: on")
    assert "int64" in table["torch"]
    assert "cpu" in table["jax"].lower()


def test_info_reports_missing_and_disabled_features(run_python):
    program = """
        import sys
        sys.modules.update(torch=None, jax=None, dask=None)
        from tensorops.cli import main
        sys.exit(main(["info"]))
    """
    table = parse_rows(run_python(program, os.environ | {"TENSOROPS_FUSED": "0"}))
    assert table["fused"] == "fused kernels: off: TENSOROPS_FUSED=0"
    assert table["torch"].endswith("pip install 'tensorops[torch]'")


def test_an_unknown_command_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["bench"])
    assert "conformance" in capsys.readouterr().err
