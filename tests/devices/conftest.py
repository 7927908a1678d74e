import itertools

import numpy as np
import pytest

from tensorops import MaskedTensor, tree
from tensorops_conformance.checks.search import generate_samples
from tensorops_conformance.generators import DRAWN_OPS, is_specified
from tensorops_conformance.oracle import Raises
from tensorops_conformance.sampling.draw import Style

DTYPES = ("float32", "float16", "int32", "uint8", "bool", "complex64")


@pytest.fixture(scope="session")
def draw_valid_calls():
    """Draw calls of an op that the contract allows, as many plain as masked."""

    def draw(op, count, typical=False):
        for masked in (False, True):
            drawn = generate_samples(op, Style(DTYPES, masked=masked, typical=typical), seed=0)
            calls = filter(
                is_specified, (sample.call for sample in itertools.islice(drawn, 20 * count))
            )
            valid_calls = (c for c in calls if not isinstance(c.compute_expected("int32"), Raises))
            yield from itertools.islice((c for c in valid_calls if c.masked == masked), count)

    return draw


@pytest.fixture(scope="session")
def multi_tensor_calls(draw_valid_calls):
    """Calls of every op that takes several tensors. A seed may be on any device."""
    calls = [call for op in DRAWN_OPS for call in draw_valid_calls(op, 2) if len(call.tensors) > 1]
    calls = [call for call in calls if "seed" not in call.kwargs]
    assert {"add", "where", "concat", "scatter", "attention"} <= {call.op for call in calls}
    return calls


@pytest.fixture(scope="session")
def run_call():
    """Make a call with its tensors on `devices`, the last for all that remain.

    It returns the native tensors of the result. A call without tensors is given the device.
    """

    def run(ops, call, *devices):
        scope = {"np": np, "nan": np.nan, "inf": np.inf, "MaskedTensor": MaskedTensor, "ops": ops}
        for index, line in enumerate(call.build_setup()):
            scope["device"] = devices[min(index, len(devices) - 1)]
            exec(line, scope)
        expression = call.build_expression()
        if not call.tensors:
            scope["device"], expression = devices[0], expression[:-1] + ", device=device)"
        results = tree.leaves(eval(expression, scope))
        parts = [[x.values, x.valid] if isinstance(x, MaskedTensor) else [x] for x in results]
        return tree.leaves(parts)

    return run
