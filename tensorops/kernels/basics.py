"""Small decompositions that many kernels use."""

import math

from tensorops import shapes
from tensorops.dtypes import BOOL, COMPLEX, UINT8, Scalar, get_real_dtype
from tensorops.kernels.base import Kernels
from tensorops.kernels.decompositions import inline_decomposition
from tensorops.kernels.primitives import Primitives
from tensorops.kernels.standard import Array
from tensorops.shapes import Shape


@inline_decomposition
def make_indices(k: Kernels, x: Array, axis: int) -> Array:
    """Return each element's index along `axis`, shaped to broadcast with `x`."""
    length = x.shape[axis]
    steps = k.arange(length, k.device_of(x))
    return k.reshape(steps, shapes.make_axis_shape(axis, x.ndim, length))


@inline_decomposition
def broadcast_like(k: Kernels, x: Array, like: Array) -> Array:
    """Return `x`, which has the rank of `like`, with its shape, chunks and sharding."""
    return k.broadcast_to(x, tuple(like.shape))


def transpose(k: Primitives, x: Array) -> Array:
    """Swap the last two axes."""
    return k.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def as_rows(k: Primitives, x: Array, axes: Shape) -> Array:
    """Return `x` with `axes` flattened into one last axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*[x.shape[axis] for axis in kept], shapes.count_elements(x.shape, axes))
    return k.reshape(k.permute_dims(x, (*kept, *sorted(axes))), shape)


def upcast(k: Primitives, x: Array) -> Array:
    """Return bools as uint8 and half precision as float32, which every framework can order."""
    return k.cast(x, UINT8) if k.dtype_of(x).kind == BOOL else k.upcast_half(x)


def get_identity(k: Kernels, reduce: str, x: Array) -> Scalar:
    """Return the identity element of `reduce` for the dtype of `x`."""
    if reduce in ("add", "mul"):
        return int(reduce == "mul")
    dtype = k.dtype_info_by_native[x.dtype]
    return dtype.highest if reduce == "min" else dtype.lowest


@inline_decomposition
def find_first_true(k: Kernels, flags: Array, axis: int, keepdims: bool) -> Array:
    """Return the position of the first true flag along `axis`, or 0."""
    return k.argmax(k.convert(flags, UINT8), axis=axis, keepdims=keepdims)


@inline_decomposition
def squared_magnitude(k: Kernels, x: Array) -> Array:
    """Return `abs(x) ** 2`."""
    if k.dtype_of(x).kind == COMPLEX:
        return k.add(k.square(k.real(x)), k.square(k.imag(x)))
    return k.multiply(x, x)


@inline_decomposition
def compute_root(k: Kernels, x: Array, degree: float = 2) -> Array:
    """Return a root of `x`, with gradient 0 at zero, where the true one is infinite."""
    if not k.tracks_gradient(x):
        return k.sqrt(x) if degree == 2 else k.pow(x, 1 / degree)
    dtype = get_real_dtype(k.dtype_of(x))
    at_zero = x == 0
    safe = k.where(at_zero, k.make_scalar(1, dtype, x), x)
    result = k.sqrt(safe) if degree == 2 else safe ** (1 / degree)
    return k.where(at_zero, k.make_scalar(0 if degree > 0 else math.inf, dtype, x), result)
