"""Where in the user's code something runs, and which steps of two runs correspond."""

import dis
import inspect
import linecache
import sysconfig
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tensorops.ops import OP_NAMES
from tensorops.testing.snapshots import walk_tree

NATIVE_CODE = "an operator or native call"
OP_MODULES = ("tensorops.ops.", "tensorops.masked.", "tensorops.autodiff.")
_LIBRARIES = (*(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")), "<frozen")
_EXPRESSION_OPCODES = ("CALL", "BINARY_", "BUILD_", "COMPARE_", "RETURN_VALUE")
_PRINTED_FRAME_COUNT = 3


class Position(NamedTuple):
    """A statement or, with `span`, an expression."""

    file: str
    line: int
    span: Hashable = None


@dataclass(frozen=True)
class Location:
    """An op or statement. Two runs have equal locations where they execute the same code."""

    description: str
    stack: tuple[Position, ...]
    """The user's frames, outermost first."""
    modules: tuple[Any, ...] = field(default=(), compare=False)
    """The callable object of each running method, outermost first."""

    @property
    def lines(self) -> list[tuple[str, int]]:
        """The file and line of each frame."""
        return [(position.file, position.line) for position in self.stack]

    def __str__(self) -> str:
        modules = list({id(module): module for module in self.modules}.values())
        names = map(_name_module, modules, (None, *modules))
        parts = [self.description + (f" in {' > '.join(names)}" if self.modules else "")]
        for file, line in self.lines[-_PRINTED_FRAME_COUNT:]:
            source = linecache.getline(file, line).strip()
            parts.append(f'  File "{file}", line {line}\n    {source}'.rstrip())
        return "\n".join(parts)


def _name_module(module: Any, parent: Any) -> str:
    """Return the class of `module`, and its path in `parent`, which distinguishes equal layers."""
    paths = (path for path, node in walk_tree(parent) if node is module)
    path = next(paths, "").removeprefix(".")
    return type(module).__name__ + (f" ({path})" if path else "")


def call_user_function(fn: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """Return `fn(*args, **kwargs)`. A location holds only the frames below this one."""
    return fn(*args, **kwargs)


def get_module_name(frame: FrameType) -> str:
    """Return the name of the Python module whose code `frame` runs."""
    return frame.f_globals.get("__name__") or ""


class Locator:
    """Distinguishes the frames of the user's code from those of libraries."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        while isinstance(fn, partial):
            fn = fn.func
        function = fn if inspect.isroutine(fn) else type(fn).__call__
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._user_file = code and code.co_filename  # which may be in an installed package

    def is_user_frame(self, frame: FrameType) -> bool:
        """Return whether `frame` runs the file of the tested function, or no library."""
        file, module = frame.f_code.co_filename, get_module_name(frame)
        if file == "<string>":  # generated code, such as a dataclass's, belongs to its module
            file = frame.f_globals.get("__file__") or file
        if module.startswith(("tensorops.", "tensorops_", "namedtuple_")):
            return False
        return file == self._user_file or not file.startswith(_LIBRARIES)

    def locate_call(self, frame: FrameType | None, description: str) -> Location:
        """Return the location of the expression that `frame` is evaluating."""
        frames = []
        while frame is not None and frame.f_code is not call_user_function.__code__:
            frames.append((frame, frame.f_lineno))
            frame = frame.f_back
        return self._build_location(reversed(frames), description)

    def locate_statement(self, frame: FrameType, line: int, description: str) -> Location:
        """Return the location of the statement that starts at `line` of the user's `frame`."""
        call = self.locate_call(frame, description)
        position = Position(frame.f_code.co_filename, line)
        return Location(description, (*call.stack[:-1], position), call.modules)

    def locate_error(self, error: BaseException) -> Location:
        """Return the location at which `error` was raised."""
        frames = list(traceback.walk_tb(error.__traceback__))
        last = max((i for i, (x, _) in enumerate(frames) if self.is_user_frame(x)), default=0)
        names = (name for frame, _ in frames[last:] if (name := get_op_name(frame)))
        return self._build_location(frames, next(names, NATIVE_CODE))

    def _build_location(
        self, frames: Iterable[tuple[FrameType, int]], description: str
    ) -> Location:
        stack: list[Position] = []
        modules: list[Any] = []
        for frame, line in frames:
            code, is_user_frame = frame.f_code, self.is_user_frame(frame)
            if is_user_frame:
                span = _list_spans(code)[frame.f_lasti // 2]
                stack.append(Position(code.co_filename, line, span))
            is_candidate = is_user_frame or get_module_name(frame).startswith("tensorops.")
            if is_candidate and code.co_varnames[:1] == ("self",):
                owner = frame.f_locals.get("self")
                modules += [owner] if callable(owner) else []
        return Location(description, tuple(stack), tuple(modules))


def get_op_name(frame: FrameType) -> str | None:
    """Return the name of the op, or of the method of a masked tensor, that `frame` runs."""
    name, module = frame.f_code.co_name, get_module_name(frame)
    if module.startswith("tensorops.ops.") and name in OP_NAMES:
        return f"ops.{name}"
    is_public = module == "tensorops.masked.operators" or not name.startswith(("_", "<"))
    return f"MaskedTensor.{name}" if module.startswith("tensorops.masked.") and is_public else None


@lru_cache(1024)
def _list_spans(code: CodeType) -> list[Hashable]:
    return list(code.co_positions())


class Statement(NamedTuple):
    """The first line of a statement, and the variables in it."""

    line: int
    loaded_names: list[str]
    names: list[str]


def get_statement(frame: FrameType) -> Statement:
    """Return the statement that `frame` is executing, which may span several lines."""
    return _index_statements(frame.f_code).get(frame.f_lineno, Statement(frame.f_lineno, [], []))


@lru_cache(1024)
def _index_statements(code: CodeType) -> dict[int, Statement]:
    """Return the statement of each line, from the bytecode, since there may be no source."""
    instructions = [
        (x, x.positions.lineno, x.positions.end_lineno or 0)
        for x in dis.get_instructions(code)
        if x.positions and x.positions.lineno
    ]
    continuation_lines = {
        line
        for x, first, last in instructions
        if x.opname.startswith(_EXPRESSION_OPCODES)
        for line in range(first + 1, last + 1)
    }
    statements: dict[int, Statement] = {}
    for x, line, _ in instructions:
        first = line
        while first in continuation_lines:
            first -= 1
        statement = statements[line] = statements.setdefault(first, Statement(first, [], []))
        if "_FAST" in x.opname or "_DEREF" in x.opname:
            names = x.argval if isinstance(x.argval, tuple) else (x.argval,)
            statement.names.extend(names)
            statement.loaded_names.extend(names if "LOAD" in x.opname else ())
    return statements


def align_sequences(keys: Sequence[Hashable], others: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return ascending pairs of indices with equal keys. After a mismatch the nearest pair follows.

    `difflib` would take quadratic time on the repeated keys of a loop.
    """
    pairs, start, other_start = [], 0, 0
    while True:
        seen: dict[Hashable, int] = {}
        other_seen: dict[Hashable, int] = {}
        for offset in range(max(len(keys) - start, len(others) - other_start)):
            i, j = start + offset, other_start + offset
            if j < len(others):
                other_seen.setdefault(others[j], j)
            if i < len(keys):
                seen.setdefault(keys[i], i)
                if keys[i] in other_seen:
                    pairs.append((i, other_seen[keys[i]]))
                    break
            if j < len(others) and others[j] in seen:
                pairs.append((seen[others[j]], j))
                break
        else:
            return pairs
        start, other_start = pairs[-1][0] + 1, pairs[-1][1] + 1
