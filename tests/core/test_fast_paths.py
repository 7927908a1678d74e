"""Arguments that a framework's own kernel accepts, and that a fast path must still reject."""

import pytest

from tensorops import AxisError, DTypeError, MaskedTensor, ShapeError

INVALID_CALLS = {
    "a bool size": (lambda ops, x: ops.reshape(x, (6, True)), DTypeError),
    "a size of -2": (lambda ops, x: ops.reshape(x, (3, -2)), ShapeError),
    "too few elements": (lambda ops, x: ops.reshape(x, (4, -1)), ShapeError),
    "a bool axis": (lambda ops, x: ops.permute_dims(x, (1, False)), DTypeError),
    "an axis past 32 bits": (lambda ops, x: ops.permute_dims(x, (2**32 + 1, 0)), AxisError),
    "an axis twice": (lambda ops, x: ops.permute_dims(x, (1, -1)), AxisError),
    "too few axes": (lambda ops, x: ops.permute_dims(x, (0,)), ShapeError),
    "a bool index": (lambda ops, x: ops.slice(x, (0, True)), DTypeError),
    "a bool bound": (lambda ops, x: ops.slice(x, slice(True, None)), DTypeError),
    "an index out of range": (lambda ops, x: ops.slice(x, (0, 3)), IndexError),
    "a huge index": (lambda ops, x: ops.slice(x, 2**64), IndexError),
    "an index past int64": (lambda ops, x: ops.slice(x, 2**63), IndexError),
    "too many indices": (lambda ops, x: ops.slice(x, (0, 0, slice(None))), IndexError),
    "an empty vector": (lambda ops, x: ops.concat([x, ops.zeros(0)]), ShapeError),
    "incompatible shapes": (lambda ops, x: ops.add(x, x.T), ShapeError),
}
FORMS = {
    "plain": lambda x: x,
    "full mask": lambda x: MaskedTensor(x, valid=x > 1),
    "compact mask": lambda x: MaskedTensor(x, valid=[[True], [False]]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", INVALID_CALLS)
def test_the_fast_path_raises_the_validation_error(ops, name, form):
    call, error = INVALID_CALLS[name]
    with pytest.raises(error, match=r"^(reshape|permute_dims|slice|concat|add): "):
        call(ops, FORMS[form](ops.ones((2, 3))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bound", [2**31, 2**63, 2**70])
def test_huge_bounds_of_a_slice_are_clipped(ops, form, bound):
    x = FORMS[form](ops.ones((2, 3)))
    assert tuple(ops.slice(x, (slice(-bound, bound), slice(bound, None))).shape) == (2, 0)
