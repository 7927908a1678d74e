"""MaskedTensor in PyTorch's training tools."""

import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close

ops = get_ops("torch")


@pytest.fixture
def batch():
    """Rows of 2, 1 and 0 steps, with a compact mask and NaN in the padding."""
    values = torch.full((3, 2, 2), torch.nan)
    values[0], values[1, 0] = torch.tensor([[1, 2], [3, 4]]), torch.tensor([5, 6])
    return MaskedTensor.from_lengths(values, [2, 1, 0])


def make_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(2, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1)
    )


def test_adam_trains_a_module_as_on_the_valid_steps_alone(batch):
    def train(loss):
        model = make_network()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(3):
            optimizer.zero_grad()
            loss(model).backward()
            optimizer.step()
        return model.state_dict()

    steps = torch.tensor([[1.0, 2], [3, 4], [5, 6]])
    masked = train(lambda model: (model(batch) ** 2).mean().filled())
    assert_close(masked, train(lambda model: (model(steps) ** 2).mean()), atol=1e-5)
    assert not torch.equal(masked["0.weight"], make_network()[0].weight)


def test_a_masked_parameter_changes_only_where_it_is_valid():
    weight = nn.Parameter(torch.tensor([4.0, -1.0]))
    optimizer = torch.optim.Adam([weight], 0.5)
    ops.sqrt(MaskedTensor(weight, valid=[1, 0])).sum().filled().backward()
    optimizer.step()
    assert_close([weight.grad, weight.detach()], [[0.25, 0], [3.5, -1]])


def test_checkpointing(batch):
    model, parameters = make_network(), lambda: list(model.parameters())
    direct = torch.autograd.grad(model(batch).sum().filled(), parameters())
    recomputed = checkpoint(model, batch, use_reentrant=False).sum().filled()
    assert_close(torch.autograd.grad(recomputed, parameters()), direct)


def test_autocast(batch):
    model = make_network()
    with torch.autocast("cpu", torch.bfloat16):
        result = model(batch).mean(1)
    assert_close(result, model(batch).mean(1), atol=0.02, check_dtype=False)
    result.sum().filled().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_inference_mode(batch):
    with torch.inference_mode():
        result = make_network()(batch)
    assert_close(result, make_network()(batch))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_vmap_over_any_axis_of_a_compact_mask(batch, axis):
    expected = [[10, 11, None], [14, 7], [9, 12]][axis]
    assert_close(torch.func.vmap(lambda x: x.sum(), axis)(batch.rename("b", "t", "d")), expected)
    assert_close(torch.func.vmap(lambda x: x, axis, axis)(batch), batch)


def test_per_example_gradients_of_a_module(batch):
    layer = nn.Linear(2, 1)

    def loss(parameters, x):
        return torch.func.functional_call(layer, parameters, (x,)).sum().filled()

    gradients = torch.func.vmap(torch.func.grad(loss), (None, 0))(layer.state_dict(), batch)
    assert_close(gradients, {"weight": [[[4, 6]], [[5, 6]], [[0, 0]]], "bias": [[2], [1], [0]]})


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_jacobians_and_hessians():
    def sum_cubes(values):
        return (MaskedTensor(values, valid=[1, 0]) ** 3).sum().filled()

    values = torch.tensor([2.0, torch.nan])
    assert_close(
        [torch.func.jacrev(sum_cubes)(values), torch.func.jacfwd(sum_cubes)(values)], [[12, 0]] * 2
    )
    assert_close(torch.func.hessian(sum_cubes)(values), [[12, 0], [0, 0]])


def test_save_and_load_with_weights_only(batch):
    file = io.BytesIO()
    torch.save({"batch": batch.rename("b", "t", None)}, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)["batch"]
    assert_close(loaded, batch)
    assert loaded.names == ("b", "t", None)


def test_export_to_a_file(batch):
    model, file = make_network(), io.BytesIO()
    batch = batch.rename("b", "t", None)
    torch.export.save(torch.export.export(model, (batch,)), file)
    file.seek(0)
    assert_close(torch.export.load(file).module()(batch), model(batch))


def test_the_default_collate_function_stacks(batch):
    x, labels = next(iter(DataLoader([(row.to("numpy"), 7) for row in batch], batch_size=3)))
    assert_close([x, labels], [batch, [7, 7, 7]])
    assert get_ops(x) is ops


def test_from_sequences_collates_in_workers(run_python):
    program = """
        import torch
        from tensorops import MaskedTensor

        if __name__ == "__main__":
            rows = [torch.arange(length) for length in (1, 3, 2, 0)]
            for start_method, workers in (("fork", 2), ("spawn", 1)):
                loader = torch.utils.data.DataLoader(
                    rows, 2, collate_fn=MaskedTensor.from_sequences, num_workers=workers,
                    multiprocessing_context=start_method,
                )
                print([batch.tolist() for batch in loader])
    """
    expected = [[[0, None, None], [0, 1, 2]], [[0, 1], [None, None]]]
    assert run_python(program).splitlines() == [str(expected)] * 2


def test_a_gradient_without_storage_converts_to_zeros():
    gradient = torch.func.grad(lambda x: x.sgn().sum())(torch.ones(1000))
    freed_tensors = [torch.ones(1000) for _ in range(10)]
    del freed_tensors
    assert get_ops("numpy").asarray(gradient).tolist() == [0] * 1000
