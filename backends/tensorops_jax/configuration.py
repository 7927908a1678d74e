"""Keeps JAX's global options from changing what a kernel computes."""

from collections.abc import Callable
from typing import Any

import jax

_config: Any = jax.config
_64_BIT_NAMES = ("int64", "uint64", "float64", "complex128")
_ALLOW_X64 = type(_config.jax_explicit_x64_dtypes).ALLOW

# The first line calls the user's function, under the user's options. The rest compute nothing.
_UNWRAPPED = """
    jit value_and_grad vmap scan cond while_loop
    get_accumulator_dtype allows_donation check_dtype is_colocated device_of dtype_of enable_64_bits
    is_cheap_to_read is_compiling
    canonicalize_tensor quietly tracks_gradient
""".split()  # noqa: SIM905


def has_64_bit_dtypes() -> bool:
    """Return whether JAX makes 64-bit arrays, at least when their dtype is explicit."""
    return bool(_config.jax_enable_x64) or _config.jax_explicit_x64_dtypes is _ALLOW_X64


def wrap_kernels(kernels: Any) -> None:
    """Make each kernel of `kernels` run with the options that it was written for."""
    for name in dir(kernels):
        if not name.startswith("_") and name not in _UNWRAPPED and callable(getattr(kernels, name)):
            setattr(kernels, name, _wrap_kernel(getattr(kernels, name)))


def _is_64_bit(argument: Any) -> bool:
    """Return whether `argument` is a 64-bit array or `DType`."""
    return getattr(getattr(argument, "dtype", argument), "name", None) in _64_BIT_NAMES


def _wrap_kernel(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run_kernel(*args: Any, **options: Any) -> Any:
        is_default = _config.jax_numpy_rank_promotion == "allow"
        if is_default and _config.jax_explicit_x64_dtypes is not _ALLOW_X64:
            return kernel(*args, **options)
        # With only explicit 64-bit dtypes, JAX would round every scalar operand to 32 bits.
        needs_x64 = has_64_bit_dtypes() and any(map(_is_64_bit, jax.tree.leaves(args)))
        with jax.numpy_rank_promotion("allow"), jax.enable_x64(_config.jax_enable_x64 or needs_x64):
            return kernel(*args, **options)

    return run_kernel
