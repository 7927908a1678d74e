"""Masked statistics of more data than the workers of a real cluster can hold."""

import os
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close

pytestmark = pytest.mark.cluster
distributed = pytest.importorskip("distributed")

WORKER_COUNT, MEMORY_LIMIT = 2, 640 << 20
ROW_COUNT, COLUMN_COUNT = 4096, 1024
CHUNK_COUNT = 4 * WORKER_COUNT * MEMORY_LIMIT // (ROW_COUNT * COLUMN_COUNT * 4)

# Chunk `i` repeats these rows, plus `i`. Float32 holds every such sum exactly.
PATTERN = (
    1000 + np.random.default_rng(0).integers(0, 4096, (64, COLUMN_COUNT)).astype("float32") / 64
)
PATTERN[np.random.default_rng(1).random(PATTERN.shape) < 0.3] = np.nan


@pytest.fixture
def client(tmp_path):
    cluster = distributed.LocalCluster(
        n_workers=WORKER_COUNT,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path),
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def make_readings(before_chunk=lambda: None):
    pattern, repeats = PATTERN, ROW_COUNT // len(PATTERN)

    def read(block_id):
        before_chunk()
        return np.tile(pattern + np.float32(block_id[0]), (repeats, 1))

    x = da.map_blocks(
        read, chunks=((ROW_COUNT,) * CHUNK_COUNT, (COLUMN_COUNT,)), meta=np.empty((0, 0), "float32")
    )
    assert x.nbytes == 4 * WORKER_COUNT * MEMORY_LIMIT
    return MaskedTensor.from_nan(x)


def assert_statistics(mean, std, axis):
    # The pattern and the chunk's number vary independently, so means and variances add.
    pattern, numbers = PATTERN.astype("float64"), np.arange(CHUNK_COUNT)
    expected_std = np.sqrt(np.nanvar(pattern, axis) + numbers.var())
    np.testing.assert_allclose(mean.filled(), np.nanmean(pattern, axis) + numbers.mean(), 1e-6)
    np.testing.assert_allclose(std.filled(), expected_std, 1e-6)


def test_mean_and_std_of_four_times_the_memory(client):
    x, processes = make_readings(), client.run(os.getpid)
    assert_statistics(*dask.compute(x.mean(), x.std()), axis=None)
    assert client.run(os.getpid) == processes, "a worker ran out of memory"
    spilled = client.run(lambda dask_worker: dask_worker.data.spilled_total.disk)
    assert sum(spilled.values()) < ROW_COUNT * COLUMN_COUNT


def test_a_worker_is_killed_midway(client, tmp_path):
    log, resume, half = tmp_path / "chunks-read", tmp_path / "resume", CHUNK_COUNT // 2
    log.touch()

    def wait_at_half():
        with log.open("a") as file:
            file.write(".")
        while log.stat().st_size >= half and not resume.exists():
            time.sleep(0.01)

    x = make_readings(wait_at_half)
    futures = client.compute([x.mean(0), x.std(0)])
    try:
        deadline = time.monotonic() + 120
        while log.stat().st_size < half:
            assert time.monotonic() < deadline and not any(f.done() for f in futures)
            time.sleep(0.01)
        os.kill(client.cluster.workers[0].pid, signal.SIGKILL)
    finally:
        resume.touch()
    assert_statistics(*client.gather(futures), axis=0)
    assert log.stat().st_size > CHUNK_COUNT, "no work was lost, so none was redone"


def test_persist_keeps_values_and_mask_on_the_workers(client):
    ops, local = get_ops("dask"), MaskedTensor.from_nan(PATTERN).rename("time", "sensor")
    x = MaskedTensor.from_nan(da.from_array(PATTERN, (16, 512))).rename("time", "sensor")
    (persisted,) = dask.persist(x - x.mean("time"))
    assert len(distributed.futures_of(persisted)) == 2 * x.values.npartitions
    distributed.wait(persisted)
    assert persisted.names == ("time", "sensor")
    assert_close(ops.synchronize(persisted), local - local.mean("time"), atol=1e-3)
    assert_close(x.median("time").compute(), local.median("time"))
    with pytest.raises(IndexError, match="index out of range: 64"):
        ops.index_select(persisted, ops.asarray([3, 64]), axis=0).compute()
