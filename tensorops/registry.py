"""Finds and loads the kernels of installed backends."""

import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tensorops.errors import BackendError
from tensorops.forking import delay_fork
from tensorops.kernels import Kernels
from tensorops.kernels.tape import VariableBase

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_loaded: dict[str, Kernels] = {}


@cache
@delay_fork()
def _get_entry_points() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points  # slow to import

    return {entry.name: entry for entry in entry_points(group="tensorops.backends")}


def _is_bundled(name: str) -> bool:
    """Return whether the backend comes with tensorops. It is then named after its framework."""
    distribution = _get_entry_points()[name].dist
    return distribution is not None and distribution.name == "tensorops"


def _is_installed(name: str) -> bool:
    return not _is_bundled(name) or find_spec(name) is not None


def available_backends() -> list[str]:
    """Return the names of the installed backends, without importing their frameworks.

    The order is "numpy", "torch", "jax", then the others alphabetically.

    >>> from tensorops import available_backends
    >>> available_backends()[0]
    'numpy'
    """
    names = {*_loaded, *filter(_is_installed, _get_entry_points())}
    primary = [name for name in ("numpy", "torch", "jax") if name in names]
    return primary + sorted(names.difference(primary))


def has_backend(name: str) -> bool:
    """Return whether a backend is named `name`, even if its framework is not installed."""
    return name in _loaded or name in _get_entry_points()


def register(kernels: Kernels) -> Kernels:
    """Register `kernels` under `kernels.name`, which must be unused."""
    if has_backend(kernels.name):
        raise BackendError(f"register_backend: the name {kernels.name!r} is already registered")
    return _loaded.setdefault(kernels.name, kernels)


def load(name: str) -> Kernels:
    """Return the kernels of the backend called `name`."""
    if name in _loaded:
        return _loaded[name]
    if name not in _get_entry_points():
        known = ", ".join(sorted({*_loaded, *_get_entry_points()}))
        raise BackendError(f"there is no backend {name!r}; available backends: {known}")
    if not _is_installed(name):
        raise ImportError(
            f"the {name} backend requires an extra: pip install 'tensorops[{name}]'",
            name=name,
        )
    # Importing the framework may load this backend recursively; the first instance is kept.
    with delay_fork():
        return _loaded.setdefault(name, _get_entry_points()[name].load()())


def find_backend(tensor_type: type) -> Kernels | None:
    """Return the kernels of the backend whose tensors are of `tensor_type`, or None."""
    if issubclass(tensor_type, VariableBase):
        tensor_type = tensor_type.native_type
    for kernels in list(_loaded.values()):
        if issubclass(tensor_type, kernels.tensor_types):
            return kernels
    for name in sorted(
        _get_entry_points(), key=lambda name: not tensor_type.__module__.startswith(name)
    ):
        # A framework that was never imported has created no tensors.
        if name not in _loaded and (name in sys.modules or not _is_bundled(name)):
            is_likely = tensor_type.__module__.startswith(name)
            with suppress(*(() if is_likely else (Exception,))):
                if issubclass(tensor_type, load(name).tensor_types):
                    return load(name)
    return None
