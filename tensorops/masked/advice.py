"""What an error recommends in place of a call that a masked tensor does not support.

A fill value enters a mean, a loss or a statistic as if it were data, so `filled` never comes first.
"""

from tensorops.ops import Ops

SELECT_VALID = (
    "use the ops of get_ops(x), which skip masked-out elements, or pass only valid data: "
    "x.compressed() for the elements, or each of x.to_sequences() for a padded batch. "
    "Index operands that must stay aligned with one mask, as in x.values[keep], y[keep]. "
    "After x.filled(value), every statistic counts value as data"
)
USE_RESULT = (
    "a MaskedTensor is immutable and a plain tensor cannot store a mask, "
    "so make the call out of place and use its result, or write x.filled(value) to the tensor"
)
CONVERT = (
    "call x.compressed() for the valid elements, or x.to_numpy_ma() or x.to_marray() to keep the "
    "mask. After x.filled(value), every statistic counts value as data"
)
PLAIN_LOSS = "reduce the loss to one element, and call loss.filled(0).backward()"

_HINTS = {
    "mask": "libraries read that name in opposite ways, so use .valid, which is true at the "
    "valid elements",
    "backward": PLAIN_LOSS,
    "grad grad_fn requires_grad requires_grad_ retain_grad register_hook": "gradients belong to "
    "the plain tensor that was masked, which is x.values",
    "detach": "call get_ops(x).stop_gradient(x)",
    "cpu": "call x.to(device='cpu')",
    "cuda": "call x.to(device='cuda')",
    "is_cuda is_cpu": "read x.device",
    "astype type type_as float double half bfloat16 long int bool": "call x.to(dtype=...)",
    "numpy data get_data to_tensor": CONVERT,
    "get_mask": "use .valid",
    "clone copy": "call get_ops(x).asarray(x, copy=True)",
    "contiguous": "omit the call: x.reshape(shape) accepts any layout",
    "view": "call x.reshape(shape)",
    "flatten ravel": "call x.reshape(-1)",
    "permute transpose": "call x.permute_dims(axes) or x.swapaxes(axis1, axis2)",
    "t": "read x.T",
    "unsqueeze": "call get_ops(x).expand_dims(x, axis)",
    "expand expand_as": "call get_ops(x).broadcast_to(x, shape)",
    "dim": "read x.ndim",
    "numel": "read x.size, or call x.count() for the number of valid elements",
    "amax": "call x.max(axis)",
    "amin": "call x.min(axis)",
    "norm": "call x.vector_norm(axis)",
    "topk": "call x.top_k(k, axis)",
    "cumsum": "call get_ops(x).cumulative_sum(x, axis=axis)",
    "cumprod": "call get_ops(x).cumulative_prod(x, axis=axis)",
    "dot mm bmm": "use the operator @",
    "masked_fill": "call get_ops(x).where(condition, value, x)",
    "where": "call get_ops(x).where(condition, x, other)",
    "repeat": "call get_ops(x).repeat for NumPy's meaning, or get_ops(x).tile for PyTorch's",
    "at fill fill_ copy_ zero_": "call x = get_ops(x).slice_assign(x, key, value)",
    "block_until_ready": "call get_ops(x).synchronize(x)",
}
_HINT_BY_ATTRIBUTE = {name: hint for names, hint in _HINTS.items() for name in names.split()}


def get_attribute_hint(name: str) -> str | None:
    """Return what replaces the attribute `name` of a native tensor, or None if nothing does."""
    if name in _HINT_BY_ATTRIBUTE:
        return _HINT_BY_ATTRIBUTE[name]
    if not name.startswith("_") and callable(getattr(Ops, name, None)):
        return f"call the op get_ops(x).{name}"
    return None
