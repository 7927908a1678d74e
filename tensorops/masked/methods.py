"""The ops that a masked tensor also offers as methods, where an axis may be a name."""

from collections.abc import Sequence
from typing import Any, Self

from tensorops import names
from tensorops.masked.core import MaskedCore
from tensorops.masked.operators import Operators
from tensorops.ops.extrema import WithIndices
from tensorops.protocols import DTypeLike, Operand, T

Axis = int | str
NamedAxes = Axis | Sequence[Axis] | None


class MaskedMethods(MaskedCore[T], Operators):
    """Each method calls the op of the same name, and raises the same errors."""

    __slots__ = ()

    def _resolve_axes(self, op: str, axis: Any) -> Any:
        return axis if type(axis) is int else names.resolve_axes(op, self._names, axis)

    def sum(
        self,
        axis: NamedAxes = None,
        *,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> Self:
        """Return the sum of the valid elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            dtype: The result's dtype. By default, bools and narrow integers give `index_dtype`.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.

        >>> point = MaskedTensor(ops.asarray([1, 2, 3]), valid=[1, 1, 0])
        >>> point.sum().tolist(), point.sum(skip_masked=False).tolist()
        (3, None)
        """
        op, axes = self._ops.sum, self._resolve_axes("sum", axis)
        return op(self, axis=axes, dtype=dtype, keepdims=keepdims, skip_masked=skip_masked)

    def prod(
        self,
        axis: NamedAxes = None,
        *,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> Self:
        """Return the product of the valid elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            dtype: The result's dtype. By default, bools and narrow integers give `index_dtype`.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        op, axes = self._ops.prod, self._resolve_axes("prod", axis)
        return op(self, axis=axes, dtype=dtype, keepdims=keepdims, skip_masked=skip_masked)

    def mean(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the mean of the valid elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("mean", axis)
        return self._ops.mean(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def var(
        self,
        axis: NamedAxes = None,
        *,
        correction: float = 0,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> Self:
        """Return the variance, masked out unless the valid count exceeds `correction`.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            correction: Subtracted from the valid count in the divisor; 1 for a sample.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("var", axis)
        return self._ops.var(
            self, axis=axes, correction=correction, keepdims=keepdims, skip_masked=skip_masked
        )

    def std(
        self,
        axis: NamedAxes = None,
        *,
        correction: float = 0,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> Self:
        """Return the standard deviation, masked out unless the valid count exceeds `correction`.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            correction: Subtracted from the valid count in the divisor; 1 for a sample.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("std", axis)
        return self._ops.std(
            self, axis=axes, correction=correction, keepdims=keepdims, skip_masked=skip_masked
        )

    def max(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the largest valid element.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("max", axis)
        return self._ops.max(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def min(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the smallest valid element.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("min", axis)
        return self._ops.min(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def argmax(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the index of the first largest valid element, row-major over several axes.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("argmax", axis)
        return self._ops.argmax(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def argmin(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the index of the first smallest valid element, row-major over several axes.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("argmin", axis)
        return self._ops.argmin(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def all(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return whether all valid elements are nonzero.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("all", axis)
        return self._ops.all(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def any(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return whether any valid element is nonzero.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("any", axis)
        return self._ops.any(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def count_nonzero(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the number of valid nonzero elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("count_nonzero", axis)
        return self._ops.count_nonzero(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def median(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return the median of the valid elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("median", axis)
        return self._ops.median(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def logsumexp(
        self, axis: NamedAxes = None, *, keepdims: bool = False, skip_masked: bool = True
    ) -> Self:
        """Return `log(sum(exp(x)))` over the valid elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        axes = self._resolve_axes("logsumexp", axis)
        return self._ops.logsumexp(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def quantile(
        self,
        q: float | Sequence[float],
        axis: NamedAxes = None,
        *,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> Self:
        """Return quantiles of the valid elements, interpolated linearly.

        Args:
            q: A level from 0 to 1, or a list of levels, which adds a leading axis.
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.

        Raises:
            ValueError: `q` is empty, or a level is outside [0, 1].
        """
        axes = self._resolve_axes("quantile", axis)
        return self._ops.quantile(self, q, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def vector_norm(
        self,
        axis: NamedAxes = None,
        *,
        ord: float = 2,
        keepdims: bool = False,
        skip_masked: bool = True,
    ) -> Self:
        """Return the vector norm of the valid elements.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            ord: The order of the norm: any real number, or an infinity.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        op, axes = self._ops.vector_norm, self._resolve_axes("vector_norm", axis)
        return op(self, axis=axes, ord=ord, keepdims=keepdims, skip_masked=skip_masked)

    def max_with_indices(
        self, axis: Axis, *, keepdims: bool = False, skip_masked: bool = True
    ) -> WithIndices[Self]:
        """Return `max` and `argmax` as a named tuple `(values, indices)`.

        Args:
            axis: The axis to reduce, by index or name.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        op, axes = self._ops.max_with_indices, self._resolve_axes("max_with_indices", axis)
        return op(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def min_with_indices(
        self, axis: Axis, *, keepdims: bool = False, skip_masked: bool = True
    ) -> WithIndices[Self]:
        """Return `min` and `argmin` as a named tuple `(values, indices)`.

        Args:
            axis: The axis to reduce, by index or name.
            keepdims: Keep reduced axes with size 1.
            skip_masked: If False, any masked-out input masks out its result.
        """
        op, axes = self._ops.min_with_indices, self._resolve_axes("min_with_indices", axis)
        return op(self, axis=axes, keepdims=keepdims, skip_masked=skip_masked)

    def top_k(self, k: int, axis: Axis = -1, *, skip_masked: bool = True) -> WithIndices[Self]:
        """Return the `k` largest valid elements in descending order, and their indices.

        Args:
            k: The number of elements to select.
            axis: The axis to select along, by index or name.
            skip_masked: If False, any masked-out input masks out its result.

        Returns:
            A named tuple `(values, indices)`, both masked out beyond the valid count.

        Raises:
            ShapeError: `k` is negative or exceeds the size of `axis`.
        """
        axes = self._resolve_axes("top_k", axis)
        return self._ops.top_k(self, k, axis=axes, skip_masked=skip_masked)

    def count(self, axis: NamedAxes = None, *, keepdims: bool = False) -> T:
        """Return the number of valid elements, as a plain tensor.

        Args:
            axis: Axes to reduce, by index or name; None for all.
            keepdims: Keep reduced axes with size 1.
        """
        return self._ops.count(self, axis=self._resolve_axes("count", axis), keepdims=keepdims)

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """Return the same elements in another shape.

        Args:
            *shape: The new sizes, as one sequence or separate arguments. One may be -1.

        Raises:
            ShapeError: `shape` has a different number of elements.
        """
        return self._ops.reshape(self, _unpack_varargs(shape))

    def permute_dims(self, *axes: Axis | Sequence[Axis]) -> Self:
        """Return this tensor with its axes permuted.

        Args:
            *axes: Every axis once, by index or name, as one sequence or separate arguments.

        Raises:
            ShapeError: `axes` is not a permutation of the axes.
        """
        order = self._resolve_axes("permute_dims", _unpack_varargs(axes))
        return self._ops.permute_dims(self, order)

    def swapaxes(self, axis1: Axis, axis2: Axis) -> Self:
        """Return this tensor with two axes swapped.

        Args:
            axis1: The first axis, by index or name.
            axis2: The second axis, by index or name.
        """
        return self._ops.swapaxes(self, *self._resolve_axes("swapaxes", (axis1, axis2)))

    def squeeze(self, axis: Axis | Sequence[Axis]) -> Self:
        """Return this tensor without the given axes.

        Args:
            axis: Axes to remove, by index or name.

        Raises:
            ShapeError: The size of such an axis is not 1.
        """
        return self._ops.squeeze(self, self._resolve_axes("squeeze", axis))

    def split(self, sizes: Sequence[int], axis: Axis = 0) -> tuple[Self, ...]:
        """Return consecutive slices of this tensor along `axis`.

        Args:
            sizes: The size of each slice.
            axis: The axis to split, by index or name.

        Raises:
            ShapeError: `sizes` does not sum to the size of `axis`.
        """
        return self._ops.split(self, sizes, axis=self._resolve_axes("split", axis))

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Self:
        """Return the elements clamped to the range from `min` to `max`.

        Args:
            min: The lower bound, which broadcasts; None for no bound.
            max: The upper bound, likewise. It takes precedence over `min`.
        """
        return self._ops.clamp(self, min, max)

    def nan_to_num(
        self, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> Self:
        """Return this tensor with its valid NaNs and infinities replaced. The mask is unchanged.

        Args:
            nan: The replacement for NaN.
            posinf: The replacement for +inf; by default the largest finite value.
            neginf: The replacement for -inf; by default the lowest finite value.
        """
        return self._ops.nan_to_num(self, nan=nan, posinf=posinf, neginf=neginf)

    def softmax(self, axis: Axis = -1) -> Self:
        """Return the softmax of the valid elements. The mask is unchanged.

        Args:
            axis: The axis to normalize, by index or name.
        """
        return self._ops.softmax(self, axis=self._resolve_axes("softmax", axis))

    @property
    def mT(self) -> Self:
        """This tensor with its last two axes swapped."""
        return self._ops.matrix_transpose(self)

    @property
    def T(self) -> Self:
        """This tensor with its axes in reverse order."""
        return self._ops.permute_dims(self, range(self.ndim)[::-1])


def _unpack_varargs(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments
