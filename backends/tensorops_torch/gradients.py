"""Autograd functions for gradients that PyTorch's own ops cannot express."""

from collections.abc import Callable
from typing import Any

import torch

from tensorops.kernels import Array


class _ReplaceValue(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Array, value: Array) -> Array:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[Array, None]:
        return gradient, None


class _ReplaceDualValue(_ReplaceValue):
    """A class of its own, since the compiler cannot trace a function that has a `jvp`."""

    @staticmethod
    def jvp(ctx: Any, tangent: Array, _: Array) -> Array:
        return tangent


def replace_value(x: Array, value: Array) -> Array:
    """Return the constant `value` with the gradient of `x`."""
    function: Any = _ReplaceValue if torch.compiler.is_compiling() else _ReplaceDualValue
    return function.apply(x, value)


class _SecondOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Array, formula: Callable[..., Array], *operands: Array) -> Array:
        ctx.formula = formula
        ctx.save_for_backward(*operands)
        return result.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[Any, ...]:
        if not torch.is_grad_enabled():
            return gradient, None, *[None] * (len(ctx.needs_input_grad) - 2)
        # Each operand gets its own graph node, so that a tensor passed twice is not counted twice.
        operands = [x.view_as(x) for x in ctx.saved_tensors]
        tracked = [x for x in operands if x.requires_grad]
        result = ctx.formula(*operands).to(gradient.dtype)
        gradients = iter(torch.autograd.grad(result, tracked, gradient, create_graph=True))
        return None, None, *[next(gradients) if x.requires_grad else None for x in operands]


def allow_double_backward(result: Array, formula: Callable[..., Array], *operands: Array) -> Array:
    """Return a fused kernel's `result`. `create_graph` differentiates `formula(*operands)`."""
    function: Any = _SecondOrder
    return function.apply(result, formula, *operands)
