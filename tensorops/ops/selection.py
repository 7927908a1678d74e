"""Ops that select each element from one of several operands."""

import math
from typing import Any, overload

from tensorops import shapes
from tensorops.dtypes import (
    ANY,
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    ORDERED,
    UINT8,
    Scalar,
    convert_scalar,
    get_real_dtype,
)
from tensorops.errors import DTypeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    Primitives,
    Vjp,
    decomposition,
    mask_rule,
    vjp_rule,
)
from tensorops.ops.elementwise import (
    ElementwiseBase,
    broadcast_half,
    elementwise,
    elementwise_into,
    elementwise_spec,
)
from tensorops.ops.literals import Literal, as_real
from tensorops.ops.spec import SPECS, op_spec
from tensorops.protocols import Data, M, Operand, T, X


@decomposition
def clamp(k: Kernels, x: Array, low: Array | None, high: Array | None) -> Array:
    """Clamp `x` to tensors, numbers or None. At a bound, `x` gets the gradient."""
    low, high = [
        k.make_scalar(bound, k.dtype_of(x), x) if isinstance(bound, (int, float)) else bound
        for bound in (low, high)
    ]
    if low is not None:
        x = k.where(k.less(x, low) | k.isnan(low), low, x)
    if high is not None:
        x = k.where(k.greater(x, high) | k.isnan(high), high, x)
    return x


@decomposition
def nan_to_num(k: Kernels, x: Array, nan: Scalar, posinf: Scalar, neginf: Scalar) -> Array:
    """Replace the values of a floating tensor that are not finite, per component if complex."""
    dtype = k.dtype_of(x)
    if dtype.kind == COMPLEX:
        real = nan_to_num(k, k.real(x), nan, posinf, neginf)
        imag = nan_to_num(k, k.imag(x), nan, posinf, neginf)
        return k.convert(real, dtype) + k.convert(imag, dtype) * 1j
    infinite = k.where(x > 0, k.make_scalar(posinf, dtype, x), k.make_scalar(neginf, dtype, x))
    replacement = k.where(k.isnan(x), k.make_scalar(nan, dtype, x), infinite)
    return k.where(k.isfinite(x), x, replacement)


@mask_rule(Primitives.where)
def _where_masked(m: MaskedKernels, condition: Array, a: Array, b: Array) -> Array:
    k = m.plain
    (predicate, first, second), _, axis_names = m.unwrap_operands("where", (condition, a, b))
    valid = condition._valid if isinstance(condition, MaskedTensorBase) else None
    if isinstance(a, MaskedTensorBase) or isinstance(b, MaskedTensorBase):
        first_valid, second_valid = m.get_parts(a)[1], m.get_parts(b)[1]
        selected_valid = first_valid
        if first_valid is not second_valid:
            selected_valid = k.bitwise_or(
                k.bitwise_and(predicate, first_valid), k.bitwise_and(~predicate, second_valid)
            )
        valid = selected_valid if valid is None else k.bitwise_and(valid, selected_valid)
    return m.wrap_result(k.where(predicate, first, second), valid, axis_names)


@vjp_rule(Primitives.where)
def _where_vjp(k: Kernels, condition: Array, a: Array, b: Array) -> Vjp:
    pullbacks = [None, lambda g: k.fill(g, condition, 0), lambda g: k.fill(g, ~condition, 0)]
    return k.where(condition, a, b), pullbacks


@vjp_rule(Primitives.fill)
def _fill_vjp(k: Kernels, x: Array, valid: Array, value: Scalar) -> Vjp:
    return k.fill(x, valid, value), [lambda gradient: k.fill(gradient, valid, 0)]


class SelectionOps(ElementwiseBase[T]):
    """Selection among tensors, Python numbers or lists, which must broadcast."""

    _family = "comparison"

    @overload
    def where(self, condition: Operand, x1: M, x2: Operand, /) -> M: ...
    @overload
    def where(self, condition: Operand, x1: Operand, x2: M, /) -> M: ...
    @overload
    def where(self, condition: M, x1: Operand, x2: Operand, /) -> M: ...
    @overload
    def where(self, condition: Operand, x1: X, x2: Operand, /) -> X: ...
    @overload
    def where(self, condition: Operand, x1: Data, x2: X, /) -> X: ...
    @overload
    def where(self, condition: Operand, x1: Data, x2: Data, /) -> T: ...
    @op_spec(ANY)
    def where(self, condition: Operand, x1: Operand, x2: Operand, /) -> Any:
        """Return `x1` where `condition` is true and `x2` elsewhere.

        Args:
            condition: A bool tensor, list or scalar.
            x1: The values where `condition` is true.
            x2: The values where `condition` is false.

        Returns:
            The promoted dtype of `x1` and `x2`; valid where `condition` and the selected value are.

        Raises:
            DTypeError: If `condition` is not bool.

        >>> ops.where(ops.asarray([True, False]), 1, 0.5).tolist()
        [1.0, 0.5]
        """
        op = "where"
        k, (selector, a, b), like = self._canonicalize_operands(op, (condition, x1, x2))
        selector = self._to_tensor(op, selector, like)
        if self._dtype_info_by_native[selector.dtype].kind != BOOL:
            name = self._dtype_info_by_native[selector.dtype].name
            raise DTypeError(f"where: condition must be bool, got {name}; compare it with 0")
        dtype = self._resolve_domain(op, SPECS[op].domain, self._get_common_dtype(op, (a, b)))
        a, b = self._convert_operand(op, a, dtype, like), self._convert_operand(op, b, dtype, like)
        if not selector.shape == a.shape == b.shape:
            shape = shapes.broadcast(op, selector.shape, a.shape, b.shape)
            a, b = broadcast_half(k, a, shape), broadcast_half(k, b, shape)
        return k.where(selector, a, b)

    def _clamp(self, op: str, x: Any, low: Any, high: Any, donate: bool) -> Array:
        native = getattr(x, "dtype", None)
        if self._is_weak_scalar(low, native) and self._is_weak_scalar(high, native) and not donate:
            k, x = self._promote_operand(op, x)
            return clamp(k, x, low, high)
        k, items, like = self._canonicalize_operands(
            op, [x, *[bound for bound in (low, high) if bound is not None]]
        )
        input_dtype = self._get_common_dtype(op, items[:1])
        dtype = self._resolve_domain(op, SPECS[op].domain, self._get_common_dtype(op, items))
        compute_dtype = self._get_compute_dtype("mixed", dtype, items)
        if dtype.kind == INT:
            if low is not None:
                items[1] = _limit_bound(items[1], dtype.min, math.inf)
            if high is not None:
                items[-1] = _limit_bound(items[-1], -math.inf, dtype.max)
        tensors = [self._convert_operand(op, item, compute_dtype, like) for item in items]
        shape = shapes.broadcast(op, *[tensor.shape for tensor in tensors])
        donate = donate and shape == tensors[0].shape and self.kernels.allows_donation()
        tensors = [broadcast_half(k, tensor, shape) for tensor in tensors]
        if dtype.kind == BOOL:
            tensors = [k.cast(tensor, UINT8) for tensor in tensors]
        bounds = None if low is None else tensors[1], None if high is None else tensors[-1]
        result = tensors[0]
        if len(tensors) > 1:
            result = (elementwise_into if donate else elementwise)(k, "clamp", result, *bounds)
        else:
            result = k.copy(result)
        if input_dtype.kind == dtype.kind == INT and input_dtype is not dtype:
            # A wider bound must not wrap.
            limits = [
                self._convert_operand(op, limit, dtype, like)
                for limit in (input_dtype.min, input_dtype.max)
            ]
            result = elementwise(k, "clamp", result, *limits)
        return k.cast(result, input_dtype if input_dtype.kind == dtype.kind else dtype)

    @elementwise_spec(ORDERED, safe_value=None)
    def clamp(
        self,
        x: X,
        /,
        min: Operand | None = None,
        max: Operand | None = None,
        *,
        donate: bool = False,
    ) -> X:
        """Return `x` limited to [`min`, `max`]; `max` where `min > max`. NaN propagates.

        Args:
            x: A tensor that is not complex.
            min: The lower bound, or None for no bound.
            max: The upper bound, or None for no bound.
            donate: Whether the result may reuse the memory of `x`, which must not be used again.

        Returns:
            A tensor of the dtype of `x`, unless a bound is of a higher kind.

        Raises:
            OverflowError: If a Python int `min` is above, or `max` below, an integer dtype's range.

        >>> ops.clamp(ops.asarray([-5, 1, 5]), 0, 2).tolist()
        [0, 1, 2]
        """
        return self._clamp("clamp", x, min, max, donate)

    @op_spec(ORDERED)
    def clip(
        self,
        x: X,
        /,
        min: Operand | None = None,
        max: Operand | None = None,
        *,
        donate: bool = False,
    ) -> X:
        """Return `clamp(x, min, max)`; this is its name in the Array API standard.

        Args:
            x: A tensor that is not complex.
            min: The lower bound, or None for no bound.
            max: The upper bound, or None for no bound.
            donate: Whether the result may reuse the memory of `x`, which must not be used again.
        """
        return self._clamp("clip", x, min, max, donate)

    @elementwise_spec(ANY)
    def nan_to_num(
        self, x: X, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> X:
        """Return `x` with NaN and the infinities replaced.

        Args:
            x: A tensor of any dtype.
            nan: The replacement for NaN.
            posinf: The replacement for infinity; by default the dtype's largest finite value.
            neginf: The replacement for negative infinity; by default its lowest finite value.

        >>> ops.nan_to_num(ops.asarray([ops.nan, ops.inf]), posinf=9).tolist()
        [0.0, 9.0]
        """
        op = "nan_to_num"
        k, tensor = self._promote_operand(op, x)
        dtype = get_real_dtype(self._dtype_info_by_native[tensor.dtype])
        if dtype.kind != FLOAT:
            return k.copy(tensor)
        highest = dtype.max if posinf is None else posinf
        lowest = dtype.min if neginf is None else neginf
        values = (
            as_real(op, "nan", nan),
            as_real(op, "posinf", highest),
            as_real(op, "neginf", lowest),
        )
        return elementwise(k, op, tensor, *[convert_scalar(op, value, dtype) for value in values])


def _limit_bound(bound: Any, lowest: float, highest: float) -> Any:
    """Return a bound of `clamp` with its Python ints limited to a range; a tensor as it is."""
    if type(bound) is Literal:
        values = [_limit_bound(value, lowest, highest) for value in bound.values]
        return Literal(bound.shape, values, bound.types)
    return min(max(bound, lowest), highest) if type(bound) is int else bound
