"""`to_torch_module` against an equal model of `torch.nn` layers."""

import copy
import io
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

from tensorops import DTypeError, MaskedTensor, UnsupportedError, get_ops, nn
from tensorops.testing import assert_close
from tensorops_torch import to_torch_module

TOKENS = torch.tensor([0, 1, 3, 1, 2])
PADDED = MaskedTensor(torch.tensor([0, 1, 3, 1, 2, -1]), valid=torch.arange(6) < 5)


class Model(nn.Module):
    embedding: nn.Embedding
    blocks: list[dict[str, Any]]
    gains: list[list[Any]]
    head: nn.Linear

    def __call__(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            assert isinstance(block["norm"], nn.BatchNorm)
            x = x + block["norm"](block["linear"](x))
        return self.head(x * self.gains[0][0])


class Chain(nn.Module):
    layers: list[Any]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(4, 3)
        norm = torch.nn.BatchNorm1d(3)
        blocks = [{"linear": torch.nn.Linear(3, 3), "norm": norm} for _ in range(2)]
        self.blocks = torch.nn.ModuleList(map(torch.nn.ModuleDict, blocks))
        self.gains = torch.nn.ModuleList([torch.nn.ParameterList([torch.rand(3)])])
        self.head = torch.nn.Linear(3, 4)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = x + block["norm"](block["linear"](x))
        return self.head(x * self.gains[0][0])


@pytest.fixture
def model():
    embedding, norm = nn.Embedding(4, 3, seed=0), nn.BatchNorm(3)
    blocks = [{"linear": nn.Linear(3, 3, seed=seed), "norm": norm} for seed in (1, 2)]
    head = nn.Linear(3, 4, seed=3).replace(weight=embedding.weight)
    return Model(embedding, blocks, [[np.full(3, 0.5, "float32")]], head)


@pytest.fixture(scope="module")
def mesh():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if Path("/sys/class/net/lo").exists() else "lo0")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def train_module(module, tokens):
    """Return the losses of three steps, and the outputs in evaluation."""
    ops, optimizer, losses = get_ops("torch"), torch.optim.SGD(module.parameters(), 0.1), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = ops.filled(ops.mean(ops.sin(module(tokens))))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, ops.filled(module.eval()(tokens))[:5]


def assert_trains_like_pytorch(model, module):
    reference = Reference()
    reference.load_state_dict(model.to("torch").state_dict())
    assert_close(
        train_module(module, PADDED), train_module(reference, TOKENS), rtol=1e-4, atol=1e-5
    )
    return reference


def test_keys_ties_and_training_equal_pytorch(model):
    model = model.to("torch")
    module, original = to_torch_module(model), model.to("numpy")
    reference = assert_trains_like_pytorch(model, module)
    assert list(module.state_dict()) == list(reference.state_dict())
    assert list(dict(module.named_parameters())) == list(dict(reference.named_parameters()))
    assert_close(module.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5)
    assert_close(model, original)
    trained = original.replace_state_dict(module.state_dict()).eval()
    assert_close(trained(TOKENS.numpy()), module(TOKENS), rtol=1e-4, atol=1e-5)


def test_compiled_training_has_one_graph():
    model = Chain([nn.Linear(2, 2, seed=0), nn.BatchNorm(2)])
    module, x = to_torch_module(model), torch.arange(10.0).reshape(5, 2).sin()
    reference = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    reference.load_state_dict(module.layers.state_dict())
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert_close(train_module(compiled, x), train_module(reference, x), rtol=1e-4, atol=1e-5)
    assert_close(module.layers.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5)


def test_ddp(model, mesh):
    module = torch.nn.parallel.DistributedDataParallel(to_torch_module(model))
    assert_trains_like_pytorch(model, module)


def test_fully_shard_on_submodules(model, mesh):
    module = to_torch_module(model)
    for layer in [*[block["linear"] for block in module.blocks], module]:
        fully_shard(layer, mesh=mesh)
    assert_trains_like_pytorch(model, module)


def test_each_submodule_has_its_own_mode_and_hooks(model):
    module, shapes = to_torch_module(model.eval()), []
    assert not any([layer.training for layer in module.modules()])
    module.train().blocks[-1]["norm"].eval()
    module.head.register_forward_hook(lambda _, args, output: shapes.append(output.shape))
    module(TOKENS)
    assert (shapes, module.blocks[0]["norm"].num_batches_tracked) == ([(5, 4)], 0)
    assert (len(module.blocks), "(head): Linear()" in repr(module)) == (2, True)


def test_copies_files_and_casts_keep_the_ties(model):
    module, file = to_torch_module(model).double(), io.BytesIO()
    torch.save(module, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (copy.deepcopy(module), loaded, module):
        assert other(TOKENS).dtype == torch.float64
        assert other.head.weight is other.embedding.weight
        assert other.blocks[0]["norm"].num_batches_tracked == 2
        assert other.blocks[0]["norm"].running_mean is other.blocks[1]["norm"].running_mean


def test_functional_call_and_other_methods_use_the_current_tensors():
    module = to_torch_module(nn.Linear(2, 1, bias=False, seed=0))
    result = torch.func.functional_call(module, {"weight": torch.ones(1, 2)}, torch.ones(2))
    assert result.tolist() == [2]
    assert module.get_module().state_dict()["weight"] is module.weight


class Noise(nn.Module):
    dropout: nn.Dropout

    def __call__(self, x, seed=None):
        return self.dropout(x, seed=seed)


class UnseededNoise(Noise):
    def __call__(self, x):
        return super().__call__(x)


@pytest.mark.parametrize("kind", [Noise, UnseededNoise])
def test_dropout_follows_the_generator_and_the_mode(kind):
    module, x = to_torch_module(kind(nn.Dropout())), torch.ones(64, requires_grad=True)
    torch.manual_seed(0)
    first, second = module(x), module(x)
    torch.manual_seed(0)
    recomputed = checkpoint(module, x, use_reentrant=False)
    assert first.tolist() == recomputed.tolist() != second.tolist()
    assert_close(torch.autograd.grad(recomputed.sum(), x)[0], first)
    assert_close(module.eval()(x), x)


def test_an_explicit_seed_is_kept_and_compiled_dropout_draws_new_numbers():
    module, x = to_torch_module(Noise(nn.Dropout())), torch.ones(64)
    assert module(x[:6], 0).tolist() == module(x[:6], seed=0).tolist() == [2, 2, 0, 0, 0, 0]
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert compiled(x).tolist() != compiled(x).tolist()


@pytest.mark.parametrize("name", ["MultiheadAttention", "LSTM"])
def test_layers_compile_to_one_graph(name):
    layer = getattr(nn, name)(4, 2, seed=0)
    module = to_torch_module(layer)
    x = MaskedTensor.from_lengths(torch.arange(24.0).reshape(2, 3, 4) / 24, [3, 2])
    inputs = [x] * (3 if name == "MultiheadAttention" else 1)
    compiled = torch.compile(lambda *args: module(*args), fullgraph=True, backend="eager")
    assert_close(compiled(*inputs), module(*inputs))


def test_a_functional_step_with_ties_and_updates_compiles_to_one_graph():
    def step(model, x):
        ops = get_ops(model)
        run = nn.collect_updates(lambda model: ops.sum(ops.sin(model(x))))
        gradient, model = ops.grad(run, has_aux=True)(model)
        return model.map_parameters(lambda w, g: w - 0.1 * g, gradient)

    linear, x = nn.Linear(2, 2, seed=0), torch.arange(10.0).reshape(5, 2).sin()
    model = Chain([linear, nn.BatchNorm(2), linear])
    compiled = torch.compile(step, fullgraph=True, backend="eager")
    assert_close(compiled(model.to("torch"), x), step(model, x.numpy()), rtol=1e-4, atol=1e-5)


def test_compiled_code_creates_and_changes_modules():
    def run(layer, x):
        return Chain([layer.replace(bias=None), nn.Dropout(0.5)]).eval()(x)

    layer = nn.Linear(1, 1, seed=0).to("torch")
    compiled = torch.compile(run, fullgraph=True, backend="eager")
    assert_close(compiled(layer, torch.ones(1)), layer.weight[0])


def test_a_layer_without_dropout_draws_no_seed():
    module, x = to_torch_module(nn.MultiheadAttention(2, 1, seed=0)), torch.rand(3, 4, 2)
    assert_close(torch.func.vmap(module)(x, x, x), module(x, x, x))


def test_a_module_is_a_pytree_of_torch_func():
    layer = nn.Linear(2, 1, seed=0).to("torch")
    gradient = torch.func.grad(lambda layer: layer(torch.tensor([3.0, 4.0])).sum())(layer)
    assert gradient.weight.tolist() == [[3, 4]]


def test_an_update_under_native_vmap_raises():
    run = nn.collect_updates(lambda layer, x: torch.func.vmap(layer)(x))
    with pytest.raises(UnsupportedError, match="would be lost in a transform"):
        run(nn.BatchNorm(1).to("torch"), torch.ones(3, 2, 1))


class Box(nn.Module):
    content: Any
    frozen: Any = nn.buffer()


def test_buffer_fields_and_integers_are_buffers():
    module = to_torch_module(Box([np.ones(1), np.arange(1)], [nn.Linear(1, 1, False, seed=0)]))
    assert list(dict(module.named_parameters())) == ["content.0"]
    assert list(dict(module.named_buffers())) == ["content.1", "frozen.0.weight"]


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ([], DTypeError, "must be a Module, got list"),
        (Box(MaskedTensor([1.0]), None), DTypeError, "content must be a plain tensor"),
        (Box({"a.b": np.ones(1)}, None), ValueError, r"cannot register 'content\.a\.b'"),
        (Box({"train": np.ones(1)}, None), ValueError, "'train' already exists"),
        (Box({0: np.ones(1), "0": np.ones(1)}, None), ValueError, "'0' already exists"),
    ],
)
def test_what_cannot_be_registered_raises(model, error, message):
    with pytest.raises(error, match=message):
        to_torch_module(model)


@pytest.mark.parametrize(
    "imports", ["tensorops_torch, tensorops.nn", "tensorops.nn, torch, tensorops_torch"]
)
def test_any_import_order(run_python, imports):
    program = f"""
        import warnings
        warnings.filterwarnings("error", "tensorops")
        import {imports}
        print(list(tensorops_torch.to_torch_module(tensorops.nn.RMSNorm(1)).state_dict()))
    """
    assert run_python(program) == "['weight']"
