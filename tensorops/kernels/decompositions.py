"""Kernels that are free functions over the primitives, and how a backend overrides them.

A call such as `softmax(k, x, axis)` runs the method of that name on `k`. That is the backend's
override if it has one, the mask rule if `k` is `MaskedKernels`, and otherwise the function itself.
An override declines by returning `NotImplemented`, and then the function runs.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, Protocol, cast

from tensorops.kernels.base import PROVIDED_KERNELS, Kernels
from tensorops.kernels.primitives import Primitives
from tensorops.kernels.standard import STANDARD_KERNELS

KERNELS: dict[str, "Decomposition[..., Any]"] = {}
"""Every decomposition, by name."""

FUSIBLE_KERNELS: list[str] = []
"""The names of the decompositions that a backend may compile, each as one program."""


class Decomposition[**P, R](Protocol):
    """A kernel that takes plain or masked kernels, and then its own arguments."""

    default: Callable[Concatenate[Kernels, P], R]
    """The function itself, for an override that builds on it."""

    def __call__(self, k: Primitives, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the mask rule, the override or the default, whichever `k` selects."""


def decomposition[**P, R](function: Callable[Concatenate[Kernels, P], R]) -> Decomposition[P, R]:
    """Declare a kernel. Its parameters that are not annotated as `Array` must be hashable."""
    kernel = inline_decomposition(function)
    FUSIBLE_KERNELS.append(function.__name__)
    return kernel


def inline_decomposition[**P, R](
    function: Callable[Concatenate[Kernels, P], R],
) -> Decomposition[P, R]:
    """Declare a kernel that is never compiled on its own.

    Use it for a single step, or for a kernel that takes functions, donates or reads values.
    """
    name = function.__name__
    if hasattr(Kernels, name) or name in STANDARD_KERNELS:
        raise TypeError(f"there already is a kernel named {name!r}")
    PROVIDED_KERNELS[name] = function
    setattr(Kernels, name, function)
    dispatch = KERNELS[name] = _generate_dispatch(function)
    dispatch.default = function
    return cast("Decomposition[P, R]", functools.update_wrapper(dispatch, function))


def _generate_dispatch(function: Any) -> Any:
    """Return `run_kernel` for one kernel, with its own parameters: `*args` would cost 0.4 µs."""
    spec, name = inspect.getfullargspec(function), function.__name__
    if spec.varkw:
        raise TypeError(f"the kernel {name} must name each keyword parameter")
    positional = spec.args[1:] + ([f"*{spec.varargs}"] if spec.varargs else [])
    keywords = ([] if spec.varargs or not spec.kwonlyargs else ["*"]) + spec.kwonlyargs
    arguments = ", ".join(positional + [f"{keyword}={keyword}" for keyword in spec.kwonlyargs])
    source = f"""def bind(_default):
    def {name}(_k, {", ".join(positional + keywords)}):
        _result = _k.{name}({arguments})
        return _default(_k, {arguments}) if _result is NotImplemented else _result
    return {name}"""
    scope: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), globals(), scope)
    dispatch = scope["bind"](function)
    dispatch.__defaults__, dispatch.__kwdefaults__ = spec.defaults, spec.kwonlydefaults
    return dispatch


def run_kernel(k: Primitives, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a primitive or a decomposition by name, in code that a family of ops shares."""
    result = getattr(k, name)(*args, **kwargs)
    return PROVIDED_KERNELS[name](k, *args, **kwargs) if result is NotImplemented else result
