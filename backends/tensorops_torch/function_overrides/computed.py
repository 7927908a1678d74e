"""PyTorch's reductions, ordering functions, contractions and layers."""

from numbers import Integral
from typing import Any

import torch

from tensorops.kernels import unwrap
from tensorops.masked import MaskedTensor
from tensorops.ops.extrema import WithIndices
from tensorops_array_api.function_overrides.base import (
    Arguments,
    FunctionOverride,
    NativeCall,
    Rule,
)
from tensorops_array_api.function_overrides.strategies import Computed
from tensorops_torch.function_overrides.elementwise import make_elementwise_override
from tensorops_torch.function_overrides.structural import flatten_dims

# Reductions. `Computed` has cast the operand to `dtype` before a rule runs.


def _reduce(ops: Any, op: str, input: Any, dim: Any, keepdim: Any, **options: Any) -> Any:
    """Apply the reduction `op`. To PyTorch an empty `dim` means all, and a 0-d tensor has dim 0."""
    is_empty = isinstance(dim, (list, tuple)) and not dim and op not in ("all", "any")
    axis = None if is_empty or not input.ndim else dim
    return getattr(ops, op)(input, axis=axis, keepdims=keepdim, **options)


def _make_reduction_override(op: str) -> FunctionOverride:
    return Computed(
        lambda ops, input, dim=None, keepdim=False, *, dtype=None: _reduce(
            ops, op, input, dim, keepdim
        ),
        promotes=op not in ("argmax", "argmin", "count_nonzero"),
    )


def _make_variance_override(op: str) -> FunctionOverride:
    def rule(
        ops: Any,
        input: Any,
        dim: Any = None,
        unbiased: Any = True,
        keepdim: Any = False,
        *,
        correction: Any = None,
    ) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        correction = int(unbiased) if correction is None else correction
        return _reduce(ops, op, input, dim, keepdim, correction=correction)

    return Computed(rule)


class _Extremum(Computed):
    """`torch.max` or `torch.min`, which is elementwise if its second argument is a tensor."""

    def __init__(self, op: str) -> None:
        def rule(ops: Any, input: Any, dim: Any = None, keepdim: Any = False) -> Any:
            if dim is None:
                return getattr(ops, op)(input)
            return _apply_along(ops, f"{op}_with_indices", input, dim, keepdims=keepdim)

        super().__init__(rule)
        self.elementwise = make_elementwise_override(f"{op}imum").with_name(op)

    def dispatch_call(self, call: NativeCall) -> Any:
        second = call.args[1] if len(call.args) > 1 else call.kwargs.get("other")
        if second is None or isinstance(second, Integral):
            return super().dispatch_call(call)
        return self.elementwise.dispatch_call(call)


def _apply_along(ops: Any, op: Any, input: Any, dim: Any, **options: Any) -> Any:
    """Apply `op` along `dim`. To PyTorch a 0-d tensor has one element on dim 0."""
    function = getattr(ops, op) if isinstance(op, str) else op
    if input.ndim:
        return function(input, axis=dim, **options)
    result = function(ops.reshape(input, 1), axis=dim, **options)
    if isinstance(result, tuple):
        return WithIndices(*[ops.reshape(x, ()) for x in result])
    return ops.reshape(result, ())


def _make_cumulative_override(op: str) -> FunctionOverride:
    return Computed(lambda ops, input, dim, dtype=None: _apply_along(ops, op, input, dim))


def _make_softmax_override(op: str) -> FunctionOverride:
    def rule(ops: Any, input: Any, dim: Any = None) -> Any:
        implicit_dim = 0 if input.ndim in (0, 1, 3) else 1
        return _apply_along(ops, op, input, implicit_dim if dim is None else dim)

    # `torch.softmax` has `dtype` in the position of `_stacklevel`; the rule reads neither.
    return Computed(rule, parameters="input dim _stacklevel dtype")


def _vector_norm(
    ops: Any, x: Any, ord: Any = 2, dim: Any = None, keepdim: Any = False, *, dtype: Any = None
) -> Any:
    return _reduce(ops, "vector_norm", x, dim, keepdim, ord=ord)


def _normalize(ops: Any, input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12) -> Any:
    return input / ops.clamp(_vector_norm(ops, input, p, dim, True), eps)


# Ordering


def _sort(
    ops: Any, input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = False
) -> Any:
    def sort_with_indices(x: Any, axis: int) -> Any:
        order = ops.argsort(x, axis=axis, descending=descending)
        values = ops.gather(x, order, axis=axis)
        return WithIndices(values, values._with_values(order))

    return _apply_along(ops, sort_with_indices, input, dim)


def _topk(ops: Any, input: Any, k: Any, dim: Any = -1, largest: Any = True) -> Any:
    if largest:
        return _apply_along(ops, lambda x, axis: ops.top_k(x, k, axis=axis), input, dim)
    return WithIndices(*[torch.narrow(x, dim, 0, k) for x in _sort(ops, input, dim)])


# Layers


class _Normalization(FunctionOverride):
    """`layer_norm` or `rms_norm`: native if whole rows are masked out, and else `rule` on rows."""

    def __init__(self, rule: Rule, parameters: str) -> None:
        super().__init__(rule, parameters=parameters, operands="input weight bias")

    def compute_result(self, call: NativeCall, arguments: Arguments) -> Any:
        if not call.is_native_backend:
            return None
        ops, x = call.ops, MaskedTensor(arguments["input"])
        row_rank = len(arguments["normalized_shape"])
        batch_rank = max(x.ndim - row_rank, 0)
        parameters = [arguments.get(key) for key in ("weight", "bias")]
        plain = self.map_tensors(arguments, unwrap)
        if (
            all([size == 1 for size in x._valid.shape[batch_rank:]])
            and not any([isinstance(parameter, MaskedTensor) for parameter in parameters])
            and arguments.get("eps") != 0  # or a filled row would put NaN in the weight's gradient
        ):
            tensors = [tensor for tensor in (x.values, *parameters) if tensor is not None]
            if any([ops.kernels.tracks_gradient(tensor) for tensor in tensors]):
                plain["input"] = x.filled(0)
            return x._with_values(call.run(plain))
        plain["input"] = x.values[(slice(1),) * batch_rank]
        dtype = call.run(plain).dtype
        flattened = self.map_tensors(arguments, lambda tensor: flatten_dims(ops, tensor, -row_rank))
        rows = self.apply_rule(call, flattened)
        return ops.astype(ops.reshape(rows, x.shape), dtype, copy=False)


def _layer_norm(ops: Any, input: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    return ops.layer_norm(input, weight, bias, eps=eps)


def _rms_norm(ops: Any, input: Any, weight: Any = None, eps: Any = None) -> Any:
    default_eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return ops.rms_norm(input, weight, eps=default_eps if eps is None else eps)


def _attention(
    ops: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Any:
    is_bool = attn_mask is not None and ops.isdtype(attn_mask.dtype, "bool")
    return ops.attention(
        query,
        key,
        value,
        causal=is_causal,
        q_offset=0 if is_causal else None,  # PyTorch aligns the first query with the first key
        mask=attn_mask if is_bool else None,
        bias=None if is_bool else attn_mask,
        scale=scale,
        enable_gqa=enable_gqa,
    )


def _einsum(ops: Any, equation: Any, *operands: Any) -> Any:
    is_listed = len(operands) == 1 and isinstance(operands[0], (list, tuple))
    return ops.einsum(equation, *(operands[0] if is_listed else operands))


_REDUCTIONS = "sum prod mean argmax argmin all any logsumexp count_nonzero".split()  # noqa: SIM905

OVERRIDE_BY_NAMES: dict[str, FunctionOverride] = {
    **{op: _make_reduction_override(op) for op in _REDUCTIONS},
    **{f"a{op}": _make_reduction_override(op) for op in ("max", "min")},
    **{op: _Extremum(op) for op in ("max", "min")},
    **{op: _make_variance_override(op) for op in ("var", "std")},
    **{op: _make_softmax_override(op) for op in ("softmax", "log_softmax")},
    **{f"cum{op}": _make_cumulative_override(f"cumulative_{op}") for op in ("sum", "prod")},
    "vector_norm": Computed(_vector_norm),
    "normalize": Computed(_normalize, parameters="input p dim eps out"),
    "sort": Computed(_sort),
    "argsort": Computed(
        lambda ops, input, dim=-1, descending=False, *, stable=False: _apply_along(
            ops, "argsort", input, dim, descending=descending
        ),
        promotes=False,
    ),
    "topk": Computed(_topk, parameters="input k dim largest sorted"),
    "matmul": Computed(
        lambda ops, input, other: ops.matmul(input, other),
        operands="input other",
        probes_floats=False,
    ),
    "mm bmm": Computed(lambda ops, input, mat2: ops.matmul(input, mat2), operands="input mat2"),
    "einsum": Computed(_einsum, operands="operands"),
    "linear": Computed(
        lambda ops, input, weight, bias=None: ops.linear(input, weight, bias),
        operands="input weight bias",
        probes_floats=False,
    ),
    "scaled_dot_product_attention": Computed(
        _attention,
        parameters="query key value attn_mask dropout_p is_causal",
        operands="query key value attn_mask",
        unsupported={"dropout_p": 0.0},
        promotes=False,
        probes_floats=False,
    ),
    "layer_norm": _Normalization(
        _layer_norm, "input normalized_shape weight bias eps cudnn_enable"
    ),
    "rms_norm": _Normalization(_rms_norm, "input normalized_shape weight eps"),
}
