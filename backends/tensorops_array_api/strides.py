"""Queries of a tensor's memory layout, from its strides."""

from collections.abc import Sequence


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int = 1) -> bool:
    """Return whether two elements may share memory, as in a broadcast or a sliding window."""
    extent = itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1:
            if stride < extent:
                return True
            extent += stride * (size - 1)
    return False


def make_compaction_key(shape: Sequence[int], strides: Sequence[int]) -> tuple[slice, ...]:
    """Return the key that keeps one element of each axis along which a tensor is broadcast."""
    return tuple(
        slice(0, 1) if stride == 0 and size > 1 else slice(None)
        for size, stride in zip(shape, strides, strict=True)
    )
