"""The functions of `torch.nn.functional` that normalize channels or compute a loss."""

from typing import Any

import torch

from tensorops.errors import MaskError
from tensorops.kernels import unwrap
from tensorops.masked import MaskedTensor
from tensorops.ops.normalization import get_batch_axes
from tensorops.shapes import make_axis_shape
from tensorops_array_api.function_overrides.base import Arguments, FunctionOverride, NativeCall

LOSS_ADVICE = (
    "pass only the valid elements, selected with one mask. For an elementwise loss: "
    "keep = input.valid; loss(input.values[keep], target[keep]). For logits with the classes on "
    "the last axis: keep = input.valid.all(-1), with the same indexing. If target is masked, "
    "use keep & target.valid and target.values"
)


def _upcast_half(ops: Any, x: Any) -> Any:
    return ops.astype(x, torch.promote_types(x.dtype, torch.float32), copy=False)


class _ChannelNormalization(FunctionOverride):
    """The rule computes the result. The native function checks the arguments on a sample."""

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        statistics = [arguments.get(key) for key in ("running_mean", "running_var")]
        if not call.is_native_backend or any([isinstance(x, MaskedTensor) for x in statistics]):
            return None
        values = unwrap(arguments["input"])
        # Copies, since the native function updates the running statistics.
        sample = self.map_tensors(
            {**arguments, "input": None}, lambda x: unwrap(x).detach().clone()
        )
        shape = [size if axis == 1 else min(size, 2) for axis, size in enumerate(values.shape)]
        sample["input"] = values.new_ones(shape)
        dtype = call.run(sample).dtype
        return call.ops.astype(self.apply_rule(call, arguments), dtype, copy=False)


def _group_norm(
    ops: Any, input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    return ops.group_norm(input, num_groups, weight, bias, eps=eps)


def _batch_norm(
    ops: Any,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    if not training:
        return ops.batch_norm(input, weight, bias, mean=running_mean, var=running_var, eps=eps)
    if running_mean is not None:
        constant = _upcast_half(ops, ops.stop_gradient(input))
        axes = get_batch_axes(input.ndim)
        statistics = ops.mean(constant, axis=axes), ops.var(constant, axis=axes, correction=1)
        for running, statistic in zip((running_mean, running_var), statistics, strict=True):
            # A channel with too few valid elements keeps its value.
            updated = ops.filled(running * (1 - momentum) + statistic * momentum, running)
            running.detach().copy_(updated)
    return ops.batch_norm(input, weight, bias, eps=eps)


class _CrossEntropy(FunctionOverride):
    """`cross_entropy` with class indices, where the native function checks a sample."""

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        if not call.is_native_backend or isinstance(arguments.get("weight"), MaskedTensor):
            return None
        logits, target = unwrap(arguments["input"]), unwrap(arguments["target"])
        if target.shape == logits.shape:  # class probabilities
            return None
        axis = min(logits.ndim - 1, 1)
        shape = [size if n == axis else min(size, 1) for n, size in enumerate(logits.shape)]
        sample = {
            "input": logits.new_zeros(shape),
            "target": target.new_zeros([min(size, 1) for size in target.shape]),
        }
        dtype = call.run({**arguments, **sample}).dtype
        return call.ops.astype(self.apply_rule(call, arguments), dtype, copy=False)

    def make_error(self, cause: str, advice: str) -> MaskError:
        return super().make_error(cause, LOSS_ADVICE)


def _cross_entropy(
    ops: Any,
    input: Any,
    target: Any,
    weight: Any = None,
    ignore_index: Any = -100,
    reduction: Any = "mean",
    label_smoothing: Any = 0.0,
) -> Any:
    axis, smoothing = min(input.ndim - 1, 1), label_smoothing
    logits = _upcast_half(ops, input)
    target = ops.astype(target, torch.int64, copy=False)
    is_kept = target != ignore_index
    labels = MaskedTensor(target, valid=is_kept)
    if weight is None:
        losses = ops.cross_entropy(logits, labels, axis=axis, label_smoothing=smoothing)
        label_weights = ops.ones_like(losses)
    else:
        losses = ops.cross_entropy(logits, labels, axis=axis)
        label_weights = losses._with_values(unwrap(ops.take(weight, labels)))
        losses = losses * label_weights
        if smoothing:  # each class contributes with its own weight
            rows = MaskedTensor(logits, valid=losses.valid.unsqueeze(axis))
            weighted = ops.log_softmax(rows, axis=axis) * weight.reshape(
                make_axis_shape(axis, input.ndim, -1)
            )
            losses = losses * (1 - smoothing) - ops.mean(weighted, axis=axis) * smoothing
    losses = ops.where(is_kept, losses, 0)  # an ignored label has a valid loss of 0
    if reduction == "none":
        return losses
    total = ops.sum(losses)
    return total if reduction == "sum" else total / label_weights.filled(0).sum()


OVERRIDE_BY_NAME: dict[str, FunctionOverride] = {
    "group_norm": _ChannelNormalization(_group_norm, operands="input weight bias"),
    "batch_norm": _ChannelNormalization(
        _batch_norm, operands="input running_mean running_var weight bias"
    ),
    "cross_entropy": _CrossEntropy(
        _cross_entropy,
        parameters="input target weight size_average ignore_index reduce reduction label_smoothing",
        operands="input target weight",
        unsupported={"size_average": None, "reduce": None},
    ),
}
"""Only for `torch.nn.functional`: `torch.batch_norm` takes its arguments in another order."""
