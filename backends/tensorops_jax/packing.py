"""Splits a call's arguments into the arrays that JAX traces and a layout that it holds fixed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, cast

import jax
import numpy as np

from tensorops import tree
from tensorops.errors import BackendError
from tensorops.kernels import Array, MaskedTensorBase


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """Everything about a tree but its arrays. Unlike in a pytree, dicts keep their order."""

    structure: tree.Structure
    leaf_keys: tuple[Any, ...]
    """For each leaf: None for an array, `(class, names)` for a masked one, or a constant's key."""
    constants: list[Any] = field(compare=False)
    """The leaves that are not tensors."""

    def unflatten(self, arrays: list[Array]) -> Any:
        """Return the tree that has this layout and holds `arrays`."""
        array_iterator, constants, leaves = iter(arrays), iter(self.constants), []
        for key in self.leaf_keys:
            if key is None:
                leaves.append(next(array_iterator))
            elif issubclass(key[0], MaskedTensorBase):
                leaves.append(
                    key[0]._unflatten(key[1], [next(array_iterator), next(array_iterator)])
                )
            else:
                leaves.append(next(constants))
        return tree.unflatten(self.structure, leaves)


def split(value: Any) -> tuple[Layout, list[Array]]:
    """Return the layout of the tree `value` and its arrays. Masks stay compact."""
    leaves, structure = tree.flatten(value)
    keys: list[Any] = []
    arrays, constants = [], []
    for leaf in leaves:
        if isinstance(leaf, MaskedTensorBase):
            parts, names = leaf._flatten(expand=False)
            keys.append((type(leaf), names))
            arrays += parts
        elif isinstance(leaf, (jax.Array, np.ndarray)):
            keys.append(None)
            arrays.append(leaf)
        else:
            keys.append((type(leaf), _make_constant_key(leaf)))
            constants.append(leaf)
    if any([isinstance(array, np.ndarray) for array in arrays]):
        raise BackendError("jit: the jax backend got a numpy tensor; convert it with ops.asarray")
    return Layout(structure, tuple(keys), constants), arrays


def _make_constant_key(value: Any) -> Hashable:
    if isinstance(value, (float, complex, np.generic)):
        return repr(value)  # 0.0 equals -0.0, and NaN nothing
    try:
        hash(value)
    except TypeError:
        return id(value)
    return cast(Hashable, value)
