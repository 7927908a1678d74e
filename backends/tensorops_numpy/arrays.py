"""NumPy's arrays: dtypes, conversion, memory and layout."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import Context
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import array_api_compat.numpy
import numpy as np

from tensorops.dtypes import DTYPES, DType, Scalar
from tensorops.errors import UnsupportedError
from tensorops.import_hooks import when_imported
from tensorops.kernels import Array
from tensorops.shapes import Shape
from tensorops_array_api.kernels import ArrayApiKernels
from tensorops_array_api.strides import make_compaction_key, overlaps_itself

# NumPy keeps its error state in a context variable, and entering a context is cheap.
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


class NumpyArrays(ArrayApiKernels):
    """Kernels that create, convert and rearrange arrays."""

    name = "numpy"
    tensor_types = (np.ndarray, np.generic)
    fast_path_types = (np.ndarray,)
    single_device = clips_slices = True

    def __init__(self) -> None:
        super().__init__(array_api_compat.numpy, {"float16": np.float16})
        when_imported("ml_dtypes", self._add_bfloat16)  # importing it now would take 0.4 s

    def _add_bfloat16(self, module: str) -> None:
        native = np.dtype(import_module(module).bfloat16)
        self.native["bfloat16"], self.dtype_info_by_native[native] = native, DTYPES["bfloat16"]

    def native_dtype(self, dtype: Any) -> Any:
        return np.dtype(dtype)

    def check_dtype(self, op: str, dtype: DType) -> None:
        if dtype.name in self.native:
            return
        if find_spec("ml_dtypes") is None:
            raise UnsupportedError(
                f"{op}: bfloat16 on NumPy needs pip install 'tensorops[bfloat16]'"
            )
        self._add_bfloat16("ml_dtypes")

    def canonicalize_tensor(self, op: str, x: Array) -> Array:
        x = np.asarray(x)
        return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))

    def to_numpy(self, x: Array) -> np.ndarray[Any, Any]:
        return np.asarray(x)

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Array:
        return array

    def device_of(self, x: Array) -> Any:
        return None

    def is_colocated(self, a: Array, b: Array) -> bool:
        return True

    def is_cheap_to_read(self, x: Array) -> bool:
        return True

    def to_device(self, x: Array, device: Any) -> Array:
        return x

    def quiet(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")

    @property
    def quietly(self) -> Callable[..., Any]:
        return _QUIET.copy().run

    def is_reusable(self, x: Array) -> bool:
        """Return whether a donated `x` can be overwritten."""
        flags = x.flags
        if not flags.writeable or type(x) is not np.ndarray:
            return False
        return bool(flags.c_contiguous) or not overlaps_itself(x.shape, x.strides, x.itemsize)

    def make_scalar(self, value: Scalar, dtype: DType, like: Array) -> Array:
        return np.array(value, self.native[dtype.name])

    def copy(self, x: Array) -> Array:
        return np.array(x)

    def convert(self, x: Array, dtype: DType) -> Array:
        return x.astype(self.native[dtype.name], copy=False)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x.reshape(shape)

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return x.transpose(axes)

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        return x if x.shape == shape else np.broadcast_to(x, shape)

    def concat(self, arrays: Sequence[Array], *, axis: int) -> Array:
        return np.concatenate(arrays, axis)

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        return np.array(arrays) if axis == 0 else NotImplemented

    def match_mask_layout(self, valid: Array, values: Array) -> Array:
        return (
            valid[make_compaction_key(valid.shape, valid.strides)] if 0 in valid.strides else valid
        )
