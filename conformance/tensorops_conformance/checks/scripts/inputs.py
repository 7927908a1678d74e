"""Inputs that scripts share. A failure prints the ones that its script calls."""

from math import nan
from typing import Any

import numpy as np

from tensorops import MaskedTensor


def make_vector(ops: Any, device: Any) -> Any:
    """Return a plain vector."""
    return ops.asarray([1.0, 2.0, 3.0], device=device)


def make_masked_vector(ops: Any, device: Any) -> Any:
    """Return a vector whose masked-out element is NaN."""
    return MaskedTensor(ops.asarray([1.0, nan, 3.0], device=device), valid=[1, 0, 1])


def make_tenths(ops: Any, device: Any) -> Any:
    """Return 5,000,000 rows of 0.1."""
    return ops.full((5_000_000, 2), 0.1, device=device)


def mask_odd_rows(ops: Any, device: Any, x: Any) -> Any:
    """Return `x` of shape (5_000_000, 2) with its odd rows masked out by a full mask."""
    valid = np.arange(10**7).reshape(-1, 2) % 4 < 2
    return MaskedTensor(x, valid=ops.asarray(valid, device=device))


def make_loss_and_tree(ops: Any, x: Any, masked: Any) -> Any:
    """Return a scalar function of a tree and a scale, and a tree of `x` and `masked`."""

    def compute_loss(tree: Any, scale: Any) -> Any:
        return ops.sum(ops.multiply(tree["x"][0], tree["m"][0])) * scale

    return compute_loss, {"x": [x], "m": (masked,)}
