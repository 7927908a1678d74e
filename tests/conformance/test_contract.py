"""Every backend satisfies the contract, at draw counts that fit CI; `--thorough` draws more."""

from functools import cache

import pytest

import tensorops_cpu
from tensorops import Ops, get_ops
from tensorops.ops import FAMILIES, OP_NAMES
from tensorops_conformance.backend import Backend
from tensorops_conformance.checks import MODE_NAMES, Settings, check_op, hard_data
from tensorops_conformance.checks.basic import check_compiled_batch
from tensorops_conformance.generators import DECLARATIONS, DRAWN_OPS
from tensorops_numpy import tiny

every_op = pytest.mark.parametrize("op", OP_NAMES)
TORCH_MODES = tuple(mode for mode in MODE_NAMES if mode not in ("compiled", "hard-data"))

IN_EVERY_MODE = """
    add remainder astype concat slice_assign gather index_select scatter sum var argmax median
    cumulative_sum top_k matmul softmax
""".split()  # noqa: SIM905


ACCUMULATING = """
    sum mean var std vector_norm logsumexp quantile cumulative_sum scatter softmax log_softmax
    layer_norm group_norm batch_norm
""".split()  # noqa: SIM905


@cache
def get_backend(name, variant=None):
    return Backend(get_ops(name))


@every_op
def test_numpy(op):
    assert check_op(get_backend("numpy"), op, Settings())


@every_op
def test_strict_example(op):
    # The other backends run these two modes on the provided kernels as well.
    modes = tuple(mode for mode in MODE_NAMES if mode not in ("hard-data", "aliasing"))
    assert check_op(get_backend("strict"), op, Settings(draws=8, modes=modes))


@every_op
def test_torch(op):
    assert check_op(get_backend("torch"), op, Settings(draws=16, modes=TORCH_MODES))


@pytest.mark.parametrize("op", [op for op in DRAWN_OPS if DECLARATIONS[op].hard_data])
def test_torch_on_hard_data(op):
    draws = 16 if op in ACCUMULATING else 2
    assert check_op(get_backend("torch"), op, Settings(draws=draws, modes=("hard-data",)))


@pytest.mark.parametrize("op", DRAWN_OPS)
def test_torch_traced(op):
    import torch

    # Only tracing depends on tensorops; generating C++ for each op would take minutes.
    with torch.compiler.set_stance(force_backend="aot_eager"):
        assert check_op(get_backend("torch"), op, Settings(draws=1, modes=("compiled",)))


@pytest.mark.parametrize(
    ("dtype", "names"),
    [("float32", "acosh atanh erf expm1 remainder"), ("float16", "nextafter erf")],
)
def test_torch_generated_code(dtype, names):
    calls = [call for op in names.split() for call in DECLARATIONS[op].sweeps(op, [dtype])]
    check_compiled_batch(
        get_backend("torch"), [(call, call.compute_expected("int64")) for call in calls]
    )


def test_torch_attention_with_padding():
    # More batches than `test_torch` draws, to cover causal attention and cross-attention.
    assert check_op(get_backend("torch"), "attention", Settings(draws=64, modes=("padding",)))


@cache
def get_autograd_backend():
    import torch

    from tensorops_torch.kernels import TorchKernels

    class Autograd(TorchKernels):
        """Differentiates with `backward`, which takes other code paths than `torch.func`."""

        def value_and_grad(self, function, inputs):
            inputs = [x.detach().requires_grad_() for x in inputs]
            loss, extra = function(inputs)
            loss = loss + torch.zeros((), requires_grad=True)  # it may depend on no input
            return extra, torch.autograd.grad(loss, inputs, materialize_grads=True)

    return Backend(Ops(Autograd()))


@pytest.mark.parametrize("op", [op for op in DRAWN_OPS if DECLARATIONS[op].has_gradient])
@pytest.mark.parametrize("min_size", [tensorops_cpu.MIN_SIZE, 1], ids=["portable", "fused"])
def test_torch_autograd(op, min_size, monkeypatch):
    monkeypatch.setattr(tensorops_cpu, "MIN_SIZE", min_size)
    assert check_op(get_autograd_backend(), op, Settings(draws=16, modes=("gradients",)))


@pytest.mark.parametrize("op", [op for op in DRAWN_OPS if DECLARATIONS[op].hard_gradient])
@pytest.mark.parametrize("min_size", [tensorops_cpu.MIN_SIZE, 1], ids=["portable", "fused"])
def test_torch_autograd_on_hard_data(op, min_size, monkeypatch):
    monkeypatch.setattr(tensorops_cpu, "MIN_SIZE", min_size)
    assert check_op(get_autograd_backend(), op, Settings(draws=8, modes=("hard-gradients",)))


@every_op
def test_jax(op):
    assert get_backend("jax").index_dtype == "int32"
    # Every new shape is compiled, so the costly modes go to the ops that have logic of their own.
    modes = ["literal", "special-values", "eager", "masked", "gradients", "compiled"]
    modes += ["provided", "layouts", "valid-values", "large", "mapped"] * (op in IN_EVERY_MODE)
    assert check_op(get_backend("jax"), op, Settings(draws=1, modes=tuple(modes)))


@pytest.mark.parametrize(
    ("mode", "op"),
    [
        *(("hard-data", op) for op in ("sum", "mean", "std", "scatter", "less", "multiply")),
        *(("hard-gradients", op) for op in ("add", "broadcast_to", "take", "gather", "std")),
        *(("aliasing", op) for op in ("add", "pad", "concat", "round")),
        ("padding", "softmax"),
        *(("complex-gradients", op) for op in ("multiply", "slice_assign", "scatter")),
    ],
)
def test_jax_on_selected_ops(mode, op):
    assert check_op(get_backend("jax"), op, Settings(draws=2, modes=(mode,)))


@every_op
def test_jax_in_64_bits(op):
    import jax

    with jax.enable_x64(True):
        wide = get_backend("jax", "x64")
        assert wide.index_dtype == "int64"
        modes = ("literal", "eager", "compiled") if op in IN_EVERY_MODE else ("literal", "eager")
        assert check_op(wide, op, Settings(draws=2, modes=modes))


@pytest.mark.parametrize("op", [*FAMILIES["reduction"], *FAMILIES["models"], *FAMILIES["indexing"]])
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_fused_kernels_against_the_oracle(name, op, monkeypatch):
    assert tensorops_cpu.get_status().startswith("on")
    monkeypatch.setattr(tensorops_cpu, "MIN_SIZE", 1)
    monkeypatch.setattr(tiny, "MAX_SIZE", 0)
    assert check_op(get_backend(name), op, Settings(draws=16, modes=("eager", "masked", "layouts")))


@pytest.mark.parametrize("op", ACCUMULATING)
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_fused_kernels_on_small_hard_data(name, op, monkeypatch):
    monkeypatch.setattr(tensorops_cpu, "MIN_SIZE", 1)
    monkeypatch.setattr(tiny, "MAX_SIZE", 0)
    monkeypatch.setattr(hard_data, "SIZES", (6,))
    assert check_op(get_backend(name), op, Settings(draws=16, modes=("hard-data",)))
