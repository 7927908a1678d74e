"""Cumulative sums and products, and differences."""

from typing import Any

from tensorops import shapes
from tensorops.dtypes import ANY, COMPLEX, COMPLEX128, FLOAT, FLOAT64, NUMERIC, DType
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    Vjp,
    decomposition,
    mask_rule,
    run_kernel,
    vjp_rule,
)
from tensorops.kernels.accuracy import avoid_overflow
from tensorops.ops.elementwise import elementwise
from tensorops.ops.integer_statistics import accumulate_checked, cast_input, may_overflow
from tensorops.ops.joining import check_concat
from tensorops.ops.padding import extend
from tensorops.ops.reduction_base import ReductionBase
from tensorops.ops.spec import op_spec
from tensorops.ops.summation import cast_to_accumulator, compute_product
from tensorops.protocols import DTypeLike, Operand, T, X
from tensorops.shapes import as_axis, as_optional_axis, as_size


@decomposition
def cumulative_sum(k: Kernels, x: Array, *, axis: int) -> Array:
    """Return running sums, accumulated in double precision if the device supports it."""
    x = cast_to_accumulator(k, x)
    dtype = k.dtype_of(x)
    if dtype.kind < FLOAT or k.get_widest_float(x) is not FLOAT64:
        return k.cumsum(x, axis, dtype)
    if dtype.precision == FLOAT64.precision:
        return avoid_overflow(k, lambda x: k.cumsum(x, axis, dtype), [x])
    return k.cast(k.cumsum(x, axis, COMPLEX128 if dtype.kind == COMPLEX else FLOAT64), dtype)


@mask_rule(cumulative_sum)
def _cumulative_sum_masked(m: MaskedKernels, x: Array, *, axis: int) -> Array:
    with m.plain.quiet():
        return m.wrap(cumulative_sum(m.plain, m.filled(x, 0), axis=axis), x._valid)


@decomposition
def cumulative_prod(k: Kernels, x: Array, *, axis: int) -> Array:
    """Return running products."""
    return compute_product(k, lambda x: k.cumprod(x, axis), x)


@mask_rule(cumulative_prod)
def _cumulative_prod_masked(m: MaskedKernels, x: Array, *, axis: int) -> Array:
    with m.plain.quiet():
        return m.wrap(cumulative_prod(m.plain, m.filled(x, 1), axis=axis), x._valid)


@vjp_rule(Primitives.cumsum)
def _cumsum_vjp(k: Kernels, x: Array, axis: int, dtype: DType) -> Vjp:
    def pull_back(gradient: Array) -> Array:
        return k.flip(k.cumsum(k.flip(gradient, axis=(axis,)), axis, dtype), axis=(axis,))

    return k.cumsum(x, axis, dtype), [pull_back]


@vjp_rule(Primitives.cumprod)
def _cumprod_vjp(k: Kernels, x: Array, axis: int) -> Vjp:
    result, length = k.cumprod(x, axis), x.shape[axis]

    def shift(values: Array, step: int) -> Array:
        return extend(k, k.narrow(values, axis, step, length), axis, 0, step, 0)

    def pull_back(gradient: Array) -> Array:
        # `total[i] = gradient[i] + x[i + 1] * total[i + 1]` by doubling, with no division by 0.
        total, factor, step = gradient, shift(x, min(1, length)), 1
        while step < length:
            total, factor = total + factor * shift(total, step), factor * shift(factor, step)
            step *= 2
        return total * k.narrow(extend(k, result, axis, 1, 0, 1), axis, 0, length)

    return result, [pull_back]


class CumulativeOps(ReductionBase[T]):
    """Cumulative ops and differences.

    On 32-bit JAX, an integer result that overflows raises `OverflowError` unless `dtype` is given.
    """

    def _accumulate(
        self, op: str, x: Any, axis: int | None, dtype: DTypeLike, include_initial: bool
    ) -> Array:
        k, x = self._promote_operand(op, x if dtype is None else cast_input(self, op, x, dtype))
        input_dtype, axis = k.dtype_of(x), as_optional_axis(op, axis, x.ndim)
        if dtype is None and may_overflow(k, op, x, (axis,)):
            result = accumulate_checked(k, op, lambda x: run_kernel(k, op, x, axis=axis), x)
        else:
            result = run_kernel(k, op, k.upcast_half(x), axis=axis)
        if include_initial:
            result = extend(k, result, axis, 1, 0, 0 if op == "cumulative_sum" else 1)
        return k.cast(result, input_dtype) if input_dtype.is_half or dtype is not None else result

    @op_spec(ANY)
    def cumulative_sum(
        self,
        x: X,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        include_initial: bool = False,
    ) -> X:
        """Return the cumulative sum. Masked-out elements are skipped, and stay masked out.

        Args:
            x: The tensor to accumulate.
            axis: The axis to accumulate along; optional only if `x` is a vector.
            dtype: The dtype to which `x` is cast first, and that of the result.
            include_initial: Whether to prepend a 0 along `axis`.
        """
        return self._accumulate("cumulative_sum", x, axis, dtype, include_initial)

    @op_spec(ANY)
    def cumulative_prod(
        self,
        x: X,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        include_initial: bool = False,
    ) -> X:
        """Return the cumulative product. Masked-out elements are skipped, and stay masked out.

        Args:
            x: The tensor to accumulate.
            axis: The axis to accumulate along; optional only if `x` is a vector.
            dtype: The dtype to which `x` is cast first, and that of the result.
            include_initial: Whether to prepend a 1 along `axis`.
        """
        return self._accumulate("cumulative_prod", x, axis, dtype, include_initial)

    @op_spec(NUMERIC)
    def diff(
        self,
        x: X,
        /,
        *,
        axis: int = -1,
        n: int = 1,
        prepend: Operand | None = None,
        append: Operand | None = None,
    ) -> X:
        """Return the `n`-th forward difference along `axis`, valid where all its terms are.

        Args:
            x: A numeric tensor.
            axis: The axis to difference; each order shortens it by 1, down to 0.
            n: The order of the difference.
            prepend: A scalar or tensor to concatenate before `x` along `axis` first.
            append: A scalar or tensor to concatenate after `x` along `axis` first.

        >>> ops.diff(ops.asarray([1, 4, 9])).tolist()
        [3, 5]
        """
        op = "diff"
        k, pieces, dtype = self._promote_operands(
            op, *[part for part in (prepend, x, append) if part is not None]
        )
        result = pieces[prepend is not None]
        axis = as_axis(op, axis, result.ndim)
        if len(pieces) > 1:
            edge = shapes.replace_axis(result.shape, axis, 1)
            pieces = [piece if piece.ndim else k.broadcast_to(piece, edge) for piece in pieces]
            result = k.concat(pieces, axis=check_concat("concat", pieces, axis))
        step_count = min(as_size(op, "n", n), result.shape[axis])
        if step_count == 0:
            result = k.copy(result)
        elif step_count > 1:
            result = k.upcast_half(result)
        for _ in range(step_count):
            length = result.shape[axis]
            later, earlier = (
                k.narrow(result, axis, 1, length),
                k.narrow(result, axis, 0, length - 1),
            )
            result = elementwise(k, "subtract", later, earlier)
        return k.cast(result, dtype)
