"""Comparison of an outcome with the expected result, and the rule that a mismatch violates."""

import builtins
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorops import errors
from tensorops.testing.snapshots import Difference, Snapshot, find_snapshot_difference

from ..backend import Backend, Outcome
from ..calls import Call
from ..generators import DECLARATIONS
from ..nested import list_leaves
from ..oracle import Raises
from ..oracle.arrays import Array
from ..oracle.dtypes import (
    DTYPES,
    get_bit_width,
    get_epsilon,
    get_kind,
    get_real_dtype,
    get_smallest_normal,
)
from ..rules import ConformanceError

VALUE_ERRORS = {"IndexError", "ZeroDivisionError", "ValueError"}
"""Errors that may depend on values, for which a compiler raises a class of its own."""

_ERROR_RULES = {
    "IndexError": "Indices",
    "ZeroDivisionError": "Integers",
    "OverflowError": "Scalars",
    "DTypeError": "Dtypes",
    "MaskError": "Masks",
}


def get_error_class(name: str) -> Any:
    """Return the tensorops or built-in exception of this name."""
    return getattr(errors, name, None) or getattr(builtins, name)


def split_result(result: Any) -> dict[Any, Any]:
    """Return the tensors of a result by field or position; a single tensor has the key None."""
    if isinstance(result, tuple):
        return dict(enumerate(result))
    return result if isinstance(result, dict) else {None: result}


def _as_snapshot(expected: Array | Snapshot, actual: Snapshot) -> Snapshot:
    if isinstance(expected, Snapshot):
        return expected
    shown = np.array([value is not None for value in expected.data], bool).reshape(expected.shape)
    has_shape = actual.values.shape == expected.shape
    fallback = actual.values.ravel().tolist() if has_shape else shown.flat
    pairs = zip(expected.data, fallback, strict=True)
    data = [0 if value is None else other if value is ... else value for value, other in pairs]
    dtype = "float32" if expected.dtype == "bfloat16" else expected.dtype
    return Snapshot(expected.dtype, np.array(data, dtype).reshape(expected.shape), shown)


def get_tolerances(op: str, dtype: str) -> tuple[float, float]:
    """Return the relative and absolute tolerances for a result of `op` in `dtype`."""
    scale = DECLARATIONS[op].error_scale
    if scale is None or get_kind(dtype) not in "fc":
        return 0, 0
    rtol = get_epsilon(dtype) * (2 if get_bit_width(get_real_dtype(dtype)) == 16 else 16)
    return rtol, max(rtol * max(scale, get_kind(dtype) == "c"), get_smallest_normal(dtype))


def find_result_difference(
    call: Call, result: Any, expected: Any, limits: tuple[float, float] | None = None
) -> Difference | None:
    """Return the first difference between `result` and `expected`, or None."""
    actual_parts, expected_parts = split_result(result), split_result(expected)
    are_tensors = all(isinstance(x, Snapshot) for x in actual_parts.values())
    if list(actual_parts) != list(expected_parts) or not are_tensors:
        return Difference("structure", f"got {result!r}, expected the parts {list(expected_parts)}")
    for field, actual in actual_parts.items():
        target = _as_snapshot(expected_parts[field], actual)
        pair = replace(actual, narrow=False), replace(target, narrow=False)
        found = find_snapshot_difference(*pair, *(limits or get_tolerances(call.op, target.dtype)))
        if found:
            name = "the result" if field is None else f"part {field!r} of the result"
            detail = f"Wrong {found.aspect} in {name}: {found.detail}"
            return Difference(found.aspect, f"{detail}\n     got {actual}\nexpected {target}")
    return None


def is_declared_unsupported(
    backend: Backend, call: Call, expected: Any, error: Exception | None
) -> bool:
    """Return whether `error` is an `UnsupportedError` for a declared op or a missing dtype."""
    if not isinstance(error, errors.UnsupportedError):
        return False
    named = list_leaves((call.args, call.kwargs, expected))
    dtypes = {getattr(x, "dtype", x if isinstance(x, str) else None) for x in named} & set(DTYPES)
    return call.op in backend.ops.kernels.unsupported_ops or not dtypes <= set(backend.dtypes)


def describe_error(error: BaseException | None) -> str:
    """Return an error's class and the start of its message."""
    return "no error" if error is None else f"{type(error).__name__}: {str(error)[:600]}"


def run_valid_call(
    backend: Backend, call: Call, program: Sequence[str], rule: str = "Errors", expected: Any = None
) -> Outcome | None:
    """Run a `program` that must not raise. Return None if the op is declared unsupported."""
    outcome = backend.run(program)
    if is_declared_unsupported(backend, call, expected, outcome.error):
        return None
    if outcome.error is not None:
        detail = f"A valid call raised {describe_error(outcome.error)}"
        raise ConformanceError(rule, detail, program) from outcome.error
    return outcome


def check_outcome(
    backend: Backend,
    call: Call,
    expected: Any,
    outcome: Outcome,
    program: Sequence[str],
    *,
    transformed: bool = False,
    rule: str | None = None,
) -> None:
    """Raise `ConformanceError` unless `outcome` matches `expected`."""
    error, declaration = outcome.error, DECLARATIONS[call.op]
    if is_declared_unsupported(backend, call, expected, error):
        return
    if isinstance(expected, Raises):
        overflows = call.op.endswith(("sum", "prod")) and "OverflowError" in expected.errors
        any_class = transformed and (overflows or VALUE_ERRORS.intersection(expected.errors))
        # Over an empty tensor no result depends on the check, so a compiler may drop it.
        if any_class and (error is not None or any(0 in x.to_array().shape for x in call.tensors)):
            return
        if not isinstance(error, tuple(map(get_error_class, expected.errors))):
            actual_parts = describe_error(error) if error else outcome.result
            detail = f"     got {actual_parts}\nexpected {' or '.join(expected.errors)}"
            rule = rule or _ERROR_RULES.get(expected.errors[0], "Errors")
            raise ConformanceError(rule, detail, program)
        if call.op not in str(error) and (declaration.alias_of or call.op) not in str(error):
            detail = f"The message does not name the op: {describe_error(error)}"
            raise ConformanceError("Errors", detail, program)
        return
    value_rule = declaration.rule
    if error is not None:
        detail = f"A valid call raised {describe_error(error)}"
        raise ConformanceError(rule or "Errors", detail, program) from error
    if found := find_result_difference(call, outcome.result, expected):
        by_aspect = {
            "dtype": "Promotion" if len({x.dtype for x in call.tensors}) > 1 else "Dtypes",
            "mask": "Masks",
            "values": "Masks" if call.masked and value_rule == "Values" else value_rule,
        }
        raise ConformanceError(rule or by_aspect.get(found.aspect, "Shapes"), found.detail, program)
    for field, actual in split_result(outcome.result).items():
        if (actual.valid is not None) != declaration.is_masked(call, field):
            form = "a plain tensor" if actual.valid is None else "a MaskedTensor"
            raise ConformanceError("Masks", f"The result must not be {form}.", program)


def check_warnings(call: Call, outcome: Outcome, program: Sequence[str]) -> None:
    """Raise `ConformanceError` for any warning except a `RuntimeWarning` on plain tensors."""
    for warning in outcome.caught_warnings:
        if warning.category is not RuntimeWarning or call.masked:
            detail = f"{warning.category.__name__}: {warning.message}"
            raise ConformanceError("Warnings", detail, program)
