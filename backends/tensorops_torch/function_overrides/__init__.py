"""The PyTorch functions, methods and operators that accept a masked tensor."""

import operator
from typing import Any

import torch
from torch.nn import functional

from tensorops.masked.advice import PLAIN_LOSS, USE_RESULT
from tensorops.masked.subscript import index_tensor
from tensorops_array_api.function_overrides.base import (
    FunctionOverride,
    Operator,
    Rule,
    Unsupported,
)
from tensorops_array_api.function_overrides.rules import OP_BY_OPERATOR, call_op, expand_names
from tensorops_torch.function_overrides import computed, elementwise, layers, structural
from tensorops_torch.private_api import assume_constant_result

_OVERRIDE_BY_NAME = expand_names(
    elementwise.OVERRIDE_BY_NAMES | computed.OVERRIDE_BY_NAMES | structural.OVERRIDE_BY_NAMES
)
"""By name, which a function shares with the method of a plain tensor."""
_OPERATORS = {"div": "divide", **OP_BY_OPERATOR, "remainder": "remainder"}
"""The op for each method, with or without underscores, that PyTorch reports an operator as."""


def _swap_operands(rule: Rule) -> Rule:
    return lambda ops, right, left: rule(ops, left, right)


def _build_overrides() -> dict[Any, FunctionOverride]:
    overrides: dict[Any, FunctionOverride] = {}

    def register(owner: Any, name: str, override: FunctionOverride) -> None:
        if callable(getattr(owner, name, None)):
            overrides[getattr(owner, name)] = override.with_name(name)

    for name in dir(functional):
        if name.endswith(("_loss", "cross_entropy", "with_logits", "kl_div")):
            register(functional, name, Unsupported(layers.LOSS_ADVICE))
    for name, override in layers.OVERRIDE_BY_NAME.items():
        register(functional, name, override)
    for name in ("backward", "grad"):
        register(torch.autograd, name, Unsupported(PLAIN_LOSS))
    for name in (*[f"{name}_" for name in _OVERRIDE_BY_NAME], "copy_", "__setitem__"):
        for owner in (torch, torch.Tensor):
            register(owner, name, Unsupported(USE_RESULT))
    for name, override in _OVERRIDE_BY_NAME.items():
        for owner in (torch, torch.Tensor, functional):
            register(owner, name, override)
    register(torch.linalg, "vector_norm", _OVERRIDE_BY_NAME["vector_norm"])
    # These two take their arguments in a different order than the functions of the same name.
    del overrides[torch.embedding]
    register(torch.Tensor, "where", structural.make_where_override("input condition other"))
    # Eager code reports `tensor - masked` as `Tensor.sub`. The compiler reports `masked - tensor`
    # as `Tensor.__rsub__`, and an export as `operator.sub`.
    rules = {name: call_op(op) for name, op in _OPERATORS.items()} | {"getitem": index_tensor}
    for name, rule in rules.items():
        method = overrides.get(getattr(torch.Tensor, name, None))
        register(torch.Tensor, f"__{name}__", Operator(rule))
        register(torch.Tensor, name, Operator(rule, method))
        register(torch.Tensor, f"__r{name}__", Operator(_swap_operands(rule)))
        register(operator, f"__{name}__", Operator(rule))
    return overrides


OVERRIDES = _build_overrides()
"""By PyTorch's function, method or operator."""
_OVERRIDE_LIST = tuple(OVERRIDES.values())
_INDEX_BY_FUNCTION = {function: index for index, function in enumerate(OVERRIDES)}


@assume_constant_result
def _get_override_index(function: Any) -> int:
    return _INDEX_BY_FUNCTION.get(function, -1)


def get_function_override(function: Any) -> FunctionOverride | None:
    """Return the override of one of PyTorch's functions, methods or operators."""
    index = _get_override_index(function)  # traced, a function has no name and may not equal itself
    return None if index < 0 else _OVERRIDE_LIST[index]
