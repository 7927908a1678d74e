"""Scripts for `jit`, `vmap` and trees."""

# ruff: noqa: D103

import builtins
from typing import Any

from tensorops import MaskedTensor

from .inputs import make_loss_and_tree, make_masked_vector, make_vector
from .registry import ExpectedError, has_compiler, register_script


@register_script("is_cheap_to_read", "Under a compiler", [1, 2, 3], has_compiler)
def query_traced_readability(ops: Any, device: Any) -> Any:
    return ops.jit(lambda x: -x if ops.is_cheap_to_read(x) else x)(make_vector(ops, device))


@register_script("jit", "Transforms", [10, 20])
def compile_tree_function(ops: Any, device: Any) -> Any:
    loss, tree = make_loss_and_tree(ops, make_vector(ops, device), make_masked_vector(ops, device))
    compiled = ops.jit(loss)
    return compiled(tree, 1), compiled(tree, 2)


@register_script("jit", "Under a compiler", ExpectedError("Exception", ("out of range",)))
def select_out_of_range_when_compiled(ops: Any, device: Any) -> Any:
    x = make_vector(ops, device)
    select = ops.jit(lambda x, i: ops.index_select(x, i))
    select(x, ops.asarray([2], device=device))
    return select(x, ops.asarray([3], device=device))


@register_script("jit", "Under a compiler", ExpectedError("ShapeError", ("add",)))
def compile_shape_mismatch(ops: Any, device: Any) -> Any:
    return ops.jit(lambda x: ops.add(x, ops.ones(2, device=device)))(make_vector(ops, device))


@register_script("vmap", "Transforms", [2, None, 18])
def map_tree_function(ops: Any, device: Any) -> Any:
    loss, tree = make_loss_and_tree(ops, make_vector(ops, device), make_masked_vector(ops, device))
    return ops.vmap(loss, in_axes=(0, None))(tree, 2)


@register_script("stop_gradient", "Transforms", [1, 1])
def stop_gradient_in_dataclass(ops: Any, device: Any) -> Any:
    from dataclasses import make_dataclass

    parameters = make_dataclass("Parameters", ["weight"])
    x = ops.ones(2, device=device)
    return ops.grad(lambda x: ops.sum(x + ops.stop_gradient(parameters(x)).weight))(x)


@register_script(
    "stop_gradient",
    "Transforms",
    [1, 1],
    lambda backend: hasattr(builtins, "frozendict"),
)
def stop_gradient_in_frozendict(ops: Any, device: Any) -> Any:
    import builtins

    mapping, x = vars(builtins)["frozendict"], ops.ones(2, device=device)
    return ops.grad(lambda x: ops.sum(x + ops.stop_gradient(mapping(weight=x))["weight"]))(x)


@register_script("jit", "Transforms", True)
def change_attribute_between_calls(ops: Any, device: Any) -> Any:
    from tensorops.errors import DTypeError

    class Options:
        scale = 1.0

    options, x = Options(), ops.ones((), device=device)
    scale = ops.jit(lambda x, options: ops.multiply(x, options.scale))
    try:
        scale(x, options)
        options.scale = 3.0
        return float(scale(x, options)) == 3
    except DTypeError:
        return True


@register_script("jit", "Under a compiler", [[1, 1], [None, None]], has_compiler)
def compile_lengths_beyond_the_axis(ops: Any, device: Any) -> Any:
    values, lengths = ops.ones((2, 2), device=device), ops.asarray([5, -1], device=device)
    return ops.jit(lambda x, n: MaskedTensor.from_lengths(x, n, axis=1))(values, lengths)
