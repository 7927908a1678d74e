"""Finds the step at which a backward pass goes wrong.

A probe is a tensor of zeros that is added to an intermediate tensor, whose gradient it then gets
on any backend. The backward pass reaches the last probe first, so the fault lies directly after
the last probe whose gradient is wrong.
"""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import numpy as np

from tensorops import tree
from tensorops.kernels import replace_values, unwrap
from tensorops.testing.calls import Call, Run
from tensorops.testing.interception import Interceptor, replace_ops, set_tracer
from tensorops.testing.locations import (
    NATIVE_CODE,
    Location,
    Locator,
    align_sequences,
    get_statement,
)
from tensorops.testing.snapshots import (
    Compare,
    HostArray,
    Snapshot,
    find_tensors,
    is_floating,
    snapshot,
    walk_tree,
)

Key = tuple[Location, str, int]
"""A probe's location, its label, and the number of earlier probes that have both."""


@dataclass
class Probe:
    """An intermediate tensor, at one of its uses."""

    location: Location
    label: str
    value: Snapshot
    source: Key | None
    """The probe at the previous use of the tensor."""


class _Injector:
    """Probes the operands and result of each op, and the variables that each statement reads."""

    def __init__(self, call: Call, path: str, offsets: Mapping[Key, Any]) -> None:
        self.probes: dict[Key, Probe] = {}
        self._call, self._offsets, self._locator = call, offsets, Locator(call.fn)
        self._interceptor = Interceptor(call.ops, self._call_op)
        self._counts = Counter[tuple[Location, str]]()
        self._sources: dict[int, tuple[Key, Any]] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}
        # Probing each parameter of a model at each statement would exhaust the memory.
        self._skipped = {id(x) for key, x in call.find_floats().items() if key != path}

    def evaluate(self) -> Any:
        """Return the result of the call, with the offsets added."""
        with replace_ops(self._call.ops, self._interceptor.wrappers), set_tracer(self._trace_frame):
            return self._call.evaluate()

    def _needs_probe(self, x: Any) -> bool:
        if id(x) in self._skipped or not is_floating(x):
            return False
        k = self._call.ops._get_kernels(x).plain
        return bool(k.tracks_gradient(unwrap(x)) and k.is_concrete(unwrap(x)))

    def _probe_tree(self, location: Location, name: str, value: Any) -> Any:
        modules = [self._get_original(module) for module in location.modules]
        location, replacements = replace(location, modules=tuple(modules)), {}
        for label, x in find_tensors(value, name).items():
            if id(x) not in replacements and self._needs_probe(x):
                key = (location, label, self._counts[location, label])
                self._counts[location, label] += 1
                source, _ = self._sources.get(id(x), (None, None))
                self.probes[key] = Probe(location, label, snapshot(x), source)
                y = replace_values(x, self._call.ops.add(unwrap(x), self._offsets.get(key, 0)))
                replacements[id(x)], self._sources[id(y)] = y, (key, y)
        if not replacements:
            return value
        probed = tree.map(lambda x: replacements.get(id(x), x), value)
        for (_, copy), (_, node) in zip(walk_tree(probed), walk_tree(value), strict=True):
            if callable(node):
                self._originals[id(copy)] = (self._get_original(node), copy)
        return probed

    def _get_original(self, module: Any) -> Any:
        """Return the module of which `module` is a probed copy, since its parent holds that one."""
        return self._originals.get(id(module), (module,))[0]

    def _call_op(self, name: str, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        location = self._locator.locate_call(sys._getframe(), f"ops.{name}")
        args = [self._probe_tree(location, f"argument {i}", x) for i, x in enumerate(args)]
        kwargs = {key: self._probe_tree(location, key, x) for key, x in kwargs.items()}
        consumer = replace(location, description=f"native code that uses the result of ops.{name}")
        return self._probe_tree(consumer, f"the result of ops.{name}", op(*args, **kwargs))

    def _trace_frame(self, frame: FrameType, event: str, arg: Any) -> Any:
        if self._interceptor.is_inside_op or not self._locator.is_user_frame(frame):
            return None
        current = None

        def trace_function(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal current
            if event == "line" and (statement := get_statement(frame)) != current:
                current, variables = statement, frame.f_locals
                location = self._locator.locate_statement(frame, statement.line, NATIVE_CODE)
                self._interceptor.is_inside_op = True
                for name in dict.fromkeys(statement.loaded_names):
                    # A write to a free variable would outlive the run.
                    if name in variables and name not in frame.f_code.co_freevars:
                        variables[name] = self._probe_tree(location, name, variables[name])
                self._interceptor.is_inside_op = False
            return trace_function

        return trace_function


class ProbedCall:
    """The gradient of a call's loss at each intermediate tensor, and at the argument at `path`."""

    def __init__(self, call: Call, path: str) -> None:
        self._call, self._path = call, path
        self.probes: dict[Key, Probe] = {}
        self.evaluate({})  # lists the probes
        zeros = {key: np.zeros_like(probe.value.values) for key, probe in self.probes.items()}
        self.loss, self.argument_gradient, self.gradients = self.evaluate(zeros)

    def evaluate(
        self, offsets: Mapping[Key, HostArray]
    ) -> tuple[float, Snapshot, dict[Key, Snapshot]]:
        """Return the loss, and the gradients of the argument and the probes, with `offsets`."""
        call, ops = self._call.copy(), self._call.ops
        floats = call.find_floats()

        def compute_loss(variables: list[Any], tensors: list[Any]) -> Any:
            by_key = dict(zip(offsets, tensors, strict=True))
            injector = _Injector(call.replace_floats(variables), self._path, by_key)
            result = injector.evaluate()
            self.probes = self.probes or injector.probes
            return call.compute_loss(result)

        device = ops.device_of(unwrap(floats[self._path]))
        tensors = [
            ops.asarray(offset, dtype=self.probes[key].value.dtype, device=device)
            for key, offset in offsets.items()
        ]
        differentiate = ops.value_and_grad(compute_loss, argnums=(0, 1))
        loss, (arguments, gradients) = differentiate(list(floats.values()), tensors)
        argument = snapshot(arguments[list(floats).index(self._path)])
        return float(loss), argument, dict(zip(offsets, map(snapshot, gradients), strict=True))


def probe_call(call: Call, path: str) -> ProbedCall | None:
    """Return the probed call, or None if it raises. Probes copy tensors, which breaks aliasing."""
    with suppress(Exception):
        return ProbedCall(call, path)
    return None


NOT_LOCATED = "No single op or statement has a backward pass that explains this."


def locate_backward_divergence(run: Run, reference: Run, path: str, compare: Compare) -> str:
    """Describe the first step of the backward pass at which two gradients at `path` diverge."""
    a, b = probe_call(run.call, path), probe_call(reference.call, path)
    if not (a and b and compare(a.argument_gradient, b.argument_gradient)):
        return NOT_LOCATED
    keys, other_keys = list(a.probes), list(b.probes)
    indices = align_sequences([key[:2] for key in keys], [key[:2] for key in other_keys])
    pairs = [(keys[i], other_keys[j]) for i, j in indices]
    for pair in reversed(pairs):
        probe, other = a.probes[pair[0]], b.probes[pair[1]]
        # Where a branch gave a variable other values, its gradient may differ too.
        difference = compare(a.gradients[pair[0]], b.gradients[pair[1]])
        if not difference or compare(probe.value, other.value):
            continue
        branches = []
        for side, (name, probed) in enumerate([(run.name, a), (reference.name, b)]):
            matched = {each[side] for each in pairs}
            branches += [
                f"{name} runs {use.location}"
                for key, use in probed.probes.items()
                if use.source == pair[side]
                and key not in matched
                and use.location.description == NATIVE_CODE
            ]
        header = f"The backward passes first differ at {probe.location}"
        lines = ["The backward passes first differ in a branch.", *branches]
        detail = f"gradient of {probe.label} {difference}"
        return "\n".join([*(lines if branches else [header]), detail])
    return NOT_LOCATED
