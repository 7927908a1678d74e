"""Dask arrays whose chunks are masked arrays, whatever their meta says."""

import os

import dask.array as da
import numpy as np
import pytest
from astropy.utils.masked import Masked

from tensorops import MaskedTensor, MaskError, get_ops

ops = get_ops("dask")


def create_array(threshold):
    values = da.from_array(np.float32([2, 500, 4]), 2)
    return values.map_blocks(np.ma.masked_greater, threshold, meta=values._meta)


@pytest.mark.parametrize(
    "call",
    [
        ops.asarray,
        ops.mean,
        ops.sort,
        ops.to_numpy,
        get_ops("numpy").asarray,
        MaskedTensor.from_nan,
        lambda x: ops.broadcast_to(x, (2, 3)),
        lambda x: ops.take(x, [1]),
        lambda x: MaskedTensor(ops.ones(3), valid=x > 0),
    ],
)
def test_masked_chunks_under_a_plain_meta_raise(call):
    with pytest.raises(MaskError, match=r"dask\.array\.ma\.masked_array"):
        call(create_array(100)).compute()


def test_the_advice_of_the_error_keeps_the_mask():
    assert ops.asarray(da.ma.masked_array(create_array(100))).tolist() == [2, None, 4]


def test_chunks_with_nothing_masked_out_are_plain_data():
    assert ops.sum(create_array(1000)).compute() == 506


def test_astropy_chunks_keep_their_mask():
    source = Masked(np.float32([2, 500, 4]), [False, True, False])
    chunked = da.from_array(source, 2, name=False, asarray=False)
    assert ops.asarray(chunked).tolist() == [2, None, 4]


def test_query_planning_raises(run_python):
    program = """
        import dask.array as da
        import tensorops
        ops = tensorops.get_ops("dask")
        for call in (lambda: ops.sum(da.ones(3)), lambda: ops.ones(3), lambda: ops.asarray([1])):
            try:
                call()
            except tensorops.UnsupportedError as error:
                print("array.query-planning" in str(error))
    """
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    assert run_python(program, environment).split() == ["True"] * 3
