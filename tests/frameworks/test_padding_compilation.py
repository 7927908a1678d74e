"""What `from_lengths`, `from_sequences` and `to_sequences` make a compiler do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from tensorops import MaskedTensor


def sum_rows(values, lengths):
    return MaskedTensor.from_lengths(values, lengths).sum(1).filled()


def test_jax_exports_from_lengths():
    arguments = jnp.ones((3, 2)), jnp.asarray([1, 5, -1])
    exported = jax.export.export(jax.jit(sum_rows))(*arguments)
    assert exported.call(*arguments).tolist() == [1, 2, 0]
    # A callback would also disable the persistent compilation cache.
    assert "callback" not in jax.jit(sum_rows).lower(*arguments).as_text()


def test_jax_exports_from_sequences():
    rows = [jnp.ones(1), jnp.ones(2)]
    exported = jax.export.export(jax.jit(MaskedTensor.from_sequences))(rows)
    assert exported.call(rows).tolist() == [[1, None], [1, 1]]


def test_torch_compiles_from_lengths_without_a_check():
    compiled = torch.compile(sum_rows, fullgraph=True, backend="eager")
    assert compiled(torch.ones(3, 2), torch.tensor([1, 5, -1])).tolist() == [1, 2, 0]


@pytest.fixture
def compilations():
    events = []

    def record_compilation(event, duration, **metadata):
        if event.endswith("backend_compile_duration"):
            events.append(metadata)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_compilation)


@pytest.mark.parametrize("is_committed", [False, True])
def test_new_lengths_compile_nothing_on_jax(compilations, is_committed):
    device = jax.devices()[0] if is_committed else None
    for lengths in ([1, 2], [31, 0, 17], [19, 43]):
        rows = [jax.device_put(np.full((n, 3), n, "float32"), device) for n in lengths]
        compilations.clear()
        batch = MaskedTensor.from_sequences(rows)
        restored = batch.to_sequences()
        assert [row.tolist() for row in restored] == [row.tolist() for row in rows]
        assert {x.committed for x in (batch.values, *restored)} == {is_committed}
    assert not compilations
    jax.jit(lambda x: x + 1)(batch.values)
    assert compilations


def test_new_image_sizes_compile_nothing_on_jax(compilations):
    for sizes in ([(5, 7), (6, 3)], [(11, 2), (1, 13)]):
        images = [jax.device_put(np.ones((3, *size), "float32")) for size in sizes]
        restored = MaskedTensor.from_sequences(images, length=4, side="left").to_sequences()
        assert [image.shape[1:] for image in restored] == sizes
    assert not compilations


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_padding_on_several_axes_compiles(framework):
    def pad_twice(a, b):
        rows = MaskedTensor.from_sequences([a[0], b[0]], length=3, side="left")
        return rows.filled(9), MaskedTensor.from_sequences([a, b], side="left").filled(9)

    if framework == "torch":
        compiled, ones = torch.compile(pad_twice, fullgraph=True, backend="eager"), torch.ones
    else:
        compiled, ones = jax.jit(pad_twice), jnp.ones
    rows, images = compiled(ones((1, 2)), ones((2, 1)))
    assert rows.tolist() == [[9, 1, 1], [9, 9, 1]]
    assert images.tolist() == [[[9, 9], [1, 1]], [[9, 1], [9, 1]]]


def test_gradients_flow_through_to_sequences_on_jax():
    def sum_sequences(values):
        return sum(row.sum() for row in MaskedTensor.from_lengths(values, [1, 2]).to_sequences())

    assert jax.grad(sum_sequences)(jnp.ones((2, 2))).tolist() == [[1, 0], [1, 1]]
