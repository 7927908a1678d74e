"""What a backend says about its dtypes, devices, tracers and gradients."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorops.dtypes import FLOAT, FLOAT32, FLOAT64, INT64, DType
from tensorops.errors import BackendError, UnsupportedError
from tensorops.kernels.standard import Array


class _LoopState(threading.local):
    depth = 0
    """The number of loops and tapes in this thread that may read a tensor again."""

    is_dry_run = False
    """Whether a function is running only for the shapes and dtypes of its results."""


LOOP_STATE = _LoopState()
_DLPACK_CPU = 1


@contextmanager
def suspend_donation() -> Iterator[None]:
    """Ignore `donate=True` in a user's function, whose operands the caller still needs."""
    LOOP_STATE.depth += 1
    try:
        yield
    finally:
        LOOP_STATE.depth -= 1


def return_false() -> bool:
    """Return False: the `is_compiling` of a backend whose compiler does not trace bytecode."""
    return False


class Runtime:
    """The part of a backend that computes no tensor op."""

    xp: Any
    """The Array API namespace."""

    name: str
    """The backend's name in `get_ops`."""

    tensor_types: tuple[type, ...]
    """The classes of the backend's tensors; subclasses count."""

    fast_path_types: tuple[type, ...] = ()
    """Exact tensor classes that need no `canonicalize_tensor`."""

    is_compiling: Callable[[], bool] = staticmethod(return_false)
    """For a compiler that traces Python bytecode: whether it is tracing now."""

    clips_slices = False
    """Whether `slice` also takes keys that omit axes, with bounds that it must clip."""

    is_lazy = False
    """Whether tensors are deferred task graphs, value checks included, rather than tracers."""

    single_device = False
    """Whether all tensors are on one device, so that ops skip the device check."""

    unsupported_ops: Mapping[str, str] = MappingProxyType({})
    """Ops that may raise `UnsupportedError` here, each with the reason."""

    storage_dtypes: tuple[str, ...] = ()
    """Dtypes that the backend can hold, convert and reshape, but not compute with."""

    all: Callable[..., Array]
    """The primitive."""

    native: dict[str, Any]
    """The framework's dtypes, by name."""

    def to_numpy(self, x: Array) -> np.ndarray[Any, Any]:
        """Return the values on the host, detached from any gradient."""
        raise NotImplementedError

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Array:
        """Return a tensor of `array`, which has any strides but native byte order."""
        raise NotImplementedError

    # Dtypes

    def native_dtype(self, dtype: Any) -> Any:
        """Return a dtype of the namespace in the form that tensors report."""
        return dtype

    @property
    def index_dtype(self) -> DType:
        """The dtype of indices, counts and Python ints."""
        return INT64

    @property
    def widest_float(self) -> DType:
        """The most precise real dtype that works everywhere on this backend."""
        return FLOAT64 if "float64" in self.native else FLOAT32

    def get_widest_float(self, x: Array) -> DType:
        """Return the most precise real dtype on the device of `x`."""
        return self.widest_float

    def get_accumulator_dtype(self, dtype: DType) -> DType:
        """Return the dtype of sums and products of `dtype`."""
        is_narrow = dtype.kind < FLOAT and dtype.bits < self.index_dtype.bits
        return self.index_dtype if is_narrow else dtype

    def enable_64_bits(self) -> AbstractContextManager[Any]:
        """Return a context in which a backend in 32-bit mode has 64-bit dtypes.

        No 64-bit tensor may leave it, and no gradient may pass through it.
        """
        return nullcontext()

    def check_dtype(self, op: str, dtype: DType) -> None:
        """Raise unless tensors of `dtype` can be made."""
        if dtype.name not in self.native:
            raise UnsupportedError(f"{op}: the {self.name} backend has no {dtype.name}")

    # Tensors and devices

    def narrow_host_array(self, op: str, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Return host data in a dtype that the backend holds, if that changes no value."""
        return array

    def canonicalize_tensor(self, op: str, x: Array) -> Array:
        """Return one of the backend's tensors in the form that its kernels expect."""
        return x

    def device_of(self, x: Array) -> Any:
        """Return the `device` argument that makes a new tensor combinable with `x`."""
        return x.device

    def is_colocated(self, a: Array, b: Array) -> bool:
        """Return whether one op may combine `a` and `b`."""
        return bool(a.device == b.device)

    def is_on_host(self, x: Array) -> bool:
        """Return whether the concrete `x` is in the memory of the CPU, as DLPack reports it."""
        return not hasattr(x, "__dlpack_device__") or x.__dlpack_device__()[0] == _DLPACK_CPU

    def devices(self) -> Sequence[Any]:
        """Return the available devices, the default first."""
        return tuple(self.xp.__array_namespace_info__().devices())

    def resolve_device(self, op: str, device: Any) -> Any:
        """Return the backend's own object for a device that a user named."""
        if device not in self.devices():
            raise BackendError(f"{op}: {self.name} has no device {device!r}, only {self.devices()}")
        return device

    def to_device(self, x: Array, device: Any) -> Array:
        """Return `x` on `device`."""
        return self.xp.asarray(x, device=device)

    def match_mask_layout(self, valid: Array, values: Array) -> Array:
        """Return a mask in the layout that matches its `values`.

        That is in the same chunks or shards, and of size 1 where it is a broadcast view.
        """
        return valid

    def materialize_arrays(self, *arrays: Array) -> Sequence[Array]:
        """Return tensors that are about to be read. Lazy ones are computed together, once."""
        return arrays

    def synchronize(self, x: Array) -> None:
        """Wait until `x` is computed."""

    def quiet(self) -> AbstractContextManager[Any]:
        """Return a context in which floating-point warnings are off."""
        return nullcontext()

    def quietly(self, kernel: Callable[..., Any], *args: Any) -> Any:
        """Call `kernel` within `quiet`. A backend may have a cheaper way than a context."""
        with self.quiet():
            return kernel(*args)

    # Tracing and gradients

    def is_concrete(self, x: Array) -> bool:
        """Return whether Python may read the values of `x` now."""
        return True

    def is_cheap_to_read(self, x: Array) -> bool:
        """Return whether reading `x` stalls no device, so that it may select a fast path."""
        return self.is_concrete(x) and self.is_on_host(x)

    def check_readable(self, op: str, x: Array) -> None:
        """Raise unless the result's shape may depend on the values of `x`."""
        if not self.is_concrete(x):
            raise UnsupportedError(
                f"{op}: the result's shape depends on values that are not known yet "
                "(the tensor is traced, mapped or lazy)"
            )

    def allows_donation(self) -> bool:
        """Return False where a loop's next step, or a backward pass, may need a donated tensor."""
        return self.is_compiling() or LOOP_STATE.depth == 0

    def get_trace_state(self) -> Any:
        """Return a value that differs inside a transform or loop; None if it is not known."""
        return LOOP_STATE.depth

    def tracks_gradient(self, x: Array) -> bool:
        """Return whether a gradient may flow back through `x`."""
        return False

    def stop_gradient(self, x: Array) -> Array:
        """Return `x` as a constant."""
        return x

    def replace_value(self, x: Array, value: Array) -> Array:
        """Return the constant `value` with the gradient of `x`, even where `x` is not finite."""
        return value

    def require(
        self,
        values: Array,
        ok: Array,
        error: type[Exception],
        summary: str,
        detail: Callable[[Any], str] | None = None,
    ) -> Array:
        """Return `values`, failing the call unless `ok` is true everywhere.

        `detail` describes the first invalid value; with it, `ok` has the shape of `values`.
        """
        if bool(self.all(ok)):
            return values
        if detail is None:
            raise error(summary)
        invalid_value = self.to_numpy(values)[~self.to_numpy(ok)][0].item()
        raise error(f"{summary}: {detail(invalid_value)}")

    def replace_if(
        self, condition: Array, compute: Callable[..., Array], default: Array, *operands: Array
    ) -> Array:
        """Return `compute(*operands)`, or optionally `default` if the 0-d `condition` is false."""
        if self.is_concrete(condition) and not bool(condition):
            return default
        return compute(*operands)

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` compiled. It takes and returns trees."""
        return function

    def clear_caches(self) -> None:
        """Free the compiled programs that the framework keeps, one for each shape it has seen."""

    def value_and_grad(
        self, function: Callable[[list[Array]], tuple[Array, list[Array]]], inputs: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """Return the extra outputs of `function`, and the gradients of its first, a scalar.

        A backend that does not define this is differentiated by `AutodiffKernels`.
        """
        raise NotImplementedError

    def get_function_override(self, function: Any) -> Any:
        """Return the `FunctionOverride` of a native function, or None if it has none."""
        return None
