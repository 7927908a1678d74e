"""Host copies of tensors, and the first way in which two of them differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.errors import BackendError
from tensorops.masked import MaskedTensor
from tensorops.tree import Leaf, check_holds_no_tensor

HostArray = np.ndarray[Any, Any]

TOLERANCES = {
    "bfloat16": (2e-2, 1e-2),
    "float16": (2e-3, 1e-3),
    "float32": (1e-5, 1e-5),
    "complex64": (1e-5, 1e-5),
    "float64": (1e-9, 1e-9),
    "complex128": (1e-9, 1e-9),
}
"""The default (relative, absolute) tolerances, loosest first. Other dtypes compare exactly."""


@dataclass(frozen=True)
class Snapshot(Leaf):
    """A tensor's contents at one moment. Masked-out elements hold 0."""

    dtype: str
    values: HostArray
    valid: HostArray | None = None
    narrow: bool = False
    """Whether the backend has 32-bit integers where others have 64-bit ones."""

    @property
    def full_mask(self) -> HostArray:
        """The validity mask at full shape, all true for a plain tensor."""
        return np.ones(self.values.shape, bool) if self.valid is None else self.valid

    def is_identical(self, other: "Snapshot") -> bool:
        """Return whether both have the same shape, mask and bits."""
        return (
            np.array_equal(self.full_mask, other.full_mask)
            and self.values.tobytes() == other.values.tobytes()
        )

    def __repr__(self) -> str:
        if self.values.size > 60:
            return f"{self.dtype} of shape {self.values.shape}"
        elements = np.ma.array(self.values, mask=~self.full_mask).tolist()
        return f"{self.dtype} {elements}".replace("None", "--")


def is_tensor(x: Any) -> bool:
    """Return whether `x` is a plain or masked tensor of some backend."""
    if isinstance(x, (MaskedTensor, np.ndarray)):
        return True
    try:
        is_array = hasattr(x, "dtype") and hasattr(x, "shape") and not isinstance(x, type)
        return is_array and not tree.split_node(x) and get_ops(x) is not None
    except BackendError:
        return False


def snapshot(x: Any) -> Snapshot:
    """Copy a tensor to the host, which computes a lazy one."""
    if isinstance(x, np.ma.MaskedArray):
        x = MaskedTensor.from_numpy_ma(x)
    ops = get_ops(x)
    dtype, masked = ops.dtype_name(x), isinstance(x, MaskedTensor)
    values = x.values if masked else x
    if dtype == "bfloat16":  # which NumPy may lack
        values = ops.astype(values, "float32")
    host = np.array(ops.to_numpy(values))
    valid = np.array(ops.to_numpy(x.valid)) if masked else None
    if valid is not None:
        host[~valid] = 0
    return Snapshot(dtype, host, valid, ops.dtype_name(ops.index_dtype) == "int32")


def walk_tree(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each inner node and leaf of a tree with its path, such as `.layers[0]`."""
    yield path, value
    if parts := tree.split_node(value):
        keys = parts[2] or getattr(value, "_fields", None) or _name_children(value, parts[3])
        for index, child in enumerate(parts[3]):
            key = keys[index] if keys else index
            is_attribute = keys and not isinstance(value, Mapping)
            yield from walk_tree(child, path + (f".{key}" if is_attribute else f"[{key!r}]"))


def _name_children(node: Any, children: Sequence[Any]) -> list[str] | None:
    """Return the attributes that hold the children of a custom node, or None if one has none."""
    attributes, names = dict(getattr(node, "__dict__", {})), []
    for child in children:
        name = next((name for name, value in attributes.items() if value is child), None)
        if name is None:
            return None
        del attributes[name]
        names.append(name)
    return names


def find_tensors(value: Any, path: str = "") -> dict[str, Any]:
    """Return the tensors and snapshots in a tree by path, in the order of its leaves."""
    return {key: x for key, x in walk_tree(value, path) if isinstance(x, Snapshot) or is_tensor(x)}


def is_floating(x: Any) -> bool:
    """Return whether `x` is a real floating tensor."""
    return is_tensor(x) and get_ops(x).isdtype(x.dtype, "real floating")


def try_snapshot(x: Any) -> Snapshot | None:
    """Return a snapshot, or None for a tensor without values, such as a tracer or a donated one."""
    try:
        return snapshot(x)
    except Exception:  # each framework raises its own class
        return None


def map_tensors(function: Callable[[Any], Any], value: Any, caller: str) -> Any:
    """Return `value` with `function` applied to each tensor. Any other leaf must contain none."""

    def convert_leaf(leaf: Any) -> Any:
        if is_tensor(leaf):
            return function(leaf)
        check_holds_no_tensor(caller, leaf, is_tensor)
        return leaf

    return tree.map(convert_leaf, value)


def snapshot_tree(value: Any, caller: str) -> Any:
    """Return `value` with a snapshot in place of each tensor."""
    return map_tensors(snapshot, value, caller)


@dataclass(frozen=True)
class Difference:
    """What differs ("shape", "dtype", "mask", "values" or "structure"), and how."""

    aspect: str
    detail: str

    def __str__(self) -> str:
        return f"{self.aspect}: {self.detail}"


Compare = Callable[[Snapshot, Snapshot], Difference | None]


def find_snapshot_difference(
    actual: Snapshot,
    expected: Snapshot,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
) -> Difference | None:
    """Return how two snapshots differ, or None. NaN equals NaN, and a plain tensor is all valid."""
    a, b = actual.values, expected.values
    if a.shape != b.shape:
        return Difference("shape", f"{a.shape} against {b.shape}")
    if check_dtype and not (_matches_dtype(actual, expected) or _matches_dtype(expected, actual)):
        return Difference("dtype", f"{actual.dtype} against {expected.dtype}")
    if actual.valid is not None or expected.valid is not None:
        mismatch = actual.full_mask != expected.full_mask
        if mismatch.any():
            sides = (np.where(x.full_mask, "valid", "masked-out") for x in (actual, expected))
            return Difference("mask", _describe_first_mismatch(mismatch, *sides))
    defaults = [pair for name, pair in TOLERANCES.items() if name in (actual.dtype, expected.dtype)]
    default_rtol, default_atol = defaults[0] if defaults else (0, 0)
    rtol, atol = default_rtol if rtol is None else rtol, default_atol if atol is None else atol
    mismatch = np.asarray(a != b)
    if mismatch.any() and (defaults or rtol or atol):
        dtype = complex if "c" in (a.dtype.kind, b.dtype.kind) else float
        with np.errstate(all="ignore"):
            mismatch = ~np.isclose(a.astype(dtype), b.astype(dtype), rtol, atol, equal_nan=True)
    if not mismatch.any():
        return None
    limits = f" (rtol={rtol:.2g}, atol={atol:.2g})" if rtol or atol else ""
    return Difference("values", _describe_first_mismatch(mismatch, a, b) + limits)


def _matches_dtype(x: Snapshot, other: Snapshot) -> bool:
    narrowed = x.narrow and x.dtype.endswith("int32") and other.dtype == x.dtype[:-2] + "64"
    return x.dtype == other.dtype or narrowed


def _describe_first_mismatch(mismatch: HostArray, a: HostArray, b: HostArray) -> str:
    index = tuple(map(int, np.unravel_index(np.argmax(mismatch), mismatch.shape)))
    location = f" at {list(index)}, and {mismatch.sum()} of {mismatch.size} elements differ"
    return f"{a[index]!s} against {b[index]!s}{location if index else ''}"
