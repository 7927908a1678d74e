"""A tree of tensors as one flat tensor, and back."""

from typing import Any

from tensorops import shapes, tree
from tensorops.arguments import attribute_errors_to, get_ops_and_device
from tensorops.errors import DTypeError, ShapeError
from tensorops.protocols import Tensor
from tensorops.strided.layout import Layout


def pack(tensors: Any, /) -> tuple[Any, Any]:
    """Copy the tensors of a tree into one vector, differentiably.

    Args:
        tensors: A tree of tensors of one dtype. Python numbers take that dtype; None is skipped.

    Returns:
        The vector, and a tree of the same structure with the `Layout` of each tensor.

    Raises:
        DTypeError: The tensors have different dtypes.
        ShapeError: The tree contains no tensor.
        BackendError: The tensors are on different backends or devices.

    >>> from tensorops.strided import pack
    >>> flat, layouts = pack({"weight": ops.ones((2, 2)), "bias": ops.zeros(2)})
    >>> flat.tolist(), layouts["bias"]
    ([1.0, 1.0, 1.0, 1.0, 0.0, 0.0], Layout(shape=(2,), offset=4))
    """
    leaves = [leaf for leaf in tree.leaves(tensors) if leaf is not None]
    with attribute_errors_to("pack"):
        ops, _ = get_ops_and_device(*leaves)
        dtypes = {ops.dtype_name(leaf.dtype) for leaf in leaves if hasattr(leaf, "dtype")}
        flat = ops.concat(leaves, axis=None)
    dtypes.add(ops.dtype_name(flat))
    if len(dtypes) > 1:
        raise DTypeError(
            f"pack: tensors must share one dtype, got {' and '.join(sorted(dtypes))}; "
            "cast them with astype, or pack each dtype separately"
        )
    layouts, offset = [], 0
    for leaf in leaves:
        layouts.append(Layout(getattr(leaf, "shape", ()), offset))
        offset += layouts[-1].size
    return flat, _unflatten(tensors, layouts)


def unpack(flat: Tensor, layouts: Any, /) -> Any:
    """Split a vector into a tree of tensors, differentiably: the inverse of `pack`.

    Args:
        flat: A vector of the size that `pack` returned.
        layouts: The tree of layouts that `pack` returned.

    Returns:
        A tree with the structure of `layouts`, whose tensors may be views of `flat`.

    Raises:
        DTypeError: A leaf of `layouts` is neither a `Layout` nor None.
        ShapeError: The layouts overlap or leave a gap, or `flat` has another shape.

    >>> from tensorops.strided import pack, unpack
    >>> flat, layouts = pack([ops.ones((1, 2)), ops.zeros(())])
    >>> [part.tolist() for part in unpack(flat + 1, layouts)]
    [[[2.0, 2.0]], 1.0]
    """
    leaves = [leaf for leaf in tree.leaves(layouts) if leaf is not None]
    if not all([isinstance(leaf, Layout) for leaf in leaves]):
        raise DTypeError("unpack: layouts must be a tree of Layouts, as returned by pack")
    with attribute_errors_to("unpack"):
        ops, _ = get_ops_and_device(flat)
        flat = ops.asarray(flat)
    # A framework may have reordered the keys of a dict.
    order = sorted(range(len(leaves)), key=lambda index: (leaves[index].offset, leaves[index].size))
    end = 0
    for index in order:
        if leaves[index].offset != end:
            raise ShapeError(f"unpack: the layouts overlap or leave a gap at position {end}")
        end = leaves[index].end
    if tuple(flat.shape) != (end,):
        raise ShapeError(
            f"unpack: the layouts need shape ({end},), not {shapes.format_shapes(flat.shape)}"
        )
    # The gradient of one split is one concat, while that of each slice would be as long as `flat`.
    pieces = dict(zip(order, ops.split(flat, [leaves[index].size for index in order]), strict=True))
    tensors = [ops.reshape(pieces[index], layout.shape) for index, layout in enumerate(leaves)]
    return _unflatten(layouts, tensors)


def _unflatten(structure: Any, leaves: list[Any]) -> Any:
    remaining = iter(leaves)
    return tree.map(lambda leaf: None if leaf is None else next(remaining), structure)
