"""The facts about each op that validation, masking and the backends read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tensorops.dtypes import STORED, Domain

Upcast = Literal["never", "mixed", "always"]


@dataclass(frozen=True)
class OpSpec:
    """The facts about one op. A decorator on its `def` registers them."""

    domain: Domain = STORED
    """The dtypes that it accepts, and the dtype that it computes each in."""

    upcast: Upcast = "never"
    """When half precision computes in float32: if "mixed" with an operand that it would round,
    or "always", and then bools compute in uint8."""

    takes_scalar: bool = False
    """Whether its kernel takes a Python number that fits the first operand as the second."""


SPECS: dict[str, OpSpec] = {}
"""Every op's spec, by name."""


def op_spec[F: Callable[..., Any]](
    domain: Domain = STORED, *, upcast: Upcast = "mixed"
) -> Callable[[F], F]:
    """Return a decorator that registers the `OpSpec` of a method, and leaves it unchanged."""

    def register(method: F) -> F:
        SPECS[method.__name__] = OpSpec(
            domain, "never" if domain is STORED and upcast == "mixed" else upcast
        )
        return method

    return register
