"""Ops that create tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorops import registry, shapes
from tensorops.dtypes import (
    ANY_AS_FLOAT,
    COMPLEX,
    COMPLEX128,
    FLOAT64,
    INT,
    DType,
    Scalar,
    convert_scalar,
)
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    Primitives,
    mask_rule,
    replace_values,
    unwrap,
)
from tensorops.ops.base import OpsBase
from tensorops.ops.literals import as_number, as_real
from tensorops.ops.spec import op_spec
from tensorops.protocols import Device, DTypeLike, T, X
from tensorops.shapes import as_int, as_size, as_sizes

Sizes = int | Sequence[int]


@mask_rule(Primitives.full_like)
def _full_like_masked(m: MaskedKernels, x: Array, value: Scalar, dtype: DType) -> Array:
    return replace_values(x, m.plain.full_like(unwrap(x), value, dtype))


class CreationOps(OpsBase[T]):
    """Ops that create tensors.

    A negative size, or a shape beyond the size limits, raises `ShapeError`. An unknown dtype raises
    `DTypeError`, and an unknown device `BackendError`.
    """

    _family = "creation"

    def _make_full(self, op: str, shape: Sizes, value: Any, dtype: DTypeLike, device: Device) -> T:
        value = as_number(op, "fill_value", value)
        result_dtype = self._resolve_new_dtype(op, dtype, self._get_common_dtype(op, [value]))
        sizes = as_sizes(op, "shape", shape)
        self._check_size(op, sizes)
        value = convert_scalar(op, value, result_dtype)
        return self.kernels.full(sizes, value, result_dtype, self._resolve_device(op, device))

    def _make_full_like(self, op: str, x: X, value: Any, dtype: DTypeLike, device: Device) -> X:
        k, tensor = self._promote_operand(op, x)
        result_dtype = self._resolve_new_dtype(op, dtype, self._dtype_info_by_native[tensor.dtype])
        result = k.full_like(
            tensor,
            convert_scalar(op, as_number(op, "fill_value", value), result_dtype),
            result_dtype,
        )
        return result if device is None else self._move_to_device(op, result, device)

    @op_spec()
    def full(
        self, shape: Sizes, fill_value: Scalar, *, dtype: DTypeLike = None, device: Device = None
    ) -> T:
        """Return a tensor filled with `fill_value`.

        Args:
            shape: The shape of the result; an int for a vector.
            fill_value: The value of every element.
            dtype: The dtype of the result; by default inferred from `fill_value`.
            device: The device of the result; by default the backend's.

        Raises:
            OverflowError: If `fill_value` does not fit an integer `dtype`.
        """
        return self._make_full("full", shape, fill_value, dtype, device)

    @op_spec()
    def zeros(self, shape: Sizes, *, dtype: DTypeLike = None, device: Device = None) -> T:
        """Return a tensor of zeros.

        Args:
            shape: The shape of the result; an int for a vector.
            dtype: The dtype of the result; by default float32.
            device: The device of the result; by default the backend's.
        """
        return self._make_full("zeros", shape, 0.0, dtype, device)

    @op_spec()
    def ones(self, shape: Sizes, *, dtype: DTypeLike = None, device: Device = None) -> T:
        """Return a tensor of ones.

        Args:
            shape: The shape of the result; an int for a vector.
            dtype: The dtype of the result; by default float32.
            device: The device of the result; by default the backend's.
        """
        return self._make_full("ones", shape, 1.0, dtype, device)

    @op_spec()
    def empty(self, shape: Sizes, *, dtype: DTypeLike = None, device: Device = None) -> T:
        """Return a tensor of zeros: uninitialized memory would be nondeterministic.

        Args:
            shape: The shape of the result; an int for a vector.
            dtype: The dtype of the result; by default float32.
            device: The device of the result; by default the backend's.
        """
        return self._make_full("empty", shape, 0.0, dtype, device)

    @op_spec()
    def full_like(
        self, x: X, /, fill_value: Scalar, *, dtype: DTypeLike = None, device: Device = None
    ) -> X:
        """Return a tensor like `x`, filled with `fill_value`.

        Args:
            x: The tensor whose shape and mask the result has.
            fill_value: The value of every element.
            dtype: The dtype of the result; by default that of `x`.
            device: The device of the result; by default that of `x`.

        Raises:
            OverflowError: If `fill_value` does not fit an integer `dtype`.
        """
        return self._make_full_like("full_like", x, fill_value, dtype, device)

    @op_spec()
    def zeros_like(self, x: X, /, *, dtype: DTypeLike = None, device: Device = None) -> X:
        """Return a tensor like `x`, filled with zeros.

        Args:
            x: The tensor whose shape and mask the result has.
            dtype: The dtype of the result; by default that of `x`.
            device: The device of the result; by default that of `x`.
        """
        return self._make_full_like("zeros_like", x, 0, dtype, device)

    @op_spec()
    def ones_like(self, x: X, /, *, dtype: DTypeLike = None, device: Device = None) -> X:
        """Return a tensor like `x`, filled with ones.

        Args:
            x: The tensor whose shape and mask the result has.
            dtype: The dtype of the result; by default that of `x`.
            device: The device of the result; by default that of `x`.
        """
        return self._make_full_like("ones_like", x, 1, dtype, device)

    @op_spec()
    def empty_like(self, x: X, /, *, dtype: DTypeLike = None, device: Device = None) -> X:
        """Return the same as `zeros_like`.

        Args:
            x: The tensor whose shape and mask the result has.
            dtype: The dtype of the result; by default that of `x`.
            device: The device of the result; by default that of `x`.
        """
        return self._make_full_like("empty_like", x, 0, dtype, device)

    @op_spec()
    def arange(
        self,
        start: float,
        /,
        stop: float | None = None,
        step: float = 1,
        *,
        dtype: DTypeLike = None,
        device: Device = None,
    ) -> T:
        """Return the vector `start`, `start + step`, ..., which excludes `stop`.

        Args:
            start: The first value; or, if `stop` is None, the end of a range from 0.
            stop: The exclusive end.
            step: The difference between consecutive values.
            dtype: The dtype of the result; by default `index_dtype`, or float32 for a float
                argument.
            device: The device of the result; by default the backend's.

        Raises:
            ValueError: If `step` is zero, or an argument is not finite.

        >>> ops.arange(1, 2, 0.25).tolist()
        [1.0, 1.25, 1.5, 1.75]
        """
        op, k = "arange", self.kernels
        start, stop = (0, start) if stop is None else (start, stop)
        start, stop = as_real(op, "start", start), as_real(op, "stop", stop)
        step = as_real(op, "step", step)
        is_integral = not any([isinstance(value, float) for value in (start, stop, step)])
        if step == 0:
            raise ValueError(f"arange: step must be nonzero, got step={step}")
        if not (is_integral or all([math.isfinite(value) for value in (start, stop, step)])):
            raise ValueError(
                f"arange: arguments must be finite, got start={start}, stop={stop}, step={step}"
            )
        result_dtype = self._resolve_new_dtype(
            op, dtype, self._get_common_dtype(op, [start, stop, step, 0])
        )
        if is_integral:
            count = max(int(-((start - stop) // step)), 0)
        else:  # the quotient may be infinite
            count = math.ceil(min(max((stop - start) / step, 0), 2.0**63))
        self._check_size(op, (count,))
        device, last = self._resolve_device(op, device), start + (count - 1) * step
        if is_integral and result_dtype.kind == INT and count:
            convert_scalar(op, start, result_dtype)
            convert_scalar(op, last, result_dtype)
        if is_integral and (result_dtype.kind == INT or (start, step) == (0, 1)):
            return k.cast(
                _make_integer_range(k, k.arange(count, device), start, step), result_dtype
            )
        return self._compute_in_64_bits(
            lambda wide, index: wide.cast(
                _make_float_range(wide, index, start, step), result_dtype
            ),
            count,
            device,
        )

    def _compute_in_64_bits(
        self, function: Callable[[Kernels, Array], Array], count: int, device: Any
    ) -> Array:
        """Return `function(kernels, indices below count)`, on the host if there is no float64."""
        k = self.kernels
        if k.widest_float is FLOAT64:
            return function(k, k.arange(count, device))
        host = registry.load("numpy")
        return k.from_numpy(function(host, host.arange(count, None)), device)

    @op_spec()
    def linspace(
        self,
        start: complex,
        stop: complex,
        /,
        num: int,
        *,
        dtype: DTypeLike = None,
        device: Device = None,
        endpoint: bool = True,
    ) -> T:
        """Return `num` evenly spaced values from `start` to `stop`.

        Args:
            start: The first value.
            stop: The end of the interval.
            num: The number of values.
            dtype: The dtype of the result; by default float32, or complex64 for a complex bound.
            device: The device of the result; by default the backend's.
            endpoint: Whether `stop` is the last value, or is excluded.

        Raises:
            DTypeError: If a bound is complex and `dtype` is not.
        """
        op = "linspace"
        start, stop = as_number(op, "start", start), as_number(op, "stop", stop)
        default_dtype = ANY_AS_FLOAT.resolve(op, self._get_common_dtype(op, [start, stop]))
        result_dtype = self._resolve_new_dtype(op, dtype, default_dtype)
        num = as_size(op, "num", num)
        if default_dtype.kind == COMPLEX and result_dtype.kind != COMPLEX:
            raise DTypeError(
                f"linspace: complex start or stop requires a complex dtype, got {result_dtype.name}"
            )
        self._check_size(op, (num,))
        intervals = max(num - bool(endpoint), 1)

        def interpolate(k: Kernels, index: Array) -> Array:
            if result_dtype.kind == INT and isinstance(start, int) and isinstance(stop, int):
                values = _interpolate_integers(k, index, start, stop, intervals, result_dtype)
            else:
                values = k.cast(_interpolate_floats(k, index, start, stop, intervals), result_dtype)
            for position, value in ((0, start), (intervals, stop)):  # the endpoints are exact
                if position < num:
                    end = k.make_scalar(
                        convert_scalar(op, value, result_dtype), result_dtype, values
                    )
                    values = k.where(index == position, end, values)
            return values

        result: T = self._compute_in_64_bits(interpolate, num, self._resolve_device(op, device))
        return result

    @op_spec()
    def eye(
        self,
        n_rows: int,
        n_cols: int | None = None,
        /,
        *,
        k: int = 0,
        dtype: DTypeLike = None,
        device: Device = None,
    ) -> T:
        """Return a matrix with ones on diagonal `k` and zeros elsewhere.

        Args:
            n_rows: The number of rows.
            n_cols: The number of columns; by default `n_rows`.
            k: The diagonal's offset: 0 is the main diagonal, and a positive one is above it.
            dtype: The dtype of the result; by default float32.
            device: The device of the result; by default the backend's.
        """
        rows, columns = as_sizes("eye", "sizes", (n_rows, n_rows if n_cols is None else n_cols))
        self._check_size("eye", (rows, columns))
        plain, device = self.kernels, self._resolve_device("eye", device)
        offset = min(max(as_int("eye", "k", k), -rows), columns)
        if not (rows and columns):  # the indices of the other axis might not fit in memory
            return plain.full((rows, columns), 0, self._resolve_new_dtype("eye", dtype), device)
        diagonal_columns = plain.reshape(plain.arange(rows, device) + offset, (rows, 1))
        on_diagonal = plain.equal(plain.arange(columns, device), diagonal_columns)
        return plain.cast(on_diagonal, self._resolve_new_dtype("eye", dtype))

    @op_spec()
    def meshgrid(self, *arrays: X, indexing: str = "xy") -> tuple[X, ...]:
        """Return each vector broadcast over the grid that all of them span.

        Args:
            *arrays: One vector per axis of the grid.
            indexing: "ij" puts vector i on axis i; "xy" swaps the first two axes.

        Raises:
            ShapeError: If an array is not 1-D.
        """
        self._check_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
        _, items, like = self._canonicalize_operands("meshgrid", arrays)
        vectors = [self._to_tensor("meshgrid", item, like) for item in items]
        if any([x.ndim != 1 for x in vectors]):
            raise ShapeError(
                "meshgrid: arrays must be 1-D, got shapes "
                f"{shapes.format_shapes(*[x.shape for x in vectors])}"
            )
        axes = list(range(len(vectors)))
        if indexing == "xy" and len(axes) > 1:
            axes[:2] = 1, 0
        shape = tuple([vectors[axis].shape[0] for axis in axes])
        self._check_size("meshgrid", shape)
        grids = []
        for x, axis in zip(vectors, axes, strict=True):
            k = self._get_kernels(x)
            line = k.reshape(x, shapes.make_axis_shape(axis, len(axes), x.shape[0]))
            grids.append(k.broadcast_to(line, shape))
        return tuple(grids)


def _make_integer_range(k: Kernels, index: Array, start: Any, step: Any) -> Array:
    """Return `start + index * step` in wrapping arithmetic, which is exact if each result fits."""
    if (start, step) == (0, 1):
        return index
    limit = int(k.index_dtype.max) + 1
    step, start = [(value + limit) % (2 * limit) - limit for value in (step, start)]
    return index * step + start


def _make_float_range(k: Kernels, index: Array, start: Scalar, step: Scalar) -> Array:
    """Return `start + index * step` in double precision."""
    dtype = COMPLEX128 if isinstance(start + step, complex) else FLOAT64
    with k.quiet():
        return k.cast(index, dtype) * (step + 0.0) + (start + 0.0)


def _interpolate_floats(
    k: Kernels, index: Array, start: Scalar, stop: Scalar, intervals: int
) -> Array:
    """Return `start + index * (stop - start) / intervals` in double precision."""
    if abs(stop - start) == math.inf:  # the span overflows, but half of it may not
        with k.quiet():
            return _make_float_range(k, index, start / 2, (stop / 2 - start / 2) / intervals) * 2
    return _make_float_range(k, index, start, (stop - start) / intervals)


def _interpolate_integers(
    k: Kernels, index: Array, start: int, stop: int, intervals: int, dtype: DType
) -> Array:
    """Return `start + index * (stop - start) / intervals` exactly, truncated as by a cast."""
    step, remainder = (stop - start) // intervals, (stop - start) % intervals
    if index.shape[0]:
        convert_scalar(
            "linspace", start + (index.shape[0] - 1) * (stop - start) // intervals, dtype
        )
    numerators = index * remainder
    values = _make_integer_range(k, index, start, step) + numerators // intervals
    if dtype.min < 0:
        values = k.where((values < 0) & (numerators % intervals != 0), values + 1, values)
    return k.cast(values, dtype)
