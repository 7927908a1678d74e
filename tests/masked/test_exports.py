import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tensorops import (
    BackendError,
    DTypeError,
    MaskedTensor,
    MaskError,
    ShapeError,
    UnsupportedError,
    get_ops,
)
from tensorops.testing import assert_close

EXPECTED_LIST = [[1, None, 3], [4, 5, None]]
DTYPES = ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex64"]


def test_filled(ops, x):
    assert_close(x.filled(), ops.asarray([[1.0, 0, 3], [4, 5, 0]]))
    assert_close(x.filled(-np.inf), [[1, -np.inf, 3], [4, 5, -np.inf]])
    assert_close(x.filled(np.float64(9)), ops.asarray([[1.0, 9, 3], [4, 5, 9]]))
    assert_close(x.filled(ops.asarray([7, 8, 9])), ops.asarray([[1.0, 8, 3], [4, 5, 9]]))
    assert (x > 3).filled(True).tolist() == [[False, True, False], [True, True, True]]


def test_an_invalid_fill_value_raises(ops, x):
    small = x.to(dtype="int8")
    with pytest.raises(DTypeError, match="float32 values into int8"):
        small.filled(0.5)
    with pytest.raises(OverflowError, match="300"):
        small.filled(300)
    with pytest.raises(ShapeError):
        x.filled(ops.ones((4, 2, 3)))
    with pytest.raises(MaskError, match="where"):
        x.filled(x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_export_in_every_dtype(ops, dtype):
    x = MaskedTensor(ops.asarray([1, 1, 0], dtype=dtype), valid=[1, 0, 1])
    assert x.tolist() == x.to_numpy_ma().tolist() == [1, None, 0]
    assert type(x.tolist()[0]) in (bool, int, float, complex)
    assert_close(x.filled(), ops.asarray([1, 0, 0], dtype=dtype))
    assert_close(x.compressed(), ops.asarray([1, 0], dtype=dtype))
    assert_close(x[None].to_sequences(), [ops.asarray([1, 0], dtype=dtype)])
    assert_close(pickle.loads(pickle.dumps(x)), x)
    assert f"dtype={dtype}" in repr(x)


def test_compressed(ops, x):
    assert x.compressed().tolist() == [1, 3, 4, 5]
    assert x.T.compressed().tolist() == [1, 4, 5, 3]
    assert x[0, 1].compressed().tolist() == []
    assert MaskedTensor(ops.eye(2), valid=[[0], [1]]).compressed().tolist() == [0, 1]


def test_to_sequences_drops_masked_out_steps(x):
    assert_close(x.to_sequences(), [[1, 3], [4, 5]])
    with pytest.raises(MaskError, match="partly masked out"):
        x[None].to_sequences()
    with pytest.raises(ShapeError):
        x[0].to_sequences()
    assert x[:0].to_sequences() == []


def test_to_numpy_ma_is_independent_and_writable(x):
    a = x.to_numpy_ma()
    assert (a.tolist(), a.dtype, np.isnan(a.data[0, 1])) == (EXPECTED_LIST, np.float32, True)
    a[0] = 9
    a[1] = np.ma.masked
    assert x.tolist() == EXPECTED_LIST


def test_to_marray(x):
    a = x.to_marray()
    assert a.mask.tolist() == [[False, True, False], [False, False, True]]
    assert MaskedTensor.from_marray(a).tolist() == EXPECTED_LIST


def test_to_marray_names_the_extra(x, monkeypatch):
    monkeypatch.setitem(sys.modules, "marray", None)
    with pytest.raises(ImportError, match=r"tensorops\[marray\]"):
        x.to_marray()


@pytest.mark.parametrize("convert", [bool, int, float, complex, MaskedTensor.item])
def test_python_numbers(x, convert):
    assert convert(x[0, 0]) == convert(x[:1, :1]) == 1
    with pytest.raises(MaskError, match="masked out"):
        convert(x[0, 1])
    with pytest.raises(ShapeError, match=r"\(2, 3\)"):
        convert(x)


def test_a_valid_integer_is_an_index(x):
    assert "abc"[x[0].argmax()] == "c"
    with pytest.raises(MaskError, match="masked out"):
        "abc"[x[0, 1:2].argmax()]
    for non_index in (x[0, 0], x[:1].argmax(1)):
        with pytest.raises(TypeError):
            "abc"[non_index]


@pytest.mark.parametrize("target", ["numpy", "torch", "jax"])
def test_transfers_between_backends(x, target):
    moved = MaskedTensor(x.rename("a", None), valid=[[1], [1]]).to(target)
    assert (get_ops(moved).name, moved.tolist(), moved.names) == (
        target,
        EXPECTED_LIST,
        ("a", None),
    )
    assert get_ops(moved.valid).name == target
    assert x.to(target, dtype="int16").tolist() == EXPECTED_LIST
    compact = MaskedTensor(x.values, valid=[[1], [0]]).to(target)
    assert tuple(compact._valid.shape) == (2, 1)


def test_a_masked_out_integer_does_not_prevent_a_transfer_to_32_bits():
    assert MaskedTensor(np.array([1, 2**40]), valid=[1, 0]).to("jax").tolist() == [1, None]
    with pytest.raises(OverflowError):
        MaskedTensor(np.array([1, 2**40])).to("jax")


def test_transfers_between_devices():
    x = MaskedTensor(torch.ones(2), valid=[1, 0]).to(device="meta", dtype=torch.float16)
    assert (x.device.type, x.valid.device.type, x.dtype) == ("meta", "meta", torch.float16)


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["cpu"], {}),
        (["meta"], {"non_blocking": True}),
        ([torch.device("meta")], {}),
        ([torch.float16], {}),
        ([torch.ones(1, dtype=torch.float64, device="meta")], {}),
        (["meta", torch.int16], {"non_blocking": True}),
        (["cpu", torch.float32, True, True], {}),
        ([None, torch.float16], {}),
        ([], {"copy": True}),
    ],
)
def test_to_takes_the_forms_of_pytorch(targets, options):
    values = torch.ones(2)
    expected = values.to(*targets, **options)
    x = MaskedTensor(values, valid=[1, 0]).rename("a").to(*targets, **options)
    assert (x.device, x.valid.device, x.dtype) == (expected.device, expected.device, expected.dtype)
    assert (x.names, x.values is values) == (("a",), expected is values)


def test_to_takes_a_device_dtype_or_tensor_on_every_backend(ops, x):
    assert x.to("cpu", non_blocking=True).tolist() == x.to(x.device).tolist() == EXPECTED_LIST
    for target in ("float16", ops.float16, np.float16, ops.ones(1, dtype="float16")):
        assert x.to(target).dtype == ops.float16
    assert x.to(torch.ones(1, dtype=torch.int8)).dtype == torch.int8
    assert x.to(backend="torch").dtype == x.to("torch", "cpu", torch.float32).dtype == torch.float32


def test_invalid_arguments_of_to_raise(x):
    with pytest.raises(BackendError, match=r"to: .*'pytorch'"):
        x.to("pytorch")
    with pytest.raises(DTypeError, match="dtype twice"):
        x.to("float16", dtype="int8")
    with pytest.raises(DTypeError, match="'devise'"):
        x.to(devise="cpu")


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies(ops, x, clone):
    for original in (x.rename("a", "b"), x[0, 1], x[:0], MaskedTensor(x.values, valid=[[1], [0]])):
        duplicate = clone(original)
        assert_close(duplicate, original)
        assert (get_ops(duplicate), duplicate.names) == (ops, original.names)
        assert duplicate._valid.shape == original._valid.shape or not original.size


@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_astype_copies_the_mask(dtype):
    valid = np.array([True, False])
    result = get_ops("numpy").astype(MaskedTensor(np.ones(2), valid=valid), dtype)
    valid[1] = True
    assert result.tolist() == [1, None]


def test_a_deep_copy_has_its_own_memory():
    x = MaskedTensor(np.ones(2), valid=np.array([True, False]))
    duplicate = copy.deepcopy(x)
    assert not np.shares_memory(duplicate.values, x.values)
    assert not np.shares_memory(duplicate.valid, x.valid)


def test_a_stored_pickle_of_format_1_loads():
    x = pickle.loads((Path(__file__).parent / "format-1.pickle").read_bytes())
    assert (x.tolist(), x.names) == ([[1, 2], [None, None]], ("batch", None))
    assert x.dtype == np.float32


def test_a_pickle_names_only_the_public_class():
    assert b"tensorops.masked" not in pickle.dumps(MaskedTensor([1.0]))


def test_loading_checks_the_state():
    build, arguments, state = MaskedTensor([1, 2]).__reduce__()
    with pytest.raises(UnsupportedError, match="upgrade"):
        build(*arguments).__setstate__({"format": 2})
    with pytest.raises(ShapeError):
        build(*arguments).__setstate__(state | {"valid": np.ones(3, bool)})
