"""The linear layer."""

import math

from tensorops import shapes
from tensorops.dtypes import NUMERIC
from tensorops.errors import ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Vjp,
    decomposition,
    inline_decomposition,
    mask_rule,
    unwrap,
    vjp_rule,
)
from tensorops.kernels.autodiff import pass_through
from tensorops.kernels.basics import transpose
from tensorops.ops.accumulation import select_assign
from tensorops.ops.base import OpsBase
from tensorops.ops.elementwise import broadcast_half, elementwise, elementwise_into
from tensorops.ops.indexing import index_select
from tensorops.ops.matrix_product import matmul
from tensorops.ops.sets import find_nonzero
from tensorops.ops.spec import op_spec
from tensorops.protocols import Operand, T, X

_MIN_PACKING_COST = 1 << 22
"""The minimum multiplication count of a `linear` for which skipping masked-out rows is faster."""


@decomposition
def linear(k: Kernels, x: Array, weight: Array, bias: Array | None) -> Array:
    """Return `x @ weight.T + bias`."""
    # One large product is much faster than a batch of small ones.
    rows = k.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    result = matmul(k, rows, k.permute_dims(weight, (1, 0)))
    if bias is not None:
        result = elementwise_into(k, "add", result, broadcast_half(k, bias, result.shape))
    return k.reshape(result, (*x.shape[:-1], weight.shape[0]))


@decomposition
def linear_where(k: Kernels, x: Array, valid: Array, weight: Array, bias: Array | None) -> Array:
    """Like `linear`, where `valid` has size 1 on the last axis and selects whole rows."""
    rows, width = math.prod(x.shape[:-1]), weight.shape[0]
    if k.is_cheap_to_read(valid) and rows * x.shape[-1] * width >= _MIN_PACKING_COST:
        flat_valid = k.reshape(k.broadcast_to(valid, (*x.shape[:-1], 1)), (rows,))
        (index,) = find_nonzero(k, "linear", flat_valid)
        if index.shape[0] == rows:
            return linear(k, x, weight, bias)
        if index.shape[0] <= 0.9 * rows:
            packed = index_select(k, k.reshape(x, (rows, x.shape[-1])), index, 0)
            unpacked = unpack_rows(k, linear(k, packed, weight, bias), index, rows)
            return k.reshape(unpacked, (*x.shape[:-1], width))
    if k.tracks_gradient(x) or k.tracks_gradient(weight):
        x = k.fill(x, valid, 0)
    with k.quiet():
        return linear(k, x, weight, bias)


@inline_decomposition
def unpack_rows(k: Kernels, packed: Array, index: Array, rows: int) -> Array:
    """Return `rows` rows of zeros with those of `packed` at the distinct positions `index`."""
    zeros = k.full((rows, packed.shape[1]), 0, k.dtype_of(packed), k.device_of(packed))
    return select_assign(k, zeros, index, packed, 0, "set", True)


@vjp_rule(linear)
def _linear_vjp(k: Kernels, x: Array, weight: Array, bias: Array | None) -> Vjp:
    def as_matrix(values: Array) -> Array:
        return k.reshape(k.upcast_half(values), (math.prod(x.shape[:-1]), values.shape[-1]))

    return linear(k, x, weight, bias), [
        lambda gradient: k.reshape(matmul(k, as_matrix(gradient), k.upcast_half(weight)), x.shape),
        lambda gradient: matmul(k, transpose(k, as_matrix(gradient)), as_matrix(x)),
        pass_through,
    ]


@mask_rule(linear)
def _linear_masked(m: MaskedKernels, x: Array, weight: Array, bias: Array | None) -> Array:
    if m.masks_whole_rows(x, weight, bias):
        return m.wrap(linear_where(m.plain, unwrap(x), x._valid, weight, bias), x._valid)
    result = matmul(m, x, m.permute_dims(weight, (1, 0)))
    if bias is None:
        return result
    biased = elementwise(m, "add", result, m.broadcast_to(bias, tuple(result.shape)))
    return m.wrap(*m.get_parts(biased))


def check_vector(op: str, parameter: str, x: Array | None, size: int) -> None:
    """Raise unless the optional `parameter` of a layer is a vector of `size` elements."""
    if x is not None and tuple(x.shape) != (size,):
        raise ShapeError(
            f"{op}: {parameter} must have shape ({size},), got {shapes.format_shapes(x.shape)}"
        )


class ModelOps(OpsBase[T]):
    """The linear layer. It skips masked-out elements. Incompatible shapes raise `ShapeError`."""

    _family = "models"

    @op_spec(NUMERIC)
    def linear(self, x: X, weight: Operand, bias: Operand | None = None) -> X:
        """Return `x @ weight.T + bias`, of shape (..., out).

        Args:
            x: The input, of shape (..., in).
            weight: The weight matrix, of shape (out, in).
            bias: The bias, of shape (out,), or None.

        >>> ops.linear(ops.ones((1, 2)), ops.asarray([[1.0, 2.0]]), ops.ones(1)).tolist()
        [[4.0]]
        """
        k, (rows, matrix, shift), dtype = self._promote_optional("linear", x, weight, bias)
        shapes.check_rank("linear", rows.shape, 1)
        if matrix is None:
            raise self._make_operand_error("linear", matrix)
        if matrix.ndim != 2 or matrix.shape[1] != rows.shape[-1]:
            raise ShapeError(
                f"linear: weight must have shape (out, {rows.shape[-1]}) for x of shape "
                f"{shapes.format_shapes(rows.shape)}, got {shapes.format_shapes(matrix.shape)}"
            )
        check_vector("linear", "bias", shift, matrix.shape[0])
        return self._round_result(k, linear(k, rows, matrix, shift), rows, dtype)
