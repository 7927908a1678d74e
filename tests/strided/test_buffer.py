import copy
import itertools
import math
import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tensorops import (
    BackendError,
    DTypeError,
    MaskedTensor,
    MaskError,
    ShapeError,
    UnsupportedError,
    get_ops,
)
from tensorops.strided import Buffer, Layout

on_each_backend = pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)
SHAPES = st.sampled_from([(), (0,), (2,), (2, 2), (4, 2)])


class Model:
    """A buffer and its expected contents: a range of a list that aliasing buffers share."""

    def __init__(self, buffer, elements, offset, shape, is_sub):
        self.buffer, self.elements, self.offset = buffer, elements, offset
        self.shape, self.is_sub = shape, is_sub

    def read(self):
        return self.elements[self.offset : self.offset + math.prod(self.shape)]

    def write(self, values):
        self.elements[self.offset : self.offset + len(values)] = values

    def take_shape(self, shape, action):
        """Run `action`, which gives the buffer `shape`, and return whether that may succeed."""
        needed = self.offset + math.prod(shape)
        if needed > len(self.elements) and self.is_sub:
            with pytest.raises(ShapeError):
                action()
            return False
        action()
        if needed > len(self.elements):
            self.elements += [0] * (max(needed, 2 * len(self.elements)) - len(self.elements))
        self.shape = shape
        return True


class Aliasing(RuleBasedStateMachine):
    models = Bundle("models")

    def __init__(self, ops):
        super().__init__()
        self.ops, self.tracked_models, self.numbers = ops, [], itertools.count(1)

    def track(self, *parts):
        self.tracked_models.append(Model(*parts))
        return self.tracked_models[-1]

    @initialize(target=models)
    def create(self):
        model = self.track(Buffer(self.ops, (2, 2), "int32"), [0] * 4, 0, (2, 2), False)
        self.set_to_new(model, (2, 2))
        return model

    @rule(target=models, model=models, start=st.integers(0, 3), shape=SHAPES)
    def subtensor(self, model, start, shape):
        offset = model.offset + start
        if offset + math.prod(shape) > len(model.elements):
            with pytest.raises(ShapeError):
                model.buffer.subtensor(start, shape)
            return model
        return self.track(model.buffer.subtensor(start, shape), model.elements, offset, shape, True)

    @rule(target=models, model=models)
    def copy(self, model):
        return self.track(model.buffer.copy(), model.read(), 0, model.shape, False)

    @rule(model=models, data=st.data())
    def write_one(self, model, data):
        coordinates = list(itertools.product(*map(range, model.shape)))
        if coordinates:
            index, number = data.draw(st.sampled_from(range(len(coordinates)))), next(self.numbers)
            before = model.buffer[coordinates[index]]
            model.buffer[coordinates[index]] = number
            assert before.tolist() == model.elements[model.offset + index]
            model.elements[model.offset + index] = number

    @rule(model=models, shape=SHAPES)
    def set_to_new(self, model, shape):
        values = [next(self.numbers) for _ in range(math.prod(shape))]
        tensor = self.ops.asarray(np.array(values, "int32").reshape(shape))
        if model.take_shape(shape, lambda: model.buffer.set_to(tensor)):
            model.write(values)

    @rule(model=models, source=models)
    def set_to_another_that_may_overlap(self, model, source):
        values = source.read()
        if model.take_shape(source.shape, lambda: model.buffer.set_to(source.buffer.tensor)):
            model.write(values)

    @rule(model=models, shape=SHAPES)
    def reshape(self, model, shape):
        model.take_shape(shape, lambda: model.buffer.reshape(shape))

    @rule(model=models)
    def zero(self, model):
        model.buffer.zero()
        model.write([0] * len(model.read()))

    @invariant()
    def check_buffers_match_models(self):
        for model in self.tracked_models:
            buffer, held = model.buffer, self.ops.to_numpy(model.buffer.tensor)
            assert (held.shape, held.ravel().tolist()) == (model.shape, model.read())
            assert (buffer.layout, buffer.is_sub) == (
                Layout(model.shape, model.offset),
                model.is_sub,
            )
            assert buffer.capacity == len(model.elements) - model.offset


@on_each_backend
def test_aliasing_matches_a_list_model(ops):
    limits = settings(max_examples=25, stateful_step_count=25)
    run_state_machine_as_test(lambda: Aliasing(ops), settings=limits)


KEYS = [1, (-1, 2), (1, 0, -1), slice(1, None), (0, slice(1, 3)), ..., (..., 1), slice(5, 9)]
KEYS += [(slice(None, None, -1), 0, slice(0, 4, 3)), [1, 0], ([[0], [1]], [2, -3]), (1, [2, 0], 3)]


@on_each_backend
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_keys_match_numpy_indexing(ops, key):
    owner, elements = Buffer(ops, 0), np.arange(27, dtype="float32")
    owner.set_to(ops.asarray(elements))
    buffer, model = owner.subtensor(2, (2, 3, 4)), elements[2:26].reshape(2, 3, 4)
    before, expected = buffer[key], model[key].copy()
    buffer[key] = -before
    model[key] *= -1
    np.testing.assert_array_equal(ops.to_numpy(before), expected, strict=True)
    assert owner.tensor.tolist() == elements.tolist()


@on_each_backend
def test_values_broadcast_convert_and_may_overlap(ops):
    buffer = Buffer(ops, (2, 2), "int8")
    buffer[:] = [1, 2]
    buffer[1, 1] = ops.asarray(4, dtype="int32")
    buffer[::-1] = buffer
    assert buffer.tensor.tolist() == [[1, 4], [1, 2]]
    buffer[ops.asarray([0, 0]), 0] = [7, 8]
    assert [row.tolist() for row in buffer] == [[8, 4], [1, 2]]
    assert (len(buffer), ops.dtype_name(buffer.dtype)) == (2, "int8")


def test_python_floats_keep_their_precision_and_bools_can_be_zeroed():
    ops = get_ops("numpy")
    precise, flags = Buffer(ops, 0, "float64"), Buffer(ops, 2, "bool")
    precise.set_to([0.1, 1e300])
    flags[:] = True
    flags.subtensor(1, 1).zero()
    assert (precise.tensor.tolist(), flags.tensor.tolist()) == ([0.1, 1e300], [True, False])


@on_each_backend
def test_copies_and_sources_are_independent(ops):
    source, buffer = ops.asarray([1.0, 2.0]), Buffer(ops, 2)
    buffer.set_to(source)
    duplicates = [buffer.copy(), copy.copy(buffer), copy.deepcopy(buffer)]
    duplicates.append(pickle.loads(pickle.dumps(buffer)))
    zeroed, array = buffer.create_like(), np.asarray(buffer)
    buffer[0] = 9
    assert [source.tolist(), *(duplicate.tensor.tolist() for duplicate in duplicates)] == [
        [1, 2]
    ] * 5
    assert (zeroed.tensor.tolist(), array.tolist()) == ([0, 0], [1, 2])


@on_each_backend
def test_a_call_that_fails_changes_nothing(ops):
    buffer, other = Buffer(ops, 2, "int8"), get_ops("torch" if ops.name == "numpy" else "numpy")
    buffer[:] = [1, 2]
    for key, value, error, message in [
        (2, 0, IndexError, "2 on axis 0 of size 2"),
        ([0, 2], 0, IndexError, "2 on axis 0 of size 2"),
        ((0, 0), 0, IndexError, "too many indices"),
        (([0], 0), 0, IndexError, "too many indices"),
        (0.0, 0, DTypeError, "must be an int"),
        ([True, False], 0, DTypeError, "integer dtype, not bool"),
        ((..., [0]), 0, DTypeError, "cannot contain a slice"),
        (MaskedTensor(ops.arange(2)), 0, MaskError, "index cannot be masked"),
        (0, 0.5, DTypeError, "cannot write float32 values into int8"),
        (0, 300, OverflowError, "300 does not fit int8"),
        (..., [1, 2, 3], ShapeError, r"\(3,\) does not broadcast to \(2,\)"),
        (..., MaskedTensor(ops.arange(2)), MaskError, "drop the mask"),
        (..., other.arange(2), BackendError, "asarray"),
    ]:
        with pytest.raises(error, match=f"^Buffer: .*{message}"):
            buffer[key] = value
    with pytest.raises(DTypeError, match=r"Buffer\.set_to"):
        buffer.set_to(ops.ones(3))
    with pytest.raises(ShapeError, match=r"Buffer\.reshape: shape cannot be negative"):
        buffer.reshape(-1)
    with pytest.raises(ShapeError, match="start cannot be negative"):
        buffer.subtensor(-1, 1)
    with pytest.raises(ShapeError, match="would end at 3, past the storage's 2 elements"):
        buffer.subtensor(1, 2)
    assert (buffer.tensor.tolist(), buffer.capacity) == ([1, 2], 2)


@on_each_backend
def test_writes_reuse_the_storage(ops):
    def address():
        flat = buffer._storage.flat
        return flat.unsafe_buffer_pointer() if ops.name == "jax" else ops.to_numpy(flat).ctypes.data

    buffer = Buffer(ops, (1024, 4))
    start = address()
    for key in (3, (3, 1), (slice(0, 4), 1), [5, 5]):
        buffer[key] = 1.0
        assert address() == start
    buffer[[2, 1, 2], 0] = [5.0, 6.0, 7.0]
    assert [buffer[row, 0].tolist() for row in (1, 2)] == [6, 7]


def test_a_write_allocates_nothing_of_the_storages_size():
    buffer = Buffer(get_ops("numpy"), (1000, 1000))
    tracemalloc.start()
    buffer[1] = buffer.tensor[0]
    buffer[:, 1] = buffer.tensor[0]
    buffer[[4, 2]] = buffer.tensor[:2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < buffer.tensor.nbytes / 20


@on_each_backend
def test_ten_thousand_growing_reshapes_copy_a_linear_amount(ops):
    buffer, capacities = Buffer(ops, 1), set()
    first = buffer.subtensor(0, ())
    for size in range(1, 10_001):
        buffer.reshape(size)
        capacities.add(buffer.capacity)
    assert sum(capacities) < 4 * 10_000
    first[()] = 3
    assert buffer[0].tolist() == 3


def test_torch_buffers_keep_their_device_and_pass_gradients():
    ops = get_ops("torch")
    assert Buffer(ops, 2, device="meta").copy().tensor.is_meta
    buffer, x = Buffer(ops, 3), ops.ones(2).requires_grad_()
    buffer[1:] = x * 2
    buffer[2] = 0.0
    buffer.tensor.sum().backward()
    assert x.grad.tolist() == [2, 0]


@on_each_backend
def test_the_cached_decoder_agrees_with_full_attention(ops):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "kv_cache.py"))
    q, k, v = (ops.random_normal((2, 3, 4), seed=seed) for seed in range(3))
    cached, _ = example["decode"](q, k, v)
    full = ops.attention(q, k, v, causal=True)
    np.testing.assert_allclose(ops.to_numpy(cached), ops.to_numpy(full), atol=1e-5)


def test_a_pickle_of_the_first_format_opens():
    owner, row = pickle.loads(Path(__file__).with_name("format-1.pickle").read_bytes())
    row[0] = 9
    assert owner.tensor.tolist() == [[1, 2], [9, 4]]


@pytest.mark.parametrize("key", [np.s_[:, ::2], np.s_[::-1, 1:], np.arange(0, 1000, 2)])
def test_allocation_is_proportional_to_the_selection(key):
    buffer = Buffer(get_ops("numpy"), (1000, 1000), "int8")
    buffer[key] = 1  # the first calls compile loops
    buffer[key] = buffer[key]
    tracemalloc.start()
    value = buffer[key]
    buffer[key] = value
    buffer[key] = 2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * value.nbytes


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_gradients_pass_through_strided_and_indexed_keys(backend):
    ops = get_ops(backend)

    def loss(x):
        buffer = Buffer(ops, (3, 4))
        buffer[::-2, 1] = x
        buffer[[1, 1]] = x[:, None]
        return ops.sum(buffer[:, 1] * ops.asarray([1, 10, 100])) + ops.sum(buffer[[2, 2]])

    assert ops.grad(loss)(ops.ones(2)).tolist() == [102, 11]


@pytest.mark.parametrize("key", [0, (..., 0), [0]], ids=str)
def test_a_compiled_jax_function_cannot_write_to_an_outer_buffer(key):
    ops = get_ops("jax")
    outer = Buffer(ops, (2, 2))

    def write(buffer, x):
        buffer[key] = x
        return ops.sum(buffer.tensor)

    with pytest.raises(UnsupportedError, match="created outside it"):
        ops.jit(lambda x: write(outer, x))(ops.ones(2))
    assert outer.tensor.tolist() == [[0, 0], [0, 0]]
    assert ops.jit(lambda x: write(outer.create_like(), x))(ops.ones(2)).tolist() == 2


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["numpy", "torch"]))
def test_basic_indexing_reads_and_writes_match_numpy(data, backend):
    shape = data.draw(array_shapes(max_side=4))
    key, ops = data.draw(basic_indices(shape)), get_ops(backend)
    elements = np.arange(math.prod(shape) + 3, dtype="float32")
    owner = Buffer(ops, 0)
    owner.set_to(ops.asarray(elements))
    buffer, model = owner.subtensor(2, shape), elements[2:-1].reshape(shape)
    np.testing.assert_array_equal(ops.to_numpy(buffer[key]), model[key], strict=True)
    buffer[key] = -buffer[key]
    model[key] *= -1
    assert owner.tensor.tolist() == elements.tolist()
