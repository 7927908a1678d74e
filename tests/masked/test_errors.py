"""Every call that would implicitly drop the mask raises."""

import io
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
from matplotlib.figure import Figure

from tensorops import MaskedTensor, MaskError

CALLS = {
    "np.asarray": np.asarray,
    "np.array of a list": lambda x: np.array([x, x]),
    "np.array of objects": lambda x: np.array(x, dtype=object),
    "np.float32": lambda x: np.float32(x[0, 1]),
    "np.save": lambda x: np.save(io.BytesIO(), x),
    "np.savez": lambda x: np.savez(io.BytesIO(), x=x),
    "np.from_dlpack": np.from_dlpack,
    "np.fft.fft": np.fft.fft,
    "np.allclose": lambda x: np.allclose(x, x),
    "ufunc.reduce": np.add.reduce,
    "ufunc.at": lambda x: np.add.at(np.ones((2, 3)), [0, 1], x),
    "out=": lambda x: np.add(x, 1, out=np.ones((2, 3))),
    "where=": lambda x: np.sum(x, where=np.ones((2, 3), bool)),
    "array += x": lambda x: operator.iadd(np.ones((2, 3)), x),
    "array[:] = x": lambda x: operator.setitem(np.ones((2, 3)), slice(None), x),
    "array[x]": lambda x: np.ones((2, 3))[x > 1],
    "array.dot": lambda x: np.ones(2).dot(x),
    "np.ma.array": np.ma.array,
    "np.ma.mean": np.ma.mean,
    "torch.as_tensor": torch.as_tensor,
    "torch.from_dlpack": torch.from_dlpack,
    "torch.fft.fft": torch.fft.fft,
    "torch.median": torch.median,
    "torch out=": lambda x: torch.add(x, 1, out=torch.ones(2, 3)),
    "tensor += x": lambda x: operator.iadd(torch.ones(2, 3), x),
    "tensor[:] = x": lambda x: operator.setitem(torch.ones(2, 3), slice(None), x),
    "tensor.copy_": lambda x: torch.ones(2, 3).copy_(x),
    "nn.Conv1d": lambda x: torch.nn.Conv1d(2, 2, 1)(x),
    "jnp.asarray": jnp.asarray,
    "jnp.from_dlpack": jnp.from_dlpack,
    "at.set": lambda x: jnp.ones((2, 3)).at[:].set(x),
    "matplotlib hist": lambda x: Figure().add_subplot().hist(x[0]),
    "scipy.stats": scipy.stats.describe,
    "scipy.special": scipy.special.gamma,
}


@pytest.mark.parametrize("name", CALLS)
def test_dropping_the_mask_raises_and_suggests_a_replacement(x, name):
    # JAX 0.8 rejects a tree of its own arrays before it calls the object's hooks.
    is_old_jax = jax.__version_info__ < (0, 9) and isinstance(x.values, jax.Array)
    jax_raises_first = is_old_jax and name in ("jnp.asarray", "at.set")
    error, message = (TypeError, "MaskedTensor") if jax_raises_first else (MaskError, "filled")
    with pytest.raises(error, match=message):
        CALLS[name](x)


@pytest.mark.parametrize("function", [jnp.sum, jnp.exp, jax.nn.softmax, memoryview])
def test_functions_without_a_hook_raise_their_own_error(x, function):
    with pytest.raises(TypeError):
        function(x)


def test_matplotlib_does_not_plot_masked_out_values(x):
    with pytest.raises(ValueError, match="could not be cast"):
        Figure().add_subplot().plot(x[0])


def test_ops_that_return_plain_values_raise(ops, x):
    for op in (ops.to_numpy, ops.from_dlpack):
        with pytest.raises(MaskError):
            op(x)


def test_there_is_no_mask_and_no_namespace(x):
    with pytest.raises(AttributeError, match=r"\.valid"):
        _ = x.mask
    assert not hasattr(x, "__array_namespace__")


def test_numpy_ma_reads_the_mask(x):
    assert np.ma.getmaskarray(x).tolist() == [[False, True, False], [False, False, True]]
    assert np.ma.is_masked(x)
    assert not np.ma.is_masked(MaskedTensor([1]))
