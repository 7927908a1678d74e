"""The matrix product. A term with a masked-out factor is zero; a sum is valid if any term is."""

import math
from functools import partial
from typing import Any

from tensorops import shapes
from tensorops.dtypes import COMPLEX, FLOAT, FLOAT32, FLOAT64
from tensorops.kernels import Array, Kernels, MaskedKernels, Primitives, Vjp, mask_rule, vjp_rule
from tensorops.kernels.basics import transpose
from tensorops.ops import summation

_LONG_INNER_SIZE = 1 << 15
"""Above this inner size, the running float32 sums of a framework's matrix product drift."""

_LONG_VECTOR_SIZE = 1 << 13
"""The same for a product with a vector, which BLAS does not sum in blocks."""

_INNER_BLOCK_SIZE = 1 << 11


def matmul(k: Primitives, a: Any, b: Any) -> Any:
    """Return `a @ b` with the plain or masked kernels `k`, without drift."""
    inner = a.shape[-1]
    # Under a compiler, the comparison would constrain a dynamic size.
    if type(inner) is int and not k.plain.is_compiling() and inner > _LONG_VECTOR_SIZE:
        dtype = k.dtype_of(a)
        may_drift = dtype.kind >= FLOAT and dtype.precision < FLOAT64.precision
        has_vector = a.ndim == 1 or b.ndim == 1 or 1 in (a.shape[-2], b.shape[-1])
        is_long = inner > _LONG_INNER_SIZE or (has_vector and not dtype.is_half)
        if may_drift and is_long and 0 not in (*a.shape, *b.shape):
            return _matmul_in_blocks(k, a, b)
    return k.matmul(a, b)


def _matmul_in_blocks(k: Primitives, a: Any, b: Any) -> Any:
    """Return `a @ b` for a long inner axis, as a drift-free sum of the products of its blocks."""
    left = k.upcast_half(a if a.ndim > 1 else k.reshape(a, (1, *a.shape)))
    right = k.upcast_half(b if b.ndim > 1 else k.reshape(b, (*b.shape, 1)))
    *left_batch, rows, inner = left.shape
    *right_batch, _, columns = right.shape
    # Blocks of this size have products that together are no larger than an operand.
    size = min(max(_INNER_BLOCK_SIZE, min(rows, columns)), inner)
    count, tail_start = inner // size, inner - inner % size
    left_blocks = k.narrow(left, left.ndim - 1, 0, tail_start)
    left_blocks = k.reshape(left_blocks, (*left_batch, rows, count, size))
    left_blocks = k.permute_dims(
        left_blocks, (*range(left.ndim - 2), left.ndim - 1, left.ndim - 2, left.ndim)
    )
    right_blocks = k.narrow(right, right.ndim - 2, 0, tail_start)
    products = k.matmul(left_blocks, k.reshape(right_blocks, (*right_batch, count, size, columns)))
    axis = products.ndim - 3
    if tail_start < inner:
        tail = k.matmul(
            k.narrow(left, left.ndim - 1, tail_start, inner),
            k.narrow(right, right.ndim - 2, tail_start, inner),
        )
        tail = k.reshape(tail, shapes.replace_axis(products.shape, axis, 1))
        products = k.concat([products, tail], axis=axis)
    total = summation.sum(k, products, axis=(axis,), keepdims=False)
    shape = (*total.shape[:-2], *[rows][: a.ndim - 1], *[columns][: b.ndim - 1])
    return k.cast(k.reshape(total, shape), k.dtype_of(a))


@vjp_rule(Primitives.matmul)
def _matmul_vjp(k: Kernels, a: Array, b: Array) -> Vjp:
    left = a if a.ndim > 1 else k.reshape(a, (1, *a.shape))
    right = b if b.ndim > 1 else k.reshape(b, (*b.shape, 1))

    def as_matrices(gradient: Array) -> Array:
        batch = gradient.shape[: gradient.ndim - (a.ndim > 1) - (b.ndim > 1)]
        return k.upcast_half(k.reshape(gradient, (*batch, left.shape[-2], right.shape[-1])))

    def pull_back_left(gradient: Array) -> Array:
        return matmul(k, as_matrices(gradient), transpose(k, k.upcast_half(right)))

    def pull_back_right(gradient: Array) -> Array:
        rows, gradient = k.upcast_half(left), as_matrices(gradient)
        if right.ndim == 2:  # one product sums over the batch too
            count = math.prod(rows.shape[:-1])
            rows = k.reshape(rows, (count, rows.shape[-1]))
            gradient = k.reshape(gradient, (count, gradient.shape[-1]))
        product = matmul(k, transpose(k, rows), gradient)
        return product if b.ndim > 1 else k.reshape(product, product.shape[:-1])

    return k.matmul(a, b), [pull_back_left, pull_back_right]


@mask_rule(Primitives.matmul)
def _matmul_masked(m: MaskedKernels, a: Array, b: Array) -> Array:
    if b.ndim == 1 and m.masks_whole_rows(a, b):  # compilers fuse a product with a vector
        product = m.plain.quietly(m.plain.matmul, m.zero_masked_rows(a, b), b)
        return m.wrap(product, m.plain.reshape(a._valid, tuple(a._valid.shape[:-1])))
    if a.ndim == 1 or b.ndim == 1:
        left = m.reshape(a, (1, *a.shape)) if a.ndim == 1 else a
        right = m.reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
        product = m.matmul(left, right)
        added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
        shape = shapes.get_reduced_shape(
            product.shape, [product.ndim + axis for axis in added], False
        )
        return m.reshape(product, shape)
    k, (left, rows), (right, columns) = m.plain, m.get_parts(a), m.get_parts(b)
    masks_inner_axis = rows.shape[-1] != 1 or columns.shape[-2] != 1
    if masks_inner_axis and left.shape[-1] != 0 and _masks_whole_terms(left, rows, right, columns):
        # Both factors of a masked-out term become zero, which avoids `inf * 0`.
        terms = rows & transpose(k, columns)
        left = k.fill(left, terms, 0)
        product = k.quietly(k.matmul, left, k.fill(right, transpose(k, terms), 0))
        return m.wrap(product, k.any(terms, axis=(terms.ndim - 1,), keepdims=True))
    if masks_inner_axis or k.tracks_gradient(left) or k.tracks_gradient(right):
        left, right = m.filled(a, 0), m.filled(b, 0)
    with k.quiet():
        result = k.matmul(left, right)
        if left.shape[-1] == 0:
            return m.wrap(result, m.make_uniform_mask(result, False))
        if masks_inner_axis and k.dtype_of(left).kind >= FLOAT:
            has_nan = k.any(k.isnan(result), axis=tuple(range(result.ndim)), keepdims=False)
            operands = result, left, rows, right, columns
            result = k.replace_if(has_nan, partial(_repair_product, m), result, *operands)
    return m.wrap(result, m.match_rank(_compute_product_mask(m, rows, columns), result.ndim))


def _masks_whole_terms(left: Array, rows: Array, right: Array, columns: Array) -> bool:
    """Return whether the masks vary only along the inner axis, and the batch that both have."""
    is_by_term = rows.shape[-2] == 1 and columns.shape[-1] == 1
    return is_by_term and left.ndim == right.ndim and left.shape[:-2] == right.shape[:-2]


def _compute_product_mask(m: MaskedKernels, rows: Array, columns: Array) -> Array:
    k = m.plain
    if rows.shape[-1] != 1 and columns.shape[-2] != 1:
        return k.matmul(k.cast(rows, FLOAT32), k.cast(columns, FLOAT32)) > 0
    any_left = k.any(rows, axis=(rows.ndim - 1,), keepdims=True)
    return k.bitwise_and(any_left, k.any(columns, axis=(columns.ndim - 2,), keepdims=True))


def _repair_product(
    m: MaskedKernels, product: Array, left: Array, rows: Array, right: Array, columns: Array
) -> Array:
    """Return the `product` in which a masked-out zero times an infinity or NaN is zero.

    Finite factors are multiplied as usual. The others are counted, in products of flags.
    """
    k, dtype = m.plain, m.plain.dtype_of(product)

    def count_pairs(nonfinite: list[Array], other: list[Array]) -> Array:
        first, second = [[k.cast(x, FLOAT32) for x in pair] for pair in (nonfinite, other)]
        return k.matmul(first[0], second[1]) + k.matmul(second[0], first[1])

    finite = [k.isfinite(left), k.isfinite(right)]
    result = k.matmul(k.fill(left, finite[0], 0), k.fill(right, finite[1], 0))
    masks = [k.broadcast_to(rows, left.shape), k.broadcast_to(columns, right.shape)]
    count = count_pairs([~flags for flags in finite], masks)
    if dtype.kind == COMPLEX:
        special = k.full_like(product, math.nan, dtype)
        return k.where(count == 0, result, k.replace_value(product, special))
    signs = [k.cast(x > 0, FLOAT32) - k.cast(x < 0, FLOAT32) for x in (left, right)]
    infinite = [k.fill(sign, ~flags, 0) for sign, flags in zip(signs, finite, strict=True)]
    balance = count_pairs(infinite, signs)
    special = k.fill(k.full_like(product, math.nan, dtype), balance != count, math.inf)
    special = k.fill(special, balance != -count, -math.inf)
    return k.where(count == 0, result, k.replace_value(product, special))
