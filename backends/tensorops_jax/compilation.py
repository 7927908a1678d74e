"""`ops.jit`: `jax.jit` for trees, with constants that may change between calls."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax

from tensorops import tree
from tensorops.kernels import Array
from tensorops.kernels.function_cache import FunctionCache
from tensorops_jax import packing
from tensorops_jax.fingerprint import compute_fingerprint, list_user_code

_MAX_PROGRAM_COUNT = 8
"""The number of states of its captured variables for which a function's programs are cached."""


@dataclass(unsafe_hash=True)
class _Call:
    """The static argument of a program."""

    layout: packing.Layout
    constants_fingerprint: Hashable
    function: Any = field(compare=False)
    """None after the call, since JAX's cache keeps this object."""
    is_traced: bool = field(default=False, compare=False)


@dataclass
class _Programs:
    """The programs of one function by its fingerprint, the least recently used first."""

    by_fingerprint: dict[Hashable, Any] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    code_by_structure: dict[tree.Structure, list[Any]] = field(default_factory=dict)
    """The code that the arguments hold, such as a module's class, whose state counts too."""


_PROGRAMS = FunctionCache[_Programs]()


def _check_constants(layout: packing.Layout) -> None:
    for constant in layout.constants:
        tree.check_holds_no_tensor("jit", constant, lambda x: isinstance(x, jax.Array))


def _create_program(name: str) -> Any:
    def trace(call: _Call, arrays: list[Array]) -> Any:
        call.is_traced = True
        _check_constants(call.layout)
        args, kwargs = call.layout.unflatten(arrays)
        layout, results = packing.split(call.function(*args, **kwargs))
        _check_constants(layout)
        return layout, results

    trace.__name__ = name
    return jax.jit(trace, static_argnums=0)


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` compiled. Every call of this for one function shares its programs."""
    cached = _PROGRAMS.get_value(function, _Programs)
    programs, names = cached.by_fingerprint, cached.names

    @functools.wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        layout, arrays = packing.split((args, kwargs))
        code = cached.code_by_structure.get(layout.structure)
        if code is None:
            code = cached.code_by_structure[layout.structure] = list_user_code(layout.structure)
        reachable = [function, *code] if code else function
        key = compute_fingerprint(reachable, names, all_attributes=False)
        objects = [x for x in layout.constants if type(x) not in tree.SCALAR_TYPES]
        state = compute_fingerprint(objects, names, all_attributes=True) if objects else None
        call = _Call(layout, state, function)
        program = programs.get(key) or _create_program(getattr(function, "__name__", "function"))
        try:
            layout, arrays = program(call, arrays)
        finally:
            call.function = None
        programs.pop(key, None)
        if call.is_traced:  # a side effect of tracing, such as a log, must not cause another trace
            key = compute_fingerprint(reachable, names, all_attributes=False)
        programs[key] = program
        if len(programs) > _MAX_PROGRAM_COUNT:
            programs.pop(next(iter(programs)), None)
        return layout.unflatten(arrays)

    return run
