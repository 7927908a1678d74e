"""`MaskedTensor` as a Dask collection, and `dask.array.ma` arrays as masked tensors."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import finalize
from dask.base import DaskMethodsMixin
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.tokenize import normalize_token

from tensorops.kernels import Array, unwrap
from tensorops.kernels.masked_base import FOREIGN_MASK_CONVERTERS, convert_foreign_masked
from tensorops.masked import MaskedTensor
from tensorops_dask.tasks import convert_chunks

Masked = MaskedTensor[Any]


def _get_outputs(x: Masked) -> list[Array]:
    """Return the values and the compact mask, neither of them a dependency of the other.

    Dask fuses away any layer that is not an output of a collection's graph.
    """
    values, valid = x._flatten(expand=False)[0]
    return [
        convert_chunks("masked", np.asarray, part, part.dtype)
        if part.name in other.dask.layers
        else part
        for part, other in ((values, valid), (valid, values))
    ]


def _get_graph(x: Masked) -> HighLevelGraph | None:
    if not isinstance(x.values, da.Array):  # which tells Dask that this is not a collection
        return None
    return HighLevelGraph.merge(*[part.dask for part in _get_outputs(x)])


def _get_keys(x: Masked) -> list[Any]:
    return [part.__dask_keys__() for part in _get_outputs(x)]


def _get_layers(x: Masked) -> tuple[str, ...]:
    return tuple(part.name for part in _get_outputs(x))


def _tokenize(x: Masked) -> Any:
    return normalize_token((type(x).__name__, x._flatten(expand=False)))


def _postcompute(x: Masked) -> tuple[Callable[..., Masked], tuple[Any, ...]]:
    return partial(_finalize_result, x._names), ()


def _finalize_result(names: Any, results: list[Any]) -> Masked:
    return MaskedTensor._unflatten(names, [np.asarray(finalize(blocks)) for blocks in results])


def _postpersist(x: Masked) -> tuple[Callable[..., Masked], tuple[Any, ...]]:
    return _rebuild_tensor, (_get_outputs(x), x._names)


def _rebuild_tensor(
    graph: Mapping[Any, Any], parts: list[Array], names: Any, **options: Any
) -> Masked:
    arrays = []
    for part in parts:
        rebuild, args = part.__dask_postpersist__()
        arrays.append(
            rebuild(cull(graph, list(flatten(part.__dask_keys__())))[0], *args, **options)
        )
    return MaskedTensor._unflatten(names, arrays)


def _convert_foreign_masked(x: Any) -> Masked | None:
    if not isinstance(x, da.Array) or not isinstance(convert_foreign_masked(x._meta), MaskedTensor):
        return None
    meta = np.empty((0,) * x.ndim, x.dtype)
    values = x.map_blocks(_read_values, meta=meta)
    return MaskedTensor(values, valid=x.map_blocks(_read_valid, meta=meta.astype(bool)))


def _read_values(chunk: Any) -> Any:
    return np.asarray(unwrap(convert_foreign_masked(chunk)), chunk.dtype)


def _read_valid(chunk: Any) -> Any:
    return MaskedTensor(chunk).valid


_PROTOCOL = {
    "__dask_graph__": _get_graph,
    "__dask_keys__": _get_keys,
    "__dask_layers__": _get_layers,
    "__dask_tokenize__": _tokenize,
    "__dask_postcompute__": _postcompute,
    "__dask_postpersist__": _postpersist,
    "__dask_optimize__": vars(da.Array)["__dask_optimize__"],
    "__dask_scheduler__": vars(da.Array)["__dask_scheduler__"],
    "compute": DaskMethodsMixin.compute,
    "persist": DaskMethodsMixin.persist,
}

for _name, _member in _PROTOCOL.items():
    setattr(MaskedTensor, _name, _member)
FOREIGN_MASK_CONVERTERS.append(_convert_foreign_masked)
