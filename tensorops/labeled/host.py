"""Excludes the host NumPy code for labels from compilers that trace bytecode."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

COMPILER_DISABLE_HOOKS: list[tuple[Callable[[], bool], Callable[..., Callable[..., object]]]] = []
"""Per compiler: a predicate for whether it is loaded, and its decorator that disables tracing."""


def disable_tracing(function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` so that it runs eagerly, between compiled graphs."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for is_loaded, disable in COMPILER_DISABLE_HOOKS:
            if is_loaded():
                return disable(function)(*args, **kwargs)  # type: ignore[return-value]
        return function(*args, **kwargs)

    return call
