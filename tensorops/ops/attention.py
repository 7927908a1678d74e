"""The attention op: validation, and the grouping of heads."""

import math
from types import NoneType
from typing import Any, overload

from tensorops import shapes
from tensorops.dtypes import BOOL, INT, ORDERED_AS_FLOAT
from tensorops.errors import DTypeError, MaskError, ShapeError
from tensorops.kernels import Array, MaskedTensorBase
from tensorops.ops.attention_kernels import Offset, attention
from tensorops.ops.base import OpsBase
from tensorops.ops.literals import as_real
from tensorops.ops.spec import op_spec
from tensorops.protocols import AnyTensor, Index, M, Operand, T, X
from tensorops.shapes import Shape

_OP = "attention"


def _check_shapes(q: Shape, k: Shape, v: Shape, enable_gqa: bool) -> tuple[Shape, int]:
    """Return the leading axes of the result, and the number of query heads per key head."""
    for shape in (q, k, v):
        shapes.check_rank(_OP, shape, 3 if enable_gqa else 2)
    if q[-1] != k[-1] or k[-2] != v[-2]:
        raise ShapeError(
            f"{_OP}: q, k and v must have shapes (..., queries, dim), (..., keys, dim) and "
            f"(..., keys, out), got {shapes.format_shapes(q, k, v)}"
        )
    batch, group_size = shapes.broadcast(_OP, k[:-2], v[:-2]), 1
    if enable_gqa and batch[-1] != q[-3]:
        if batch[-1] == 0 or q[-3] % batch[-1]:
            raise ShapeError(
                f"{_OP}: with enable_gqa=True, the head count (axis -3) of q must be a multiple "
                f"of that of k and v, got {q[-3]} and {batch[-1]}"
            )
        batch, group_size = (*batch[:-1], q[-3]), q[-3] // batch[-1]
    return shapes.broadcast(_OP, q[:-2], batch), group_size


class AttentionOps(OpsBase[T]):
    """Attention. Bools and integers give float32, and complex input raises `DTypeError`."""

    _family = "models"

    @overload
    def attention(
        self,
        q: AnyTensor,
        k: M,
        v: AnyTensor,
        *,
        causal: bool = False,
        q_offset: Index | None = None,
        mask: Operand | None = None,
        bias: Operand | None = None,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> M: ...
    @overload
    def attention(
        self,
        q: AnyTensor,
        k: AnyTensor,
        v: M,
        *,
        causal: bool = False,
        q_offset: Index | None = None,
        mask: Operand | None = None,
        bias: Operand | None = None,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> M: ...
    @overload
    def attention(
        self,
        q: X,
        k: AnyTensor,
        v: AnyTensor,
        *,
        causal: bool = False,
        q_offset: Index | None = None,
        mask: Operand | None = None,
        bias: Operand | None = None,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> X: ...
    @op_spec(ORDERED_AS_FLOAT)
    def attention(
        self,
        q: Any,
        k: Any,
        v: Any,
        *,
        causal: bool = False,
        q_offset: Index | None = None,
        mask: Operand | None = None,
        bias: Operand | None = None,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        """Return `softmax(q @ k.mT * scale + bias) @ v`, over the visible keys of each query.

        A key is visible unless `causal`, `mask` or a `bias` of -inf excludes it, or it is masked
        out. No other key affects the query's result or gradients, even if it is NaN. A query with
        no visible key gives zeros, which are masked out if an operand is masked.

        Args:
            q: The queries, of shape (..., queries, dim). The leading axes broadcast.
            k: The keys, of shape (..., keys, dim).
            v: The values, of shape (..., keys, out).
            causal: Whether query `i` attends only to the keys from 0 to `i + q_offset`.
            q_offset: The position of the first query among the keys: an int, or an integer tensor
                that broadcasts to the leading axes. With a key-value cache it is `keys - queries`.
                It is optional if the two counts are equal.
            mask: Bools that broadcast to (..., queries, keys), true where a query may attend.
                A masked-out element counts as false.
            bias: Numbers that broadcast to (..., queries, keys). It is differentiable, and is
                promoted with `q`, `k` and `v`. A masked-out element counts as -inf.
            scale: A finite number, by default `1 / sqrt(dim)`.
            enable_gqa: Whether `k` and `v` may have fewer heads (axis -3) than `q`. Consecutive
                query heads then share a key head.

        Returns:
            A tensor of shape (..., queries, out).

        Raises:
            ShapeError: If the shapes are incompatible, or if `causal=True`, the query and key
                counts differ, and `q_offset` is None.
            DTypeError: If `mask` is not bool, `bias` is bool, or `q_offset` is not an integer.
            ValueError: If `q_offset` is given without `causal=True`, or `scale` is not finite.
            MaskError: If `q_offset` is masked.

        >>> q, k, v = ops.zeros((1, 4)), ops.zeros((3, 4)), ops.asarray([[1.0], [3.0], [8.0]])
        >>> ops.attention(q, k, v, causal=True, q_offset=1).tolist()
        [[2.0]]
        >>> ops.attention(q, k, v, mask=[False, True, True]).tolist()
        [[5.5]]
        """
        if bias is None:
            kernels, (q, k, v), dtype = self._promote_operands(_OP, q, k, v)
        else:
            if self._get_common_dtype(_OP, [self._canonicalize_operand(_OP, bias)]).kind == BOOL:
                raise DTypeError(f"{_OP}: bias must be numeric, got bool; pass it as mask")
            kernels, (q, k, v, bias), dtype = self._promote_operands(_OP, q, k, v, bias)
        batch, group_size = _check_shapes(q.shape, k.shape, v.shape, enable_gqa)
        score_shape = (*batch, q.shape[-2], k.shape[-2])
        offset = None
        if causal:
            offset = self._canonicalize_offset(q_offset, q, k.shape[-2], batch)
        elif q_offset is not None:
            raise ValueError(f"{_OP}: q_offset requires causal=True")
        if mask is not None:
            # A masked `mask` selects the masked form of the kernels that the others select.
            others = [x for x in (q, k, v, bias) if x is not None]
            kernels, items, like = self._canonicalize_operands(_OP, (mask, *others))
            mask = self._align_with_scores("mask", self._convert_mask(items[0], like), score_shape)
        if bias is not None:
            bias = self._align_with_scores("bias", bias, score_shape)
        if scale is not None:
            scale = float(as_real(_OP, "scale", scale))
            if not -math.inf < scale < math.inf:
                raise ValueError(f"{_OP}: scale must be finite, got {scale}")
        if mask is not None or bias is not None or not isinstance(offset, (int, NoneType)):
            # The scores need each of their leading axes.
            q = self._get_kernels(q).broadcast_to(q, (*batch, *q.shape[-2:]))
        if group_size > 1:
            q, offset, mask, bias = [
                self._split_heads(x, group_size) for x in (q, offset, mask, bias)
            ]
            k, v = self._split_heads(k, 1), self._split_heads(v, 1)
        result = attention(kernels, q, k, v, offset, mask, bias, scale)
        if group_size > 1:
            result = kernels.reshape(result, (*batch, *result.shape[-2:]))
        return self._round_result(kernels, result, q, dtype)

    def _split_heads(self, x: Any, group_size: int) -> Any:
        """Split axis -3 of `x`, if it has one, into (key heads, `group_size`), which broadcast."""
        if isinstance(x, (int, NoneType)) or x.ndim < 3:
            return x
        sizes = (1, 1) if x.shape[-3] == 1 else (x.shape[-3] // group_size, group_size)
        return self._get_kernels(x).reshape(x, shapes.replace_axis(x.shape, x.ndim - 3, *sizes))

    def _convert_mask(self, item: Any, like: Array) -> Array:
        dtype = self._get_common_dtype(_OP, [item])
        if dtype.kind != BOOL:
            raise DTypeError(
                f"{_OP}: mask must be bool, got {dtype.name}; pass an additive mask as bias"
            )
        return self._to_tensor(_OP, item, like)

    def _align_with_scores(self, parameter: str, x: Array, score_shape: Shape) -> Array:
        """Return `mask` or `bias` with shape (..., 1 or queries, keys)."""
        shapes.check_broadcasts_to(f"{_OP}: {parameter}", x.shape, score_shape)
        return self._get_kernels(x).broadcast_to(x, (*(x.shape[:-1] or (1,)), score_shape[-1]))

    def _canonicalize_offset(
        self, q_offset: Any, queries: Array, key_count: int, batch: Shape
    ) -> Offset:
        """Return the `q_offset` of causal attention as the kernel takes it."""
        k, query_count = self.kernels, queries.shape[-2]
        if q_offset is None:
            if query_count != key_count:
                raise ShapeError(
                    f"{_OP}: causal attention with {query_count} queries and {key_count} keys "
                    f"needs q_offset: {key_count - query_count} if the queries are the last "
                    "positions, as after a cache, or 0 if they are the first"
                )
            return 0
        _, (_, item), like = self._canonicalize_operands(_OP, (queries, q_offset))
        if isinstance(item, MaskedTensorBase):
            raise MaskError(f"{_OP}: q_offset cannot be masked; call q_offset.filled(0) first")
        if type(item) is int:
            return None if item >= key_count - 1 else max(item, -query_count)
        offset = self._to_tensor(_OP, item, like)
        dtype = self._dtype_info_by_native[offset.dtype]
        if dtype.kind != INT:
            raise DTypeError(f"{_OP}: q_offset must have an integer dtype, got {dtype.name}")
        shapes.check_broadcasts_to(f"{_OP}: q_offset", offset.shape, batch)
        # Clipped, so that adding a query's index cannot wrap.
        offset = k.cast(offset, k.index_dtype)
        offset = k.fill(offset, (offset < key_count) & ((offset >= 0) | (dtype.min < 0)), key_count)
        return k.reshape(offset, (*offset.shape, 1, 1))
