"""The registration and checking of scripts, and the conditions under which they run."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar

from tensorops.errors import UnsupportedError
from tensorops.testing.closeness import find_tree_difference

from ...backend import Backend
from ...rules import ConformanceError
from ...source import get_source
from ..outcomes import describe_error, get_error_class
from . import inputs

Condition = Callable[[Backend], bool]


@dataclass(frozen=True)
class ExpectedError:
    """The program must raise `error`, with each of `fragments` in its message."""

    error: str
    fragments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Script:
    """A program that must assign `expected` to `result`."""

    op: str
    rule: str
    lines: tuple[str, ...]
    expected: Any
    runs_on: Condition

    def check(self, backend: Backend) -> None:
        """Raise `ConformanceError` unless the program gives `expected`, floats to within 1e-4."""
        program = self.lines
        outcome, expected = backend.run(program), self.expected
        error, unsupported = outcome.error, backend.ops.kernels.unsupported_ops
        calls_unsupported_op = any(f".{op}(" in str(program) for op in unsupported)
        if isinstance(error, UnsupportedError) and calls_unsupported_op:
            return
        if isinstance(expected, ExpectedError):
            matches = all(fragment in str(error) for fragment in expected.fragments)
            if not (isinstance(error, get_error_class(expected.error)) and matches):
                got = describe_error(error) if error else outcome.result
                description = " with ".join([expected.error, *map(repr, expected.fragments)])
                detail = f"     got {got}\nexpected {description}"
                raise ConformanceError(self.rule, detail, program)
        elif error is not None:
            detail = f"A valid call raised {describe_error(error)}"
            raise ConformanceError(self.rule, detail, program) from error
        elif found := find_tree_difference(outcome.result, expected, 1e-4, 0):
            detail = f"{found}\n     got {outcome.result}\nexpected {expected}"
            raise ConformanceError(self.rule, detail, program)


Program = TypeVar("Program", bound=Callable[..., Any])

_HELPERS = [function for _, function in inspect.getmembers(inputs, inspect.isfunction)]

SCRIPTS: dict[str, list[Script]] = defaultdict(list)


def register_script(
    op: str, rule: str, expected: Any, when: Condition = lambda backend: True, **arguments: Any
) -> Callable[[Program], Program]:
    """Register a function as a case of `op`: `function(ops, device, **arguments)` is `expected`.

    It may call the functions of `inputs`, and `arguments` must be literals.
    """

    def register(function: Program) -> Program:
        source = get_source(function)
        helpers = [get_source(each) for each in _HELPERS if f"{each.__name__}(" in source]
        keywords = "".join(f", {name}={value!r}" for name, value in arguments.items())
        lines = (*helpers, source, f"result = {function.__name__}(ops, device{keywords})")
        SCRIPTS[op].append(Script(op, rule, lines, expected, when))
        return function

    return register


def require_module(name: str) -> Condition:
    """Return the condition that the module `name` is installed."""
    return lambda backend: find_spec(name) is not None


def require_dtype(name: str) -> Condition:
    """Return the condition that the backend computes with the dtype `name`."""
    return lambda backend: name in backend.dtypes


def has_compiler(backend: Backend) -> bool:
    """Return whether `jit` compiles."""
    return backend.compiles


def is_32_bit(backend: Backend) -> bool:
    """Return whether the index dtype is int32."""
    return backend.index_dtype == "int32"
