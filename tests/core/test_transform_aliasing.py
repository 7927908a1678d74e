"""Gradients, mapped results and `x.valid` share no memory with other tensors."""

import pytest

from tensorops import MaskedTensor, get_ops


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_each_gradient_owns_its_memory(backend, shape):
    ops = get_ops(backend)
    differentiate = ops.grad(lambda a, b: ops.sum(a + b), argnums=(0, 1))
    first, second = differentiate(ops.ones(shape), ops.ones(shape))
    if backend == "torch":
        first *= 0.5
    else:
        first = ops.multiply(first, 0.5, donate=True)
    assert (float(ops.mean(first)), float(ops.mean(second))) == (0.5, 1)


def test_a_constant_result_of_vmap_owns_its_memory(ops):
    constant = ops.zeros(2)
    result = ops.vmap(lambda row: constant)(ops.ones((2, 2)))
    if ops.name == "jax":
        result = ops.slice_assign(result, (0, 0), 1, donate=True)
    else:
        result[0, 0] = 1
    assert (result.tolist(), constant.tolist()) == ([[1, 0], [0, 0]], [0, 0])


UPDATES = {
    "add": lambda ops, zeros, row: ops.add(zeros, row, donate=True),
    "clamp": lambda ops, zeros, row: ops.clamp(zeros, row, None, donate=True),
    "scatter": lambda ops, zeros, row: ops.scatter(zeros, [0, 1], row, axis=0, donate=True),
    "select_assign": lambda ops, zeros, row: ops.select_assign(
        zeros, [0, 1], row, axis=0, donate=True
    ),
    "slice_assign": lambda ops, zeros, row: ops.slice_assign(zeros, ..., row, donate=True),
}


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", "dask"])
@pytest.mark.parametrize("op", UPDATES)
@pytest.mark.parametrize("is_masked", [False, True])
def test_vmap_does_not_reuse_a_donated_unmapped_tensor(backend, op, is_masked):
    ops = get_ops(backend)
    rows = ops.asarray([[3.0, 4.0], [1.0, 2.0]])
    wrap = MaskedTensor if is_masked else ops.asarray
    update = ops.vmap(lambda zeros, row: UPDATES[op](ops, zeros, row), in_axes=(None, 0))
    captured = wrap(ops.zeros(2))
    results = [
        update(wrap(ops.zeros(2)), rows),
        ops.vmap(lambda row: UPDATES[op](ops, captured, row))(rows),
    ]
    for result in results:
        assert ops.to_numpy(MaskedTensor(result).filled()).tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("op", UPDATES)
def test_grad_of_an_update_that_donates_a_constant(backend, op):
    ops = get_ops(backend)
    zeros = ops.zeros(2)
    differentiate = ops.grad(lambda row: ops.sum(UPDATES[op](ops, zeros, row) ** 2))
    assert [differentiate(ops.asarray([3.0, 4.0])).tolist() for _ in range(2)] == [[6, 8]] * 2


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", "dask"])
def test_a_write_to_valid_changes_no_masked_tensor(backend):
    ops = get_ops(backend)
    x = MaskedTensor(ops.ones(2), valid=[True, False])
    for derived in (x, x * 2, ops.astype(x, "float16")):
        keep = derived.valid
        if backend == "jax":
            keep = ops.slice_assign(keep, 1, True, donate=True)
        else:
            keep[1] = True
        assert ops.to_numpy(keep).tolist() == [True, True]
        assert derived.tolist()[1] is None
    assert x.tolist() == [1, None]


def test_a_write_through_a_broadcast_mask_changes_no_masked_tensor():
    x = MaskedTensor(get_ops("torch").ones((2, 2)), valid=[[True, False]])
    x.valid[0, 1] = True
    assert x.tolist() == [[1, None], [1, None]]
