"""The JAX backend."""

# Importing either of these may load this backend, so both come before its modules.
import jax  # noqa: F401

import tensorops  # noqa: F401
