"""Nothing is computed until it is requested, and no task ever holds the whole array."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.sizeof import sizeof

from tensorops import MaskedTensor, MaskError, UnsupportedError, get_ops
from tensorops.testing import assert_close
from tensorops_conformance.checks.search import generate_samples
from tensorops_conformance.generators import DRAWN_OPS
from tensorops_conformance.sampling.draw import Style

ops = get_ops("dask")
random = np.random.default_rng(0)


def fail_on_compute(*args, **options):
    pytest.fail("something was computed")


def test_no_op_computes():
    lazy = set()
    with dask.config.set(scheduler=fail_on_compute):
        for op in DRAWN_OPS:
            for masked in (False, True):
                style = Style(("float32", "int32", "bool"), masked=masked, typical=True)
                call = next(generate_samples(op, style, seed=0)).call
                scope = {"ops": ops, "np": np, "MaskedTensor": MaskedTensor, "device": None}
                scope |= {"nan": np.nan, "inf": np.inf}
                try:
                    exec(
                        "\n".join([*call.build_setup(), f"repr({call.build_expression()})"]), scope
                    )
                    lazy.add(op)
                except UnsupportedError:
                    assert op in ops.kernels.unsupported_ops
    assert set(DRAWN_OPS) - lazy <= {
        "conv",
        "conv_transpose",
        "nonzero",
        "repeat",
        *[op for op in DRAWN_OPS if "unique" in op],
    }


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: ops.index_select(x, x + 1, axis=0), IndexError, "index out of range: 6"),
        (lambda x: ops.scatter(x, x - 7, 1, axis=0), IndexError, "index out of range: -7"),
        (lambda x: ops.remainder(5, x), ZeroDivisionError, "division by zero"),
        (lambda x: ops.require(x, ops.sum(x) < 0, KeyError, "positive"), KeyError, "positive"),
        (
            lambda x: MaskedTensor.from_lengths(ops.ones((6, 4)), x),
            MaskError,
            "length is out of range",
        ),
    ],
)
def test_checks_on_values_run_inside_the_graph(build, error, message):
    with dask.config.set(scheduler=fail_on_compute):
        result = build(da.arange(6, chunks=2))
    with pytest.raises(error, match=message):
        result.compute()
    with pytest.raises(error, match=message):
        ops.synchronize(result)


SIDE, CHUNK = 256, 64
DATA = random.random((SIDE, SIDE))
DATA[random.random(DATA.shape) < 0.3] = np.nan
INDEX = random.integers(0, SIDE, (SIDE, SIDE))

JOBS = {
    "std": lambda ops, x, index: ops.std(x),
    "argmax": lambda ops, x, index: ops.argmax(x),
    "median": lambda ops, x, index: ops.median(x, axis=0),
    "top_k": lambda ops, x, index: ops.top_k(ops.reshape(x.filled(), -1), 3),
    "reshape": lambda ops, x, index: ops.reshape(x[:255, :250], (150, 425)),
    "softmax": lambda ops, x, index: ops.softmax(x, axis=0),
    "cumulative_sum": lambda ops, x, index: ops.cumulative_sum(x, axis=1),
    "gather": lambda ops, x, index: ops.gather(x, index, axis=0),
    "histogram": lambda ops, x, index: ops.scatter(
        ops.zeros((1, 4), dtype="float64")[0], (index % 4).ravel(), x.reshape(-1), axis=0
    ),
    "one_hot": lambda ops, x, index: ops.one_hot(index[0], SIDE, dtype="float64"),
    "outer": lambda ops, x, index: ops.multiply(ops.arange(SIDE)[:, None], ops.arange(SIDE)),
    "eye": lambda ops, x, index: ops.eye(SIDE, dtype="float64"),
    "tril": lambda ops, x, index: ops.tril(x),
    "from_lengths": lambda ops, x, index: MaskedTensor.from_lengths(x, index[0]),
    "matmul": lambda ops, x, index: ops.matmul(x.filled(), x.filled()),
    "isin": lambda ops, x, index: ops.isin(index[0], index[:, ::4] * 2),
}


@pytest.mark.parametrize("job", JOBS)
def test_no_task_returns_much_more_than_a_chunk(job):
    x, index = MaskedTensor.from_nan(da.from_array(DATA, CHUNK)), da.from_array(INDEX, CHUNK)
    chunk_bytes, sizes = CHUNK * CHUNK * 8, []
    with (
        dask.config.set({"array.chunk-size": chunk_bytes}),
        Callback(posttask=lambda key, result, *_: sizes.append(sizeof(result))),
    ):
        (result,) = dask.persist(JOBS[job](ops, x, index), optimize_graph=False)
    assert max(sizes) <= 3 * chunk_bytes < DATA.nbytes / 5
    assert_close(result, JOBS[job](get_ops("numpy"), MaskedTensor.from_nan(DATA), INDEX))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (ops.sort, "sort: needs all 1000000000 elements .* rechunk"),
        (ops.argsort, "argsort: needs all"),
        (ops.median, "quantile: needs all"),
        (lambda x: ops.top_k(x, 10**8), "needs all"),
        (ops.unique_values, "shape depends on values"),
        (ops.nonzero, "shape depends on values"),
        (ops.vmap(ops.exp), "vmap: .* whole batch"),
    ],
)
def test_an_op_that_would_gather_the_array_raises(call, message, masked):
    x = da.ones(10**9, chunks=10**7)
    with dask.config.set(scheduler=fail_on_compute), pytest.raises(UnsupportedError, match=message):
        call(MaskedTensor.from_nan(x) if masked else x)


def test_an_axis_in_one_chunk_is_sorted():
    with dask.config.set({"array.chunk-size": 8}):
        assert ops.sort(da.from_array(np.array([3, 1, 2]), -1)).compute().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "read",
    [
        lambda x: dask.compute(x.mean(0), x.std(0), x.max()),
        lambda x: float(x.mean()),
        lambda x: x.tolist(),
        lambda x: x.to_numpy_ma(),
        lambda x: x.to("numpy"),
    ],
)
def test_each_chunk_is_read_once(read):
    block_ids = []

    def load(block_id):
        block_ids.append(block_id)
        return np.ones((2, 2))

    read(MaskedTensor.from_nan(da.map_blocks(load, chunks=((2, 2, 2), (2,)), meta=np.ones((0, 0)))))
    assert sorted(block_ids) == [(0, 0), (1, 0), (2, 0)]
