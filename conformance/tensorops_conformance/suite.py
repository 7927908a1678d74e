"""The contract as pytest tests, one for each op and backend.

`tensorops conformance` runs this module. So does `pytest --pyargs tensorops_conformance.suite`.
"""

import traceback
from typing import Any

import pytest

from tensorops.ops import OP_NAMES
from tensorops_conformance.backend import Backend
from tensorops_conformance.checks import Settings, check_op
from tensorops_conformance.rules import ConformanceError, describe_failure

SETTINGS = pytest.StashKey[Settings]()
"""The `config.stash` key under which a plugin may override the default settings."""


@pytest.fixture(scope="session")
def settings(pytestconfig: pytest.Config) -> Settings:
    """The options of the run."""
    return pytestconfig.stash.get(SETTINGS, Settings())


@pytest.fixture(scope="session")
def backend(ops: Any, settings: Settings) -> Backend:
    """The backend under test."""
    return Backend(ops, settings.device)


@pytest.mark.parametrize("op", OP_NAMES)
def test_op(backend: Backend, op: str, settings: Settings, request: pytest.FixtureRequest) -> None:
    """The op satisfies the contract in every mode."""
    properties = request.node.user_properties
    try:
        properties.append(("cases", dict(check_op(backend, op, settings))))
        return
    except ConformanceError as error:
        failure = error.to_dict(backend.preamble)
    except Exception:  # such as a tensor that cannot be read back
        failure = {"rule": "Errors", "mode": "", "detail": traceback.format_exc(), "program": ""}
    properties.append(("failure", failure))
    pytest.fail(describe_failure(failure), pytrace=False)
