"""The `aliasing` mode: results and gradients own their memory, unless the op may return a view.

Memory is shared if a write to one tensor, or its donation, changes or deletes another. That is
observable on any backend.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..backend import PROVIDED_ONLY, Backend
from ..calls import Call, Tensor, make_call, make_tensor
from ..generators import DECLARATIONS
from ..oracle import Raises
from ..oracle.dtypes import convert
from ..rules import ConformanceError
from ..source import get_source
from . import gradients
from .outcomes import run_valid_call, split_result


def find_shared_memory(ops: Any, tensors: dict[str, Any]) -> str | None:
    """Overwrite and donate each tensor in order; describe the first effect on another."""
    from contextlib import suppress

    from tensorops import MaskedTensor
    from tensorops.testing.snapshots import find_snapshot_difference, snapshot

    before = {name: snapshot(x) for name, x in tensors.items()}

    def find_change(action: str) -> str | None:
        for name, original in before.items():
            try:
                if find_snapshot_difference(snapshot(tensors[name]), original, 0, 0):
                    return f"{action} changes {name}"
            except Exception as error:
                return f"{action} makes {name} unreadable: {error}"
        return None

    def write(x: Any, key: Any, source: Any) -> None:
        with suppress(Exception):  # It is immutable or read-only.
            x[key] = source[key]

    for name, x in tensors.items():
        if isinstance(x, MaskedTensor):
            inverse = ops.logical_not(x.valid)
            write(x.valid, ..., inverse)
            ops.slice_assign(x.valid, ..., inverse, donate=True)
            if change := find_change(f"Overwriting {name}.valid"):
                return change
        values = x.values if isinstance(x, MaskedTensor) else x
        other = ops.astype(ops.not_equal(values, 1), values.dtype)
        original = before.pop(name).values
        write(values, (0,) * values.ndim, other)
        changed = (snapshot(x).values != original) & (original == original)
        if not name.startswith("x") and changed.sum() > 1:
            return f"Writing one element of {name} changes others"
        write(values, ..., other)
        ops.slice_assign(x, ..., other, donate=True)
        if change := find_change(f"Overwriting and donating {name}"):
            return change
    return None


def _may_return_view(call: Call) -> bool:
    copies = call.kwargs.get("copy", call.op == "astype")
    return DECLARATIONS[call.op].may_return_view and not copies


def is_applicable(call: Call, expected: Any) -> bool:
    """Return whether the call takes a tensor and succeeds."""
    return bool(call.tensors) and not isinstance(expected, Raises)


def check_ownership(backend: Backend, call: Call, expected: Any) -> None:
    """Check that no result or gradient of `call` shares memory with another tensor."""
    call = replace(call, kwargs={k: v for k, v in call.kwargs.items() if k != "donate"})
    if not _may_return_view(call):
        outputs = [gradients.select_part(field) for field in split_result(expected)]
        program = [*call.build_setup(), f"y = {call.build_expression()}"]
        _check_program(backend, call, program, outputs)
        _check_program(backend, call, [PROVIDED_ONLY, *program], outputs)
    if gradients.is_differentiable(call, expected):
        variables = gradients.find_float_operands(call)
        program = gradients.build_program(call, expected, variables, cotangent=None)
        program.append("grads = result")
        _check_program(backend, call, program, [f"grads[{n}]" for n in range(len(variables))])


def _check_program(backend: Backend, call: Call, setup: list[str], outputs: Sequence[str]) -> None:
    # In both orders, since only one of two tensors that share memory may be writable.
    for names in ([*call.list_names(), *outputs], [*outputs, *call.list_names()]):
        tensors = ", ".join(f"{name!r}: {name}" for name in names)
        check = f"result = find_shared_memory(ops, {{{tensors}}})"
        program = [*setup, get_source(find_shared_memory), check]
        outcome = run_valid_call(backend, call, program)
        if outcome and outcome.result is not None:
            raise ConformanceError("Aliasing", f"{outcome.result}.", program)


def list_identity_calls(op: str, dtypes: Sequence[str]) -> Iterator[Call]:
    """Yield calls of `op` that compute the identity, where a backend may return an operand."""
    masks = [None, make_tensor([[True], [False], [True]]), make_tensor([[True]])]
    for dtype in (name for name in ("float32", "int32", "bool", "complex64") if name in dtypes):
        for valid in masks if dtype == "float32" else masks[:1]:
            x = Tensor((3, 1), dtype, [convert(value, dtype) for value in (1, 2, 4)], valid)
            yield from DECLARATIONS[op].identities(partial(make_call, op), x)
