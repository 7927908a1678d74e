"""Runs a function compiled, and finds the op at which that diverges from the eager run.

`sys.settrace` sees no values under a compiler, so the function is compiled again with wrappers
around the ops, which make each operand and result an output.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tensorops import tree
from tensorops.kernels import replace_values, unwrap
from tensorops.testing.backward import NOT_LOCATED
from tensorops.testing.calls import Call
from tensorops.testing.interception import Interceptor, replace_ops
from tensorops.testing.locations import Location, Locator, align_sequences
from tensorops.testing.snapshots import Compare, is_floating, snapshot

Label = tuple[str, str]
"""An op's name, and "argument N" or "result"."""


def evaluate_compiled(call: Call) -> Any:
    """Return the result of the compiled function."""
    return replace(call, fn=call.ops.jit(call.fn)).evaluate()


def compute_compiled_gradients(call: Call) -> dict[str, Any]:
    """Return `call.compute_gradients()`, with the forward and the backward pass compiled."""
    floats, weights = call.find_floats(), _make_loss_weights(call)

    def compute_loss(variables: list[Any]) -> Any:
        return call.compute_loss(call.replace_floats(variables).evaluate(), weights)

    gradients = call.ops.jit(call.ops.grad(compute_loss))(list(floats.values()))
    return dict(zip(floats, gradients, strict=True))


def _make_loss_weights(call: Call) -> list[Any]:
    return call.make_weights(call.list_outputs(call.copy().evaluate()))


class _OpRecorder:
    """Keeps each op's tensor arguments and results, in plain Python that a compiler can trace."""

    def __init__(self, call: Call, locator: Locator | None = None) -> None:
        self.labels: list[Label] = []
        self.tensors: list[Any] = []
        self.locations: list[Location] = []
        self.offsets: list[Any] = []
        """What is added to each of `tensors`; None for one that is not floating."""
        self.is_active = False
        self._call, self._ops, self._locator = call, call.ops, locator
        self._wrappers = Interceptor(call.ops, self._call_op).wrappers

    def _call_op(self, name: str, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not self.is_active:
            return op(*args, **kwargs)
        args = [self._record_tree(name, f"argument {i}", x) for i, x in enumerate(args)]
        kwargs = {key: self._record_tree(name, key, x) for key, x in kwargs.items()}
        return self._record_tree(name, "result", op(*args, **kwargs))

    def _record_tree(self, name: str, label: str, value: Any) -> Any:
        def record_tensor(x: Any) -> Any:
            if not self._ops._is_tensor(x):
                return x
            offset = self.offsets[len(self.labels)] if self.offsets else None
            self.labels.append((name, label))
            if not self.offsets:  # a tensor inside `grad` must not outlive it
                self.tensors.append(self._ops.astype(x, x.dtype))  # a copy: `x` may be donated
            if self._locator is not None:
                self.locations.append(self._locator.locate_call(sys._getframe(), f"ops.{name}"))
            return x if offset is None else replace_values(x, unwrap(x) + offset)

        has_tensors = any([self._ops._is_tensor(x) for x in tree.leaves(value)])
        return tree.map(record_tensor, value) if has_tensors else value

    def evaluate(self, call: Call) -> Any:
        """Return the result of `call`, and record its ops. It must run within `run_function`."""
        self.is_active = True
        result = call.evaluate()
        self.is_active = False
        return result

    def run_function(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)` with the wrappers installed; compiled if there is no locator."""
        function = function if self._locator else self._ops.jit(function)
        with replace_ops(self._ops, self._wrappers):
            return function(*args)

    def collect_tensors(self) -> list[Any]:
        """Run the call, and return the recorded tensors."""

        def return_tensors(args: Any, kwargs: Any) -> list[Any]:
            self.evaluate(replace(self._call, args=args, kwargs=kwargs))
            return self.tensors

        call = self._call.copy()
        tensors: list[Any] = self.run_function(return_tensors, call.args, call.kwargs)
        return tensors

    def collect_gradients(self, offsets: list[Any]) -> list[Any]:
        """Run the call, and return the gradient of its loss at each recorded tensor."""
        call, weights = self._call.copy(), _make_loss_weights(self._call)

        def compute_loss(floats: list[Any], offsets: list[Any]) -> Any:
            self.offsets = offsets
            result = self.evaluate(call.replace_floats(floats))
            self.offsets = []
            return call.compute_loss(result, weights)

        differentiate = call.ops.grad(compute_loss, argnums=(0, 1))
        return list(self.run_function(differentiate, [*call.find_floats().values()], offsets)[1])


def locate_compiled_divergence(call: Call, compare: Compare) -> str:
    """Describe the first op whose arguments or result differ in compiled code."""
    eager, compiled = _OpRecorder(call, Locator(call.fn)), _OpRecorder(call)
    with suppress(Exception):  # a tensor of a framework's own transform cannot be returned
        expected, actual = eager.collect_tensors(), compiled.collect_tensors()
        for i, j in align_sequences(compiled.labels, eager.labels):
            if difference := compare(snapshot(actual[i]), snapshot(expected[j])):
                (name, label), location = eager.labels[j], eager.locations[j]
                if label != "result":
                    description = f"native code, which gave ops.{name} different arguments"
                    location = replace(location, description=description)
                return f"They first differ at {location}\n{label} {difference}"
        last = f" The last op is {eager.locations[-1]}" if eager.locations else ""
        return f"No op differs, so the cause is native code or a fusion of ops.{last}"
    return "The ops could not be compared one by one under the compiler."


def locate_compiled_backward_divergence(call: Call, compare: Compare) -> str:
    """Describe the first op of the backward pass whose gradient differs in compiled code."""
    eager, compiled = _OpRecorder(call, Locator(call.fn)), _OpRecorder(call)
    with suppress(Exception):
        tensors = eager.collect_tensors()
        offsets = [call.ops.zeros_like(unwrap(x)) if is_floating(x) else None for x in tensors]
        expected = _OpRecorder(call, Locator(call.fn)).collect_gradients(offsets)
        actual = compiled.collect_gradients(offsets)
        for i in reversed(range(len(offsets)) if compiled.labels == eager.labels else ()):
            if offsets[i] is None:
                continue
            if difference := compare(snapshot(actual[i]), snapshot(expected[i])):
                (name, label), location = eager.labels[i], eager.locations[i]
                if label == "result":
                    description = f"native code that uses the result of ops.{name}"
                    location = replace(location, description=description)
                detail = f"gradient of {label} {difference}"
                return f"The backward passes first differ at {location}\n{detail}"
    return NOT_LOCATED
