"""Every module class as a JAX pytree, whose keys are the paths of its children."""

from typing import Any

import jax

from tensorops.nn.module import Module, for_each_subclass


def _flatten_with_keys(module: Module) -> tuple[list[tuple[Any, Any]], Any]:
    children, context = module._flatten_node()
    keys = [jax.tree_util.GetAttrKey(name) for name in module._name_children(context)]
    return list(zip(keys, children, strict=True)), context


def _register_pytree(kind: type[Module]) -> None:
    jax.tree_util.register_pytree_with_keys(
        kind, _flatten_with_keys, kind._unflatten_node, kind._flatten_node
    )


for_each_subclass(_register_pytree)
