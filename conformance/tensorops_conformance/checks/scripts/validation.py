"""Scripts for value checks, integer overflow and size limits."""

# ruff: noqa: D103

from typing import Any

from .inputs import make_vector
from .registry import ExpectedError, is_32_bit, register_script


@register_script("sum", "32-bit mode", ExpectedError("OverflowError", ("sum",)), is_32_bit)
def overflow_sum(ops: Any, device: Any) -> Any:
    return ops.sum(ops.asarray([2_000_000_000] * 2, dtype="int32", device=device))


@register_script(
    "cumulative_sum", "32-bit mode", ExpectedError("OverflowError", ("cumulative_sum",)), is_32_bit
)
def overflow_cumulative_sum(ops: Any, device: Any) -> Any:
    return ops.cumulative_sum(ops.asarray([2_000_000_000] * 2, dtype="int32", device=device))


@register_script("prod", "32-bit mode", ExpectedError("OverflowError", ("prod",)), is_32_bit)
def overflow_prod(ops: Any, device: Any) -> Any:
    return ops.prod(ops.asarray([2_000_000_000] * 2, dtype="int32", device=device))


@register_script(
    "cumulative_prod",
    "32-bit mode",
    ExpectedError("OverflowError", ("cumulative_prod",)),
    is_32_bit,
)
def overflow_cumulative_prod(ops: Any, device: Any) -> Any:
    return ops.cumulative_prod(ops.asarray([2_000_000_000] * 2, dtype="int32", device=device))


@register_script("require", "Errors", [1, 2, 3], bound=0)
@register_script("require", "Errors", ExpectedError("ValueError", ("too small",)), bound=1)
def require_lower_bound(ops: Any, device: Any, bound: int) -> Any:
    x = make_vector(ops, device)
    return ops.require(x, ops.greater(x, bound), ValueError, "too small")


@register_script("index_select", "Indices", ExpectedError("IndexError", ("57", "axis 0", "size 3")))
def select_out_of_range(ops: Any, device: Any) -> Any:
    return ops.index_select(make_vector(ops, device), ops.asarray([0, 57], device=device))


@register_script("repeat", "Limits", ExpectedError("TensorOpsError", ("repeat",)))
def repeat_too_often(ops: Any, device: Any) -> Any:
    return ops.repeat(ops.ones(4, device=device), 2**62)


@register_script("einsum", "Limits", ExpectedError("TensorOpsError", ("einsum",)))
def contract_too_many_operands(ops: Any, device: Any) -> Any:
    return ops.einsum(",".join("i" * 120), *[ops.ones(2, device=device)] * 120)


@register_script("zeros", "Limits", ExpectedError("TensorOpsError", ("zeros",)))
def allocate_overflowing_shape(ops: Any, device: Any) -> Any:
    return ops.zeros((2**40, 2**40), device=device)


@register_script("asarray", "Limits", ExpectedError("TensorOpsError", ("asarray",)))
def convert_deeply_nested_list(ops: Any, device: Any) -> Any:
    nested: Any = 1.0
    for _ in range(5000):
        nested = [nested]
    return ops.asarray(nested, device=device)
