"""Loops that are cut into parts, and the workers that share them."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops_cpu import THREAD_LIMITS, fused, iteration

SHAPES = [(16_384,), (1100, 3), (3, 9000), (600, 2, 5), (5, 600, 2), (2, 2, 8192), (7, 9, 11)]
SHAPES += [(4096, 3), (20_011, 7), (50, 131, 2)]  # narrow tables, whose rows are taken as lanes


@pytest.fixture(autouse=True, scope="module")
def small_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(iteration, "_MIN_PART_SIZE", 64)
        iteration.plan_iteration.cache_clear()
        yield
    iteration.plan_iteration.cache_clear()


@st.composite
def scenes(draw):
    shape = draw(st.sampled_from(SHAPES))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    x = random.integers(-9, 9, shape).astype(draw(st.sampled_from(["float32", "float64"])))
    valid = random.random([draw(st.sampled_from([n, n, 1])) for n in shape]) < 0.6
    return x, valid, draw(st.integers(0, len(shape) - 1))


@pytest.mark.parametrize("op", ["sum", "var", "min", "argmin", "argmax"])
@settings(max_examples=60)
@given(scenes(), st.booleans())
def test_reductions_in_parts_equal_those_of_numpy_ma(op, scene, over_all):
    x, valid, axis = scene
    axes = tuple(range(x.ndim)) if over_all and not op.startswith("arg") else (axis,)
    result, present = fused.reduce_where(op, x, valid, axes, 0)[:2]
    oracle = np.ma.array(x.astype(float), mask=np.broadcast_to(~valid, x.shape))
    expected = getattr(oracle, op)(axis if len(axes) == 1 else axes, keepdims=True)
    np.testing.assert_array_equal(present, ~oracle.mask.all(axes, keepdims=True))
    np.testing.assert_allclose(result[present], np.ma.getdata(expected)[present], 1e-6, 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row", [0, 31, 32, 10_007, 20_000, 20_010])
def test_a_position_in_any_lane_of_a_narrow_table_is_found(dtype, row):
    x = np.zeros((20_011, 3), dtype)
    x[row:, 0], x[row, 1], x[-1, 1] = 1, np.nan, np.nan
    valid = np.ones(x.shape, bool)
    valid[:row, 2] = False
    assert fused.reduce_where("argmax", x, valid, (0,), 0)[0].tolist() == [[row] * 3]


@given(scenes())
def test_fill_and_gather_in_parts_equal_numpy(scene):
    x, valid, axis = scene
    np.testing.assert_array_equal(fused.fill(x, valid, 7), np.where(valid, x, 7))
    index = np.argsort(x, axis)
    np.testing.assert_array_equal(fused.gather(x, index, axis), np.sort(x, axis))


@given(scenes())
def test_softmax_terms_in_parts_add_up(scene):
    x, valid, axis = scene
    weights, totals = fused.compute_softmax_terms(x, valid, axis)
    peaks = x.max(axis, keepdims=True, where=valid, initial=-9)
    np.testing.assert_allclose(weights, np.exp(x - peaks) * valid, 1e-6)
    np.testing.assert_allclose(totals, weights.sum(axis, float, keepdims=True), 1e-6)


@pytest.mark.parametrize("place", [0, 9000, -1])
def test_a_bad_index_in_any_part_is_refused(place):
    index = np.zeros(16_384, np.int64)
    index[place] = 3
    with pytest.raises(IndexError):
        fused.gather(np.zeros(3), index, 0)


def test_the_number_of_threads_changes_no_bit():
    x = np.random.default_rng(0).standard_normal(1 << 16)
    shared = fused.reduce_where("var", x, x < 1, (0,), 0)[0]
    THREAD_LIMITS.append(lambda: 1)
    try:
        assert fused.reduce_where("var", x, x < 1, (0,), 0)[0] == shared
    finally:
        THREAD_LIMITS.pop()


MEAN = """
    import atexit, multiprocessing, threading, numpy, tensorops
    x = numpy.arange(3_000_000, dtype="float32")
    def mean(_=None):
        value = tensorops.MaskedTensor(x, valid=x < 5).mean().item()
        return value, threading.active_count()
"""
TWO_THREADS = {**os.environ, "NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}


def test_workers_stop_for_a_fork_and_work_on_both_sides(run_python):
    program = f"""{MEAN}
    print(mean())
    child = multiprocessing.get_context("fork").Process(target=lambda: print(mean()))
    child.start(), child.join()
    print(threading.active_count(), mean())
    """
    assert run_python(program, TWO_THREADS).splitlines() == ["(2.0, 2)", "(2.0, 2)", "1 (2.0, 2)"]


def test_a_loop_runs_while_python_exits(run_python):
    program = f"{MEAN}\n    mean(), atexit.register(lambda: print(mean()))"
    assert run_python(program, TWO_THREADS) == "(2.0, 1)"


@pytest.mark.parametrize(
    ("first", "env"),
    [
        ("pass", {"OMP_NUM_THREADS": "1"}),
        ("pass", {"NUMBA_NUM_THREADS": "1"}),
        ("import torch; torch.set_num_threads(1)", {}),
    ],
)
def test_the_usual_settings_keep_the_loops_to_one_thread(run_python, first, env):
    assert run_python(f"{MEAN}\n    {first}\n    print(mean())", TWO_THREADS | env) == "(2.0, 1)"
