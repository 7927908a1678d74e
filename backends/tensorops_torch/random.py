"""PyTorch's random words. On the CPU, NumPy's kernels generate them, eager or compiled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling, is_exporting

from tensorops import registry
from tensorops.kernels import Array
from tensorops.ops.random_words import Stream, generate_words
from tensorops.shapes import Shape
from tensorops_cpu import TEAM_RUNNER
from tensorops_torch.openmp import run_on_team
from tensorops_torch.tensors import TorchTensors

_OPERATOR = "tensorops::generate_words"
"""Inductor needs many seconds to compile each inlined generator, and its loop is no faster."""


def _generate_on_host(
    key: Array, name: str, part: int, origin: Sequence[int], shape: Sequence[int]
) -> Array:
    host_key, numpy_kernels = registry.load("torch").to_numpy(key), registry.load("numpy")
    token = TEAM_RUNNER.set(run_on_team)
    try:
        words = generate_words(numpy_kernels, host_key, (name, part), tuple(origin), tuple(shape))
    finally:
        TEAM_RUNNER.reset(token)
    return torch.from_numpy(np.ascontiguousarray(words))


def _generate_for_each_key(_: Any, axes: Any, keys: Array, *arguments: Any) -> tuple[Array, int]:
    rows = [torch.ops.tensorops.generate_words(key, *arguments) for key in keys.unbind(axes[0])]
    return torch.stack(rows) if rows else keys.new_empty((0, *arguments[-1])), 0


torch.library.define(
    _OPERATOR, "(Tensor key, str name, int part, SymInt[] origin, SymInt[] shape) -> Tensor"
)
torch.library.impl(_OPERATOR, "cpu", _generate_on_host)
torch.library.register_fake(_OPERATOR, lambda key, name, part, origin, shape: key.new_empty(shape))
torch.library.register_vmap(_OPERATOR, _generate_for_each_key)


class TorchRandom(TorchTensors):
    """The generator on the CPU."""

    def generate_words(self, key: Array, stream: Stream, origin: Shape, shape: Shape) -> Array:
        # An exported program must run without this package.
        if is_dynamo_compiling() and key.is_cpu and not is_exporting():
            return torch.ops.tensorops.generate_words(key, *stream, origin, shape)
        if self.is_cheap_to_read(key):
            return _generate_on_host(key, *stream, origin, shape)
        return NotImplemented
