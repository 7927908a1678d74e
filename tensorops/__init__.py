"""Write tensor code once, with masks that never leak, for NumPy, PyTorch and JAX."""

import importlib
import warnings
from typing import TYPE_CHECKING

from tensorops import (
    autodiff,  # noqa: F401  It defines the tensors that `grad` passes.
    tree,
)
from tensorops.dispatch import get_ops, register_backend
from tensorops.errors import (
    AxisError,
    BackendError,
    DTypeError,
    MaskError,
    ShapeError,
    TensorOpsError,
    UnsupportedError,
)
from tensorops.import_hooks import when_imported, when_imported_with_wrapper
from tensorops.masked import MaskedTensor
from tensorops.ops import Ops
from tensorops.protocols import Tensor
from tensorops.registry import available_backends
from tensorops.serialization import load, save
from tensorops.sparse import sparse_to_dense_mask, sparse_to_dense_mask_grad

__version__ = "0.1.0"

__all__ = [
    "AxisError",
    "BackendError",
    "DTypeError",
    "MaskError",
    "MaskedTensor",
    "Ops",
    "ShapeError",
    "Tensor",
    "TensorOpsError",
    "UnsupportedError",
    "available_backends",
    "get_ops",
    "load",
    "register_backend",
    "save",
    "sparse_to_dense_mask",
    "sparse_to_dense_mask_grad",
    "tree",
]

if not TYPE_CHECKING:  # to a type checker, this would make every misspelling an attribute

    def __getattr__(name):
        """Import a subpackage lazily, to keep `import tensorops` fast."""
        if name in ("labeled", "nn", "strided", "testing"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _load_backend_eagerly(module: str) -> None:
    """Load a backend on import of its framework, which may receive a `MaskedTensor` first."""
    framework = module.partition(".")[0]
    try:
        get_ops(framework)
    except Exception as error:  # the user's own import of the framework must not fail
        warnings.warn(f"tensorops cannot load its {framework} backend: {error!r}", stacklevel=2)


when_imported("jax", _load_backend_eagerly)
# These two backends need array-api-compat's module fully initialized.
when_imported_with_wrapper("torch", "array_api_compat.torch", _load_backend_eagerly)
when_imported_with_wrapper("dask.array", "array_api_compat.dask.array", _load_backend_eagerly)
