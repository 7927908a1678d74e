"""Conversion of labeled samples to a padded batch."""

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.labeled import rows
from tensorops.labeled.block import TensorBlock
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.indices import to_backend_of
from tensorops.labeled.labels import Names, as_names, check_type
from tensorops.masked import MaskedTensor
from tensorops.protocols import T


@disable_tracing
def to_masked(block: TensorBlock[T], by: Names) -> MaskedTensor[T]:
    """Group the samples of a block into a padded batch.

    Args:
        block: The block to convert. Its gradients are ignored.
        by: The sample column or columns whose values define a group.

    Returns:
        A masked tensor of shape (groups, longest group, *components, properties). The groups are
            those of `block.samples.unique(by)`, in that order; samples keep their order within a
            group.

    Raises:
        DTypeError: `block` is not a `TensorBlock`, or `by` is not a name or a list of names.
        ValueError: A name in `by` is repeated or is not a sample name.

    >>> from tensorops.labeled import Labels, TensorBlock, to_masked
    >>> samples = Labels(["system", "atom"], [[0, 0], [1, 0], [1, 1]])
    >>> block = TensorBlock(ops.asarray([[1], [2], [3]]), samples, [], Labels.single())
    >>> to_masked(block, "system").tolist()
    [[[1], [None]], [[2], [3]]]
    """
    op = "to_masked"
    check_type(op, "block", block, TensorBlock)
    _, groups = rows.find_unique(block.samples._get_columns(op, as_names(op, by)))
    lengths = np.bincount(groups)
    valid = np.arange(lengths.max(initial=0)) < lengths[:, None]
    positions = np.zeros(valid.shape, np.int64)
    positions[valid] = np.argsort(groups, kind="stable")
    index = MaskedTensor(
        to_backend_of(block.values, positions), valid=to_backend_of(block.values, valid)
    )
    batch: MaskedTensor[T] = get_ops(index).index_select(block._values, index, axis=0)
    return batch
