"""The Python state that a traced function can read, as a cache key.

`jax.jit` identifies functions and static arguments by hash, so after an attribute or a captured
variable has changed it would run the program that was traced with the old value.
"""

import functools
import gc
import hashlib
import logging
import sys
import sysconfig
import weakref
from collections.abc import Collection, Hashable
from contextlib import suppress
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from tensorops import tree
from tensorops.kernels import MaskedTensorBase

_LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
_IDENTITY_TYPES = (jax.Array, MaskedTensorBase, logging.Logger, FrameType)
_REFLECTION_NAMES = frozenset(["getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"])
_CONSTRUCTOR_NAMES = ("__init__", "__post_init__")


class _Identity:
    """Compares by identity, and keeps `value` alive so that its id is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


@functools.cache
def _is_library(module_name: str | None) -> bool:
    """Return whether a module is installed code, whose globals and classes count as constant."""
    name = module_name or ""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_own = name.partition(".")[0] == "tensorops" or name.startswith("tensorops_")
    return is_own or name in sys.builtin_module_names or file.startswith(_LIBRARY_DIRECTORIES)


@functools.lru_cache(maxsize=4096)
def _list_names(code: CodeType) -> tuple[str, ...]:
    """Return the global and attribute names in `code` and in the functions that it defines."""
    inner = [item for item in code.co_consts if isinstance(item, CodeType)]
    return (*code.co_names, *[name for item in inner for name in _list_names(item)])


def list_user_code(structure: tree.Structure) -> list[Any]:
    """Return the classes of a tree's nodes and its static functions, except installed ones."""
    found: dict[int, Any] = {}
    pending: list[Any] = [structure]
    while pending:
        item = pending.pop()
        if type(item) is tuple:
            pending += item
        elif isinstance(item, functools.partial) or (
            callable(item) and not _is_library(getattr(item, "__module__", "builtins"))
        ):
            found[id(item)] = item
    return list(found.values())


def compute_fingerprint(value: Any, names: set[str], *, all_attributes: bool) -> Hashable:
    """Return a key that changes whenever the state that is reachable from `value` changes.

    `names` collects the identifiers in the reachable code, and is kept between calls. Unless
    `all_attributes` is true, an attribute counts only if it is among them, so that a step counter
    beside the weights causes no recompilation.
    """
    while True:
        name_count = len(names)
        fingerprint = _describe_state(value, names, all_attributes)
        if len(names) == name_count:
            return fingerprint


def _describe_state(root: Any, names: set[str], all_attributes: bool) -> Hashable:
    entries: list[Any] = []
    visited: dict[int, tuple[int, Any]] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind in tree.SCALAR_TYPES:  # `repr` distinguishes 0.0 from -0.0, and equates NaNs
            entries.append((kind, repr(value) if kind is float or kind is complex else value))
        elif id(value) in visited:
            entries.append(visited[id(value)][0])
        else:
            visited[id(value)] = len(entries), value
            entry, contents = _inspect_object(value, names, all_attributes)
            entries.append((entry, len(contents)))
            pending += contents
    return tuple(entries)


def _inspect_object(value: Any, names: set[str], all_attributes: bool) -> tuple[Any, list[Any]]:
    """Return the key of `value` itself, and the objects that it refers to.

    The key has only the id of a user's class or function, since it must not keep them alive.
    """
    kind = type(value)
    if isinstance(value, np.ndarray):
        return (value.dtype, value.shape, hashlib.sha1(value.tobytes()).digest()), []
    if isinstance(value, _IDENTITY_TYPES):
        return _Identity(value), []
    if kind is list or kind is tuple or kind is dict:
        items = [*value, *value.values()] if kind is dict else list(value)
        if set(map(type, items)) <= {int, str}:  # such as a vocabulary, which is compared at once
            return (kind, tuple(items)), []
        return kind, items
    if isinstance(value, weakref.ref):
        return kind, [value()]
    if kind is FunctionType and not _is_library(value.__globals__.get("__name__")):
        own_names = _list_names(value.__code__)
        # A constructor names every attribute, whether or not the traced code reads it.
        if value.__name__ not in _CONSTRUCTOR_NAMES:
            names.update(own_names)
        used = [value.__globals__[name] for name in own_names if name in value.__globals__]
        used += _select_attributes(vars(value), names, False)
        return value.__code__, [*used, value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, (type, ModuleType)):
        is_class = isinstance(value, type)
        if _is_library(value.__module__ if is_class else value.__name__):
            return _Identity(value), []
        bases = value.__bases__ if is_class else ()
        return id(value), [*_select_attributes(vars(value), names, is_class), *bases]
    is_library = _is_library(kind.__module__)
    if is_library and callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        return id(value), [value.__wrapped__]  # the wrapper's own caches are not state
    if kind is FunctionType:
        return value.__code__, [value.__closure__]
    if kind is CellType:
        return kind, gc.get_referents(value)
    if isinstance(value, tree.Leaf) or (is_library and _is_immutable(value)):
        return (kind, value), []
    is_plain = all([base is object or not _is_library(base.__module__) for base in kind.__mro__])
    if is_plain and not (all_attributes or hasattr(kind, "__slots__") or names & _REFLECTION_NAMES):
        return id(value), [kind, *_select_attributes(vars(value), names, False)]
    with suppress(TypeError):
        vars(value)  # creates the instance's dict, so that the referents keep one form
    contents = gc.get_referents(value)
    is_opaque = is_library and all([item is kind for item in contents])
    return _Identity(value) if is_opaque else id(kind), contents


def _is_immutable(value: Any) -> bool:
    """Return whether `value` is hashed by value, like a dtype or a mesh, and is no container."""
    kind: Any = type(value)
    is_hashed_by_value = kind.__hash__ is not None and kind.__hash__ is not object.__hash__
    is_container = isinstance(value, Collection) or tree.split_node(value) is not None
    return is_hashed_by_value and not is_container and not hasattr(kind, "__self__")


def _select_attributes(namespace: Any, names: set[str], is_class: bool) -> list[Any]:
    """Return the keys and values of `namespace` that code can reach, by name or by an operator."""
    selected = []
    for name, value in list(namespace.items()):
        is_operator = is_class and name.startswith("__") and isinstance(value, FunctionType)
        is_reflected = not (name.startswith("__") or names.isdisjoint(_REFLECTION_NAMES))
        if name in names or is_operator or is_reflected:
            selected += [name, value]
    return selected
