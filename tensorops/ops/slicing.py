"""Reading and writing by slices."""

import builtins
from functools import partial
from types import NoneType

from tensorops import shapes
from tensorops.dtypes import ANY
from tensorops.errors import DTypeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    mask_rule,
    unwrap,
    vjp_rule,
)
from tensorops.kernels.primitives import Key, Slices
from tensorops.kernels.tape import SparseGradient
from tensorops.ops.base import OpsBase
from tensorops.ops.keys import SliceKey, is_simple_key, normalize_key
from tensorops.ops.spec import SPECS, op_spec
from tensorops.protocols import Operand, T, X, update


@mask_rule(Primitives.slice)
def _slice_masked(m: MaskedKernels, x: Array, key: Key) -> Array:
    k = m.plain
    if not isinstance(x, MaskedTensorBase):
        return k.slice(x, key)
    values, valid = x._values, x._valid
    if valid.shape == values.shape:
        return m.wrap(k.slice(values, key), k.slice(valid, key))
    mask_key, axis = [], 0
    for part in key:
        if not isinstance(part, NoneType):
            if valid.shape[axis] == 1:
                part = builtins.slice(0, 1, 1) if isinstance(part, builtins.slice) else 0
            axis += 1
        mask_key.append(part)
    return m.wrap(k.slice(values, key), k.slice(valid, tuple(mask_key)))


@mask_rule(Primitives.narrow)
def _narrow_masked(m: MaskedKernels, x: Array, axis: int, start: int, stop: int) -> Array:
    values, valid = m.get_parts(x)
    if valid.shape[axis] != 1:
        valid = m.plain.narrow(valid, axis, start, stop)
    return m.wrap(m.plain.narrow(values, axis, start, stop), valid)


@mask_rule(Primitives.slice_assign)
def _slice_assign_masked(
    m: MaskedKernels, x: Array, key: Slices, value: Array, donate: bool
) -> Array:
    k, (values, valid), (new, new_valid) = m.plain, m.get_parts(x), m.get_parts(value)
    mask_key = list(key)
    for axis, part in enumerate(key):
        size = values.shape[axis]
        is_whole = (part.start, part.stop, part.step) == (0, size, 1)
        if is_whole and valid.shape[axis] == new_valid.shape[axis] == 1:
            mask_key[axis] = builtins.slice(0, 1, 1)
        else:
            valid = m.broadcast_mask(valid, axis, size)
    # Masks are shared between tensors, so donating one tensor does not donate its mask.
    valid = k.slice_assign(valid, tuple(mask_key), new_valid, False)
    return m.wrap(k.slice_assign(values, key, new, donate), valid)


def _add_to_slices(k: Kernels, key: Slices, total: Array, values: Array) -> Array:
    old = k.slice(total, key)
    return k.slice_assign(total, key, k.add(old, k.reshape(values, old.shape)), True)


@vjp_rule(Primitives.slice)
def _slice_vjp(k: Kernels, x: Array, key: Key) -> Vjp:
    shape = x.shape

    def pull_back(gradient: Array) -> SparseGradient:
        parts = [part for part in normalize_key("slice", key, shape)[0] if part is not None]
        slices = [
            part if isinstance(part, slice) else slice(part % size, part % size + 1, 1)
            for part, size in zip(parts, shape, strict=True)
        ]
        return SparseGradient(gradient, partial(_add_to_slices, k, tuple(slices)))

    return k.slice(x, key), [pull_back]


@vjp_rule(Primitives.narrow)
def _narrow_vjp(k: Kernels, x: Array, axis: int, start: int, stop: int) -> Vjp:
    key = [slice(0, size, 1) for size in x.shape]
    key[axis] = slice(start, stop, 1)
    add_to = partial(_add_to_slices, k, tuple(key))
    return k.narrow(x, axis, start, stop), [lambda gradient: SparseGradient(gradient, add_to)]


@vjp_rule(Primitives.slice_assign)
def _slice_assign_vjp(k: Kernels, x: Array, key: Slices, value: Array, donate: bool) -> Vjp:
    def pull_back_target(gradient: Array) -> Array:
        zero = k.full((1,) * gradient.ndim, 0, k.dtype_of(gradient), k.device_of(gradient))
        return k.slice_assign(gradient, key, zero, False)

    pullbacks = [pull_back_target, None, lambda gradient: k.slice(gradient, key)]
    return k.slice_assign(x, key, value, False), pullbacks


class SlicingOps(OpsBase[T]):
    """Reading and writing by slices.

    A slice has Python's semantics: its bounds are clipped, and its step may be negative. A `range`
    selects those of its indices that are in range. An int out of range, or a key with too many
    indices, raises `IndexError`; a step of zero raises `ValueError`.
    """

    _family = "indexing"

    @op_spec()
    def slice(self, x: X, key: SliceKey, /) -> X:
        """Return `x[key]`, which may be a view.

        Args:
            x: The tensor to read.
            key: An int, `slice`, `range`, `...` or None, or a tuple of them.

        >>> ops.slice(ops.arange(6), slice(None, None, -2)).tolist()
        [5, 3, 1]
        """
        k, tensor = self._promote_operand("slice", x)
        if self.kernels.clips_slices and not self._is_compiling():
            given = key if type(key) is tuple else (key,)
            if is_simple_key(given, tensor.shape):
                return k.slice(tensor, given)
        parts, _, reversed_axes = normalize_key("slice", key, tensor.shape)
        result = k.slice(tensor, parts)
        return k.flip(result, axis=reversed_axes) if reversed_axes else result

    @update
    @op_spec(ANY)
    def slice_assign(self, x: X, key: SliceKey, value: Operand, /, *, donate: bool = False) -> X:
        """Return `x` with `x[key]` replaced by `value`.

        Args:
            x: The tensor to update. The result has its shape and dtype.
            key: An int, `slice`, `range`, `...` or None, or a tuple of them.
            value: The new values, which broadcast to the shape of `x[key]`.
            donate: Whether the result may reuse the memory of `x`, which must not be used again.
                The cost is then proportional to the number of elements written.

        Raises:
            DTypeError: If `value` is of a higher kind than `x`.
            ShapeError: If `value` does not broadcast to the shape of `x[key]`.

        >>> ops.slice_assign(ops.arange(4), slice(1, 3), 9).tolist()
        [0, 9, 9, 3]
        """
        op = "slice_assign"
        k, (target, item), like = self._canonicalize_operands(op, (x, value))
        if isinstance(key, list):
            raise DTypeError(f"{op}: key cannot be a list; use select_assign")
        target = self._to_domain(op, SPECS[op].domain, target, like)
        updates = self._convert_update(op, item, target)
        parts, shape, reversed_axes = normalize_key(op, key, target.shape)
        shapes.check_broadcasts_to(op, updates.shape, shape)
        if k.dtype_of(updates).is_half and k.plain.tracks_gradient(unwrap(updates)):
            updates = k.broadcast_to(updates, shape)  # whose gradient accumulates in float32
        sizes = (1,) * (len(shape) - updates.ndim) + tuple(updates.shape)
        if reversed_axes:
            updates = k.flip(k.reshape(updates, sizes), axis=reversed_axes)
        slices, aligned, axis = [], [], 0
        for part in parts:
            if isinstance(part, NoneType):
                axis += 1
            elif isinstance(part, builtins.slice):
                slices.append(part)
                aligned.append(sizes[axis])
                axis += 1
            else:
                start = part + target.shape[len(slices)] if part < 0 else part
                slices.append(builtins.slice(start, start + 1, 1))
                aligned.append(1)
        donate = donate and self.kernels.allows_donation()
        return k.slice_assign(target, tuple(slices), k.reshape(updates, tuple(aligned)), donate)
