"""Scripts for `grad` and `value_and_grad`."""

# ruff: noqa: D103

from math import inf, nan
from typing import Any

import numpy as np

from tensorops import MaskedTensor

from .inputs import make_loss_and_tree, make_masked_vector, make_vector
from .registry import ExpectedError, register_script

_TREE_GRADIENT = {"x": [[2, 0, 6]], "m": [[2, 0, 6]]}


@register_script("grad", "Transforms", _TREE_GRADIENT)
def differentiate_tree_function(ops: Any, device: Any) -> Any:
    loss, tree = make_loss_and_tree(ops, make_vector(ops, device), make_masked_vector(ops, device))
    return ops.grad(loss)(tree, 2)


@register_script("grad", "Transforms", _TREE_GRADIENT)
def compile_gradient(ops: Any, device: Any) -> Any:
    loss, tree = make_loss_and_tree(ops, make_vector(ops, device), make_masked_vector(ops, device))
    return ops.jit(ops.grad(loss))(tree, 2)


@register_script("grad", "Transforms", _TREE_GRADIENT)
def differentiate_compiled_function(ops: Any, device: Any) -> Any:
    loss, tree = make_loss_and_tree(ops, make_vector(ops, device), make_masked_vector(ops, device))
    return ops.grad(ops.jit(loss))(tree, 2)


@register_script("value_and_grad", "Transforms", [20, _TREE_GRADIENT])
def compute_value_and_gradient(ops: Any, device: Any) -> Any:
    loss, tree = make_loss_and_tree(ops, make_vector(ops, device), make_masked_vector(ops, device))
    return ops.value_and_grad(loss)(tree, 2)


@register_script("sort", "NaN and ties", [1, 0])
def differentiate_sorted_ties(ops: Any, device: Any) -> Any:
    x = ops.asarray([2.0, 2.0], device=device)
    return ops.grad(lambda x: ops.sort(x, descending=True)[0])(x)


@register_script("grad", "Errors", ExpectedError("ShapeError"))
def differentiate_nonscalar_output(ops: Any, device: Any) -> Any:
    return ops.grad(ops.exp)(make_vector(ops, device))


@register_script("linear", "Nothing leaks", [64, 64])
def differentiate_linear_with_masked_rows(ops: Any, device: Any) -> Any:
    valid = np.arange(256)[:, None] % 4 == 0
    values = np.where(valid, np.ones(128, "float32"), np.float32(nan))
    x = MaskedTensor(ops.asarray(values, device=device), valid=ops.asarray(valid, device=device))
    weight = ops.ones((128, 128), device=device)
    gradient = ops.grad(lambda weight: ops.sum(ops.linear(x, weight)))(weight)
    return ops.min(gradient), ops.max(gradient)


@register_script("grad", "Gradients", [0, 0, 0, 0, 0])
def differentiate_guarded_functions(ops: Any, device: Any) -> Any:
    functions = [
        (lambda v: ops.sqrt(ops.maximum(v, 0)), -1.0),
        (lambda v: ops.acos(ops.minimum(v, 1)), 1.5),
        (lambda v: ops.sqrt(ops.abs(v)), 0.0),
        (lambda v: ops.sqrt(ops.relu(v)), -1.0),
        (lambda v: ops.sqrt(ops.clamp(v, 0)), -1.0),
    ]
    return [ops.grad(f)(ops.asarray(point, device=device)) for f, point in functions]


@register_script("logaddexp", "Gradients", [0, 0, 1])
def differentiate_nested_logaddexp(ops: Any, device: Any) -> Any:
    v = ops.asarray([-inf, -inf, 0.5], device=device)
    return ops.grad(lambda v: ops.logaddexp(ops.logaddexp(v[0], v[1]), v[2]))(v)


@register_script("slice_assign", "Gradients", [0, 1])
def differentiate_complex_assignment(ops: Any, device: Any) -> Any:
    def compute_loss(x: Any) -> Any:
        return ops.sum(ops.imag(ops.slice_assign(ops.multiply(x, 1j), 0, 2 + 0j)))

    return ops.grad(compute_loss)(ops.ones(2, device=device))


@register_script("attention", "Causal attention", [[[0], [0]], [[0], [0]], [[1], [0]]])
def differentiate_before_nonfinite_position(ops: Any, device: Any) -> Any:
    inputs = [ops.asarray([[1.0], [last]], device=device) for last in (1.0, nan, inf)]
    return ops.grad(lambda qkv: ops.attention(*qkv, causal=True)[0, 0])(inputs)
