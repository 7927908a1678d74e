"""`MaskedTensor` among Dask's collections, and Dask arrays as users have them."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest

from tensorops import BackendError, MaskedTensor, MaskError, UnsupportedError, get_ops

ops = get_ops("dask")
DATA = np.array([[1.0, np.nan, 3.0], [np.nan, np.nan, 6.0]])
EXPECTED = [[1, None, 3], [None, None, 6]]

CONSTRUCTORS = {
    "mask made from the values": lambda x: MaskedTensor.from_nan(x),
    "values made from the mask": lambda x: MaskedTensor(da.where(x > 0, x, 0), valid=x > 0),
    "unrelated": lambda x: MaskedTensor(x, valid=da.from_array(DATA > 0, (2, 1))),
}


@pytest.fixture(params=CONSTRUCTORS)
def x(request):
    return CONSTRUCTORS[request.param](da.from_array(DATA, (1, 2)) + 0).rename("row", "column")


def test_compute_gives_numpy_among_other_collections(x):
    computed, nested, plain = dask.compute(x, {"mean": x.mean("row")}, x.filled().sum())
    assert get_ops(computed).name == "numpy" and computed.names == ("row", "column")
    assert (computed.tolist(), nested["mean"].tolist(), plain) == (EXPECTED, [1, None, 4.5], 10)
    assert x.compute().tolist() == EXPECTED
    assert dask.delayed(lambda local: local.count())(x).compute() == 3


def test_persist_keeps_one_result_per_chunk(x):
    for persisted in (dask.persist(x, x.filled())[0], x.persist().persist()):
        assert persisted.values.chunks == persisted.valid.chunks == ((1, 1), (2, 1))
        assert len(persisted.values.dask) == len(persisted.valid.dask) == 4
        assert persisted.names == ("row", "column") and (persisted + 0).tolist() == EXPECTED


def test_optimize_and_pickle(x):
    assert dask.optimize(x)[0].tolist() == pickle.loads(pickle.dumps(x)).tolist() == EXPECTED


def test_tensors_that_differ_only_in_their_mask_have_distinct_keys():
    flags = da.from_array(np.array([True, False]))
    pair = dask.compute(MaskedTensor(flags, valid=flags), MaskedTensor(flags, valid=~flags))
    assert [x.tolist() for x in pair] == [[True, None], [None, False]]


def test_a_compact_mask_stays_compact():
    x = MaskedTensor.from_lengths(da.ones((4, 6, 8), chunks=2), [1, 2, 3, 4])
    assert x._valid.chunks == ((2, 2), (2, 2, 2), (1,))
    assert x.valid.chunks == x.values.chunks
    assert x.persist()._valid.shape == x.compute()._valid.shape == (4, 6, 1)


def test_other_backends_tensors_are_not_collections():
    local = MaskedTensor.from_nan(DATA)
    assert not dask.is_dask_collection(local) and dask.compute(local)[0] is local


def test_operators_keep_the_mask_and_assignment_to_a_plain_array_raises(x):
    plain = da.ones((2, 3))
    assert (
        (plain * x).tolist() == (x * plain).tolist() == np.multiply(plain, x).tolist() == EXPECTED
    )
    with pytest.raises(MaskError, match="would drop the mask"):
        plain[...] = x


def test_a_dask_masked_array_keeps_its_mask():
    lazy = da.ma.masked_invalid(da.from_array(DATA, 2))
    assert ops.asarray(lazy).tolist() == MaskedTensor(lazy).tolist() == EXPECTED
    assert get_ops(lazy).sum(lazy, axis=0).tolist() == [1, None, 9]


@pytest.mark.parametrize("importer", ["dask.array", "array_api_compat.dask.array"])
def test_a_dask_masked_array_keeps_its_mask_in_a_fresh_process(importer, run_python):
    program = f"""
        import tensorops
        import {importer}
        import dask.array as da
        print(tensorops.get_ops("numpy").asarray(da.ma.masked_less(da.arange(3), 1)).tolist())
    """
    assert run_python(program) == "[None, 1, 2]"


def test_a_filtered_array_needs_its_sizes_and_may_have_empty_chunks():
    x = da.arange(9, chunks=3)
    filtered = x[(x < 2) | (x > 6)]
    with pytest.raises(UnsupportedError, match=r"max: .* unknown; call x.compute_chunk_sizes"):
        ops.max(filtered)
    assert filtered.compute_chunk_sizes().chunks == ((2, 0, 2),)
    assert dask.compute(ops.min(filtered), ops.argmax(filtered), ops.var(filtered)) == (0, 3, 12.5)


def test_big_endian_chunks():
    x = MaskedTensor.from_nan(da.from_array(DATA.astype(">f4"), 2))
    assert x.dtype == "float32" and x.sum(1).tolist() == [4, 6]


def test_other_backends_tensors_must_be_converted():
    with pytest.raises(BackendError, match="dask backend got a numpy tensor"):
        ops.add(ops.ones(3), np.ones(3))


def test_the_device_is_the_cpu(x):
    assert x.to(device=x.device).tolist() == EXPECTED
