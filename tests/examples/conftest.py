import importlib
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def example():
    """Import a file of examples/ by its name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        yield importlib.import_module
