"""The structure, shapes and dtypes of a tree, which control flow requires to be invariant."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorops import shapes, tree
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import Array, Kernels, MaskedTensorBase, unwrap
from tensorops.names import Names


class LeafSignature(NamedTuple):
    """The metadata of one plain or masked tensor."""

    shape: shapes.Shape
    dtype: str
    is_masked: bool
    names: Names


class Signature(NamedTuple):
    """The metadata of a tree whose leaves are tensors or None.

    It is a tuple because `torch.compile` discards the attributes that a loop body assigns.
    """

    structure: tree.Structure
    slots: list[LeafSignature | None]
    """One entry per leaf of the tree."""
    leaves: list[LeafSignature]
    """The entries that are not None."""

    def create_template(self) -> Any:
        """Return a tree of this structure, with None for each leaf."""
        return tree.unflatten(self.structure, [None] * len(self.slots))

    def unflatten(self, tensors: Sequence[Array]) -> Any:
        """Return the tree that has one of `tensors` for each of `leaves`."""
        remaining = iter(tensors)
        leaves = [None if slot is None else next(remaining) for slot in self.slots]
        return tree.unflatten(self.structure, leaves)

    def unpack(self, parts: Sequence[Array]) -> list[Array]:
        """Return a tensor for each of `leaves`, from its values and, if it is masked, its mask."""
        remaining, masked_type = iter(parts), MaskedTensorBase._concrete_class
        return [
            masked_type._unflatten(leaf.names, [next(remaining), next(remaining)])
            if leaf.is_masked
            else next(remaining)
            for leaf in self.leaves
        ]

    def format_path(self, root: str, index: int) -> str:
        """Return the path of `leaves[index]`, for an error message."""
        paths = zip(tree.format_leaf_paths(self.create_template(), root), self.slots, strict=True)
        return [path for path, slot in paths if slot is not None][index]

    def match_tensors(self, k: Kernels, value: Any, labels: tree.Labels) -> list[Array]:
        """Return the tensors of `value` in the order of `leaves`. Raise if its metadata differs."""
        leaves = tree.match_leaves(self.create_template(), value, labels)
        for index, (slot, x) in enumerate(zip(self.slots, leaves, strict=True)):
            error: type[Exception] = ShapeError
            if slot is None or x is None:
                if slot is None and x is None:
                    continue
                expected, actual = ("None", "a tensor") if slot is None else ("a tensor", "None")
            elif slot.shape != tuple(x.shape):
                expected = f"shape {shapes.format_shapes(slot.shape)}"
                actual = f"shape {shapes.format_shapes(x.shape)}"
            elif slot.dtype != k.dtype_of(x).name:
                error = DTypeError
                expected, actual = f"dtype {slot.dtype}", f"dtype {k.dtype_of(x).name}"
            else:
                continue
            op, name, other_name = labels
            path = tree.format_leaf_paths(self.create_template(), name)[index]
            raise error(f"{op}: {path} has {expected}, but {other_name} has {actual}")
        return [x for x in leaves if x is not None]


def get_signature(k: Kernels, value: Any) -> Signature:
    """Return the signature of a tree whose leaves are tensors or None."""

    def describe_leaf(x: Array) -> LeafSignature:
        values, is_masked = unwrap(x), isinstance(x, MaskedTensorBase)
        names = x._names if is_masked else None
        return LeafSignature(tuple(values.shape), k.dtype_of(values).name, is_masked, names)

    leaves, structure = tree.flatten(value)
    slots = [None if x is None else describe_leaf(x) for x in leaves]
    return Signature(structure, slots, [slot for slot in slots if slot is not None])


def list_tensors(value: Any) -> list[Array]:
    """Return the leaves of `value` other than None."""
    return [x for x in tree.leaves(value) if x is not None]


def pack(tensors: Sequence[Array], *, expand: bool) -> list[Array]:
    """Invert `Signature.unpack`. With `expand`, each mask has the shape of its values."""
    parts = []
    for x in tensors:
        parts += x._flatten(expand=expand)[0] if isinstance(x, MaskedTensorBase) else [x]
    return parts
