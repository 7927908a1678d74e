"""Masked statistics on Dask, against `dask.array.ma`: on threads, and on a local cluster."""

from collections.abc import Iterator

import dask.array as da
import numpy as np

from benchmarks.harness import Case, Group
from tensorops import MaskedTensor

CHUNK = (2048, 2048)


def _generate_cases(
    scheduler: str, rows: int, dtype: str, axes: tuple[int | None, ...]
) -> Iterator[Case]:
    """Yield cases on data that is already in memory, with each side's mask in its own polarity."""
    random, shape = da.random.default_rng(0), (rows, CHUNK[1])
    values = random.standard_normal(shape, dtype=np.dtype(dtype), chunks=CHUNK).persist()
    valid = (random.random(shape, dtype=np.float32, chunks=CHUNK) > 0.3).persist()
    masked_out = (~valid).persist()
    for op in ("mean", "std"):
        for axis in axes:

            def ours(op: str = op, axis: int | None = axis) -> MaskedTensor:
                return getattr(MaskedTensor(values, valid=valid), op)(axis).compute()

            def peer(op: str = op, axis: int | None = axis) -> np.ndarray:
                return getattr(da.ma.masked_array(values, masked_out), op)(axis).compute()

            name = f"{op} {rows}x{CHUNK[1]} {dtype}, axis {axis}, {scheduler}"
            yield Case(name, ours, {"dask.array.ma": peer})


def threaded_cases() -> Iterator[Case]:
    """Yield cases for Dask's default scheduler."""
    yield from _generate_cases("threads", 8 * CHUNK[0], "float32", (None, 0, 1))
    yield from _generate_cases("threads", 8 * CHUNK[0], "float64", (0,))


def cluster_cases() -> Iterator[Case]:
    """Yield cases for two worker processes on loopback."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster):
        yield from _generate_cases("cluster", 24 * CHUNK[0], "float32", (None, 0))


GROUPS = [
    Group("Masked mean and std on Dask's threads", 2, threaded_cases),
    Group("Masked mean and std on a Dask cluster", 2, cluster_cases),
]
