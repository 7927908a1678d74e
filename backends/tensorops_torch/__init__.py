"""The PyTorch backend."""

# Importing either of these may load this backend, so both come before its modules.
import torch  # noqa: F401

import tensorops  # noqa: F401
from tensorops_torch.modules import to_torch_module

__all__ = ["to_torch_module"]
