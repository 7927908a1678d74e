"""A differentiated tensor, with the operators and the common methods of an array."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, Self

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.errors import MaskError, UnsupportedError
from tensorops.kernels import Array, MaskedTensorBase
from tensorops.kernels.tape import OPEN_TAPES, VariableBase, detach
from tensorops.masked.operators import Operators
from tensorops.masked.tensor import dispatch_function, list_operands

_USE_OPS = "use the ops of get_ops(x), or call ops.stop_gradient(x) to treat x as a constant"

_NUMPY_METHODS = frozenset(
    """
    all any argmax argmin argsort clip conj cumprod cumsum dot max mean min nonzero prod repeat
    round squeeze std sum swapaxes take var
    """.split()  # noqa: SIM905
)
"""The methods of an array that equal NumPy's function of the same name."""


class Variable(VariableBase, Operators):
    """An immutable tensor whose ops are recorded. Anything that would drop its gradient raises."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Variable({detach(self)!r})"

    def __format__(self, spec: str) -> str:
        return format(detach(self), spec) if spec else repr(self)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def device(self) -> Any:
        """The device of the values."""
        return detach(self).device

    @property
    def T(self) -> Array:
        """This tensor with its axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """This tensor with its last two axes swapped."""
        return get_ops(self).matrix_transpose(self)

    @property
    def real(self) -> Array:
        """The real part."""
        return get_ops(self).real(self)

    @property
    def imag(self) -> Array:
        """The imaginary part."""
        return get_ops(self).imag(self)

    def reshape(self, *shape: Any) -> Array:
        """Return the elements in `shape`, given as one sequence or as separate sizes."""
        return get_ops(self).reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        """Return this tensor with its `axes` permuted; by default reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        return get_ops(self).permute_dims(self, range(self.ndim)[::-1] if order is None else order)

    def flatten(self) -> Array:
        """Return the elements as a vector."""
        return self.reshape(-1)

    ravel = flatten

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        """Return this tensor in `dtype`. `copy` is ignored, since a variable is immutable."""
        return get_ops(self).astype(self, np.float64 if dtype is float else dtype, copy=False)

    def copy(self) -> Self:
        """Return this tensor, which is immutable."""
        return self

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def item(self) -> Any:
        """Return the only element as a Python number, which has no gradient."""
        return get_ops(self).to_numpy(self).item()

    def tolist(self) -> Any:
        """Return nested lists of Python numbers, which have no gradient."""
        return get_ops(self).to_numpy(self).tolist()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _NUMPY_METHODS:
            raise AttributeError(f"a differentiated tensor has no attribute {name!r}; {_USE_OPS}")
        return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return get_ops(self)

    def __bool__(self) -> bool:
        return bool(detach(self))

    def __int__(self) -> int:
        return int(detach(self))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise UnsupportedError(
            "a differentiated tensor is immutable; call x = ops.slice_assign(x, key, value)"
        )

    def _get_constant(self, conversion: str) -> Array:
        """Return the values, once every `grad` that follows them has returned."""
        x: Array = self
        while isinstance(x, VariableBase):
            if x._tape in OPEN_TAPES:
                raise UnsupportedError(f"{conversion} would drop the gradient; {_USE_OPS}")
            x = x._values
        return x

    def __float__(self) -> float:
        return float(self._get_constant("float(x), which the math module calls too,"))

    def __complex__(self) -> complex:
        return complex(self._get_constant("complex(x)"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._get_constant("converting to an array"), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._get_constant("DLPack").__dlpack__(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        return detach, (self._get_constant("pickling"),)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        operands = list_operands(args, kwargs)
        if any([isinstance(x, MaskedTensorBase) for x in operands]):
            return NotImplemented
        try:
            return dispatch_function("numpy", function, args, kwargs, self)
        except MaskError:
            message = f"{function.__name__}: this NumPy call would drop the gradient; {_USE_OPS}"
            raise UnsupportedError(message) from None


@cache
def _get_class(native_type: type) -> type[VariableBase]:
    """Return a class for one backend's variables, so that a type identifies the backend."""
    return type("Variable", (Variable,), {"__slots__": (), "native_type": native_type})


VariableBase._get_class = _get_class
