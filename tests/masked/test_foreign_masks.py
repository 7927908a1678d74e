"""Input that carries a mask becomes a MaskedTensor or raises, through every entry point."""

from collections import deque

import astropy.units as u
import netCDF4
import numpy as np
import pandas as pd
import pytest
from astropy.nddata import CCDData, NDData
from astropy.table import Column, MaskedColumn, QTable
from astropy.utils.masked import Masked

from tensorops import DTypeError, MaskedTensor, MaskError, ShapeError, TensorOpsError, get_ops
from tensorops.labeled import Labels

VALUES, MASK = np.float32([2, 500, 4]), np.array([False, True, False])
NUMPY_MA = np.ma.array(VALUES, mask=MASK)


class ArrayHolder:
    def __init__(self, array, **attributes):
        self.array = array
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return self.array


class LabeledArray:
    """Like xarray's classes, whose `__array__` drops the mask of `data`."""

    dims = ("x",)
    data = Masked(VALUES, MASK)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.data)


class ArrayWithMask(np.ndarray):
    mask = MASK


def create_netcdf_variable():
    dataset = netCDF4.Dataset("unused.nc", "w", memory=1024)
    dataset.createDimension("x", 3)
    variable = dataset.createVariable("v", "f4", ("x",), fill_value=-999)
    variable[:] = NUMPY_MA
    return variable


SOURCES = {
    "Masked": lambda: Masked(VALUES, MASK),
    "big-endian Masked": lambda: Masked(VALUES.astype(">f4"), MASK),
    "masked Quantity": lambda: Masked(VALUES * u.m, MASK),
    "QTable column": lambda: QTable({"a": MaskedColumn(VALUES, mask=MASK, unit="m")})["a"],
    "MaskedColumn": lambda: MaskedColumn(VALUES, mask=MASK),
    "CCDData": lambda: CCDData(VALUES, mask=MASK, unit="adu"),
    "netCDF4 variable": create_netcdf_variable,
    "__array__": lambda: ArrayHolder(NUMPY_MA),
    "labeled array": LabeledArray,
    "list of numpy.ma": lambda: list(NUMPY_MA),
    "list of Masked": lambda: list(Masked(VALUES, MASK)),
    "list of floats": lambda: [2.0, np.ma.masked, 4],
    "deque": lambda: deque(NUMPY_MA),
    "pandas array": lambda: pd.array([2, None, 4], dtype="Float32"),
    "pandas Series": lambda: pd.Series([2, None, 4], dtype="Float32", index=[5, 5, 0]),
}


@pytest.fixture(params=SOURCES, scope="module")
def source(request):
    return SOURCES[request.param]()


def test_asarray_keeps_the_mask(ops, source):
    x = ops.asarray(source)
    assert (x.tolist(), x.dtype, get_ops(x)) == ([2, None, 4], ops.float32, ops)
    assert ops.asarray([source, [1, 2, 3]]).tolist() == [[2, None, 4], [1, 2, 3]]
    assert ops.asarray(deque([source]), dtype="int8").tolist() == [[2, None, 4]]


ENTRY_POINTS = {
    "op": lambda ops, a: ops.abs(a),
    "get_ops": lambda ops, a: get_ops(a).abs(a),
    "operator": lambda ops, a: MaskedTensor(ops.zeros(3)) + a,
    "reflected operator": lambda ops, a: a + MaskedTensor(ops.zeros(3)),
    "concat": lambda ops, a: ops.concat([a]),
    "vmap": lambda ops, a: ops.vmap(ops.abs)(a),
    "from_dlpack": lambda ops, a: ops.from_dlpack(a),
    "to_numpy": lambda ops, a: ops.to_numpy(a),
    "constructor": lambda ops, a: MaskedTensor(a),
    "from_nan": lambda ops, a: MaskedTensor.from_nan(a),
    "from_numpy_ma": lambda ops, a: MaskedTensor.from_numpy_ma(a),
    "from_lengths": lambda ops, a: MaskedTensor.from_lengths(a, 3, axis=0),
    "from_sequences": lambda ops, a: MaskedTensor.from_sequences([a])[0],
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_no_entry_point_reads_plain_data(source, entry_point):
    try:
        result = ENTRY_POINTS[entry_point](get_ops("numpy"), source)
    except (TensorOpsError, TypeError):  # the other operand's operator may raise its own error
        result = None
    assert result is None or result.tolist() == [2, None, 4]


@pytest.mark.parametrize(
    "source",
    [
        NDData(VALUES, mask=MASK),
        ArrayHolder(VALUES, mask=MASK),
        VALUES.view(ArrayWithMask),
        pd.DataFrame({"a": pd.array([1, None], dtype="Int32")}),
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_mask_that_cannot_be_converted_raises(ops, source):
    with pytest.raises(MaskError, match=type(source).__name__):
        ops.asarray(source)


@pytest.mark.parametrize(
    "source",
    [
        Column(VALUES),
        VALUES * u.m,
        CCDData(VALUES, unit="adu"),
        pd.Series(VALUES, index=["mask", "_mask", "data"]),
        pd.array(VALUES),
    ],
    ids=lambda source: type(source).__name__,
)
def test_data_without_a_mask_stays_plain(ops, source):
    x = ops.asarray(source)
    assert (isinstance(x, MaskedTensor), x.tolist()) == (False, [2, 500, 4])


def test_nan_in_a_numpy_column_of_pandas_is_a_value(ops):
    assert ops.isnan(ops.asarray(pd.Series(np.float32([1, np.nan])))).tolist() == [False, True]


def test_nullable_integers_stay_exact():
    x = get_ops("numpy").asarray(pd.Series([2**60 + 1, None], dtype="Int64"))
    assert x.tolist() == [2**60 + 1, None]


def test_the_masked_constant_takes_the_dtype_of_the_other_elements(ops):
    masked = np.ma.masked
    x = ops.asarray([[np.int8(1), masked], [masked, np.int8(2)]])
    assert (x.tolist(), x.dtype) == ([[1, None], [None, 2]], ops.int8)
    assert ops.asarray([masked, masked]).dtype == ops.float32
    assert ops.add(ops.ones(2), [1, masked]).tolist() == [2, None]
    with pytest.raises(ShapeError):
        ops.asarray([masked, VALUES])


def test_a_masked_label_raises():
    with pytest.raises(MaskError):
        Labels("a", Masked(np.arange(3), MASK))


def test_a_masked_record_array_raises(ops):
    with pytest.raises(DTypeError):
        ops.asarray(np.ma.array(np.zeros(2, "f4,f4"), mask=[(0, 1), (0, 0)]))
