"""Sums and means over sample columns, grouped by the remaining columns."""

from typing import Any, TypeVar

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.labeled import rows
from tensorops.labeled.block import TensorBlock
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.indices import make_zero_rows, to_backend_of
from tensorops.labeled.labels import Labels, Names, as_names, check_type
from tensorops.labeled.map import TensorMap
from tensorops.labeled.rows import Integers
from tensorops.masked import MaskedTensor

Labeled = TypeVar("Labeled", bound=TensorMap[Any] | TensorBlock[Any])

_OVERFLOW_SCALE = 2.0**40
"""The power of two by which terms are scaled down if a partial sum overflows."""


@disable_tracing
def sum_over_samples(tensor: Labeled, sample_names: Names) -> Labeled:
    """Sum the values and gradients of a map or a block over some sample columns.

    Args:
        tensor: A `TensorMap` or a `TensorBlock`. Masked-out values are skipped.
        sample_names: The sample column or columns to reduce.

    Returns:
        An object of the same type. Its samples are the unique rows of the remaining columns in
            ascending order, or `Labels.single()` if no column remains. Integer sums are
            `index_dtype`.

    Raises:
        ValueError: A name is repeated or is not a sample name.
        DTypeError: An argument has the wrong type.
        OverflowError: An integer sum does not fit int32 on 32-bit JAX.

    >>> from tensorops.labeled import Labels, TensorBlock, sum_over_samples
    >>> samples = Labels(["system", "atom"], [[0, 0], [1, 0], [1, 1]])
    >>> block = TensorBlock(ops.asarray([[1], [2], [3]]), samples, [], Labels.single())
    >>> sum_over_samples(block, "atom").values.tolist()
    [[1], [5]]
    """
    return _reduce_over_samples("sum_over_samples", tensor, sample_names, mean=False)


@disable_tracing
def mean_over_samples(tensor: Labeled, sample_names: Names) -> Labeled:
    """Average the values and gradients of a map or a block over some sample columns.

    A gradient row that is not stored is zero, and its sample is included in the count.

    Args:
        tensor: A `TensorMap` or a `TensorBlock`. Masked-out values are skipped.
        sample_names: The sample column or columns to reduce.

    Returns:
        An object of the same type, labeled as by `sum_over_samples`. Integer means are float32.

    Raises:
        ValueError: A name is repeated or is not a sample name.
        DTypeError: An argument has the wrong type.
    """
    return _reduce_over_samples("mean_over_samples", tensor, sample_names, mean=True)


def _reduce_over_samples(op: str, tensor: Labeled, sample_names: Names, *, mean: bool) -> Labeled:
    check_type(op, "tensor", tensor, TensorMap, TensorBlock)
    names = as_names(op, sample_names)

    def reduce_block(block: TensorBlock[Any]) -> TensorBlock[Any]:
        samples, values = block.samples, block.values
        samples._get_columns(op, names)  # raises for an unknown name
        remaining = tuple([name for name in samples.names if name not in names])
        keys = (
            samples._get_columns(op, remaining)
            if remaining
            else np.zeros((len(samples), 1), "int64")
        )
        distinct, groups = rows.find_unique(keys)
        counts = _count_valid(values, groups, len(distinct)) if mean else None
        labels = Labels._from_unique_rows(remaining or ("_",), distinct)
        return _reduce_block(block, values, labels, groups, counts)

    result: Any
    if isinstance(tensor, TensorMap):
        result = tensor._replace(tensor.keys, [reduce_block(block) for block in tensor])
    else:
        result = reduce_block(tensor)
    return result  # type: ignore[no-any-return]


def _count_valid(values: Any, groups: Integers, size: int) -> Any:
    """Return the valid count of each group, at least 1, shaped to broadcast with the sums."""
    if isinstance(values, MaskedTensor):
        ops = get_ops(values)
        return ops.maximum(_segment_sum(ops.astype(values.valid, ops.index_dtype), groups, size), 1)
    counts = np.bincount(groups, minlength=size)
    return to_backend_of(values, counts.reshape(size, *(1,) * (values.ndim - 1)))


def _reduce_block(
    block: TensorBlock[Any], values: Any, samples: Labels, groups: Integers, counts: Any
) -> TensorBlock[Any]:
    """Add row `i` of `values` into group `groups[i]`, then divide by `counts` if given."""
    ops, gradients = get_ops(values), {}
    for parameter, gradient in block.gradients():
        sample_indices, inner = gradient.samples.values[:, 0], gradient.values
        if isinstance(values, MaskedTensor):  # the gradient of a masked-out value is masked out
            valid = _gather_for_gradient(values.valid, sample_indices, inner)
            inner = MaskedTensor(inner, valid=valid)
        remapped_rows = gradient.samples.values.copy()
        remapped_rows[:, 0] = groups[sample_indices]
        distinct, targets = rows.find_unique(remapped_rows)
        divisors = None if counts is None else _gather_for_gradient(counts, distinct[:, 0], inner)
        labels = Labels._from_unique_rows(gradient.samples.names, distinct)
        gradients[parameter] = _reduce_block(gradient, inner, labels, targets, divisors)
    is_integral = ops.isdtype(values.dtype, ("bool", "integral"))
    reduce = _reduce_integers if is_integral else _reduce_floats
    total = reduce(values, groups, len(samples), counts)
    return block._replace(total, samples, block.properties, gradients)


def _reduce_integers(values: Any, groups: Integers, size: int, counts: Any) -> Any:
    """Return the sum of each group as `index_dtype`, or with `counts` its float32 mean."""
    ops = get_ops(values)
    total = _segment_sum(ops.astype(values, ops.index_dtype, copy=False), groups, size)
    limits = ops.iinfo(total)
    largest = 1 if ops.isdtype(values.dtype, "bool") else ops.iinfo(values).max + 1
    if largest * len(groups) <= limits.max or (counts is None and limits.bits == 64):
        return total if counts is None else ops.divide(total, counts)
    # `total` is exact modulo 2**bits, and a rounded sum gives the wrap count.
    modulus, remainder = 2.0**limits.bits, ops.astype(total, "float32")
    estimate = _segment_sum(ops.astype(values, "float32"), groups, size)
    wrap_count = ops.round((estimate - remainder) / modulus)
    if counts is not None:
        return ops.divide(remainder + wrap_count * modulus, counts)
    message = f"sum_over_samples: a sum does not fit int32, and {ops.name} is in 32-bit mode"
    return ops.require(total, ops.equal(wrap_count, 0), OverflowError, message)


def _reduce_floats(values: Any, groups: Integers, size: int, counts: Any) -> Any:
    """Return the sum of each group, or with `counts` its mean, in the dtype of `values`."""
    ops = get_ops(values)

    def reduce(terms: Any) -> Any:
        total = _segment_sum(terms, groups, size)
        return total if counts is None else ops.divide(total, counts)

    upcast = ops.astype(values, ops.result_type(values, "float32"), copy=False)
    with ops.kernels.quiet():
        result = reduce(upcast)
        overflowed = ops.logical_not(ops.isfinite(result))
        if not ops.is_cheap_to_read(result) or ops.count_nonzero(overflowed).item():
            rescaled = reduce(upcast / _OVERFLOW_SCALE) * _OVERFLOW_SCALE
            result = ops.where(overflowed & ops.isfinite(rescaled), rescaled, result)
    return ops.astype(result, values.dtype, copy=False)


def _gather_for_gradient(per_sample: Any, sample_indices: Integers, gradient: Any) -> Any:
    """Return `per_sample[sample_indices]`, shaped to broadcast with `gradient`."""
    ops = get_ops(per_sample)
    selected = ops.index_select(per_sample, to_backend_of(per_sample, sample_indices), axis=0)
    extra = (1,) * (gradient.ndim - selected.ndim)
    return ops.reshape(selected, (len(sample_indices), *extra, *selected.shape[1:]))


def _segment_sum(values: Any, groups: Integers, size: int) -> Any:
    """Return `size` rows, each the sum of the rows of `values` in its group."""
    ops, start = get_ops(values), make_zero_rows(values, size)
    if isinstance(values, MaskedTensor):  # a sum of no valid value stays masked out
        start = MaskedTensor(start, valid=ops.zeros_like(start, dtype="bool"))
    return ops.select_assign(start, to_backend_of(values, groups), values, axis=0, donate=True)
