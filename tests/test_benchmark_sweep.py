"""The benchmark sweep covers every op, and its peers are correct. Nothing here is timed."""

import math

import numpy as np
import pytest

from benchmarks.harness import Result
from benchmarks.sweep.cases import CaseBuilder, check_results
from benchmarks.sweep.operands import draw_shape
from benchmarks.sweep.run import group_results
from benchmarks.sweep.sampling import BACKENDS, WORKLOADS, generate_variants, sample_variants
from benchmarks.sweep.workload import EXEMPTIONS, Masked
from tensorops import MaskedTensor
from tensorops.ops import OP_NAMES


def test_every_op_has_either_a_workload_or_an_exemption():
    assert sorted([*WORKLOADS, *EXEMPTIONS]) == sorted(OP_NAMES)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # peers divide by 0 in masked-out slices
@pytest.mark.filterwarnings("ignore:.*will ignore the .mask")  # numpy.ma has no quantile
@pytest.mark.parametrize("op", WORKLOADS)
def test_peers_agree_on_numpy(op):
    small = [variant for variant in generate_variants(op, "numpy", 0) if variant.size == "small"]
    # A padded mask is compact only at rank 3.
    narrow = [
        variant._replace(shape=(3, 7, 4))
        for variant in generate_variants(op, "numpy", 0)
        if variant.size == "narrow"
    ]
    assert small
    for variant in small + narrow:
        case = CaseBuilder(variant, seed=0).build_case()
        assert "by hand" in case.peers
        for call in case.peers.values():
            case.check(case.ours(), call())


def test_small_reduction_has_every_numpy_peer():
    [variant] = sample_variants(0, 1, ["mean", "small"], ["numpy"])
    peers = CaseBuilder(variant, seed=0).build_case().peers
    assert set(peers) == {"by hand", "bottleneck", "where=", "numpy.ma", "marray"}


def test_check_compares_valid_values_and_masks():
    valid = np.array([True, False])
    ours = MaskedTensor(np.float32([1, 2]), valid=valid)
    check_results(ours, Masked(np.float32([1, 9]), valid))
    with pytest.raises(AssertionError):
        check_results(ours, np.float32([9, 2]))
    with pytest.raises(AssertionError):
        check_results(ours, Masked(np.float32([1, 2]), np.array([True, True])))


def test_sample_has_every_op_on_every_backend_and_depends_only_on_the_seed():
    sample = sample_variants(0, 1)
    assert [(v.op, v.backend) for v in sample] == [(op, b) for op in WORKLOADS for b in BACKENDS]
    assert set(sample) < set(sample_variants(0, 2))
    assert {v.shape for v in sample} != {v.shape for v in sample_variants(1, 1)}


@pytest.mark.parametrize("size, element_count", [("medium", 10_000), ("large", 1_000_000)])
def test_shapes_have_the_nominal_size(size, element_count):
    for seed in range(50):
        for rank in (2, 3):
            assert math.prod(draw_shape(seed, size, rank)) == pytest.approx(element_count, rel=0.15)


def test_summary_rates_small_cases_against_the_libraries_separately():
    [variant] = sample_variants(0, 1, ["sum", "small"], ["numpy"])
    result = Result(variant.name, 2.0, {"by hand": 1.0, "numpy.ma": 8.0}, None, 0.5)
    rows = {
        group.title: (group.target, results[0].ratio)
        for group, results in group_results({variant: result})
    }
    assert rows == {
        "The whole sweep": (2, 0.5),
        "numpy, small": (2, 0.5),
        "numpy, small, against masked arrays": (3, 4.0),
        "Family reduction": (2, 0.5),
    }
