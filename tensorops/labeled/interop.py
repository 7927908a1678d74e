"""Conversion to and from metatensor, which also reads and writes `.mts` files."""

import os
import zipfile
from typing import Any

import numpy as np

from tensorops import tree
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, MaskError
from tensorops.labeled.block import TensorBlock
from tensorops.labeled.host import disable_tracing
from tensorops.labeled.indices import to_backend_of
from tensorops.labeled.labels import Labels, check_type
from tensorops.labeled.map import TensorMap
from tensorops.masked import MaskedTensor


def _import_metatensor(op: str) -> Any:
    try:
        import metatensor
    except ImportError as error:
        raise ImportError(
            f"{op}: requires metatensor; pip install 'tensorops[metatensor]'"
        ) from error
    return metatensor


def _load_file(metatensor: Any, path: str | os.PathLike[str]) -> Any:
    """Load an `.mts` file: labels are an NPY file, and a map is a ZIP archive with its keys."""
    with open(path, "rb") as file:
        try:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                load = metatensor.load_labels
            else:
                with zipfile.ZipFile(file) as archive:
                    is_map = "keys.npy" in archive.namelist()
                load = metatensor.load if is_map else metatensor.load_block
            file.seek(0)
            return load(file)
        except (zipfile.BadZipFile, metatensor.MetatensorError) as error:
            raise ValueError(
                f"from_metatensor: {path} is not a valid .mts file: {error}"
            ) from error


@disable_tracing
def from_metatensor(source: Any, /) -> Any:
    """Convert a metatensor object, or load an `.mts` file.

    Args:
        source: A metatensor `TensorMap`, `TensorBlock` or `Labels`, or the path of a file of one.

    Returns:
        The corresponding `tensorops.labeled` object. Values keep their backend and dtype.

    Raises:
        ImportError: metatensor is not installed.
        FileNotFoundError: The path does not exist.
        ValueError: The file is not a valid `.mts` file.
        DTypeError: `source` has another type.
    """
    metatensor = _import_metatensor("from_metatensor")
    if isinstance(source, (str, os.PathLike)):
        source = _load_file(metatensor, source)
    label_cache: dict[Labels, Labels] = {}  # interned, so equal labels compare by identity

    def convert_labels(original: Any) -> Labels:
        result = Labels(original.names, original.values)
        return label_cache.setdefault(result, result)

    def convert_block(original: Any) -> TensorBlock[Any]:
        components = [convert_labels(component) for component in original.components]
        samples, properties = convert_labels(original.samples), convert_labels(original.properties)
        result = TensorBlock(original.values, samples, components, properties)
        for parameter, gradient in original.gradients():
            result.add_gradient(parameter, convert_block(gradient))
        return result

    if isinstance(source, metatensor.Labels):
        return convert_labels(source)
    if isinstance(source, metatensor.TensorBlock):
        return convert_block(source)
    if isinstance(source, metatensor.TensorMap):
        blocks = [convert_block(item) for item in source.blocks()]
        return TensorMap(convert_labels(source.keys), blocks, info=source.info())
    raise DTypeError(
        "from_metatensor: source must be a path, or metatensor's TensorMap, TensorBlock or Labels, "
        f"not {type(source).__name__}"
    )


@disable_tracing
def to_metatensor(source: TensorMap[Any] | TensorBlock[Any] | Labels, /) -> Any:
    """Convert a map, a block or labels to the corresponding metatensor object.

    Args:
        source: The `TensorMap`, `TensorBlock` or `Labels` to convert.

    Returns:
        A metatensor object with a copy of the values; its `save(path)` writes an `.mts` file.
            Values of a backend that metatensor does not support, such as JAX, become NumPy arrays.

    Raises:
        ImportError: metatensor is not installed.
        MaskError: The values of a block or gradient are a `MaskedTensor`.
        OverflowError: A label does not fit int32.
        DTypeError: `source` has another type.
    """
    op = "to_metatensor"
    metatensor = _import_metatensor(op)
    check_type(op, "source", source, TensorMap, TensorBlock, Labels)

    tensors = [] if isinstance(source, Labels) else tree.leaves(source)
    if any([isinstance(x, MaskedTensor) for x in tensors]):
        raise MaskError(f"{op}: this would drop the mask; call values.filled(value) first")
    is_supported = tensors and _is_backend_supported(metatensor, tensors[0])
    like: Any = tensors[0] if is_supported else np.zeros(0)

    def convert_labels(original: Labels) -> Any:
        narrow = original.values.astype(np.int32)
        if (narrow != original.values).any():
            too_large = original.values[narrow != original.values][0]
            raise OverflowError(f"{op}: the label {too_large} does not fit metatensor's int32")
        return metatensor.Labels(
            list(original.names), to_backend_of(like, narrow), assume_unique=True
        )

    def convert_block(original: TensorBlock[Any]) -> Any:
        # Copy, since metatensor's blocks are mutable.
        values = get_ops(like).asarray(original.values, copy=True)
        components = [convert_labels(component) for component in original.components]
        samples, properties = convert_labels(original.samples), convert_labels(original.properties)
        converted = metatensor.TensorBlock(values, samples, components, properties)
        for parameter, gradient in original.gradients():
            converted.add_gradient(parameter, convert_block(gradient))
        return converted

    if not isinstance(source, TensorMap):
        return convert_labels(source) if isinstance(source, Labels) else convert_block(source)
    tensor = metatensor.TensorMap(convert_labels(source.keys), list(map(convert_block, source)))
    for key, text in source.info.items():
        tensor.set_info(key, text)
    return tensor


def _is_backend_supported(metatensor: Any, tensor: Any) -> bool:
    """Return whether metatensor stores tensors of the backend of `tensor` without conversion."""
    probe = to_backend_of(tensor, np.zeros((1, 1), np.int32))
    try:
        return type(metatensor.Labels("_", probe, assume_unique=True).values) is type(probe)
    except (TypeError, ValueError):
        return False
