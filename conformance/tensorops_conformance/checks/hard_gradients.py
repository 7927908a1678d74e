"""The `hard-gradients` mode: gradients on hard data, and half-precision ones with many terms."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from ..backend import Backend
from ..calls import Call, Tensor, make_call, make_tensor
from ..generators import DECLARATIONS
from ..oracle.arrays import Array
from ..oracle.dtypes import HALVES, convert, get_epsilon
from ..oracle.exact import TOLERANCE, Exact
from ..sampling.tiling import TiledResult, build_result, make_short_axis
from . import gradients
from .hard_data import check_program, list_cases, make_sampler

_USE_COUNT = 5000
"""More terms than a half-precision accumulator can count."""


def check_op(backend: Backend, op: str, count: int, seed: int) -> int:
    """Check the gradients of `op`, and return how many ran."""
    cases = [case for dtype in HALVES for case in _list_accumulations(backend, op, dtype)]
    if draw := DECLARATIONS[op].hard_gradient:
        for number, size in list_cases(op, count, seed):
            call, compute = draw(make_sampler(backend, op, number, size), op)
            output = Array((), call.tensors[0].dtype, [])
            program = gradients.build_program(call, output, [0], fill_index=1, cotangent=None)
            cases.append((call, compute(), program))
    for call, expected, program in cases:
        check_program(backend, call, (expected,), program)
    return len(cases)


def _list_accumulations(
    backend: Backend, op: str, dtype: str
) -> Iterator[tuple[Call, TiledResult, list[str]]]:
    """Yield calls that use `x` `_USE_COUNT` times, which scales its gradient by that count."""
    if dtype not in backend.dtypes:
        return
    cotangent = convert(0.6, dtype)  # whose multiples need rounding
    factor = cotangent * _USE_COUNT
    plain = Tensor((1, 2), dtype, [0.75, 1.5])
    for x in (plain, replace(plain, valid=make_tensor([[True]]))):
        single_uses, repeated_uses = _make_reuses(op, x, 1), _make_reuses(op, x, _USE_COUNT)
        for single_use, repeated_use in zip(single_uses, repeated_uses, strict=True):
            number = next(n for n, each in enumerate(single_use.tensors) if each is x)
            gradient = gradients.compute_finite_differences(
                single_use, number, backend.index_dtype, weighted=False
            )
            # Each term may be rounded a few times before it is added.
            scale = 2 * get_epsilon(dtype) / TOLERANCE * factor * max(map(abs, gradient.data))
            axes = [make_short_axis(size) for size in x.shape]
            data = [Exact(derivative * factor, scale) for derivative in gradient.data]
            expected = replace(build_result(dtype, axes, lambda _: None), data=data)
            outputs = single_use.compute_expected(backend.index_dtype)
            program = gradients.build_program(repeated_use, outputs, [number], cotangent=cotangent)
            yield repeated_use, expected, program


def _make_reuses(op: str, x: Tensor, count: int) -> Iterable[Call]:
    rows = Tensor((count, 2), x.dtype, [1.25, 0.625])
    return DECLARATIONS[op].reuses(partial(make_call, op), x, rows)
