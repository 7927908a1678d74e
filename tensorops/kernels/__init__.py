"""What a backend supplies, and the means to build other kernels from it.

Kernels trust their arguments. `Ops` has already checked shapes, made axes non-negative and
cast the operands to one dtype.
"""

from tensorops.kernels.autodiff import Vjp, vjp_rule
from tensorops.kernels.base import Kernels
from tensorops.kernels.decompositions import decomposition, inline_decomposition, run_kernel
from tensorops.kernels.masked_base import MaskedTensorBase, replace_values, unwrap
from tensorops.kernels.masking import MaskedKernels, derive_mask_rule, mask_rule
from tensorops.kernels.primitives import Primitives
from tensorops.kernels.standard import Array

__all__ = [
    "Array",
    "Kernels",
    "MaskedKernels",
    "MaskedTensorBase",
    "Primitives",
    "Vjp",
    "decomposition",
    "derive_mask_rule",
    "inline_decomposition",
    "mask_rule",
    "replace_values",
    "run_kernel",
    "unwrap",
    "vjp_rule",
]
