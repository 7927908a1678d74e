"""Dask's arithmetic and models, and its unsupported ops."""

from collections.abc import Callable
from functools import partial
from types import MappingProxyType

import numpy as np

from tensorops.errors import UnsupportedError
from tensorops.kernels import Array, Primitives
from tensorops.kernels.basics import transpose
from tensorops.kernels.decompositions import FUSIBLE_KERNELS
from tensorops.kernels.standard import ELEMENTWISE_KERNELS
from tensorops.ops.elementwise import ELEMENTWISE_SPECS
from tensorops.ops.windows import Window
from tensorops_dask import interop  # noqa: F401  It makes MaskedTensor a Dask collection.
from tensorops_dask.format_1 import register_task_names
from tensorops_dask.indexing import DaskIndexing
from tensorops_dask.layout import DaskLayout
from tensorops_dask.ordering import DaskOrdering
from tensorops_dask.random import DaskRandom
from tensorops_dask.reductions import DaskReductions
from tensorops_dask.tasks import (
    convert_chunks,
    fold_chunks,
    get_numpy_kernels,
    make_chunkwise_kernel,
    map_kernel,
)

_MAX_SLICE_COUNT = 1024
"""The maximum number of copies of a function's graph that `vmap` or `scan` builds."""

_CONVOLUTION_REASON = "its graph would hold a shifted copy of every chunk for each tap"

_UNSUPPORTED_REASONS = {
    "conv conv_transpose": _CONVOLUTION_REASON,
    "nonzero unique_all unique_counts unique_inverse unique_values": (
        "the result's shape depends on the values"
    ),
    "repeat": "with a count per slice, the result's shape depends on the values",
    "argsort median quantile sort top_k": "when the values along the axis exceed one chunk",
    "scan vmap": f"over more than {_MAX_SLICE_COUNT} slices",
    "while_loop": "the predicate is not known until it is computed",
}


def _make_convolution_error(op: str) -> UnsupportedError:
    return UnsupportedError(
        f"{op}: not supported on Dask, since {_CONVOLUTION_REASON}; "
        "call it on NumPy chunks with dask.array.map_overlap"
    )


class DaskKernels(DaskLayout, DaskReductions, DaskIndexing, DaskOrdering, DaskRandom):
    """The kernels of the Dask backend."""

    unsupported_ops = MappingProxyType(
        {op: reason for ops, reason in _UNSUPPORTED_REASONS.items() for op in ops.split()}
    )

    def matmul(self, a: Array, b: Array) -> Array:
        left, right = ["row", "inner"][-a.ndim :], ["inner", "column"][: b.ndim]
        batch = range(max(a.ndim, b.ndim, 2) - 2)
        terms = [
            (x, [*batch[len(batch) - x.ndim + len(matrix_labels) :], *matrix_labels])
            for x, matrix_labels in ((a, left), (b, right))
        ]
        labels = [*batch, *left[:-1], *right[1:]]
        total = fold_chunks("matmul", _multiply_chunks, np.add, terms, labels, ["inner"])
        return convert_chunks("matmul", partial(np.asarray, dtype=a.dtype), total, a.dtype)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        product = self.matmul(x, transpose(self, weight))
        return product if bias is None else self.add(product, bias)

    def conv(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        raise _make_convolution_error("conv")

    def conv_transpose(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        raise _make_convolution_error("conv_transpose")

    # Where a chunk spans the axis, one task does what otherwise takes several passes.

    def softmax(self, x: Array, axis: int) -> Array:
        if x.numblocks[axis] == 1:
            return map_kernel("softmax", x, axis)
        return NotImplemented

    def softmax_where(self, op: str, x: Array, valid: Array, axis: int) -> Array:
        if x.numblocks[axis] == valid.numblocks[axis] == 1:
            return map_kernel("softmax_where", op, x, valid, axis)
        return NotImplemented

    def vmap(
        self, function: Callable[[list[Array]], list[Array]], inputs: list[Array]
    ) -> list[Array]:
        if inputs[0].shape[0] > _MAX_SLICE_COUNT:
            raise UnsupportedError(
                f"vmap: Dask would build a graph for each of {inputs[0].shape[0]} slices, and "
                f"the limit is {_MAX_SLICE_COUNT}; call the function on the whole batch instead"
            )
        return NotImplemented

    def unstack_rows(self, x: Array) -> list[Array]:
        if x.shape[0] > _MAX_SLICE_COUNT:
            raise UnsupportedError(
                f"scan: Dask would build a graph for each of {x.shape[0]} slices, and "
                f"the limit is {_MAX_SLICE_COUNT}; compute xs first"
            )
        return NotImplemented


# NumPy's kernels meet the contract, and Dask's own functions would warn about masked-out elements.
_OP_KERNELS = [op for op in ELEMENTWISE_SPECS if op in FUSIBLE_KERNELS or hasattr(Primitives, op)]
for _name in {
    *ELEMENTWISE_KERNELS,
    *_OP_KERNELS,
    "compute_root",
    "fill",
    "squared_magnitude",
    "where",
}:
    if _name not in vars(DaskKernels):
        setattr(DaskKernels, _name, make_chunkwise_kernel(_name))


def _multiply_chunks(a: Array, b: Array) -> Array:
    return get_numpy_kernels().matmul(
        get_numpy_kernels().upcast_half(a), get_numpy_kernels().upcast_half(b)
    )


register_task_names()
