"""How every elementwise op runs, on plain and on masked operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorops import shapes
from tensorops.dtypes import BOOLEAN, COMPLEX, FLOAT, INT, ORDERED, SCALAR_KINDS, UINT8, Domain
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    inline_decomposition,
    mask_rule,
    unwrap,
)
from tensorops.kernels.autodiff import VJP_RULES, pass_through
from tensorops.kernels.decompositions import KERNELS
from tensorops.kernels.standard import ELEMENTWISE_KERNELS
from tensorops.ops.base import OpsBase
from tensorops.ops.spec import SPECS, OpSpec, Upcast
from tensorops.ops.special_values import elementwise_complex
from tensorops.protocols import T
from tensorops.shapes import Shape

Derivatives = Sequence[Callable[..., Array] | None]


@dataclass(frozen=True)
class ElementwiseSpec(OpSpec):
    """An op of broadcast operands, valid where all of them are. It needs no mask rule."""

    kernel: Callable[..., Array] | None = None
    """What runs it: by default the decomposition of the op's name, or None for the primitive."""

    safe_value: float | None = 0.5
    """What replaces masked-out operands under differentiation: any value with a finite gradient.
    None if the backward pass multiplies by no operand."""

    derivatives: Derivatives = ()
    """For a primitive, one function per operand of the kernels, the operands and the result.
    One that is None stands for the constant 1. With no function at all, the gradient is 0."""

    selects: bool = False
    """Whether a derivative of 0 gives a gradient of exactly 0, whatever the incoming one."""

    checks_integers: bool = False
    """Whether the kernel raises for some values of an integer second operand, but not for 1."""


ELEMENTWISE_SPECS: dict[str, ElementwiseSpec] = {}


def elementwise_spec[F: Callable[..., Any]](
    domain: Domain,
    *derivatives: Callable[..., Array] | None,
    kernel: Callable[..., Array] | None = None,
    selects: bool = False,
    safe_value: float | None = 0.5,
    upcast: Upcast = "mixed",
    takes_scalar: bool = False,
    checks_integers: bool = False,
) -> Callable[[F], F]:
    """Like `op_spec`, for an `ElementwiseSpec`."""

    def register(method: F) -> F:
        op, arity = method.__name__, method.__code__.co_posonlyargcount - 1
        function = kernel or KERNELS.get(op)
        SPECS[op] = ELEMENTWISE_SPECS[op] = ElementwiseSpec(
            domain,
            upcast,
            takes_scalar,
            function,
            safe_value,
            derivatives,
            selects,
            checks_integers,
        )
        if op in KERNELS:
            setattr(MaskedKernels, op, lambda m, *operands: _apply_masked(m, op, operands, False))
        elif (hasattr(Primitives, op) or op in ELEMENTWISE_KERNELS) and arity in (1, 2):
            setattr(MaskedKernels, op, _make_primitive_rule(op, arity))
            VJP_RULES[op] = partial(_differentiate, op)
        else:
            raise TypeError(f"{op} needs a kernel of its name, and positional-only operands")
        return method

    return register


def elementwise(k: Primitives, op: str, *operands: Any) -> Array:
    """Apply the elementwise `op`. Operands after the first may be Python numbers."""
    if isinstance(k, MaskedKernels):
        return _apply_masked(k, op, operands, False)
    kernel = ELEMENTWISE_SPECS[op].kernel
    if kernel is not None:
        return kernel(k, *operands)
    if k.dtype_info_by_native[operands[0].dtype].kind == COMPLEX:
        return elementwise_complex(k, op, *operands)
    return getattr(k, op)(*operands)


@inline_decomposition
def elementwise_into(k: Kernels, op: str, *operands: Any) -> Array:
    """Like `elementwise`, but may overwrite the first operand, of the result's shape."""
    return elementwise(k, op, *operands)


def _apply_masked(m: MaskedKernels, op: str, operands: Sequence[Any], donate: bool) -> Array:
    """Compute the masked-out elements too, replaced first if they affect a gradient or check."""
    k, spec = m.plain, ELEMENTWISE_SPECS[op]
    values, valid, axis_names = m.unwrap_operands(op, operands)
    if valid is None:
        return elementwise(k, op, *values)
    if spec.checks_integers and k.dtype_of(values[0]).kind == INT:
        values[1] = values[1] if isinstance(values[1], int) else k.fill(values[1], valid, 1)
    elif spec.safe_value is not None:
        for x in values:
            if type(x) not in SCALAR_KINDS and k.tracks_gradient(x):
                values = _sanitize_operands(m, spec.safe_value, operands, valid)
                break
    result = k.quietly(elementwise_into if donate else elementwise, k, op, *values)
    return m.wrap_result(result, valid, axis_names)


def _sanitize_operands(
    m: MaskedKernels, safe_value: float, operands: Sequence[Any], valid: Array
) -> list[Any]:
    """Return plain operands without the values that could corrupt a gradient."""
    if safe_value == 0:  # a shared factor need not be broadcast to the mask's shape
        return [m.filled(x, 0) for x in operands]
    return [
        m.plain.fill(unwrap(x), valid, safe_value)
        if isinstance(x, MaskedTensorBase)
        or (type(x) not in SCALAR_KINDS and m.plain.tracks_gradient(x))
        else x
        for x in operands
    ]


def _make_primitive_rule(op: str, arity: int) -> Callable[..., Array]:
    """Return the masked primitive `op`: `_apply_masked`, unrolled where no gradient flows."""

    def apply_unary(m: MaskedKernels, x: Any) -> Array:
        k = m.plain
        if not isinstance(x, MaskedTensorBase) or k.tracks_gradient(x._values):
            return _apply_masked(m, op, (x,), False)
        return m.wrap(k.quietly(getattr(k, op), x._values), x._valid, x._names)

    def apply_binary(m: MaskedKernels, a: Any, b: Any) -> Array:
        k = m.plain
        if isinstance(a, MaskedTensorBase) and not (a._names or k.tracks_gradient(a._values)):
            valid = a._valid
            if type(b) in SCALAR_KINDS:
                return m.wrap(k.quietly(getattr(k, op), a._values, b), valid)
            if type(b) is type(a) and not (b._names or k.tracks_gradient(b._values)):
                result = k.quietly(getattr(k, op), a._values, b._values)
                return m.wrap(
                    result, valid if b._valid is valid else k.bitwise_and(valid, b._valid)
                )
        return _apply_masked(m, op, (a, b), False)

    if ELEMENTWISE_SPECS[op].checks_integers:
        return lambda m, *operands: _apply_masked(m, op, operands, False)
    return apply_binary if arity == 2 else apply_unary


mask_rule(elementwise_into)(lambda m, op, *operands: _apply_masked(m, op, operands, True))


def _differentiate(op: str, k: Kernels, *operands: Any) -> Vjp:
    """The VJP of an elementwise primitive. A complex derivative is not conjugated."""
    spec, result = ELEMENTWISE_SPECS[op], getattr(k, op)(*operands)

    def pull_back(derivative: Callable[..., Array], gradient: Array) -> Array:
        values = [x if type(x) in SCALAR_KINDS else k.upcast_half(x) for x in (*operands, result)]
        factor = derivative(k, *values)
        product = k.multiply(k.upcast_half(gradient), factor)
        return k.fill(product, factor != 0, 0) if spec.selects else product

    return result, [pass_through if f is None else partial(pull_back, f) for f in spec.derivatives]


def broadcast_half(k: Primitives, x: Array, shape: Shape) -> Array:
    """Broadcast a differentiated half-precision `x` by the kernel, which sums in float32."""
    if not (k.dtype_of(x).is_half and k.plain.tracks_gradient(unwrap(x))):
        return x
    values = k.plain.broadcast_to(unwrap(x), shape)
    if isinstance(k, MaskedKernels) and isinstance(x, MaskedTensorBase):
        return k.wrap_result(values, x._valid, x._names)
    return values


class ElementwiseBase(OpsBase[T]):
    """Validates the operands of an elementwise op, and applies it."""

    def __init__(self, kernels: Kernels) -> None:
        super().__init__(kernels)
        # The native dtypes that reach the kernel with no other step, by op.
        self._direct_dtypes = {
            op: frozenset(
                native
                for native in self._ready_dtypes[op]
                if not (dtype := self._dtype_info_by_native[native]).is_half
                and dtype.kind != COMPLEX
                and not (dtype is BOOLEAN and spec.domain is ORDERED)
            )
            for op, spec in ELEMENTWISE_SPECS.items()
        }

    def _apply_unary(self, op: str, x: Any) -> Array:
        if type(x) in self._fast_path_types and x.dtype in self._direct_dtypes[op]:
            kernel = ELEMENTWISE_SPECS[op].kernel
            return getattr(self.kernels, op)(x) if kernel is None else kernel(self.kernels, x)
        k, x = self._promote_operand(op, x)
        if ELEMENTWISE_SPECS[op].kernel or self._dtype_info_by_native[x.dtype].kind == COMPLEX:
            return elementwise(k, op, x)
        return getattr(k, op)(x)

    def _apply_float_op(self, op: str, x: Any, constant: bool | None = None) -> Array:
        """Like `_apply_unary`. Non-floats give `constant`, or a copy if it is None."""
        k, x = self._promote_operand(op, x)
        if self._dtype_info_by_native[x.dtype].kind >= FLOAT:
            return elementwise(k, op, x)
        return k.copy(x) if constant is None else k.full_like(x, constant, BOOLEAN)

    def _apply_binary(self, op: str, a: Any, b: Any, donate: bool = False) -> Array:
        k: Primitives = self.kernels
        first, second, spec = a, b, ELEMENTWISE_SPECS[op]
        if type(a) is self._masked_type:
            k, first = self._masked, a._values
        if type(b) is self._masked_type:
            k, second = self._masked, b._values
        if type(first) in self._fast_path_types and first.dtype in self._direct_dtypes[op]:
            if type(second) not in self._fast_path_types:
                is_ready = spec.takes_scalar and self._is_weak_scalar(b, first.dtype)
            else:
                is_ready = second.dtype is first.dtype and (
                    self._single_device or self.kernels.is_colocated(first, second)
                )
                if is_ready and (left := first.shape) != (right := second.shape):
                    shapes.check_broadcast(op, left, right)
            if is_ready and not donate:
                return elementwise(k, op, a, b) if spec.kernel else getattr(k, op)(a, b)
        k, (a, b), dtype = self._promote_operands(op, a, b)
        if type(b) not in SCALAR_KINDS and (left := a.shape) != (right := b.shape):
            shapes.check_broadcast(op, left, right)
            if donate or dtype.is_half:
                shape = shapes.broadcast(op, left, right)
                donate = donate and shape == left
                a, b = broadcast_half(k, a, shape), broadcast_half(k, b, shape)
        if dtype.is_half and k.dtype_of(a) is not dtype:
            return k.cast(elementwise(k, op, a, b), dtype)
        if dtype is BOOLEAN and spec.domain is ORDERED:
            return k.cast(elementwise(k, op, k.cast(a, UINT8), k.cast(b, UINT8)), dtype)
        if donate and self.kernels.allows_donation():
            return elementwise_into(k, op, a, b)
        return elementwise(k, op, a, b)
