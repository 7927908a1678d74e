"""Static types of tensors and op signatures."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, cast, overload

from tensorops.dtypes import Scalar


class AnyTensor(Protocol):
    """A native or masked tensor of any dtype: the minimal interface of an operand."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    @property
    def ndim(self) -> int:
        """The number of axes."""

    @property
    def dtype(self) -> Any:
        """The framework's own dtype."""


class Masked(AnyTensor, Protocol):
    """The attribute that distinguishes a masked tensor from a native one."""

    @property
    def valid(self) -> Any:
        """A bool tensor that is true at the valid elements."""


class Tensor(AnyTensor, Protocol):
    """A native or masked tensor, with operators. Bind a type variable to it for generic code.

    NumPy declares `~` for integer and bool arrays only, so generic code calls `ops.logical_not`.

    >>> from typing import TypeVar
    >>> from tensorops import Tensor
    >>> T = TypeVar("T", bound=Tensor)
    >>> def center(x: T) -> T:
    ...     return x - get_ops(x).mean(x)
    >>> center(ops.asarray([1.0, 3.0])).tolist()
    [-1.0, 1.0]
    """

    @property
    def T(self) -> Self:
        """The axes in reverse order."""

    @property
    def mT(self) -> Self:
        """The last two axes swapped."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: Any, /) -> Self: ...
    def __neg__(self) -> Self: ...
    def __pos__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def __add__(self, other: Any, /) -> Self: ...
    def __radd__(self, other: Any, /) -> Self: ...
    def __sub__(self, other: Any, /) -> Self: ...
    def __rsub__(self, other: Any, /) -> Self: ...
    def __mul__(self, other: Any, /) -> Self: ...
    def __rmul__(self, other: Any, /) -> Self: ...
    def __truediv__(self, other: Any, /) -> Self: ...
    def __rtruediv__(self, other: Any, /) -> Self: ...
    def __floordiv__(self, other: Any, /) -> Self: ...
    def __rfloordiv__(self, other: Any, /) -> Self: ...
    def __mod__(self, other: Any, /) -> Self: ...
    def __rmod__(self, other: Any, /) -> Self: ...
    def __pow__(self, other: Any, /) -> Self: ...
    def __rpow__(self, other: Any, /) -> Self: ...
    def __matmul__(self, other: Any, /) -> Self: ...
    def __and__(self, other: Any, /) -> Self: ...
    def __or__(self, other: Any, /) -> Self: ...
    def __xor__(self, other: Any, /) -> Self: ...

    # In NumPy's annotations, a bool array has a different type.
    def __lt__(self, other: Any, /) -> Self | Any: ...
    def __le__(self, other: Any, /) -> Self | Any: ...
    def __gt__(self, other: Any, /) -> Self | Any: ...
    def __ge__(self, other: Any, /) -> Self | Any: ...


if TYPE_CHECKING:  # where only Python data is given, the backend is not known
    from typing_extensions import TypeVar

    T = TypeVar("T", bound=AnyTensor, default=Any)
    """A backend's own tensor type."""
    X = TypeVar("X", bound=AnyTensor, default=Any)
    """A native or a masked tensor: an op returns the type that it receives."""
else:
    from typing import TypeVar

    T, X = TypeVar("T", bound=AnyTensor), TypeVar("X", bound=AnyTensor)
M = TypeVar("M", bound=Masked)
"""A masked tensor."""
P = ParamSpec("P")

Data = Scalar | Sequence[Any]
"""A Python number, or nested lists of them."""
Operand = AnyTensor | Data
Index = AnyTensor | int | Sequence[Any]
DTypeLike = Any
"""A dtype's name, an attribute such as `ops.float32`, or the framework's own dtype."""
Device = Any
"""The framework's own device, or its name."""


class Binary(Protocol[P]):
    """An op of two operands, and options `P`. The result is masked if either is."""

    @overload
    def __call__(self, x1: M, x2: Operand, /, *args: P.args, **kwargs: P.kwargs) -> M: ...
    @overload
    def __call__(self, x1: Operand, x2: M, /, *args: P.args, **kwargs: P.kwargs) -> M: ...
    @overload
    def __call__(self, x1: X, x2: Operand, /, *args: P.args, **kwargs: P.kwargs) -> X: ...
    @overload
    def __call__(self, x1: Data, x2: X, /, *args: P.args, **kwargs: P.kwargs) -> X: ...


class Update(Protocol[P]):
    """An op that writes values into a tensor at an index. The result is masked if either is."""

    @overload
    def __call__(
        self, x: M, index: Any, values: Operand, /, *args: P.args, **kwargs: P.kwargs
    ) -> M: ...
    @overload
    def __call__(
        self, x: Operand, index: Any, values: M, /, *args: P.args, **kwargs: P.kwargs
    ) -> M: ...
    @overload
    def __call__(
        self, x: X, index: Any, values: Operand, /, *args: P.args, **kwargs: P.kwargs
    ) -> X: ...


def binary(method: Callable[Concatenate[Any, Any, Any, P], Any]) -> Binary[P]:
    """Give a method the overloads of `Binary`. At run time it is unchanged."""
    return cast("Binary[P]", method)


def update(method: Callable[Concatenate[Any, Any, Any, Any, P], Any]) -> Update[P]:
    """Give a method the overloads of `Update`. At run time it is unchanged."""
    return cast("Update[P]", method)
