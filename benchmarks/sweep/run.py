"""Measures a sample of the sweep, and prints its worst cases and its means."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from benchmarks import report
from benchmarks.harness import Group, Result, measure
from benchmarks.sweep.cases import LIBRARIES, CaseBuilder
from benchmarks.sweep.operands import SIZES
from benchmarks.sweep.sampling import BACKENDS, Variant, sample_variants
from tensorops.ops import FAMILIES

TARGET = 2
MINIMUM_RATIO = 0.7
_LARGE_REDUCTION_TARGETS = {"numpy": 10, "torch": 10, "jax": 5}
_WORST_CASE_COUNT = 40
_NAME_WIDTH = 84


def measure_variant(variant: Variant, seed: int, round_count: int, device: str | None) -> Result:
    """Check and time `variant`, and raise if a peer fails or disagrees."""
    if (variant.backend, variant.mode) == ("torch", "compiled"):
        torch.compiler.reset()  # cases share code objects, and would reach the recompile limit
    with warnings.catch_warnings(action="ignore"):
        case = CaseBuilder(variant, seed, device).build_case()
    result = measure(case, round_count=round_count)
    if result.peer_errors:
        raise RuntimeError(f"{variant.name}: peers raised: {result.peer_errors}")
    return result


def _compare_with_libraries(result: Result) -> Iterator[Result]:
    if peers := {name: seconds for name, seconds in result.peers.items() if name in LIBRARIES}:
        yield replace(result, peers=peers, ratio=min(peers.values()) / result.ours)


def group_results(results: dict[Variant, Result]) -> list[tuple[Group, list[Result]]]:
    """Return the non-empty rows of the summary. A row without its own target has `TARGET`."""

    def select(**fields: str) -> list[Result]:
        return [r for v, r in results.items() if fields.items() <= v._asdict().items()]

    rows = [("The whole sweep", TARGET, select())]
    for backend, size in itertools.product(BACKENDS, SIZES):
        target = 1 if size in ("medium", "narrow") else TARGET
        rows.append((f"{backend}, {size}", target, select(backend=backend, size=size)))
    for backend, target in _LARGE_REDUCTION_TARGETS.items():
        large = select(backend=backend, size="large", family="reduction")
        rows.append((f"{backend}, large reductions", target, large))
    for backend in BACKENDS:
        small = [r for result in select(backend=backend) for r in _compare_with_libraries(result)]
        rows.append((f"{backend}, small, against masked arrays", 3, small))
        rows.append((f"{backend}, compiled", 1 / 1.15, select(backend=backend, mode="compiled")))
    rows += [(f"Family {family}", TARGET, select(family=family)) for family in FAMILIES]
    return [(Group(title, target, tuple), row) for title, target, row in rows if row]


def run_sweep(
    seed: int, draw_count: int, keywords: Sequence[str], round_count: int, device: str | None
) -> tuple[list[tuple[Group, list[Result]]], int]:
    """Print each case, the worst cases and the means. Return the groups and the failure count."""
    backends = BACKENDS if device is None else ("torch", "jax")
    results, failures = {}, []
    for variant in sample_variants(seed, draw_count, keywords, backends):
        try:
            results[variant] = measure_variant(variant, seed, round_count, device)
        except Exception as error:  # one failure must not discard minutes of measurements
            failures.append(f"FAILED {variant.name}: {error!r}")
            print(failures[-1], flush=True)
        else:
            print(report.format_line(results[variant], _NAME_WIDTH), flush=True)
    groups = group_results(results)
    if results:
        ordered = sorted(results.values(), key=lambda result: result.ratio)
        print(f"\nThe worst cases of the sweep, with seed {seed}")
        for result in ordered[:_WORST_CASE_COUNT]:
            print(report.format_line(result, _NAME_WIDTH))
        print(f"\n{report.format_table(groups)}\n")
        for limit in (MINIMUM_RATIO, 1):
            print(
                f"Under {limit}x: {sum(r.ratio < limit for r in ordered)} of {len(ordered)} cases"
            )
    for failure in failures:
        print(failure)
    return groups, len(failures)
