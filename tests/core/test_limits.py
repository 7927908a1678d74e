"""A call that exceeds a limit raises immediately, and one at a limit works."""

from pathlib import Path

import pytest
import torch

from tensorops import get_ops


def test_oversized_calls_raise_on_every_backend(run_python):
    program = Path(__file__).with_name("oversized_calls.py").read_text()
    assert run_python(program).split() == ["numpy", "torch", "jax", "dask"]


def test_the_maximum_rank_and_operand_count_work(ops):
    x = ops.expand_dims(ops.asarray([1.0, 2.0]), range(31))
    assert ops.reshape(ops.sort(x), -1).tolist() == [1, 2]
    assert ops.einsum(",".join("i" * 64), *[ops.asarray([1.0, 2.0])] * 64).tolist() == 2.0**64


@pytest.mark.parametrize("backend", ["numpy", "torch", "dask"])
def test_a_view_or_a_lazy_array_may_exceed_memory(backend):
    ops = get_ops(backend)
    x = ops.broadcast_to(ops.asarray(3.0), (2**20, 2**20))
    assert ops.to_numpy(ops.slice(x, (-1, -1))) == 3


def test_limits_do_not_constrain_a_dynamic_size():
    ops = get_ops("torch")

    class Model(torch.nn.Module):
        def forward(self, x):
            padded = ops.pad(ops.tile(x, (1, 2)), 1)
            return ops.einsum("ij,ik->jk", padded, padded) + ops.matmul(padded.T, padded)

    dynamic_shapes = [{0: torch.export.Dim("rows", min=2)}]
    program = torch.export.export(
        Model(), (torch.ones(3, 1),), dynamic_shapes=dynamic_shapes, strict=True
    )
    assert program.module()(torch.ones(5, 1))[1].tolist() == [0, 10, 10, 0]
