"""Comparison of trees of tensors."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from tensorops.testing.snapshots import (
    Difference,
    Snapshot,
    find_snapshot_difference,
    is_tensor,
    snapshot,
)
from tensorops.tree import PyTreeNode, check_holds_no_tensor, split_node


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
) -> None:
    """Assert that two trees agree in structure, shapes, dtypes, masks and values.

    Values agree if `abs(actual - expected) <= atol + rtol * abs(expected)`. NaN equals NaN, and
    masked-out values are ignored.

    Args:
        actual: A tensor of any backend, plain or masked, or a tree of them. Numbers and nested
            lists represent a tensor of any dtype, with `None` for a masked-out element.
        expected: The reference, in the same forms and on any backend.
        rtol: The relative tolerance; None for the default of the dtype.
        atol: The absolute tolerance; None for the default of the dtype.
        check_dtype: Whether dtypes must match. If not, the looser default tolerance applies.

    Raises:
        AssertionError: The trees differ. The message gives the first difference and its path.
        DTypeError: An object contains tensors but is not a tree.

    >>> from tensorops.testing import assert_close
    >>> x = MaskedTensor.from_nan(ops.asarray([1.0, np.nan]))
    >>> assert_close({"y": x * 2}, {"y": [2.0, None]})
    >>> assert_close({"y": x * 2}, {"y": [None, None]})
    Traceback (most recent call last):
    AssertionError: ['y'] mask: valid against masked-out at [0], and 1 of 2 elements differ
    """
    __tracebackhide__ = True
    found = find_tree_difference(actual, expected, rtol, atol, check_dtype)
    if found:
        raise AssertionError(found)


def find_tree_difference(
    actual: Any, expected: Any, rtol: float | None, atol: float | None, check_dtype: bool = True
) -> str | None:
    """Describe the first difference between two trees of tensors or snapshots, with its path."""

    def compare_nodes(a: Any, b: Any, path: str) -> str | None:
        a, b = (snapshot(x) if is_tensor(x) else x for x in (a, b))
        if isinstance(a, Snapshot) or isinstance(b, Snapshot) or _are_unequal_numbers(a, b):
            compare_dtypes = check_dtype and isinstance(a, Snapshot) and isinstance(b, Snapshot)
            left, right = _convert_literal(a, b), _convert_literal(b, a)
            if left and right:
                found = find_snapshot_difference(left, right, rtol, atol, compare_dtypes)
            else:
                found = _describe_mismatch(a, b)
        elif (children := _get_children(a)) is None or (others := _get_children(b)) is None:
            are_leaves = children is None and _get_children(b) is None
            for leaf in (a, b) if are_leaves else ():
                check_holds_no_tensor("assert_close", leaf, is_tensor)
            found = None if are_leaves and a == b else _describe_mismatch(a, b)
        elif children.keys() != others.keys() or _get_node_kind(a) is not _get_node_kind(b):
            found = _describe_mismatch(a, b)
        else:
            child_differences = (
                compare_nodes(child, others[key], f"{path}[{key!r}]")
                for key, child in children.items()
            )
            return next(filter(None, child_differences), None)
        return f"{path} {found}".lstrip() if found else None

    return compare_nodes(actual, expected, "")


def _are_unequal_numbers(a: Any, b: Any) -> bool:
    return isinstance(a, Number) and isinstance(b, Number) and a != b


def _get_node_kind(node: Any) -> type:
    """Return the class that two nodes must share. Mappings count as dict, tuples as list."""
    if isinstance(node, Mapping):
        return dict
    return list if isinstance(node, (list, tuple)) else type(node)


def _get_children(node: Any) -> Mapping[Any, Any] | None:
    """Return the children of an inner node by their keys, with any static data among them."""
    parts = split_node(node)
    if parts is None or isinstance(node, Mapping):
        return node if isinstance(node, Mapping) else None
    _, context, keys, children = parts
    by_key = dict(zip(keys or range(len(children)), children, strict=True))
    if keys is not None or isinstance(node, (list, tuple)):
        return by_key
    return {"labels" if isinstance(node, PyTreeNode) else "static data": context, **by_key}


def _describe_mismatch(a: Any, b: Any) -> Difference:
    def describe(x: Any) -> str:
        if isinstance(x, Mapping):
            return f"a dict with keys {list(x)}"
        return f"a {type(x).__name__} of {len(x)}" if isinstance(x, (list, tuple)) else repr(x)

    return Difference("structure", f"{describe(a)} against {describe(b)}")


def _convert_literal(x: Any, other: Any) -> Snapshot | None:
    """Return numbers in nested lists as a snapshot to compare with `other`; None if they aren't."""
    if isinstance(x, Snapshot):
        return x
    elements = np.array(x, dtype=object)
    if not all(item is None or isinstance(item, (Number, np.bool_)) for item in elements.flat):
        return None
    valid = np.array([item is not None for item in elements.flat], bool).reshape(elements.shape)
    # Python ints stay objects, so that none is rounded; the other operand sets the tolerance.
    values = np.where(valid, elements, 0)
    if not all(isinstance(item, int) for item in values.flat):
        values = np.array(values.tolist())
    is_inexact = values.dtype.kind in "fc" and not isinstance(other, Snapshot)
    return Snapshot("float64" if is_inexact else "Python", values, valid)
