import pytest

from tensorops import MaskedTensor


@pytest.fixture
def x(ops):
    """[[1, --, 3], [4, 5, --]], with masked-out values that would change any result."""
    return MaskedTensor(ops.asarray([[1.0, 50, 3], [4, 5, ops.nan]]), valid=[[1, 0, 1], [1, 1, 0]])
