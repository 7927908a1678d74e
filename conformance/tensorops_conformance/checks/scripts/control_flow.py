"""Scripts for `scan`, `cond` and `while_loop`."""

# ruff: noqa: D103

from typing import Any

from tensorops import MaskedTensor

from .inputs import make_masked_vector, make_vector
from .registry import ExpectedError, register_script


@register_script("scan", "Padding invariance", [5, [1, None, 5]], reverse=False)
@register_script("scan", "Padding invariance", [7, [7, None, 3]], reverse=True)
def scan_masked_vector(ops: Any, device: Any, reverse: bool) -> Any:
    xs = make_masked_vector(ops, device)
    return ops.scan(lambda total, x: (x + 2 * total,) * 2, 0.0, xs, reverse=reverse)


@register_script("scan", "Nothing leaks", [3, 0, 1])
def differentiate_masked_product(ops: Any, device: Any) -> Any:
    differentiate = ops.grad(lambda xs: ops.scan(lambda total, x: (x * total, None), 1.0, xs)[0])
    return differentiate(make_masked_vector(ops, device))


@register_script("scan", "Errors", ExpectedError("DTypeError", ("scan", "init", "float32")))
def change_carry_dtype(ops: Any, device: Any) -> Any:
    return ops.scan(lambda total, x: (ops.add(total, x), None), 0, make_vector(ops, device))


@register_script("cond", "Masks", [[2, None, 6], [0, 0, 0]])
def select_masked_or_plain_branch(ops: Any, device: Any) -> Any:
    x = make_masked_vector(ops, device)
    return [
        ops.cond(x.sum() > limit, lambda x: 2 * x, lambda x: 0 * x.filled(0), x) for limit in (3, 5)
    ]


@register_script("cond", "Errors", ExpectedError("ShapeError", ("cond", "(3,)", "()")))
def return_different_shapes(ops: Any, device: Any) -> Any:
    return ops.cond(True, ops.negative, ops.sum, make_vector(ops, device))


@register_script("while_loop", "Masks", [8, None, None])
def grow_mask_in_loop(ops: Any, device: Any) -> Any:
    return ops.while_loop(
        lambda x: x.min() < 8,
        lambda x: MaskedTensor(2 * x, valid=x.filled(0) < 5),
        make_masked_vector(ops, device),
    )
