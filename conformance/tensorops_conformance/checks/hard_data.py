"""The `hard-data` mode: long axes, offsets, extremes and mixed dtypes, against exact results."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from tensorops.testing.snapshots import Snapshot

from ..backend import PROVIDED_ONLY, Backend
from ..calls import Call
from ..generators import DECLARATIONS
from ..generators.registry import HardCase
from ..oracle import FUNCTIONS, Raises, evaluate_function
from ..oracle.dtypes import get_epsilon, get_kind, get_limits, get_smallest_normal
from ..oracle.elementwise import Elementwise
from ..oracle.exact import TOLERANCE, Exact
from ..rules import ConformanceError
from ..sampling.sampler import Sampler
from ..sampling.tiling import TiledResult
from .basic import define_function
from .outcomes import check_outcome, check_warnings, run_valid_call, split_result

SIZES = (6, 140_000, 32_767, 2_000_000, 300, 33_000, 5_000, 140_000)
"""Element counts on both sides of the thresholds of the bundled backends' kernels."""

_MASKS = ("none", "full", "none", "compact", "none")


def make_sampler(backend: Backend, op: str, number: int, size: int) -> Sampler:
    """Return the sampler of case `number`. Consecutive cases cycle through the masks."""
    return Sampler(op, number, backend.dtypes, size, _MASKS[number % len(_MASKS)])


def list_cases(op: str, count: int, seed: int) -> list[tuple[int, int]]:
    """Return case numbers with sizes: many small cases, which are cheap, then some of each size."""
    small_count, other_count = 4 * count, count // 2 + 1
    if isinstance(oracle := FUNCTIONS[op], Elementwise):  # It has few combinations to cover.
        small_count, other_count = oracle.arity**2 * count // 2, count // 16 + 1
    sizes = [SIZES[0]] * small_count + [SIZES[n % len(SIZES)] for n in range(1, other_count + 1)]
    return list(enumerate(sizes, seed * len(sizes)))


def check_op(backend: Backend, op: str, count: int, seed: int, compiles: bool) -> int:
    """Check calls of `op`, some under `jit` if it `compiles`. Return how many ran."""
    if (draw := DECLARATIONS[op].hard_data) is None:
        return 0
    cases = list_cases(op, count, seed)
    for number, size in cases:
        sampler, compiled = make_sampler(backend, op, number, size), compiles and number % 29 == 1
        try:
            _check_case(backend, draw(sampler, op), compiled)
        except ConformanceError:
            # Report the same call at the smallest size at which it fails.
            for smaller in sorted({each for each in SIZES if each < sampler.size}):
                _check_case(backend, draw(make_sampler(backend, op, number, smaller), op), compiled)
            raise
    return len(cases)


def _check_case(backend: Backend, case: HardCase, compiled: bool) -> None:
    """Check one call with the backend's overrides and without them."""
    call, compute = case
    expected = evaluate_function(compute, backend.index_dtype)
    check_program(backend, call, expected, call.build_program())
    check_program(backend, call, expected, [PROVIDED_ONLY, *call.build_program()])
    if compiled:
        lines, names = define_function([call])
        program = [*lines, f"result = ops.jit(function)({names})"]
        check_program(backend, call, expected, program, transformed=True)


def check_program(
    backend: Backend, call: Call, expected: Any, program: list[str], *, transformed: bool = False
) -> None:
    """Raise `ConformanceError` unless `program` gives the `expected` results or error."""
    if isinstance(expected, Raises):
        outcome = backend.run(program)
        return check_outcome(backend, call, expected, outcome, program, transformed=transformed)
    if (success := run_valid_call(backend, call, program, expected=expected)) is None:
        return
    for field, result in split_result(expected).items():
        if mismatch := _find_mismatch(split_result(success.result)[field], result):
            raise ConformanceError(*mismatch, program)
    if not transformed:
        check_warnings(call, success, program)


def _round_value(element: Any, dtype: str) -> Any:
    value = element.value if isinstance(element, Exact) else 0
    if get_kind(dtype) in "bi" or isinstance(value, (float, complex)):
        return value
    if abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    return float(value)


def _compute_tolerance(element: Any, dtype: str) -> float:
    if not isinstance(element, Exact) or element.scale == 0:
        return 0
    scale = _round_value(replace(element, value=element.scale / 10_000), "float64") * 10_000
    final_rounding = get_epsilon(dtype) * abs(_round_value(element, dtype))
    tolerance = TOLERANCE * scale + final_rounding + get_smallest_normal(dtype)
    return float(min(tolerance, sys.float_info.max))


def _find_mismatch(actual: Snapshot, expected: TiledResult) -> tuple[str, str] | None:
    """Return the rule that `actual` violates, and how."""
    dtype, shape = expected.dtype, tuple(map(len, expected.indices))
    if actual.values.shape != shape:
        return "Shapes", f"     got shape {actual.values.shape}\nexpected shape {shape}"
    if actual.dtype != dtype:
        return "Dtypes", f"     got {actual.dtype}\nexpected {dtype}"
    checked = expected.expand(lambda element: element is not ..., bool)
    valid = expected.expand(lambda element: element is not None, bool)
    if (wrong := checked & (actual.full_mask != valid)).any():
        return "Masks", f"Wrong validity at {np.argwhere(wrong)[0].tolist()}"
    wide = {"f": "float64", "c": "complex128"}.get(get_kind(dtype), dtype)
    values = expected.expand(lambda element: _round_value(element, dtype), wide)
    with np.errstate(all="ignore"):
        got = actual.values.astype(wide)
        correct = ~checked | (got == values)
        if get_kind(dtype) in "fc":
            tolerance = expected.expand(lambda element: _compute_tolerance(element, dtype), float)
            correct |= np.isfinite(values) & (abs(got - values) <= tolerance)
            correct |= np.isnan(got) & np.isnan(values)
            # A result that does not fit its dtype must overflow.
            overflows = abs(values) > get_limits(dtype)[1] * (1 - TOLERANCE)
            correct |= overflows & (tolerance > 0) & ~np.isfinite(got)
    if correct.all():
        return None
    index = tuple(np.argwhere(~correct)[0].tolist())
    detail = f"{np.sum(~correct)} of {correct.size} elements are wrong. At index {list(index)}:"
    return "Accuracy", f"{detail}\n     got {got[index]}\nexpected {values[index]}"
