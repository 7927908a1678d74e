"""The base class of every backend's kernels."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

from tensorops.dtypes import DTYPES
from tensorops.errors import BackendError
from tensorops.kernels.primitives import Primitives
from tensorops.kernels.runtime import Runtime
from tensorops.kernels.standard import STANDARD_HELPERS, STANDARD_KERNELS, StandardKernels

PROVIDED_KERNELS: dict[str, Callable[..., Any]] = {}
"""The function of each decomposition, by name. Each is also a method of `Kernels`."""

_REQUIRED = ("to_numpy", "from_numpy", "slice_assign", "scatter", "erf")


class Kernels(Runtime, Primitives):
    """A backend: its runtime, its primitives, and its overrides of decompositions.

    Backends derive from `ArrayApiKernels`, a subclass.
    """

    required_overrides: tuple[str, ...] = ()
    """The overrides without which this backend would break a rule. All others are for speed."""

    def __init__(self, xp: Any, extra_dtypes: Mapping[str, Any] | None = None) -> None:
        self.xp = xp
        inherited = [
            name
            for name in STANDARD_KERNELS
            if name not in vars(self)
            and getattr(type(self), name, None) is getattr(StandardKernels, name, None)
        ]
        missing = [name for name in inherited + STANDARD_HELPERS if not hasattr(xp, name)]
        missing += [name for name in ("name", "tensor_types") if not hasattr(self, name)]
        missing += [
            name for name in _REQUIRED if getattr(type(self), name) is getattr(Kernels, name)
        ]
        if missing:
            raise BackendError(f"{type(self).__name__} lacks required: {', '.join(missing)}")
        for name in inherited:  # bound directly, which saves a call
            setattr(self, name, getattr(xp, name))
        natives = {name: getattr(xp, name) for name in DTYPES if hasattr(xp, name)}
        natives.update(extra_dtypes or {})
        self.native = {name: self.native_dtype(dtype) for name, dtype in natives.items()}
        self.dtype_info_by_native = {native: DTYPES[name] for name, native in self.native.items()}

    @property
    def plain(self) -> Self:
        """These kernels themselves."""
        return self

    def provided_only(self) -> Self:
        """Return a copy that ignores this backend's overrides of decompositions."""
        provided = {
            name: PROVIDED_KERNELS[name]
            for name in PROVIDED_KERNELS.keys() - {*self.required_overrides}
        }
        kernels = copy.copy(self)
        kernels.__class__ = type(f"Provided{type(self).__name__}", (type(self),), provided)
        for name in provided:
            vars(kernels).pop(name, None)
        return kernels
