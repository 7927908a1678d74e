"""Multi-head attention."""

import math
from typing import Any

from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, ShapeError
from tensorops.masked import MaskedTensor
from tensorops.nn.construction import (
    Initializer,
    as_bounded,
    as_count,
    as_input,
    check_divisible,
    create_full,
)
from tensorops.nn.layers import Linear, needs_dropout
from tensorops.nn.module import Module
from tensorops.protocols import AnyTensor, Operand, X

_LAYER = "MultiheadAttention"


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends with several heads, and projects the result.

    Args:
        embed_dim: The size of a query and of a result.
        num_heads: The number of heads, a divisor of `embed_dim`.
        dropout: The probability of dropping an attention weight in training.
        bias: Whether the projections have biases.
        add_bias_kv: Whether to append a learned key and value.
        add_zero_attn: Whether to append a key and a value of zeros.
        kdim: The size of a key; by default `embed_dim`.
        vdim: The size of a value; by default `embed_dim`.
        batch_first: Whether the batch axis precedes the sequence axis. PyTorch's default is False.
        seed: The seed of the initial parameters.
    """

    in_proj_weight: Any
    q_proj_weight: Any
    k_proj_weight: Any
    v_proj_weight: Any
    in_proj_bias: Any
    bias_k: Any
    bias_v: Any
    out_proj: Linear
    embed_dim: int
    num_heads: int
    dropout: float
    add_zero_attn: bool
    batch_first: bool

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        *,
        seed: Operand,
    ) -> None:
        width = as_count(_LAYER, "embed_dim", embed_dim)
        num_heads = as_count(_LAYER, "num_heads", num_heads)
        check_divisible(_LAYER, embed_dim=width, num_heads=num_heads)
        kdim = width if kdim is None else as_count(_LAYER, "kdim", kdim)
        vdim = width if vdim is None else as_count(_LAYER, "vdim", vdim)
        initializer, is_packed = Initializer(seed), kdim == vdim == width

        def draw_xavier(*shape: int) -> Any:
            return initializer.draw_uniform(shape, math.sqrt(6 / sum(shape)))

        self.in_proj_weight = draw_xavier(3 * width, width) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = [
            None if is_packed else draw_xavier(width, size) for size in (width, kdim, vdim)
        ]
        self.in_proj_bias = create_full(3 * width, 0, bias)
        self.bias_k, self.bias_v = [
            initializer.draw_normal((1, 1, width), width**-0.5) if add_bias_kv else None
            for _ in range(2)
        ]
        out_proj = Linear(width, width, seed=initializer.take_seed())
        self.out_proj = out_proj.replace(bias=create_full(width, 0, bias))
        self.embed_dim, self.num_heads = width, num_heads
        self.dropout = as_bounded(_LAYER, "dropout", dropout, 1)
        self.add_zero_attn, self.batch_first = bool(add_zero_attn), bool(batch_first)

    def __call__(
        self,
        query: X,
        key: AnyTensor,
        value: AnyTensor,
        key_padding_mask: AnyTensor | None = None,
        need_weights: bool = True,
        attn_mask: AnyTensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        *,
        seed: Operand | None = None,
    ) -> tuple[X, Any]:
        """Return the result, of the shape of `query`, and the attention weights or None.

        Masked-out keys get no weight, so masked input needs no `key_padding_mask`. As in PyTorch,
        a bool mask is true where a key is excluded, and a floating one is added to the scores.

        Args:
            query: The queries, of shape (batch, queries, embed_dim). The batch axis is optional.
            key: The keys, of shape (batch, keys, kdim).
            value: The values, of shape (batch, keys, vdim).
            key_padding_mask: A mask of shape (batch, keys), or None.
            need_weights: Whether to return the weights, which costs time and memory.
            attn_mask: A mask of shape (queries, keys) or (batch * num_heads, queries, keys).
            average_attn_weights: Whether the weights are the mean of the heads, of shape
                (batch, queries, keys), rather than (batch, num_heads, queries, keys).
            is_causal: Whether query `i` attends only to the keys up to `i`, if `attn_mask` is None.
            seed: The seed of the dropout.

        Raises:
            ShapeError: If the shapes are incompatible, or `is_causal` is true without `attn_mask`
                and the query and key counts differ.
            ValueError: If there is dropout and `seed` is None.
        """
        query, key, value = [as_input(_LAYER, x, self.out_proj.weight) for x in (query, key, value)]
        ops, has_batch = get_ops(self.out_proj.weight), query.ndim == 3
        q, k, v = self._project_inputs(query, key, value)
        bias = self._combine_masks(q, k, key_padding_mask, attn_mask, has_batch)
        has_dropout = needs_dropout(self, self.dropout, seed)
        # With `attn_mask`, PyTorch takes `is_causal` as a hint about that mask.
        is_causal = is_causal and attn_mask is None
        if is_causal and q.shape[1] != k.shape[1]:
            raise ShapeError(
                f"{_LAYER}: is_causal=True needs as many queries as keys, got {q.shape[1]} and "
                f"{k.shape[1]}; pass attn_mask"
            )
        extra_count = (self.bias_k is not None) + self.add_zero_attn
        if is_causal and (need_weights or has_dropout or extra_count):
            future = ops.full((q.shape[1],) * 2, -math.inf, dtype=q.dtype, device=ops.device_of(q))
            bias, is_causal = ops.triu(future, k=1) + (0 if bias is None else bias), False
        if extra_count:
            k, v = self._append_keys(k, self.bias_k), self._append_keys(v, self.bias_v)
            if bias is not None:
                bias = ops.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, extra_count)])
        q, k, v = [self._split_heads(x) for x in (q, k, v)]

        weights: Any = _compute_weights(q, k, bias) if need_weights or has_dropout else None
        if has_dropout:
            assert seed is not None
            weights = ops.dropout(weights, self.dropout, seed=seed)
            heads = ops.matmul(weights, v)
        else:
            heads = ops.attention(q, k, v, causal=is_causal, bias=bias)
        merged = ops.reshape(ops.swapaxes(heads, 1, 2), (q.shape[0], q.shape[2], self.embed_dim))
        result = self.out_proj(merged)

        if not need_weights:
            weights = None
        elif average_attn_weights:
            weights = ops.mean(weights, axis=1)
        if not has_batch:
            return result[0], None if weights is None else weights[0]
        return result if self.batch_first else ops.swapaxes(result, 0, 1), weights

    def _needs_seed(self) -> bool:
        return self.dropout > 0

    def _project_inputs(self, *inputs: Any) -> list[Any]:
        """Return the queries, keys and values, each of shape (batch, length, embed_dim)."""
        ops, width = get_ops(self.out_proj.weight), self.embed_dim
        weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        if self.in_proj_weight is not None:
            weights = [self.in_proj_weight[i * width : (i + 1) * width] for i in range(3)]
        given = [tuple(x.shape) for x in inputs]
        sizes, batch_axis = [weight.shape[1] for weight in weights], 0 if self.batch_first else 1
        if (
            [len(shape) for shape in given] not in ([2, 2, 2], [3, 3, 3])
            or [shape[-1] for shape in given] != sizes
            or given[1][:-1] != given[2][:-1]
            or (len(given[0]) == 3 and given[0][batch_axis] != given[1][batch_axis])
        ):
            raise ShapeError(
                f"{_LAYER}: query, key and value must have one batch size, the last two one "
                f"length, and last axes of sizes {sizes}; got shapes {given}"
            )
        results = []
        for index, (x, weight) in enumerate(zip(inputs, weights, strict=True)):
            bias = self.in_proj_bias
            bias = None if bias is None else bias[index * width : (index + 1) * width]
            x = ops.linear(x, weight, bias)
            if x.ndim == 2:
                results.append(ops.expand_dims(x, axis=0))
            else:
                results.append(x if self.batch_first else ops.swapaxes(x, 0, 1))
        return results

    def _combine_masks(
        self, q: Any, k: Any, key_padding_mask: Any, attn_mask: Any, has_batch: bool
    ) -> Any:
        """Return both masks as one term that broadcasts to the scores, or None."""
        ops, bias = get_ops(q), None
        batch_size, pair_shape = q.shape[0], (q.shape[1], k.shape[1])
        if attn_mask is not None:
            expected = [pair_shape, (batch_size * self.num_heads, *pair_shape)]
            bias = _convert_mask("attn_mask", attn_mask, expected, q)
            if bias.ndim == 3:
                bias = ops.reshape(bias, (batch_size, self.num_heads, *pair_shape))
        if key_padding_mask is not None:
            expected = [(batch_size, k.shape[1]) if has_batch else (k.shape[1],)]
            padding = _convert_mask("key_padding_mask", key_padding_mask, expected, q)
            padding = ops.reshape(padding, (batch_size, 1, 1, k.shape[1]))
            bias = padding if bias is None else bias + padding
        return bias

    def _append_keys(self, x: Any, learned: Any) -> Any:
        ops = get_ops(x)
        if learned is not None:
            x = ops.concat([x, ops.broadcast_to(learned, (x.shape[0], 1, self.embed_dim))], axis=1)
        return ops.pad(x, [(0, 0), (0, 1), (0, 0)]) if self.add_zero_attn else x

    def _split_heads(self, x: Any) -> Any:
        ops, head_size = get_ops(x), self.embed_dim // self.num_heads
        return ops.swapaxes(ops.reshape(x, (*x.shape[:2], self.num_heads, head_size)), 1, 2)


def _convert_mask(parameter: str, mask: Any, expected: list[Any], q: Any) -> Any:
    """Return one of PyTorch's masks as a plain term of the scores, -inf where it is masked out."""
    ops, mask = get_ops(q), as_input(_LAYER, mask, q)
    if tuple(mask.shape) not in expected:
        raise ShapeError(
            f"{_LAYER}: {parameter} must have shape {' or '.join([str(x) for x in expected])}, "
            f"got {tuple(mask.shape)}"
        )
    if not ops.isdtype(mask.dtype, ("bool", "real floating")):
        raise DTypeError(
            f"{_LAYER}: {parameter} must be bool or floating, got {ops.dtype_name(mask)}"
        )
    if ops.dtype_name(mask) == "bool":
        mask = ops.where(mask, -math.inf, 0.0)
    return ops.filled(ops.astype(mask, q.dtype, copy=False), -math.inf)


def _compute_weights(q: Any, k: Any, bias: Any) -> Any:
    """Return the softmax of the scores: 0 for an excluded key, and masked where a score is."""
    ops = get_ops(q)
    dtype = ops.result_type(q.dtype, k.dtype)
    wide = ops.result_type(dtype, "float32")
    scaled = ops.astype(q, wide, copy=False) * q.shape[-1] ** -0.5
    scores = ops.matmul(scaled, ops.matrix_transpose(ops.astype(k, wide, copy=False)))
    if bias is None:
        return ops.astype(ops.softmax(scores, axis=-1), dtype, copy=False)
    valid = ops.get_valid_mask(scores)
    visible = MaskedTensor(ops.filled(scores) + bias, valid=valid & (bias != -math.inf))
    weights = ops.astype(ops.filled(ops.softmax(visible, axis=-1)), dtype, copy=False)
    return MaskedTensor(weights, valid=valid) if isinstance(scores, MaskedTensor) else weights
