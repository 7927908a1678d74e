"""JAX's arrays: dtypes in either width, devices and conversion."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorops.dtypes import (
    BOOLEAN,
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT,
    INT32,
    INT64,
    DType,
    Scalar,
    get_real_dtype,
)
from tensorops.errors import BackendError, DTypeError, UnsupportedError
from tensorops.kernels import Array
from tensorops.ops import summation
from tensorops.shapes import Shape
from tensorops_array_api.kernels import ArrayApiKernels
from tensorops_jax import sharding
from tensorops_jax.configuration import has_64_bit_dtypes, wrap_kernels
from tensorops_jax.sharding import is_sharded

Tracer = jax.core.Tracer

_probe = jax.jit(jnp.logical_not)


def is_staging() -> bool:
    """Return whether even ops on concrete arrays are being traced, as under `jax.jit`."""
    return isinstance(_probe(np.False_), Tracer)


class JaxArrays(ArrayApiKernels):
    """Kernels that create, convert and transfer arrays. The x64 flag is read on every call."""

    name = "jax"
    tensor_types = (jax.Array, Tracer)
    # Creating an array to get its class would fix JAX's platform and device count too early.
    fast_path_types = tuple(
        kind for kind in jax.Array.__subclasses__() if kind.__name__ == "ArrayImpl"
    )

    def __init__(self) -> None:
        super().__init__(jnp)
        wrap_kernels(self)

    # Dtypes

    def native_dtype(self, dtype: Any) -> Any:
        return np.dtype(dtype)

    @property
    def index_dtype(self) -> DType:
        return INT64 if jax.config.jax_enable_x64 else INT32

    @property
    def widest_float(self) -> DType:
        return FLOAT64 if jax.config.jax_enable_x64 else FLOAT32

    def check_dtype(self, op: str, dtype: DType) -> None:
        if get_real_dtype(dtype).bits == 64 and not has_64_bit_dtypes():
            narrow = dtype.name.replace(str(dtype.bits), str(dtype.bits // 2))
            raise DTypeError(
                f"{op}: JAX is in 32-bit mode and has no {dtype.name}; pass dtype={narrow!r}, "
                "or start with jax.config.update('jax_enable_x64', True)"
            )

    def narrow_host_array(self, op: str, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        source = DTYPES[array.dtype.name]
        if source.kind != INT:
            return array
        narrow = DTYPES[source.name.replace("64", "32")]
        for value in (int(array.min()), int(array.max())) if array.size else ():
            if not narrow.min <= value <= narrow.max:
                raise OverflowError(
                    f"{op}: {value} does not fit {narrow.name}, and JAX is in 32-bit mode; "
                    "start with jax.config.update('jax_enable_x64', True)"
                )
        return array.astype(narrow.name)

    def canonicalize_tensor(self, op: str, x: Array) -> Array:
        return sharding.drop_reduced(x)

    # Devices

    def device_of(self, x: Array) -> Any:
        # An array that is not committed to a device can be combined with one on any device.
        if isinstance(x, Tracer) or not getattr(x, "committed", False):
            return None
        return x.device if len(x.sharding.device_set) == 1 else None

    def is_colocated(self, a: Array, b: Array) -> bool:
        for x in (a, b):
            if isinstance(x, Tracer) or not getattr(x, "committed", False):
                return True
        return bool(a.sharding.device_set == b.sharding.device_set)

    def devices(self) -> Sequence[Any]:
        return tuple(jax.local_devices())

    def resolve_device(self, op: str, device: Any) -> Any:
        if isinstance(device, (jax.Device, jax.sharding.Sharding)):
            return device
        try:
            platform, _, index = device.partition(":")
            return jax.local_devices(backend=platform)[int(index or 0)]
        except (AttributeError, IndexError, RuntimeError, ValueError) as error:
            raise BackendError(
                f"{op}: jax has no device {device!r}; available devices: {self.devices()}"
            ) from error

    def to_device(self, x: Array, device: Any) -> Array:
        return sharding.put_on_device(x, device)

    def match_mask_layout(self, valid: Array, values: Array) -> Array:
        return sharding.match_mask_layout(valid, values)

    def synchronize(self, x: Array) -> None:
        if not isinstance(x, Tracer):
            x.block_until_ready()

    def is_concrete(self, x: Array) -> bool:
        return not (isinstance(x, Tracer) and x.to_concrete_value() is None) and not is_staging()

    def is_cheap_to_read(self, x: Array) -> bool:
        return False  # value-dependent shapes would each need a new compilation

    # Conversion

    def to_numpy(self, x: Array) -> np.ndarray[Any, Any]:
        concrete = x.to_concrete_value() if isinstance(x, Tracer) else x
        if concrete is None:
            raise UnsupportedError("to_numpy: the values of this tensor are not known yet")
        return np.asarray(concrete)

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Array:
        # JAX may share the memory and read it asynchronously, so it gets a private copy.
        copied = np.array(array, dtype=array.dtype.name, order="C")
        return sharding.put_on_device(
            copied, device
        )  # `jnp.asarray` would compile for each new shape

    def arange(self, length: int, device: Any) -> Array:
        indices = jnp.arange(length, dtype=self.native[self.index_dtype.name])
        return indices if device is None else sharding.put_on_device(indices, device)

    def full(self, shape: Shape, value: Scalar, dtype: DType, device: Any) -> Array:
        return jnp.full(shape, np.array(value, self.native[dtype.name]), device=device)

    def full_like(self, x: Array, value: Scalar, dtype: DType) -> Array:
        native = self.native[dtype.name]
        result = jnp.full_like(x, np.array(value, native), native)
        # JAX does not copy the sharding of a traced or weakly typed `x`.
        return self.match_mask_layout(result, x)

    def make_scalar(self, value: Scalar, dtype: DType, like: Array) -> Array:
        return self.from_numpy(np.array(value, self.native[dtype.name]), self.device_of(like))

    def copy(self, x: Array) -> Array:
        return jnp.copy(x)

    def convert(self, x: Array, dtype: DType) -> Array:
        return jax.lax.convert_element_type(x, self.native[dtype.name])

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        return x if x.shape == shape else jnp.broadcast_to(x, shape)

    def broadcast_like(self, x: Array, like: Array) -> Array:
        if x.shape == like.shape or not is_sharded(like):
            return self.broadcast_to(self.match_mask_layout(x, like), like.shape)
        # Each device creates only its own shard.
        return jnp.where(self.full_like(like, True, BOOLEAN), x, x)

    def count(self, x: Array, *, axis: Shape, keepdims: bool) -> Array:
        if not is_sharded(x):
            return NotImplemented
        return summation.sum(self, self.full_like(x, True, BOOLEAN), axis=axis, keepdims=keepdims)
