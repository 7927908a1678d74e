"""The workloads of the ops that reduce, scan or sort an axis, and of the set ops."""

from collections.abc import Mapping
from math import ceil, inf
from typing import Any

import bottleneck

from benchmarks.sweep.frameworks import make_key
from benchmarks.sweep.workload import Function, Masked, Peer, Workload

_IDENTITIES = {
    **dict.fromkeys(["sum", "cumsum", "vector_norm"], 0.0),
    **dict.fromkeys(["prod", "cumprod"], 1.0),
    **dict.fromkeys(["max", "argmax", "logsumexp", "softmax", "log_softmax"], -inf),
    **dict.fromkeys(["min", "argmin", "sort"], inf),
}


def fill(xp: Any, x: Any, valid: Any, axis: int, value: float) -> Any:
    """Fill `x` with `value`, unless each slice along `axis` is all valid or all masked out."""
    return x if valid.shape[axis] == 1 else xp.where(valid, x, value)


def compute_moments(xp: Any, x: Any, valid: Any, axis: Any, repeats: int = 1) -> tuple[Any, Any]:
    """Return `x` centered, and its variance with `axis` kept.

    Each element of `valid` applies to `repeats` elements of a reduced slice of `x`.
    """
    count = valid.sum(axis, keepdims=True, dtype=x.dtype).clip(1)
    if repeats > 1:
        count = count * repeats
    mean = xp.where(valid, x, 0.0).sum(axis, keepdims=True) / count
    centered = xp.where(valid, x - mean, 0.0)
    return centered, (centered * centered).sum(axis, keepdims=True) / count


def _compute_mean(xp: Any, x: Any, valid: Any, axis: int) -> Any:
    if valid.shape[axis] == 1:
        return xp.mean(x, axis)
    return xp.where(valid, x, 0.0).sum(axis) / valid.sum(axis, dtype=x.dtype)


def _compute_variance(xp: Any, x: Any, valid: Any, axis: int) -> Any:
    if valid.shape[axis] == 1:
        return xp.var(x, axis)
    return compute_moments(xp, x, valid, axis)[1].squeeze(axis)


def _compute_std(xp: Any, x: Any, valid: Any, axis: int) -> Any:
    # The offset keeps the gradient finite in a slice with one valid element.
    return xp.sqrt(_compute_variance(xp, x, valid, axis) + 1e-30)


def _count_valid(xp: Any, valid: Any, axis: int, shape: tuple[int, ...]) -> Any:
    count = valid.squeeze(axis) * shape[axis] if valid.shape[axis] == 1 else valid.sum(axis)
    return xp.broadcast_to(count, shape[:axis] + shape[axis + 1 :])


def _compute_difference(xp: Any, x: Any, valid: Any, axis: int) -> Masked:
    if valid.shape[axis] > 1:
        valid = valid[make_key(axis, slice(1, None))] & valid[make_key(axis, slice(-1))]
    return Masked(xp.diff(x, 1, axis), valid)


def _declare_along_axis(native: Function, **options: Any) -> Workload:
    return Workload(lambda op, x, axis: op(x, axis=axis), native, **options)


def _make_peers(name: str) -> Mapping[str, Peer]:
    """Return bottleneck on NaNs and `where=`, for the reductions that have them."""
    peers = {}
    if function := getattr(bottleneck, f"nan{name}", None):
        peers["bottleneck"] = Peer(lambda xp, with_nan, axis: function(with_nan, axis), ("numpy",))
    initial = {"initial": _IDENTITIES[name]} if name in ("min", "max") else {}
    accepts_where = name in ("sum", "prod", "min", "max", "mean", "var", "std", "all", "any")
    if accepts_where or name in ("logsumexp", "softmax", "log_softmax"):
        peers["where="] = Peer(
            lambda xp, x, valid, axis: getattr(xp, name)(x, axis, where=valid, **initial),
            ("numpy", "jax") if accepts_where else ("jax",),
        )
    return peers


def _declare_filled(name: str, **options: Any) -> Workload:
    identity = _IDENTITIES[name]
    return _declare_along_axis(
        lambda xp, x, valid, axis: getattr(xp, name)(fill(xp, x, valid, axis, identity), axis),
        peers=_make_peers(name),
        **options,
    )


def _declare_with_indices(name: str) -> Workload:
    identity, index_name = _IDENTITIES[name], f"arg{name}"

    def reduce(xp: Any, x: Any, valid: Any, axis: int) -> Any:
        filled = fill(xp, x, valid, axis, identity)
        index = getattr(xp, index_name)(filled, axis, keepdims=True)
        return xp.take_along_axis(filled, index, axis).squeeze(axis), index.squeeze(axis)

    fused = Peer(
        lambda xp, x, valid, axis: getattr(fill(xp, x, valid, axis, identity), name)(axis),
        ("torch",),
    )
    return _declare_along_axis(reduce, peers={f"Tensor.{name}": fused})


def _declare_quantile(call: Function, q: float, peers: Mapping[str, Peer]) -> Workload:
    def interpolate(xp: Any, x: Any, valid: Any, axis: int) -> Any:
        ordered = xp.sort(fill(xp, x, valid, axis, inf), axis)
        if valid.shape[axis] == 1:
            position = (x.shape[axis] - 1) * q
            lower, upper = (ordered[make_key(axis, i)] for i in (int(position), ceil(position)))
            return lower + (upper - lower) * (position % 1)
        position = (valid.sum(axis, keepdims=True, dtype=x.dtype) - 1).clip(0) * q
        position = xp.broadcast_to(position, ordered[make_key(axis, slice(1))].shape)
        lower = xp.take_along_axis(ordered, xp.astype(position, int), axis)
        upper = xp.take_along_axis(ordered, xp.astype(xp.ceil(position), int), axis)
        return (lower + (upper - lower) * (position % 1)).squeeze(axis)

    on_nan = Peer(lambda xp, with_nan, axis: xp.nanquantile(with_nan, q, axis), ("torch", "jax"))
    return Workload(call, interpolate, {"nanquantile": on_nan, **peers})


def _find_unique_inverse(xp: Any, x: Any, full_valid: Any) -> Any:
    values, inverse = xp.unique(x[full_valid], return_inverse=True)
    return values, xp.assign(xp.zeros_like(x, dtype=inverse.dtype), full_valid, inverse)


def _find_unique_all(xp: Any, x: Any, full_valid: Any) -> Any:
    flat_index = xp.nonzero(full_valid.ravel())[0]
    selected = x.ravel()[flat_index]
    values, inverse, counts = xp.unique(selected, return_inverse=True, return_counts=True)
    first = xp.argsort(selected, stable=True)[xp.cumsum(counts, 0) - counts]
    inverse = xp.assign(xp.zeros_like(x, dtype=inverse.dtype), full_valid, inverse)
    return values, flat_index[first], inverse, counts


def _declare_set_op(native: Function) -> Workload:
    return Workload(lambda op, x: op(x), native, distribution="integer", axis=0, compilable=False)


WORKLOADS = {
    **{
        name: _declare_filled(name)
        for name in "sum max min logsumexp vector_norm softmax log_softmax sort".split()
    },
    "argmax": _declare_filled("argmax", differentiable=False),
    "argmin": _declare_filled("argmin", differentiable=False),
    "prod": _declare_filled("prod", distribution="near_one"),
    "cumulative_sum": _declare_filled("cumsum"),
    "cumulative_prod": _declare_filled("cumprod", distribution="near_one"),
    "mean": _declare_along_axis(_compute_mean, peers=_make_peers("mean")),
    "var": _declare_along_axis(_compute_variance, peers=_make_peers("var")),
    "std": _declare_along_axis(_compute_std, peers=_make_peers("std")),
    "all": _declare_along_axis(
        lambda xp, x, valid, axis: (x | ~valid).all(axis),
        peers=_make_peers("all"),
        distribution="bool",
    ),
    "any": _declare_along_axis(
        lambda xp, x, valid, axis: (x & valid).any(axis),
        peers=_make_peers("any"),
        distribution="bool",
    ),
    "count_nonzero": _declare_along_axis(
        lambda xp, x, valid, axis: (x & valid).sum(axis), distribution="bool"
    ),
    "count": _declare_along_axis(_count_valid, differentiable=False),
    "diff": _declare_along_axis(_compute_difference),
    "max_with_indices": _declare_with_indices("max"),
    "min_with_indices": _declare_with_indices("min"),
    "median": _declare_quantile(lambda op, x, axis: op(x, axis=axis), 0.5, _make_peers("median")),
    "quantile": _declare_quantile(lambda op, x, axis: op(x, 0.25, axis=axis), 0.25, {}),
    "argsort": _declare_along_axis(
        lambda xp, x, valid, axis: xp.argsort(xp.where(valid, x, inf), axis=axis, stable=True),
        differentiable=False,
    ),
    "top_k": Workload(
        lambda op, x, k, axis: op(x, k, axis=axis),
        lambda xp, x, valid, k, axis: xp.top_k(fill(xp, x, valid, axis, -inf), k, axis),
    ),
    "searchsorted": Workload(
        lambda op, table, x: op(table, x),
        lambda xp, table, x: xp.searchsorted(table, x),
        axis=0,
        differentiable=False,
    ),
    "isin": Workload(
        lambda op, x, table: op(x, table),
        lambda xp, x, table: xp.isin(x, table),
        distribution="integer",
        axis=0,
    ),
    "nonzero": _declare_set_op(lambda xp, x, valid: xp.nonzero((x != 0) & valid)),
    "unique_values": _declare_set_op(lambda xp, x, full_valid: xp.unique(x[full_valid])),
    "unique_counts": _declare_set_op(
        lambda xp, x, full_valid: xp.unique(x[full_valid], return_counts=True)
    ),
    "unique_inverse": _declare_set_op(_find_unique_inverse),
    "unique_all": _declare_set_op(_find_unique_all),
}
