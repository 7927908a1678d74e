"""How the benchmark of an op is declared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Masked(NamedTuple):
    """The result of a peer that computes a new mask. The mask is checked too."""

    values: Any
    valid: Any


class Peer(NamedTuple):
    """Hand-written code that applies only on some backends."""

    function: Function
    backends: tuple[str, ...]


@dataclass(frozen=True)
class Workload:
    """One op and its peers. Each parameter after the first names an attribute of `Operands`."""

    call: Function
    """Takes the op as a function, method or operator. Its `x` and `y` are masked tensors."""
    native: Function
    """Hand-written code. It takes a namespace of `frameworks.py`, and plain tensors."""
    peers: Mapping[str, Peer] = field(default_factory=dict)
    """Other hand-written implementations."""
    distribution: str = "normal"
    axis: int | None = None
    """The only axis to run on, or None for each axis."""
    ranks: tuple[int, ...] = (2, 3)
    masks: tuple[str, ...] = ("random", "padded")
    channels_first: bool = False
    """Whether `x` is (batch, features, time)."""
    differentiable: bool = True
    compilable: bool = True
    """False if the shape of the result depends on the values."""


EXEMPTIONS = {
    name: reason
    for reason, names in {
        "takes no tensor": "full zeros ones empty arange linspace eye broadcast_shapes split_seed "
        "random_normal random_uniform random_integers",
        "reads only the shape and dtype": "full_like zeros_like ones_like empty_like",
        "returns metadata": "dtype_name device_of is_cheap_to_read result_type can_cast isdtype "
        "finfo iinfo supports",
        "converts, waits or checks, and computes no values": "asarray from_dlpack to_numpy "
        "to_device synchronize require stop_gradient",
        "no peer draws the same samples; see random_numbers.py": "dropout random_categorical",
        "timed by the backward cases": "grad value_and_grad",
        "runs a function that the caller provides": "jit vmap scan cond while_loop",
    }.items()
    for name in names.split()
}
"""Why each op without a workload has none."""
