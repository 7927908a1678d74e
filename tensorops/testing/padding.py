"""Checks that an item in a padded batch gets what it would get alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.kernels import replace_values
from tensorops.masked import MaskedTensor
from tensorops.testing.calls import Call, Run, run_call
from tensorops.testing.divergence import locate_divergence
from tensorops.testing.snapshots import (
    Compare,
    Difference,
    Snapshot,
    find_snapshot_difference,
    find_tensors,
    map_tensors,
)
from tensorops.testing.vacuity import warn_if_results_vacuous, warn_vacuous

_CALLER = "assert_padding_invariant"
_FILL_COUNT = 4


def assert_padding_invariant(
    fn: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    side: Literal["left", "right"] = "right",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that each item gets the same values from `fn`, and as many, padded as alone.

    `fn` runs on each item as a batch of one, and on the batch that `MaskedTensor.from_sequences`
    pads, with several values at the masked-out elements. It runs on the backend of the items.

    Args:
        fn: A function or module that takes a masked batch. It returns a tensor or a tree, with the
            batch on axis 0 of each tensor.
        items: Tensors or nested lists of different shapes, without a batch axis. They may be trees
            of one structure; `fn` then gets a tree of batches, in which 0-d tensors are stacked.
        side: Where the padding goes.
        rtol: The relative tolerance; None for the default of the dtype.
        atol: The absolute tolerance; None for the default of the dtype.

    Raises:
        AssertionError: An item's result differs, or only the padded batch raises. The message names
            the first op that diverges, its line, and the modules around it.
        ValueError: `items` is not a nonempty list or tuple, `side` is unknown, or a result has no
            batch axis.
        ShapeError: The items differ in rank or structure.

    Warns:
        VacuousComparisonWarning: No item is padded, or a result is masked out, NaN or within `atol`
            of 0 everywhere.

    >>> from tensorops.testing import assert_padding_invariant
    >>> items = [ops.asarray([1.0, 2.0, 6.0]), ops.asarray([4.0])]
    >>> assert_padding_invariant(lambda x: x.mean(1), items)
    >>> assert_padding_invariant(lambda x: x.sum(1) / x.shape[1], items)
    Traceback (most recent call last):
    AssertionError: items[1], padded with 0.0, against alone: result values: 1.33... against 4.0...
    """
    __tracebackhide__ = True
    if not isinstance(items, (list, tuple)) or not items:
        found = repr(items) if isinstance(items, (list, tuple)) else type(items).__name__
        raise ValueError(f"{_CALLER}: items must be a nonempty list or tuple, got {found}")
    if side not in ("left", "right"):
        raise ValueError(f"{_CALLER}: side must be one of left, right, got {side!r}")
    items = [_convert_item(item) for item in items]
    compare = partial(find_snapshot_difference, rtol=rtol, atol=atol)
    runner = _Runner(fn, items, side, compare)
    with np.errstate(all="ignore"):  # a leaked fill value is reported as a difference
        alone = [runner.run_alone(index) for index in range(len(items))]
        for fill_index in range(_FILL_COUNT):
            runner.check_batch(alone, fill_index)
    if len({tuple(x.shape for x in find_tensors(item).values()) for item in items}) == 1:
        warn_vacuous(_CALLER, "no item is padded; pass items of different shapes")
    warn_if_results_vacuous(_CALLER, [run.captured for run in alone], atol)


def _convert_item(item: Any) -> Any:
    if isinstance(item, list) and not find_tensors(item):
        return get_ops("numpy").asarray(item)
    return map_tensors(lambda x: x, item, _CALLER)


def _get_fill_value(x: Any, fill_index: int) -> Any:
    ops = get_ops(x)
    if ops.isdtype(x.dtype, "bool"):
        return bool(fill_index % 2)
    if ops.isdtype(x.dtype, "integral"):
        return (0, 1, ops.iinfo(x.dtype).max, ops.iinfo(x.dtype).min)[fill_index]
    return (0.0, -1000.0, math.inf, math.nan)[fill_index]


@dataclass
class _Runner:
    """Runs the function on batches of the items."""

    fn: Callable[[Any], Any]
    items: Sequence[Any]
    side: Literal["left", "right"]
    compare: Compare

    def _build_batch(self, indices: Sequence[int], fill_index: int) -> Any:
        ops = get_ops(self.items)

        def pad_tensors(*tensors: Any) -> Any:
            tensors = tuple(map(ops.asarray, tensors))
            if all(x.ndim == 0 for x in tensors):
                return ops.stack(tensors)
            batch = MaskedTensor.from_sequences(tensors, side=self.side)
            return replace_values(batch, batch.filled(_get_fill_value(batch, fill_index)))

        return tree.map(pad_tensors, *[self.items[index] for index in indices])

    def _run_batch(self, name: str, batch: Any) -> Run:
        return run_call(name, Call(_CALLER, self.fn, (batch,), {}, get_ops(batch)))

    def run_alone(self, index: int) -> Run:
        """Return the run on one item, or raise its error."""
        __tracebackhide__ = True
        run = self._run_batch("the item alone", self._build_batch([index], 0))
        if run.error is not None:
            run.error.add_note(f"{_CALLER}: raised for items[{index}] alone")
            raise run.error
        for path, x in find_tensors(run.captured, "result").items():
            if x.values.shape[:1] != (1,):
                raise ValueError(
                    f"{_CALLER}: {path} must have the batch on axis 0, but has shape "
                    f"{x.values.shape} for a batch of one; return a value for each item"
                )
        if not find_tensors(run.captured):
            raise ValueError(f"{_CALLER}: fn must return tensors, got {run.result!r}")
        return run

    def check_batch(self, alone: Sequence[Run], fill_index: int) -> None:
        """Assert that each item's result in the padded batch is the one in `alone`."""
        __tracebackhide__ = True
        batch = self._build_batch(range(len(alone)), fill_index)
        run = self._run_batch("the batch", batch)
        for index, reference in enumerate(alone):
            found = self._find_difference(run, index, len(alone), reference)
            if found is None:
                continue
            single = self._run_single(batch, index)
            if run.error is not None:  # which any of the items may have caused
                failed = (i for i in range(len(alone)) if self._run_single(batch, i).error)
                index = next(failed, index)
                single = self._run_single(batch, index)
            masked = [x for x in tree.leaves(batch) if isinstance(x, MaskedTensor)]
            fills = " and ".join(dict.fromkeys(str(_get_fill_value(x, fill_index)) for x in masked))
            explanation = self._explain_difference(single, alone[index], index, fill_index)
            message = f"items[{index}], padded with {fills}, against alone: {found}\n{explanation}"
            raise AssertionError(message) from run.error

    def _run_single(self, batch: Any, index: int) -> Run:
        """Run on one item with its padding."""
        return self._run_batch("the padded item", tree.map(lambda x: x[index : index + 1], batch))

    def _find_difference(self, run: Run, index: int, batch_size: int, alone: Run) -> str | None:
        if run.error is not None:
            return f"{run.error!r} against no error"
        actual, expected = (find_tensors(x.captured, "result") for x in (run, alone))
        if actual.keys() != expected.keys():
            return f"structure: {list(actual)} against {list(expected)}"
        for path, x in actual.items():
            if x.values.shape[:1] != (batch_size,):
                return f"{path} shape: {x.values.shape} for a batch of {batch_size}"
            if found := self._compare_valid(_select(x, slice(index, index + 1)), expected[path]):
                return f"{path} {found}"
        return None

    def _explain_difference(self, single: Run, alone: Run, index: int, fill_index: int) -> str:
        """Return the cause: nondeterminism, the padding, or the other items."""
        if self._find_difference(self.run_alone(index), 0, 1, alone):
            return "fn is not deterministic: two runs on the item alone differ."
        if found := self._find_difference(single, 0, 1, alone):
            # A plain tensor may hold anything in its padding, unless that reaches the result.
            compare = self._compare_valid if "valid elements:" in found else self._compare_padded
            return locate_divergence(single, alone, compare)
        # With the item at this end, it is in one corner of a tensor of any layout.
        others = [i for i in range(len(self.items)) if i != index]
        order = [index, *others] if self.side == "right" else [*others, index]
        run = self._run_batch("the batch", self._build_batch(order, fill_index))
        location = locate_divergence(run, single, self._compare_corners)
        return f"The result depends on the other items in the batch.\n{location}"

    def _compare_valid(self, padded: Snapshot, alone: Snapshot) -> Difference | None:
        """Compare the valid elements, wherever the padding has moved."""
        counts = int(padded.full_mask.sum()), int(alone.full_mask.sum())
        if counts[0] != counts[1]:
            hint = "; it is a plain tensor, so its padding counts" if padded.valid is None else ""
            return Difference("valid elements", f"{counts[0]} against {counts[1]}{hint}")
        return self.compare(_drop_padding(padded), _drop_padding(alone)) if counts[0] else None

    def _compare_corners(self, larger: Snapshot, smaller: Snapshot) -> Difference | None:
        """Compare `smaller` with the corner of `larger` that is opposite the padding."""
        if larger.values.ndim == smaller.values.ndim:
            sizes = zip(larger.values.shape, smaller.values.shape, strict=True)
            key = [slice(n) if self.side == "right" else slice(max(m - n, 0), m) for m, n in sizes]
            return self.compare(_select(larger, tuple(key)), smaller)
        return self.compare(larger, smaller)

    def _compare_padded(self, padded: Snapshot, alone: Snapshot) -> Difference | None:
        is_plain = padded.valid is None
        return (self._compare_corners if is_plain else self._compare_valid)(padded, alone)


def _select(x: Snapshot, key: Any) -> Snapshot:
    valid = None if x.valid is None else np.asarray(x.valid[key])
    return replace(x, values=np.asarray(x.values[key]), valid=valid)


def _drop_padding(x: Snapshot) -> Snapshot:
    """Return `x` without the slices, along any axis, that are wholly masked out."""
    if x.valid is None or not x.valid.ndim:
        return x
    return _select(x, np.ix_(*map(np.unique, np.nonzero(x.valid))))
