"""Scripts for foreign masks, and for leaks of masked-out values."""

# ruff: noqa: D103
# mypy: disable-error-code="import-untyped"

from math import nan
from typing import Any

import numpy as np

from tensorops import MaskedTensor

from .inputs import make_masked_vector
from .registry import ExpectedError, register_script, require_module


@register_script("asarray", "Nothing leaks", ExpectedError("MaskError"))
def convert_masked_with_numpy(ops: Any, device: Any) -> Any:
    return np.asarray(make_masked_vector(ops, device))


@register_script("asarray", "Nothing leaks", ExpectedError("TensorOpsError"))
def save_masked_with_numpy(ops: Any, device: Any) -> Any:
    import io

    np.savez(io.BytesIO(), m=make_masked_vector(ops, device))


@register_script("where", "Nothing leaks", [1.0, 0.0, 3.0])
def fill_masked_out_element(ops: Any, device: Any) -> Any:
    return make_masked_vector(ops, device).filled(0)


@register_script("from_dlpack", "Nothing leaks", ExpectedError("MaskError"))
def import_masked_tensor(ops: Any, device: Any) -> Any:
    return ops.from_dlpack(make_masked_vector(ops, device))


@register_script("to_numpy", "Nothing leaks", ExpectedError("MaskError", ("filled",)))
def export_masked_tensor(ops: Any, device: Any) -> Any:
    return ops.to_numpy(make_masked_vector(ops, device))


@register_script("require", "Nothing leaks", [1, None, 3])
def require_valid_elements(ops: Any, device: Any) -> Any:
    x = make_masked_vector(ops, device)
    return ops.require(x, ops.greater(x, 0), ValueError, "too small")


@register_script("asarray", "Foreign masks", [3, 3, 3], require_module("astropy"))
def average_astropy_data(ops: Any, device: Any) -> Any:
    from astropy.nddata import CCDData
    from astropy.table import QTable
    from astropy.units import m
    from astropy.utils.masked import Masked

    values, mask = np.array([2, 500, 4], "float32"), np.array([False, True, False])
    column = QTable({"length": Masked(values * m, mask=mask)})["length"]
    sources = Masked(values, mask=mask), column, CCDData(values, mask=mask, unit="adu")
    return [ops.mean(ops.asarray(source, device=device)) for source in sources]


@register_script("asarray", "Foreign masks", 15, require_module("netCDF4"))
def average_netcdf_variable(ops: Any, device: Any) -> Any:
    import netCDF4

    with netCDF4.Dataset("in-memory", "w", diskless=True) as dataset:
        dataset.createDimension("time", 3)
        variable = dataset.createVariable("x", "f4", ("time",), fill_value=-999)
        variable[:] = np.ma.array([10, 0, 20], mask=[False, True, False])
        return ops.mean(ops.asarray(variable, device=device)).item()


@register_script("asarray", "Foreign masks", True, require_module("dask"))
def average_undeclared_masked_chunks(ops: Any, device: Any) -> Any:
    import dask.array

    from tensorops.errors import TensorOpsError

    values = np.array([2, 500, 4], "float32")
    chunks = dask.array.from_array(values, 2).map_blocks(np.ma.masked_equal, 500, meta=values[:0])
    try:
        return float(ops.mean(ops.asarray(chunks, device=device))) == 3
    except TensorOpsError:
        return True


@register_script("asarray", "Foreign masks", [[1, None, 3], "float32"])
def convert_list_of_masked_scalars(ops: Any, device: Any) -> Any:
    array = np.ma.array([1, 2, 3], "float32", mask=[False, True, False])
    x = ops.asarray(list(array), device=device)
    return x, ops.dtype_name(x)


@register_script("to_numpy", "Nothing leaks", [[1, 0], [1, nan]])
def export_masked_out_value(ops: Any, device: Any) -> Any:
    import pickle

    x = MaskedTensor(ops.asarray([1.0, 77.0], device=device), valid=[1, 0])
    return pickle.loads(pickle.dumps(x)).values, x.to_numpy_ma().data
