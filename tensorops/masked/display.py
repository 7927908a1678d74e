"""The string representation of a masked tensor."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorops.masked.core import MaskedCore

_PREFIX = "MaskedTensor("


def format_tensor(x: MaskedCore[Any]) -> str:
    """Return the values with `--` if masked out, summarized according to NumPy's print options."""
    values, valid = x._values, x._valid
    is_mask = str(getattr(valid, "dtype", None)).endswith("bool")
    if not (is_mask and hasattr(values, "__getitem__")):  # a transform's placeholders, or a tangent
        return f"{_PREFIX}{values!r}, valid={valid!r})"
    ops = x._ops
    k, options = x._kernels, np.get_printoptions()
    is_concrete = k.is_concrete(values) and k.is_concrete(valid)
    is_large = x.size > options["threshold"]
    attributes = [f"dtype={ops.dtype_name(values)}", f"backend={ops.name}"]
    if is_large or not is_concrete or x.size == 0:
        attributes.insert(0, f"shape={x.shape}")
    if x._names is not None:
        attributes.append(f"names={x._names}")
    if not is_concrete:
        return f"{_PREFIX}..., {', '.join(attributes)})"
    edge_count = options["edgeitems"]
    summary: Any = x
    for axis, size in enumerate(x.shape):
        if is_large and size > 2 * edge_count:  # the middle element is printed as the ellipsis
            ends = [
                ops.slice(summary, (*[slice(None)] * axis, part))
                for part in (slice(edge_count + 1), slice(size - edge_count, size))
            ]
            summary = ops.concat(ends, axis=axis)
    cells = _format_elements(
        k.to_numpy(k.upcast_half(summary._values)), k.to_numpy(summary._broadcast_mask())
    )
    body = np.array2string(
        cells,
        separator=", ",
        prefix=_PREFIX,
        formatter={"all": str},
        threshold=0 if is_large else sys.maxsize,
    )
    return f"{_PREFIX}{body}, {', '.join(attributes)})"


def _format_elements(values: NDArray[Any], valid: NDArray[Any]) -> NDArray[Any]:
    """Return each element's text, all of one width. Masked-out values do not affect the format."""
    cells = np.full(values.shape, "--", object)
    if valid.any():
        unlimited = sys.maxsize
        text = np.array2string(values[valid], unlimited, separator="|", threshold=unlimited)
        cells[valid] = text[1:-1].split("|")
    width = max(map(len, cells.flat), default=0)
    return np.array([cell.rjust(width) for cell in cells.flat], object).reshape(values.shape)
