"""Temporary hooks on ops and on Python frames. Only a rerun after a failure installs them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorops.ops import OP_NAMES

Hook = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Takes an op's name, the op, `args` and `kwargs`, and returns the result of the call."""

_TRANSFORMS = ("grad", "value_and_grad", "vmap")


@contextmanager
def replace_ops(ops: Any, replacements: dict[str, Any]) -> Iterator[None]:
    """Return a context in which `ops` has other methods, and `ops.jit` compiles nothing."""
    replacements = {**replacements, "jit": lambda function: function}
    previous = {name: vars(ops)[name] for name in replacements if name in vars(ops)}
    for name, replacement in replacements.items():
        setattr(ops, name, replacement)
    try:
        yield
    finally:
        for name in replacements:
            delattr(ops, name)
        vars(ops).update(previous)


@contextmanager
def set_tracer(tracer: Callable[..., Any]) -> Iterator[None]:
    """Return a context in which `tracer` is the `sys.settrace` function."""
    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        yield
    finally:
        sys.settrace(previous)


class Interceptor:
    """Passes each outermost op call to a hook. `torch.compile` can trace it."""

    def __init__(self, ops: Any, hook: Hook) -> None:
        self.is_inside_op, self._hook = False, hook
        self.wrappers = {name: self._wrap_op(name, getattr(ops, name)) for name in OP_NAMES}

    def _wrap_op(self, name: str, op: Callable[..., Any]) -> Callable[..., Any]:
        if name in _TRANSFORMS:  # the call of the transformed function counts as the op
            return lambda *args, **kwargs: self._wrap_function(name, op(*args, **kwargs))
        return self._wrap_function(name, op)

    def _wrap_function(self, name: str, op: Callable[..., Any]) -> Callable[..., Any]:
        def call_hook(*args: Any, **kwargs: Any) -> Any:
            if self.is_inside_op:
                return op(*args, **kwargs)
            self.is_inside_op = True
            try:
                return self._hook(name, op, args, kwargs)
            finally:
                self.is_inside_op = False

        return call_hook
