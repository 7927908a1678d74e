"""Python operators on a masked or differentiated tensor. Each calls the equivalent op."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError
from tensorops.masked.subscript import index_tensor
from tensorops.ops.literals import SEQUENCES
from tensorops.protocols import Operand


class Operators:
    """Operators, indexing and iteration."""

    __slots__ = ()
    _values: Any

    if TYPE_CHECKING:  # what the ops' overloads need, to return the type of `self`

        @property
        def shape(self) -> tuple[int, ...]: ...  # noqa: D102
        @property
        def ndim(self) -> int: ...  # noqa: D102
        @property
        def dtype(self) -> Any: ...  # noqa: D102
        @property
        def valid(self) -> Any: ...  # noqa: D102

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("len: a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return iter(self[row] for row in range(len(self)))

    def __getitem__(self, key: Any, /) -> Self:
        return index_tensor(get_ops(self._values), self, key)

    def __contains__(self, value: Any, /) -> bool:
        ops = get_ops(self._values)
        return bool(ops.any(ops.equal(self, value)).tolist())

    def __neg__(self) -> Self:
        return get_ops(self._values).negative(self)

    def __pos__(self) -> Self:
        return get_ops(self._values).positive(self)

    def __abs__(self) -> Self:
        return get_ops(self._values).abs(self)

    def __invert__(self) -> Self:
        return get_ops(self._values).bitwise_invert(self)

    def __add__(self, other: Operand, /) -> Self:
        return get_ops(self._values).add(self, other)

    def __radd__(self, other: Operand, /) -> Self:
        return get_ops(self._values).add(other, self)

    def __sub__(self, other: Operand, /) -> Self:
        return get_ops(self._values).subtract(self, other)

    def __rsub__(self, other: Operand, /) -> Self:
        return get_ops(self._values).subtract(other, self)

    def __mul__(self, other: Operand, /) -> Self:
        return get_ops(self._values).multiply(self, other)

    def __rmul__(self, other: Operand, /) -> Self:
        return get_ops(self._values).multiply(other, self)

    def __truediv__(self, other: Operand, /) -> Self:
        return get_ops(self._values).divide(self, other)

    def __rtruediv__(self, other: Operand, /) -> Self:
        return get_ops(self._values).divide(other, self)

    def __floordiv__(self, other: Operand, /) -> Self:
        return get_ops(self._values).floor_divide(self, other)

    def __rfloordiv__(self, other: Operand, /) -> Self:
        return get_ops(self._values).floor_divide(other, self)

    def __mod__(self, other: Operand, /) -> Self:
        return get_ops(self._values).remainder(self, other)

    def __rmod__(self, other: Operand, /) -> Self:
        return get_ops(self._values).remainder(other, self)

    def __divmod__(self, other: Operand, /) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand, /) -> tuple[Self, Self]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __pow__(self, other: Operand, /) -> Self:
        return get_ops(self._values).pow(self, other)

    def __rpow__(self, other: Operand, /) -> Self:
        return get_ops(self._values).pow(other, self)

    def __matmul__(self, other: Operand, /) -> Self:
        return get_ops(self._values).matmul(self, other)

    def __rmatmul__(self, other: Operand, /) -> Self:
        return get_ops(self._values).matmul(other, self)

    def __lshift__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_left_shift(self, other)

    def __rlshift__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_left_shift(other, self)

    def __rshift__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_right_shift(self, other)

    def __rrshift__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_right_shift(other, self)

    def __xor__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_xor(self, other)

    def __rxor__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_xor(other, self)

    def __and__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_and(self, other)

    def __rand__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_and(other, self)

    def __or__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_or(self, other)

    def __ror__(self, other: Operand, /) -> Self:
        return get_ops(self._values).bitwise_or(other, self)

    def __lt__(self, other: Operand, /) -> Self:
        return get_ops(self._values).less(self, other)

    def __le__(self, other: Operand, /) -> Self:
        return get_ops(self._values).less_equal(self, other)

    def __gt__(self, other: Operand, /) -> Self:
        return get_ops(self._values).greater(self, other)

    def __ge__(self, other: Operand, /) -> Self:
        return get_ops(self._values).greater_equal(self, other)

    def __eq__(self, other: Any, /) -> Self:  # type: ignore[override]
        return get_ops(self._values).equal(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any, /) -> Self:  # type: ignore[override]
        return (
            get_ops(self._values).not_equal(self, other) if _is_operand(other) else NotImplemented
        )

    __hash__ = None  # type: ignore[assignment]


def _is_operand(x: Any) -> bool:
    return isinstance(x, (int, float, complex, *SEQUENCES)) or hasattr(x, "dtype")
