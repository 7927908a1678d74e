"""Keeps float32 convolutions from being rounded to TF32, which is cuDNN's default.

As for matrix products, `torch.set_float32_matmul_precision("high")` allows the rounding.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from tensorops.kernels import Array
from tensorops_torch.private_api import assume_constant_result
from tensorops_torch.tensors import is_eager

_CONVOLUTION_FLAGS: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]


class _Tf32Suspension:
    """Turns the process-wide TF32 flag off while any thread is between `begin` and `end`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.depth = 0

    def begin(self, *_: Any) -> None:
        with self._lock:
            if self.depth == 0:
                self._saved = _CONVOLUTION_FLAGS.fp32_precision
                _CONVOLUTION_FLAGS.fp32_precision = "ieee"
            self.depth += 1

    def end(self, *_: Any) -> None:
        with self._lock:
            self.depth -= 1
            if self.depth == 0:
                _CONVOLUTION_FLAGS.fp32_precision = self._saved


_SUSPENSION = _Tf32Suspension()


@assume_constant_result
def _is_tf32_unrequested() -> bool:
    is_enabled = _SUSPENSION.depth > 0 or _CONVOLUTION_FLAGS.fp32_precision == "tf32"
    return bool(is_enabled and torch.backends.cuda.matmul.fp32_precision != "tf32")


def would_round(x: Array) -> bool:
    """Return whether a native convolution of `x` would use TF32 although matrix products do not."""
    if not x.is_cuda or x.dtype is not torch.float32 or torch.is_autocast_enabled("cuda"):
        return False
    return bool(_is_tf32_unrequested())


def is_accurate(x: Array) -> bool:
    """Return whether a native convolution of `x` can keep its precision. A graph stores no flag."""
    return not would_round(x) or is_eager()


def call_without_tf32(function: Callable[..., Array], *args: Any) -> Array:
    """Return the convolution `function(*args)`, with TF32 off in it and in its backward pass."""
    _SUSPENSION.begin()
    try:
        result = function(*args)
    finally:
        _SUSPENSION.end()
    if result.grad_fn is not None:
        result.grad_fn.register_prehook(_SUSPENSION.begin)
        result.grad_fn.register_hook(_SUSPENSION.end)
    return result
