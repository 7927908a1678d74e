"""XLA's convolution and window reductions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorops.dtypes import FLOAT
from tensorops.kernels import Array
from tensorops.kernels.primitives import BLOCK
from tensorops.ops.convolution_kernels import MAX_NATIVE_TERMS, add_bias
from tensorops.ops.windows import Window, get_extent
from tensorops_jax.arrays import JaxArrays
from tensorops_jax.sharding import get_explicit_spec, with_sharding_rule

_shard_like_batch = with_sharding_rule(lambda k, x, *_, **__: [get_explicit_spec(x)[:1]])


class JaxConvolution(JaxArrays):
    """Convolution and pooling of real floating arrays."""

    def conv(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        if not self._has_native_convolution(x, weight, weight.shape[0]):
            return NotImplemented
        options = {"window_strides": window.stride, "padding": window.padding}
        return self._convolve(x, weight, bias, window, groups, **options)

    def conv_transpose(
        self, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
    ) -> Array:
        if not self._has_native_convolution(x, weight, groups * weight.shape[1]):
            return NotImplemented
        grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        flipped = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, x.ndim)))
        padding = tuple(
            tuple(get_extent(window, index) - 1 - crop for crop in pair)
            for index, pair in enumerate(window.padding)
        )
        options = {"window_strides": (1,) * len(padding), "lhs_dilation": window.stride}
        return self._convolve(x, flipped, bias, window, groups, padding=padding, **options)

    def _has_native_convolution(self, x: Array, weight: Array, output_count: int) -> bool:
        is_short = 0 < weight.size <= MAX_NATIVE_TERMS * output_count
        return self.dtype_of(x).kind == FLOAT and 0 not in x.shape and is_short

    @_shard_like_batch
    def _convolve(
        self, x: Array, weight: Array, bias: Array, window: Window, groups: int, **options: Any
    ) -> Array:
        # By default accelerators round float32 factors to fewer bits. "high" keeps those of a half.
        dtype = self.dtype_of(x)
        precision = "high" if dtype.is_half else "highest"
        result = jax.lax.conv_general_dilated(
            self.upcast_half(x),
            self.upcast_half(weight),
            rhs_dilation=window.dilation,
            feature_group_count=groups,
            precision=None if jax.config.jax_default_matmul_precision else precision,
            **options,
        )
        return self.cast(add_bias(self, result, bias), dtype)

    def max_pool(self, x: Array, window: Window) -> Array:
        if self.dtype_of(x).kind != FLOAT or 0 in x.shape:
            return NotImplemented
        result = self._reduce_window(self.upcast_half(x), -np.inf, jax.lax.max, window)
        return self.cast(result, self.dtype_of(x))

    def sum_pool(self, x: Array, window: Window) -> Array:
        if np.prod(window.size) > BLOCK or 0 in x.shape:  # a running sum would drift
            return NotImplemented
        return self._reduce_window(x, 0.0, jax.lax.add, window)

    @_shard_like_batch
    def _reduce_window(
        self, x: Array, identity: float, combine: Callable[..., Array], window: Window
    ) -> Array:
        padding: Any = ((0, 0), (0, 0), *window.padding)
        return jax.lax.reduce_window(
            x, identity, combine, (1, 1, *window.size), (1, 1, *window.stride), padding
        )
