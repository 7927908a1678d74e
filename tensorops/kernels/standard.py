"""The kernels that come from a backend's Array API namespace, with their signatures."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorops.shapes import Shape

type Array = Any
"""A backend's own tensor."""

Unary = Callable[[Array], Array]
Binary = Callable[[Array, Array], Array]


class StandardElementwiseKernels:
    """Only declared: `Kernels` binds the namespace's function unless a backend has one."""

    abs: Unary
    acos: Unary
    acosh: Unary
    add: Binary
    asin: Unary
    asinh: Unary
    atan: Unary
    atan2: Binary
    atanh: Unary
    bitwise_and: Binary
    bitwise_invert: Unary
    bitwise_left_shift: Binary
    bitwise_or: Binary
    bitwise_right_shift: Binary
    bitwise_xor: Binary
    ceil: Unary
    conj: Unary
    copysign: Binary
    cos: Unary
    cosh: Unary
    divide: Binary
    equal: Binary
    exp: Unary
    expm1: Unary
    floor: Unary
    floor_divide: Binary
    greater: Binary
    greater_equal: Binary
    hypot: Binary
    imag: Unary
    isfinite: Unary
    isinf: Unary
    isnan: Unary
    less: Binary
    less_equal: Binary
    log: Unary
    log10: Unary
    log1p: Unary
    log2: Unary
    logaddexp: Binary
    logical_and: Binary
    logical_not: Unary
    logical_or: Binary
    logical_xor: Binary
    maximum: Binary
    minimum: Binary
    multiply: Binary
    negative: Unary
    nextafter: Binary
    not_equal: Binary
    positive: Unary
    pow: Binary
    real: Unary
    reciprocal: Unary
    remainder: Binary
    round: Unary
    sign: Unary
    signbit: Unary
    sin: Unary
    sinh: Unary
    sqrt: Unary
    square: Unary
    subtract: Binary
    tan: Unary
    tanh: Unary
    trunc: Unary


class StandardKernels(StandardElementwiseKernels):
    """The other functions of the standard that are kernels."""

    xp: Any

    def where(self, condition: Array, a: Array, b: Array, /) -> Array:
        return self.xp.where(condition, a, b)

    def broadcast_to(self, x: Array, shape: Shape, /) -> Array:
        return self.xp.broadcast_to(x, shape)

    def concat(self, arrays: Sequence[Array], /, *, axis: int) -> Array:
        return self.xp.concat(list(arrays), axis=axis)

    def flip(self, x: Array, /, *, axis: Shape) -> Array:
        return self.xp.flip(x, axis=axis)

    def permute_dims(self, x: Array, axes: Shape, /) -> Array:
        return self.xp.permute_dims(x, axes)

    def repeat(self, x: Array, repeats: Any, /, *, axis: int) -> Array:
        return self.xp.repeat(x, repeats, axis=axis)

    def reshape(self, x: Array, shape: Shape, /) -> Array:
        return self.xp.reshape(x, shape)

    def roll(self, x: Array, shift: Shape, /, *, axis: Shape) -> Array:
        return self.xp.roll(x, shift, axis=axis)

    def tile(self, x: Array, repetitions: Shape, /) -> Array:
        return self.xp.tile(x, repetitions)

    def take(self, x: Array, index: Array, /, *, axis: int) -> Array:
        return self.xp.take(x, index, axis=axis)

    def take_along_axis(self, x: Array, index: Array, /, *, axis: int) -> Array:
        return self.xp.take_along_axis(x, index, axis=axis)

    def all(self, x: Array, /, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return self.xp.all(x, axis=axis, keepdims=keepdims)

    def any(self, x: Array, /, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return self.xp.any(x, axis=axis, keepdims=keepdims)

    def max(self, x: Array, /, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return self.xp.max(x, axis=axis, keepdims=keepdims)

    def min(self, x: Array, /, *, axis: Shape | None = None, keepdims: bool = False) -> Array:
        return self.xp.min(x, axis=axis, keepdims=keepdims)

    def argmax(self, x: Array, /, *, axis: int, keepdims: bool) -> Array:
        return self.xp.argmax(x, axis=axis, keepdims=keepdims)

    def argmin(self, x: Array, /, *, axis: int, keepdims: bool) -> Array:
        return self.xp.argmin(x, axis=axis, keepdims=keepdims)

    def argsort(
        self, x: Array, /, *, axis: int, descending: bool = False, stable: bool = True
    ) -> Array:
        return self.xp.argsort(x, axis=axis, descending=descending, stable=stable)

    def nonzero(self, x: Array, /) -> Array:
        return self.xp.nonzero(x)

    def searchsorted(self, ordered: Array, values: Array, /, *, side: str) -> Array:
        return self.xp.searchsorted(ordered, values, side=side)

    def matmul(self, a: Array, b: Array, /) -> Array:
        return self.xp.matmul(a, b)


ELEMENTWISE_KERNELS = list(StandardElementwiseKernels.__annotations__)
STANDARD_KERNELS = ELEMENTWISE_KERNELS + [name for name in vars(StandardKernels) if name[0] != "_"]
"""Taken from the namespace, with the standard's signatures, unless the backend defines them."""

STANDARD_HELPERS = """
    arange asarray astype count_nonzero cumulative_prod cumulative_sum from_dlpack full full_like
    prod sort sum zeros
""".split()  # noqa: SIM905
"""What the other primitives call on the namespace itself."""
