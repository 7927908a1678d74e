"""No value selects a code path under `torch.jit.trace`, `make_fx` or `FakeTensorMode`."""

import functools
import math

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from tensorops import MaskedTensor, UnsupportedError, get_ops

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace"
)
ops = get_ops("torch")


def trace_with_make_fx(function, inputs, **options):
    return make_fx(function, **options)(*inputs)


TRACERS = {
    "jit.trace": torch.jit._trace.trace,  # PyTorch 2.16 no longer exports it
    "make_fx": trace_with_make_fx,
    "make_fx-fake": functools.partial(trace_with_make_fx, tracing_mode="fake"),
    "make_fx-pre_dispatch": functools.partial(trace_with_make_fx, pre_dispatch=True),
}


@pytest.fixture(params=TRACERS)
def trace(request):
    return TRACERS[request.param]


def test_a_trace_keeps_the_branch_that_its_example_did_not_take(trace):
    def multiply(x, valid, weight):
        return (MaskedTensor(x, valid=valid) @ weight).filled()

    x, valid = torch.ones(2, 2), torch.tensor([[True, False], [True, True]])
    traced = trace(multiply, (x, valid, torch.ones(2, 1)))
    assert traced(x, valid, torch.tensor([[2.0], [math.inf]])).tolist() == [[2.0], [math.inf]]


def test_a_trace_keeps_value_checks(trace):
    def take(x, index):
        return ops.take(x, index)

    x = torch.tensor([10.0, 20.0])
    traced = trace(take, (x, torch.tensor([0])))
    assert traced(x, torch.tensor([-1])).tolist() == [20.0]
    with pytest.raises(RuntimeError, match="index out of range"):
        traced(x, torch.tensor([2]))


def test_fake_tensors_are_never_read():
    with FakeTensorMode():
        x, index = torch.ones(3), torch.zeros(2, dtype=torch.int64)
        assert ops.take(x, index).shape == (2,)
    assert not ops.is_cheap_to_read(x)
    assert ops.take(x, index).shape == (2,)
    with pytest.raises(UnsupportedError, match="not known yet"):
        ops.to_numpy(x)


def test_other_dispatch_modes_read_values():
    with FlopCounterMode(display=False), pytest.raises(IndexError, match="5 on axis 0"):
        ops.take(torch.ones(2), torch.tensor([5]))


def test_a_traced_check_of_a_cuda_tensor_asserts_on_the_host():
    with FakeTensorMode():
        x = torch.ones(3, device="cuda")
        graph = make_fx(lambda x: ops.require(x, x > 0, ValueError, "negative"))(x).graph
    checks = graph.find_nodes(op="call_function", target=torch.ops.aten._assert_async.msg)
    assert [check.args[0].meta["val"].device.type for check in checks] == ["cpu"]
