"""Resolves the `Ops` object for a backend name or for tensors."""

import copyreg
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tensorops import registry, tree
from tensorops.errors import BackendError
from tensorops.kernels import Kernels, MaskedTensorBase, unwrap
from tensorops.kernels.masked_base import convert_foreign_masked
from tensorops.kernels.runtime import return_false
from tensorops.ops import Ops
from tensorops.ops.literals import SEQUENCES, find_first_element
from tensorops.protocols import T

if TYPE_CHECKING:
    from tensorops.masked import MaskedTensor

_ops_by_name: dict[str, Ops[Any]] = {}
_ops_by_type: dict[type, Ops[Any]] = {}

# A compiler that traces bytecode must not see the caches: it would recompile as they grow.
_is_compiling: Callable[[], bool] = return_false
_compiler_ops: Any = None


@overload
def get_ops(name: str, /) -> Ops[Any]: ...
@overload
def get_ops(x: "MaskedTensor[T]", /, *others: object) -> Ops[T]: ...
@overload
def get_ops(x: T, /, *others: object) -> Ops[T]: ...
@overload
def get_ops(x: object, /, *others: object) -> Ops[Any]: ...
def get_ops(x: Any, /, *others: Any) -> Ops[Any]:
    """Return a backend's `Ops` singleton, given its name or its tensors.

    Args:
        x: A backend name, such as "torch", a plain or masked tensor, or a tree of tensors. Leaves
            that are not tensors are ignored. A list or tuple that starts with a tensor is
            resolved by that tensor alone.
        *others: More tensors or trees of the same backend. Python scalars, lists of them and
            `None` are ignored, also as `x`.

    Returns:
        The same `Ops` object on every call for that backend.

    Raises:
        BackendError: The name or a tensor type is unknown, no argument is a tensor, or the
            tensors belong to different backends.
        ImportError: The backend's framework is not installed.

    >>> get_ops(np.ones(3), 2.0, None) is get_ops("numpy")
    True
    >>> get_ops({"name": "encoder", "weights": [np.ones(3)]}).name
    'numpy'
    """
    if _is_compiling():
        return _get_ops_while_compiling((x, *others))
    ops = _ops_by_type.get(type(x))
    if ops is None:
        ops = _ops_by_type.get(type(x._values)) if isinstance(x, MaskedTensorBase) else None
        if ops is None:
            return (
                _get_ops_by_name(x)
                if isinstance(x, str) and not others
                else _resolve_ops((x, *others))
            )
    if not others:
        return ops
    for other in others:
        other_ops = _ops_by_type.get(type(other)) or _ops_by_type.get(type(unwrap(other)))
        if other_ops is not ops and type(other) not in _NON_TENSOR_TYPES:
            return _resolve_ops((x, *others))
    return ops


def register_backend(kernels: type[Kernels]) -> Ops[Any]:
    """Register a backend that has no entry point.

    Args:
        kernels: The backend's `Kernels` subclass, which is instantiated without arguments.

    Returns:
        The backend's `Ops`, which `get_ops` returns from now on.

    Raises:
        BackendError: `kernels.name` is already registered, or the namespace lacks a required
            function.
    """
    return _get_ops_by_name(registry.register(kernels()).name)  # type: ignore[call-arg]


copyreg.pickle(Ops, lambda ops: (get_ops, (ops.name,)))

_NON_TENSOR_TYPES = (bool, int, float, complex, type(None))
_NUMBER_TYPES = (int, float, complex, np.generic)


def _get_ops_by_name(name: str) -> Ops[Any]:
    global _is_compiling, _compiler_ops
    if name not in _ops_by_name:
        ops = _ops_by_name.setdefault(name, Ops(registry.load(name)))
        if ops.kernels.is_compiling is not return_false:
            _compiler_ops, _is_compiling = ops, ops.kernels.is_compiling
    return _ops_by_name[name]


def _get_ops_while_compiling(operands: tuple[Any, ...]) -> Ops[Any]:
    ops: Ops[Any] = _compiler_ops
    for x in operands:
        if isinstance(unwrap(x), ops.kernels.tensor_types) or (type(x) is str and x == ops.name):
            return ops
    if isinstance(operands[0], str):
        return _get_ops_by_name(operands[0])
    if any([isinstance(unwrap(leaf), ops.kernels.tensor_types) for leaf in tree.leaves(operands)]):
        return ops
    return _resolve_ops(operands)


def _resolve_ops(operands: tuple[Any, ...]) -> Ops[Any]:
    found = {ops.name: ops for x in operands for ops in _find_operand_ops(x)}
    if not found:  # a list that starts with a number is traversed only now, since it may be long
        found = {ops.name: ops for ops in _find_tree_ops(operands)}
    if len(found) > 1:
        raise BackendError(
            f"get_ops: got tensors of {' and '.join(found)}; convert them with ops.asarray"
        )
    if found:
        return found.popitem()[1]
    if any(isinstance(x, np.generic) for x in tree.leaves(operands)):
        return _get_ops_by_name("numpy")
    raise BackendError("get_ops: expected a backend name or at least one tensor")


def _find_operand_ops(x: Any) -> list[Ops[Any]]:
    """Return the `Ops` of the tensors that decide the backend of one argument of `get_ops`."""
    first = find_first_element("get_ops", x)
    if isinstance(first, _NUMBER_TYPES) or x is None:
        return []
    ops = _find_tensor_ops(first)
    if ops is not None:
        return [ops]
    if isinstance(x, SEQUENCES) or tree.split_node(x) is not None:
        return _find_tree_ops(x)
    raise BackendError(
        f"get_ops: {type(x).__module__}.{type(x).__qualname__} is not a tensor of "
        f"{', '.join(registry.available_backends())}; convert it with ops.asarray"
    )


def _find_tree_ops(x: Any) -> list[Ops[Any]]:
    leaves = [leaf for leaf in tree.leaves(x) if not isinstance(leaf, _NUMBER_TYPES)]
    return [ops for ops in map(_find_tensor_ops, leaves) if ops is not None]


def _find_tensor_ops(x: Any) -> Ops[Any] | None:
    """Return the `Ops` of a plain or masked tensor, and None for any other object."""
    ops = _ops_by_type.get(type(unwrap(x)))
    if ops is not None or type(x) in tree.SCALAR_TYPES or isinstance(x, (dict, *SEQUENCES)):
        return ops
    tensor_type = type(unwrap(convert_foreign_masked(x)))
    if issubclass(tensor_type, np.generic):
        return _get_ops_by_name("numpy")
    kernels = registry.find_backend(tensor_type)
    if kernels is None:
        return None
    return _ops_by_type.setdefault(tensor_type, _get_ops_by_name(kernels.name))
