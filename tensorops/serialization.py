"""Saves and loads trees of tensors as safetensors files.

The metadata entry "tensorops" holds `{"format": 1, "tree": node}` as JSON. A node is null, a bool,
a number, a string, or one of these objects:

    {"type": "dict", "items": [[key, node], ...]}
    {"type": "list" or "tuple", "items": [node, ...]}
    {"type": "complex", "real": number, "imag": number}
    {"type": "tensor", "key": name in the file}
    {"type": "complex128", "key": name of a float64 tensor with a last axis of size 2}
    {"type": "masked", "values": node, "valid": node, "names": [name or null, ...]}
"""

import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorops.arguments import attribute_errors_to
from tensorops.dispatch import get_ops
from tensorops.dtypes import DTYPES
from tensorops.errors import DTypeError, TensorOpsError, UnsupportedError
from tensorops.kernels.masked_base import convert_foreign_masked, unwrap
from tensorops.masked import MaskedTensor
from tensorops.ops import Ops
from tensorops.protocols import Device, DTypeLike
from tensorops.registry import find_backend
from tensorops.tree import MAX_DEPTH, split_node

_FORMAT = 1
_METADATA_KEY = "tensorops"
_HEADER_KEY = "__metadata__"
"""The one name that safetensors reserves."""
_DTYPE_CODES = frozenset(
    [
        "BOOL",
        "I8",
        "I16",
        "I32",
        "I64",
        "U8",
        "U16",
        "U32",
        "U64",
        "F16",
        "BF16",
        "F32",
        "F64",
        "C64",
    ]
)

type _Arrays = dict[str, np.ndarray[Any, Any]]
type _Keys = tuple[str | int, ...]


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a tree of plain and masked tensors to one safetensors file.

    A tensor is named after its path, such as "layers.0.weight", so a flat dict keeps its keys.
    Masked-out values are stored as zeros. If the call fails, an existing file is unchanged.

    Args:
        path: The file to create or replace.
        tree: Dicts with str or int keys, lists and tuples, which hold tensors of any backends,
            Python numbers, strings and `None`. A subclass, such as a named tuple or an
            `OrderedDict`, is stored as its base class.

    Raises:
        DTypeError: `tree` holds another object, such as a dataclass, or contains itself.
        OSError: The file cannot be written.

    >>> import tempfile, tensorops
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = f"{directory}/state.safetensors"
    ...     tensorops.save(path, {"step": 3, "x": MaskedTensor([1, 2], valid=[True, False])})
    ...     tensorops.load(path, "numpy")
    {'step': 3, 'x': MaskedTensor([ 1, --], dtype=int64, backend=numpy)}
    """
    target = Path(path).resolve()  # a symbolic link stays one
    arrays: _Arrays = {}
    document = {"format": _FORMAT, "tree": _encode_node(tree, (), arrays)}
    _write_atomically(target, arrays, {_METADATA_KEY: json.dumps(document, separators=(",", ":"))})


def load(
    path: str | os.PathLike[str], backend: str, *, device: Device = None, dtype: DTypeLike = None
) -> Any:
    """Read a safetensors file, without running any code from it.

    Args:
        path: A file that `save` or any other program wrote.
        backend: The name of the backend for the tensors, which convert as in `ops.asarray`.
        device: The device for the tensors; by default that of the backend.
        dtype: The dtype for the tensors of its kind: "float32" casts the real floating tensors and
            no others. By default each keeps its dtype.

    Returns:
        The tree that was saved, or a flat dict for another program's file. The tensors share no
        memory with the file or with each other.

    Raises:
        ValueError: The file is truncated, has a corrupt header, or is not a safetensors file.
        UnsupportedError: The file has a newer format, or a dtype that tensorops lacks.
        DTypeError: `dtype` is unknown, or a floating tensor is too wide for a 32-bit backend.
        OverflowError: An integer is out of range on a 32-bit backend.
        BackendError: `backend` or `device` is unknown.
        OSError: The file cannot be read.
    """
    from safetensors import SafetensorError, safe_open

    ops, filename = get_ops(backend), os.fspath(path)
    try:
        # `open` raises the usual errors, which safetensors reports without `errno` or filename.
        with open(filename, "rb"), safe_open(filename, "numpy") as file:
            return _Reader(file, filename, ops, device, dtype).read_tree()
    except SafetensorError as error:
        raise ValueError(
            f"load: {filename} is truncated, corrupt or not a safetensors file: {error}"
        ) from error


def _encode_node(node: Any, keys: _Keys, arrays: _Arrays) -> Any:
    """Return the JSON form of the `node` at the path `keys`, and add its tensors to `arrays`."""
    if len(keys) > MAX_DEPTH:
        raise DTypeError(f"save: tree must not contain itself or exceed a depth of {MAX_DEPTH}")
    if isinstance(node, (np.number, np.bool_)):  # some of them subclass float or complex
        return _encode_tensor(node, keys, arrays)
    if node is None or isinstance(node, (int, float, str)):
        return node
    if isinstance(node, complex):
        return {"type": "complex", "real": node.real, "imag": node.imag}
    if isinstance(node, (list, tuple)):
        items = [_encode_node(child, (*keys, index), arrays) for index, child in enumerate(node)]
        return {"type": "list" if isinstance(node, list) else "tuple", "items": items}
    if isinstance(node, Mapping):
        for key in node:
            if not isinstance(key, (str, int)):
                raise DTypeError(
                    f"save: the keys of {_format_path(keys)} must be str or int, got {key!r}"
                )
        items = [[key, _encode_node(child, (*keys, key), arrays)] for key, child in node.items()]
        return {"type": "dict", "items": items}
    return _encode_tensor(node, keys, arrays)


def _encode_tensor(node: Any, keys: _Keys, arrays: _Arrays) -> Any:
    if not find_backend(type(unwrap(convert_foreign_masked(node)))):
        hint = "; save the leaves that tensorops.tree.flatten returns" if split_node(node) else ""
        hint = "; save its state_dict()" if hasattr(node, "state_dict") else hint
        raise DTypeError(
            f"save: {_format_path(keys)} has type {type(node).__name__}, but must be a tensor, "
            f"dict, list, tuple, number, str or None{hint}"
        )
    with attribute_errors_to(f"save: {_format_path(keys)}"):
        x = get_ops("numpy").asarray(node)
    if not isinstance(x, MaskedTensor):
        return _add_array(x, keys, arrays)
    # `filled` would compile the fused kernels, which takes longer than most saves.
    values = np.where(x._valid, x.values, np.zeros((), x.dtype))
    return {
        "type": "masked",
        "values": _add_array(values, (*keys, "values"), arrays),
        "valid": _add_array(x._valid, (*keys, "valid"), arrays),
        "names": x.names,
    }


def _add_array(array: Any, keys: _Keys, arrays: _Arrays) -> Any:
    """Add `array` to `arrays` under an unused name, and return the node that refers to it."""
    name = ".".join(map(str, keys)) if keys else "tensor"
    while name in arrays or name == _HEADER_KEY:  # as for the paths ("a.b",) and ("a", "b")
        name += "_"
    array = np.asarray(array, order="C")  # safetensors ignores strides
    if array.dtype == np.complex128:  # which the format lacks
        arrays[name] = array[..., None].view(np.float64)
        return {"type": "complex128", "key": name}
    arrays[name] = array
    return {"type": "tensor", "key": name}


def _format_path(keys: _Keys) -> str:
    return "tree" + "".join([f"[{key!r}]" for key in keys])


def _write_atomically(target: Path, arrays: _Arrays, metadata: dict[str, str]) -> None:
    """Replace `target` with a complete file that has the permissions `open` would leave."""
    from tempfile import TemporaryDirectory

    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if target.exists() and not target.is_file():
        raise OSError(f"save: {target} is not a regular file")
    with TemporaryDirectory(prefix=".tensorops-", dir=target.parent) as directory:
        temporary, probe = Path(directory, "tensors"), Path(directory, "probe")
        probe.touch()  # shows the umask's mode; safetensors always creates files with 0o600
        mode = stat.S_IMODE((target if target.exists() else probe).stat().st_mode)
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"save: cannot write {target}: {error}") from error
        temporary.chmod(mode)
        temporary.replace(target)


class _Reader:
    """Reads an open file one tensor at a time, so that the host never holds a second full copy."""

    def __init__(
        self, file: Any, filename: str, ops: Ops[Any], device: Device, dtype: DTypeLike
    ) -> None:
        self.file, self.filename, self.ops, self.device = file, filename, ops, device
        self.unread_keys = set(file.keys())
        self.dtype_by_kind: dict[int, str] = {}
        if dtype is not None:
            with attribute_errors_to("load"):
                name = ops.dtype_name(ops.asarray([], dtype=dtype))
            self.dtype_by_kind[DTYPES[name].kind] = name

    def read_tree(self) -> Any:
        """Return the saved tree, or a flat dict if the file has no tensorops metadata."""
        text = (self.file.metadata() or {}).get(_METADATA_KEY)
        if text is None:
            return {
                key: self._decode_node({"type": "tensor", "key": key}, 1)
                for key in sorted(self.unread_keys)
            }
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._make_error(f"it is not JSON: {error}") from error
        match document:
            case {"format": int(version)} if version > _FORMAT:
                raise UnsupportedError(
                    f"load: {self.filename} was saved in format {version}; upgrade tensorops"
                )
            case {"format": 1, "tree": root}:
                tree = self._decode_node(root, 0)
            case _:
                raise self._make_error("it has no format version or no tree")
        if self.unread_keys:
            raise self._make_error(f"it omits the tensors {sorted(self.unread_keys)}")
        return tree

    def _decode_node(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._make_error(f"the tree exceeds a depth of {MAX_DEPTH}")
        match node:
            case None | int() | float() | str():
                return node
            case {"type": "complex", "real": float(real), "imag": float(imag)}:
                return complex(real, imag)
            case {"type": "list" | "tuple" as kind, "items": list(items)}:
                children = [self._decode_node(item, depth + 1) for item in items]
                return children if kind == "list" else tuple(children)
            case {"type": "dict", "items": list(items)} if all(map(_is_dict_item, items)):
                return {key: self._decode_node(child, depth + 1) for key, child in items}
            case {"type": "masked", "values": values, "valid": valid, "names": list(names)}:
                values_array, mask = self._read_array(values), self._read_array(valid)
                try:
                    masked = MaskedTensor(values_array, valid=mask).rename(*names)
                except TensorOpsError as error:
                    raise self._make_error(f"{values['key']!r}: {error}") from error
                return self._convert_tensor(masked, values["key"])
        return self._convert_tensor(self._read_array(node), node["key"])

    def _read_array(self, node: Any) -> Any:
        match node:
            case {"type": "tensor", "key": str(key)}:
                return self._read_key(key)
            case {"type": "complex128", "key": str(key)}:
                pairs = self._read_key(key)
                if pairs.dtype == np.float64 and pairs.shape[-1:] == (2,):
                    return pairs.view(np.complex128)[..., 0]
        raise self._make_error(f"{json.dumps(node):.200} is not a valid node")

    def _read_key(self, key: str) -> Any:
        if key not in self.unread_keys:
            raise self._make_error(f"the tensor {key!r} is missing, or is listed twice")
        self.unread_keys.remove(key)
        code = self.file.get_slice(key).get_dtype()
        if code not in _DTYPE_CODES:
            raise UnsupportedError(
                f"load: {key!r} in {self.filename} has dtype {code}, which tensorops lacks"
            )
        if code == "BF16":  # imports ml_dtypes, without which NumPy does not know the dtype
            with attribute_errors_to("load"):
                get_ops("numpy").zeros(0, dtype="bfloat16")
        return self.file.get_tensor(key)

    def _convert_tensor(self, x: Any, key: str) -> Any:
        with attribute_errors_to(f"load: {key!r} in {self.filename}"):
            dtype = self.dtype_by_kind.get(DTYPES[x.dtype.name].kind)
            return self.ops.asarray(x, dtype=dtype, device=self.device)

    def _make_error(self, reason: str) -> ValueError:
        return ValueError(f"load: the tensorops metadata of {self.filename} is corrupt: {reason}")


def _is_dict_item(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], (str, int))
