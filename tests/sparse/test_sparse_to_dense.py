import tracemalloc

import numpy as np
import pytest

from tensorops import (
    BackendError,
    DTypeError,
    MaskedTensor,
    MaskError,
    ShapeError,
    get_ops,
    sparse_to_dense_mask,
    sparse_to_dense_mask_grad,
)
from tensorops.sparse.lookup import MIN_IDS_FOR_TABLE

pytestmark = pytest.mark.parametrize("ops", ["numpy", "torch", "jax"], indirect=True)
LARGEST = 2**63 - 1


def compute_reference(ids, values, default, lengths, mask, weights):
    """Return the output, the presence, and the gradient of (output * weights).sum()."""
    output = np.full((len(lengths), len(mask), *values.shape[1:]), default, values.dtype)
    presence, gradient = np.zeros(output.shape[:2], bool), np.zeros_like(values)
    start = 0
    for row, length in enumerate(lengths):
        last = {int(ids[index]): index for index in range(start, start + length)}
        start += length
        for column, requested in enumerate(mask):
            if requested in last:
                output[row, column], presence[row, column] = values[last[requested]], True
                gradient[last[requested]] = weights[row, column]
    return output, presence, gradient


def to_lists(results):
    return [result.tolist() for result in results]


def test_output_follows_the_mask_and_the_last_duplicate_wins(ops):
    ids, values = ops.asarray([7, 3, 5, 7]), ops.asarray([1.0, 2.0, 3.0, 4.0])
    output, presence = sparse_to_dense_mask(ids, values, -1, mask=[7, 9, 5])
    assert to_lists([output, presence]) == [[4, -1, 3], [True, False, True]]
    assert (ops.dtype_name(output), ops.dtype_name(presence)) == ("float32", "bool")


def test_rows_may_be_empty_and_the_default_has_the_trailing_axes(ops):
    values = ops.asarray([[1, 2], [3, 4], [5, 6], [7, 8]], dtype="int8")
    output, presence = sparse_to_dense_mask([7, 3, 5, 7], values, [0, -1], [3, 0, 1], mask=[5, 7])
    assert output.tolist() == [[[5, 6], [1, 2]], [[0, -1], [0, -1]], [[0, -1], [7, 8]]]
    assert presence.tolist() == [[True, True], [False, False], [False, True]]
    assert ops.dtype_name(output) == "int8"


@pytest.mark.parametrize(("lengths", "shape"), [(None, (2,)), ([], (0, 2)), ([0], (1, 2))])
def test_no_ids(ops, lengths, shape):
    output, presence = sparse_to_dense_mask([], ops.zeros((0, 3)), 4.0, lengths, mask=[5, 7])
    assert np.array_equal(ops.to_numpy(output), np.full((*shape, 3), 4))
    assert np.array_equal(ops.to_numpy(presence), np.zeros(shape))
    assert sparse_to_dense_mask_grad([], output, lengths, mask=[5, 7]).shape == (0, 3)


ID_KINDS = {
    "small": lambda n, top: np.arange(n),
    "spread": lambda n, top: np.random.default_rng(0).choice(top, n, replace=False),
    "high bits only": lambda n, top: np.arange(n) * ((top + 1) // 4096),
    "the largest": lambda n, top: top - np.arange(n),
}


@pytest.mark.parametrize("kind", ID_KINDS)
@pytest.mark.parametrize(("count", "width", "rows"), [(60, 9, 7), (2500, 700, 7), (2500, 9, 300)])
def test_random_input_agrees_with_a_dict_per_row(ops, kind, count, width, rows):
    assert 60 < MIN_IDS_FOR_TABLE < 2500
    if ops.name == "jax":  # it has one code path, and compiles for each shape
        count, width, rows = 60, 9, 7
    random = np.random.default_rng(count + width)
    pool = ID_KINDS[kind](min(count // 2, 1000), ops.iinfo(ops.index_dtype).max)
    mask = random.choice(pool, width, replace=False).tolist()
    ids = random.choice(pool, count)
    ids[random.choice(count, 6, replace=False)] = [-1, -2, -3, -len(pool), -len(pool) + 1, -500]
    lengths = random.multinomial(count, random.dirichlet(np.full(rows, 0.4))).tolist()
    values = random.random((count, 2), "float32")
    weights = random.random((rows, width, 2), "float32")
    output, presence, gradient = compute_reference(ids, values, 9, lengths, mask, weights)
    ids, values, weights = map(ops.asarray, (ids, values, weights))

    def dense(values, default):
        return sparse_to_dense_mask(ids, values, default, lengths, mask=mask)

    assert to_lists(dense(values, 9.0)) == to_lists([output, presence])
    assert sparse_to_dense_mask_grad(ids, weights, lengths, mask=mask).tolist() == gradient.tolist()
    if ops.name != "numpy":
        differentiate = ops.grad(lambda *x: ops.sum(dense(*x)[0] * weights), argnums=(0, 1))
        by_values, by_default = differentiate(values, ops.ones(2))
        assert by_values.tolist() == gradient.tolist()
        expected = ops.to_numpy(weights)[~presence].sum(0, "float64")
        np.testing.assert_allclose(ops.to_numpy(by_default), expected, 1e-4)


def test_the_most_negative_id_is_skipped_among_many(ops):
    ids = np.zeros(MIN_IDS_FOR_TABLE, ops.dtype_name(ops.index_dtype))
    ids[-1] = np.iinfo(ids.dtype).min
    output, _ = sparse_to_dense_mask(ops.asarray(ids), ops.arange(len(ids)), -1, mask=[0])
    assert output.tolist() == [len(ids) - 2]


def test_ids_of_63_bits_work_or_overflow_but_never_alias(ops):
    def dense(ids, mask):
        return sparse_to_dense_mask(ids, ops.asarray([1.0, 2.0]), 0, mask=mask)[0].tolist()

    if ops.supports("int64"):
        assert dense([LARGEST, 2**32 + 7], [7, LARGEST, LARGEST - 1, 2**32 + 7]) == [0, 1, 0, 2]
        with pytest.raises(OverflowError, match="mask"):
            dense([1, 2], [LARGEST + 1])
        return
    for ids, mask in [([2**32 + 7, 1], [7]), ([7, 1], [LARGEST]), ([7, 1], np.array([2**32 + 7]))]:
        with pytest.raises(OverflowError, match=r"sparse_to_dense_mask: .*jax_enable_x64"):
            dense(ids, mask)
    import jax

    with jax.enable_x64():
        assert dense([LARGEST, 2**32 + 7], [7, LARGEST, 2**32 + 7]) == [0, 1, 2]


def test_ids_of_any_integer_dtype(ops):
    widest = "uint64" if ops.supports("int64") else "uint32"
    for dtype, other in [("int8", 1), ("uint8", 255), (widest, np.iinfo(widest).max)]:
        ids = ops.asarray(np.array([other, 100], dtype))
        output, _ = sparse_to_dense_mask(ids, [1, 2], 0, mask=[356, 100], max_skipped_indices=0)
        assert output.tolist() == [0, 2]
    with pytest.raises(OverflowError, match="mask contains a value that does not fit"):
        sparse_to_dense_mask(ids, [1, 2], 0, mask=ids)


def test_reversed_read_only_and_big_endian_input(ops):
    ids, mask = np.array([5, 3, 7], ">i4")[::-1], np.array([7, 5], ">i2")[::-1]
    ids.flags.writeable = False
    ids = ids if ops.name == "numpy" else ops.asarray(ids)
    assert sparse_to_dense_mask(ids, ops.arange(3), -1, mask=mask)[0].tolist() == [2, 0]


@pytest.mark.parametrize("count", [60, MIN_IDS_FOR_TABLE])
def test_max_skipped_indices_applies_to_the_whole_call(ops, count):
    def dense(negatives, **limit):
        ids = ops.asarray([-1] * negatives + [4] * (count - negatives))
        return sparse_to_dense_mask(ids, ops.ones(count), 0, [30, count - 30], mask=[4], **limit)

    assert dense(50)[0].tolist() == [[0], [1]]
    assert dense(51, max_skipped_indices=2**70)[0].tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="max_skipped_indices=50"):
        dense(51)
    with pytest.raises(ValueError, match="max_skipped_indices=0"):
        dense(1, max_skipped_indices=0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mask": []}, ValueError, "mask is empty"),
        ({"mask": [5, -2]}, ValueError, "mask has a negative id: -2"),
        ({"mask": [5, 5]}, ValueError, "mask has a duplicate: 5"),
        ({"mask": [True, False]}, DTypeError, "mask must be of an integer dtype, not bool"),
        ({"mask": {5, 7}}, DTypeError, "mask: set"),
        ({"lengths": [5, -1]}, ValueError, "a length is negative: -1"),
        ({"lengths": [1, 2]}, ValueError, "lengths do not sum"),
        ({"lengths": []}, ValueError, "lengths do not sum"),
        ({"lengths": 4}, ShapeError, "lengths must be 1-D"),
        ({"indices": [[7, 3], [5, 7]]}, ShapeError, r"indices must be 1-D, not of shape \(2, 2\)"),
        ({"indices": [7.0, 3, 5, 7]}, DTypeError, "indices must be of an integer dtype"),
        ({"indices": [7, 3, 5]}, ShapeError, r"3 ids need as many values .* \(4,\)"),
        ({"default_value": [0, 0]}, ShapeError, r"default_value: shape \(2,\) does not broadcast"),
        ({"default_value": 0.5}, DTypeError, "default_value: cannot write float32"),
        ({"default_value": 2**70}, OverflowError, "default_value: .* does not fit"),
        ({"max_skipped_indices": -1}, ValueError, "max_skipped_indices cannot be negative"),
    ],
)
def test_bad_input_names_its_cause(ops, change, error, message):
    call = {"indices": [7, 3, 5, 7], "values": ops.arange(4), "default_value": 0, "mask": [5, 7]}
    with pytest.raises(error, match=f"^sparse_to_dense_mask: {message}"):
        sparse_to_dense_mask(**call | change)


def test_more_bad_input(ops):
    ids, top = ops.asarray([7, 3, 5, 7]), ops.iinfo(ops.index_dtype).max
    with pytest.raises(ValueError, match="do not sum"):  # though they do once the sum wraps
        sparse_to_dense_mask(ids, ids, 0, [top, top, 6], mask=[5, 7])
    with pytest.raises(ShapeError, match=r"must begin with \(2, 2\), got \(4,\)"):
        sparse_to_dense_mask_grad(ids, ops.ones(4), [1, 3], mask=[5, 7])
    with pytest.raises(MaskError, match="lengths cannot be masked"):
        sparse_to_dense_mask(ids, ids, 0, MaskedTensor(ids), mask=[5, 7])
    with pytest.raises(BackendError, match="asarray"):
        other = get_ops("torch" if ops.name == "numpy" else "numpy")
        sparse_to_dense_mask(ids, other.ones(4), 0, mask=[5, 7])


@pytest.mark.parametrize("padding", [0, MIN_IDS_FOR_TABLE])
def test_masked_out_ids_are_ignored_and_masked_out_values_propagate(ops, padding):
    padding = 0 if ops.name == "jax" else padding
    ids = ops.asarray([7, 5, 7, -1] + [3] * padding)
    ids = MaskedTensor(ids, valid=[1, 1, 0, 0] + [1] * padding)
    values = MaskedTensor.from_nan(ops.asarray([1.0, ops.nan, 3.0, 4.0] + [0.0] * padding))
    results = sparse_to_dense_mask(ids, values, 0, mask=[7, 9, 5], max_skipped_indices=0)
    assert to_lists(results) == [[1, 0, None], [True, False, True]]
    masked_default = MaskedTensor(ops.zeros(()), valid=False)
    assert sparse_to_dense_mask(ids, values, masked_default, mask=[7, 9, 5])[0].tolist() == [
        1,
        None,
        None,
    ]
    gradient = sparse_to_dense_mask_grad(ids, results[0], mask=[7, 9, 5])
    assert gradient.tolist() == [1, None, 0, 0] + [0] * padding


def test_nan_in_an_ignored_entry_or_an_absent_element_does_not_propagate(ops):
    ids, values = ops.asarray([7, 3, 5, 7]), ops.asarray([ops.nan, ops.nan, 3.0, 4.0])
    assert sparse_to_dense_mask(ids, values, 0, mask=[7, 5, 9])[0].tolist() == [4, 3, 0]
    upstream = ops.asarray([1.0, 2.0, ops.nan])
    assert sparse_to_dense_mask_grad(ids, upstream, mask=[7, 5, 9]).tolist() == [0, 0, 2, 1]


def test_compiled_code_gives_the_same_results_and_still_checks(ops):
    def both(ids, values, lengths, mask):
        output, presence = sparse_to_dense_mask(
            ids, values, 0.0, lengths, mask=mask, max_skipped_indices=1
        )
        return output, presence, sparse_to_dense_mask_grad(ids, output, lengths, mask=[5, 7])

    if ops.name == "torch":
        import torch

        compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    else:
        compiled = ops.jit(both)

    def call(ids=(7, -1, 7, 5), lengths=(3, 1), mask=(5, 7)):
        values = ops.asarray([1.0, 2.0, 3.0, 4.0])
        return to_lists(compiled(ops.asarray(ids), values, ops.asarray(lengths), ops.asarray(mask)))

    assert call() == [[[0, 3], [4, 0]], [[False, True], [True, False]], [0, 0, 3, 4]]
    for bad, message in [
        ({"ids": (7, -1, -1, 5)}, "max_skipped_indices"),
        ({"lengths": (3, 2)}, "do not sum"),
        ({"lengths": (5, -1)}, "negative"),
        ({"mask": (5, 5)}, "duplicate"),
        ({"mask": (5, -7)}, "negative id"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            call(**bad)


def test_memory_is_independent_of_id_magnitude(ops):
    if ops.name != "numpy":
        pytest.skip("tracemalloc sees only NumPy's memory")
    for largest in (10**4, 10**9, LARGEST):
        ids = largest - np.arange(10_000)
        tracemalloc.start()
        sparse_to_dense_mask(ids, ids, 0, mask=[0, largest])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 * ids.nbytes


@pytest.mark.parametrize("result", [0, 1])
def test_compiled_code_checks_lengths_even_without_ids(ops, result):
    ids, values = ops.zeros(0, dtype="int32"), ops.zeros(0)
    dense = ops.jit(lambda n: sparse_to_dense_mask(ids, values, 0.0, n, mask=[5])[result])
    assert dense(ops.asarray([0, 0])).tolist() == [[0], [0]]
    with pytest.raises((ValueError, RuntimeError), match="do not sum"):
        dense(ops.asarray([0, 2])).tolist()
