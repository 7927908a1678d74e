"""`MaskedTensor` as a JAX pytree, and JAX's pytrees as trees."""

import json
import sys
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import find_top_trace, set_current_trace

from tensorops import tree
from tensorops.kernels.runtime import return_false
from tensorops.masked import MaskedTensor
from tensorops.masked.core import reject_changed_mask

_KEYS = jax.tree_util.GetAttrKey("values"), jax.tree_util.GetAttrKey("valid")
_TANGENTS: weakref.WeakValueDictionary[int, MaskedTensor[Any]] = weakref.WeakValueDictionary()
"""Tangents by id. To JAX their mask has the dtype float0; to ops every element is valid."""


def _flatten(x: MaskedTensor[Any]) -> tuple[list[Any], Any]:
    if id(x) in _TANGENTS:
        return [x._values, np.zeros(x.shape, jax.dtypes.float0)], x._names
    _unshare_mask(x)
    tracers = [part for part in (x._values, x._valid) if isinstance(part, jax.core.Tracer)]
    if not tracers and getattr(x._valid, "shape", ()) == getattr(x._values, "shape", ()):
        return x._flatten(expand=False)
    with _resume_trace(tracers):
        # The mask is broadcast, since `vmap` and `scan` need each leaf to have the mapped axis.
        (values, valid), names = x._flatten(expand=True)
        if hasattr(values, "tangent") and isinstance(valid, jax.Array):
            # A tangent has no mask, so it must be zero at the masked-out elements.
            values = jnp.where(valid, values, jax.lax.stop_gradient(values))
    return [values, valid], names


def _resume_trace(tracers: list[Any]) -> AbstractContextManager[Any]:
    """Return a context in which ops can run: `jax.jvp` flattens its result with no trace set."""
    if find_top_trace(()) is not None:
        return nullcontext()
    return set_current_trace(tracers[0]._trace) if tracers else jax.core.eval_context()


def _unshare_mask(x: MaskedTensor[Any]) -> None:
    """Give `x` its own copy of a shared mask, once, since `jax.jit` may be about to donate it."""
    # An unshared mask has two references: the attribute, and the argument of `getrefcount`.
    if sys.getrefcount(x._valid) == 2 or not (_is_concrete(x._valid) and _is_concrete(x._values)):
        return
    if x._valid.shape == x._values.shape and not x._valid.is_deleted():
        with jax.core.eval_context():
            x._valid = jnp.copy(x._valid)


def _is_concrete(x: Any) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)


def _flatten_with_keys(x: MaskedTensor[Any]) -> tuple[list[tuple[Any, Any]], Any]:
    parts, names = _flatten(x)
    return list(zip(_KEYS, parts, strict=True)), names


def _unflatten(names: Any, parts: Any) -> MaskedTensor[Any]:
    values, valid = parts
    if not isinstance(valid, (jax.Array, np.ndarray)) or valid.dtype == np.bool_:
        return MaskedTensor._unflatten(names, parts)
    if valid.dtype != jax.dtypes.float0:
        reject_changed_mask(valid.dtype)
    tangent = MaskedTensor._unflatten(names, [values, jnp.ones((1,) * valid.ndim, bool)])
    _TANGENTS[id(tangent)] = tangent
    return tangent


def _split_node(node: Any) -> tree.Node | None:
    if jax.tree_util.all_leaves([node]):
        return None
    children, structure = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
    return jax.tree.unflatten, structure, None, children


# Ahead of PyTorch's, so that the import order does not matter for a class registered with both.
tree.REGISTRIES.insert(0, tree.Registry(_split_node, return_false))
jax.tree_util.register_pytree_with_keys(MaskedTensor, _flatten_with_keys, _unflatten, _flatten)
jax.export.register_pytree_node_serialization(
    MaskedTensor,
    serialized_name="tensorops.MaskedTensor",
    serialize_auxdata=lambda names: json.dumps(names or []).encode(),
    deserialize_auxdata=lambda text: tuple(json.loads(text)) or None,
)
