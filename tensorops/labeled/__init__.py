"""Blocks of values whose axes carry integer labels: metatensor's data model, on any backend."""

from tensorops.labeled.batching import to_masked
from tensorops.labeled.block import TensorBlock
from tensorops.labeled.interop import from_metatensor, to_metatensor
from tensorops.labeled.joining import join, join_blocks
from tensorops.labeled.labels import Labels
from tensorops.labeled.map import TensorMap
from tensorops.labeled.reducing import mean_over_samples, sum_over_samples
from tensorops.labeled.slicing import drop_blocks, slice, slice_block

__all__ = [
    "Labels",
    "TensorBlock",
    "TensorMap",
    "drop_blocks",
    "from_metatensor",
    "join",
    "join_blocks",
    "mean_over_samples",
    "slice",
    "slice_block",
    "sum_over_samples",
    "to_masked",
    "to_metatensor",
]
