"""Runs the fused loops on large CPU tensors without a copy, and defines their gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy
from torch.compiler import is_compiling, is_dynamo_compiling

import tensorops_cpu
from tensorops import registry, shapes
from tensorops.dtypes import Scalar
from tensorops.kernels import Array
from tensorops.ops.quantiles import quantiles_where
from tensorops.ops.summation import count_where
from tensorops.shapes import Shape
from tensorops_torch import small
from tensorops_torch.openmp import TeamKernels
from tensorops_torch.private_api import (
    count_dispatch_modes,
    count_pre_dispatch_modes,
    has_storage_object,
    is_forward_mode,
    is_zero_tensor,
)
from tensorops_torch.tensors import TorchTensors, is_eager

_FLOAT_DTYPES = (torch.float32, torch.float64)
_FILL_DTYPES = (*_FLOAT_DTYPES, torch.bool, torch.uint8, torch.int32, torch.int64)


tensorops_cpu.THREAD_LIMITS.append(torch.get_num_threads)


def get_loops(x: Array, *others: Array) -> Any:
    """Return the fused kernels if `x` is large and no tracer, transform or mode is active."""
    # The size is read second, since a compiler would guard on it.
    if is_compiling() or x.numel() < tensorops_cpu.MIN_SIZE or not (is_eager() and x.is_cpu):
        return None
    if count_dispatch_modes() or count_pre_dispatch_modes() or is_forward_mode():
        return None
    for tensor in (x, *others):
        if type(tensor) not in TorchTensors.fast_path_types or not has_storage_object(tensor):
            return None
        if is_zero_tensor(tensor) or not tensor.numel():  # autograd creates zeros without storage
            return None
    module = tensorops_cpu.get_fused_kernels(x.numel())
    return module and TeamKernels(module)


def _is_small(x: Array) -> bool:
    """Return whether `x` is an eager float CPU tensor below `MIN_SIZE`, with no gradient."""
    if is_dynamo_compiling() or type(x) is not Tensor or x.requires_grad:
        return False
    is_small = x.is_cpu and x.dtype in _FLOAT_DTYPES and x.numel() < tensorops_cpu.MIN_SIZE
    return is_small and is_eager() and not is_forward_mode()


def _view_as_numpy(x: Array) -> Any:
    """Return a view for one call. `x.numpy()` would make `x` permanently non-resizable."""
    return np.from_dlpack(x.detach().resolve_neg())


class _Fill(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Array, valid: Array, value: Scalar, fused: Any) -> Array:
        ctx.save_for_backward(valid)
        return from_numpy(fused.fill(_view_as_numpy(x), _view_as_numpy(valid), value))

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[Any, ...]:
        (valid,) = ctx.saved_tensors
        return registry.load("torch").fill(gradient, valid, 0), None, None, None


class _MaskedSum(torch.autograd.Function):
    """Gives a masked sum or mean, already computed, its gradient."""

    @staticmethod
    def forward(ctx: Any, x: Array, valid: Array, result: Any, count: Array | None) -> Array:
        ctx.save_for_backward(valid, count)
        ctx.shape = x.shape
        return from_numpy(result)

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[Any, ...]:
        valid, count = ctx.saved_tensors
        scaled = gradient if count is None else gradient / count.clamp(min=1)
        return registry.load("torch").fill(scaled.expand(ctx.shape), valid, 0), None, None, None


_fill: Any = _Fill.apply
_masked_sum: Any = _MaskedSum.apply


class TorchMaskedKernels(TorchTensors):
    """Fills and masked reductions."""

    def fill(self, x: Array, valid: Array, value: Scalar) -> Array:
        fused = get_loops(x, valid)
        if fused and x.dtype in _FILL_DTYPES:
            if self.tracks_gradient(x):
                return _fill(x, valid, value, fused)
            return from_numpy(fused.fill(_view_as_numpy(x), _view_as_numpy(valid), value))
        return torch.where(valid, x, bool(value) if x.dtype is torch.bool else value)

    def count_where(self, valid: Array, shape: Shape, axis: Shape, keepdims: bool) -> Array:
        if not get_loops(valid):
            return NotImplemented
        # PyTorch would first convert the whole mask to int64.
        return torch.as_tensor(
            count_where(registry.load("numpy"), _view_as_numpy(valid), shape, axis, keepdims),
            device="cpu",
        )

    def reduce_where(
        self, op: str, x: Array, valid: Array, axis: Shape, keepdims: bool, correction: float
    ) -> tuple[Array, Array]:
        if _is_small(x) and len(axis) == 1 and valid.shape == x.shape:
            small_result = small.reduce_where(self, op, x, valid, axis, keepdims, correction)
            if small_result is not None:
                return small_result
        fused = get_loops(x, valid)
        tracked = fused and self.tracks_gradient(x) and not op.startswith("arg")
        is_fusable = fused and x.dtype in _FLOAT_DTYPES and (not tracked or op in ("sum", "mean"))
        outputs = is_fusable and fused.reduce_where(
            op, _view_as_numpy(x), _view_as_numpy(valid), axis, correction
        )
        if not outputs:
            return NotImplemented
        result, result_valid, *count = outputs
        shape = shapes.get_reduced_shape(x.shape, axis, keepdims)
        result_valid = from_numpy(np.ascontiguousarray(result_valid).reshape(shape))
        result = np.ascontiguousarray(result)
        if not tracked:
            return from_numpy(result.reshape(shape)), result_valid
        divisor = from_numpy(count[0]) if op == "mean" else None
        return _masked_sum(x, valid, result, divisor).reshape(shape), result_valid

    def softmax_where(self, op: str, x: Array, valid: Array, axis: int) -> Array:
        fused = get_loops(x, valid) if op == "softmax" and x.dtype in _FLOAT_DTYPES else None
        if not fused or self.tracks_gradient(x):
            return NotImplemented
        weights, totals = map(
            from_numpy, fused.compute_softmax_terms(_view_as_numpy(x), _view_as_numpy(valid), axis)
        )
        return weights.div_(totals)

    def quantiles_where(self, x: Array, valid: Array, levels: Sequence[float]) -> Array:
        if not get_loops(x, valid) or self.tracks_gradient(x):
            return NotImplemented
        numpy_kernels = registry.load("numpy")  # whose sort is vectorized
        with numpy_kernels.quiet():
            return from_numpy(
                quantiles_where(numpy_kernels, _view_as_numpy(x), _view_as_numpy(valid), levels)
            )
