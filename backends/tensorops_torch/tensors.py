"""PyTorch's tensors: devices, conversion, memory and layout."""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch as compat
import numpy as np
import torch
from torch.compiler import is_compiling, is_dynamo_compiling

from tensorops import registry
from tensorops.dtypes import DTYPES, INT64, DType, Scalar
from tensorops.errors import BackendError, UnsupportedError
from tensorops.kernels import Array
from tensorops.shapes import Shape
from tensorops_array_api.kernels import ArrayApiKernels
from tensorops_array_api.strides import make_compaction_key, overlaps_itself
from tensorops_torch.private_api import (
    PRE_DISPATCH_KEY,
    TRACING_MODE_KEYS,
    FakeTensor,
    count_dispatch_modes,
    count_function_modes,
    disable_transforms,
    get_dispatch_mode,
    is_dispatch_key_included,
    is_jit_tracing,
    is_transformed,
    is_zero_tensor,
)

# array-api-compat wraps these to promote their operands, which `Ops` has done already.
_UNWRAPPED = """
    add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign
    divide equal greater greater_equal less less_equal logaddexp maximum minimum multiply
    not_equal reshape subtract where
""".split()  # noqa: SIM905

# PyTorch dispatches an alias such as `subtract` twice.
_CANONICAL_NAMES = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
}


def is_symbolic() -> bool:
    """Return whether a compiler, `make_fx` or `FakeTensorMode` intercepts every op."""
    if is_compiling() or is_dispatch_key_included(PRE_DISPATCH_KEY):
        return True
    return count_dispatch_modes() > 0 and any(map(get_dispatch_mode, TRACING_MODE_KEYS))


def has_storage(x: Array) -> bool:
    """Return whether `x`, which no transform wraps, holds values: it is neither meta nor fake."""
    return not (x.is_meta or type(x) is FakeTensor)


def is_capturing(x: Array) -> bool:
    """Return whether ops on `x` are recorded into a CUDA graph, and not run."""
    return bool(x.is_cuda) and torch.cuda.is_current_stream_capturing()


def is_eager() -> bool:
    """Return whether tensors have real storage: no compiler, tracer or transform is active."""
    return not (is_symbolic() or is_transformed() or is_jit_tracing())


class TorchTensors(ArrayApiKernels):
    """Kernels that create, convert and rearrange tensors."""

    name = "torch"
    tensor_types = (torch.Tensor,)
    fast_path_types = (torch.Tensor, torch.nn.Parameter)
    clips_slices = True
    storage_dtypes = ("uint16", "uint32", "uint64")
    is_compiling = staticmethod(is_dynamo_compiling)
    permute_dims = staticmethod(torch.permute)

    def __init__(self) -> None:
        super().__init__(compat)

    # Devices

    def is_colocated(self, a: Array, b: Array) -> bool:
        return True if a.is_cpu and b.is_cpu else bool(a.device == b.device)

    def devices(self) -> Sequence[Any]:
        devices = [torch.get_default_device(), torch.device("cpu")]
        accelerator = torch.accelerator.current_accelerator()
        if accelerator is not None:
            count = torch.accelerator.device_count()
            devices += [torch.device(accelerator.type, index) for index in range(count)]
        return tuple(dict.fromkeys(devices))

    def resolve_device(self, op: str, device: Any) -> Any:
        try:
            return torch.empty(0, device=device).device
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            raise BackendError(
                f"{op}: torch has no device {device!r}; available devices: {self.devices()}"
            ) from error

    def to_device(self, x: Array, device: Any) -> Array:
        return x.to(device)

    def synchronize(self, x: Array) -> None:
        if not (x.is_cpu or is_symbolic()) and has_storage(x) and not is_capturing(x):
            torch.accelerator.synchronize(x.device)

    def is_concrete(self, x: Array) -> bool:
        if is_symbolic():
            return False
        if is_transformed():
            unwrapped = torch.func.debug_unwrap(x)
            if unwrapped.ndim != x.ndim:
                return False
            x = unwrapped
        return has_storage(x) and not is_capturing(x)

    def is_cheap_to_read(self, x: Array) -> bool:
        if not (x.is_cpu and self.is_concrete(x)) or is_jit_tracing():
            return False
        # In a branch of a mapped `cond`, a mode makes the result of any op on `x` a mapped tensor.
        return not (is_transformed() and count_function_modes())

    def quietly(self, kernel: Callable[..., Any], *args: Any) -> Any:
        return kernel(*args)

    # Conversion

    def to_numpy(self, x: Array) -> np.ndarray[Any, Any]:
        if not has_storage(x) or (is_transformed() and not self.is_concrete(x)):
            raise UnsupportedError("to_numpy: the values of this tensor are not known yet")
        if is_transformed():
            with disable_transforms():
                return _copy_to_numpy(torch.func.debug_unwrap(x))
        return _copy_to_numpy(x)

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Array:
        has_unsupported_strides = any(
            stride < 0 or stride % array.itemsize for stride in array.strides
        )
        if has_unsupported_strides or not array.flags.writeable or not array.flags.aligned:
            array = np.array(array, order="C")
        if array.dtype.name == "bfloat16":
            return torch.as_tensor(array.view(np.int16), device=device).view(torch.bfloat16)
        return torch.as_tensor(array.view(array.dtype.name), device=device)

    def from_python(self, data: Sequence[Any], dtype: DType, device: Any) -> Array:
        if is_compiling():
            return torch.tensor(data, dtype=self.native[dtype.name], device=device)
        return super().from_python(data, dtype, device)

    def full(self, shape: Shape, value: Scalar, dtype: DType, device: Any) -> Array:
        if type(value) is bool:  # which `torch.jit.trace` cannot record
            value = int(value)
        return torch.full(shape, value, dtype=self.native[dtype.name], device=device)

    def copy(self, x: Array) -> Array:
        return x.clone()

    def convert(self, x: Array, dtype: DType) -> Array:
        return x.to(dtype=self.native[dtype.name])

    def saturate(self, x: Array, dtype: DType) -> Array:
        if dtype.name not in self.storage_dtypes:
            return super().saturate(x, dtype)
        # PyTorch cannot select among these dtypes, so compute in int64, with bit 63 kept separate.
        is_high = x >= 2.0**63 if dtype.bits == 64 else torch.zeros_like(x, dtype=torch.bool)
        low = super().saturate(torch.where(is_high, x - 2.0**63, x), INT64)
        low = low.clamp(0, min(dtype.max, INT64.max))
        return self.convert(torch.where(is_high, low + INT64.min, low), dtype)

    def is_reusable(self, x: Array, *others: Any) -> bool:
        """Return whether a donated `x` can be overwritten with a result that reads `others`."""
        if not is_eager() or x.requires_grad or x.is_conj() or not has_storage(x):
            return False
        if x.is_inference() and not torch.is_inference_mode_enabled():
            return False
        memory = x.untyped_storage()
        start = memory.data_ptr()
        for other in others:
            if isinstance(other, torch.Tensor):
                if self.tracks_gradient(other):
                    return False
                if other is not x and start <= other.data_ptr() < start + memory.nbytes():
                    return False
        return bool(x.is_contiguous()) or not overlaps_itself(x.shape, x.stride())

    # Layout

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        return x if x.shape == shape else x.expand(shape)

    def concat(self, arrays: Sequence[Array], *, axis: int) -> Array:
        return torch.cat(tuple(arrays), axis)

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        return torch.stack(tuple(arrays), axis)

    def narrow(self, x: Array, axis: int, start: int, stop: int) -> Array:
        return x.narrow(axis, start, stop - start)

    def split(self, x: Array, sizes: Shape, axis: int) -> Sequence[Array]:
        return x.split_with_sizes(sizes, axis) if sizes else []

    def flip(self, x: Array, *, axis: Shape) -> Array:
        return x.flip(axis)

    def repeat(self, x: Array, repeats: Any, *, axis: int) -> Array:
        return torch.repeat_interleave(x, repeats, dim=axis)

    def match_mask_layout(self, valid: Array, values: Array) -> Array:
        # `is_dynamo_compiling` comes first, since the compiler would guard on the strides.
        if is_dynamo_compiling() or 0 not in valid.stride() or is_compiling():
            return valid
        return valid[make_compaction_key(valid.shape, valid.stride())]


# Class attributes, so that a subclass can override them and call them through `super()`.
for _name in _UNWRAPPED:
    setattr(TorchTensors, _name, staticmethod(getattr(torch, _CANONICAL_NAMES.get(_name, _name))))


def _copy_to_numpy(x: Array) -> np.ndarray[Any, Any]:
    if is_zero_tensor(x):  # it has no storage, so NumPy would read uninitialized memory
        x = torch.zeros(x.shape, dtype=x.dtype)
    if x.dtype is not torch.bfloat16:
        return np.asarray(x.numpy(force=True))
    numpy_kernels = registry.load("numpy")
    numpy_kernels.check_dtype("to_numpy", DTYPES["bfloat16"])
    return np.asarray(
        _copy_to_numpy(x.detach().view(torch.int16)).view(numpy_kernels.native["bfloat16"])
    )
