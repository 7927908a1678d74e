"""Scripts for donation, and for operands or results that share memory."""

# ruff: noqa: D103

from typing import Any

from tensorops import MaskedTensor

from .inputs import make_vector
from .registry import register_script


@register_script("slice_assign", "Slices", [0, 1, 0, 3, 2, 5, 4], donate=False)
@register_script("slice_assign", "Slices", [0, 1, 0, 3, 2, 5, 4], donate=True)
def assign_overlapping_slice(ops: Any, device: Any, donate: bool) -> Any:
    x = ops.asarray(list(range(7)), device=device)
    return ops.slice_assign(x, slice(2, None, 2), ops.slice(x, slice(0, 5, 2)), donate=donate)


@register_script("scatter", "Mutation", [1, 3, 2], donate=False)
@register_script("scatter", "Mutation", [1, 3, 2], donate=True)
def scatter_into_own_index(ops: Any, device: Any, donate: bool) -> Any:
    x = ops.asarray([1, 2, 0], device=device)
    return ops.scatter(x, x, x, axis=0, donate=donate)


@register_script("add", "Mutation", [4, 4, 4], donate=False)
@register_script("add", "Mutation", [4, 4, 4], donate=True)
def add_reversed_view(ops: Any, device: Any, donate: bool) -> Any:
    x = make_vector(ops, device)
    return ops.add(x, ops.flip(x), donate=donate)


@register_script("multiply", "Aliasing", [[1, None], [2, None], [1, None]])
def update_masks_in_place(ops: Any, device: Any) -> Any:
    from contextlib import suppress

    x = MaskedTensor(ops.asarray([1.0, 77.0], device=device), valid=[1, 0])
    tensors = x, x * 2, ops.astype(x, "float32", copy=True)
    for each in tensors:
        with suppress(ValueError):  # The mask may be read-only.
            keep = each.valid
            keep |= ops.ones(2, dtype="bool", device=device)
    return tensors


@register_script("vmap", "Aliasing", [[1, 2], [3, 4]])
def donate_unmapped_operand(ops: Any, device: Any) -> Any:
    zeros, rows = ops.zeros(2, device=device), ops.asarray([[1.0, 2], [3, 4]], device=device)
    return ops.vmap(lambda a, b: ops.add(a, b, donate=True), in_axes=(None, 0))(zeros, rows)


@register_script("grad", "Aliasing", [[0.5, 0.5], [0.5, 0.5]])
def halve_gradients_in_place(ops: Any, device: Any) -> Any:
    inputs = [ops.ones(2, device=device), ops.ones(2, device=device)]
    by_a, by_b = ops.grad(lambda pair: ops.sum(ops.add(*pair)))(inputs)
    by_a *= 0.5
    by_b *= 0.5
    return by_a, by_b
