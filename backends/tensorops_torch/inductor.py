"""Formulas for the ops whose generated CPU code is less accurate than PyTorch's eager kernels."""

import math
from typing import Any

import torch

from tensorops.kernels import Array


def generates_code_for(x: Array) -> bool:
    """Return whether an op on `x` may be compiled to CPU code by Inductor."""
    return torch.compiler.is_compiling() and x.is_cpu and x.dtype.is_floating_point


def atanh(x: Array) -> Array:
    """Keep the precision near zero, which `log((1 + x) / (1 - x))` loses."""
    return (torch.log1p(x) - torch.log1p(-x)) / 2


def acosh(x: Array) -> Array:
    """Do not overflow where `x * x` would."""
    return torch.where(x > 1e9, torch.log(x) + math.log(2), torch.acosh(x))


def erf(x: Array) -> Array:
    """Use the series near zero, where the single-precision polynomial is inaccurate."""
    if x.dtype is torch.float64:
        return torch.erf(x)
    small = x.clamp(-0.25, 0.25)
    square = small * small
    series = small * (1 - square * (1 / 3 - square * (1 / 10 - square * (1 / 42 - square / 216))))
    return torch.where(x == small, series * (2 / math.sqrt(math.pi)), torch.erf(x))


def remainder(x: Array, divisor: Any) -> Array:
    """Stay exact for large quotients and infinite divisors, unlike `x - floor(x / d) * d`."""
    result = torch.fmod(x, divisor)
    return torch.where((result != 0) & ((result < 0) != (divisor < 0)), result + divisor, result)
