"""Literal cases, on every backend. Metatensor has no gradients of gradients to compare with."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

from tensorops import BackendError, DTypeError, MaskedTensor, ShapeError, get_ops, labeled
from tensorops.labeled import Labels, TensorBlock, TensorMap
from tensorops.testing import assert_close

on_each_backend = pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)
NUMPY, ONE = get_ops("numpy"), Labels.single()


def make_column_block(ops, names, rows, **gradients):
    """Return a block of one property from a dict of samples and their values."""
    values = ops.reshape(ops.asarray(list(rows.values()), dtype="float32"), (len(rows), 1))
    block = TensorBlock(values, Labels(names, list(rows)), [], ONE)
    for parameter, gradient in gradients.items():
        block.add_gradient(parameter, gradient)
    return block


def make_nested_block(ops):
    """Return five atoms in three systems, with a gradient that has a gradient."""
    second = make_column_block(
        ops, ["sample", "k"], {(0, 0): 100, (2, 0): 200, (3, 0): 400, (3, 1): 800}
    )
    first = make_column_block(
        ops, ["sample", "j"], {(0, 0): 10, (2, 0): 20, (2, 1): 30, (4, 1): 40}, y=second
    )
    atoms = {(5, 0): 1, (5, 1): 2, (3, 0): 3, (9, 0): 4, (3, 1): 5}
    return make_column_block(ops, ["system", "atom"], atoms, x=first)


def get_levels(block):
    """Return the samples and values of a block, of its gradient, of that one's, and so on."""
    own = dict(zip(block.samples, block.values.tolist(), strict=True))
    rows = [(*sample, *values) for sample, values in own.items()]
    assert len(rows) == len(block.samples)
    return [rows, *(level for _, gradient in block.gradients() for level in get_levels(gradient))]


@on_each_backend
def test_slicing_samples_keeps_their_order_and_renumbers_every_gradient(ops):
    block = labeled.slice_block(make_nested_block(ops), "samples", Labels("system", [77, 3]))
    assert get_levels(block) == [
        [(3, 0, 3), (3, 1, 5)],
        [(0, 0, 20), (0, 1, 30), (1, 1, 40)],
        [(1, 0, 200), (2, 0, 400), (2, 1, 800)],
    ]
    assert get_ops(block.gradient("x").gradient("y").values) is ops


@on_each_backend
def test_an_empty_block_keeps_its_key_and_supports_every_op(ops):
    tensor = TensorMap(Labels("l", [4]), [make_nested_block(ops)])
    empty = labeled.slice(tensor, "samples", Labels("system", [77]))
    assert (empty.keys, get_levels(empty[0])) == (tensor.keys, [[], [], []])
    assert get_levels(labeled.mean_over_samples(empty, ["system", "atom"])[0]) == [[], [], []]
    assert get_levels(labeled.join([empty, tensor], "samples")[0]) == get_levels(tensor[0])
    assert labeled.to_masked(empty[0], "system").shape == (0, 0, 1)
    bare = labeled.slice(tensor, "properties", Labels("_", []))[0]
    assert bare.gradient("x").gradient("y").values.shape == (4, 0)
    nothing = labeled.drop_blocks(tensor, tensor.keys)
    assert len(labeled.slice(labeled.join([nothing] * 2, "samples"), "samples", ONE)) == 0


def test_blocks_with_equal_gradient_rows_but_different_samples_are_sliced_separately():
    def block(systems):
        gradient = make_column_block(NUMPY, "sample", {0: 10, 1: 20})
        return make_column_block(
            NUMPY, "system", dict(zip(systems, [1, 2], strict=True)), x=gradient
        )

    tensor = TensorMap(Labels.range("l", 3), [block([0, 1]), block([1, 0]), block([0, 1])])
    first, second, third = map(get_levels, labeled.slice(tensor, "samples", Labels("system", [1])))
    assert first == third == [[(1, 2)], [(0, 20)]]
    assert second == [[(1, 1)], [(0, 10)]]


@on_each_backend
def test_sums_and_means_reduce_nested_gradients(ops):
    assert get_levels(labeled.sum_over_samples(make_nested_block(ops), "system")) == [
        [(0, 8), (1, 7)],
        [(0, 0, 30), (0, 1, 30), (1, 1, 40)],
        [(0, 0, 100), (1, 0, 200), (2, 0, 400), (2, 1, 800)],
    ]
    # Each level is divided by the five samples, however few of them have a gradient row.
    assert get_levels(labeled.mean_over_samples(make_nested_block(ops), ["atom", "system"])) == [
        [(0, 3)],
        [(0, 0, 6), (0, 1, 14)],
        [(0, 0, 20), (1, 0, 120), (1, 1, 160)],
    ]


def test_the_gradient_of_a_mean_is_its_derivative():
    def block(x):  # only the first of three samples depends on x
        gradient = make_column_block(NUMPY, "sample", {0: 6})
        return make_column_block(NUMPY, "atom", {0: 6 * x, 1: 3, 2: 3}, x=gradient)

    at_0, at_1 = (labeled.mean_over_samples(block(x), "atom") for x in (0, 1))
    assert at_0.gradient("x").values.tolist() == (at_1.values - at_0.values).tolist() == [[2]]


@on_each_backend
@pytest.mark.parametrize(
    ("dtype", "value", "total", "dtypes"),
    [
        ("float32", 0.1, 10_000, ("float32", "float32")),
        ("float16", 0.75, np.inf, ("float16", "float16")),
        ("int8", 100, 10**7, (None, "float32")),
    ],
)
def test_long_sums_are_accurate_and_do_not_wrap(ops, dtype, value, total, dtypes):
    samples = Labels(["atom", "system"], np.column_stack(np.divmod(np.arange(200_000), 2)))
    block = TensorBlock(ops.full((200_000, 1), value, dtype=dtype), samples, [], ONE)
    with np.errstate(over="ignore"):
        summed = labeled.sum_over_samples(block, "atom").values
    mean = labeled.mean_over_samples(block, "atom").values
    np.testing.assert_allclose(ops.to_numpy(summed), [[total]] * 2, rtol=2e-5)
    np.testing.assert_allclose(ops.to_numpy(mean), [[value]] * 2, rtol=2e-5)
    assert summed.dtype == ops.result_type(dtypes[0] or ops.index_dtype)
    assert ops.dtype_name(mean) == dtypes[1]


@on_each_backend
def test_join_includes_nested_gradients(ops):
    block = make_nested_block(ops)
    parts = [labeled.slice_block(block, "samples", Labels("system", s)) for s in ([3], [5, 9])]
    assert get_levels(labeled.join_blocks(parts, "samples")) == [
        [(3, 0, 3), (3, 1, 5), (5, 0, 1), (5, 1, 2), (9, 0, 4)],
        [(0, 0, 20), (0, 1, 30), (1, 1, 40), (2, 0, 10)],
        [(1, 0, 200), (2, 0, 400), (2, 1, 800), (3, 0, 100)],
    ]
    second = make_column_block(ops, ["sample", "k"], {(0, 1): 7, (1, 0): 8})
    first = make_column_block(ops, ["sample", "j"], {(4, 1): 5, (1, 0): 6}, y=second)
    other = make_column_block(ops, ["system", "atom"], dict.fromkeys(block.samples, 0), x=first)
    assert get_levels(labeled.join_blocks([block, other], "properties", "source"))[1:] == [
        [(0, 0, 10, 0), (2, 0, 20, 0), (2, 1, 30, 0), (4, 1, 40, 5), (1, 0, 0, 6)],
        [(0, 0, 100, 0), (2, 0, 200, 0), (3, 0, 400, 0), (3, 1, 800, 7), (4, 0, 0, 8)],
    ]


@on_each_backend
def test_to_masked_pads_groups_in_ascending_order(ops):
    batch = labeled.to_masked(make_nested_block(ops), "system")
    assert batch[..., 0].tolist() == [[3, 5], [1, 2], [4, None]]


@on_each_backend
def test_masked_out_values_and_their_gradients_are_skipped(ops):
    plain = make_nested_block(ops)
    values = MaskedTensor.from_nan(ops.asarray([[1.0], [2.0], [ops.nan], [ops.nan], [5.0]]))
    block = TensorBlock(values, plain.samples, [], ONE)
    block.add_gradient("x", plain.gradient("x"))
    assert get_levels(labeled.mean_over_samples(block, "atom")) == [
        [(3, 5), (5, 1.5), (9, None)],
        [(0, 0, None), (0, 1, 40), (1, 0, 5)],
        [(1, 0, 400), (1, 1, 800), (2, 0, 50)],
    ]
    assert labeled.to_masked(block, "system")[..., 0].tolist() == [[None, 5], [1, 2], [None, None]]


def pipeline(tensor):
    doubled = labeled.join([tensor, tensor], "properties", add_dimension="copy")
    return labeled.mean_over_samples(
        labeled.slice(doubled, "samples", Labels("system", [3])), "atom"
    )


@pytest.mark.parametrize("ops", ["torch", "jax"], indirect=True)
def test_autograd_flows_through_values_and_stored_gradients(ops):
    def loss(tensor):
        block = pipeline(tensor)[0]
        padded = ops.sum(labeled.to_masked(tensor[0], "system")).filled(0)
        return ops.sum(block.values) + 3 * ops.sum(block.gradient("x").values) + 10 * padded

    gradient = ops.grad(loss)(TensorMap(ONE, [make_nested_block(ops)]))[0]
    assert [[row[-1] for row in level] for level in get_levels(gradient)] == [
        [10, 10, 11, 10, 11],
        [0, 3, 3, 3],
        [0, 0, 0, 0],
    ]


def test_maps_pass_through_jit_and_torch_func():
    import jax
    import torch

    expected, ops = (
        get_levels(pipeline(TensorMap(ONE, [make_nested_block(NUMPY)]))[0]),
        get_ops("jax"),
    )
    for compiled in (jax.jit(pipeline), ops.jit(pipeline)):
        assert get_levels(compiled(TensorMap(ONE, [make_nested_block(ops)]))[0]) == expected
    compiled = torch.compile(lambda tensor: pipeline(tensor)[0], backend="aot_eager")
    assert get_levels(compiled(TensorMap(ONE, [make_nested_block(get_ops("torch"))]))) == expected
    gradient = torch.func.grad(lambda block: block.values[1, 0])(
        make_nested_block(get_ops("torch"))
    )
    assert gradient.values[:, 0].tolist() == [0, 1, 0, 0, 0]


@on_each_backend
def test_conversion_and_copies_preserve_gradients_and_info(ops):
    tensor = TensorMap(ONE, [make_nested_block(NUMPY)], info={"unit": "eV"})
    moved = tensor.to(ops.name, dtype="float16")
    deepest = moved[0].gradient("x").gradient("y").values
    assert (get_ops(deepest), ops.dtype_name(deepest)) == (ops, "float16")
    for duplicate in (moved.to("numpy"), pickle.loads(pickle.dumps(moved)), copy.deepcopy(moved)):
        assert (get_levels(duplicate[0]), duplicate.info) == (get_levels(tensor[0]), {"unit": "eV"})


def test_assert_close_compares_values_and_labels():
    block = make_nested_block(NUMPY)
    assert_close(block.to("torch"), block)
    for other in ({0: 2}, {1: 1}):
        with pytest.raises(AssertionError):
            assert_close(
                make_column_block(NUMPY, "atom", {0: 1}), make_column_block(NUMPY, "atom", other)
            )


def test_importing_tensorops_exposes_the_subpackages(run_python):
    program = "import tensorops; print(tensorops.labeled.Labels.single(), tensorops.strided.pack)"
    assert run_python(program).startswith("Labels(['_'], [[0]]) <function pack")


def test_indices_follow_the_values_to_their_device():
    tensor = TensorMap(ONE, [make_nested_block(NUMPY)]).to("torch", device="meta")
    assert pipeline(tensor)[0].gradient("x").values.is_meta
    with pytest.raises(BackendError, match="different devices"):
        TensorMap(Labels.range("l", 2), [tensor[0], make_nested_block(get_ops("torch"))])


def test_a_block_is_found_by_position_or_key():
    blocks = [make_column_block(NUMPY, "atom", {0: value}) for value in range(3)]
    tensor = TensorMap(Labels(["l", "z"], [[0, 1], [0, 8], [2, 1]]), blocks)
    for key in (1, -2, np.int64(1), (0, 8), np.array([0, 8]), {"z": 8}, Labels("z", [8])):
        assert tensor.block(key) is tensor[key] is blocks[1]
    assert tensor.block(z=1, l=2) is blocks[2]
    for key, error, message in [
        (3, IndexError, "3 on axis 0 of size 3"),
        ({"l": 0}, ValueError, r"2 blocks match \(l=0\)"),
        ((5, 5), ValueError, r"0 blocks match \(l=5, z=5\)"),
        ({"m": 0}, ValueError, "'m' is not among the names l, z"),
    ]:
        with pytest.raises(error, match=message):
            tensor.block(key)


def make_zero_block(samples, components=(), properties=ONE, ops=NUMPY, dtype="float32"):
    shape = (len(samples), *map(len, components), len(properties))
    return TensorBlock(ops.zeros(shape, dtype=dtype), samples, components, properties)


ROW, XYZ, M = Labels("sample", [0]), Labels.range("xyz", 3), Labels.range("m", 3)


@pytest.mark.parametrize(
    ("gradient", "error", "message"),
    [
        (
            lambda: make_zero_block(Labels("sample", [0, 2]), [M]),
            ValueError,
            r"=2\) refers to a missing",
        ),
        (lambda: make_zero_block(Labels("sample", [-1]), [M]), ValueError, "missing sample"),
        (lambda: make_zero_block(Labels("atom", [0]), [M]), ValueError, "must be 'sample'"),
        (lambda: make_zero_block(ROW), ShapeError, "components must end with"),
        (lambda: make_zero_block(ROW, [M, XYZ]), ShapeError, "components must end with"),
        (lambda: make_zero_block(ROW, [M], XYZ), ShapeError, "properties must be"),
        (lambda: make_zero_block(ROW, [M], dtype="float64"), DTypeError, "float32 and float64"),
        (lambda: make_zero_block(ROW, [M], ops=get_ops("torch")), BackendError, "numpy and torch"),
        (lambda: np.zeros(3), DTypeError, "must be a TensorBlock"),
    ],
)
def test_an_incompatible_gradient_raises(gradient, error, message):
    block = make_zero_block(Labels.range("atom", 2), [M])
    with pytest.raises(error, match=f"^add_gradient: .*{message}"):
        block.add_gradient("x", gradient())
    assert block.gradients() == []


def test_add_gradient_raises_once_a_block_is_in_a_container():
    block = make_nested_block(NUMPY)
    with pytest.raises(ValueError, match="already has a gradient for parameter='x'"):
        block.add_gradient("x", make_zero_block(ROW))
    tensor = TensorMap(ONE, [block])
    for held in (block, block.gradient("x"), tensor.to("numpy")[0], pipeline(tensor)[0]):
        with pytest.raises(ValueError, match="part of a map or of a block"):
            held.add_gradient("z", make_zero_block(ROW))
    free = block.copy()
    free.add_gradient("z", make_zero_block(ROW))
    assert (len(free.gradients()), len(block.gradients())) == (2, 1)


def make_map(*blocks, keys=None):
    return TensorMap(keys or Labels.range("l", len(blocks)), blocks)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: TensorBlock(b.values, ONE, [], ONE), r"shape \(1, 1\), not \(5, 1\)"),
        (lambda b: make_zero_block(ONE, [M, M]), "exactly one unique name"),
        (lambda b: b.gradient("z"), r"'z' is not among \['x'\]"),
        (lambda b: make_map(b, b, keys=ONE), "1 keys, but 2 blocks"),
        (lambda b: make_map(b, make_zero_block(ROW)), "different sample names"),
        (lambda b: make_map(b, make_zero_block(b.samples)), "different gradients"),
        (lambda b: labeled.slice_block(b, "keys", ONE), "'samples' or 'properties', not 'keys'"),
        (lambda b: labeled.slice(make_map(b), "samples", M), "'m' is not among .* system, atom"),
        (lambda b: labeled.drop_blocks(make_map(b), M), "'m' is not among the names l"),
        (lambda b: labeled.sum_over_samples(b, "m"), "'m' is not among .* system, atom"),
        (lambda b: labeled.to_masked(b, "m"), "'m' is not among .* system, atom"),
        (lambda b: labeled.join([], "samples"), "at least one"),
        (lambda b: labeled.join([make_map(b)], "samples", "all"), "error, intersection, union"),
        (lambda b: labeled.join([make_map(b), make_map(b, b)], "samples"), r"the key \(l=1\)"),
        (lambda b: labeled.join_blocks([b, b], "samples"), "duplicate; pass add_dimension"),
        (lambda b: labeled.join_blocks([b, b], "samples", "atom"), "contain a duplicate"),
        (
            lambda b: labeled.join_blocks([b, make_zero_block(ROW)], "samples"),
            "names of the samples differ",
        ),
        (
            lambda b: labeled.join_blocks([b, make_zero_block(ROW)], "properties"),
            "the samples differ",
        ),
        (
            lambda b: labeled.join_blocks([b, make_zero_block(b.samples)], "samples", "n"),
            "gradients differ",
        ),
    ],
)
def test_bad_calls_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_nested_block(NUMPY))


def test_a_pickle_of_the_first_format_opens():
    tensor = pickle.loads(Path(__file__).with_name("format-1.pickle").read_bytes())
    block = labeled.mean_over_samples(tensor, "atom").block(species=8)
    assert (get_levels(block), tensor.info) == ([[(0, 1), (1, 4)], [(1, 3)]], {"unit": "eV"})


def make_atom_block(values):
    return TensorBlock(values[:, None], Labels.range("atom", values.shape[0]), [], ONE)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([2_000_000_000] * 2, "int32", 2e9),
        ([-2_000_000_000] * 5, "int32", -2e9),
        ([2_000_000_001, -2_000_000_000], "int32", 0.5),
        ([2**62] * 8, "int64", 2.0**62),
        ([2.0**127] * 4, "float32", 2.0**127),
        ([2.0**1023] * 4, "float64", 2.0**1023),
        ([2.0**15] * 4, "float16", 2.0**15),
        ([1, np.inf], "float32", np.inf),
    ],
)
def test_a_mean_neither_overflows_nor_rounds_integers(ops, values, dtype, expected, is_masked):
    if not ops.supports(dtype):
        pytest.skip("JAX is in 32-bit mode")
    x = ops.asarray([*values, 7] if is_masked else values, dtype=dtype)
    x = MaskedTensor(x, valid=[True] * len(values) + [False]) if is_masked else x
    assert labeled.mean_over_samples(make_atom_block(x), "atom").values.tolist() == [[expected]]


def test_an_integer_sum_past_int32_is_exact_or_raises(ops):
    def sum_values(*values):
        block = make_atom_block(ops.asarray(values, dtype="int32"))
        return labeled.sum_over_samples(block, "atom").values.tolist()

    assert sum_values(2**31 - 1, 2**31 - 1, -(2**31) + 1) == [[2**31 - 1]]
    if ops.supports("int64"):
        assert sum_values(2**31 - 1, 1) == [[2**31]]
    else:
        with pytest.raises(OverflowError, match="sum_over_samples: a sum does not fit int32"):
            sum_values(2**31 - 1, 1)


def test_a_union_visits_only_the_blocks_that_exist(monkeypatch):
    block, concat, sizes = make_atom_block(np.ones(1)), NUMPY.kernels.concat, []
    tensors = [TensorMap(Labels("key", [key]), [block]) for key in range(50)]

    def record_concat(arrays, axis):
        sizes.append(len(arrays))
        return concat(arrays, axis=axis)

    monkeypatch.setattr(NUMPY.kernels, "concat", record_concat)
    joined = labeled.join(tensors, "samples", "union", add_dimension="frame")
    assert (list(joined.block(key=31).samples), sum(sizes)) == ([(0, 31)], 50)


def test_labels_that_differ_in_one_row_hash_differently():
    variants = [Labels("atom", np.r_[0, -row, 2:1000]) for row in range(1, 50)]
    assert len(set(map(hash, variants))) == len(variants)
