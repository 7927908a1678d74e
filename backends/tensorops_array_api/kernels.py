"""The required kernels, as far as the standard can express them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorops import registry
from tensorops.dtypes import FLOAT
from tensorops.errors import UnsupportedError
from tensorops.kernels import Array, Kernels
from tensorops.kernels.primitives import Slices


class ArrayApiKernels(Kernels):
    """A backend for a standard namespace with mutable arrays.

    A subclass sets `name` and `tensor_types` and passes its namespace to `__init__`. The standard
    has no `scatter` or `erf`, so these two run NumPy's on the host unless they are overridden.
    """

    def to_numpy(self, x: Array) -> np.ndarray[Any, Any]:
        return np.from_dlpack(x)

    def from_numpy(self, array: np.ndarray[Any, Any], device: Any) -> Array:
        return self.xp.asarray(np.require(array, requirements=["C", "W"]), device=device)

    def slice_assign(self, x: Array, key: Slices, value: Array, donate: bool) -> Array:
        result = self.copy(x)
        result[key] = value
        return result

    def scatter(
        self, x: Array, index: Array, values: Array, axis: int, reduce: str, donate: bool
    ) -> Array:
        return self._run_on_host("scatter", (x, index, values), axis, reduce, False)

    def erf(self, x: Array) -> Array:
        return self._run_on_host("erf", (x,))

    def _run_on_host(self, kernel: str, tensors: Sequence[Array], *options: Any) -> Array:
        """Run NumPy's `kernel`, unless that needs a transfer or drops a gradient."""
        if any([self.tracks_gradient(x) or not self.is_on_host(x) for x in tensors]):
            raise UnsupportedError(
                f"{kernel}: the {self.name} backend must define this kernel for tensors that are "
                "off the host or differentiated"
            )
        result = getattr(registry.load("numpy"), kernel)(*map(self.to_numpy, tensors), *options)
        return self.from_numpy(np.asarray(result), self.device_of(tensors[0]))

    def zero_gradient_at_origin(
        self, kernel: Callable[[Array, Array], Array], a: Array, b: Array
    ) -> Array:
        """Return `kernel(a, b)` with gradient 0 at (0, 0), where the framework's is undefined."""
        if not (self.tracks_gradient(a) or self.tracks_gradient(b)):
            return kernel(a, b)
        is_origin = (a == 0) & (b == 0)
        constant_result = kernel(self.stop_gradient(a), self.stop_gradient(b))
        safe_a = self.where(is_origin, self.make_scalar(1, self.dtype_of(a), a), a)
        return self.where(is_origin, constant_result, kernel(safe_a, b))

    def correct_power_base(self, x: Array, exponent: Any) -> Array:
        """Return `x` for a framework that takes a power of ±0.5 as a square root.

        The two differ at -inf and -0.0, where the power is that of the positive value.
        """
        if isinstance(exponent, (int, float)):
            is_root = abs(exponent) == 0.5
            if not is_root:
                return x
        elif self.dtype_of(x).kind != FLOAT:
            return x
        else:
            is_root = self.abs(exponent) == 0.5
            if self.is_cheap_to_read(exponent) and not self.any(is_root):
                return x
        if 0 in x.shape or self.dtype_of(x).kind != FLOAT:
            return x
        if self.is_cheap_to_read(x) and self.min(x) > 0:
            return x
        return self.where(((x == -math.inf) | (x == 0)) & self.signbit(x) & is_root, -x, x)
