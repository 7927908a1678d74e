"""Converts between a module and a flat dict with PyTorch's keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import unwrap
from tensorops.nn.structure import (
    ModuleBase,
    Parts,
    flatten_module,
    format_path,
    is_tensor,
    unflatten_module,
)

_OP = "replace_state_dict"


def _index_keys(parts: Parts) -> dict[str, int]:
    """Return the index of the tensor of each key."""
    indices: dict[str, int] = {}
    for entry in parts.entries:
        key = format_path(entry.path)
        if key in indices:
            raise ValueError(f"state_dict: two tensors have the key {key!r}; rename a dict key")
        if parts.children[entry.child_index] is not None:
            indices[key] = entry.child_index
    return indices


def get_state_dict(module: ModuleBase) -> dict[str, Any]:
    """Implement `Module.state_dict`."""
    parts = flatten_module(module, deep=True)
    return {key: parts.children[index] for key, index in _index_keys(parts).items()}


def replace_state_dict(module: ModuleBase, tensors: Mapping[str, Any]) -> Any:
    """Implement `Module.replace_state_dict`."""
    if not isinstance(tensors, Mapping):
        raise DTypeError(f"{_OP}: tensors must be a dict, got {type(tensors).__name__}")
    parts = flatten_module(module, deep=True)
    indices = _index_keys(parts)
    source_keys = {index: key for key, index in indices.items() if key in tensors}
    problems = {
        "missing": [key for key, index in indices.items() if index not in source_keys],
        "unexpected": [key for key in tensors if key not in indices],
    }
    if any(problems.values()):
        details = [f"{problem} keys {keys}" for problem, keys in problems.items() if keys]
        raise ShapeError(f"{_OP}: {' and '.join(details)} for {type(module).__name__}")
    children = list(parts.children)
    for index, key in source_keys.items():
        children[index] = _convert_like(key, tensors[key], parts.children[index])
    for key, index in indices.items():
        if key in tensors and key != source_keys[index]:
            x = _convert_like(key, tensors[key], children[index])
            ops = get_ops(x)
            is_equal = ops.all((x == children[index]) | (ops.isnan(x) & ops.isnan(children[index])))
            message = f"{_OP}: {key!r} and {source_keys[index]!r} are tied, but their values differ"
            children[index] = ops.require(children[index], is_equal, ValueError, message)
    return unflatten_module(parts.layout, children)


def _convert_like(key: str, x: Any, old: Any) -> Any:
    """Return a copy of `x` with the backend, device and dtype of `old`."""
    if not (is_tensor(x) or isinstance(x, np.generic)):
        raise DTypeError(f"{_OP}: {key!r} must be a tensor, got {type(x).__name__}")
    if tuple(x.shape) != tuple(old.shape):
        raise ShapeError(f"{_OP}: {key!r} must have shape {tuple(old.shape)}, got {tuple(x.shape)}")
    ops, source_ops = get_ops(old), get_ops(x)
    for kind in ("real floating", "complex floating"):
        if source_ops.isdtype(x.dtype, kind) and not ops.isdtype(
            old.dtype, (kind, "complex floating")
        ):
            raise DTypeError(
                f"{_OP}: {key!r} must have dtype {ops.dtype_name(old)}, "
                f"got {source_ops.dtype_name(x)}"
            )
    return ops.asarray(x, dtype=old.dtype, device=ops.device_of(unwrap(old)), copy=True)
