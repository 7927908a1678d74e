"""Each framework's own functions under common names, so that a peer is written once.

`array_api_compat` is not used here, because its wrappers would add to the peers' times.
"""

import math
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import torch
import torch.nn.functional as functional


def make_key(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the indexing key that applies `item` to `axis`."""
    return (*[slice(None)] * axis, item)


def _numpy_softmax(x: Any, axis: int) -> Any:
    result = x - x.max(axis, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result


def _numpy_log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


def _numpy_logsumexp(x: Any, axis: int) -> Any:
    maximum = x.max(axis, keepdims=True)
    return np.log(np.exp(x - maximum).sum(axis)) + maximum.squeeze(axis)


def _numpy_top_k(x: Any, k: int, axis: int) -> Any:
    index = np.argpartition(x, -k, axis).take(range(-k, 0), axis)
    values = np.take_along_axis(x, index, axis)
    order = (-values).argsort(axis)
    return np.take_along_axis(values, order, axis), np.take_along_axis(index, order, axis)


def _make_scatter_key(shape: tuple[int, ...], index: Any, axis: int) -> tuple[Any, ...]:
    grid = np.indices(shape, sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


def _numpy_scatter_add(x: Any, axis: int, index: Any, values: Any) -> Any:
    key = _make_scatter_key(x.shape, index, axis)
    flat_index = sum(i * (stride // x.itemsize) for i, stride in zip(key, x.strides, strict=True))
    result = x.copy()
    np.add.at(result.ravel(), flat_index.ravel(), values.ravel())  # fast only in one dimension
    return result


def _numpy_index_add(x: Any, axis: int, index: Any, values: Any) -> Any:
    shape = [-1 if i == axis else 1 for i in range(x.ndim)]
    return _numpy_scatter_add(x, axis, index.reshape(shape), values)


def _numpy_assign(x: Any, key: Any, values: Any) -> Any:
    result = x.copy()
    result[key] = values
    return result


def _torch_assign(x: Any, key: Any, values: Any) -> Any:
    result = x.clone()
    result[key] = values
    return result


def _numpy_conv(x: Any, kernel: Any) -> Any:
    length = x.shape[-1] - kernel.shape[-1] + 1
    taps = np.ascontiguousarray(kernel.transpose(2, 0, 1))
    result = taps[0] @ x[..., :length]
    for offset in range(1, len(taps)):
        result += taps[offset] @ x[..., offset : offset + length]
    return result


def _numpy_conv_transpose(x: Any, kernel: Any) -> Any:
    taps = np.ascontiguousarray(kernel.transpose(2, 1, 0))
    result = np.zeros((len(x), taps.shape[1], x.shape[-1] + len(taps) - 1), x.dtype)
    for offset, tap in enumerate(taps):
        result[..., offset : offset + x.shape[-1]] += tap @ x
    return result


def _numpy_attention(q: Any, k: Any, v: Any, visible: Any) -> Any:
    scores = (q / math.sqrt(q.shape[-1])) @ k.mT
    scores += np.where(visible, np.float32(0), np.float32(-np.inf))
    return _numpy_softmax(scores, -1) @ v


def _make_namespace(module: Any, **functions: Any) -> SimpleNamespace:
    return SimpleNamespace(**{**vars(module), **functions})


NUMPY = _make_namespace(
    np,
    # The methods skip the dispatch of the functions.
    **{
        name: getattr(np.ndarray, name)
        for name in "sum prod all any max min argmax argmin mean var std cumsum cumprod astype "
        "clip reshape swapaxes squeeze repeat take argsort".split()
    },
    erf=scipy.special.erf,
    relu=lambda x: np.maximum(x, 0),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    silu=lambda x: x / (1 + np.exp(-x)),
    gelu=lambda x: x * scipy.special.ndtr(x),
    softplus=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    leaky_relu=lambda x: np.maximum(x, 0.01 * x),
    elu=lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))),
    softmax=_numpy_softmax,
    log_softmax=_numpy_log_softmax,
    logsumexp=_numpy_logsumexp,
    vector_norm=lambda x, axis: np.sqrt(np.vecdot(x, x, axis=axis)),
    top_k=_numpy_top_k,
    scatter_add=_numpy_scatter_add,
    index_add=_numpy_index_add,
    assign=_numpy_assign,
    one_hot=lambda x, count: np.eye(count, dtype=np.float32).take(x, 0),
    linear=lambda x, weight: (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], -1),
    conv=_numpy_conv,
    conv_transpose=_numpy_conv_transpose,
    attention=_numpy_attention,
)
TORCH = _make_namespace(
    torch,
    **{name: getattr(functional, name) for name in "silu gelu softplus leaky_relu elu".split()},
    equal=torch.eq,
    bitwise_invert=torch.bitwise_not,
    imag=torch.zeros_like,
    max=torch.amax,
    min=torch.amin,
    var=lambda x, axis: torch.var(x, axis, correction=0),
    std=lambda x, axis: torch.std(x, axis, correction=0),
    vector_norm=lambda x, axis: torch.linalg.vector_norm(x, 2, axis),
    vecdot=torch.linalg.vecdot,
    sort=lambda x, axis: torch.sort(x, axis).values,
    top_k=torch.topk,
    astype=torch.Tensor.to,
    permute_dims=torch.permute,
    matrix_transpose=lambda x: x.mT,
    expand_dims=torch.unsqueeze,
    unstack=torch.unbind,
    repeat=torch.repeat_interleave,
    broadcast_arrays=torch.broadcast_tensors,
    pad=lambda x, widths, constant_values: functional.pad(
        x, [width for pair in widths[::-1] for width in pair], value=constant_values
    ),
    take=lambda x, index, axis: torch.index_select(x, axis, index),
    take_along_axis=lambda x, index, axis: torch.gather(x, axis, index),
    assign=_torch_assign,
    one_hot=lambda x, count: torch.eye(count, device=x.device)[x],
    searchsorted=lambda table, x: torch.bucketize(x, table),
    nonzero=lambda x: torch.nonzero(x, as_tuple=True),
    linear=functional.linear,
    conv=functional.conv1d,
    conv_transpose=functional.conv_transpose1d,
    attention=lambda *operands: functional.scaled_dot_product_attention(
        *[x[:, None] for x in operands]  # the fused kernels require a head axis
    )[:, 0],
)
JAX = _make_namespace(
    jnp,
    **{
        name: getattr(jax.nn, name)
        for name in "relu sigmoid silu softplus leaky_relu elu softmax log_softmax logsumexp "
        "one_hot".split()
    },
    erf=jax.lax.erf,
    gelu=lambda x: jax.nn.gelu(x, approximate=False),
    vector_norm=lambda x, axis: jnp.linalg.vector_norm(x, axis=axis),
    top_k=lambda x, k, axis: jax.lax.top_k(x, k, axis=axis),
    scatter_add=lambda x, axis, index, values: x.at[_make_scatter_key(x.shape, index, axis)].add(
        values
    ),
    index_add=lambda x, axis, index, values: x.at[make_key(axis, index)].add(values),
    assign=lambda x, key, values: x.at[key].set(values),
    searchsorted=lambda table, x: jnp.searchsorted(table, x, method="compare_all"),
    linear=lambda x, weight: x @ weight.T,
    conv=lambda x, kernel: jax.lax.conv(x, kernel, (1,), "VALID"),
    conv_transpose=lambda x, kernel: jax.lax.conv_transpose(
        x, kernel, (1,), "VALID", None, ("NCH", "OIH", "NCH"), transpose_kernel=True
    ),
    attention=lambda q, k, v, visible: (
        jax.nn.softmax(q @ k.mT / math.sqrt(q.shape[-1]), where=visible) @ v
    ),
)
NAMESPACES = {"numpy": NUMPY, "torch": TORCH, "jax": JAX}
