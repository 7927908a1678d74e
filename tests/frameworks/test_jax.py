"""MaskedTensor under JAX's own transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tensorops import DTypeError, MaskedTensor, UnsupportedError, get_ops
from tensorops.testing import assert_close

ops = get_ops("jax")


@pytest.fixture
def batch():
    """Rows of 2, 1 and 0 steps, with a compact mask and NaN in the padding."""
    values = np.array([[[1, 2], [3, 4]], [[5, 6], [np.nan] * 2], [[np.nan] * 2] * 2], "float32")
    return MaskedTensor.from_lengths(jnp.asarray(values), [2, 1, 0])


def test_jit_traces_once_for_any_mask(batch):
    traces = []

    @jax.jit
    def pool(x):
        traces.append(repr(x))
        return x.mean(1)

    assert_close(pool(batch), [[2, 3], [5, 6], [None, None]])
    assert_close(pool(MaskedTensor(jnp.ones((3, 2, 2)))), [[1, 1]] * 3)
    assert_close(pool(batch.to("numpy")), pool(batch))
    assert traces == ["MaskedTensor(..., shape=(3, 2, 2), dtype=float32, backend=jax)"]


def test_names_pass_through_jit(batch):
    assert jax.jit(lambda x: x.sum("t"))(batch.rename("b", "t", "d")).names == ("b", "d")


def test_constructors_and_traced_indices_inside_jit(batch):
    @jax.jit
    def get_last_steps(values, lengths):
        return MaskedTensor.from_lengths(values, lengths)[jnp.arange(3), lengths - 1]

    assert_close(get_last_steps(batch.values, jnp.array([2, 1, 0])), [[3, 4], [5, 6], [None, None]])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="2 on axis 1 of size 2"):
        get_last_steps(batch.values, jnp.array([3, 1, 0])).tolist()
    padded = jax.jit(MaskedTensor.from_sequences)([jnp.ones(2), jnp.ones(1)])
    assert_close(padded, [[1, 1], [1, None]])


@pytest.mark.parametrize("read", [MaskedTensor.tolist, MaskedTensor.compressed, lambda x: x[x > 1]])
def test_reading_values_inside_jit_is_a_clear_error(batch, read):
    with pytest.raises(UnsupportedError, match="not known yet"):
        jax.jit(read)(batch)


def test_grad(batch):
    def loss(weight, x):
        return (ops.sqrt(x) ** 2 @ weight).sum().filled()

    weight, by_values = jnp.array([1.0, 2.0]), [[[1, 2], [1, 2]], [[1, 2], [0, 0]], [[0, 0]] * 2]
    assert_close(jax.jit(jax.grad(loss))(weight, batch), [9, 12])
    assert_close(jax.grad(loss, 1, allow_int=True)(weight, batch).values, by_values)
    assert_close(ops.grad(loss, argnums=1)(weight, batch), by_values)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_tangent_is_zero_at_masked_out_elements(wrap):
    @wrap
    def mask_values(values):
        return MaskedTensor(values, valid=[1, 0])

    x, tangent = jax.jvp(mask_values, (jnp.ones(2),), (jnp.array([3.0, jnp.nan]),))
    assert (x.tolist(), tangent.filled().tolist()) == ([1, None], [3, 0])
    _, doubled = jax.jvp(wrap(lambda x: x * 2), (x,), (tangent,))
    assert doubled.tolist() == [6, 0]
    assert jax.vjp(mask_values, jnp.ones(2))[1](doubled)[0].tolist() == [6, 0]


def test_forward_mode_with_a_compact_mask(batch):
    def scale(factor):
        return batch * factor, batch

    expected = [[[1, 2], [3, 4]], [[5, 6], [0, 0]], [[0, 0]] * 2]
    assert_close(jax.jit(lambda: jax.jvp(scale, (2.0,), (1.0,))[1][0].filled())(), expected)
    assert_close(jax.jvp(scale, (2.0,), (1.0,))[1][0].filled(), expected)
    assert_close(jax.linearize(scale, 2.0)[1](1.0)[0].filled(), expected)


def test_donating_a_tensor_leaves_a_shared_mask_intact():
    x = MaskedTensor(jnp.ones(2), valid=jnp.array([True, False]))
    doubled, tripled = x * 2, x * 3
    add = jax.jit(lambda a, b: (a + b, a - b), donate_argnums=(0, 1))
    assert_close(add(x, doubled), [[3, None], [-1, None]])
    assert tripled.tolist() == [3, None]
    addresses = [jax.tree.leaves(tripled)[1].unsafe_buffer_pointer() for _ in range(2)]
    assert addresses[0] == addresses[1]  # the mask is copied at most once


def test_a_tree_map_that_changes_the_mask_raises(batch):
    with pytest.raises(DTypeError, match="changed the mask from bool to int32"):
        jax.tree.map(lambda leaf: leaf * 2, batch)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_vmap_over_any_axis_of_a_compact_mask(batch, axis):
    expected = [[10, 11, None], [14, 7], [9, 12]][axis]
    assert_close(jax.vmap(lambda x: x.sum(), axis)(batch.rename("b", "t", "d")), expected)
    assert_close(jax.vmap(lambda x: x, axis, axis)(batch), batch)


def test_per_example_gradients(batch):
    gradient = jax.vmap(jax.grad(lambda w, x: (x @ w).sum().filled()), (None, 0))
    assert_close(gradient(jnp.ones(2), batch), [[4, 6], [5, 6], [0, 0]])


def test_scan_with_a_masked_carry(batch):
    def carry_forward(last, step):
        last = ops.where(step.valid, step, last)
        return last, last

    all_masked = MaskedTensor(jnp.zeros((3, 2)), valid=[[False]])
    last, steps = jax.lax.scan(carry_forward, all_masked, batch.swapaxes(0, 1))
    assert_close(last, [[3, 4], [5, 6], [None, None]])
    assert_close(steps[:, 1], [[5, 6], [5, 6]])


def test_cond_and_checkpoint(batch):
    doubled = jax.lax.cond(
        True, jax.checkpoint(lambda x: x * 2), lambda x: MaskedTensor(x.filled()), batch
    )
    assert_close(doubled[1], [[10, 12], [None, None]])


def test_tree_tools(batch):
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(batch)]
    assert paths == [".values", ".valid"]
    assert_close(jax.device_get(batch), batch)
    abstract = jax.eval_shape(lambda x: x.max(1), batch)
    assert (abstract.shape, "ShapeDtypeStruct" in repr(abstract)) == ((3, 2), True)
    assert repr(jax.tree.map(lambda _: None, batch)) == "MaskedTensor(None, valid=None)"


@pytest.mark.parametrize("names", [(None, None, None), ("b", None, "d")])
def test_export_to_bytes(batch, names):
    batch = batch.rename(*names)
    exported = jax.export.export(jax.jit(lambda x: x.mean(1)))(batch)
    result = jax.export.deserialize(exported.serialize()).call(batch)
    assert_close(result, [[2, 3], [5, 6], [None, None]])
    assert result.names == names[::2]


@pytest.mark.parametrize("traced", [(), (0,), (1,), (0, 1)])
def test_a_huge_divisor_works_whichever_operands_are_constants(traced):
    ops = get_ops("jax")
    operands = [ops.asarray([2.0**127, 2.0**126]), ops.asarray(2.0**127)]

    def divide(*inputs):
        return ops.divide(*[inputs[i] if i in traced else operands[i] for i in (0, 1)])

    assert ops.jit(divide)(*operands).tolist() == [1.0, 0.5]
