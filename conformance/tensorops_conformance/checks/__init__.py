"""The conformance modes, and the execution of all checks for one op on one backend."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tensorops.ops import FAMILIES

from ..backend import Backend
from ..calls import Call, Tensor
from ..generators import DECLARATIONS, DRAWN_OPS, EXAMPLES, is_specified
from ..generators.registry import INDEX, Example
from ..nested import list_leaves
from ..oracle import FUNCTIONS, Raises
from ..rules import ConformanceError
from ..sampling.draw import Style
from . import aliasing, basic, gradients, hard_data, hard_gradients, large, padding
from .scripts import SCRIPTS
from .search import Sample, generate_samples, shrink_sample, trim_call

DEFAULT_DRAWS, THOROUGH_FACTOR = 32, 10

_ATTEMPTS_PER_SAMPLE = 12
"""The maximum number of calls drawn per applicable call that a mode requests."""

_PLAIN, _MASKED = Style(()), Style((), masked=True)


@dataclass(frozen=True)
class Mode:
    """A check, and the calls to which it applies."""

    check: Callable[[Backend, Call, Any], None]
    draw_fraction: float
    """The number of calls per style, as a fraction of the draw count."""
    styles: tuple[Style, ...] = (_PLAIN, _MASKED)
    """A style with empty `dtypes` uses all dtypes of the backend."""
    is_applicable: Callable[[Call, Any], bool] = lambda call, expected: bool(call.tensors)
    runs_on: Callable[[Backend], bool] = lambda backend: True
    check_batch: Callable[[Backend, list[tuple[Call, Any]]], None] | None = None
    """Checks many calls in one program. If it fails, they are checked individually."""
    fixed_calls: Callable[[str, Sequence[str]], Iterable[Call]] = lambda op, dtypes: ()
    """The calls of an op that the mode checks besides the drawn ones, given the dtypes."""


def _add_masked_style(style: Style) -> tuple[Style, Style]:
    return style, replace(style, masked=True)


def _is_mappable(call: Call, expected: Any) -> bool:
    return bool(call.tensors) and not DECLARATIONS[call.op].has_dynamic_shape(call)


_LARGE = Style(("float32", "float64", "int32", "uint8", "bool"), size=1 << 17)
"""Large enough for the fused kernels of every bundled backend."""

_SMOOTH = Style(("float32", "int32", "bool"), smooth=True)

MODES = {
    "eager": Mode(basic.check_eager, 1, (_PLAIN,), lambda call, expected: True),
    "masked": Mode(basic.check_masked, 1 / 2, (_MASKED,)),
    "provided": Mode(basic.check_provided, 1 / 4),
    "layouts": Mode(basic.check_layouts, 1 / 16),
    "valid-values": Mode(
        large.check_valid_values, 1 / 8, (_MASKED, replace(_LARGE, masked=True)), large.is_reduction
    ),
    "large": Mode(large.check_overrides, 1 / 16, _add_masked_style(_LARGE), large.is_large),
    "gradients": Mode(
        gradients.check_gradient,
        1 / 8,
        _add_masked_style(_SMOOTH),
        gradients.is_differentiable,
        fixed_calls=gradients.list_selecting_calls,
    ),
    "complex-gradients": Mode(
        gradients.check_through_complex,
        1 / 16,
        _add_masked_style(_SMOOTH),
        gradients.accepts_complex,
        lambda backend: "complex64" in backend.dtypes,
    ),
    "aliasing": Mode(
        aliasing.check_ownership,
        1 / 16,
        is_applicable=aliasing.is_applicable,
        fixed_calls=aliasing.list_identity_calls,
    ),
    "mapped": Mode(basic.check_mapped, 1 / 16, is_applicable=_is_mappable),
    "compiled": Mode(
        basic.check_compiled,
        1 / 16,
        is_applicable=lambda call, expected: True,
        runs_on=lambda backend: backend.compiles,
        check_batch=basic.check_compiled_batch,
    ),
}

MODE_NAMES = ("literal", "special-values", *MODES, "padding", "hard-data", "hard-gradients")

FAMILY_OF = {op: family for family, names in FAMILIES.items() for op in names}


@dataclass(frozen=True)
class Settings:
    """The options of a run. Equal settings generate the same calls."""

    draws: int | None = None
    """The number of calls per op in eager mode; other modes use a fraction of it."""
    thorough: bool = False
    seed: int = 0
    modes: tuple[str, ...] = MODE_NAMES
    device: str | None = None

    def get_draw_count(self, backend: Backend) -> int:
        """Return `draws`, or a default that is lower if each new shape triggers compilation."""
        default = DEFAULT_DRAWS // 4 if backend.compiles else DEFAULT_DRAWS
        return self.draws or default * (THOROUGH_FACTOR if self.thorough else 1)


def check_op(backend: Backend, op: str, settings: Settings) -> Counter[str]:
    """Return the passed case counts by mode, or raise `ConformanceError` at the first failure."""
    if op not in DECLARATIONS:
        raise LookupError(f"{op} has no declaration in tensorops_conformance.generators")
    if DECLARATIONS[op].draw and op not in FUNCTIONS:
        raise LookupError(f"{op} has no function in tensorops_conformance.oracle")
    passed: Counter[str] = Counter()
    for name in settings.modes:
        try:
            if name == "literal":
                passed[name] = _check_literals(backend, op, settings)
            elif name == "special-values":
                passed[name] = _check_sweeps(backend, op, settings)
            elif name == "padding":
                count = settings.get_draw_count(backend)
                passed[name] = padding.check_op(backend, op, count, settings.seed)
            elif name == "hard-data":
                compiles = backend.compiles and settings.thorough
                count = settings.get_draw_count(backend)
                passed[name] = hard_data.check_op(backend, op, count, settings.seed, compiles)
            elif name == "hard-gradients":
                count = settings.get_draw_count(backend)
                passed[name] = hard_gradients.check_op(backend, op, count, settings.seed)
            elif op in DRAWN_OPS and MODES[name].runs_on(backend):
                passed[name] = _check_fixed(backend, op, MODES[name])
                passed[name] += _check_drawn(backend, op, MODES[name], settings)
        except ConformanceError as error:
            error.mode = name
            raise
    return +passed


def _supports_example(backend: Backend, example: Example) -> bool:
    leaves = [*example.call.tensors, *list_leaves(example.expected_result)]
    return all(x.dtype in (INDEX, *backend.dtypes) for x in leaves if isinstance(x, Tensor))


def _check_example(backend: Backend, example: Example, compiles: bool) -> None:
    call, expected = example.call, example.compute_expected(backend.index_dtype)
    if example.of_gradient:
        result = call.compute_expected(backend.index_dtype)
        return gradients.check_gradient(backend, call, result, of_sum=expected)
    check = basic.check_masked if call.masked else basic.check_eager
    check(backend, call, expected, example.rule)
    basic.check_provided(backend, call, expected, example.rule)
    if compiles:
        basic.check_compiled(backend, call, expected)


def _check_literals(backend: Backend, op: str, settings: Settings) -> int:
    compiles = backend.compiles and "compiled" in settings.modes
    examples = [case for case in EXAMPLES.get(op, ()) if _supports_example(backend, case)]
    scripts = [case for case in SCRIPTS.get(op, ()) if case.runs_on(backend)]
    for example in examples:
        _check_example(backend, example, compiles and settings.thorough)
    for script in scripts:
        script.check(backend)
    return len(examples) + len(scripts)


def _check_sweeps(backend: Backend, op: str, settings: Settings) -> int:
    calls = list(DECLARATIONS[op].sweeps(op, backend.dtypes[: settings.get_draw_count(backend)]))
    runs = [(MODES["eager"], call) for call in calls]
    if backend.compiles and "compiled" in settings.modes:
        runs += [(MODES["compiled"], call) for call in calls[: None if settings.thorough else 1]]
    for mode, call in runs:
        check = partial(_check_call, backend, mode, _PLAIN)
        try:
            check(call)
        except ConformanceError as error:
            raise trim_call(call, check, error) from error.__cause__
    return len(runs)


def _check_fixed(backend: Backend, op: str, mode: Mode) -> int:
    calls = mode.fixed_calls(op, backend.dtypes)
    with_expected = [(call, call.compute_expected(backend.index_dtype)) for call in calls]
    cases = [case for case in with_expected if mode.is_applicable(*case)]
    for call, expected in cases:
        mode.check(backend, call, expected)
    return len(cases)


def _compute_expected(backend: Backend, call: Call, style: Style) -> Any:
    return None if style.size else call.compute_expected(backend.index_dtype)


def _draw_applicable(
    backend: Backend, op: str, mode: Mode, style: Style, seed: int, count: int
) -> Iterator[tuple[Sample, Any]]:
    samples = itertools.islice(generate_samples(op, style, seed), count * _ATTEMPTS_PER_SAMPLE)
    for sample in samples:
        if sample.call.masked == style.masked and is_specified(sample.call):
            expected = _compute_expected(backend, sample.call, style)
            is_atypical = style.typical and isinstance(expected, Raises)
            if mode.is_applicable(sample.call, expected) and not is_atypical:
                yield sample, expected


def _draw_samples(
    backend: Backend, op: str, mode: Mode, settings: Settings
) -> Iterator[tuple[Sample, Any]]:
    """Yield samples with expected results. Typical calls come first, for coverage at low counts."""
    count = math.ceil(mode.draw_fraction * settings.get_draw_count(backend))
    typical = math.ceil(count / 4)
    for style in mode.styles:
        dtypes = tuple(name for name in backend.dtypes if name in (style.dtypes or backend.dtypes))
        style = replace(style, dtypes=dtypes)
        for each, limit in ((replace(style, typical=True), typical), (style, count - typical)):
            cases = _draw_applicable(backend, op, mode, each, settings.seed, limit)
            yield from itertools.islice(cases, limit)


def _check_drawn(backend: Backend, op: str, mode: Mode, settings: Settings) -> int:
    cases = unbatched = list(_draw_samples(backend, op, mode, settings))
    batch_failure = None
    succeeding = [(s.call, x) for s, x in cases if not isinstance(x, Raises)]
    if mode.check_batch is not None and len(succeeding) > 1:
        try:
            mode.check_batch(backend, succeeding)
            unbatched = [(s, x) for s, x in cases if isinstance(x, Raises)]
        except ConformanceError as error:
            batch_failure = error
    for sample, expected in unbatched:
        try:
            mode.check(backend, sample.call, expected)
        except ConformanceError as error:
            check = partial(_check_call, backend, mode, sample.style)
            raise shrink_sample(sample, check, error) from error.__cause__
    if batch_failure is not None:
        raise batch_failure
    return len(cases)


def _check_call(backend: Backend, mode: Mode, style: Style, call: Call) -> None:
    if is_specified(call):
        expected = _compute_expected(backend, call, style)
        if mode.is_applicable(call, expected):
            mode.check(backend, call, expected)
