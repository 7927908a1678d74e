"""Ops on 8x8 tensors, where the time is all overhead."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import autoray
import eagerpy
import numpy as np
import torch
from array_api_compat import array_namespace

from benchmarks import masked_peers
from benchmarks.harness import Case, Group
from benchmarks.inputs import RANDOM, random_mask, random_normal
from tensorops import MaskedTensor, get_ops

SHAPE = (8, 8)


def plain_cases(backend: str) -> Iterator[Case]:
    """Yield `get_ops(x).op(...)` against each portability layer with its own lookup."""
    ops, native = get_ops(backend), {"numpy": np, "torch": torch}[backend]
    x, y = ops.asarray(random_normal(SHAPE)), ops.asarray(random_normal(SHAPE))
    index = ops.asarray(RANDOM.integers(0, 8, SHAPE))
    do, wrap, xp = autoray.do, eagerpy.astensor, array_namespace
    gather = (
        np.take_along_axis if backend == "numpy" else lambda x, i, axis: torch.gather(x, axis, i)
    )
    permute = np.transpose if backend == "numpy" else torch.permute
    # Ours, the native call, then array-api-compat, autoray and eagerpy.
    jobs = {
        "add": (
            lambda: get_ops(x).add(x, y),
            lambda: native.add(x, y),
            lambda: xp(x).add(x, y),
            lambda: do("add", x, y),
            lambda: (wrap(x) + wrap(y)).raw,
        ),
        "multiply by a scalar": (
            lambda: get_ops(x).multiply(x, 2.0),
            lambda: native.multiply(x, 2.0),
            lambda: xp(x).multiply(x, 2.0),
            lambda: do("multiply", x, 2.0),
            lambda: (wrap(x) * 2.0).raw,
        ),
        "exp": (
            lambda: get_ops(x).exp(x),
            lambda: native.exp(x),
            lambda: xp(x).exp(x),
            lambda: do("exp", x),
            lambda: wrap(x).exp().raw,
        ),
        "less": (
            lambda: get_ops(x).less(x, y),
            lambda: native.less(x, y),
            lambda: xp(x).less(x, y),
            lambda: do("less", x, y),
            lambda: (wrap(x) < wrap(y)).raw,
        ),
        "sum": (
            lambda: get_ops(x).sum(x, axis=1),
            lambda: native.sum(x, 1),
            lambda: xp(x).sum(x, axis=1),
            lambda: do("sum", x, axis=1),
            lambda: wrap(x).sum(axis=1).raw,
        ),
        "mean": (
            lambda: get_ops(x).mean(x, axis=1),
            lambda: native.mean(x, 1),
            lambda: xp(x).mean(x, axis=1),
            lambda: do("mean", x, axis=1),
            lambda: wrap(x).mean(axis=1).raw,
        ),
        "argmax": (
            lambda: get_ops(x).argmax(x, axis=1),
            lambda: native.argmax(x, 1),
            lambda: xp(x).argmax(x, axis=1),
            lambda: do("argmax", x, axis=1),
            lambda: wrap(x).argmax(axis=1).raw,
        ),
        "matmul": (
            lambda: get_ops(x).matmul(x, y),
            lambda: native.matmul(x, y),
            lambda: xp(x).matmul(x, y),
            lambda: do("matmul", x, y),
            lambda: wrap(x).matmul(wrap(y)).raw,
        ),
        "reshape": (
            lambda: get_ops(x).reshape(x, (4, 16)),
            lambda: native.reshape(x, (4, 16)),
            lambda: xp(x).reshape(x, (4, 16)),
            lambda: do("reshape", x, (4, 16)),
            lambda: wrap(x).reshape((4, 16)).raw,
        ),
        "permute_dims": (
            lambda: get_ops(x).permute_dims(x, (1, 0)),
            lambda: permute(x, (1, 0)),
            lambda: xp(x).permute_dims(x, (1, 0)),
            lambda: do("transpose", x, (1, 0)),
            lambda: wrap(x).transpose((1, 0)).raw,
        ),
        "concat": (
            lambda: get_ops(x).concat([x, y], axis=1),
            lambda: native.concatenate([x, y], 1),
            lambda: xp(x).concat([x, y], axis=1),
            lambda: do("concatenate", [x, y], axis=1),
            lambda: eagerpy.concatenate([wrap(x), wrap(y)], axis=1).raw,
        ),
        "gather": (
            lambda: get_ops(x).gather(x, index, axis=1),
            lambda: gather(x, index, 1),
            lambda: xp(x).take_along_axis(x, index, axis=1),
            lambda: do("take_along_axis", x, index, axis=1),
            lambda: wrap(x).take_along_axis(wrap(index), axis=1).raw,
        ),
        "clamp": (
            lambda: get_ops(x).clamp(x, -1.0, 1.0),
            lambda: native.clip(x, -1.0, 1.0),
            lambda: xp(x).clip(x, -1.0, 1.0),
            lambda: do("clip", x, -1.0, 1.0),
            lambda: wrap(x).clip(-1.0, 1.0).raw,
        ),
    }
    for name, (ours, floor, *layers) in jobs.items():
        peers = dict(zip(("array-api-compat", "autoray", "eagerpy"), layers, strict=True))
        yield Case(name, ours, peers, floor)


def masked_cases(backend: str) -> Iterator[Case]:
    """Yield masked ops, building the masked objects included."""
    ops = get_ops(backend)
    x, y = ops.asarray(random_normal(SHAPE)), ops.asarray(random_normal(SHAPE))
    valid, other = (
        ops.asarray(random_mask("random", SHAPE)),
        ops.asarray(random_mask("random", SHAPE)),
    )
    marray = getattr(masked_peers, f"MARRAY_{backend.upper()}")

    def bind_library(xp: Any, make: Any, keyword: str, *, true_is_masked: bool) -> tuple[Any, ...]:
        """Return a namespace, and the calls that build its two masked operands."""
        pairs = (x, ~valid if true_is_masked else valid), (y, ~other if true_is_masked else other)
        return xp, *[partial(make, values, **{keyword: flags}) for values, flags in pairs]

    libraries = {"marray": bind_library(marray, marray.asarray, "mask", true_is_masked=True)}
    if backend == "numpy":
        libraries["numpy.ma"] = bind_library(np.ma, np.ma.MaskedArray, "mask", true_is_masked=True)
    else:
        libraries["torch.masked"] = bind_library(
            torch, torch.masked.masked_tensor, "mask", true_is_masked=False
        )
    formulas = {
        "a + b": lambda xp, a, b: a() + b(),
        "a * 2": lambda xp, a, b: a() * 2,
        "a / b": lambda xp, a, b: a() / b(),
        "a < b": lambda xp, a, b: a() < b(),
        "exp": lambda xp, a, b: xp.exp(a()),
        "sqrt": lambda xp, a, b: xp.sqrt(abs(a())),
        "reshape": lambda xp, a, b: xp.reshape(a(), (4, 16)),
        "stack": lambda xp, a, b: xp.stack([a(), b()]),
        "slice": lambda xp, a, b: a()[2:6, 1],
    }
    ours = bind_library(ops, MaskedTensor, "valid", true_is_masked=False)
    for name, formula in formulas.items():
        peers = {peer: partial(formula, *calls) for peer, calls in libraries.items()}
        yield Case(name, partial(formula, *ours), peers)
    for op in ("sum", "mean", "var", "std", "min", "max", "argmax"):
        peers = getattr(masked_peers, f"make_{backend}_peers")(op, x, valid, 1)
        yield Case(
            op,
            lambda op=op: getattr(MaskedTensor(x, valid=valid), op)(1),
            {peer: peers[peer] for peer in libraries},
            floor=peers["by hand"],
        )


GROUPS = [
    Group(
        "Added cost of a small plain op, NumPy", 2, partial(plain_cases, "numpy"), above_floor=True
    ),
    Group(
        "Added cost of a small plain op, PyTorch",
        2,
        partial(plain_cases, "torch"),
        above_floor=True,
    ),
    Group("Small masked ops, NumPy", 3, partial(masked_cases, "numpy")),
    Group("Small masked ops, PyTorch", 3, partial(masked_cases, "torch")),
]
