"""Scripts for queries about dtypes and shapes."""

# ruff: noqa: D103

from typing import Any

from .inputs import make_masked_vector
from .registry import ExpectedError, register_script


@register_script("dtype_name", "Dtypes", ["float32", "int8"])
def get_dtype_names(ops: Any, device: Any) -> Any:
    return ops.dtype_name(make_masked_vector(ops, device)), ops.dtype_name(ops.int8)


@register_script("dtype_name", "Dtypes", ExpectedError("DTypeError", ("float32",)))
def get_unknown_dtype_name(ops: Any, device: Any) -> Any:
    return ops.dtype_name("float7")


@register_script("result_type", "Promotion", ["float16", "int16", "int8", "float32"])
def promote_dtype_pairs(ops: Any, device: Any) -> Any:
    pairs = ("int32", "float16"), ("uint8", "int8"), ("int8", 1), ("bool", 0.5)
    return [ops.dtype_name(ops.result_type(*pair)) for pair in pairs]


@register_script("result_type", "Promotion", True)
def promote_masked_with_complex(ops: Any, device: Any) -> Any:
    return ops.result_type(make_masked_vector(ops, device), 1j) == ops.complex64


@register_script("can_cast", "Promotion", [False, True, True, False])
def query_uint8_casts(ops: Any, device: Any) -> Any:
    return [ops.can_cast("uint8", to) for to in ("int8", "int16", "float32", "bool")]


@register_script("can_cast", "Promotion", False)
def query_masked_cast(ops: Any, device: Any) -> Any:
    return ops.can_cast(make_masked_vector(ops, device), "float16")


@register_script("isdtype", "Dtypes", [True, False, True])
def query_uint8_kinds(ops: Any, device: Any) -> Any:
    kinds = "integral", "signed integer", ("bool", "numeric")
    return [ops.isdtype("uint8", kind) for kind in kinds]


@register_script("finfo", "Dtypes", [32, 2.0**-23])
def get_complex_finfo(ops: Any, device: Any) -> Any:
    info = ops.finfo(ops.complex64)
    return info.bits, info.eps


@register_script("finfo", "Dtypes", 32)
def get_masked_finfo(ops: Any, device: Any) -> Any:
    return ops.finfo(make_masked_vector(ops, device)).bits


@register_script("finfo", "Dtypes", ExpectedError("DTypeError"))
def get_integer_finfo(ops: Any, device: Any) -> Any:
    return ops.finfo(ops.int8)


@register_script("iinfo", "Dtypes", ExpectedError("DTypeError"))
def get_float_iinfo(ops: Any, device: Any) -> Any:
    return ops.iinfo(make_masked_vector(ops, device))


@register_script("iinfo", "Dtypes", [16, -32768, 32767])
def get_int16_iinfo(ops: Any, device: Any) -> Any:
    info = ops.iinfo(ops.int16)
    return info.bits, info.min, info.max


@register_script("supports", "Dtypes", [True] * 7)
def query_required_dtypes(ops: Any, device: Any) -> Any:
    names = "bool", "int8", "int16", "int32", "uint8", "float32", "complex64"
    return [ops.supports(name) for name in names]


@register_script("broadcast_shapes", "Shapes", [3, 0])
def broadcast_empty_shapes(ops: Any, device: Any) -> Any:
    return ops.broadcast_shapes((3, 1), (0,), ())


@register_script("broadcast_shapes", "Shapes", ExpectedError("ShapeError"))
def broadcast_incompatible_shapes(ops: Any, device: Any) -> Any:
    return ops.broadcast_shapes((2,), (3,))
