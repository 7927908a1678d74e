"""Scripts for conversion, devices and 32-bit mode."""

# ruff: noqa: D103

from typing import Any

import numpy as np

from .inputs import make_masked_vector, make_vector
from .registry import ExpectedError, is_32_bit, register_script


@register_script(
    "asarray", "32-bit mode", ExpectedError("OverflowError", ("4294967303",)), is_32_bit
)
def convert_int64_beyond_int32(ops: Any, device: Any) -> Any:
    return ops.asarray(np.array([2**32 + 7]), device=device)


@register_script("asarray", "32-bit mode", [7], is_32_bit)
def convert_int64_within_int32(ops: Any, device: Any) -> Any:
    return ops.asarray(np.array([7], "int64"), device=device)


@register_script("asarray", "32-bit mode", ExpectedError("DTypeError", ("float32",)), is_32_bit)
def convert_float64(ops: Any, device: Any) -> Any:
    return ops.asarray(np.ones(1), device=device)


@register_script("zeros", "32-bit mode", ExpectedError("DTypeError"), is_32_bit)
def request_int64(ops: Any, device: Any) -> Any:
    return ops.zeros(1, dtype="int64")


@register_script("asarray", "Defaults", True, lambda backend: not is_32_bit(backend))
def preserve_int64(ops: Any, device: Any) -> Any:
    return ops.asarray(np.array([2**32 + 7]), device=device).dtype == ops.int64


@register_script("asarray", "Conversion", [1, None])
def convert_numpy_masked_array(ops: Any, device: Any) -> Any:
    return ops.asarray(np.ma.array([1, 2], mask=[False, True]), device=device)


@register_script("asarray", "Conversion", ExpectedError("ShapeError", ("asarray",)))
def convert_ragged_list(ops: Any, device: Any) -> Any:
    return ops.asarray([[1], [2, 3]], device=device)


@register_script("asarray", "Conversion", [1.0, 1.0])
def mutate_source_after_copy(ops: Any, device: Any) -> Any:
    source = np.ones(2, "float32")
    x = ops.asarray(source, copy=True, device=device)
    source[0] = 5
    return x


@register_script(
    "add",
    "Conversion",
    ExpectedError("BackendError", ("add", "asarray")),
    lambda backend: np.ndarray not in backend.ops.kernels.tensor_types,
)
def add_foreign_tensor(ops: Any, device: Any) -> Any:
    return ops.add(make_vector(ops, device), np.ones(3, "float32"))


@register_script("from_dlpack", "Conversion", [2, 1, 0])
def import_reversed_array(ops: Any, device: Any) -> Any:
    return ops.from_dlpack(np.arange(3, dtype="int8")[::-1])


@register_script("to_numpy", "Conversion", "ndarray")
def get_exported_type(ops: Any, device: Any) -> Any:
    return type(ops.to_numpy(make_vector(ops, device))).__name__


@register_script("to_numpy", "Conversion", [3.0, 2.0, 1.0])
def export_reversed_tensor(ops: Any, device: Any) -> Any:
    return ops.to_numpy(ops.flip(make_vector(ops, device))).tolist()


@register_script("to_device", "Conversion", [1, None, 3])
def move_masked_tensor(ops: Any, device: Any) -> Any:
    return ops.to_device(make_masked_vector(ops, device), ops.kernels.devices()[0])


@register_script("to_device", "Errors", ExpectedError("BackendError"))
def move_to_unknown_device(ops: Any, device: Any) -> Any:
    return ops.to_device(make_vector(ops, device), "nowhere")


@register_script("synchronize", "Conversion", [[1, 2, 3], [1, None, 3]])
def synchronize_list(ops: Any, device: Any) -> Any:
    return ops.synchronize([make_vector(ops, device), make_masked_vector(ops, device)])


@register_script("device_of", "Conversion", [2, None, 4])
def allocate_on_operand_device(ops: Any, device: Any) -> Any:
    x = make_masked_vector(ops, device)
    return ops.add(x, ops.ones(3, device=ops.device_of(x)))


@register_script("is_cheap_to_read", "Conversion", "bool")
def query_masked_readability(ops: Any, device: Any) -> Any:
    return type(ops.is_cheap_to_read(make_masked_vector(ops, device))).__name__
