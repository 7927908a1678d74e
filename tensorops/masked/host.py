"""Decides when padding and unpadding run on the host."""

from typing import Any

from tensorops.kernels import unwrap
from tensorops.ops import Ops


def should_use_host(ops: Ops[Any], x: Any) -> bool:
    """Return whether an op on `x` whose shapes change with every call should run in NumPy.

    Eager JAX compiles and caches a program for each new shape, which costs far more than a round
    trip to the host. The transfer would lose a tracer's gradient and a sharded array's layout.
    """
    if ops.name != "jax":
        return False
    values = unwrap(x)
    parts = [values] if values is x else [values, x._valid]
    return all([type(part) in ops._fast_path_types and len(part.devices()) == 1 for part in parts])
