"""Einstein summation as sums and matrix products, on plain or masked kernels."""

import math
from collections.abc import Sequence
from typing import Any

from tensorops import shapes
from tensorops.dtypes import DType
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    decomposition,
    mask_rule,
    unwrap,
)
from tensorops.kernels.accuracy import compute_in_double
from tensorops.ops import summation
from tensorops.ops.matrix_product import matmul
from tensorops.ops.subscripts import Labels

Term = tuple[Any, Labels]


@decomposition
def einsum(k: Kernels, inputs: tuple[Labels, ...], output: Labels, *operands: Array) -> Array:
    """Multiply the operands and sum over the labels that `output` lacks."""
    if _may_overflow_early(inputs, output, k.dtype_of(operands[0])):
        return compute_in_double(k, lambda *x: _contract(k, inputs, output, x), *operands)
    return _contract(k, inputs, output, operands)


@mask_rule(einsum)
def _einsum_masked(
    m: MaskedKernels, inputs: tuple[Labels, ...], output: Labels, *operands: Array
) -> Array:
    dtype = m.dtype_of(operands[0])
    if _may_overflow_early(inputs, output, dtype):
        wide = m.plain.get_widest_float(unwrap(operands[0]))
        result = _contract(m, inputs, output, [m.cast(x, wide) for x in operands])
        return m.wrap(*m.get_parts(m.cast(result, dtype)))
    return m.wrap(*m.get_parts(_contract(m, inputs, output, operands)))


def _may_overflow_early(inputs: Sequence[Labels], output: Labels, dtype: DType) -> bool:
    """Return whether `_contract` sums an operand in float32 before another can scale it."""
    labels = [label for term in (*inputs, output) for label in term]
    is_summed_alone = any([labels.count(label) == 1 for label in labels])
    return len(inputs) > 1 and is_summed_alone and dtype.name in ("float32", "bfloat16")


def _contract(
    k: Primitives, inputs: Sequence[Labels], output: Labels, operands: Sequence[Any]
) -> Any:
    """Return the einsum of `operands`, multiplying the pair with the smallest result first."""
    dtype = k.dtype_of(operands[0])
    if len(inputs) == 1 and len(inputs[0]) == len(output):
        operands = [k.copy(operands[0])]  # a transpose alone would be a view
    elif not _is_one_matmul(inputs, output):  # half precision is rounded once, at the end
        operands = [k.upcast_half(x) for x in operands]
    terms = list(zip(operands, inputs, strict=True))
    sizes = {label: x.shape[axis] for x, labels in terms for axis, label in enumerate(labels)}
    while len(terms) > 1:
        first, second, kept = 0, 1, output
        if len(terms) > 2:
            first, second, kept = _find_cheapest_pair(terms, output, sizes)
            shapes.check_size("einsum: an intermediate result", [sizes[label] for label in kept])
        product = _multiply(k, terms[first], terms[second], kept, sizes)
        terms = [term for i, term in enumerate(terms) if i not in (first, second)] + [product]
    x, labels = _sum_out(k, terms[0], output)
    return k.cast(k.permute_dims(x, tuple([labels.index(label) for label in output])), dtype)


def _is_one_matmul(inputs: Sequence[Labels], output: Labels) -> bool:
    """Return whether there are two operands, which both have all the summed labels."""
    summed = [sorted([label for label in labels if label not in output]) for labels in inputs]
    return len(summed) == 2 and summed[0] == summed[1] and len(summed[0]) > 0


def _find_cheapest_pair(
    terms: Sequence[Term], output: Labels, sizes: dict[str, int]
) -> tuple[int, int, Labels]:
    """Return the indices of the two terms with the smallest product, and that product's labels."""
    use_counts = {label: int(label in output) for label in sizes}
    for _, labels in terms:
        for label in labels:
            use_counts[label] += 1
    best: tuple[int, int, Labels] = (0, 1, ())
    min_cost = None
    for second in range(len(terms)):
        for first in range(second):
            left, right = terms[first][1], terms[second][1]
            kept = [label for label in left if use_counts[label] > 1 + (label in right)]
            kept += [label for label in right if label not in left and use_counts[label] > 1]
            cost = math.prod([sizes[label] for label in kept])
            if min_cost is None or cost < min_cost:
                best, min_cost = (first, second, tuple(kept)), cost
    return best


def _sum_out(k: Primitives, term: Term, kept: Labels) -> Term:
    x, labels = term
    axes = tuple([axis for axis, label in enumerate(labels) if label not in kept])
    if not axes:
        return term
    total = k.cast(summation.sum(k, x, axis=axes, keepdims=False), k.dtype_of(x))
    return total, tuple([label for label in labels if label in kept])


def _multiply(k: Primitives, left: Term, right: Term, kept: Labels, sizes: dict[str, int]) -> Term:
    left, right = _sum_out(k, left, kept + right[1]), _sum_out(k, right, kept + left[1])
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label in right[1] and label not in kept]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]

    def reshape_to_matrices(term: Term, row_labels: list[str], column_labels: list[str]) -> Any:
        x = k.permute_dims(
            term[0], tuple([term[1].index(label) for label in batch + row_labels + column_labels])
        )
        groups = [[label] for label in batch] + [row_labels, column_labels]
        return k.reshape(
            x, tuple([math.prod([sizes[label] for label in group]) for group in groups])
        )

    a, b = reshape_to_matrices(left, rows, inner), reshape_to_matrices(right, inner, columns)
    product = matmul(k, a, b) if inner else k.multiply(a, b)
    labels = (*batch, *rows, *columns)
    return k.reshape(product, tuple([sizes[label] for label in labels])), labels
