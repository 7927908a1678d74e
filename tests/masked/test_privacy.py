"""No file, export or message holds a masked-out value."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

from tensorops import MaskedTensor, TensorOpsError, get_ops
from tensorops.labeled import Labels, TensorBlock

SECRET = 7777.0
SECRET_BYTES = np.float32(SECRET).tobytes()


def save_with_torch(x):
    file = io.BytesIO()
    torch.save(x, file)
    return file.getvalue()


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", "dask"])
def test_a_pickle_holds_zeros(backend):
    x = MaskedTensor(get_ops(backend).asarray([[1, SECRET], [3, 4]]), valid=[[1, 0], [1, 1]])
    block = TensorBlock(x, Labels("s", [0, 1]), [], Labels("p", [0, 1]))
    for saved in (x, x[1], x.T, block):
        assert SECRET_BYTES not in pickle.dumps(saved)
    loaded = pickle.loads(pickle.dumps(x))
    assert get_ops(loaded).name == backend
    assert get_ops(loaded).to_numpy(loaded.values).tolist() == [[1, 0], [3, 4]]
    assert loaded.tolist() == [[1, None], [3, 4]]


def test_torch_save_omits_the_rest_of_a_storage():
    x = MaskedTensor(torch.tensor([1, SECRET]), valid=[1, 0])
    assert SECRET_BYTES in save_with_torch(x.values[:1])
    for saved in (x, x[:1]):
        assert SECRET_BYTES not in save_with_torch(saved)
        assert torch.load(io.BytesIO(save_with_torch(saved))).tolist() == saved.tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "complex64"])
def test_a_pickle_keeps_the_dtype(ops, dtype):
    x = pickle.loads(pickle.dumps(MaskedTensor(ops.asarray([1, 1], dtype=dtype), valid=[1, 0])))
    assert (ops.dtype_name(x), x.values.tolist()) == (dtype, [1, 0])


def test_a_pickle_keeps_requires_grad():
    values = torch.tensor([1, SECRET], requires_grad=True)
    x = pickle.loads(pickle.dumps(MaskedTensor(values, valid=[1, 0])))
    x.sum().filled().backward()
    assert x.values.grad.tolist() == [1, 0]


def test_a_meta_tensor_can_be_pickled():
    x = MaskedTensor(torch.ones(2, device="meta"), valid=[1, 0])
    assert pickle.loads(pickle.dumps(x)).device.type == "meta"


def test_a_deep_copy_keeps_aliasing_with_a_parameter():
    weight = torch.nn.Parameter(torch.ones(2))
    x = MaskedTensor(weight, valid=[1, 0])
    copied_weight, copied = copy.deepcopy((weight, x))
    assert copied.values is copied_weight is not weight
    assert copy.copy(x).values is weight


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64"])
def test_numpy_ma_holds_nan_under_its_mask(ops, dtype):
    data = MaskedTensor(ops.asarray([5, 9], dtype=dtype), valid=[1, 0]).to_numpy_ma().data
    assert (data.dtype.name, data[0], np.isnan(data[1])) == (dtype, 5, True)


def test_numpy_ma_holds_zero_for_integers(ops):
    assert MaskedTensor(ops.asarray([5, 9]), valid=[1, 0]).to_numpy_ma().data.tolist() == [5, 0]


def test_marray_holds_nan_under_its_mask():
    assert np.isnan(MaskedTensor([5.0, 9], valid=[1, 0]).to_marray().data).tolist() == [False, True]


@pytest.mark.parametrize(
    "call",
    [
        lambda ops, x: ops.take(ops.ones(2), x),
        lambda ops, x: ops.reshape(ops.ones(2), x),
        lambda ops, x: ops.sum(ops.ones(2), axis=x),
        lambda ops, x: ops.full(2, x),
        lambda ops, x: x.to(x, x),
        lambda ops, x: MaskedTensor.from_lengths(ops.ones((2, 2)), x),
    ],
)
def test_an_error_message_omits_masked_out_values(ops, call):
    x = MaskedTensor(ops.asarray([7777, 5]), valid=[0, 1])
    with pytest.raises((TensorOpsError, IndexError)) as caught:
        call(ops, x)
    assert "7777" not in f"{caught.value} {x!r}"
