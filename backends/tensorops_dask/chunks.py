"""Plans chunks, so that no task holds more than `array.chunk-size` or a chunk of its operands."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
from dask.utils import parse_bytes

from tensorops.errors import UnsupportedError
from tensorops.kernels import Array

Sizes = tuple[int, ...]
"""The lengths of the chunks along one axis."""

Labels = Sequence[Hashable]
"""A name for each axis. Axes of one name have the same size, or broadcast from size 1."""

Term = tuple[Array, Labels]


def check_supported(op: str) -> None:
    """Raise if Dask's arrays are expressions, which lack the graph API that the kernels use."""
    if da.Array is not da.core.Array:
        raise UnsupportedError(
            f"{op}: Dask's query planning is not supported; set array.query-planning=False "
            "before dask.array is imported"
        )


def get_capacity(*operands: Array) -> int:
    """Return the maximum element count of a new chunk, assuming 64-bit elements."""
    configured = parse_bytes(dask.config.get("array.chunk-size")) // 8
    return int(max(1, configured, *[math.prod(x.chunksize) for x in operands]))


def limit_chunks(chunks: Mapping[Any, Sizes], limit: int) -> dict[Any, Sizes]:
    """Return `chunks`, split further until none exceeds `limit` elements."""
    longest = {label: max(sizes) for label, sizes in chunks.items()}
    while math.prod(longest.values()) > limit:
        label = max(longest, key=longest.__getitem__)
        longest[label] = -(-longest[label] // 2)
    return {label: _split_sizes(sizes, longest[label]) for label, sizes in chunks.items()}


def _split_sizes(sizes: Sizes, longest: int) -> Sizes:
    if max(sizes) <= longest:
        return sizes
    return tuple(min(longest, size - start) for size in sizes for start in range(0, size, longest))


def plan_chunks(shape: Sequence[int]) -> tuple[Sizes, ...]:
    """Return the chunks of a new array."""
    check_supported("dask")
    whole = {axis: (size,) for axis, size in enumerate(shape)}
    return tuple(limit_chunks(whole, get_capacity()).values())


def unify_chunks(terms: Iterable[Term]) -> dict[Any, Sizes]:
    """Return, for each label, the chunks that have the boundaries of every operand."""
    ends: dict[Any, set[int]] = {}
    for x, labels in terms:
        for label, size, sizes in zip(labels, x.shape, x.chunks, strict=True):
            ends.setdefault(label, set()).update(accumulate(sizes) if size != 1 else ())
    return {label: _compute_sizes(boundaries or {1}) for label, boundaries in ends.items()}


def _compute_sizes(ends: set[int]) -> Sizes:
    return tuple(stop - start for start, stop in pairwise(sorted({0, *ends}))) or (0,)


def rechunk(x: Array, chunks: Iterable[Sizes]) -> Array:
    """Return `x` in `chunks`, except along axes of size 1, which stay as they are to broadcast."""
    x = drop_empty(x)
    requested = tuple((1,) if n == 1 else sizes for n, sizes in zip(x.shape, chunks, strict=True))
    return x if requested == x.chunks else x.rechunk(requested)


def drop_empty(x: Array) -> Array:
    """Return `x` without the chunks of length 0 that filtering or slicing leaves behind."""
    for axis, sizes in enumerate(x.chunks):
        if len(sizes) > 1 and 0 in sizes:
            kept = [index for index, size in enumerate(sizes) if size] or [0]
            x = x.blocks[(*[slice(None)] * axis, kept)]
    return x


def merge_along_axis(op: str, x: Array, axis: int) -> Array:
    """Return `x` in chunks of about the same size, each of which spans `axis`."""
    if x.numblocks[axis] == 1:
        return x
    length, limit = x.shape[axis], get_capacity(x)
    if length > limit:
        raise UnsupportedError(
            f"{op}: needs all {length} elements along the axis in one task, but a chunk holds at "
            f"most {limit}; if they fit a worker's memory, rechunk the axis into one chunk"
        )
    others = {i: sizes for i, sizes in enumerate(x.chunks) if i != axis}
    chunks = limit_chunks(others, max(1, math.prod(x.chunksize) // max(length, 1)))
    return rechunk(x, [chunks.get(i, (length,)) for i in range(x.ndim)])
