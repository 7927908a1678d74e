"""The tested function with its arguments, and its runs on a backend."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.errors import UnsupportedError
from tensorops.masked import MaskedTensor
from tensorops.registry import available_backends
from tensorops.testing.locations import call_user_function
from tensorops.testing.snapshots import (
    HostArray,
    find_tensors,
    is_floating,
    map_tensors,
    snapshot_tree,
)


@dataclass(frozen=True)
class Call:
    """A function and its arguments, which are tensors of `ops`."""

    caller: str
    """The public function that error messages name."""
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    ops: Any = None

    def copy_to(self, backend: str) -> "Call":
        """Return this call with copies of its tensors on `backend`."""
        ops, inputs = get_ops(backend), (self.args, self.kwargs)
        args, kwargs = map_tensors(lambda x: ops.asarray(x, copy=True), inputs, self.caller)
        return replace(self, args=args, kwargs=kwargs, ops=ops)

    def copy(self) -> "Call":
        """Return this call with copies of its tensors."""
        return self.copy_to(self.ops.name)

    def evaluate(self) -> Any:
        """Return the result of the function."""
        return call_user_function(self.fn, self.args, self.kwargs)

    def find_tensors(self) -> dict[str, Any]:
        """Return the tensors in the arguments, by path."""
        return find_tensors(self.args, "args") | find_tensors(self.kwargs, "kwargs")

    def find_floats(self) -> dict[str, Any]:
        """Return the floating tensors in the arguments, by path, without the buffers of modules."""
        inputs = (self.args, self.kwargs)
        leaves, structure = tree.flatten(inputs)
        pairs = zip(leaves, tree.mark_buffers(inputs), strict=True)
        args, kwargs = tree.unflatten(structure, [None if flag else x for x, flag in pairs])
        tensors = replace(self, args=args, kwargs=kwargs).find_tensors()
        return {path: x for path, x in tensors.items() if is_floating(x)}

    def replace_floats(self, tensors: Sequence[Any]) -> "Call":
        """Return this call with `tensors` in place of those of `find_floats`."""
        remaining, inputs = iter(tensors), (self.args, self.kwargs)
        flags = iter(tree.mark_buffers(inputs))
        args, kwargs = tree.map(
            lambda x: x if next(flags) or not is_floating(x) else next(remaining), inputs
        )
        return replace(self, args=args, kwargs=kwargs)

    def cast_floats(self, dtype: str) -> "Call":
        """Return this call with each floating tensor in `dtype`, also the buffers of modules."""
        args, kwargs = tree.map(
            lambda x: self.ops.astype(x, dtype) if is_floating(x) else x, (self.args, self.kwargs)
        )
        return replace(self, args=args, kwargs=kwargs)

    def list_outputs(self, result: Any) -> list[Any]:
        """Return the floating tensors in `result`, with 0 at masked-out elements."""
        outputs = [MaskedTensor(y).filled(0) for y in tree.leaves(result) if is_floating(y)]
        if not outputs:
            raise ValueError(f"{self.caller}: a gradient requires a floating argument and result")
        return outputs

    def make_weights(self, outputs: Sequence[Any]) -> list[Any]:
        """Return the loss weights, on the devices of `outputs`."""
        weights = draw_weights([tuple(y.shape) for y in outputs])
        return [
            self.ops.asarray(weight, device=self.ops.device_of(y))
            for y, weight in zip(outputs, weights, strict=True)
        ]

    def compute_loss(self, result: Any, weights: Sequence[Any] | None = None) -> Any:
        """Return the weighted sum of the floating tensors in `result`."""
        outputs = self.list_outputs(result)
        pairs = zip(outputs, weights or self.make_weights(outputs), strict=True)
        return sum([self.ops.sum(self.ops.multiply(y, weight)) for y, weight in pairs])

    def compute_gradients(self) -> dict[str, Any]:
        """Return the gradient of the loss with respect to each floating argument, by path."""
        floats = self.find_floats()
        if not floats:
            raise ValueError(f"{self.caller}: a gradient requires a floating argument and result")
        gradients = self.ops.grad(
            lambda variables: self.compute_loss(self.replace_floats(variables).evaluate())
        )(list(floats.values()))
        return dict(zip(floats, gradients, strict=True))


def make_call(
    caller: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any] | None
) -> Call:
    """Validate the arguments of a public function, and return the call that they describe."""
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"{caller}: kwargs must be a mapping, got {type(kwargs).__name__}")
    return Call(caller, fn, args, dict(kwargs or {}))


def draw_weights(shapes: Sequence[tuple[int, ...]]) -> list[HostArray]:
    """Return the loss weights: 1 for a single scalar, and else of magnitude 0.5 to 1.5.

    They are unequal, since the plain sum of a softmax or a layer norm is constant.
    """
    if list(shapes) == [()]:
        return [np.ones((), "float32")]
    generator = np.random.default_rng(0)
    return [
        np.asarray(generator.uniform(0.5, 1.5, shape) * generator.choice([-1, 1], shape), "float32")
        for shape in shapes
    ]


@dataclass
class Run:
    """The outcome of a call."""

    name: str
    call: Call
    arguments: dict[str, Any]
    """The copies of the tensors that the function got, and may have mutated."""
    result: Any = None
    captured: Any = None
    """The result, with snapshots."""
    error: Exception | None = None


def run_call(name: str, call: Call, action: Callable[[Call], Any] = Call.evaluate) -> Run:
    """Return the outcome of `action` on a copy of `call`."""
    copy = call.copy()
    run = Run(name, call, copy.find_tensors())
    try:
        run.result = action(copy)
        run.captured = snapshot_tree(run.result, call.caller)  # where a lazy backend raises
    except Exception as error:
        run.error = error
    return run


def list_backends(caller: str, backends: Sequence[str] | None) -> list[str]:
    """Validate the argument `backends`, and return the names that it selects."""
    names = list(available_backends() if backends is None else backends)
    if isinstance(backends, str) or not names:
        raise ValueError(f"{caller}: backends must be a list of names, not {backends!r}")
    return names


def drop_unsupported_runs(runs: Sequence[Run]) -> list[Run]:
    """Drop, with a warning, each run that failed on an op that its backend declares unsupported."""
    kept = []
    for run in runs:
        op, declared = str(run.error).partition(":")[0], run.call.ops.kernels.unsupported_ops
        if isinstance(run.error, UnsupportedError) and op in declared:
            warn_user(f"{run.call.caller}: {run.name} is skipped; {run.error}")
        else:
            kept.append(run)
    return kept or list(runs)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning at the line that called this package."""
    warnings.warn(message, category, skip_file_prefixes=(__file__.removesuffix("calls.py"),))
