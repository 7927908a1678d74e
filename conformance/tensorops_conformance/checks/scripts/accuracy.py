"""Scripts for long sums, large offsets, half precision and ties."""

# ruff: noqa: D103

from typing import Any

import numpy as np

from tensorops import MaskedTensor

from .inputs import make_tenths, mask_odd_rows
from .registry import register_script, require_dtype


@register_script("sum", "Accuracy", [[5e5, 5e5], 1e6])
def sum_long_axis(ops: Any, device: Any) -> Any:
    x = make_tenths(ops, device)
    return ops.sum(x, axis=0), ops.sum(x)


@register_script("sum", "Accuracy", [2.5e5, 2.5e5])
def sum_long_masked_axis(ops: Any, device: Any) -> Any:
    return ops.sum(mask_odd_rows(ops, device, make_tenths(ops, device)), axis=0)


@register_script("mean", "Accuracy", [[0.1] * 2, 0.1])
def average_long_axis(ops: Any, device: Any) -> Any:
    x = make_tenths(ops, device)
    return ops.mean(x, axis=0), mask_odd_rows(ops, device, x).mean()


@register_script("cumulative_sum", "Accuracy", [5e5, 5e5])
def accumulate_long_axis(ops: Any, device: Any) -> Any:
    return ops.slice(ops.cumulative_sum(make_tenths(ops, device), axis=0), -1)


@register_script("sort", "NaN and ties", [False, True])
def sort_signed_zeros(ops: Any, device: Any) -> Any:
    return ops.signbit(ops.sort(ops.asarray([0.0, -0.0], device=device), descending=True))


@register_script("std", "Accuracy", [[0.0625, 0.0625], [0.0625, 0.0625], 0, 0])
def measure_spread_at_large_offsets(ops: Any, device: Any) -> Any:
    rows = np.tile(np.array([[101325.25], [101325.375]], "float32"), (5000, 2))
    x = ops.asarray(rows, device=device)
    equal = ops.full((32_767,), 1_700_000_077.0, dtype="float32", device=device)
    masked = MaskedTensor(x, valid=ops.greater(x, 0))
    return ops.std(x, axis=0), masked.std(0), ops.std(equal), MaskedTensor(equal).std()


@register_script("layer_norm", "Accuracy", [0, 0, 0, 0])
def normalize_constant_rows(ops: Any, device: Any) -> Any:
    rows = [ops.full((2, size), 1234.567, device=device) for size in (7, 768)]
    return [ops.max(ops.abs(ops.layer_norm(x))) for x in (*rows, *map(MaskedTensor, rows))]


@register_script("mean", "Accuracy", [1e35, 1e35])
def average_huge_values(ops: Any, device: Any) -> Any:
    x = ops.full((40_000,), 1e35, device=device)
    return ops.mean(x), MaskedTensor(x, valid=ops.greater(x, 0)).mean()


@register_script("log_softmax", "Half precision", [-11.15625] * 2, require_dtype("float16"))
def normalize_many_halves(ops: Any, device: Any) -> Any:
    y = ops.log_softmax(ops.zeros(70_000, dtype="float16", device=device))
    return ops.min(y), ops.max(y)


@register_script("count", "Half precision", 0.5, require_dtype("float16"))
def divide_half_sum_by_count(ops: Any, device: Any) -> Any:
    x = MaskedTensor(ops.full((70_000,), 0.5, dtype="float16", device=device))
    return x.sum() / x.count()


@register_script("scatter", "Accuracy", [[200_000], [200_000]])
def add_many_values_to_one_element(ops: Any, device: Any) -> Any:
    index = ops.zeros(2_000_000, dtype="int32", device=device)
    target, values = ops.zeros(1, device=device), ops.full((2_000_000,), 0.1, device=device)
    return [op(target, index, values, axis=0) for op in (ops.scatter, ops.select_assign)]


@register_script("softmax", "Accuracy", [1, 1])
def sum_long_softmax(ops: Any, device: Any) -> Any:
    rows = np.tile(np.array([[0.1, 0.0], [0.7, 0.3]], "float32"), (1_000_000, 1))
    return ops.to_numpy(ops.softmax(ops.asarray(rows, device=device), axis=0)).sum(0, "float64")


@register_script("quantile", "Accuracy", [0.1, 0.1])
def interpolate_at_large_index(ops: Any, device: Any) -> Any:
    x = ops.asarray(np.repeat(np.array([0, 100], "float32"), [999_000, 1000]), device=device)
    return ops.quantile(x, 0.999), ops.quantile(MaskedTensor(x, valid=ops.less(x, 200)), 0.999)
