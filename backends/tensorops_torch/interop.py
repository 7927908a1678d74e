"""Registers `MaskedTensor` with PyTorch's pytrees, data loaders and compiler."""

import operator
import sys
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorops import tree
from tensorops.import_hooks import when_imported
from tensorops.kernels.masked_base import FOREIGN_MASK_CONVERTERS
from tensorops.masked import MaskedTensor
from tensorops.masked.core import reject_changed_mask
from tensorops_torch import containers, serialization  # noqa: F401  Importing them installs them.
from tensorops_torch.private_api import (
    COLLATE_FUNCTIONS,
    DYNAMO_BUILTIN_CLASS,
    DYNAMO_BUILTIN_MODULE,
    DYNAMO_REFLECTED_METHODS,
    PYTREE_NODES,
    GetAttrKey,
    register_pytree_node,
)


def _convert_foreign_masked(x: Any) -> Any:
    if isinstance(x, torch.masked.MaskedTensor):
        return MaskedTensor(x.get_data(), valid=x.get_mask())
    return None


def _flatten_with_keys(x: MaskedTensor[Any]) -> tuple[list[tuple[Any, Any]], Any]:
    (values, valid), names = x._flatten(expand=True)
    return [(GetAttrKey("_values"), values), (GetAttrKey("_valid"), valid)], names


def _unflatten(parts: Any, names: Any) -> MaskedTensor[Any]:
    values, valid = parts
    if isinstance(valid, torch.Tensor) and valid.dtype is not torch.bool:
        reject_changed_mask(valid.dtype)
    return MaskedTensor._unflatten(names, [values, valid])


@dataclass(frozen=True)
class _PyTreeContext:
    """Makes the context of a registered class hashable: PyTorch's is often a list."""

    kind: type
    context: Any = field(hash=False)


def _build_node(stored: _PyTreeContext, children: list[Any]) -> Any:
    return PYTREE_NODES[stored.kind].unflatten_fn(children, stored.context)


def _split_node(node: Any) -> tree.Node | None:
    if type(node) not in PYTREE_NODES:
        return None
    children, context = PYTREE_NODES[type(node)].flatten_fn(node)
    return _build_node, _PyTreeContext(type(node), context), None, children


def _collate(batch: list[Any], **_: Any) -> Any:
    return batch[0]._ops.stack(batch).to("torch")


def _trace_matmul(_: Any, translator: Any, left: Any, right: Any) -> Any:
    is_masked = issubclass(left.python_type(), MaskedTensor)
    return left.call_method(translator, "__matmul__", [right], {}) if is_masked else None


def _patch_dynamo_matmul(module: str) -> None:
    """Fill two gaps in how the compiler traces `@`, where a release of PyTorch has them.

    It swaps the operands of an operator whose left operand is not a tensor, and calls the
    reflected method from a table. That lacks `@`, so `masked @ tensor` would be computed as
    `tensor @ masked`. It also has no handler for `@` between two objects that are not tensors.
    """
    operators = getattr(sys.modules[module], DYNAMO_BUILTIN_CLASS, None)
    reflected = getattr(sys.modules[module], DYNAMO_REFLECTED_METHODS, {})
    for function in (operator.matmul, operator.imatmul):
        reflected.setdefault(function, torch.Tensor.__rmatmul__)
        if operators is not None and not hasattr(operators, f"call_{function.__name__}"):
            setattr(operators, f"call_{function.__name__}", _trace_matmul)


when_imported(DYNAMO_BUILTIN_MODULE, _patch_dynamo_matmul)
FOREIGN_MASK_CONVERTERS.append(_convert_foreign_masked)
tree.REGISTRIES.append(tree.Registry(_split_node, torch.compiler.is_dynamo_compiling))
COLLATE_FUNCTIONS[MaskedTensor] = _collate
register_pytree_node(
    MaskedTensor,
    lambda x: x._flatten(expand=True),
    _unflatten,
    serialized_type_name="tensorops.MaskedTensor",
    to_dumpable_context=lambda names: names or [],
    from_dumpable_context=lambda name_list: tuple(name_list) or None,
    flatten_with_keys_fn=_flatten_with_keys,
)
