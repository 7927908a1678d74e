"""Masked and labeled tensors in FSDP, DDP, checkpoints, pytrees and files."""

import io
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils import _pytree
from torch.utils.checkpoint import checkpoint

from tensorops import DTypeError, MaskedTensor, get_ops, tree
from tensorops.labeled import Labels, TensorBlock, TensorMap
from tensorops.strided import Buffer
from tensorops.testing import assert_close

VALID = torch.tensor([[True], [False], [True]])
INPUTS = torch.tensor([[1.0, 2.0], [50.0, 60.0], [3.0, 4.0]])


def make_masked(values):
    return MaskedTensor(values, valid=VALID).rename("row", None)


def make_block(values):
    return TensorBlock(make_masked(values), Labels.range("i", 3), [], Labels.range("j", 2))


def make_map(values):
    return TensorMap(Labels.single(), [make_block(values)])


def get_masked(container):
    return tree.leaves(container)[0]


class Layer(torch.nn.Module):
    def __init__(self, make_container):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        self.make_container = make_container

    def forward(self, x):
        x = get_masked(x)
        if isinstance(x, MaskedTensor):
            assert (x.names, x._valid.shape) == (("row", None), (3, 1))
            x = x.filled()
        return self.make_container(x @ self.weight)


def assert_gradients_equal_plain(model, layers):
    weights = [torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True) for _ in layers]
    (INPUTS[::2] @ weights[0] @ weights[1]).sum().backward()
    get_masked(model(INPUTS)).filled().sum().backward()
    for layer, weight in zip(layers, weights, strict=True):
        gradient = layer.weight.grad
        assert gradient is not None
        is_sharded = hasattr(gradient, "full_tensor")
        assert_close(gradient.full_tensor() if is_sharded else gradient, weight.grad)


@pytest.fixture(params=[make_masked, make_block, make_map])
def model(request):
    return torch.nn.Sequential(Layer(request.param), Layer(request.param))


@pytest.fixture(scope="module")
def mesh():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if Path("/sys/class/net/lo").exists() else "lo0")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@pytest.mark.parametrize("dtype", [None, torch.float64])
def test_fully_shard_computes_every_gradient(model, mesh, dtype):
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=dtype))
    assert_gradients_equal_plain(model, model)


def test_fully_shard_casts_masked_inputs_and_outputs(mesh):
    policy = MixedPrecisionPolicy(param_dtype=torch.float64, output_dtype=torch.float16)
    layer = fully_shard(Layer(make_masked), mesh=mesh, mp_policy=policy)
    result = layer([make_masked(INPUTS)])
    assert (result.dtype, result.tolist()) == (torch.float16, [[7, 10], [None] * 2, [15, 22]])


def test_ddp_finds_the_used_parameters(model, mesh):
    model.unused = torch.nn.Parameter(torch.ones(1))
    parallel = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

    def run_model(x):
        result = parallel(x)
        assert get_masked(result).names == ("row", None)
        return result

    for _ in range(2):
        model.zero_grad()
        assert_gradients_equal_plain(run_model, model)
    assert model.unused.grad is None


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpoint_passes_gradients(model, use_reentrant):
    def run_model(x):
        x = checkpoint(model[0], x.clone().requires_grad_(), use_reentrant=use_reentrant)
        x, label = checkpoint(lambda x, s: (model[1](x), s), x, "a", use_reentrant=use_reentrant)
        assert label == "a"
        return x

    assert_gradients_equal_plain(run_model, model)


@pytest.mark.parametrize("function", [torch.Tensor.half, lambda x: x * 2])
def test_a_tree_map_that_changes_the_mask_raises(function):
    x = make_masked(INPUTS)
    with pytest.raises(DTypeError, match="changed the mask from bool"):
        _pytree.tree_map(function, x)
    doubled = _pytree.tree_map(lambda t: t * 2 if t.is_floating_point() else t, x)
    assert doubled.tolist() == [[2, 4], [None, None], [6, 8]]


def test_torch_load_accepts_labeled_tensors_and_buffers():
    buffer = Buffer(get_ops("torch"), (2,))
    buffer[1] = 5
    saved = [make_block(INPUTS), make_map(INPUTS), Labels("atom", [4, 7]), buffer.layout]
    file = io.BytesIO()
    torch.save([saved, buffer], file)
    loaded, loaded_buffer = torch.load(io.BytesIO(file.getvalue()))
    assert_close(loaded, saved)
    assert loaded_buffer.tensor.tolist() == [0, 5]


def test_torch_load_opens_a_file_of_the_first_release():
    loaded = torch.load(Path(__file__).with_name("saved-0.1.0.pt"))
    block = loaded["map"].block(species=8)
    assert (block.values.tolist(), list(block.samples)) == ([[1], [None]], [(4,), (7,)])
    assert block.gradient("positions").values.tolist() == [[3]]
    assert loaded["map"].info == {"unit": "eV"}
    loaded["row"][0] = 4
    assert loaded["buffer"].tensor.tolist() == [[0, 0], [4, 5]]
