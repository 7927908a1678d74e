"""Sums of products."""

from collections.abc import Sequence
from typing import Any, overload

from tensorops import shapes
from tensorops.dtypes import COMPLEX, NUMERIC
from tensorops.errors import ShapeError
from tensorops.kernels import Array, Primitives, decomposition, derive_mask_rule
from tensorops.kernels.basics import as_rows
from tensorops.ops import summation
from tensorops.ops.base import OpsBase
from tensorops.ops.einsum import einsum
from tensorops.ops.matrix_product import matmul
from tensorops.ops.spec import op_spec
from tensorops.ops.subscripts import Labels, parse_subscripts
from tensorops.protocols import M, Operand, T, X, binary
from tensorops.shapes import as_axes, as_axis, as_ints, as_size

MAX_EINSUM_OPERANDS = 64
"""The search for a contraction order takes cubic time in the number of operands."""


@decomposition
def dot(k: Primitives, a: Array, b: Array) -> Array:
    """Return the sum of products along the last axis; the others broadcast."""
    products = k.multiply(k.upcast_half(a), k.upcast_half(b))
    total = summation.sum(k, products, axis=(products.ndim - 1,), keepdims=False)
    return k.cast(total, k.dtype_of(a))


derive_mask_rule(dot)


class ContractionOps(OpsBase[T]):
    """Sums of products of numeric operands, in their promoted dtype.

    A product with a masked-out factor counts as zero, and a result is valid where at least one
    product is. Contracted axes of unequal sizes, and batch axes that do not broadcast, raise
    `ShapeError`.
    """

    _family = "contraction"

    @binary
    @op_spec(NUMERIC)
    def matmul(self, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1 @ x2`; leading axes broadcast.

        Args:
            x1: A tensor of shape (..., m, k), or a vector of size k.
            x2: A tensor of shape (..., k, n), or a vector of size k.

        Returns:
            A tensor of shape (..., m, n), without the m or n axis if that operand is a vector.

        >>> row = MaskedTensor(ops.asarray([[1, 50, 2]]), valid=[[1, 0, 1]])
        >>> ops.matmul(row, ops.asarray([[3], [4], [5]])).tolist()
        [[13]]
        """
        k, (a, b), dtype = self._promote_operands("matmul", x1, x2)
        left, right = a.shape, b.shape
        if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
            raise ShapeError(
                "matmul: x1 and x2 must have shapes (..., k) and (k,) or (..., k, n), "
                f"got {shapes.format_shapes(left, right)}"
            )
        if len(left) > 2 and len(right) > 2:
            shapes.broadcast("matmul", left[:-2], right[:-2])
        return self._round_result(k, matmul(k, a, b), a, dtype)

    @binary
    @op_spec(NUMERIC)
    def vecdot(self, x1: X, x2: Operand, /, *, axis: int = -1) -> X:
        """Return dot products along `axis`, with `x1` conjugated; the other axes broadcast.

        Args:
            x1: The left operand.
            x2: The right operand, of the same size on `axis`.
            axis: The axis to contract, counted in each operand before broadcasting.
        """
        op = "vecdot"
        k, pair, dtype = self._promote_operands(op, x1, x2)
        a, b = [as_rows(k, x, (as_axis(op, axis, x.ndim),)) for x in pair]
        if a.shape[-1] != b.shape[-1]:
            given = shapes.format_shapes(*[x.shape for x in pair])
            raise ShapeError(f"{op}: x1 and x2 must have equal sizes on axis={axis}, got {given}")
        shapes.broadcast(op, a.shape, b.shape)
        if self._dtype_info_by_native[a.dtype].kind == COMPLEX:
            a = k.conj(a)
        return k.cast(dot(k, a, b), dtype)

    @binary
    @op_spec(NUMERIC)
    def tensordot(
        self, x1: X, x2: Operand, /, *, axes: int | Sequence[int | Sequence[int]] = 2
    ) -> X:
        """Return the sum of products over pairs of axes.

        Args:
            x1: The left operand.
            x2: The right operand.
            axes: A count n, to contract the last n axes of `x1` with the first n of `x2`; or a pair
                that holds the axes of each operand.

        Returns:
            A tensor with the remaining axes of `x1`, followed by those of `x2`.
        """
        op = "tensordot"
        k, (a, b), dtype = self._promote_operands(op, x1, x2)
        if not isinstance(axes, (list, tuple)):
            count = as_size(op, "axes", axes)
            shapes.check_max_rank(op, count)
            axes = range(-count, 0), range(count)
        if len(axes) != 2:
            raise ShapeError(f"{op}: axes must be an int or a pair of sequences, got axes={axes}")
        left_axes = as_axes(op, as_ints(op, "axes", axes[0]), a.ndim)
        right_axes = as_axes(op, as_ints(op, "axes", axes[1]), b.ndim)
        if [a.shape[axis] for axis in left_axes] != [b.shape[axis] for axis in right_axes]:
            given = shapes.format_shapes(a.shape, b.shape)
            raise ShapeError(
                f"{op}: axes {left_axes} of x1 and {right_axes} of x2 must have equal sizes, "
                f"got {given}"
            )
        left = [f"a{axis}" for axis in range(a.ndim)]
        right = [
            left[left_axes[right_axes.index(i)]] if i in right_axes else f"b{i}"
            for i in range(b.ndim)
        ]
        output = [label for label in left + right if (label in left) != (label in right)]
        sizes = dict(zip(left + right, (*a.shape, *b.shape), strict=True))
        self._check_size(op, [sizes[label] for label in output])
        return k.cast(einsum(k, (tuple(left), tuple(right)), tuple(output), a, b), dtype)

    @overload
    def einsum(self, subscripts: str, /, *operands: T) -> T: ...
    @overload
    def einsum(self, subscripts: str, /, *operands: T | M) -> M: ...
    @op_spec(NUMERIC)
    def einsum(self, subscripts: str, /, *operands: Any) -> Any:
        """Return an Einstein summation.

        Args:
            subscripts: The axis labels, as in "ij,jk->ik". Axes under `...` broadcast; axes with
                the same letter must have equal sizes.
            *operands: One tensor per input term, at most 64.

        Raises:
            ValueError: If `subscripts` is malformed, or its term count differs from the operand
                count.

        >>> ops.einsum("ij,j->i", ops.asarray([[1, 2], [3, 4]]), ops.asarray([1, 1])).tolist()
        [3, 7]
        """
        if not operands:
            raise ValueError("einsum: expected at least one operand")
        if len(operands) > MAX_EINSUM_OPERANDS:
            raise ShapeError(
                f"einsum: {len(operands)} operands exceed the limit of {MAX_EINSUM_OPERANDS}; "
                "contract them in several calls"
            )
        k, tensors, dtype = self._promote_operands("einsum", *operands)
        inputs, output = parse_subscripts(subscripts, [x.ndim for x in tensors])
        sizes: dict[str, int] = {}
        for x, labels in zip(tensors, inputs, strict=True):
            for label, size in zip(labels, x.shape, strict=True):
                known = sizes.setdefault(label, size)
                if known != size and (label.isalpha() or 1 not in (known, size)):
                    given = shapes.format_shapes(*[x.shape for x in tensors])
                    raise ShapeError(
                        f"einsum: shapes {given} do not match subscripts={subscripts!r}"
                    )
                sizes[label] = size if known == 1 else known
        self._check_size("einsum", [sizes[label] for label in output])
        terms = [
            self._canonicalize_term(k, x, labels, sizes)
            for x, labels in zip(tensors, inputs, strict=True)
        ]
        result = einsum(k, tuple([term[1] for term in terms]), output, *[term[0] for term in terms])
        return k.cast(result, dtype)

    def _canonicalize_term(
        self, k: Primitives, x: Array, labels: Labels, sizes: dict[str, int]
    ) -> tuple[Array, Labels]:
        """Return a term without axes that broadcast, and with diagonals for repeated labels."""
        kept = tuple([label for axis, label in enumerate(labels) if x.shape[axis] == sizes[label]])
        if kept != labels:
            x, labels = k.reshape(x, tuple([sizes[label] for label in kept])), kept
        for label in kept:
            axes = tuple([axis for axis, other in enumerate(labels) if other == label])
            if len(axes) > 1:
                rows = as_rows(k, x, axes)
                step = sum([sizes[label] ** power for power in range(len(axes))])
                key = [slice(0, size, 1) for size in rows.shape[:-1]]
                x = k.slice(rows, (*key, slice(0, rows.shape[-1], step)))
                labels = (*[other for other in labels if other != label], label)
        return x, labels
