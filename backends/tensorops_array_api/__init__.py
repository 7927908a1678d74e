"""Kernels from any Array API namespace: the base of every backend."""

import tensorops  # noqa: F401  First, since it may load a backend, which imports this package.
from tensorops_array_api.kernels import ArrayApiKernels

__all__ = ["ArrayApiKernels"]
