"""Functions on trees: nested containers of tensors, as every transform traverses them.

Inner nodes are dicts, frozendicts, lists, tuples, dataclasses, modules, labeled blocks and maps,
and the classes registered with a loaded framework's pytrees. Everything else is a leaf, `None` and
`MaskedTensor` included.
"""

import builtins
import gc
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import cached_property
from types import FrameType, MethodType, ModuleType
from typing import Any, NamedTuple, Self

from tensorops.errors import DTypeError, ShapeError

__all__ = ["flatten", "map", "unflatten"]

Build = Callable[[Any, list[Any]], Any]
Node = tuple[Build, Any, Sequence[Any] | None, Sequence[Any]]
"""`(build, context, keys, children)`, where `build(context, children)` restores the node.

`context` is hashable. `keys` are the children's dict keys or attribute names, or else None.
"""
Structure = Hashable
"""A tree without its leaves."""
Labels = tuple[str, str, str]
"""For an error message: the name of an op, and those of the two trees that it compares."""
_Path = tuple[tuple[Any, Sequence[Any] | None, int], ...]
"""For each level below the root: the parent, its keys, and the index of the child."""

MAX_DEPTH = 200
SCALAR_TYPES = frozenset([type(None), bool, int, float, complex, str, bytes])
_HAS_REFERENTS = 1 << 14
"""Py_TPFLAGS_HAVE_GC, which the classes of dtypes and devices lack."""
_DICT_TYPES = (dict, getattr(builtins, "frozendict", dict))


class Leaf:
    """A class of this package that is never traversed, although it may be a dataclass."""

    __slots__ = ()


class PyTreeNode:
    """A container of this package that counts as an inner node of a tree."""

    __slots__ = ()

    def _flatten_node(self) -> tuple[list[Any], Hashable]:
        """Return the children and a hashable context."""
        raise NotImplementedError

    @classmethod
    def _unflatten_node(cls, context: Any, children: Sequence[Any]) -> Self:
        """Invert `_flatten_node` without validation: a transform may pass any object as a leaf."""
        raise NotImplementedError

    def _name_children(self, context: Any) -> Sequence[str] | None:
        """Return the children's names for error messages, or None to use their indices."""
        return None

    def _mark_buffers(self) -> list[bool]:
        """Return, for each child, whether `grad` holds it constant."""
        return [False] * len(self._flatten_node()[0])


class Registry(NamedTuple):
    """A framework's own pytree registry."""

    split_node: Callable[[Any], Node | None]
    is_compiling: Callable[[], bool]
    """Whether its compiler is tracing bytecode now, and so cannot call another framework."""


REGISTRIES: list[Registry] = []
"""Backends add theirs when they load. The first that registers a class splits it."""


def split_node(node: Any) -> Node | None:
    """Return the parts of an inner node, or None for a leaf."""
    node_type = type(node)
    if node_type is list or node_type is tuple:
        return _build_sequence, node_type, None, node
    if node_type is dict:
        return _split_dict(node)
    if node_type in SCALAR_TYPES or hasattr(node_type, "__dlpack__") or isinstance(node, Leaf):
        return None  # `__dlpack__` marks tensors, masked ones included
    if isinstance(node, PyTreeNode):
        children, context = node._flatten_node()
        return node_type._unflatten_node, context, node._name_children(context), children
    if isinstance(node, tuple) and hasattr(node_type, "_fields"):
        return _build_named_tuple, node_type, None, node
    if node_type is defaultdict or node_type is OrderedDict:  # a registry would hide their keys
        return _split_dict(node)
    for registry in [
        candidate for candidate in REGISTRIES if candidate.is_compiling()
    ] or REGISTRIES:
        parts = registry.split_node(node)
        if parts is not None:
            return parts
    if is_dataclass(node_type):
        return _split_dataclass(node)
    # A subclass with attributes of its own cannot be rebuilt from its items.
    if isinstance(node, _DICT_TYPES):
        return _split_dict(node) if all([name in node for name in _get_vars(node)]) else None
    if isinstance(node, (list, tuple)) and not _get_vars(node):
        return _build_sequence, node_type, None, node
    return None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """Return the leaves of `tree` and its structure.

    Args:
        tree: A tree, or a single leaf.

    Returns:
        The leaves, depth first and with dicts in insertion order, and an opaque, hashable
        structure for `unflatten`.

    Raises:
        DTypeError: `tree` contains itself, or is nested more than 200 deep.

    >>> from tensorops import tree
    >>> tree.flatten({"b": [1, 2], "a": None})[0]
    [1, 2, None]
    """
    leaf_list: list[Any] = []
    return leaf_list, _flatten(tree, leaf_list, 0)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Invert `flatten`. Dataclasses are rebuilt without a call to `__init__`.

    Args:
        structure: A structure that `flatten` returned.
        leaves: One object for each leaf of `structure`, in order.

    Returns:
        The tree that has `structure` and holds `leaves`.

    Raises:
        DTypeError: `structure` is not a result of `flatten`.
        ShapeError: The number of `leaves` differs from that of `structure`.

    >>> from tensorops import tree
    >>> _, structure = tree.flatten({"b": [1, 2], "a": None})
    >>> tree.unflatten(structure, "xyz")
    {'b': ['x', 'y'], 'a': 'z'}
    """
    if structure is not None and not (
        type(structure) is tuple and len(structure) == 3 and callable(structure[0])
    ):
        raise DTypeError(
            "tree.unflatten: structure must be the second result of tree.flatten, "
            f"got {type(structure).__name__}"
        )
    leaf_list = list(leaves)
    leaf_iterator = iter(leaf_list)
    try:  # counting the leaves first would slow down each call of a compiled function
        tree = _unflatten(structure, leaf_iterator)
        if not list(leaf_iterator):
            return tree
    except StopIteration:
        pass
    raise ShapeError(
        f"tree.unflatten: structure has {_count_leaves(structure)} leaves, got {len(leaf_list)}"
    )


def leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree` in order."""
    return flatten(tree)[0]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to each leaf of one or several trees.

    Args:
        function: Takes a leaf of `tree`, then the leaf at the same path in each of `others`.
        tree: The tree that gives the result its structure.
        *others: Trees of the same structure. Dicts are matched by key, in any order and of any
            dict class.

    Returns:
        A new tree that holds the results.

    Raises:
        ShapeError: The structures differ. The message gives the path, and `function` is not called.
        DTypeError: `tree` contains itself, or is nested more than 200 deep.

    >>> from tensorops import tree
    >>> tree.map(lambda w, g: w - g, {"w": [5, 7], "b": 1}, {"b": 1, "w": [1, 2]})
    {'w': [4, 5], 'b': 0}
    """
    leaf_list, structure = flatten(tree)
    if not others:
        return _unflatten(structure, iter([function(leaf) for leaf in leaf_list]))
    leaf_lists = [leaf_list]
    for tree_index, other in enumerate(others):
        leaf_lists.append(match_leaves(tree, other, ("tree.map", "tree", f"others[{tree_index}]")))
    results = [function(*arguments) for arguments in zip(*leaf_lists, strict=True)]
    return _unflatten(structure, iter(results))


def match_leaves(tree: Any, other: Any, labels: Labels) -> list[Any]:
    """Return the leaves of `other` in the order of those of `tree`, or raise `ShapeError`."""
    leaf_list: list[Any] = []
    _collect_matching_leaves(tree, other, labels, (), leaf_list)
    return leaf_list


def format_leaf_paths(node: Any, root: str, path: _Path = ()) -> list[str]:
    """Return the path of each leaf of `node`, such as `root['key'][0]`, for an error message."""
    parts = split_node(node)
    if parts is None:
        return [_format_path(root, path)]
    return [
        text
        for index, child in enumerate(parts[3])
        for text in format_leaf_paths(child, root, (*path, (node, parts[2], index)))
    ]


def mark_buffers(node: Any, is_buffer: bool = False) -> list[bool]:
    """Return, for each leaf of `node`, whether it is a buffer of a module."""
    parts = split_node(node)
    if parts is None:
        return [is_buffer]
    flags = node._mark_buffers() if isinstance(node, PyTreeNode) else [False] * len(parts[3])
    pairs = zip(parts[3], flags, strict=True)
    return [mark for child, flag in pairs for mark in mark_buffers(child, is_buffer or flag)]


def check_holds_no_tensor(op: str, leaf: Any, is_tensor: Callable[[Any], bool]) -> None:
    """Raise if `leaf`, which `op` is about to pass through as a constant, refers to a tensor."""
    if _is_constant(leaf) or not type(leaf).__flags__ & _HAS_REFERENTS:
        return  # before `gc` is called, which `torch.compile` cannot trace
    pending, visited = [leaf], set()
    while pending:
        value = pending.pop()
        if id(value) in visited or _is_constant(value):
            continue
        if is_tensor(value):
            raise DTypeError(
                f"{op}: an object of type {type(leaf).__name__} holds tensors but is not a tree; "
                "use a dict, list, tuple or dataclass, or register the class as a pytree"
            )
        visited.add(id(value))
        pending += gc.get_referents(value)


def _is_constant(value: Any) -> bool:
    """Return whether `value` is a scalar, a `Leaf`, or code such as a function or a class."""
    if type(value) in SCALAR_TYPES or isinstance(value, (Leaf, ModuleType, FrameType)):
        return True
    return callable(value) and hasattr(value, "__name__") and not isinstance(value, MethodType)


def _flatten(node: Any, leaf_list: list[Any], depth: int) -> Structure:
    parts = split_node(node)
    if parts is None:
        leaf_list.append(node)
        return None
    if depth == MAX_DEPTH:
        raise DTypeError(f"a tree must not contain itself or exceed a depth of {MAX_DEPTH}")
    build, context, _, children = parts
    return build, context, tuple([_flatten(child, leaf_list, depth + 1) for child in children])


def _unflatten(structure: Any, leaf_iterator: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaf_iterator)
    build, context, children = structure
    return build(context, [_unflatten(child, leaf_iterator) for child in children])


def _collect_matching_leaves(
    node: Any, other: Any, labels: Labels, path: _Path, leaf_list: list[Any]
) -> None:
    """Append the leaves of `other` to `leaf_list`, in the order of the leaves of `node`."""
    parts, other_parts = split_node(node), split_node(other)
    if parts is None and other_parts is None:
        leaf_list.append(other)
        return
    other_children = _match_children(node, parts, other, other_parts)
    if parts is None or other_children is None:
        expected, actual = _describe_node(node, parts), _describe_node(other, other_parts)
        op, name, other_name = labels
        raise ShapeError(
            f"{op}: the structures differ at {_format_path(name, path)}: {name} has {expected}, "
            f"but {other_name} has {actual}"
            + (" and different static data" if actual == expected else "")
        )
    for index, child in enumerate(parts[3]):
        child_path = (*path, (node, parts[2], index))
        _collect_matching_leaves(child, other_children[index], labels, child_path, leaf_list)


def _match_children(
    node: Any, parts: Node | None, other: Any, other_parts: Node | None
) -> Sequence[Any] | None:
    """Return the children of `other` in the order of those of `node`; None if the nodes differ."""
    if parts is None or other_parts is None:
        return None
    _, context, keys, children = parts
    _, other_context, other_keys, other_children = other_parts
    are_dicts = isinstance(node, _DICT_TYPES) and isinstance(other, _DICT_TYPES)
    if len(children) != len(other_children) or not (are_dicts or type(node) is type(other)):
        return None
    if keys is None or other_keys is None or isinstance(node, PyTreeNode):
        return other_children if context == other_context else None
    by_key = dict(zip(other_keys, other_children, strict=True))
    return [by_key[key] for key in keys] if all([key in by_key for key in keys]) else None


def _describe_node(node: Any, parts: Node | None) -> str:
    name = type(node).__name__
    if parts is None:
        return f"a leaf of type {name}"
    _, _, keys, children = parts
    return f"{name} of length {len(children)}" if keys is None else f"{name} with keys {list(keys)}"


def _format_path(root: str, path: _Path) -> str:
    text = root
    for node, keys, index in path:
        if keys is not None and isinstance(node, _DICT_TYPES):
            text += f"[{keys[index]!r}]"
        else:
            names = keys or getattr(node, "_fields", None)
            text += f".{names[index]}" if names else f"[{index}]"
    return text


def _count_leaves(structure: Any) -> int:
    return 1 if structure is None else sum([_count_leaves(child) for child in structure[2]])


def _get_vars(node: Any) -> Any:
    return getattr(node, "__dict__", {})


def _build_sequence(node_type: Any, children: list[Any]) -> Any:
    return node_type(children)


def _build_named_tuple(node_type: Any, children: list[Any]) -> Any:
    return node_type(*children)


def _split_dict(node: Any) -> Node:
    keys = tuple(node)
    arguments = (node.default_factory,) if isinstance(node, defaultdict) else ()
    return _build_dict, (type(node), arguments, keys), keys, list(node.values())


def _build_dict(context: Any, children: list[Any]) -> Any:
    node_type, arguments, keys = context
    items = dict(zip(keys, children, strict=True))
    return items if node_type is dict else node_type(*arguments, items)


def _split_dataclass(node: Any) -> Node:
    node_type = type(node)
    names = [field.name for field in fields(node) if hasattr(node, field.name)]
    # Attributes that are not fields may hold tensors too. A cached property is computed again.
    for name in _get_vars(node):
        is_cached = isinstance(getattr(node_type, name, None), cached_property)
        if not (name in names or name.startswith("__") or is_cached):
            names.append(name)
    return (
        _build_dataclass,
        (node_type, tuple(names)),
        names,
        [getattr(node, name) for name in names],
    )


def _build_dataclass(context: Any, children: list[Any]) -> Any:
    # `__init__` is bypassed: `__post_init__` could reject a gradient, or transform a field twice.
    node_type, names = context
    node = object.__new__(node_type)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(node, name, child)
    return node
