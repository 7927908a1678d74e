"""PyTorch's elementwise functions and activations."""

import torch

from tensorops_array_api.function_overrides import rules
from tensorops_array_api.function_overrides.base import FunctionOverride, Rule
from tensorops_array_api.function_overrides.strategies import Elementwise

_OPS = [op for op in (*rules.UNARY_OPS, *rules.BINARY_OPS) if hasattr(torch, op)]
_OP_BY_NAME = {
    **{op: op for op in _OPS if op != "equal"},  # `torch.equal` compares whole tensors
    **rules.OP_BY_COMPARISON,
    **{op: op for op in ("zeros_like", "ones_like")},
    **{f"arc{op[1:]}": op for op in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "atan2")},
    "absolute": "abs",
    "neg": "negative",
    "bitwise_not": "bitwise_invert",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "true_divide": "divide",
}
_ACTIVATIONS = {
    "gelu logsigmoid rsqrt exp2 erfc frac": "",
    "relu relu6 silu selu mish hardswish hardsigmoid": "inplace",
    "elu celu": "alpha inplace",
    "leaky_relu": "negative_slope inplace",
    "hardtanh": "min_val max_val inplace",
    "softplus": "beta threshold",
    "dropout": "p training inplace",
}
"""Functions of one tensor, and their other positional parameters."""


def make_elementwise_override(op: str) -> FunctionOverride:
    """Return the function override that means the unary or binary `op`."""
    rule: Rule = lambda ops, input: getattr(ops, op)(input)  # noqa: E731
    if op == "pow":
        rule = lambda ops, input, exponent: ops.pow(input, exponent)  # noqa: E731
    elif op in rules.BINARY_OPS:
        rule = lambda ops, input, other: getattr(ops, op)(input, other)  # noqa: E731
    is_predicate = op in rules.OP_BY_COMPARISON.values() or "logical" in op
    is_gradient_safe = is_predicate or op in ("add", "subtract", "negative")
    return Elementwise(
        rule,
        operands="input other exponent",
        unsupported={"device": None},
        fill_value=None if is_gradient_safe else 2 if op == "acosh" else 0.5,
        checks_integers=op in ("divide", "floor_divide", "remainder"),
    )


def _make_activation_override(name: str, parameters: str) -> FunctionOverride:
    fill_value = None if name in ("relu", "dropout") else 0.5
    if name in ("relu", "silu", "gelu"):
        return Elementwise(
            lambda ops, input, inplace=False: getattr(ops, name)(input), fill_value=fill_value
        )
    return Elementwise(parameters=f"input {parameters}", fill_value=fill_value)


OVERRIDE_BY_NAMES: dict[str, FunctionOverride] = {
    **{name: make_elementwise_override(op) for name, op in _OP_BY_NAME.items()},
    **{
        name: _make_activation_override(name, parameters)
        for name, parameters in rules.expand_names(_ACTIVATIONS).items()
    },
    "clamp clip": Elementwise(
        lambda ops, input, min=None, max=None: ops.clamp(input, min, max),
        operands="input min max",
        fill_value=None,
    ),
    "clamp_min": Elementwise(parameters="input min", operands="input min", fill_value=None),
    "clamp_max": Elementwise(parameters="input max", operands="input max", fill_value=None),
    "fmod": Elementwise(parameters="input other", operands="input other", checks_integers=True),
    "nan_to_num": Elementwise(
        lambda ops, input, nan=0.0, posinf=None, neginf=None: ops.nan_to_num(
            input, nan=nan or 0.0, posinf=posinf, neginf=neginf
        )
    ),
}
