"""Operand validation, type promotion and kernel selection, which every op shares."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Generic

import numpy as np

from tensorops import registry, shapes
from tensorops.dtypes import (
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT,
    FLOAT32,
    INT,
    INT32,
    REAL,
    SCALAR_KINDS,
    STORED,
    UINT8,
    Domain,
    DType,
    convert_scalar,
    is_representable,
    promote,
    promote_scalar,
)
from tensorops.errors import BackendError, DTypeError, ShapeError, UnsupportedError
from tensorops.kernels import Array, Kernels, MaskedKernels, MaskedTensorBase, Primitives, unwrap
from tensorops.kernels.autodiff import AutodiffKernels
from tensorops.kernels.masked_base import convert_foreign_masked
from tensorops.kernels.tape import OPEN_TAPES, VariableBase, detach
from tensorops.ops.literals import PYTHON_DATA, SEQUENCES, Literal, TypedScalar, infer_nested_shape
from tensorops.ops.spec import SPECS, OpSpec, Upcast, op_spec
from tensorops.protocols import DTypeLike, T

_FLOAT32_EXACT_LIMIT = 2**24
"""Up to this magnitude, all frameworks convert a Python number to float32 or wider identically."""

_CONSTRUCTOR_SPECS = {"MaskedTensor": OpSpec(), "from_sequences": OpSpec()}
"""The callers of the validation path that are not ops."""


class OpsBase(Generic[T]):
    """The operand validation and type promotion that the mixins of `Ops` share."""

    _family: ClassVar[str] = "inspection"
    """The group of a mixin's ops in `FAMILIES` and in conformance reports."""

    kernels: Kernels
    """The backend's kernels."""

    name: str
    """The backend's name, as `get_ops` takes it."""

    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self.name, self._masked = kernels, kernels.name, MaskedKernels(kernels)
        self._tensor_types, self._autodiff = kernels.tensor_types, self._masked
        if type(kernels).value_and_grad is Kernels.value_and_grad:
            self._autodiff = MaskedKernels(AutodiffKernels(kernels))
            self._tensor_types = self._autodiff.plain.tensor_types
        self._masked_type = MaskedTensorBase._concrete_class
        self._dtype_info_by_native = kernels.dtype_info_by_native
        self._fast_path_types = frozenset(kernels.fast_path_types)
        self._single_device = kernels.single_device
        self._is_compiling = kernels.is_compiling
        # The native dtypes that need no conversion, by op.
        self._specs = SPECS | _CONSTRUCTOR_SPECS
        self._ready_dtypes = {op: self._list_ready_dtypes(spec) for op, spec in self._specs.items()}
        # The range of Python numbers that a kernel accepts unconverted, by type and native dtype.
        self._weak_scalar_ranges: dict[type, dict[Any, tuple[float, float]]] = {int: {}, float: {}}
        for native in self._list_ready_dtypes(OpSpec(REAL, "always")):
            dtype = self._dtype_info_by_native[native]
            limits = max(dtype.min, -_FLOAT32_EXACT_LIMIT), min(dtype.max, _FLOAT32_EXACT_LIMIT)
            for kind in (int,) if dtype.kind == INT else (int, float):
                self._weak_scalar_ranges[kind][native] = limits

    def _list_ready_dtypes(self, spec: OpSpec) -> frozenset[Any]:
        return frozenset(
            native
            for native, dtype in self._dtype_info_by_native.items()
            if dtype.kind in spec.domain.kinds
            and spec.domain.resolve("", dtype) is dtype
            and (spec.domain is STORED or dtype.name not in self.kernels.storage_dtypes)
            and not (spec.upcast == "always" and (dtype.is_half or dtype.kind == BOOL))
        )

    # The validation path

    def _promote_operands(self, op: str, *operands: Any) -> tuple[Primitives, Sequence[Any], DType]:
        """Return the kernels for `operands`, the tensors that those take, and the promoted dtype.

        The tensors share one dtype, which is wider than the promoted one if the spec upcasts.
        """
        plain, fast_path_types = self.kernels, self._fast_path_types
        k: Primitives = plain
        first = native = None
        for x in operands:  # the fast path: tensors of one dtype on one device
            if type(x) not in fast_path_types:
                if type(x) is not self._masked_type or type(x._values) not in fast_path_types:
                    break
                k, x = self._masked, x._values
            if first is None:
                first, native = x, x.dtype
            elif x.dtype is not native or not (self._single_device or plain.is_colocated(first, x)):
                break
        else:
            if native in self._ready_dtypes[op]:
                return k, operands, self._dtype_info_by_native[native]
        spec = self._specs[op]
        k, items, like = self._canonicalize_operands(op, operands)
        dtype = self._resolve_domain(op, spec.domain, self._get_common_dtype(op, items))
        compute_dtype = self._get_compute_dtype(spec.upcast, dtype, items)
        tensors = [self._convert_operand(op, items[0], compute_dtype, like)]
        for item in items[1:]:
            is_kept = spec.takes_scalar and self._is_weak_scalar(item, tensors[0].dtype)
            tensors.append(
                item if is_kept else self._convert_operand(op, item, compute_dtype, like)
            )
        return k, tensors, dtype

    def _promote_operand(self, op: str, x: Any) -> tuple[Primitives, Array]:
        """Like `_promote_operands` for one operand, without the loop, which costs 0.3 µs."""
        k: Primitives = self.kernels
        values = x
        if type(x) is self._masked_type:
            k, values = self._masked, x._values
        if type(values) not in self._fast_path_types or values.dtype not in self._ready_dtypes[op]:
            k, (x,), _ = self._promote_operands(op, x)
        return k, x

    def _promote_sequence(self, op: str, arrays: Any) -> tuple[Primitives, Sequence[Array]]:
        """Like `_promote_operands`, for an argument that must be a list or tuple."""
        if not isinstance(arrays, (list, tuple)):
            kind = type(arrays).__name__
            raise DTypeError(f"{op}: arrays must be a list or tuple of tensors, got {kind}")
        if not arrays:
            raise ShapeError(f"{op}: expected at least one tensor")
        k, tensors, _ = self._promote_operands(op, *arrays)
        return k, tensors

    def _promote_optional(self, op: str, *operands: Any) -> tuple[Primitives, list[Array], DType]:
        """Like `_promote_operands`, where all but the first operand may be None."""
        given = [x for x in operands[1:] if x is not None]
        k, tensors, dtype = self._promote_operands(op, operands[0], *given)
        remaining = list(tensors)
        return k, [None if x is None else remaining.pop(0) for x in operands], dtype

    def _round_result(self, k: Primitives, result: Array, operand: Array, dtype: DType) -> Array:
        """Return `result` as `dtype` if `operand` was upcast; else keep autocast's dtype."""
        return (
            result if self._dtype_info_by_native[operand.dtype] is dtype else k.cast(result, dtype)
        )

    # Its steps, for ops whose operands have different roles

    def _get_kernels(self, x: Array) -> Primitives:
        m = self._autodiff if isinstance(unwrap(x), VariableBase) else self._masked
        return m if isinstance(x, MaskedTensorBase) else m.plain

    def _get_transform_kernels(self) -> Kernels:
        """Return the plain kernels for a transform, whose function may capture variables."""
        has_variables = self._autodiff is not self._masked and OPEN_TAPES
        return self._autodiff.plain if has_variables else self.kernels

    def _is_tensor(self, x: Any) -> bool:
        return isinstance(x, (MaskedTensorBase, *self._tensor_types))

    def _is_weak_scalar(self, number: Any, dtype: Any) -> bool:
        kind = type(number)
        limits = self._weak_scalar_ranges[kind].get(dtype) if kind is float or kind is int else None
        return limits is not None and limits[0] <= number <= limits[1]

    def _canonicalize_operand(self, op: str, x: Any) -> Any:
        """Return `x` in canonical form: a plain or masked tensor, a scalar or a Literal."""
        kind, k = type(x), self.kernels
        if kind in SCALAR_KINDS or (
            kind in self._fast_path_types and x.dtype in self._dtype_info_by_native
        ):
            return x
        if isinstance(x, MaskedTensorBase):
            values = x._values
            if type(values) in self._fast_path_types or isinstance(values, self._tensor_types):
                return x
            raise self._make_operand_error(op, values)
        if isinstance(x, VariableBase) and kind in self._tensor_types:
            return x
        if isinstance(x, SEQUENCES):
            shape, values, types = infer_nested_shape(op, x)
            if all([kind in SCALAR_KINDS for kind in types]):
                return Literal(shape, values, types)
            return self._convert_rows(op, x)
        converted = convert_foreign_masked(x)
        if converted is not x:
            return self._canonicalize_operand(op, converted)
        if isinstance(x, k.tensor_types):
            x = k.canonicalize_tensor(op, x)
            if x.dtype not in self._dtype_info_by_native:
                raise DTypeError(f"{op}: dtype must be one of {', '.join(DTYPES)}, got {x.dtype}")
            return x
        if isinstance(x, np.generic) and x.dtype.name in DTYPES:
            # A NumPy scalar promotes as a 0-d tensor, if the backend supports its dtype.
            if self.supports(x.dtype):
                return TypedScalar(x.item(), DTYPES[x.dtype.name])
            return x.item()
        if isinstance(x, np.ndarray) and not x.ndim and k.is_compiling():
            return k.xp.asarray(x)  # a compiler that traces NumPy turns its scalars into arrays
        if isinstance(x, (int, float)):  # a subclass, such as an enum
            return int(x) if isinstance(x, int) else float(x)
        raise self._make_operand_error(op, x)

    def _convert_rows(self, op: str, rows: Sequence[Any]) -> Array:
        """Return nested sequences that hold more than Python numbers as a tensor."""
        raise NotImplementedError

    def _make_operand_error(self, op: str, x: Any) -> Exception:
        owner = None if x is None or isinstance(x, str) else registry.find_backend(type(x))
        if owner is None:
            return DTypeError(f"{op}: expected a tensor, got {type(x).__name__}")
        return BackendError(
            f"{op}: the {self.name} backend got a {owner.name} tensor; convert it with ops.asarray"
        )

    def _canonicalize_operands(
        self, op: str, operands: Sequence[Any]
    ) -> tuple[Primitives, list[Any], Array]:
        """Return the kernels for `operands`, the canonical operands, and a native tensor.

        That tensor determines the device; it is None if all operands are Python data.
        """
        plain = self.kernels
        items, like, is_masked, has_variable = [], None, False, False
        for item in operands:
            if type(item) in self._fast_path_types and item.dtype in self._dtype_info_by_native:
                items.append(item)
            else:
                item = self._canonicalize_operand(op, item)
                items.append(item)
                if type(item) in PYTHON_DATA:
                    continue
                if isinstance(item, MaskedTensorBase):
                    is_masked, item = True, item._values
                if isinstance(item, VariableBase):
                    has_variable, item = True, detach(item)
            if like is None:
                like = item
            elif not plain.single_device and not plain.is_colocated(like, item):
                raise BackendError(
                    f"{op}: operands are on different devices, {like.device} and {item.device}; "
                    "move one with ops.to_device"
                )
        if has_variable:  # the backward pass must not see a later write to a constant
            items = [self._snapshot_constant(item) for item in items]
        m = self._autodiff if has_variable else self._masked
        return m if is_masked else m.plain, items, like

    def _snapshot_constant(self, item: Any) -> Any:
        if type(item) in PYTHON_DATA or isinstance(unwrap(item), VariableBase):
            return item
        return self._get_kernels(item).copy(item)

    def _get_common_dtype(self, op: str, items: Sequence[Any]) -> DType:
        """Return the promoted dtype of canonical operands."""
        dtype, kind = None, -1
        for item in items:
            if type(item) in SCALAR_KINDS:
                kind = max(kind, SCALAR_KINDS[type(item)])
            elif type(item) is Literal:
                kind = max(kind, item.kind if item.values else -1)  # an empty list has no dtype
            else:
                item_dtype = (
                    item.dtype
                    if type(item) is TypedScalar
                    else self._dtype_info_by_native[item.dtype]
                )
                dtype = (
                    item_dtype
                    if dtype is None or dtype is item_dtype
                    else promote(op, dtype, item_dtype)
                )
        if dtype is not None and kind <= dtype.kind:
            return dtype
        return promote_scalar(dtype, FLOAT if kind < 0 else kind, self.kernels.index_dtype)

    def _get_compute_dtype(self, upcast: Upcast, dtype: DType, items: Sequence[Any]) -> DType:
        """Return the dtype in which `items` of the promoted `dtype` reach a kernel."""
        if upcast == "always":
            return FLOAT32 if dtype.is_half else UINT8 if dtype.kind == BOOL else dtype
        if upcast == "never" or not dtype.is_half:
            return dtype
        for item in items:
            if type(item) in SCALAR_KINDS:
                # A compiler fuses the casts, and would specialize on the value.
                if self._is_compiling() or not is_representable(item, dtype):
                    return FLOAT32
            elif type(item) is Literal or self._get_common_dtype("", [item]) is not dtype:
                return FLOAT32
        return dtype

    def _convert_operand(
        self, op: str, item: Any, dtype: DType, like: Array, device: Any = None
    ) -> Array:
        """Return a canonical operand as a `dtype` tensor on the device of `like`, or `device`."""
        k = self.kernels
        if type(item) not in PYTHON_DATA:
            item_dtype = self._dtype_info_by_native[item.dtype]
            if item_dtype is dtype:
                return item
            k.check_dtype(op, dtype)
            if dtype.kind >= FLOAT and item_dtype.max > dtype.max:
                with k.quiet():  # an overflow may be at a masked-out element of the result
                    return self._get_kernels(item).cast(item, dtype)
            return self._get_kernels(item).cast(item, dtype)
        if type(item) is Literal:
            device = device if like is None else k.device_of(like)
            return k.reshape(
                k.from_python(item.convert_values(op, dtype), dtype, device), item.shape
            )
        value = convert_scalar(op, item.value if type(item) is TypedScalar else item, dtype)
        return (
            k.full((), value, dtype, device) if like is None else k.make_scalar(value, dtype, like)
        )

    def _to_tensor(self, op: str, item: Any, like: Array) -> Array:
        """Return a canonical operand as a tensor of its own dtype."""
        return self._convert_operand(op, item, self._get_common_dtype(op, [item]), like)

    def _to_domain(self, op: str, domain: Domain, item: Any, like: Array) -> Array:
        """Like `_to_tensor`, in the dtype that an op over `domain` computes in."""
        dtype = self._resolve_domain(op, domain, self._get_common_dtype(op, [item]))
        return self._convert_operand(op, item, dtype, like)

    def _as_tensor(self, op: str, x: Any) -> Array:
        """Return any operand as a plain or masked tensor of its own dtype."""
        item = self._canonicalize_operand(op, x)
        return self._to_tensor(op, item, None) if type(item) in PYTHON_DATA else item

    def _cast(self, op: str, x: Array, dtype: DType) -> Array:
        check_complex_cast(op, self._dtype_info_by_native[x.dtype], dtype)
        return self._convert_operand(op, x, dtype, None)

    def _convert_update(self, op: str, item: Any, target: Array) -> Array:
        """Return a canonical operand in the dtype of `target`, to which it will be written."""
        dtype = self._dtype_info_by_native[target.dtype]
        self._check_writable(op, item, dtype)
        return self._convert_operand(op, item, dtype, detach(unwrap(target)))

    def _check_writable(self, op: str, item: Any, dtype: DType) -> None:
        item_dtype = self._get_common_dtype(op, [item])
        if item_dtype.kind > dtype.kind and not (type(item) is Literal and not item.values):
            raise DTypeError(
                f"{op}: cannot write {item_dtype.name} values into {dtype.name}; "
                "cast one with ops.astype"
            )

    # Other arguments

    def _resolve_dtype(self, op: str, dtype: DTypeLike) -> DType:
        """Return the `DType` for a user's `dtype` argument."""
        if isinstance(dtype, str):
            resolved = DTYPES.get(dtype)
        elif isinstance(dtype, type) and dtype in SCALAR_KINDS:
            resolved = promote_scalar(None, SCALAR_KINDS[dtype], self.kernels.index_dtype)
        elif isinstance(dtype, np.dtype):
            resolved = DTYPES.get(dtype.name)
        elif isinstance(dtype, type):  # np.float32, jnp.float32
            resolved = None
            with suppress(TypeError):  # an abstract class, such as np.floating
                resolved = DTYPES.get(np.dtype(dtype).name)
        else:
            resolved = (
                None if type(dtype).__hash__ is None else self._dtype_info_by_native.get(dtype)
            )
        if resolved is None:
            raise DTypeError(f"{op}: dtype must be one of {', '.join(DTYPES)}, got {dtype!r}")
        return resolved

    def _resolve_new_dtype(self, op: str, dtype: DTypeLike, default: DType = FLOAT32) -> DType:
        """Return the `DType` of a new tensor, and raise if the backend does not support it."""
        resolved = default if dtype is None else self._resolve_dtype(op, dtype)
        self.kernels.check_dtype(op, resolved)
        return resolved

    def _resolve_device(self, op: str, device: Any) -> Any:
        return None if device is None else self.kernels.resolve_device(op, device)

    def _resolve_domain(self, op: str, domain: Domain, dtype: DType) -> DType:
        """Return the dtype in which an op over `domain` computes operands of `dtype`."""
        dtype = domain.resolve(op, dtype)
        if dtype.name in self.kernels.storage_dtypes and not (domain is STORED or domain.is_exact):
            raise UnsupportedError(
                f"{op}: {self.name} stores {dtype.name} but cannot compute with it; "
                "cast it with astype"
            )
        return dtype

    def _check_choice(self, op: str, parameter: str, value: Any, choices: tuple[str, ...]) -> None:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(
                f"{op}: {parameter} must be one of {', '.join(choices)}, got {value!r}"
            )

    def _check_size(self, op: str, shape: Sequence[int]) -> None:
        """Raise `ShapeError` if a result of `shape` would exceed a limit."""
        if self._is_compiling():  # a comparison would constrain each dynamic size
            return
        shapes.check_size(op, shape)
        for size in shape:
            if type(size) is int and size > INT32.max and size > self.kernels.index_dtype.max:
                raise ShapeError(
                    f"{op}: an axis of size {size} exceeds the limit of {INT32.max:,} elements "
                    f"that the {self.name} backend can index in 32-bit mode"
                )

    def _move_to_device(self, op: str, x: Array, device: Any) -> Array:
        k, target = self._get_kernels(x).plain, self.kernels.resolve_device(op, device)
        if isinstance(x, MaskedTensorBase):
            return x._map(lambda part: k.to_device(part, target))
        return k.to_device(x, target)

    @op_spec()
    def supports(self, dtype: DTypeLike, /) -> bool:
        """Return whether this backend, in its current configuration, computes with `dtype`.

        Args:
            dtype: A dtype, or its name.

        Raises:
            DTypeError: If `dtype` is not a tensorops dtype.

        >>> ops.supports("float64")
        True
        """
        requested = self._resolve_dtype("supports", dtype)
        try:
            self.kernels.check_dtype("supports", requested)
        except (DTypeError, UnsupportedError):
            return False
        return requested.name not in self.kernels.storage_dtypes


def check_complex_cast(op: str, source: DType, target: DType) -> None:
    """Raise if a cast from `source` to `target` would drop an imaginary part."""
    if source.kind == COMPLEX and target.kind not in (BOOL, COMPLEX):
        raise DTypeError(
            f"{op}: {source.name} to {target.name} would drop the imaginary part; "
            "take ops.real or ops.abs first"
        )
