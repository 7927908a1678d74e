"""`MaskedTensor`, and its hooks for the frameworks' own functions."""

from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from tensorops.dispatch import get_ops
from tensorops.errors import MaskError
from tensorops.kernels import MaskedTensorBase, unwrap
from tensorops.kernels.masked_base import FOREIGN_MASK_CONVERTERS
from tensorops.kernels.tape import VariableBase
from tensorops.masked import advice
from tensorops.masked.display import format_tensor
from tensorops.masked.exports import MaskedExports
from tensorops.masked.methods import MaskedMethods
from tensorops.masked.sources import MaskedSources
from tensorops.protocols import T


class MaskedTensor(MaskedMethods[T], MaskedSources[T], MaskedExports[T]):
    """An immutable tensor of any backend in which some elements are masked out.

    The value of a masked-out element affects no result and no gradient. A reduction is masked out
    where it has no valid element. An unknown or repeated `axis` of a method raises `AxisError`.

    Args:
        values: A tensor, which is wrapped without a copy, or Python data, which goes to the backend
            of `valid` or else to NumPy. Elements that are already masked out stay so.
        valid: Bools or integers, nonzero at the valid elements. It has the rank of `values`, and
            may have size 1 on any axis. By default all elements are valid.

    Raises:
        ShapeError: `valid` has another rank than `values`, or does not broadcast to its shape.
        DTypeError: `values` is not numeric or bool, or `valid` is not bool or integer.
        BackendError: `values` and `valid` are on different backends or devices.

    >>> x = MaskedTensor(ops.asarray([1.0, ops.nan, 3.0]), valid=[True, False, True])
    >>> x * 2
    MaskedTensor([2., --, 6.], dtype=float32, backend=numpy)
    >>> float(x.mean())
    2.0
    """

    __slots__ = ("__weakref__",)
    __module__ = "tensorops"  # the name that pickles store

    def __repr__(self) -> str:
        return format_tensor(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            hint = advice.get_attribute_hint(name)
            if hint is None:
                return object.__getattribute__(self, name)  # raises the usual AttributeError
            raise AttributeError(f"a MaskedTensor has no attribute {name!r}; {hint}")

        def to_numpy(self):
            """Raise `MaskError`. Without this method, Matplotlib and others read `values`."""
            self._reject_conversion("to_numpy")

    def pin_memory(self) -> Self:
        """Return this tensor in page-locked memory, as `DataLoader(pin_memory=True)` requests.

        A tensor of a backend that has no such memory is returned unchanged.
        """
        if not hasattr(self._values, "pin_memory"):
            return self
        valid = self._ops.kernels.match_mask_layout(self._valid, self._values)  # no broadcast axes
        return self._wrap(self._values.pin_memory(), valid.pin_memory(), self._names)

    @property
    def _mask(self) -> Any:
        """The attribute that `np.ma.getmask` reads. Without it, all elements would appear valid."""
        return ~self._ops.to_numpy(self._broadcast_mask())

    def _reject_conversion(self, conversion: str) -> NoReturn:
        raise MaskError(f"{conversion} would drop the mask; {advice.CONVERT}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._reject_conversion("converting a MaskedTensor to an array")

    def __dlpack__(self, **options: Any) -> NoReturn:
        self._reject_conversion("DLPack")

    def __dlpack_device__(self) -> NoReturn:
        self._reject_conversion("DLPack")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        # NumPy turns its scalars, which every backend accepts, into 0-d arrays before it compares.
        operands = [x[()] if type(x) is np.ndarray and not x.ndim else x for x in args]
        return dispatch_function("numpy", function, operands, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch_function("numpy", function, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return dispatch_function("torch", function, args, kwargs or {})


def list_operands(args: Any, kwargs: Any) -> list[Any]:
    """Return the arguments of a native call, with the items of each list or tuple in its place."""
    arguments = (*args, *kwargs.values())
    return [x for item in arguments for x in (item if isinstance(item, (list, tuple)) else (item,))]


def dispatch_function(framework: str, function: Any, args: Any, kwargs: Any, x: Any = None) -> Any:
    """Return the result of a framework's own function, on the backend of `x` or of a masked one."""
    native_ops = get_ops(framework)
    override = native_ops.kernels.get_function_override(function)
    if override is not None:
        operands = list_operands(args, kwargs)
        for operand in operands:
            if operand is x is not None or isinstance(operand, MaskedTensor):
                # A native function can read neither a variable nor another backend's tensor.
                is_native = not any([isinstance(unwrap(y), VariableBase) for y in operands])
                ops = get_ops(operand)
                return override(
                    function, native_ops, ops, args, kwargs, is_native and ops is native_ops
                )
    raise MaskError(
        f"{function.__name__}: this {framework} function would drop the mask; {advice.SELECT_VALID}"
    )


MaskedTensorBase._concrete_class = MaskedTensor
FOREIGN_MASK_CONVERTERS.append(MaskedTensor._convert_foreign_masked)
