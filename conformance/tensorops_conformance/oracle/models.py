"""Contractions and normalization. A product with a masked-out factor is omitted from its sum."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from . import scalars
from .arrays import (
    Array,
    Shape,
    apply_elementwise,
    broadcast_shapes,
    build_array,
    cast,
    cast_operand,
    filter_valid,
    get_common_dtype,
    iterate_positions,
    normalize_axes,
    normalize_axis,
)
from .dtypes import get_float_dtype, get_kind, require
from .shape import matrix_transpose, moveaxis

Labels = Sequence[Hashable]


def _promote_factors(*operands: Array) -> tuple[str, list[Array]]:
    """The result's dtype, and the operands in a dtype in which no later step rounds."""
    dtype = get_common_dtype(*operands)
    require(get_kind(dtype) != "b", "DTypeError")
    arrays = [cast_operand(x, dtype) for x in operands]
    return dtype, [cast(x, "float64") if get_kind(dtype) == "f" else x for x in arrays]


def _contract(operands: Sequence[Array], inputs: Sequence[Labels], output: Labels) -> Array:
    """Sum products over the labels that `output` lacks. Int labels are axes that broadcast."""
    dtype, arrays = _promote_factors(*operands)
    sizes: dict[Hashable, int] = {}
    for x, labels in zip(arrays, inputs, strict=True):
        require(len(labels) == x.ndim, "ShapeError")
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            require(isinstance(label, int) or known == size, "ShapeError")
            (sizes[label],) = broadcast_shapes((known,), (size,))
    summed = [label for label in sizes if label not in output]
    masked = any(x.masked for x in arrays)

    def value(position: Shape) -> Any:
        products = []
        for rest in iterate_positions(sizes[label] for label in summed):
            at = dict(zip([*output, *summed], position + rest, strict=True))
            factors = [x[[at[i] for i in labels]] for x, labels in zip(arrays, inputs, strict=True)]
            if None not in factors:
                products.append(math.prod(factors))
        return scalars.sum_exactly(products) if products or not masked else None

    result = build_array([sizes[label] for label in output], dtype, value)
    return replace(result, masked=masked)


def _make_batch_labels(ndim: int) -> list[Hashable]:
    return list(range(-ndim, 0))


def matmul(x1: Array, x2: Array) -> Array:
    """The matrix product, over batch axes that broadcast."""
    require(x1.ndim and x2.ndim, "ShapeError")
    rows, columns = ["i"] * (x1.ndim > 1), ["j"] * (x2.ndim > 1)
    inputs = [
        [*_make_batch_labels(x1.ndim - 2), *rows, "k"],
        [*_make_batch_labels(x2.ndim - 2), "k", *columns],
    ]
    output = [*_make_batch_labels(max(x1.ndim, x2.ndim) - 2), *rows, *columns]
    return _contract([x1, x2], inputs, output)


def vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    """The dot product along `axis`, with `x1` conjugated."""
    conjugate = replace(apply_elementwise(lambda v: v.conjugate(), x1.dtype, x1), masked=x1.masked)
    pair = [replace(moveaxis(x, axis, -1), masked=x.masked) for x in (conjugate, x2)]
    inputs = [[*_make_batch_labels(x.ndim - 1), "k"] for x in pair]
    return _contract(pair, inputs, _make_batch_labels(max(x1.ndim, x2.ndim) - 1))


def tensordot(x1: Array, x2: Array, *, axes: Any = 2) -> Array:
    """Pairs of axes summed over; the other axes of `x1`, then of `x2`, remain."""
    if isinstance(axes, int):
        require(0 <= axes <= min(x1.ndim, x2.ndim), "ValueError")
        axes = range(-axes, 0), range(axes)
    inputs = []
    for side, x, chosen in zip("ab", (x1, x2), axes, strict=True):
        paired = normalize_axes(tuple(chosen), x.ndim)
        labels = [f"k{paired.index(a)}" if a in paired else f"{side}{a}" for a in range(x.ndim)]
        inputs.append(labels)
    return _contract([x1, x2], inputs, [i for labels in inputs for i in labels if i[0] != "k"])


def einsum(subscripts: str, *operands: Array) -> Array:
    """Einstein summation."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), "ValueError")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))

    def labels(term: str, extra: int) -> list[Hashable]:
        before, dots, after = term.partition("...")
        return [*before, *_make_batch_labels(extra if dots else 0), *after]

    pairs = zip(terms, operands, strict=True)
    extras = [x.ndim - len(term) + 3 if "..." in term else 0 for term, x in pairs]
    return _contract(operands, list(map(labels, terms, extras)), labels(right, max(extras)))


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """`x @ weight.T + bias`."""
    dtype, (x, weight, *biases) = _promote_factors(*filter_valid([x, weight, bias]))
    require(weight.ndim == 2 and x.ndim > 0, "ShapeError")
    require(bias is None or bias.shape == weight.shape[:1], "ShapeError")
    batch = _make_batch_labels(x.ndim - 1)
    product = _contract([x, weight], [[*batch, "k"], "jk"], [*batch, "j"])
    return (
        apply_elementwise(operator.add, dtype, product, *biases) if biases else cast(product, dtype)
    )


def _cast_to_real_floats(*operands: Array) -> list[Array]:
    dtype = get_float_dtype(get_common_dtype(*operands))
    require(get_kind(dtype) == "f", "DTypeError")
    return [cast(x, dtype) for x in operands]


def _normalize_lines(
    function: Callable[[float, list[float]], float], x: Array, axis: int, dtype: str | None = None
) -> Array:
    """`function`, which ignores a shift, of each valid value and of all those in its line."""
    axis = normalize_axis(axis, x.ndim)

    def normalize(position: Shape) -> Any:
        if x[position] is None:
            return None
        line = filter_valid(x.get_line(position, axis))
        shift = max(line) if get_kind(x.dtype) == "i" else 0  # so large integers are not rounded
        return function(float(x[position] - shift), [float(value - shift) for value in line])

    dtype = dtype or _cast_to_real_floats(x)[0].dtype
    return replace(build_array(x.shape, dtype, normalize), masked=x.masked)


def _compute_log_probability(value: float, line: list[float]) -> float:
    top = scalars.find_max(*line)
    return float(value - top - scalars.log(scalars.sum_exactly(scalars.exp(v - top) for v in line)))


def log_softmax(x: Array, *, axis: int = -1) -> Array:
    """The logarithm of `softmax`."""
    return _normalize_lines(_compute_log_probability, x, axis)


def softmax(x: Array, *, axis: int = -1) -> Array:
    """The exponential of each valid value, divided by the sum over its line."""
    return _normalize_lines(lambda *args: scalars.exp(_compute_log_probability(*args)), x, axis)


def _repeat_heads(x: Array, head_count: int) -> Array:
    """Each head (axis -3) of `x` repeated, for `head_count` heads in total."""
    require(
        x.shape[-3] == head_count or (x.shape[-3] and head_count % x.shape[-3] == 0), "ShapeError"
    )

    def read(p: Shape) -> Any:
        return x[(*p[:-3], p[-3] * x.shape[-3] // head_count, *p[-2:])]

    shape = (*x.shape[:-3], head_count, *x.shape[-2:])
    return replace(build_array(shape, x.dtype, read), masked=x.masked)


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    q_offset: Any = None,
    mask: Array | None = None,
    bias: Array | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(q @ k.mT * scale + bias) @ v`, over the keys that are visible to each query."""
    require(min(q.ndim, k.ndim, v.ndim) >= 2 + enable_gqa, "ShapeError")
    require(causal or q_offset is None, "ValueError")
    require(scale is None or math.isfinite(scale), "ValueError")
    require(not causal or q_offset is not None or q.shape[-2] == k.shape[-2], "ShapeError")
    offsets = q_offset if isinstance(q_offset, Array) else Array((), "int64", [q_offset or 0])
    require(get_kind(offsets.dtype) == "i", "DTypeError")
    require(mask is None or mask.dtype == "bool", "DTypeError")
    require(bias is None or bias.dtype != "bool", "DTypeError")
    if enable_gqa:
        broadcast_shapes(k.shape[:-2], v.shape[:-2])
        k, v = (_repeat_heads(x, q.shape[-3]) for x in (k, v))
    batch = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    require(broadcast_shapes(batch, offsets.shape) == batch, "ShapeError")
    shape, options = (*batch, q.shape[-2], k.shape[-2]), filter_valid([mask, bias])
    require(all(broadcast_shapes(shape, x.shape) == shape for x in options), "ShapeError")
    dtype = _cast_to_real_floats(*filter_valid([q, k, v, bias]))[0].dtype
    q, k, v = (cast(cast_operand(x, dtype), "float64") for x in (q, k, v))
    biases = Array((), "float64", [0.0]) if bias is None else cast_operand(bias, dtype)
    products = matmul(q, replace(matrix_transpose(k), masked=k.masked))

    def compute_score(p: Shape) -> Any:
        is_excluded = (
            products[p] is None
            or (causal and p[-1] > p[-2] + offsets[p[:-2]])
            or (mask is not None and not mask[p])
            or biases[p] in (None, -math.inf)
        )
        if is_excluded:
            return None
        return products[p] * (q.shape[-1] ** -0.5 if scale is None else scale) + biases[p]

    scores = build_array(shape, "float64", compute_score)
    scores = replace(scores, masked=products.masked or any(x.masked for x in options))
    result = matmul(softmax(scores), v)

    def check_finite(p: Shape) -> Any:
        keys = [j for j in range(k.shape[-2]) if scores[(*p[:-1], j)] is not None]
        rows = [q.get_line(p, len(p) - 1), *(k.get_line((*p[:-2], j, 0), len(p) - 1) for j in keys)]
        is_finite = all(math.isfinite(x) for row in rows for x in filter_valid(row))
        if result[p] is None or not keys or is_finite:
            return result[p]
        # Under a per-element mask, a score of -inf may count as a weight of 0.
        return ... if scores.masked or v.masked else math.nan

    return build_array(result.shape, dtype, check_finite)
