"""Converts Python data and the arrays of any library to a backend's tensors."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorops import registry, shapes
from tensorops.dtypes import (
    DTYPES,
    FLOAT,
    FLOAT32,
    INT64,
    SCALAR_KINDS,
    DType,
    get_real_dtype,
    promote,
    promote_scalar,
)
from tensorops.errors import DTypeError, ShapeError
from tensorops.kernels import Array, MaskedTensorBase
from tensorops.kernels.masked_base import convert_foreign_masked
from tensorops.kernels.tape import VariableBase
from tensorops.ops.base import OpsBase, check_complex_cast
from tensorops.ops.foreign import check_no_mask, is_custom_sequence, read_foreign_array
from tensorops.ops.joining import find_other_shape, stack
from tensorops.ops.literals import (
    SEQUENCES,
    Literal,
    as_literal,
    as_number,
    check_float32_rounding,
    check_nested_shape,
    infer_nested_shape,
)
from tensorops.shapes import Shape


def convert_data(
    ops: OpsBase[Any],
    op: str,
    obj: Any,
    dtype: DType | None,
    device: Any,
    copy: bool | None = None,
    outer: Shape = (),
) -> Array:
    """Implement `asarray`. `outer` holds the lengths of the sequences that enclose `obj`."""
    if type(obj) in ops._fast_path_types:
        return convert_array(ops, op, obj, dtype, device, copy)
    if not _is_python_data(obj):
        obj = convert_foreign_masked(obj)
        if not isinstance(
            obj, (MaskedTensorBase, *ops._tensor_types)
        ) and not registry.find_backend(type(obj)):
            if is_custom_sequence(obj):
                check_no_mask(op, obj)
                check_nested_shape(op, (*outer, len(obj)))
                return convert_data(ops, op, list(obj), dtype, device, copy, outer)
            obj = convert_foreign_masked(read_foreign_array(op, obj))
        if not isinstance(obj, MaskedTensorBase):
            return convert_array(ops, op, obj, dtype, device, copy)
        (values, valid), extra = obj._flatten(expand=False)
        if not isinstance(values, ops._tensor_types):
            values, valid = _materialize_arrays(values, valid)
        values = convert_array(ops, op, values, dtype, device, copy, valid)
        valid = convert_array(ops, op, valid, None, device, copy or None)
        return obj._unflatten(extra, [values, valid])
    if copy is False:
        raise ValueError(f"{op}: Python data must be copied, but copy=False")
    if isinstance(obj, SEQUENCES):
        shape, elements, types = infer_nested_shape(op, obj)
        if not all([kind in SCALAR_KINDS for kind in types]):
            check_nested_shape(op, (*outer, *shape))
            return _join_elements(ops, op, shape, elements, dtype, device, outer)
        item: Any = Literal(shape, elements, types)
    else:
        item = as_number(op, "obj", obj)
    if dtype is None:
        dtype = ops._get_common_dtype(op, [item])
        if dtype.kind >= FLOAT:
            check_float32_rounding(op, as_literal(item))
    return ops._convert_operand(op, item, dtype, None, device)


def _join_elements(
    ops: OpsBase[Any],
    op: str,
    shape: Shape,
    elements: list[Any],
    dtype: DType | None,
    device: Any,
    outer: Shape,
) -> Array:
    """Return `elements`, not all of them Python numbers, as a tensor with leading `shape`."""
    types = set(map(type, elements))
    if any([kind.__name__ == "MaskedConstant" and kind is type(np.ma.masked) for kind in types]):
        # `np.ma.masked` is nominally float64. False takes the dtype of the other elements.
        valid = [element is not np.ma.masked for element in elements]
        placeholder = False if any(valid) else 0.0
        elements = [placeholder if x is np.ma.masked else x for x in elements]
        values = convert_data(ops, op, elements, dtype, device, None, outer)
        if values.ndim > 1:
            raise ShapeError(f"{op}: the data mixes np.ma.masked and arrays")
        masked_class = MaskedTensorBase._concrete_class
        return ops._masked.reshape(masked_class(values, valid=valid), shape)
    if all([kind in SCALAR_KINDS or issubclass(kind, np.generic) for kind in types]):
        array = _join_scalars(op, elements, types, dtype).reshape(shape)
        return convert_array(ops, op, array, dtype, device, None)
    # Python numbers stay weakly typed, so that they take the dtype of the other rows.
    rows = [
        x
        if dtype is None and _is_literal(op, x)
        else convert_data(ops, op, x, dtype, device, None, (*outer, *shape))
        for x in elements
    ]
    k, items, like = ops._canonicalize_operands(op, rows)
    common_dtype = ops._get_common_dtype(op, items)
    tensors = [ops._convert_operand(op, item, common_dtype, like) for item in items]
    other = find_other_shape(tensors)
    if other is not None:
        raise ShapeError(
            f"{op}: the data is ragged, with shapes "
            f"{shapes.format_shapes(tensors[0].shape, other)}; "
            "MaskedTensor.from_sequences pads such data"
        )
    for row, tensor in zip(rows, tensors, strict=True):
        check_rounding(ops, op, row, tensor)
    shapes.check_max_rank(op, len(shape) + tensors[0].ndim)
    return k.reshape(stack(k, tensors, 0), (*shape, *tensors[0].shape))


def check_rounding(ops: OpsBase[Any], op: str, data: Any, tensor: Array) -> None:
    """Raise if `data` is Python data, and `tensor` rounds a valid element by whole units."""
    if (
        not _is_python_data(data)
        or get_real_dtype(ops._dtype_info_by_native[tensor.dtype]) is not FLOAT32
    ):
        return
    shape, numbers, types = infer_nested_shape(op, data)
    if all([kind in SCALAR_KINDS for kind in types]):
        literal = Literal(shape, numbers, types)
        if not isinstance(tensor, MaskedTensorBase):
            check_float32_rounding(op, literal)
        elif ops.kernels.is_concrete(tensor._valid):
            valid = np.broadcast_to(ops.kernels.to_numpy(tensor._valid), shape)
            check_float32_rounding(op, literal, valid.ravel().tolist())


def convert_array(
    ops: OpsBase[Any],
    op: str,
    source: Any,
    dtype: DType | None,
    device: Any,
    copy: bool | None,
    valid: Array = None,
) -> Array:
    """Return an unmasked array-like as a tensor. Only `valid` elements are range-checked."""
    is_native = isinstance(source, ops._tensor_types)
    k = ops._get_kernels(source).plain if is_native else ops.kernels
    if is_native:
        x = ops._canonicalize_operand(op, source)
        # `canonicalize_tensor` copies only to change the byte order.
        shared = x.dtype == source.dtype
    else:
        array = _convert_on_host(ops, op, source, dtype, valid)
        x = k.from_numpy(array, device)
        shared = copy is not None and (
            array.size == 0
            or (
                k.is_cheap_to_read(x)  # or else it is on a device, or lazy
                and np.may_share_memory(k.to_numpy(x), _as_numpy(op, source))
            )
        )
    result = x
    if dtype is not None and dtype is not k.dtype_of(x):
        with k.quiet():
            result = ops._cast(op, x, dtype)
    shared = shared and result is x
    if device is not None:
        result = k.to_device(result, device)
        shared = shared and getattr(result, "device", None) == getattr(x, "device", None)
    if copy is False and not shared:
        raise ValueError(f"{op}: this conversion requires a copy, but copy=False")
    return k.copy(result) if copy and shared else result


def _convert_on_host(
    ops: OpsBase[Any], op: str, source: Any, dtype: DType | None, valid: Array
) -> Any:
    """Return `source` as a NumPy array of a dtype that this backend supports."""
    host = registry.load("numpy")
    array = host.canonicalize_tensor(op, _as_numpy(op, source))
    source_dtype = DTYPES.get(array.dtype.name)
    if source_dtype is None:
        raise DTypeError(
            f"{op}: {type(source).__name__} data of dtype {array.dtype} is not numeric; "
            f"the dtypes are {', '.join(DTYPES)}"
        )
    if not ops.supports(source_dtype.name):
        if valid is not None:
            array = host.fill(array, _as_numpy(op, valid), 0)
        if dtype is None:
            array = ops.kernels.narrow_host_array(op, array)
        else:
            check_complex_cast(op, source_dtype, dtype)
            with host.quiet():
                array = np.asarray(host.cast(array, dtype))
    ops.kernels.check_dtype(op, DTYPES[array.dtype.name])
    return array


def _is_python_data(x: Any) -> bool:
    """Return whether `x` is a Python number, a subclass such as an enum, or a sequence."""
    return isinstance(x, (int, float, complex, *SEQUENCES)) and not isinstance(x, np.generic)


def _is_literal(op: str, x: Any) -> bool:
    """Return whether `x` is a Python number, or nested sequences of nothing else."""
    return _is_python_data(x) and all(
        [kind in SCALAR_KINDS for kind in infer_nested_shape(op, x)[2]]
    )


def _join_scalars(op: str, scalars: list[Any], types: set[type], dtype: DType | None) -> Any:
    """Return NumPy and Python scalars as a NumPy vector, promoted as the operands of an op."""
    names = {np.dtype(kind).name for kind in types if kind not in SCALAR_KINDS}
    if len(types) == 1 or not names <= DTYPES.keys():
        return np.asarray(scalars)
    numbers = [x.item() if isinstance(x, np.generic) else x for x in scalars]
    literal = Literal((len(numbers),), numbers, set(map(type, numbers)))
    if dtype is None:
        strong = reduce(partial(promote, op), [DTYPES[name] for name in sorted(names)])
        dtype = promote_scalar(strong, literal.kind, INT64)
        if get_real_dtype(dtype) is FLOAT32:
            check_float32_rounding(op, literal)
    host = registry.load("numpy")
    host.check_dtype(op, dtype)
    return host.from_python(literal.convert_values(op, dtype), dtype, None)


def _as_numpy(op: str, source: Any) -> np.ndarray[Any, Any]:
    owner = None if isinstance(source, VariableBase) else registry.find_backend(type(source))
    return (
        np.asarray(source)
        if owner is None
        else owner.to_numpy(owner.canonicalize_tensor(op, source))
    )


def _materialize_arrays(values: Array, valid: Array) -> Sequence[Array]:
    owner = registry.find_backend(type(values))
    return (values, valid) if owner is None else owner.materialize_arrays(values, valid)
