"""Ops that read the values or the mask of a tensor that may be plain or masked."""

from typing import Any

from tensorops import shapes
from tensorops.dtypes import BOOLEAN, SCALAR_KINDS, convert_scalar
from tensorops.errors import MaskError
from tensorops.kernels import Array, MaskedTensorBase, unwrap
from tensorops.kernels.basics import broadcast_like
from tensorops.kernels.tape import detach
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import op_spec
from tensorops.protocols import Operand, T


def fill_masked(ops: OpsBase[Any], values: Array, valid: Array, value: Any) -> Array:
    """Return `values` with a user's `value` where the compact mask `valid` is false."""
    op, k = "filled", ops._get_kernels(values)
    dtype = k.dtype_info_by_native[values.dtype]
    if type(value) in SCALAR_KINDS and (
        SCALAR_KINDS[type(value)] <= dtype.kind or (type(value) is int and value == 0)
    ):
        return k.fill(values, valid, convert_scalar(op, value, dtype))
    k, (values, item), _ = ops._canonicalize_operands(op, (values, value))
    if isinstance(item, MaskedTensorBase):
        raise MaskError(f"{op}: value must be a plain tensor; use ops.where(x.valid, x, value)")
    fill_value = ops._convert_update(op, item, values)
    shapes.check_broadcasts_to(op, fill_value.shape, values.shape)
    return k.where(valid, values, fill_value)


class MaskOps(OpsBase[T]):
    """For code that accepts plain and masked tensors. Every element of a plain tensor is valid."""

    _family = "conversion"

    @op_spec()
    def filled(self, x: Operand, /, value: Operand = 0) -> T:
        """Return a plain copy of `x`, with `value` at the masked-out elements.

        Args:
            x: A plain or masked tensor.
            value: A number or plain tensor that broadcasts to the shape of `x`.

        Raises:
            DTypeError: If `value` is of a higher kind than `x`, such as a float for integers.
            OverflowError: If `value` is an integer outside the range of the dtype of `x`.
            ShapeError: If `value` does not broadcast to the shape of `x`.
            MaskError: If `value` is a masked tensor.

        >>> ops.filled(MaskedTensor([1, 2], valid=[1, 0]), 9).tolist(), ops.filled([1, 2]).tolist()
        ([1, 9], [1, 2])
        """
        k, tensor = self._promote_operand("filled", x)
        valid = self._masked.get_parts(detach(tensor) if k is k.plain else tensor)[1]
        return fill_masked(self, unwrap(tensor), valid, value)

    @op_spec()
    def get_valid_mask(self, x: Operand, /) -> T:
        """Return a plain bool tensor of the shape of `x`, true at the valid elements.

        Args:
            x: A plain or masked tensor.

        >>> ops.get_valid_mask(MaskedTensor([1, 2], valid=[1, 0])).tolist()
        [True, False]
        >>> ops.get_valid_mask(ops.zeros(2)).tolist()
        [True, True]
        """
        k, (_, tensor) = self.kernels, self._promote_operand("get_valid_mask", x)
        values = detach(unwrap(tensor))
        if isinstance(tensor, MaskedTensorBase):
            return k.copy(broadcast_like(k, tensor._valid, values))
        return k.full_like(values, True, BOOLEAN)
