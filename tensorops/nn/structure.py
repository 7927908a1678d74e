"""A module as a tree: its tensors are the leaves, and every other attribute is static.

A framework may put any object in place of a leaf, and a transform loses the identity of tensors. So
a module records which of its paths hold such placeholders, and which are tied.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError

Path = tuple[Any, ...]
"""The attribute names, dict keys and indices that lead from a module to a value."""
Layout = Any
"""The index of a child, or `(build, context, layouts)` as in `tree.Node`."""

_INTERNAL_NAMES = ("_ties", "_placeholders", "_delegate", "_is_initializing")


class Entry(NamedTuple):
    """One path to a child. Tied paths share `child_index`."""

    path: Path
    child_index: int
    is_declared_buffer: bool


class Parts(NamedTuple):
    """A flattened module."""

    children: list[Any]
    layout: Layout
    entries: list[Entry]


class ModuleBase(tree.PyTreeNode):
    """The part of `Module` that makes it a tree."""

    _buffer_names: ClassVar[tuple[str, ...]] = ()
    _ties: tuple[tuple[Path, Path], ...] = ()
    """Each path to a tensor that an earlier path holds too, with that path."""
    _placeholders: tuple[Path, ...] = ()
    """The paths of the children that are neither tensors nor modules."""

    def _flatten_parts(self) -> Parts:
        # Tied tensors may belong to different submodules, which then cannot be separate nodes.
        return flatten_module(self, deep=bool(self._ties))

    def _flatten_node(self) -> tuple[list[Any], Hashable]:
        children, layout, entries = self._flatten_parts()
        return children, (layout, tuple(list_child_paths(entries)))

    @classmethod
    def _unflatten_node(cls, context: Any, children: Iterable[Any]) -> Self:
        (layout, paths), children = context, list(children)
        module: Self = unflatten_module(layout, children)
        pairs = zip(paths, children, strict=True)
        placeholders = [
            path for path, x in pairs if not (isinstance(x, ModuleBase) or is_tensor(x))
        ]
        if placeholders:
            object.__setattr__(module, "_placeholders", tuple(placeholders))
        return module

    def _name_children(self, context: Any) -> list[str]:
        return [format_path(path) for path in context[1]]

    def _mark_buffers(self) -> list[bool]:
        children, _, entries = self._flatten_parts()
        flags = [is_tensor(x) and _is_integral(x) for x in children]
        for entry in entries:
            flags[entry.child_index] |= entry.is_declared_buffer
        return flags


def is_tensor(value: Any) -> bool:
    """Return whether `value` is a plain or masked tensor, and not a NumPy scalar."""
    return hasattr(type(value), "__dlpack__") or hasattr(type(value), "__array_function__")


def _is_integral(x: Any) -> bool:
    return get_ops(x).isdtype(x.dtype, ("bool", "integral"))


def format_path(path: Path) -> str:
    """Return `path` as a key of a state dict."""
    return ".".join([str(key) for key in path])


def list_child_paths(entries: Sequence[Entry]) -> list[Path]:
    """Return the first path of each child."""
    paths: list[Path] = []
    for entry in entries:
        if entry.child_index == len(paths):
            paths.append(entry.path)
    return paths


def get_attributes(module: ModuleBase) -> dict[str, Any]:
    """Return the attributes that define `module`. A cached property is computed again."""
    return {
        name: value
        for name, value in module.__dict__.items()
        if not (name in _INTERNAL_NAMES or name.startswith("__"))
        and not isinstance(getattr(type(module), name, None), cached_property)
    }


def flatten_module(module: ModuleBase, *, deep: bool) -> Parts:
    """Split `module` into its tensors and submodules; with `deep`, into all of its tensors."""
    children: list[Any] = []
    entries: list[Entry] = []
    placeholders: list[Path] = []
    sources: dict[Path, Path] = {}
    index_by_path: dict[Path, int] = {}

    def visit(value: Any, path: Path, is_buffer: bool) -> Layout:
        if type(value) in tree.SCALAR_TYPES and not placeholders:
            return _build_static, (type(value), value), ()
        is_module = isinstance(value, ModuleBase)
        is_child = (bool(path) and not deep) if is_module else is_tensor(value)
        if path in sources or is_child or (not is_module and path in placeholders):
            index_by_path[path] = index_by_path[sources[path]] if path in sources else len(children)
            if path not in sources:
                children.append(value)
            entries.append(Entry(path, index_by_path[path], is_buffer))
            return index_by_path[path]
        parts = _split_value(value, path)
        if parts is None:
            _check_static(module, path, value)
            return _build_static, (type(value), value), ()
        build, context, keys, items = parts
        buffer_names = value._buffer_names if is_module else ()
        if is_module:
            placeholders.extend([(*path, *suffix) for suffix in value._placeholders])
        if is_module and deep:
            for suffix, source in value._ties:
                sources.setdefault((*path, *suffix), (*path, *source))
        layouts = [
            visit(item, (*path, key), is_buffer or key in buffer_names)
            for key, item in zip(keys, items, strict=True)
        ]
        return build, context, tuple(layouts)

    layout = visit(module, (), False)
    return Parts(children, layout, entries)


def unflatten_module(layout: Layout, children: Sequence[Any]) -> Any:
    """Invert `flatten_module`."""
    if type(layout) is int:
        return children[layout]
    build, context, layouts = layout
    return build(context, [unflatten_module(item, children) for item in layouts])


def find_ties(module: ModuleBase) -> tuple[tuple[Path, Path], ...]:
    """Return the `_ties` of a module that has none yet, from the identity of its tensors."""
    children, _, entries = flatten_module(module, deep=True)
    first_paths: dict[int, Path] = {}
    pairs = [
        (path, first_paths.setdefault(id(children[index]), path))
        for path, index, _ in entries
        if is_tensor(children[index])
    ]
    return tuple([(path, source) for path, source in pairs if path != source])


def map_modules(
    function: Callable[[Path, Any], dict[str, Any]], value: Any, path: Path = ()
) -> Any:
    """Return a copy of `value`, in which each module has the attributes that `function` returns.

    `function` takes a module's path and its attributes, whose submodules are mapped already.
    """
    parts = _split_value(value, path)
    if parts is None:
        return value
    build, context, keys, items = parts
    results = [map_modules(function, x, (*path, key)) for key, x in zip(keys, items, strict=True)]
    if not isinstance(value, ModuleBase):
        return build(context, results)
    attributes = function(path, dict(zip(keys, results, strict=True)))
    module = _build_module((type(value), tuple(attributes), value._ties), list(attributes.values()))
    if value._placeholders:
        object.__setattr__(module, "_placeholders", value._placeholders)
    return module


def _split_value(value: Any, path: Path) -> tuple[Any, Any, Sequence[Any], Sequence[Any]] | None:
    """Like `tree.split_node`, with a key for each item. A module's items are its attributes."""
    if len(path) > tree.MAX_DEPTH:
        raise DTypeError(f"a module must not contain itself or exceed a depth of {tree.MAX_DEPTH}")
    if isinstance(value, ModuleBase):
        attributes = get_attributes(value)
        names = tuple(attributes)
        return _build_module, (type(value), names, value._ties), names, list(attributes.values())
    parts = tree.split_node(value)
    if parts is None:
        return None
    build, context, keys, items = parts
    return build, context, keys or getattr(value, "_fields", range(len(items))), items


def _build_module(context: Any, values: list[Any]) -> Any:
    module_type, names, ties = context
    module = object.__new__(module_type)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(module, name, value)
    if ties:
        object.__setattr__(module, "_ties", ties)
    return module


def _build_static(context: Any, _: list[Any]) -> Any:
    return context[1]  # the context has the type too, since 1, 1.0 and True are equal


def _check_static(module: ModuleBase, path: Path, value: Any) -> None:
    """Raise unless `value` can be part of a compiler's cache key, and hides no tensor."""
    if type(value) in tree.SCALAR_TYPES or isinstance(value, (tree.Leaf, Enum, type)):
        return
    subject = f"{type(module).__name__}.{format_path(path)}"
    if isinstance(value, partial):
        for item in tree.leaves([value.func, value.args, value.keywords]):
            _check_static(module, path, item)
    elif not (callable(value) and hasattr(value, "__name__")):
        kind: Any = type(value)
        is_mutable = kind.__hash__ is object.__hash__ and hasattr(value, "__dict__")
        if is_mutable or kind.__hash__ is None or is_tensor(value):
            raise DTypeError(
                f"{subject}: a module cannot hold an object of type {kind.__module__}."
                f"{kind.__qualname__}, whose tensors and changes it would miss; use a "
                "tensorops.nn.Module, a dataclass, a dict, a list or a tuple"
            )
        tree.check_holds_no_tensor(subject, value, is_tensor)
    elif isinstance(getattr(value, "__self__", None), ModuleBase):
        raise DTypeError(f"{subject}: a method hides the tensors of its module; store the module")
