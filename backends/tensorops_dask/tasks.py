"""The two shapes of graph that the kernels build: a map over chunks, and a map with a merge."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.layers import ArraySliceDep
from dask.tokenize import tokenize

from tensorops import registry
from tensorops.errors import MaskError
from tensorops.kernels import Array, Kernels, MaskedTensorBase, run_kernel, unwrap
from tensorops.kernels.masked_base import convert_foreign_masked
from tensorops_dask import chunks
from tensorops_dask.chunks import Labels, Sizes, Term


def get_numpy_kernels() -> Kernels:
    """Return the kernels that a task runs on its chunks."""
    return registry.load("numpy")


def quietly(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call `function` without floating-point warnings: they may come from masked-out elements."""
    with np.errstate(all="ignore"):
        result = function(*[_as_array(arg) for arg in args], **options)
    return _as_array(result)


def _as_array(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, np.generic) else x


def map_chunks(
    name: str,
    function: Callable[..., Any],
    terms: Sequence[Term],
    labels: Labels,
    dtype: Any,
    *,
    output_chunks: Mapping[Any, int | Sizes] | None = None,
    slice_label: Hashable = None,
) -> Array:
    """Return `function` of each combination of the operands' chunks. `labels` lists every label.

    `output_chunks` gives the result's chunks where they differ from the operands'. With
    `slice_label`, the last argument is a 1-tuple of the slice that the chunks cover on that label.
    """
    plan, output_chunks = chunks.unify_chunks(terms), output_chunks or {}
    kept = {label: sizes for label, sizes in plan.items() if label not in output_chunks}
    plan |= chunks.limit_chunks(kept, chunks.get_capacity(*[x for x, _ in terms]))
    pairs = [
        (chunks.rechunk(x, [plan[label] for label in term_labels]), tuple(term_labels))
        for x, term_labels in terms
    ]
    token = tokenize(
        function,
        [(x.name, term_labels) for x, term_labels in pairs],
        labels,
        output_chunks,
        slice_label,
    )
    if slice_label is not None:
        pairs.append((ArraySliceDep((plan[slice_label],)), (slice_label,)))
    get_label_index = list(labels).index  # Dask sorts labels
    result = da.blockwise(
        partial(quietly, function),
        tuple(range(len(labels))),
        *[
            part
            for x, term_labels in pairs
            for part in (x, tuple(map(get_label_index, term_labels)))
        ],
        name=f"{name}-{token}",
        meta=np.empty((0,) * len(labels), dtype),
        align_arrays=False,
        adjust_chunks={
            get_label_index(label): sizes for label, sizes in {**plan, **output_chunks}.items()
        },
    )
    result._checked_name = result.name  # an assignment to the array changes its name
    return result


def fold_chunks(
    name: str,
    summarize: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    terms: Sequence[Term],
    labels: Labels,
    reduced_labels: Labels,
    *,
    slice_label: Hashable = None,
) -> Array:
    """Summarize each combination of chunks, and merge along `reduced_labels`, in a tree.

    The result has `labels`, and holds one summary, which is not a list, instead of each chunk.
    Along a single label, `merge` gets the earlier summary first.
    """
    ones = dict.fromkeys(reduced_labels, 1)
    summaries = map_chunks(
        name,
        summarize,
        terms,
        (*labels, *reduced_labels),
        object,
        output_chunks=ones,
        slice_label=slice_label,
    )
    step = partial(_merge_summaries, merge)
    return da.reduction(
        summaries,
        _return_unchanged,
        step,
        axis=tuple(range(len(labels), summaries.ndim)),
        dtype=object,
        name=name,
        concatenate=False,
        meta=np.empty((0,) * len(labels), object),
    )


def _return_unchanged(summary: Any, **_: Any) -> Any:
    return summary


def _merge_summaries(merge: Callable[[Any, Any], Any], summaries: Any, **_: Any) -> Any:
    return quietly(reduce, merge, flatten([summaries]))


def convert_chunks(name: str, function: Callable[[Any], Any], x: Array, dtype: Any) -> Array:
    """Return `function` of each chunk or summary of `x`, in the same chunks."""
    return map_chunks(name, function, [(x, range(x.ndim))], range(x.ndim), dtype)


def check_chunks(x: Array) -> Array:
    """Return `x`, which raises when it is computed if a chunk has masked-out elements.

    The meta of an array need not show that its chunks are masked arrays.
    """
    if getattr(x, "_checked_name", None) == x.name:
        return x
    return convert_chunks("check", _check_chunk, x, x.dtype)


def _check_chunk(chunk: Any) -> Any:
    converted = convert_foreign_masked(chunk)
    if isinstance(converted, MaskedTensorBase) and not converted._valid.all():
        raise MaskError(
            "a chunk has masked-out elements, but the meta of its Dask array is not masked; "
            "call dask.array.ma.masked_array(x) first"
        )
    return np.asarray(unwrap(converted))


def map_kernel(
    kernel: str,
    *args: Any,
    output_chunks: Mapping[Any, int | Sizes] | None = None,
    dtype: Any = None,
    **options: Any,
) -> Array:
    """Return a NumPy kernel's result, chunk by chunk. The arrays among `args` broadcast."""
    arrays = [x for x in args if isinstance(x, da.Array)]
    constants = {index: x for index, x in enumerate(args) if not isinstance(x, da.Array)}
    function = partial(_call_kernel, kernel, constants, options)
    if dtype is None:
        dtype = quietly(function, *[np.ones((1,) * x.ndim, x.dtype) for x in arrays]).dtype
    ndim = max(x.ndim for x in arrays)
    terms = [(x, range(ndim - x.ndim, ndim)) for x in arrays]
    return map_chunks(kernel, function, terms, range(ndim), dtype, output_chunks=output_chunks)


def _call_kernel(
    kernel: str, constants: Mapping[int, Any], options: Mapping[str, Any], *blocks: Array
) -> Any:
    args = list(blocks)
    for index, value in constants.items():
        args.insert(index, value)
    return run_kernel(get_numpy_kernels(), kernel, *args, **options)


def make_chunkwise_kernel(kernel: str) -> Any:
    """Return a method that runs the elementwise NumPy kernel of this name on each chunk."""
    return staticmethod(partial(map_kernel, kernel))
