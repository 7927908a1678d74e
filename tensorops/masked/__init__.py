"""`MaskedTensor`. Nothing here names a framework."""

from tensorops.masked.tensor import MaskedTensor

__all__ = ["MaskedTensor"]
