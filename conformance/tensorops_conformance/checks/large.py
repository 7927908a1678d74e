"""Checks that need no oracle, and so can run at the sizes that select fused kernels."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tensorops.testing.snapshots import Snapshot

from ..backend import PROVIDED_ONLY, Backend
from ..calls import FILL_VALUE_COUNT, Call
from ..generators import DECLARATIONS
from ..oracle import Raises
from ..rules import ConformanceError
from .basic import assert_no_leak
from .outcomes import (
    describe_error,
    find_result_difference,
    get_tolerances,
    is_declared_unsupported,
    run_valid_call,
    split_result,
)

_LIMITS = 2e-4, 2e-3
"""Each result may have an error of 1e-4, and sums of mixed signs cancel."""

_CHECKED_ELEMENT_COUNT = 4
"""The number of elements of a reduction's result that are recomputed from valid values."""


def is_large(call: Call, expected: None) -> bool:
    """Return whether `call` has a large operand and does not return one tensor per slice."""
    return call.op != "unstack" and any(math.prod(x.shape) > 1000 for x in call.tensors)


def check_overrides(backend: Backend, call: Call, expected: None) -> None:
    """Compare the backend's overrides with the provided kernels on a large call."""
    programs = [call.build_program(n) for n in range(FILL_VALUE_COUNT if call.masked else 1)]
    reference, outcome = backend.run([PROVIDED_ONLY, *programs[0]]), backend.run(programs[0])
    if any(is_declared_unsupported(backend, call, None, run.error) for run in (reference, outcome)):
        return
    if type(outcome.error) is not type(reference.error):
        errors = describe_error(outcome.error), describe_error(reference.error)
        detail = f"     got {errors[0]}\nexpected {errors[1]}"
        raise ConformanceError("Errors", f"{detail}\nas with the provided kernels.", programs[0])
    if outcome.error is None:
        if found := find_result_difference(call, outcome.result, reference.result, _LIMITS):
            detail = f"{found.detail}\nas with the provided kernels."
            raise ConformanceError("Values", detail, programs[0])
        assert_no_leak(backend, call, programs, outcome)


def is_reduction(call: Call, expected: Any) -> bool:
    """Return whether each element of the result depends on one group of valid values alone."""
    several_levels = isinstance(call.args[-1] if call.args else None, list)
    usable = call.masked and not (several_levels or isinstance(expected, Raises))
    return DECLARATIONS[call.op].is_reduction and usable and call.kwargs.get("skip_masked", True)


def check_valid_values(backend: Backend, call: Call, expected: Any) -> None:
    """Compare a masked reduction with the plain reduction of the valid values."""
    call = replace(call, kwargs={**call.kwargs, "keepdims": True})
    program = call.build_program()
    outcome = backend.run(program)
    if outcome.error is not None:
        return  # Other modes check errors.
    x = backend.run([*call.build_setup(), "result = x0"]).result
    shape = next(iter(split_result(outcome.result).values())).values.shape
    element_count = math.prod(shape)
    steps = range(_CHECKED_ELEMENT_COUNT if element_count else 0)
    for flat in sorted({element_count * step // _CHECKED_ELEMENT_COUNT for step in steps}):
        index = np.unravel_index(flat, shape)
        key = tuple(slice(None) if n == 1 else int(i) for i, n in zip(index, shape, strict=True))
        if np.count_nonzero(x.full_mask[key]) > call.kwargs.get("correction", 0):
            valid_indices = np.flatnonzero(x.full_mask[key])
            _check_element(backend, call, outcome.result, index, key, valid_indices)


def _check_element(
    backend: Backend, call: Call, result: Any, index: Any, key: Any, valid_indices: Any
) -> None:
    plain = replace(call, kwargs={**call.kwargs, "axis": 0, "keepdims": False})
    unmasked_lines = [
        f"y0 = ops.asarray(x0.to('numpy')[{key!r}].compressed(), device=device)",
        f"result = {plain.build_expression('y')}",
    ]
    printed = f"print({call.build_expression()}[{tuple(map(int, index))}])"
    program = [*call.build_setup(), printed, *unmasked_lines]
    reference = run_valid_call(backend, call, [*call.build_setup(), *unmasked_lines])
    if reference is None:
        return
    for field, part in split_result(result).items():
        actual = Snapshot(part.dtype, part.values[(*index, ...)], part.full_mask[(*index, ...)])
        expected_part = split_result(reference.result)[field]
        if field == "indices" or call.op.startswith("arg"):  # Indices count masked-out elements.
            indices = np.asarray(valid_indices[expected_part.values])
            expected_part = replace(expected_part, values=indices)
        rtol, atol = get_tolerances(call.op, actual.dtype)
        limits = (max(rtol, _LIMITS[0]), max(atol, _LIMITS[1])) if rtol else (0, 0)
        if found := find_result_difference(call, actual, expected_part, limits):
            detail = f"{found.detail}\nas for the valid values alone."
            raise ConformanceError("Masks", detail, program)
