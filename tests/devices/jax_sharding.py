"""Arrays that are sharded over four devices. `test_jax.py` runs this file."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from tensorops import BackendError, MaskedTensor, get_ops
from tensorops.testing import assert_close

ops = get_ops("jax")
random = np.random.default_rng(0)
DATA = random.random((8, 12, 4), np.float32)
INDEX = random.integers(0, 12, (8, 4, 4), np.int32)
MASKS = {"plain": None, "full": DATA > 0.3, "rows": DATA[..., :1] > 0.3, "time": DATA[:1] > 0.3}
WEIGHT = DATA[0, :5].tolist()
COLLECTIVE = re.compile(r"(\w+\[[\d,]*\])\S* (?:all-\S+|collective-\S+|reduce-scatter)\(")


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=str)
def mesh(request):
    return jax.make_mesh((4,), ("data",), (request.param,))


def shard_array(mesh, array, spec=("data",)):
    return ops.asarray(array, device=NamedSharding(mesh, P(*spec)))


def make_operand(values, mask):
    valid = MASKS[mask]
    return values if valid is None else MaskedTensor(values, valid=get_ops(values).asarray(valid))


def apply_row_local_ops(x, index):
    """Ops that need nothing from another row of the batch."""
    ops = get_ops(x)
    axis_ops = ("mean", "std", "max", "argmin", "median", "softmax", "cumulative_sum", "sort")
    return {
        "elementwise": ops.where(x > 0.5, ops.exp(x) * x, ops.add(ops.clamp(x, 0.1), WEIGHT[0])),
        "zeros_like": ops.zeros_like(x),
        **{op: getattr(ops, op)(x, axis=1) for op in axis_ops},
        "gather": ops.gather(x, index, axis=1, mode="clip"),
        "scatter": ops.scatter(x, index, x[:, :4], axis=1, reduce="set", mode="clip"),
        "embed": ops.index_select(ops.asarray(DATA[0]), index, axis=0, mode="clip"),
        "slice_assign": ops.slice_assign(x, (slice(None), slice(1, 3)), 0.0),
        "layout": ops.reshape(ops.pad(x, [(0, 0), (1, 0), (0, 0)]), (8, -1)),
        "new_mask": MaskedTensor(x, valid=ops.arange(12)[None, :, None] < 5),
    }


def assert_sharded_by_rows(results):
    for path, x in jax.tree.leaves_with_path(results):
        assert x.sharding.shard_shape(x.shape) == (2, *x.shape[1:]), jax.tree_util.keystr(path)


@pytest.mark.parametrize("mask", ["plain", "full", "time"])
def test_compiled_ops_keep_the_sharding_and_need_no_collective(mesh, mask):
    args = make_operand(shard_array(mesh, DATA), mask), shard_array(mesh, INDEX)
    program = jax.jit(apply_row_local_ops).lower(*args).compile()
    results = program(*args)
    assert_sharded_by_rows(results)
    assert COLLECTIVE.findall(program.as_text()) == []
    assert_close(
        results, dict(sorted(apply_row_local_ops(make_operand(DATA, mask), INDEX).items()))
    )


def test_eager_ops_keep_the_sharding(mesh):
    x = make_operand(shard_array(mesh, DATA), "time")
    results = apply_row_local_ops(x, shard_array(mesh, INDEX))
    assert_sharded_by_rows([results, ops.count(x, axis=1)])
    assert_close(results, apply_row_local_ops(make_operand(DATA, "time"), INDEX))


def apply_cross_shard_ops(x, index):
    ops = get_ops(x)
    return [
        *[getattr(ops, op)(x, axis=1) for op in ("std", "argmax", "cumulative_sum", "sort")],
        ops.gather(x, index, axis=1),
        ops.slice(x, (slice(None), slice(1, 4))),
        ops.matmul(ops.matrix_transpose(x), x),
    ]


def test_ops_work_along_a_sharded_axis(mesh):
    x = make_operand(shard_array(mesh, DATA, (None, "data")), "rows")
    with jax.set_mesh(mesh):
        results = ops.jit(apply_cross_shard_ops)(x, ops.asarray(INDEX))
    assert_close(results, apply_cross_shard_ops(make_operand(DATA, "rows"), INDEX))


def test_checks_and_masked_products_exchange_only_scalars(mesh):
    def model(x, index):
        return ops.linear(ops.gather(x, index, axis=1), WEIGHT)

    lowered = jax.jit(model).lower(
        make_operand(shard_array(mesh, DATA), "full"), shard_array(mesh, INDEX)
    )
    exchanged = COLLECTIVE.findall(lowered.compile().as_text())
    assert exchanged and all(shape.endswith("[]") for shape in exchanged)


def test_a_large_masked_reduction_needs_no_collective(mesh):
    values = jax.ShapeDtypeStruct((64, 4096), "float32", sharding=NamedSharding(mesh, P("data")))
    lowered = jax.jit(lambda x: ops.std(MaskedTensor.from_nan(x), axis=1)).lower(values)
    assert COLLECTIVE.findall(lowered.compile().as_text()) == []


@pytest.mark.parametrize(("mask", "shard"), [("full", (2, 12, 4)), ("rows", (2, 12, 1))])
def test_a_mask_is_sharded_like_its_values_and_stays_compact(mesh, mask, shard):
    x = make_operand(shard_array(mesh, DATA), mask)
    assert x._valid.addressable_shards[0].data.shape == shard
    assert x.valid.sharding.is_equivalent_to(x.values.sharding, 3)


def test_a_compact_mask_moves_to_a_sharding(mesh):
    x, target = make_operand(DATA, "time"), NamedSharding(mesh, P("data"))
    for moved in (x.to("jax", device=target), ops.to_device(ops.asarray(x), target)):
        assert_sharded_by_rows(moved)
        assert_close(moved, x)


@pytest.mark.parametrize("jit", [False, True])
def test_an_index_out_of_range_on_one_shard_fails_the_call(mesh, jit):
    def gather(x, index):
        return ops.gather(x, index, axis=1)

    index = INDEX.copy()
    index[7, 0, 0] = 12
    with pytest.raises(Exception if jit else IndexError, match=r"gather: index out of range.*12"):
        ops.synchronize(
            (ops.jit(gather) if jit else gather)(shard_array(mesh, DATA), shard_array(mesh, index))
        )


def test_gradients_are_sharded_like_their_arguments(mesh):
    def loss(x):
        return ops.sum(ops.var(x, axis=1))

    with jax.set_mesh(mesh):
        gradient = ops.jit(ops.grad(loss))(make_operand(shard_array(mesh, DATA), "rows"))
    assert_sharded_by_rows(gradient)
    valid = MASKS["rows"]
    count = valid.sum(1, keepdims=True)
    mean = (DATA * valid).sum(1, keepdims=True) / count
    np.testing.assert_allclose(gradient, 2 * (DATA - mean) * valid / count, atol=1e-6)


def test_masked_ops_run_inside_shard_map(mesh):
    def pool(x):
        return ops.mean(MaskedTensor(ops.ones_like(x) * x, valid=x > 0.3), axis=1)

    mapped = jax.jit(jax.shard_map(pool, mesh=mesh, in_specs=P("data"), out_specs=P("data")))
    assert_close(mapped(shard_array(mesh, DATA)), make_operand(DATA, "full").mean(1))


def test_operands_on_other_devices_raise(mesh):
    with pytest.raises(BackendError, match="different devices"):
        ops.add(shard_array(mesh, DATA), ops.ones(4, device="cpu:1"))


@pytest.mark.parametrize("mask", ["plain", "full"])
def test_top_k_under_shard_map(mesh, mask):
    select = jax.shard_map(
        lambda x: ops.top_k(x, 2, axis=1)[0], mesh=mesh, in_specs=P("data"), out_specs=P("data")
    )
    expected = get_ops("numpy").top_k(make_operand(DATA, mask), 2, axis=1)[0]
    assert_close(jax.jit(select)(make_operand(shard_array(mesh, DATA), mask)), expected)


def test_weights_with_a_reduced_spec_get_an_unreduced_gradient():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit,))

    def compute_loss(weight, x):
        return ops.sum(ops.linear(x, ops.relu(weight))).filled()

    with jax.set_mesh(mesh):
        sharding = NamedSharding(mesh, P(reduced={"data"}))
        weight = jax.sharding.reshard(shard_array(mesh, np.ones((1, 4), "float32"), ()), sharding)
        gradient = jax.jit(jax.grad(compute_loss))(
            weight, make_operand(shard_array(mesh, DATA), "full")
        )
        assert gradient.sharding.spec.unreduced == {"data"}
        total = jax.sharding.reshard(gradient, P())
    assert_close(total, (DATA * MASKS["full"]).sum((0, 1))[None])
