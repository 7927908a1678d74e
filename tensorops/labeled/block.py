"""One tensor with labels on every axis, and its gradients."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Generic, Self

from tensorops import shapes, tree
from tensorops.arguments import attribute_errors_to, get_ops_and_device
from tensorops.dispatch import get_ops
from tensorops.errors import BackendError, DTypeError, ShapeError
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.labels import Labels, check_type, format_row
from tensorops.protocols import Data, Device, DTypeLike, T


class TensorBlock(tree.PyTreeNode, Generic[T]):
    """Values of shape (samples, *components, properties), plain or masked, with their labels.

    Args:
        values: A tensor of any backend, which is not copied, or Python data.
        samples: The labels of the first axis.
        components: The labels of each intermediate axis, each with one distinct column name.
        properties: The labels of the last axis.

    Raises:
        DTypeError: An axis is not given as `Labels`, or `components` is not a list or tuple.
        ValueError: A component does not have exactly one name, or two share a name.
        ShapeError: The shape of `values` does not match the lengths of the labels.

    >>> from tensorops.labeled import Labels, TensorBlock
    >>> TensorBlock(ops.ones((2, 3)), Labels("atom", [4, 7]), [], Labels.range("n", 3))
    TensorBlock(shape=(2, 3), samples=['atom'], components=[], properties=['n'], gradients=[])
    """

    __slots__ = ("_components", "_gradients", "_is_held", "_properties", "_samples", "_values")

    def __init__(
        self, values: T | Data, samples: Labels, components: Sequence[Labels], properties: Labels
    ) -> None:
        op = "TensorBlock"
        if not isinstance(components, (list, tuple)):
            raise DTypeError(f"{op}: components must be a list of Labels, which may be empty")
        for labels in (samples, *components, properties):
            check_type(op, "the labels of each axis", labels, Labels)
        names = [labels.names for labels in components]
        if any([len(item) != 1 for item in names]) or len(set(names)) < len(names):
            raise ValueError(f"{op}: each component needs exactly one unique name, got {names}")
        with attribute_errors_to(op):
            tensor = get_ops_and_device(values)[0].asarray(values)
        self._values: Any = tensor
        self._samples, self._components, self._properties = samples, tuple(components), properties
        self._gradients: dict[str, TensorBlock[T]] = {}
        self._is_held = False
        if tuple(tensor.shape) != self.shape:
            raise ShapeError(
                f"{op}: the samples, components and properties need values of shape {self.shape}, "
                f"not {shapes.format_shapes(tensor.shape)}"
            )

    def _replace(
        self,
        values: Any,
        samples: Labels,
        properties: Labels,
        gradients: "dict[str, TensorBlock[Any]]",
    ) -> Self:
        """Return a block with the same components and the given fields, without validation."""
        block = object.__new__(type(self))
        block._values, block._samples, block._properties = values, samples, properties
        block._components, block._gradients, block._is_held = self._components, gradients, False
        freeze_blocks(gradients.values())
        return block

    @property
    def values(self) -> T:
        """The tensor, of shape (samples, *components, properties)."""
        values: T = self._values
        return values

    @property
    def samples(self) -> Labels:
        """The labels of the first axis."""
        return self._samples

    @property
    def components(self) -> tuple[Labels, ...]:
        """The labels of the intermediate axes."""
        return self._components

    @property
    def properties(self) -> Labels:
        """The labels of the last axis."""
        return self._properties

    @property
    def shape(self) -> shapes.Shape:
        """The number of labels on each axis."""
        return (len(self._samples), *map(len, self._components), len(self._properties))

    @disable_tracing
    def add_gradient(self, parameter: str, block: "TensorBlock[T]") -> None:
        """Attach the gradient of the values with respect to `parameter`, in place.

        Add a block's gradients before it becomes part of a map or of another block.

        Args:
            parameter: The name of the variable of differentiation.
            block: The gradient. Its first sample column, "sample", indexes this block's samples. It
                has this block's properties and components, and may have more leading components.

        Raises:
            ValueError: This block is part of a map or block, `parameter` is already present, or the
                "sample" column is missing or out of range.
            ShapeError: The components or properties do not match.
            DTypeError: The dtypes differ, or an argument has the wrong type.
            BackendError: The backends or devices differ.
        """
        op = "add_gradient"
        check_type(op, "parameter", parameter, str)
        check_type(op, "the gradient", block, TensorBlock)
        if self._is_held or block is self:
            raise ValueError(
                f"{op}: this block is part of a map or of a block; add the gradient to its copy()"
            )
        if parameter in self._gradients:
            raise ValueError(f"{op}: the block already has a gradient for {parameter=}")
        check_same_storage(op, self, block)
        extra = len(block._components) - len(self._components)
        if extra < 0 or block._components[extra:] != self._components:
            raise ShapeError(f"{op}: the gradient's components must end with the block's")
        if block._properties != self._properties:
            raise ShapeError(f"{op}: the gradient's properties must be the block's")
        names, rows = block._samples.names, block._samples.values
        if names[:1] != ("sample",):
            raise ValueError(
                f"{op}: the gradient's first sample name must be 'sample', not {names}"
            )
        missing = (rows[:, 0] < 0) | (rows[:, 0] >= len(self._samples))
        if missing.any():
            raise ValueError(
                f"{op}: the gradient row {format_row(names, rows[missing.argmax()])} refers to a "
                f"missing sample; the block has {len(self._samples)}"
            )
        self._gradients[parameter], block._is_held = block, True

    def gradient(self, parameter: str) -> "TensorBlock[T]":
        """Return the gradient block with respect to `parameter`.

        Args:
            parameter: The name that was passed to `add_gradient`.

        Raises:
            ValueError: The block has no gradient for `parameter`.
        """
        if parameter not in self._gradients:
            raise ValueError(f"gradient: {parameter!r} is not among {list(self._gradients)}")
        return self._gradients[parameter]

    def gradients(self) -> "list[tuple[str, TensorBlock[T]]]":
        """Return a list of (parameter, gradient block) pairs."""
        return list(self._gradients.items())

    def copy(self) -> Self:
        """Return a shallow copy, which shares the tensors and accepts new gradients."""
        return self._replace(self._values, self._samples, self._properties, dict(self._gradients))

    __copy__ = copy

    def to(
        self, backend: str | None = None, *, device: Device = None, dtype: DTypeLike = None
    ) -> "TensorBlock[Any]":
        """Convert the values and gradients to another backend, device or dtype.

        Args:
            backend: The name of the target backend; None keeps the current one.
            device: The target device, as for `ops.asarray`.
            dtype: The target dtype, as for `ops.asarray`.

        Returns:
            A block with the same labels. A tensor that needs no conversion is shared.

        Raises:
            BackendError: `backend` or `device` is unknown.
            DTypeError: `dtype` is invalid, or float64 values go to 32-bit JAX without one.
        """
        block: TensorBlock[Any] = convert_tensors(self, backend, device, dtype)
        return block

    def _get_schema(self) -> tuple[Any, ...]:
        """Return the label names and gradient structure, which all blocks of a map share."""
        return (
            list(self._samples.names),
            [labels.names[0] for labels in self._components],
            list(self._properties.names),
            {parameter: block._get_schema() for parameter, block in self._gradients.items()},
        )

    def __repr__(self) -> str:
        samples, components, properties, gradients = self._get_schema()
        return (
            f"TensorBlock(shape={self.shape}, samples={samples}, components={components}, "
            f"properties={properties}, gradients={list(gradients)})"
        )

    def _flatten_node(self) -> tuple[list[Any], Hashable]:
        labels = self._samples, self._components, self._properties
        return [self._values, *self._gradients.values()], (*labels, *self._gradients)

    @classmethod
    def _unflatten_node(cls, context: Any, children: Sequence[Any]) -> Self:
        block = object.__new__(cls)
        block._values, block._is_held = children[0], False
        block._samples, block._components, block._properties = context[:3]
        block._gradients = dict(zip(context[3:], children[1:], strict=True))
        freeze_blocks(children[1:])
        return block


def freeze_blocks(blocks: Iterable[Any]) -> None:
    """Make `blocks` reject new gradients, since their container has validated the current ones."""
    for block in blocks:
        if isinstance(block, TensorBlock):
            block._is_held = True


def convert_tensors(node: Any, backend: str | None, device: Device, dtype: DTypeLike) -> Any:
    """Return a block or a map with each tensor converted."""
    requested = None if backend is None else get_ops(backend)
    with attribute_errors_to("to"):
        return tree.map(
            lambda x: (requested or get_ops(x)).asarray(x, dtype=dtype, device=device), node
        )


def check_same_storage(op: str, first: TensorBlock[Any], other: TensorBlock[Any]) -> None:
    """Raise unless two blocks have one backend, device and dtype."""
    a, b = first.values, other.values
    with attribute_errors_to(op):
        ops = get_ops(a, b)
    devices = ops.device_of(a), ops.device_of(b)
    if None not in devices and devices[0] != devices[1]:
        raise BackendError(f"{op}: the blocks are on different devices, {a.device} and {b.device}")
    if a.dtype != b.dtype:
        names = f"{ops.dtype_name(a)} and {ops.dtype_name(b)}"
        raise DTypeError(f"{op}: the blocks have different dtypes, {names}; use block.to(dtype=)")


def check_same_schema(op: str, first: TensorBlock[Any], other: TensorBlock[Any]) -> None:
    """Raise unless two blocks have the same names on each axis, in their gradients too."""
    parts = ("sample names", "component names", "property names", "gradients")
    for part, expected, actual in zip(parts, first._get_schema(), other._get_schema(), strict=True):
        if expected != actual:
            raise ValueError(f"{op}: the blocks have different {part}, {expected} and {actual}")


def check_axis(op: str, axis: object) -> None:
    """Raise unless `axis` is 'samples' or 'properties'."""
    if not isinstance(axis, str) or axis not in ("samples", "properties"):
        raise ValueError(f"{op}: axis must be 'samples' or 'properties', not {axis!r}")
