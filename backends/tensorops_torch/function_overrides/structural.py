"""PyTorch's functions that move or select elements."""

import math
from typing import Any

from tensorops.masked import MaskedTensor
from tensorops.shapes import as_axes, as_axis
from tensorops_array_api.function_overrides.base import Arguments, FunctionOverride, NativeCall
from tensorops_array_api.function_overrides.rules import select_where, squeeze_axes
from tensorops_array_api.function_overrides.strategies import Indexing, Structural


class _TorchIndexing(Indexing):
    """Only PyTorch itself rejects a negative index, so other backends are unsupported."""

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        return super().compute_result(call, arguments) if call.is_native_backend else None


def _squeeze(ops: Any, input: Any, dim: Any = None) -> Any:
    return squeeze_axes(ops, input, as_axes("squeeze", dim if input.ndim else None, input.ndim))


def flatten_dims(ops: Any, input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Any:
    """Merge the axes from `start_dim` to `end_dim`; return None if they are in reverse order."""
    shape = tuple(input.shape) or (1,)
    first, last = [as_axis("flatten", dim, len(shape)) for dim in (start_dim, end_dim)]
    if first > last:
        return None
    merged_size = math.prod(shape[first : last + 1])
    return ops.reshape(input, (*shape[:first], merged_size, *shape[last + 1 :]))


def _split(ops: Any, tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> Any:
    sizes, length = split_size_or_sections, tensor.shape[as_axis("split", dim, tensor.ndim)]
    if isinstance(sizes, int) and sizes > 0:
        sizes = [min(sizes, length - start) for start in range(0, max(length, 1), sizes)]
    return ops.split(tensor, sizes, axis=dim)


def _gather(ops: Any, input: Any, dim: Any, index: Any, *, sparse_grad: Any = False) -> Any:
    # Where the index is smaller, PyTorch reads a leading block of the input and does not broadcast.
    axis = as_axis("gather", dim, input.ndim)
    key = [slice(None if i == axis else size) for i, size in enumerate(index.shape)]
    return ops.gather(ops.slice(input, tuple(key)), index, axis=axis)


def _embedding(ops: Any, input: Any, weight: Any) -> Any:
    # Only the mask of the result is used, and one column of a plain weight determines it.
    table = weight if isinstance(weight, MaskedTensor) else weight[:, :1]
    return ops.index_select(table, input, axis=0)


def make_where_override(parameters: str) -> FunctionOverride:
    """Return the function override of `where` for one order of its `parameters`."""
    return Structural(
        select_where,
        parameters=parameters,
        operands="input other",
        indices="condition",
        promotes=True,
    )


OVERRIDE_BY_NAMES: dict[str, FunctionOverride] = {
    "where": make_where_override("condition input other"),
    "cat concat concatenate": Structural(
        lambda ops, tensors, dim=0: ops.concat(tensors, axis=dim), promotes=True
    ),
    "stack": Structural(lambda ops, tensors, dim=0: ops.stack(tensors, axis=dim), promotes=True),
    "diff": Structural(
        lambda ops, input, n=1, dim=-1, prepend=None, append=None: (
            ops.diff(input, n=n, axis=dim, prepend=prepend, append=append) if n else input
        ),
        operands="input prepend append",
        promotes=True,
    ),
    "squeeze": Structural(_squeeze),
    "flatten": Structural(flatten_dims),
    "split": Structural(_split),
    "unbind": Structural(lambda ops, input, dim=0: ops.unstack(input, axis=dim)),
    "reshape": Structural(lambda ops, input, shape: ops.reshape(input, shape)),
    "permute": Structural(lambda ops, input, dims: ops.permute_dims(input, dims)),
    "transpose": Structural(lambda ops, input, dim0, dim1: ops.swapaxes(input, dim0, dim1)),
    "unsqueeze": Structural(lambda ops, input, dim: ops.expand_dims(input, dim)),
    "flip": Structural(lambda ops, input, dims: ops.flip(input, axis=dims)),
    "swapaxes": Structural(parameters="input axis0 axis1"),
    "movedim moveaxis": Structural(parameters="input source destination"),
    "broadcast_to": Structural(parameters="input size"),
    "chunk": Structural(parameters="input chunks dim"),
    "narrow": Structural(parameters="input dim start length"),
    "unflatten": Structural(parameters="input dim sizes"),
    "roll": Structural(parameters="input shifts dims"),
    "tile": Structural(parameters="input dims"),
    "gather": _TorchIndexing(_gather, indices="index"),
    "index_select": _TorchIndexing(
        lambda ops, input, dim, index: ops.index_select(input, ops.reshape(index, -1), axis=dim),
        indices="index",
    ),
    "embedding": _TorchIndexing(
        _embedding,
        parameters="input weight padding_idx max_norm norm_type scale_grad_by_freq sparse",
        operands="weight",
        indices="input",
        unsupported={"max_norm": None, "scale_grad_by_freq": False},
    ),
}
