"""Labeled blocks and maps as JAX pytrees: the values are traced, and the labels are static."""

import jax

from tensorops.labeled import TensorBlock, TensorMap

jax.tree_util.register_pytree_node(
    TensorBlock, TensorBlock._flatten_node, TensorBlock._unflatten_node
)
jax.tree_util.register_pytree_node(TensorMap, TensorMap._flatten_node, TensorMap._unflatten_node)
