"""Tensors past the size from which each backend takes its fused route."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from tensorops import MaskedTensor, get_ops

BACKENDS = ["numpy", "torch", "jax"]
SHAPE = (37, 7, 531)
"""Large enough, and a multiple of no block."""


def scene(mask_shape=SHAPE):
    random = np.random.default_rng(0)
    valid = random.random(mask_shape) < 0.6
    valid[3] = False
    values = random.integers(-50, 50, SHAPE).astype("float32")  # with many ties
    return np.where(valid, values, np.float32(np.nan)), valid


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("op", ["sum", "mean", "var", "std", "min", "max", "argmin", "argmax"])
@pytest.mark.parametrize(("mask_shape", "axis"), [(SHAPE, 2), (SHAPE, 0), ((37, 7, 1), 1)])
def test_reductions_equal_those_of_numpy_ma(backend, op, mask_shape, axis):
    ops, (values, valid) = get_ops(backend), scene(mask_shape)
    result = getattr(MaskedTensor(ops.asarray(values), valid=ops.asarray(valid)), op)(axis)
    oracle = np.ma.masked_invalid(values.astype(float))
    masked_out = oracle.mask.all(axis)
    np.testing.assert_array_equal(result.to_numpy_ma().mask, masked_out)
    expected = np.ma.getdata(getattr(oracle, op)(axis))
    np.testing.assert_allclose(ops.to_numpy(result.compressed()), expected[~masked_out], 1e-5, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_valid_nan_wins_and_a_valid_infinity_beats_masked_out_elements(backend):
    ops, values, valid = (
        get_ops(backend),
        np.zeros((2, 70_000), "float32"),
        np.ones((2, 70_000), bool),
    )
    values[0, [600, 900]] = -np.nan
    values[1, 69_999], valid[1, :69_999] = -np.inf, False
    x = MaskedTensor(ops.asarray(values), valid=ops.asarray(valid))
    assert x.argmax(1).tolist() == x.argmin(1).tolist() == [600, 69_999]
    assert str(x.max(1).tolist()) == str(x.min(1).tolist()) == "[nan, -inf]"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(5_000_000,), (2_500_000, 2)])
def test_a_long_masked_sum_does_not_drift(backend, shape):
    ops = get_ops(backend)
    total = MaskedTensor(ops.full(shape, 0.1), valid=ops.full(shape, True)).sum(0)
    np.testing.assert_allclose(total.tolist(), shape[0] / 10, 1e-4)


@pytest.mark.parametrize("op", ["sum", "mean", "var", "max"])
def test_gradients_of_autograd_and_jax_agree_and_skip_masked_out_elements(op):
    values, valid = scene()
    x, jax = torch.tensor(values, requires_grad=True), get_ops("jax")
    getattr(MaskedTensor(x, valid=torch.tensor(valid)), op)(2).filled().square().sum().backward()
    gradient = jax.grad(lambda x: jax.square(getattr(x, op)(2)).sum())
    expected = gradient(MaskedTensor(values, valid=valid).to("jax"))
    np.testing.assert_allclose(x.grad, expected, 1e-4, 1e-3, equal_nan=False)
    assert x.grad.any()
    assert not x.grad[~valid].any()


def test_second_and_forward_derivatives_pass_the_fused_route():
    values, valid = map(torch.tensor, scene())
    x = values.clone().requires_grad_()
    total = MaskedTensor(x, valid=valid).sum().filled()
    (first,) = torch.autograd.grad(total * total / 2, x, create_graph=True)
    assert torch.equal(torch.autograd.grad(first[valid][0], x)[0], valid.float())
    with warnings.catch_warnings(action="ignore"), forward_ad.dual_level():
        dual = forward_ad.make_dual(values, torch.ones(SHAPE))
        total = MaskedTensor(dual, valid=valid).sum().filled()
        assert forward_ad.unpack_dual(total).tangent == valid.sum()


def test_threads_get_their_own_results():
    def mean(value):
        return MaskedTensor(np.full(SHAPE, value, "float64"), valid=scene()[1]).mean().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mean, range(16))) == list(range(16))


MEAN = """
    import sys, numpy, tensorops
    def mean(_=None):
        x = numpy.arange(200_000, dtype="float32")
        return tensorops.MaskedTensor(x, valid=x < 5).mean().item()
"""


def test_forked_data_loader_workers_can_use_the_loops(run_python):
    program = f"""{MEAN}
    import torch
    workers = dict(num_workers=2, multiprocessing_context="fork")
    loader = torch.utils.data.DataLoader(range(2), collate_fn=mean, **workers)
    print(list(loader), mean(), list(loader), "numba" in sys.modules)
    """
    assert run_python(program) == "[2.0, 2.0] 2.0 [2.0, 2.0] True"


def test_the_loops_run_where_no_cache_can_be_written(run_python, tmp_path):
    (tmp_path / "file").touch()
    env = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    program = f"{MEAN}\n    print(mean(), 'tensorops_cpu.loops' in sys.modules)"
    assert run_python(program, os.environ | env) == "2.0 True"


@pytest.mark.parametrize(
    ("first", "env"), [("pass", {"TENSOROPS_FUSED": "0"}), ("sys.modules['numba'] = None", {})]
)
def test_without_numba_the_result_is_the_same(run_python, first, env):
    program = f"{MEAN}\n    {first}\n    print(mean(), sys.modules.get('numba'))"
    assert run_python(program, os.environ | env) == "2.0 None"


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("order", ["C", "F"])
def test_softmax_is_right_and_leaves_its_input(backend, axis, order):
    ops, (values, valid) = get_ops(backend), scene()
    given = np.array(values / 10, order=order)
    result = MaskedTensor(ops.asarray(given), valid=ops.asarray(valid)).softmax(axis)
    weights = np.ma.exp(np.ma.masked_invalid(values / 10))
    expected = (weights / weights.sum(axis, keepdims=True)).compressed()
    np.testing.assert_allclose(ops.to_numpy(result.compressed()), expected, 1e-4)
    np.testing.assert_array_equal(given, values / 10)


@pytest.mark.parametrize("shape", [(2, 3, 4), SHAPE])
@pytest.mark.parametrize("op", ["mean", "argmax", "median", "softmax"])
def test_torch_inputs_stay_resizable(op, shape):
    x, valid = torch.ones(shape), torch.ones(shape, dtype=torch.bool)
    getattr(MaskedTensor(x, valid=valid), op)(1)
    assert x.untyped_storage().resizable()
    assert valid.untyped_storage().resizable()


@pytest.mark.parametrize("shape", [(2, 3, 4), SHAPE])
def test_a_torch_reduction_is_contiguous_as_a_native_one_is(shape):
    x = MaskedTensor(torch.ones(shape), valid=torch.ones(shape, dtype=torch.bool))
    assert x.T.sum(1).filled().is_contiguous()


@pytest.mark.parametrize("pre_dispatch", [False, True])
@pytest.mark.parametrize("size", [3, 200_000])
def test_a_tracer_sees_the_reduction(size, pre_dispatch):
    valid = torch.arange(size) < 3
    trace = make_fx(lambda x, v: MaskedTensor(x, valid=v).sum().filled(), pre_dispatch=pre_dispatch)
    assert trace(torch.ones(size), valid)(torch.full((size,), 5.0), valid) == 15


def test_torch_views_with_a_pending_sign_keep_it():
    x = torch.full(SHAPE, 2j).conj().imag
    assert MaskedTensor(x, valid=torch.ones(SHAPE, dtype=torch.bool)).max().item() == -2
