"""The validation of index tensors. Kernels get them as `index_dtype`, in range and non-negative.

A masked-out index is never range-checked, and holds 0 after `resolve_index`.
"""

import typing
from collections.abc import Callable
from typing import Any

from tensorops import shapes
from tensorops.dtypes import INT
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    derive_mask_rule,
    inline_decomposition,
    mask_rule,
    replace_values,
    unwrap,
)
from tensorops.ops.base import OpsBase
from tensorops.ops.literals import PYTHON_DATA, Literal, as_literal

Mode = typing.Literal["raise", "clip"]


def convert_index(
    ops: OpsBase[Any], op: str, item: Any, like: Array, axis: int, size: int, mode: str
) -> Array:
    """Return a canonical operand as a tensor of `index_dtype`."""
    k, index_dtype = ops.kernels, ops.kernels.index_dtype
    if mode != "raise":
        ops._check_choice(op, "mode", mode, ("raise", "clip"))
    if type(item) in PYTHON_DATA:
        literal = as_literal(item)
        if literal.types - {int}:
            given = ", ".join(sorted([kind.__name__ for kind in literal.types]))
            raise DTypeError(f"{op}: index must contain only ints, got {given}")
        if mode == "clip":
            clipped = [min(max(value, -size), size) for value in literal.values]
            literal = Literal(literal.shape, clipped, literal.types)
        elif literal.values:
            shapes.check_index(op, max(literal.values), axis, size)
            shapes.check_index(op, min(literal.values), axis, size)
        return ops._convert_operand(op, literal, index_dtype, like)
    dtype = ops._dtype_info_by_native[item.dtype]
    if dtype is index_dtype:
        return item
    if dtype.kind != INT:
        raise DTypeError(f"{op}: index must have an integer dtype, got {dtype.name}")
    index = k.cast(unwrap(item), index_dtype)
    if dtype.max > index_dtype.max:  # a wrapped index is too large, not negative
        index = k.where(index < 0, k.make_scalar(index_dtype.max, index_dtype, index), index)
    return replace_values(item, index)


@inline_decomposition
def resolve_index(k: Kernels, op: str, index: Array, axis: int, size: int, clip: bool) -> Array:
    """Wrap negative indices. Clip those out of range if `clip`, or else raise `IndexError`."""
    if 0 in index.shape:
        return index
    readable = not clip and k.is_cheap_to_read(index)
    if readable and int(k.min(index)) >= 0 and int(k.max(index)) < size:
        return index
    if not clip or size == 0:
        index = k.require(
            index,
            (index >= -size) & (index < size),
            IndexError,
            f"{op}: index out of range",
            lambda value: shapes.describe_index(value, axis, size),
        )
    # Clipped even after the check, which a compiler may schedule after the access.
    dtype = k.index_dtype
    index = k.maximum(index, k.make_scalar(-size, dtype, index))
    index = k.minimum(index, k.make_scalar(size - 1, dtype, index))
    return k.where(index < 0, index + size, index)


@mask_rule(resolve_index)
def _resolve_index_masked(
    m: MaskedKernels, op: str, index: Array, axis: int, size: int, clip: bool
) -> Array:
    k = m.plain
    if not isinstance(index, MaskedTensorBase):
        return resolve_index(k, op, index, axis, size, clip)
    positions, valid = m.filled(index, 0), index._valid
    if size:
        return m.wrap(resolve_index(k, op, positions, axis, size, clip), valid)
    positions = k.require(
        positions,
        k.broadcast_to(~valid, positions.shape),
        IndexError,
        f"{op}: index out of range",
        lambda value: shapes.describe_index(value, axis, size),
    )
    return m.wrap(positions * 0, valid)


@inline_decomposition
def apply_indexed(
    k: Primitives,
    op: str,
    kernel: Callable[[Array], Array],
    x: Array,
    index: Array,
    axis: int,
    clip: bool,
) -> Array:
    """Return `kernel(index)`, which indexes `axis` of `x`, once `index` is resolved.

    A backend whose kernels check indices themselves overrides this, to save a pass over them.
    """
    return kernel(resolve_index(k, op, index, axis, x.shape[axis], clip))


derive_mask_rule(apply_indexed)


def check_index_shape(op: str, index: Any, shape: Any, axis: int, *, expand_input: bool) -> None:
    """Raise unless shape `index` broadcasts to `shape` on every axis except `axis`.

    With `expand_input`, `shape` may broadcast to `index` too.
    """
    is_compatible = len(index) == len(shape)
    for other in range(len(shape) if is_compatible else 0):
        if other != axis and index[other] != shape[other] and index[other] != 1:
            is_compatible = is_compatible and expand_input and shape[other] == 1
    if not is_compatible:
        hint = ""
        if len(index) < len(shape):
            hint = "; add axes of size 1, as in index[..., None]"
        if len(index) == 1 < len(shape):
            hint += f", or use {'take' if expand_input else 'select_assign'} for whole slices"
        raise ShapeError(
            f"{op}: index must have the rank of x and broadcast except on axis={axis}, got index "
            f"shape {shapes.format_shapes(index)} and x shape {shapes.format_shapes(shape)}{hint}"
        )
