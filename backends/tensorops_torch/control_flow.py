"""PyTorch's control flow operators, under `torch.compile`."""

# PyTorch's compiler fails on subscripted annotations that an inner function evaluates.
from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorops.errors import UnsupportedError
from tensorops.kernels import Array
from tensorops.ops.control_flow import ControlFlowOps
from tensorops.ops.control_kernels import Arrays, Function, Step
from tensorops_torch import private_api
from tensorops_torch.private_api import (
    call_with_side_effects,
    compile_only_inlined,
    disable_transforms,
    is_transformed,
)
from tensorops_torch.tensors import TorchTensors, is_symbolic

_FLOATS_BY_SIZE = {4: torch.float32, 8: torch.float64}


def _uses_operators() -> bool:
    """Return whether Dynamo is tracing, outside `torch.func`, under which the operators fail."""
    return torch.compiler.is_dynamo_compiling() and not is_transformed()


def _clone_all(tensors: Arrays) -> Arrays:
    """Return contiguous copies: the operators reject aliases, and strides that change."""
    return [x.clone(memory_format=torch.contiguous_format) for x in tensors]


def _encode_all(tensors: Arrays) -> Arrays:
    """Return exact floating copies: the backward pass of an operator fails on other results."""

    def encode(x: Array) -> Array:
        if x.is_floating_point() or x.is_complex() or not torch.is_grad_enabled():
            return x
        return x.float() if x.element_size() < 4 else x.view(_FLOATS_BY_SIZE[x.element_size()])

    return _clone_all([encode(x) for x in tensors])


def _decode_all(tensors: Arrays, dtypes: list[torch.dtype]) -> Arrays:
    """Invert `_encode_all` for tensors that had `dtypes`."""

    def decode(x: Array, dtype: torch.dtype) -> Array:
        if x.dtype == dtype:
            return x
        return x.detach().to(dtype) if dtype.itemsize < 4 else x.detach().view(dtype)

    return [decode(x, dtype) for x, dtype in zip(tensors, dtypes, strict=True)]


def _try_call(failures: list[bool], function: Callable[..., Any], *args: Any) -> Any:
    """Return `function(*args)` in an operator's body; if it raises, record that and return None.

    The compiler would replace the exception with its own. The caller instead calls `function`
    again outside the operator, where the exception propagates.
    """

    def call() -> Any:
        try:
            return function(*args)
        except Exception:
            failures.append(True)
            return None

    return None if failures else call_with_side_effects(call)


class _GateGradients(TorchFunctionMode):
    """Blocks the gradient of each op's operands, captured ones too, unless `is_selected`."""

    def __init__(self, is_selected: Array) -> None:
        super().__init__()
        self.is_selected = is_selected

    def gate_operand(self, x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)([self.gate_operand(item) for item in x])
        if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()):
            return torch.where(self.is_selected, x, x.detach())
        return x

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        # An attribute needs no gate, and an update in place must reach its own target.
        if name in ("__get__", "__setitem__") or (name[-1] == "_" and name[0] != "_"):
            return func(*args[:1], *self.gate_operand(args[1:]), **(kwargs or {}))
        options = {key: self.gate_operand(value) for key, value in (kwargs or {}).items()}
        return func(*self.gate_operand(args), **options)


class TorchControlFlow(TorchTensors):
    """Loops and branches."""

    def scan(
        self, step: Step, carry: Arrays, inputs: Arrays, reverse: bool
    ) -> tuple[Arrays, Arrays]:
        if not _uses_operators() or inputs[0].shape[0] == 0:
            return NotImplemented
        private_api.allow_scalar_outputs()
        failures: list[bool] = []
        carry_dtypes = [x.dtype for x in carry]
        output_dtypes: list[torch.dtype] = []

        def run_step(encoded: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
            current = _decode_all(encoded[: len(carry)], carry_dtypes)
            updated, outputs = _try_call(failures, step, current, list(slices)) or (current, [])
            call_with_side_effects(lambda: output_dtypes.extend([x.dtype for x in outputs]))
            return _encode_all(updated or encoded), _encode_all(outputs)

        placeholder = inputs[0].new_zeros((), dtype=torch.float32)  # the operator needs a carry
        last, outputs = private_api.scan(
            run_step, _encode_all(carry or [placeholder]), inputs, reverse=reverse
        )
        if failures:
            return NotImplemented
        return _decode_all(last[: len(carry)], carry_dtypes), _decode_all(outputs, output_dtypes)

    def unstack_rows(self, x: Array) -> Arrays:
        return list(x.unbind(0))

    def cond(
        self, predicate: Array, true_fn: Function, false_fn: Function, operands: Arrays
    ) -> Arrays:
        if not _uses_operators():
            return NotImplemented
        failures: list[bool] = []
        metadata: list[tuple[Any, Any]] = []

        def run_true(*parts: Array) -> Arrays:
            results = _try_call(failures, true_fn, list(parts)) or []
            call_with_side_effects(lambda: metadata.extend([(x.shape, x.dtype) for x in results]))
            return _encode_all([predicate, *results])  # the operator needs a result

        def run_false(*parts: Array) -> Arrays:
            results = _try_call(failures, false_fn, list(parts))
            if results is None:
                results = [predicate.new_zeros(shape, dtype=dtype) for shape, dtype in metadata]
            return _encode_all([predicate, *results])

        results = torch.cond(predicate, run_true, run_false, tuple(_clone_all(operands)))
        if failures:
            return NotImplemented
        return _decode_all(list(results[1:]), [dtype for _, dtype in metadata])

    def run_gated(self, is_selected: Array, function: Function, operands: Arrays) -> Arrays:
        with _GateGradients(is_selected):
            return function(operands)

    def read_predicate(self, predicate: Array) -> bool:
        if is_symbolic() or not is_transformed():
            return NotImplemented
        with disable_transforms():
            return bool(torch.func.debug_unwrap(predicate).any())

    def while_loop(self, body: Function, state: Arrays) -> Arrays:
        if not _uses_operators():
            return NotImplemented
        failures: list[bool] = []

        def run_body(*parts: Array) -> tuple[Array, ...]:
            return tuple(_clone_all(_try_call(failures, body, list(parts)) or list(parts)))

        results = torch.while_loop(
            lambda predicate, *_: predicate.clone(), run_body, tuple(_clone_all(state))
        )
        if failures:
            return body(state)
        # Its gradient is wrong for a loop of no iterations, and for a carry that starts constant.
        if any([x.requires_grad for x in results]):
            raise UnsupportedError("while_loop: torch.compile cannot differentiate it; use scan")
        return list(results)


# After a graph break, a kernel would be compiled apart from its op, and the metadata that an
# operator's body records for the op would be lost.
for _op in (ControlFlowOps.scan, ControlFlowOps.cond, ControlFlowOps.while_loop):
    compile_only_inlined(_op)
