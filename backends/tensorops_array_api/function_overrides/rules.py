"""The op names and rules that the NumPy and PyTorch tables share."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from tensorops.ops import Ops
from tensorops.ops.elementwise import ELEMENTWISE_SPECS
from tensorops_array_api.function_overrides.base import Rule


def _list_elementwise_ops(*operands: str) -> list[str]:
    """Return the elementwise ops that take `operands` and no option but `donate`."""
    parameters = {op: inspect.signature(getattr(Ops, op)).parameters for op in ELEMENTWISE_SPECS}
    return [
        op for op, names in parameters.items() if names.keys() - {"self", "donate"} == {*operands}
    ]


UNARY_OPS, BINARY_OPS = _list_elementwise_ops("x"), _list_elementwise_ops("x1", "x2")
"""Elementwise ops. Each serves the framework's function of the same name, if there is one."""

OP_BY_COMPARISON = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
OP_BY_OPERATOR = OP_BY_COMPARISON | {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
"""The op for each binary operator, by its method's name without the underscores."""


def expand_names[V](table: Mapping[str, V]) -> dict[str, V]:
    """Return `table` with an entry for each of the space-separated names in a key."""
    return {name: value for names, value in table.items() for name in names.split()}


def call_op(op: str) -> Rule:
    """Return the rule that passes its operands to `op`."""
    return lambda ops, *operands: getattr(ops, op)(*operands)


def squeeze_axes(ops: Any, x: Any, axes: Sequence[int]) -> Any:
    """Return `x` without those of `axes` that have size 1."""
    return ops.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


def select_where(ops: Any, condition: Any, input: Any = None, other: Any = None) -> Any:
    """The rule of `where`, whose form with only a `condition` is unsupported."""
    return None if other is None else ops.where(ops.asarray(condition, dtype="bool"), input, other)
