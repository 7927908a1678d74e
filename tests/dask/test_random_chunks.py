"""Dask generates NumPy's numbers chunk by chunk."""

import dask
import dask.array as da
import numpy as np
import pytest

from tensorops import get_ops
from tensorops_conformance.oracle import random as oracle

ops, numpy = get_ops("dask"), get_ops("numpy")


@pytest.mark.parametrize("chunk_bytes", [8, 72])
@pytest.mark.parametrize("op", ["random_normal", "random_uniform"])
def test_chunks_do_not_affect_the_numbers(op, chunk_bytes):
    with dask.config.set({"array.chunk-size": chunk_bytes}):
        x = getattr(ops, op)((3, 11), seed=ops.split_seed(1, 2)[1])
    assert x.npartitions > 1
    expected = getattr(numpy, op)((3, 11), seed=numpy.split_seed(1, 2)[1])
    np.testing.assert_allclose(x.compute(), expected, rtol=1e-6, strict=True)


def test_an_operand_keeps_its_chunks():
    values = numpy.random_normal((4, 9), seed=0)
    x = da.from_array(values, ((1, 3), (3, 1, 5)))
    dropped = ops.dropout(x, 0.5, seed=1)
    assert dropped.chunks == x.chunks
    np.testing.assert_array_equal(dropped, numpy.dropout(values, 0.5, seed=1))
    expected = numpy.random_categorical(values, seed=1)
    np.testing.assert_array_equal(ops.random_categorical(x, seed=1), expected)


def test_an_axis_may_exceed_32_bits():
    with dask.config.set({"array.chunk-size": "16MiB"}):
        x = ops.random_uniform(10**10, seed=3)
    expected = (oracle._draw_bits((0, 3), "uniform", (10**10 - 1,)) >> 8) / 2**24
    assert x[-1].compute() == expected
