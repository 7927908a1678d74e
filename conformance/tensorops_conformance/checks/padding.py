"""The `padding` mode: an item in a padded batch gets the same values and gradients as alone."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorops.testing.snapshots import Snapshot, find_snapshot_difference

from ..backend import Backend
from ..calls import Call
from ..generators import DECLARATIONS
from ..oracle import FUNCTIONS
from ..oracle.dtypes import get_kind
from ..oracle.elementwise import Comparison, Elementwise
from ..rules import ConformanceError
from ..sampling.draw import Draw, Style
from ..sampling.ragged import ITEM_COUNT, PaddedBatch, RaggedBatch
from .basic import assert_no_leak
from .gradients import find_float_operands, select_part
from .outcomes import run_valid_call, split_result

_RULE = "Padding invariance"
_STYLE = Style(("float32", "int32", "bool"), smooth=True, typical=True)
_FILL_INDICES = (1, 2)  # NaN and inf, or the limits of an integer dtype
_TOLERANCE = 1e-4


def check_op(backend: Backend, op: str, draw_count: int, seed: int) -> int:
    """Check ragged batches if `op` declares `padding`. Return how many ran."""
    if (draw := DECLARATIONS[op].padding) is None:
        return 0
    is_elementwise = isinstance(FUNCTIONS[op], (Elementwise, Comparison))  # It has few options.
    count = math.ceil(draw_count / (32 if is_elementwise else 8))
    d = Draw(partial(random.Random(f"{seed} {op}").getrandbits, 8), _STYLE)
    for _ in range(count):
        _check_batch(backend, RaggedBatch(d, draw(d, op)))
    return count


def _check_batch(backend: Backend, ragged: RaggedBatch) -> None:
    items, batches = [ragged.build_item(n) for n in range(ITEM_COUNT)], ragged.build_batches()
    results = _compare_runs(backend, items, batches, Call.build_program, _find_value_mismatch)
    if results is None or not DECLARATIONS[items[0].op].has_gradient:
        return
    fields = [key for key, part in split_result(results[0]).items() if get_kind(part.dtype) == "f"]
    if fields and find_float_operands(items[0]):
        build_program = partial(_build_gradient_program, fields)
        _compare_runs(backend, items, batches, build_program, _find_gradient_mismatch)


def _compare_runs(
    backend: Backend,
    items: Sequence[Call],
    batches: Sequence[PaddedBatch],
    build_program: Callable[..., list[str]],
    find_mismatch: Callable[[PaddedBatch, Any, Sequence[Any]], str | None],
) -> list[Any] | None:
    """Compare each batch with `items` alone. Return their results, or None if unsupported."""
    expected = []
    for item in items:
        if (outcome := run_valid_call(backend, item, build_program(item))) is None:
            return None
        expected.append(outcome.result)
    for batch in batches:
        programs = [build_program(batch.call, fill_index) for fill_index in _FILL_INDICES]
        if (outcome := run_valid_call(backend, batch.call, programs[0])) is None:
            return None
        if mismatch := find_mismatch(batch, outcome.result, expected):
            alone = [line for item in items for line in (*build_program(item), "print(result)")]
            detail = f"With {batch.side} padding, {mismatch}"
            raise ConformanceError(_RULE, detail, [*alone, *programs[0]])
        assert_no_leak(backend, batch.call, programs, outcome)
    return expected


def _build_gradient_program(fields: Sequence[Any], call: Call, fill_index: int = 1) -> list[str]:
    # The cotangent of an output depends on its value, not on its index, which padding shifts.
    parts = [f"MaskedTensor({select_part(field)}).filled(0)" for field in fields]
    inputs = ", ".join(call.list_names()[number] for number in find_float_operands(call))
    return [
        *call.build_setup(fill_index=fill_index),
        "def loss(inputs):",
        f"    [{inputs}] = inputs",
        f"    y = {call.build_expression()}",
        f"    return {' + '.join(f'ops.sum(ops.hypot({part} - 0.75, 2))' for part in parts)}",
        f"result = ops.grad(loss)([{inputs}])",
    ]


def _describe_difference(actual: Snapshot, expected: Snapshot) -> str | None:
    tolerance = _TOLERANCE if get_kind(expected.dtype) in "fc" else 0
    found = find_snapshot_difference(actual, expected, tolerance, tolerance)
    return None if found is None else f"{found}\n     got {actual}\nexpected {expected}"


def _find_value_mismatch(batch: PaddedBatch, result: Any, expected: Sequence[Any]) -> str | None:
    for item, item_result in enumerate(expected):
        for field, alone in split_result(item_result).items():
            part = split_result(result)[field]
            values, valid = part.values[item : item + 1], part.full_mask[item : item + 1]
            name = f"item {item}" if field is None else f"part {field!r} of item {item}"
            if valid.sum() != alone.values.size:
                return f"{name} has {valid.sum()} valid outputs, but {alone.values.size} alone."
            if not alone.values.size:
                continue
            # The outputs of a left-padded item may start anywhere: a sort moves them to index 0.
            indices = [np.unique(each) for each in np.nonzero(valid)]
            if batch.side == "right":
                indices = [np.arange(len(each)) for each in indices]
            region = np.ix_(*indices)
            actual = Snapshot(part.dtype, values[region], valid[region])
            if difference := _describe_difference(actual, alone):
                return f"{name} differs from the item alone in {difference}"
    return None


def _find_gradient_mismatch(batch: PaddedBatch, result: Any, expected: Sequence[Any]) -> str | None:
    for index, number in enumerate(find_float_operands(batch.call)):
        gradient, regions = result[index], batch.regions[number]
        total = np.zeros_like(gradient.values)
        is_padding = np.ones(total.shape, bool)
        # An operand that the items share gets the sum of their gradients.
        for region, gradients in zip(regions or [()] * ITEM_COUNT, expected, strict=True):
            total[region] += gradients[index].values
            is_padding[region] = False
        if gradient.values[is_padding].any():
            return f"the gradient of x{number} is not exactly 0 in the padding: {gradient}"
        if difference := _describe_difference(gradient, Snapshot(gradient.dtype, total)):
            return f"the gradient of x{number} differs from the items alone in {difference}"
    return None
