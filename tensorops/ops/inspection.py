"""Inspection of dtypes and of the backend."""

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorops.dtypes import (
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT,
    INT,
    DType,
    get_real_dtype,
    promote,
)
from tensorops.errors import DTypeError
from tensorops.kernels import Kernels, MaskedTensorBase, unwrap
from tensorops.kernels.tape import detach
from tensorops.ops.base import OpsBase
from tensorops.ops.literals import MAX_DEPTH, TypedScalar
from tensorops.ops.spec import op_spec
from tensorops.protocols import AnyTensor, Device, DTypeLike, Operand, T

_KINDS = {
    "bool": lambda dtype: dtype.kind == BOOL,
    "signed integer": lambda dtype: dtype.kind == INT and dtype.min < 0,
    "unsigned integer": lambda dtype: dtype.kind == INT and dtype.min == 0,
    "integral": lambda dtype: dtype.kind == INT,
    "real floating": lambda dtype: dtype.kind == FLOAT,
    "complex floating": lambda dtype: dtype.kind == COMPLEX,
    "numeric": lambda dtype: dtype.kind != BOOL,
}


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    min: int
    max: int
    dtype: Any


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a real floating dtype."""

    bits: int
    eps: float
    min: float
    max: float
    smallest_normal: float
    dtype: Any


class InspectionOps(OpsBase[T]):
    """Dtypes, constants and the inspection API of the Array API standard."""

    __array_api_version__ = "2025.12"

    e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
    newaxis = None

    bool: DTypeLike
    int8: DTypeLike
    int16: DTypeLike
    int32: DTypeLike
    int64: DTypeLike
    uint8: DTypeLike
    uint16: DTypeLike
    uint32: DTypeLike
    uint64: DTypeLike
    float16: DTypeLike
    float32: DTypeLike
    float64: DTypeLike
    complex64: DTypeLike
    complex128: DTypeLike

    def __init__(self, kernels: Kernels) -> None:
        super().__init__(kernels)
        for name in DTYPES.keys() - {"bfloat16"}:
            # An unsupported dtype is its name, so that using it raises a clear error.
            setattr(self, name, kernels.native.get(name, name))

    @property
    def bfloat16(self) -> DTypeLike:
        """The bfloat16 dtype. The NumPy backend imports it from ml_dtypes on first use."""
        return self.kernels.native["bfloat16"] if self.supports("bfloat16") else "bfloat16"

    @property
    def index_dtype(self) -> DTypeLike:
        """The dtype of indices, counts and Python ints: int64, or int32 on 32-bit JAX."""
        return self.kernels.native[self.kernels.index_dtype.name]

    def _get_dtype_info(self, op: str, x: Any) -> DType:
        return self._resolve_dtype(op, x.dtype if self._is_tensor(x) else x)

    def _get_native_dtype(self, dtype: DType) -> DTypeLike:
        return getattr(self, dtype.name)

    @op_spec()
    def dtype_name(self, x: AnyTensor | DTypeLike, /) -> str:
        """Return the name of a dtype, which is the same on every backend.

        Args:
            x: A dtype, or a tensor of that dtype.

        >>> ops.dtype_name(ops.ones(2))
        'float32'
        """
        return self._get_dtype_info("dtype_name", x).name

    @op_spec()
    def device_of(self, x: AnyTensor, /) -> Device:
        """Return the `device` argument that creates a tensor on the device of `x`.

        Unlike `x.device`, it also works under a compiler.

        Args:
            x: A plain or masked tensor.

        >>> ops.zeros(2, device=ops.device_of(ops.ones(3))).tolist()
        [0.0, 0.0]
        """
        return self.kernels.device_of(detach(unwrap(self._as_tensor("device_of", x))))

    @op_spec()
    def is_cheap_to_read(self, x: AnyTensor, /) -> builtins.bool:
        """Return whether code may choose a fast path, or a shape, by the values of `x`.

        It may not where reading would fail, block or recompile: under a compiler, off the CPU, or
        on JAX.

        Args:
            x: A plain or masked tensor.

        >>> ops.is_cheap_to_read(ops.ones(3))
        True
        """
        parts = self._promote_operand("is_cheap_to_read", x)[1]
        parts = parts._flatten(expand=False)[0] if isinstance(parts, MaskedTensorBase) else [parts]
        return all([self.kernels.is_cheap_to_read(detach(part)) for part in parts])

    @op_spec()
    def result_type(self, *arrays_and_dtypes: Operand | DTypeLike) -> DTypeLike:
        """Return the dtype to which type promotion converts the arguments.

        Args:
            *arrays_and_dtypes: Tensors, dtypes and Python scalars.

        Raises:
            DTypeError: If there is no argument, or no common dtype.

        >>> ops.dtype_name(ops.result_type("int64", "float16", 1.0))
        'float16'
        """
        if not arrays_and_dtypes:
            raise DTypeError("result_type: expected at least one tensor or dtype")
        items = [
            x
            if type(x) in (builtins.bool, int, float, complex)
            else TypedScalar(None, self._get_dtype_info("result_type", x))
            for x in arrays_and_dtypes
        ]
        return self._get_native_dtype(self._get_common_dtype("result_type", items))

    @op_spec()
    def can_cast(self, from_: AnyTensor | DTypeLike, to: DTypeLike, /) -> builtins.bool:
        """Return whether type promotion can convert `from_` to `to`.

        Args:
            from_: The source dtype, or a tensor of that dtype.
            to: The target dtype.
        """
        source, target = (
            self._get_dtype_info("can_cast", from_),
            self._resolve_dtype("can_cast", to),
        )
        if source.kind == target.kind == INT:
            return target.min <= source.min and source.max <= target.max
        return promote("can_cast", source, target) is target

    @op_spec()
    def isdtype(self, dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> builtins.bool:
        """Return whether `dtype` matches `kind`.

        Args:
            dtype: The dtype to test.
            kind: A dtype; "bool", "signed integer", "unsigned integer", "integral", "real
                floating", "complex floating" or "numeric"; or a tuple of those, of which any may
                match.

        Raises:
            ValueError: If `kind` is an unknown string.
        """
        if isinstance(kind, tuple):
            return any([self.isdtype(dtype, entry) for entry in kind])
        dtype_info = self._resolve_dtype("isdtype", dtype)
        if isinstance(kind, str) and kind not in DTYPES:
            self._check_choice("isdtype", "kind", kind, tuple(_KINDS))
            return builtins.bool(_KINDS[kind](dtype_info))
        return dtype_info is self._resolve_dtype("isdtype", kind)

    @op_spec()
    def finfo(self, type: AnyTensor | DTypeLike, /) -> FloatInfo:
        """Return the limits of a floating dtype; for a complex one, those of its parts.

        Args:
            type: A floating dtype, or a tensor of that dtype.

        Raises:
            DTypeError: If the dtype is not floating.
        """
        dtype = get_real_dtype(self._get_dtype_info("finfo", type))
        if dtype.kind != FLOAT:
            raise DTypeError(f"finfo: type must be a floating dtype, got {dtype.name}")
        eps, smallest_normal = 2.0 ** (1 - dtype.precision), 2.0 ** (2 - math.frexp(dtype.max)[1])
        return FloatInfo(
            dtype.bits, eps, dtype.min, dtype.max, smallest_normal, self._get_native_dtype(dtype)
        )

    @op_spec()
    def iinfo(self, type: AnyTensor | DTypeLike, /) -> IntegerInfo:
        """Return the limits of an integer dtype.

        Args:
            type: An integer dtype, or a tensor of that dtype.

        Raises:
            DTypeError: If the dtype is not an integer dtype.
        """
        dtype = self._get_dtype_info("iinfo", type)
        if dtype.kind != INT:
            raise DTypeError(f"iinfo: type must be an integer dtype, got {dtype.name}")
        return IntegerInfo(
            dtype.bits, int(dtype.min), int(dtype.max), self._get_native_dtype(dtype)
        )

    def __array_namespace_info__(self) -> "NamespaceInfo":
        return NamespaceInfo(self)


class NamespaceInfo:
    """The result of `__array_namespace_info__`, as the Array API standard defines it."""

    def __init__(self, ops: InspectionOps[Any]) -> None:
        self._ops = ops

    def capabilities(self) -> dict[str, Any]:
        """Return the optional features, as they are outside a compiler."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": "nonzero" not in self._ops.kernels.unsupported_ops,
            "max dimensions": MAX_DEPTH,
        }

    def default_device(self) -> Device:
        """Return the device of new tensors."""
        return self.devices()[0]

    def devices(self) -> Sequence[Device]:
        """Return the available devices."""
        return tuple(self._ops.kernels.devices())

    def default_dtypes(self, *, device: Device = None) -> dict[str, DTypeLike]:
        """Return the default dtypes of Python numbers and indices, by kind.

        Args:
            device: Ignored; the standard requires the parameter.
        """
        ops = self._ops
        return {
            "real floating": ops.float32,
            "complex floating": ops.complex64,
            "integral": ops.index_dtype,
            "indexing": ops.index_dtype,
        }

    def dtypes(
        self, *, device: Device = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DTypeLike]:
        """Return the standard's dtypes that the backend computes with, by name.

        Args:
            device: Ignored; the standard requires the parameter.
            kind: A filter, as in `isdtype`; None includes every kind.
        """
        ops = self._ops
        return {
            name: getattr(ops, name)
            for name, dtype in DTYPES.items()
            if not dtype.is_half
            and ops.supports(name)
            and (kind is None or ops.isdtype(name, kind))
        }
