"""Gradients, against finite differences of the oracle."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

from ..backend import Backend
from ..calls import FILL_VALUE_COUNT, Call, Tensor, make_tensor
from ..generators import DECLARATIONS
from ..oracle import Raises
from ..oracle.arrays import Array, filter_valid
from ..oracle.dtypes import HALVES, get_kind
from ..rules import ConformanceError
from .basic import assert_no_leak
from .outcomes import find_result_difference, run_valid_call, split_result

_STEP = 1e-6
_LIMITS = 2e-3, 2e-4


def _make_weights(count: int) -> list[float]:
    """Return unequal weights for the outputs, so that no gradient cancels by symmetry."""
    return [(1.0, -0.5, 2.0, 0.75, -1.5, 0.25, 3.0)[i % 7] for i in range(count)]


def _get_float_parts(result: Any) -> dict[Any, Array]:
    return {field: x for field, x in split_result(result).items() if get_kind(x.dtype) == "f"}


def find_float_operands(call: Call) -> list[int]:
    """Return the indices of the floating-point tensors of `call`."""
    return [number for number, x in enumerate(call.tensors) if get_kind(x.dtype) == "f"]


def is_differentiable(call: Call, expected: Any) -> bool:
    """Return whether `call` has float operands, and float results of magnitude below 1e4."""
    has_gradient = DECLARATIONS[call.op].has_gradient and find_float_operands(call)
    if isinstance(expected, Raises) or not has_gradient:
        return False
    outputs = _get_float_parts(expected).values()
    values = [value for x in outputs for value in filter_valid(x.data)]
    return bool(outputs) and all(value is not ... and abs(value) < 1e4 for value in values)


def _compute_loss(call: Call, index_dtype: str, weighted: bool) -> float:
    outputs = _get_float_parts(call.compute_expected(index_dtype, rounding=False)).values()
    return math.fsum(
        (weight if weighted else 1) * (value or 0)
        for x in outputs
        for weight, value in zip(_make_weights(len(x.data)), x.data, strict=True)
    )


def compute_finite_differences(
    call: Call, number: int, index_dtype: str, weighted: bool = True
) -> Array:
    """Return the gradient for tensor `number`; `...` where one-sided differences disagree."""
    x, base_loss = call.tensors[number], _compute_loss(call, index_dtype, weighted)

    def compute_quotient(index: int, step: float) -> float:
        moved = replace(x, data=[*x.data[:index], x.data[index] + step, *x.data[index + 1 :]])
        nearby = call.map(lambda n, other: moved if n == number else other)
        return (_compute_loss(nearby, index_dtype, weighted) - base_loss) / step

    def estimate_derivative(index: int, value: float | None) -> Any:
        if value is None or call.op == "stop_gradient":
            return 0.0
        right, left = compute_quotient(index, _STEP), compute_quotient(index, -_STEP)
        return (right + left) / 2 if math.isclose(right, left, rel_tol=1e-3, abs_tol=1e-4) else ...

    data = [estimate_derivative(*item) for item in enumerate(x.to_array().data)]
    return Array(x.shape, x.dtype, data)


def _compute_gradients(backend: Backend, call: Call, weighted: bool = True) -> dict[int, Array]:
    numbers = find_float_operands(call)
    return {n: compute_finite_differences(call, n, backend.index_dtype, weighted) for n in numbers}


def select_part(field: Any) -> str:
    """Return the expression for one part of the result `y`."""
    return "y" if field is None else f"y[{field}]" if isinstance(field, int) else f"y.{field}"


def build_program(
    call: Call,
    expected: Any,
    variables: Sequence[int],
    fill_index: int = 0,
    cotangent: float | Literal["weights"] | None = "weights",
    through_complex: bool = False,
) -> list[str]:
    """Return statements that differentiate a sum of the outputs with respect to `variables`.

    The outputs are multiplied by unequal weights, by the number `cotangent`, or by nothing.
    With `through_complex` the op gets complex64 operands, and the sum takes the real parts.
    """
    terms = []
    for field, x in _get_float_parts(expected).items():
        part = f"ops.real({select_part(field)})" if through_complex else select_part(field)
        term = f"MaskedTensor({part}).filled(0)"
        if cotangent is None and x.dtype in HALVES:  # the loss itself must not overflow
            term = f"ops.astype({term}, 'float32')"
        if cotangent is not None:
            size = len(x.data)
            weights = _make_weights(size) if cotangent == "weights" else [cotangent] * size
            term += f" * {Tensor(x.shape, x.dtype, weights).build_source()}"
        terms.append(f"ops.sum({term})")
    casts = [f"    x{n} = ops.astype(x{n}, 'complex64')" for n in variables if through_complex]
    inputs = ", ".join(call.list_names()[number] for number in variables)
    return [
        *call.build_setup(fill_index=fill_index),
        "def loss(inputs):",
        f"    [{inputs}] = inputs",
        *casts,
        f"    y = {call.build_expression()}",
        f"    return {reduce('ops.add({}, {})'.format, terms)}",
        f"result = ops.grad(loss)([{inputs}])",
    ]


def check_gradient(
    backend: Backend, call: Call, expected: Any, of_sum: Sequence[Array] | None = None
) -> None:
    """Check the gradient of a weighted sum of the outputs, for every fill value.

    With `of_sum`, the sum is not weighted, and `of_sum` holds the expected gradients.
    """
    variables = find_float_operands(call)
    gradients = of_sum or _compute_gradients(backend, call).values()
    choices = [dict(zip(variables, gradients, strict=True))]
    if call.masked and len(variables) > 1:  # Masking rules skip untracked operands.
        choices += [{number: gradient} for number, gradient in choices[0].items()]
    for chosen in choices:
        fill_indices = range(FILL_VALUE_COUNT if call.masked else 1)
        cotangent: Any = 1.0 if of_sum else "weights"
        programs = [build_program(call, expected, list(chosen), n, cotangent) for n in fill_indices]
        _check_programs(backend, call, chosen, programs)
    _check_nonfinite_cotangents(backend, call, expected, of_sum)


def list_selecting_calls(op: str, dtypes: Sequence[str]) -> list[Call]:
    """Return calls of an elementwise selection that leave some elements unselected."""
    x, thresholds = make_tensor([-1.5, 0.5, 2.5]), DECLARATIONS[op].thresholds
    if thresholds is None:
        return []
    masks = None, make_tensor([True, True, False])
    return [Call(op, (replace(x, valid=valid), *thresholds)) for valid in masks]


def _is_selection(call: Call) -> bool:
    is_extreme_norm = math.isinf(call.kwargs.get("ord", 2))
    multiplies = call.kwargs.get("reduce") == "mul"
    return is_extreme_norm or (DECLARATIONS[call.op].is_selection and not multiplies)


def _check_nonfinite_cotangents(
    backend: Backend, call: Call, expected: Any, of_sum: Sequence[Array] | None
) -> None:
    """Check that inf and NaN cotangents leave masked-out and unselected elements at exactly 0."""
    variables = find_float_operands(call)
    if _is_selection(call):
        gradients = of_sum or _compute_gradients(backend, call, weighted=False).values()
        zeros = [replace(x, data=[0.0 if v == 0 else ... for v in x.data]) for x in gradients]
    else:
        inputs = [call.tensors[number].to_array() for number in variables]
        zeros = [replace(x, data=[0.0 if v is None else ... for v in x.data]) for x in inputs]
    if any(0 in x.data for x in zeros):
        for cotangent in (math.inf, math.nan):
            lines = build_program(call, expected, variables, 1, cotangent)
            chosen = dict(zip(variables, zeros, strict=True))
            _check_programs(backend, call, chosen, [lines], (0, 0))


def accepts_complex(call: Call, expected: Any) -> bool:
    """Return whether the call is differentiable, and takes complex operands too."""
    if not is_differentiable(call, expected) or call.op == "imag":
        return False
    variables = find_float_operands(call)
    cast = call.map(lambda n, x: replace(x, dtype="complex64") if n in variables else x)
    return not isinstance(cast.compute_expected("int64"), Raises)


def check_through_complex(backend: Backend, call: Call, expected: Any) -> None:
    """Check that the gradient is the same when the op computes on complex numbers."""
    gradients = _compute_gradients(backend, call)
    program = build_program(call, expected, list(gradients), 1, through_complex=True)
    _check_programs(backend, call, gradients, [program])


def _check_programs(
    backend: Backend,
    call: Call,
    gradients: dict[int, Array],
    programs: Sequence[list[str]],
    limits: tuple[float, float] = _LIMITS,
) -> None:
    outcome = run_valid_call(backend, call, programs[0], "Gradients")
    if outcome is None:
        return
    if found := find_result_difference(call, outcome.result, tuple(gradients.values()), limits):
        raise ConformanceError("Gradients", found.detail, programs[0])
    for number, actual in zip(gradients, outcome.result, strict=True):
        elements = zip(call.tensors[number].to_array().data, actual.values.flat, strict=True)
        leaks = any(gradient != 0 for value, gradient in elements if value is None)
        if actual.valid is not None or leaks:
            detail = f"The gradient must be plain, and exactly 0 at masked-out elements: {actual}"
            raise ConformanceError("Nothing leaks", detail, programs[0])
    assert_no_leak(backend, call, programs, outcome)
