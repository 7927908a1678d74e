"""The `ops` fixture. It imports tensorops only when a test asks for the fixture."""

from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--ops-backend`."""
    parser.getgroup("tensorops").addoption(
        "--ops-backend",
        action="append",
        metavar="NAME",
        help="run tests that use the ops fixture on this backend only (repeatable)",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run each test that uses the `ops` fixture once per backend."""
    if "ops" not in metafunc.fixturenames or _is_user_defined(metafunc):
        return
    from tensorops import available_backends

    installed = available_backends()
    chosen = metafunc.config.getoption("ops_backend") or installed
    if unknown := [name for name in chosen if name not in installed]:
        pytest.fail(f"--ops-backend: {unknown} not among the installed {installed}", pytrace=False)
    metafunc.parametrize("ops", chosen, indirect=True, scope="session")


def _is_user_defined(metafunc: pytest.Metafunc) -> bool:
    """Whether the test parametrizes `ops` itself, or has another fixture of that name."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if "ops" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    # pytest has no public way to ask which definition of a fixture a test gets.
    definitions = metafunc._arg2fixturedefs.get("ops", ())
    return not definitions or definitions[-1].func.__module__ != __name__


@pytest.fixture(scope="session")
def ops(request: pytest.FixtureRequest) -> Any:
    """The `Ops` object, parametrized over the installed backends."""
    from tensorops import get_ops

    return get_ops(request.param)
