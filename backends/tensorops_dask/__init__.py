"""The Dask backend: NumPy's kernels, run lazily and chunk by chunk."""

# Importing either of these may load this backend, so both come before its modules.
import dask.array  # noqa: F401

import tensorops  # noqa: F401
