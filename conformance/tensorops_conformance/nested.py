"""Traversal of nested dicts, lists and tuples.

`tensorops.tree` also descends into dataclasses, which are the leaves here.
"""

from collections.abc import Callable
from typing import Any


def list_leaves(tree: Any) -> list[Any]:
    """Return everything in `tree` that is not a dict, list or tuple, in order."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, (list, tuple)):
        return [leaf for child in tree for leaf in list_leaves(child)]
    return [tree]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return `tree` with `function` applied to each leaf."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)(map_leaves(function, child) for child in tree)
    return function(tree)
