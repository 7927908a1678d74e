"""Records the tensors that a run computes, and the tensors that each is computed from.

A run is recorded through `sys.settrace`, so the ops have no tracing hook and no overhead.
"""

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from tensorops.testing.calls import Call
from tensorops.testing.interception import replace_ops, set_tracer
from tensorops.testing.locations import (
    NATIVE_CODE,
    OP_MODULES,
    Location,
    Locator,
    Statement,
    get_module_name,
    get_op_name,
    get_statement,
)
from tensorops.testing.snapshots import Snapshot, find_tensors, try_snapshot


@dataclass(eq=False)
class Value:
    """One state of a tensor."""

    tensor: Any
    """The reference that keeps its `id` unique."""
    snapshot: Snapshot | None
    step_index: int
    """The step that computed it."""
    sources: list["Value"]


@dataclass
class Step:
    """The tensors at a location, by variable name and path."""

    location: Location
    values: dict[str, Value]


@dataclass
class Trace:
    """The steps of a run."""

    name: str
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    """The result, or the operands of the step that raised."""
    mutation: Location | None = None
    """The first step that changed the watched argument."""


@dataclass
class _Scope:
    """A running op or function of the user."""

    is_op: bool
    operands: list[Value]
    """What the op, or the current statement, has read."""


class _Recorder:
    """Records each op's arguments and result, and the variables of each executed statement."""

    def __init__(self, trace: Trace, locator: Locator, watched: Any) -> None:
        self._trace, self._locator = trace, locator
        self._watched, self._initial = watched, None if watched is None else try_snapshot(watched)
        self._values: dict[int, Value] = {}
        self._scopes = [_Scope(False, [])]
        self._error: BaseException | None = None

    def record_step(
        self, location: Location, variables: dict[str, Any], sources: list[Value]
    ) -> list[Value]:
        """Record the tensors in `variables`. A new or modified one is computed from `sources`."""
        values, index = {}, len(self._trace.steps)
        for name, variable in variables.items():
            with suppress(RecursionError):  # a container that contains itself
                for path, x in find_tensors(variable, name).items():
                    value = self._values.get(id(x))
                    # Reading each parameter of a model again at each statement would be slow.
                    if value is None or x is variable:
                        current = try_snapshot(x)
                        if value is None or _is_modified(value.snapshot, current):
                            value = self._values[id(x)] = Value(x, current, index, list(sources))
                    values[path] = value
        self._trace.steps.append(Step(location, values))
        if self._initial and _is_modified(self._initial, try_snapshot(self._watched)):
            self._trace.mutation, self._initial = location, None
        return list(values.values())

    def record_arguments(self, call: Call) -> None:
        """Record the arguments of the tested function."""
        location = Location("the arguments", ())
        self._scopes[0].operands += self.record_step(location, call.find_tensors(), [])

    def record_result(self, result: Any) -> None:
        """Record the result of the tested function."""
        location, operands = Location(NATIVE_CODE, ()), self._scopes[0].operands
        self._trace.outputs = self.record_step(location, {"result": result}, operands)

    def _record_error(self, error: BaseException) -> None:
        if error is not self._error:  # it is raised again in each outer frame
            self._error, self._trace.outputs = error, list(self._scopes[-1].operands)

    def on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        """Return the tracer for a new frame, if it is the user's or an outermost op."""
        if self._locator.is_user_frame(frame):
            return self._make_function_tracer(frame)
        if not self._scopes[-1].is_op and get_module_name(frame).startswith(OP_MODULES):
            return self._make_op_tracer(frame)
        return None

    def _record_parameters(self, frame: FrameType, name: str) -> list[Value]:
        description = f"native code, which gave {name} different arguments"
        location = self._locator.locate_call(frame.f_back, description)
        parameters = inspect.getargvalues(frame)
        names = [*parameters.args, parameters.varargs, parameters.keywords]
        variables = {name: frame.f_locals.get(name) for name in names if name}
        return self.record_step(location, variables, self._scopes[-1].operands)

    def _make_op_tracer(self, frame: FrameType) -> Any:
        name, caller = get_op_name(frame), self._scopes[-1]
        # `asarray` takes any backend's tensors, and an unnamed frame is dispatch or a transform.
        has_parameters = name is not None and name != "ops.asarray"
        operands = self._record_parameters(frame, str(name)) if has_parameters else caller.operands
        scope = _Scope(True, list(operands))
        self._scopes.append(scope)
        frame.f_trace_lines = False

        def trace_op(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "exception":
                self._record_error(arg[1])
            elif event == "return":
                self._scopes.pop()
                if name is None:
                    caller.operands = scope.operands
                else:
                    location = self._locator.locate_call(frame.f_back, name)
                    caller.operands += self.record_step(location, {"result": arg}, scope.operands)
            return trace_op

        return trace_op

    def _make_function_tracer(self, frame: FrameType) -> Any:
        caller, scope = self._scopes[-1], _Scope(False, [])
        self._record_parameters(frame, frame.f_code.co_name)
        self._scopes.append(scope)
        current: Statement | None = None

        def record_variables(
            frame: FrameType, description: str, line: int, names: list[str], **others: Any
        ) -> list[Value]:
            location = self._locator.locate_statement(frame, line, description)
            variables = {name: frame.f_locals.get(name) for name in names}
            return self.record_step(location, variables | others, scope.operands)

        def trace_function(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal current
            if event == "exception":
                self._record_error(arg[1])
            elif event == "return":
                line, _, names = current or get_statement(frame)
                caller.operands += record_variables(frame, NATIVE_CODE, line, names, result=arg)
                self._scopes.pop()
            elif (statement := get_statement(frame)) != current:
                if current is not None:
                    record_variables(frame, NATIVE_CODE, current.line, current.names)
                current, scope.operands = statement, []
                scope.operands = record_variables(
                    frame, "a variable that other code set", current.line, current.loaded_names
                )
            return trace_function

        return trace_function


def _is_modified(before: Snapshot | None, after: Snapshot | None) -> bool:
    return before is not None and after is not None and not before.is_identical(after)


def trace_call(name: str, call: Call, watched_path: str = "") -> Trace:
    """Return the trace of a call, with `ops.jit` switched off so that its tensors have values."""
    trace, call = Trace(name), call.copy()
    recorder = _Recorder(trace, Locator(call.fn), call.find_tensors().get(watched_path))
    recorder.record_arguments(call)
    with suppress(Exception):  # the first run has reported it
        with replace_ops(call.ops, {}), set_tracer(recorder.on_call):
            result = call.evaluate()
        recorder.record_result(result)
    return trace
