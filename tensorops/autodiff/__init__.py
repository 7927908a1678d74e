"""The tensors that a function receives from `grad`, on a backend that has no gradients itself."""

from tensorops.autodiff.variable import Variable

__all__ = ["Variable"]
