"""Runs each decomposition as one program. Op by op, it needs many dispatches and temporaries."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_args

import jax

from tensorops.kernels import Array, Kernels
from tensorops.kernels.base import PROVIDED_KERNELS
from tensorops.kernels.decompositions import FUSIBLE_KERNELS


def compile_decompositions(backend: type[Kernels]) -> None:
    """Compile each fusible kernel of `backend`: its override, or else the default."""
    for name in FUSIBLE_KERNELS:
        setattr(backend, name, _compile_kernel(getattr(backend, name), PROVIDED_KERNELS[name]))


def _compile_kernel(override: Callable[..., Any], default: Callable[..., Any]) -> Any:
    @functools.wraps(default)
    def run(*args: Any, **kwargs: Any) -> Any:
        result = override(*args, **kwargs)
        return default(*args, **kwargs) if result is NotImplemented else result

    parameters = inspect.signature(default).parameters.values()
    static = [parameter.name for parameter in parameters if not _holds_array(parameter.annotation)]
    return jax.jit(run, static_argnames=static)


def _holds_array(annotation: Any) -> bool:
    return annotation is Array or any(map(_holds_array, get_args(annotation)))
