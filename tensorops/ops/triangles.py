"""Triangular parts of matrices. The zeros that they add are valid."""

from tensorops import shapes
from tensorops.dtypes import ANY
from tensorops.kernels import Array, Kernels, MaskedKernels, decomposition, mask_rule
from tensorops.kernels.basics import make_indices
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import op_spec
from tensorops.protocols import T, X
from tensorops.shapes import as_int


def _make_triangle_mask(k: Kernels, op: str, x: Array, diagonal: int) -> Array:
    """Return the elements that `triangle` keeps, shaped to broadcast with `x`."""
    last_columns = make_indices(k, x, x.ndim - 2) + diagonal
    columns = make_indices(k, x, x.ndim - 1)
    return columns <= last_columns if op == "tril" else columns >= last_columns


@decomposition
def triangle(k: Kernels, op: str, x: Array, diagonal: int) -> Array:
    """Return the "tril" or "triu" of `x`."""
    return k.where(_make_triangle_mask(k, op, x, diagonal), x, k.make_scalar(0, k.dtype_of(x), x))


@mask_rule(triangle)
def _triangle_masked(m: MaskedKernels, op: str, x: Array, diagonal: int) -> Array:
    k, (values, valid) = m.plain, m.get_parts(x)
    zeroed = ~_make_triangle_mask(k, op, values, diagonal)
    return m.wrap(triangle(k, op, values, diagonal), valid | zeroed)


class TriangleOps(OpsBase[T]):
    """Triangular parts of matrices. The zeros that they add to a masked tensor are valid."""

    _family = "creation"

    def _extract_triangle(self, op: str, x: X, diagonal: int) -> X:
        k, tensor = self._promote_operand(op, x)
        shapes.check_rank(op, tensor.shape, 2)
        rows, columns = tensor.shape[-2:]
        offset = min(max(as_int(op, "k", diagonal), -rows), columns)
        return triangle(k, op, tensor, offset) if rows and columns else k.copy(tensor)

    @op_spec(ANY)
    def tril(self, x: X, /, *, k: int = 0) -> X:
        """Return `x` with zeros above diagonal `k`.

        Args:
            x: Matrices, of shape (..., rows, columns).
            k: The diagonal's offset: 0 is the main diagonal, and a positive one is above it.
        """
        return self._extract_triangle("tril", x, k)

    @op_spec(ANY)
    def triu(self, x: X, /, *, k: int = 0) -> X:
        """Return `x` with zeros below diagonal `k`.

        Args:
            x: Matrices, of shape (..., rows, columns).
            k: The diagonal's offset: 0 is the main diagonal, and a positive one is above it.
        """
        return self._extract_triangle("triu", x, k)
