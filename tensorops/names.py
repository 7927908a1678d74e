"""The names of a masked tensor's axes."""

from collections.abc import Sequence
from typing import Any

from tensorops.errors import AxisError, DTypeError, ShapeError

Names = tuple[str | None, ...] | None
"""One name or None per axis; None alone if no axis has a name."""


def canonicalize(names: Sequence[str | None]) -> Names:
    """Return `names` in the form that a tensor stores."""
    return tuple(names) if any([name is not None for name in names]) else None


def validate(op: str, names: Sequence[Any], ndim: int) -> Names:
    """Like `canonicalize`, but raise unless each axis has None or a unique name."""
    if len(names) != ndim:
        raise ShapeError(f"{op}: got {len(names)} names for {ndim} axes")
    given = [name for name in names if name is not None]
    if not all([isinstance(name, str) for name in given]):
        raise DTypeError(f"{op}: each name must be a string or None, got {tuple(names)}")
    if len(set(given)) != len(given):
        raise ShapeError(f"{op}: axis names must be unique, got {tuple(names)}")
    return canonicalize(names)


def merge(op: str, a: Names, b: Names) -> Names:
    """Return the names of two tensors that broadcast together."""
    if a is None or b is None or a == b:
        return b if a is None else a
    ndim = max(len(a), len(b))
    pairs = list(zip(pad(a, ndim), pad(b, ndim), strict=True))
    if any([None not in pair and pair[0] != pair[1] for pair in pairs]):
        raise ShapeError(f"{op}: the axis names {a} and {b} conflict")
    return validate(op, [right if left is None else left for left, right in pairs], ndim)


def pad(names: Names, ndim: int) -> tuple[str | None, ...]:
    """Return one entry per axis, with unnamed axes in front."""
    return (None,) * (ndim - len(names or ())) + (names or ())


def resolve_axes(op: str, names: Names, axis: Any) -> Any:
    """Return an `axis` argument with each name replaced by its position."""
    if isinstance(axis, (list, tuple)):
        return tuple([resolve_axes(op, names, item) for item in axis])
    if not isinstance(axis, str):
        return axis
    if names is None or axis not in names:
        raise AxisError(f"{op}: no axis is named {axis!r}; the names are {names or 'not set'}")
    return names.index(axis)
