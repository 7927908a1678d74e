"""Times tensorops against its peers: in one run, interleaved, and only once they agree."""

import gc
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorops import MaskedTensor, tree

Call = Callable[[], Any]

ADDED_COST_CAP = 4
ROUNDS = 9
SAMPLE_SECONDS = 0.004
"""A quick call is repeated until one sample takes this long."""


def to_host_array(x: Any) -> np.ndarray:
    """Return any library's tensor as a float64 array, with NaN where it is masked out."""
    if isinstance(x, MaskedTensor):
        x = x.to_numpy_ma()
    if hasattr(x, "get_mask"):
        x = np.ma.array(to_host_array(x.get_data()), mask=to_host_array(x.get_mask()) == 0)
    elif type(x).__name__ == "MArray":
        x = np.ma.array(to_host_array(x.data), mask=to_host_array(x.mask) != 0)
    if hasattr(x, "detach"):
        x = x.detach().cpu().numpy()
    return np.ma.filled(np.ma.asarray(x).astype(np.float64), np.nan)


def assert_agree(ours: Any, theirs: Any) -> None:
    """Raise unless two trees of tensors are close wherever ours are valid."""
    for our_leaf, other in zip(tree.leaves(ours), tree.leaves(theirs), strict=True):
        actual, expected = to_host_array(our_leaf), to_host_array(other)
        valid = to_host_array(our_leaf.valid) != 0 if isinstance(our_leaf, MaskedTensor) else ...
        np.testing.assert_allclose(actual[valid], expected[valid], rtol=2e-3, atol=2e-3)


@dataclass
class Case:
    """One workload, implemented by tensorops and by each peer. Each call synchronizes."""

    name: str
    ours: Call
    peers: Mapping[str, Call]
    floor: Call | None = None
    """The baseline: the native or the unmasked op. Its result is not checked."""
    check: Callable[[Any, Any], None] = assert_agree


@dataclass
class Group:
    """Cases that share a target. Each ratio is the fastest peer's time over ours."""

    title: str
    target: float
    """The least geometric mean of the ratios; 1 / 1.15 stands for "within 1.15 times"."""
    cases: Callable[[], Iterable[Case]]
    above_floor: bool = False
    """Compare only the time that each side adds to the floor."""


@dataclass
class Result:
    """The seconds per call of one case."""

    name: str
    ours: float
    peers: dict[str, float]
    floor: float | None
    ratio: float
    peer_errors: dict[str, str] = field(default_factory=dict)
    """The peers that raise on this case, each with its error."""

    @property
    def fastest_peer(self) -> str:
        """The name of the peer that the ratio refers to."""
        return min(self.peers, key=self.peers.__getitem__)


def measure_seconds(calls: Mapping[str, Call], round_count: int = ROUNDS) -> dict[str, float]:
    """Return each call's best time over interleaved rounds."""
    repeats = {
        name: max(1, int(SAMPLE_SECONDS / _time_call(call, 1))) for name, call in calls.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count):
        for name, call in calls.items():
            samples[name].append(_time_call(call, repeats[name]))
    return {name: min(times) for name, times in samples.items()}


def _time_call(call: Call, repeats: int) -> float:
    gc.disable()
    try:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats
    finally:
        gc.enable()


def measure(case: Case, above_floor: bool = False, round_count: int = ROUNDS) -> Result:
    """Warm up, check and time one case."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected, peers, peer_errors = case.ours(), {}, {}
        for name, call in case.peers.items():
            try:
                peer_result = call()
            except Exception as error:
                peer_errors[name] = type(error).__name__
                continue
            try:
                case.check(expected, peer_result)
            except AssertionError as error:
                raise AssertionError(f"{case.name}: {name} disagrees") from error
            peers[name] = call
        if not peers:
            raise RuntimeError(f"{case.name}: no peer ran: {peer_errors}")
        if case.floor is not None:
            case.floor()
        times = measure_seconds(
            {"": case.ours, **peers, **({"floor": case.floor} if case.floor else {})}, round_count
        )
    ours, floor = times.pop(""), times.pop("floor", None)
    best = min(times.values())
    ratio = best / ours
    if above_floor and floor:
        # An added cost can be zero or less, which would make one case decide the mean.
        added = max(best - floor, floor / 100)
        ratio = added / max(ours - floor, added / ADDED_COST_CAP)
    return Result(case.name, ours, times, floor, ratio, peer_errors)


def geometric_mean(results: Iterable[Result]) -> float:
    """Return the mean ratio of a group."""
    return statistics.geometric_mean(result.ratio for result in results)
