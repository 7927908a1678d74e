"""The one mutable type: flat storage that several shapes can share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self

import numpy as np

from tensorops import shapes
from tensorops.arguments import attribute_errors_to
from tensorops.errors import BackendError, DTypeError, MaskError, ShapeError, UnsupportedError
from tensorops.masked import MaskedTensor
from tensorops.ops import Ops
from tensorops.protocols import Device, DTypeLike, Operand, T
from tensorops.strided.keys import Region, resolve_key
from tensorops.strided.layout import Layout
from tensorops.strided.windows import read_window, write_window


@dataclass
class _Storage:
    """The shared reference to the flat tensor, which a write or a reallocation may replace."""

    flat: Any


class Buffer(Generic[T]):
    """A mutable tensor: zero-initialized flat storage and a `Layout` over it.

    `buffer[key]` reads a copy and `buffer[key] = value` writes in place, on JAX too. A key contains
    ints with slices and `...`, or ints with index tensors; omitted axes are selected entirely.

    Args:
        ops: The backend's ops, from `get_ops`.
        shape: The initial shape.
        dtype: The dtype of the storage.
        device: The device of the storage; None for the backend's default.

    Raises:
        DTypeError: `ops` is not an `Ops`, or `dtype` is invalid.
        ShapeError: `shape` has a negative size or exceeds a limit.

    >>> from tensorops.strided import Buffer
    >>> buffer = Buffer(ops, (2, 2))
    >>> row = buffer.subtensor(2, (2,))
    >>> row[1] = 5
    >>> buffer.tensor.tolist()
    [[0.0, 0.0], [0.0, 5.0]]
    """

    def __init__(
        self,
        ops: Ops[T],
        shape: int | Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        device: Device = None,
    ) -> None:
        if not isinstance(ops, Ops):
            raise DTypeError(f"Buffer: ops must be the result of get_ops, got {ops!r}")
        with attribute_errors_to("Buffer"):
            self._layout = Layout(shape)
            self._storage = _Storage(ops.zeros(self._layout.size, dtype=dtype, device=device))
        self._ops: Ops[Any] = ops
        self._is_sub = False

    @property
    def layout(self) -> Layout:
        """The shape and its offset in the storage."""
        return self._layout

    @property
    def shape(self) -> shapes.Shape:
        """The size of each axis."""
        return self._layout.shape

    @property
    def dtype(self) -> DTypeLike:
        """The framework's own dtype."""
        return self._storage.flat.dtype

    @property
    def capacity(self) -> int:
        """The number of elements from this buffer's start to the end of the storage."""
        return int(self._storage.flat.shape[0]) - self._layout.offset

    @property
    def is_sub(self) -> bool:
        """Whether this buffer came from `subtensor`."""
        return self._is_sub

    @property
    def tensor(self) -> T:
        """The contents, as a view where possible. It is valid until the next write."""
        flat = self._ops.slice(self._storage.flat, slice(self._layout.offset, self._layout.end))
        tensor: T = self._ops.reshape(flat, self.shape)
        return tensor

    @property
    def _device(self) -> Device:
        return self._ops.device_of(self._storage.flat)

    def __repr__(self) -> str:
        return f"Buffer({self._ops!r}, {self.shape}, {self._ops.dtype_name(self.dtype)!r})"

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("len: a buffer of shape () has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("Buffer: an array that outlives the next write must be a copy")
        return np.array(self._ops.to_numpy(self.tensor), dtype)

    def __getitem__(self, key: Any) -> T:
        ops, flat = self._ops, self._storage.flat
        with attribute_errors_to("Buffer"):
            source = resolve_key(ops, self._device, self._layout, key)
        window = source.window
        if source.key is None:
            selected = ops.slice(flat, slice(window.offset, window.end))
        else:
            selected = read_window(ops.kernels, flat, window.offset, window.shape, source.key)
        tensor: T = ops.reshape(selected, source.shape, copy=source.key is None or None)
        return ops.flip(tensor, axis=source.reversed_axes) if source.reversed_axes else tensor

    def __setitem__(self, key: Any, value: "Operand | Buffer[T]") -> None:
        with attribute_errors_to("Buffer"):
            target = resolve_key(self._ops, self._device, self._layout, key)
            self._write(target, self._convert_value(value))

    def _convert_value(self, value: Any) -> Any:
        """Return `value` as a Python number, or as a plain tensor of the storage's dtype."""
        ops, flat = self._ops, self._storage.flat
        if isinstance(value, Buffer):
            value = value.tensor
        if isinstance(value, (int, float, complex)):
            return value
        if type(value) is type(flat) and value.dtype == flat.dtype:
            if not ops.kernels.is_colocated(flat, value):
                raise BackendError(
                    f"Buffer: the storage is on {flat.device} and the value on {value.device}; "
                    "move it with ops.to_device"
                )
            return value
        # slice_assign converts lists to the storage's dtype, and rejects a higher kind.
        shape = value.shape if hasattr(value, "shape") else ops.asarray(value, dtype="bool").shape
        zeros = ops.zeros(shape, dtype=flat.dtype, device=self._device)
        value = ops.slice_assign(zeros, ..., value, donate=True)
        if isinstance(value, MaskedTensor):
            raise MaskError("Buffer: this would drop the mask; call x.filled(value) first")
        return value

    def _write(self, target: Region, value: Any) -> None:
        ops, flat, window = self._ops, self._storage.flat, target.window
        if getattr(value, "ndim", 0):
            value = ops.broadcast_to(value, target.shape)
            if target.reversed_axes:
                value = ops.flip(value, axis=target.reversed_axes)
            value = ops.reshape(value, -1 if target.key is None else target.window_shape)
        if target.key is None:
            span = slice(window.offset, window.end)
            self._replace_storage(ops.slice_assign(flat, span, value, donate=True))
            return
        if not getattr(value, "ndim", 0):
            zeros = ops.zeros((1,) * len(window.shape), dtype=flat.dtype, device=self._device)
            value = ops.slice_assign(zeros, ..., value, donate=True)
        elif not isinstance(target.key, tuple):
            value = ops.asarray(value, copy=True)  # an alias would force a copy of the window
        updated = write_window(ops.kernels, flat, window.offset, window.shape, target.key, value)
        self._replace_storage(updated)

    def _replace_storage(self, flat: Any) -> None:
        """Store `flat`, unless it is a tracer that would outlive its compiled function."""
        old, k = self._storage.flat, self._ops.kernels
        is_traced = type(old) in k.fast_path_types and type(flat) not in k.fast_path_types
        if is_traced and not k.is_concrete(old):
            raise UnsupportedError(
                "Buffer: a compiled function cannot write to a buffer that was created outside it; "
                "return the value and write it afterwards"
            )
        self._storage.flat = flat

    def zero(self) -> None:
        """Set this buffer's elements to zero, leaving the rest of the storage unchanged."""
        self._write(Region(self._layout, None, self.shape), False)  # False fits every dtype

    def set_to(self, tensor: "Operand | Buffer[T]") -> None:
        """Copy the shape and the values of `tensor` into this buffer, growing it as `reshape` does.

        Args:
            tensor: A plain tensor, a buffer or Python data, converted as by `ops.slice_assign`.

        Raises:
            ShapeError: This is a sub-tensor, and the new shape exceeds the storage.
            DTypeError: `tensor` is of a higher kind than the buffer's dtype.
            MaskError: `tensor` is masked.
            BackendError: `tensor` is on another backend or device.
            UnsupportedError: A compiled JAX function writes to a buffer created outside it.
        """
        with attribute_errors_to("Buffer.set_to"):
            value = self._convert_value(tensor)
            layout = self._reserve(np.shape(value))
            self._write(Region(layout, None, layout.shape), value)
        self._layout = layout

    def reshape(self, shape: int | Sequence[int]) -> None:
        """Change the shape in place, keeping the flat contents of the storage.

        Storage that is too small at least doubles, and the new elements are zero.

        Args:
            shape: The new shape, of any size.

        Raises:
            ShapeError: A size is negative, or this is a sub-tensor and `shape` exceeds the storage.

        >>> from tensorops.strided import Buffer
        >>> buffer = Buffer(ops, (2,), "int8")
        >>> buffer[:] = [1, 2]
        >>> buffer.reshape((3, 1))
        >>> buffer.tensor.tolist(), buffer.capacity
        ([[1], [2], [0]], 4)
        """
        with attribute_errors_to("Buffer.reshape"):
            self._layout = self._reserve(shape)

    def _reserve(self, shape: int | Sequence[int]) -> Layout:
        """Grow the storage to fit `shape` if necessary, and return the layout for `shape`."""
        layout, capacity = Layout(shape, self._layout.offset), self.capacity
        if self._is_sub:
            self._check_bounds(layout)
        elif layout.size > capacity:
            extra = max(layout.size - capacity, capacity)
            self._replace_storage(self._ops.pad(self._storage.flat, (0, extra)))
        return layout

    def _check_bounds(self, layout: Layout) -> None:
        size = self._storage.flat.shape[0]
        if layout.end > size:
            raise ShapeError(
                f"Buffer: a sub-tensor of shape {layout.shape} at {layout.offset} would end at "
                f"{layout.end}, past the storage's {size} elements"
            )

    def subtensor(self, start: int, shape: int | Sequence[int]) -> Self:
        """Return a buffer that shares this buffer's storage, also after the storage grows.

        Args:
            start: The offset in elements from this buffer's first element.
            shape: The shape of the sub-tensor.

        Raises:
            ShapeError: `start` or a size is negative, or the sub-tensor exceeds the storage.
        """
        with attribute_errors_to("Buffer.subtensor"):
            layout = Layout(shape, self._layout.offset + shapes.as_size("", "start", start))
            self._check_bounds(layout)
        sub = object.__new__(type(self))
        sub._ops, sub._storage, sub._layout, sub._is_sub = self._ops, self._storage, layout, True
        return sub

    def create_like(self) -> Self:
        """Return a zeroed buffer of the same shape, dtype and device, with its own storage."""
        return type(self)(self._ops, self.shape, self.dtype, device=self._device)

    def copy(self) -> Self:
        """Return a buffer of the same contents, with its own storage."""
        duplicate = self.create_like()
        duplicate.set_to(self.tensor)
        return duplicate

    __copy__ = copy
