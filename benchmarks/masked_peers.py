"""How each other library does a masked reduction, in its own fastest idiom."""

import math
from typing import Any

import array_api_compat.torch
import bottleneck
import jax
import jax.numpy as jnp
import marray
import numpy as np
import torch

from benchmarks.harness import Call

MARRAY_NUMPY = marray.masked_namespace(np)
MARRAY_TORCH = marray.masked_namespace(array_api_compat.torch)


def get_identity(op: str) -> float:
    """Return the identity element of the reduction `op`."""
    return {"min": math.inf, "max": -math.inf}.get(op.removeprefix("arg"), 0.0)


def reduce_manually(xp: Any, op: str, x: Any, valid: Any, axis: int) -> Any:
    """Fill, then reduce: what people write without a masked array."""
    filled = xp.where(valid, x, get_identity(op))
    if op not in ("mean", "var", "std"):
        return getattr(xp, f"a{op}" if op in ("min", "max") else op)(filled, axis)
    count = xp.asarray(valid.sum(axis, keepdims=True), dtype=x.dtype)
    mean = filled.sum(axis, keepdims=True) / count
    if op == "mean":
        return mean.squeeze(axis)
    variance = (xp.where(valid, x - mean, 0.0) ** 2).sum(axis) / count.squeeze(axis)
    return variance if op == "var" else xp.sqrt(variance)


def _reduce_with_where(xp: Any, op: str, x: Any, valid: Any, axis: int) -> Any:
    start = {"initial": get_identity(op)} if op in ("min", "max") else {}
    return getattr(xp, op)(x, axis=axis, where=valid, **start)


def make_numpy_peers(op: str, x: Any, valid: Any, axis: int) -> dict[str, Call]:
    """Return NumPy's peers. Each gets its mask, or its NaNs, precomputed."""
    masked_out, with_nan = ~valid, np.where(valid, x, np.nan)
    peers = {
        "numpy.ma": lambda: getattr(np.ma, op)(np.ma.MaskedArray(x, masked_out), axis=axis),
        "bottleneck": lambda: getattr(bottleneck, f"nan{op}")(with_nan, axis=axis),
    }
    if op == "median":
        return peers
    peers["marray"] = lambda: getattr(MARRAY_NUMPY, op)(
        MARRAY_NUMPY.asarray(x, mask=masked_out), axis=axis
    )
    peers["by hand"] = lambda: reduce_manually(np, op, x, valid, axis)
    if not op.startswith("arg"):
        peers["where="] = lambda: _reduce_with_where(np, op, x, valid, axis)
    return peers


def make_torch_peers(op: str, x: Any, valid: Any, axis: int) -> dict[str, Call]:
    """Return PyTorch's peers."""
    masked_out = ~valid
    if op == "median":  # `nanmedian` and `torch.masked.median` give the lower of two middle values
        with_nan = torch.where(valid, x, math.nan)
        return {"nanquantile": lambda: torch.nanquantile(with_nan, 0.5, axis)}
    function = getattr(torch.masked, f"a{op}" if op in ("min", "max") else op)
    options = {"correction": 0} if op in ("var", "std") else {}
    return {
        "torch.masked": lambda: function(x, axis, mask=valid, **options),
        "marray": lambda: getattr(MARRAY_TORCH, op)(
            MARRAY_TORCH.asarray(x, mask=masked_out), axis=axis
        ),
        "by hand": lambda: reduce_manually(torch, op, x, valid, axis),
    }


def make_jax_peers(op: str, x: Any, valid: Any, axis: int) -> dict[str, Call]:
    """Return JAX's peer, compiled."""
    idiom = reduce_manually if op.startswith("arg") else _reduce_with_where
    compiled = jax.jit(lambda x, valid: idiom(jnp, op, x, valid, axis))
    return {"jitted where=": lambda: compiled(x, valid).block_until_ready()}
