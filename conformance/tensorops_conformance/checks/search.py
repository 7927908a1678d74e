"""Seeded call generation, and the shrinking of a failing call."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..calls import Call, Tensor
from ..generators import DECLARATIONS
from ..oracle.arrays import iterate_positions, replace_item
from ..rules import ConformanceError
from ..sampling.draw import Draw, Style

SHRINK_SECONDS = 2.0


@dataclass(frozen=True)
class Sample:
    """A call, and the bytes from which it was drawn."""

    call: Call
    style: Style
    entropy: bytes


def draw_call(op: str, style: Style, next_byte: Callable[[], int]) -> Call:
    """Return the call of `op` generated from the byte stream `byte`."""
    draw = DECLARATIONS[op].draw
    assert draw is not None
    return draw(Draw(next_byte, style), op)


def generate_samples(op: str, style: Style, seed: int) -> Iterator[Sample]:
    """Yield an infinite, uniformly sampled sequence of calls of `op`, determined by `seed`.

    Hypothesis's own search starts from the simplest inputs, which wastes a budget of a few cases.
    """
    # Typical calls of all ops share their shapes, so most compilations hit the cache.
    source = random.Random(f"{seed}" if style.typical else f"{seed} {op} {style!r}")
    entropy = bytearray()

    def next_byte() -> int:
        entropy.append(source.getrandbits(8))
        return entropy[-1]

    while True:
        entropy.clear()
        yield Sample(draw_call(op, style, next_byte), style, bytes(entropy))


class _ShrinkTimeout(BaseException):
    """Not an `Exception`, which Hypothesis would treat as another failure."""


def shrink_sample(
    sample: Sample, check: Callable[[Call], None], failure: ConformanceError
) -> ConformanceError:
    """Return the failure of the simplest call that Hypothesis can reach from `sample`."""
    from hypothesis import HealthCheck, Phase, Verbosity, database, given, settings, strategies

    deadline, failures = time.monotonic() + SHRINK_SECONDS, [(sample.call, failure)]
    one_byte = strategies.integers(0, 255)

    @settings(
        database=database.InMemoryExampleDatabase(),
        phases=[Phase.reuse, Phase.shrink],
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.data())
    def check_property(data: Any) -> None:
        if time.monotonic() > deadline:
            raise _ShrinkTimeout
        call = draw_call(sample.call.op, sample.style, lambda: data.draw(one_byte))
        try:
            check(call)
        except ConformanceError as error:
            failures.append((call, error))
            raise AssertionError from None

    # The first step stores the failing bytes in the database; the second shrinks from them.
    with contextlib.suppress(AssertionError, _ShrinkTimeout):
        check_property.hypothesis.fuzz_one_input(sample.entropy)  # type: ignore[attr-defined]
    with contextlib.suppress(Exception, _ShrinkTimeout):
        check_property()
    call, failure = min(reversed(failures), key=lambda pair: sum(map(len, pair[1].program)))
    return failure if sample.style.size else trim_call(call, check, failure)


def trim_call(
    call: Call, check: Callable[[Call], None], failure: ConformanceError
) -> ConformanceError:
    """Drop slices while the same rule fails. Hypothesis cannot: a shorter axis shifts the bytes."""
    deadline, candidates = time.monotonic() + SHRINK_SECONDS, _list_smaller_calls(call)
    while (smaller := next(candidates, None)) and time.monotonic() < deadline:
        try:
            check(smaller)
        except ConformanceError as error:
            if error.rule == failure.rule:
                failure, candidates = error, _list_smaller_calls(smaller)
    return failure


def _list_smaller_calls(call: Call) -> Iterator[Call]:
    if "sorter" in call.kwargs:  # Dropping a slice would invalidate `sorter`.
        return
    shapes = [x.shape for x in call.tensors]
    for axis in range(-max(map(len, shapes), default=0), 0):
        for size in {shape[axis] for shape in shapes if len(shape) >= -axis} - {0, 1}:
            for dropped in range(size):
                yield call.map(partial(_drop_slice, axis, size, dropped))


def _drop_slice(axis: int, size: int, dropped: int, number: int, x: Tensor) -> Tensor:
    if len(x.shape) < -axis or x.shape[axis] != size or x.broadcast_shape is not None:
        return x
    elements = zip(iterate_positions(x.shape), x.data, strict=True)
    kept = [value for position, value in elements if position[axis] != dropped]
    valid = x.valid and _drop_slice(axis, size, dropped, number, x.valid)
    return Tensor(replace_item(x.shape, len(x.shape) + axis, size - 1), x.dtype, kept, valid)
