import pickle
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from tensorops import BackendError, MaskedTensor, available_backends, get_ops


@pytest.mark.parametrize(
    ("tensor", "name"),
    [
        (np.ones(2), "numpy"),
        (np.float32(1), "numpy"),
        (np.ma.ones(2), "numpy"),
        (torch.ones(2), "torch"),
        (torch.nn.Parameter(torch.ones(2)), "torch"),
        (MaskedTensor(torch.ones(2)), "torch"),
        (jnp.ones(2), "jax"),
    ],
)
def test_get_ops_ignores_python_data(tensor, name):
    assert get_ops(tensor) is get_ops(name)
    assert get_ops(None, 2.0, tensor, [1, 2], tensor) is get_ops(name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("tensorflow",), "no backend 'tensorflow'; available backends: .*jax, numpy"),
        ((1.0, None), "at least one tensor"),
        (({"name": "torch", "sizes": [1]},), "at least one tensor"),
        ((set(),), "builtins.set is not a tensor"),
        (({"a": np.ones(1), "b": [1, torch.ones(1)]},), "numpy and torch"),
        (([{"a": np.ones(1)}, jnp.ones(1)],), "numpy and jax"),
        ((torch.ones(1), {"a": np.ones(1)}), "torch and numpy"),
        ((np.ones(1), torch.ones(1)), "numpy and torch"),
        ((MaskedTensor(np.ones(1)), MaskedTensor(jnp.ones(1))), "numpy and jax"),
    ],
)
def test_an_unknown_or_ambiguous_backend_raises(arguments, message):
    with pytest.raises(BackendError, match=message):
        get_ops(*arguments)


@dataclass
class Layer:
    activation: object
    weight: object


def test_get_ops_accepts_trees(ops):
    x = ops.ones(2)
    for tree in (
        {"name": "jax", "rate": np.float32(1), "weights": [x]},
        Layer(abs, MaskedTensor(x)),
        [None, x],
        (1, [], "numpy", {"x": x}),
        [[], Layer(None, x)],
    ):
        assert get_ops(tree) is get_ops(None, tree, x) is get_ops(x, {}, tree) is ops


def test_a_tree_of_numpy_scalars_is_on_numpy():
    assert get_ops({"loss": np.float32(1)}) is get_ops("numpy")


def test_ops_unpickle_as_the_same_object():
    assert pickle.loads(pickle.dumps(get_ops("jax"))) is get_ops("jax")


def test_the_three_main_backends_come_first():
    assert available_backends()[:3] == ["numpy", "torch", "jax"]


def test_small_numpy_ops_import_no_optional_dependency(run_python):
    loaded = run_python("""
        import sys, numpy, tensorops
        tensorops.available_backends()
        x = tensorops.MaskedTensor(numpy.ones((100, 100)), valid=numpy.eye(100, dtype=bool))
        assert float((x @ x).sum()) == 100
        print({"torch", "jax", "numba", "dask", "ml_dtypes", "pytest"} & set(sys.modules))
    """)
    assert loaded == "set()"


@pytest.mark.parametrize(
    "array",
    [
        "ops.asarray([1.5], dtype='bfloat16')",
        "numpy.array([1.5], ops.bfloat16)",
        "numpy.array([1.5], __import__('ml_dtypes').bfloat16)",
    ],
)
def test_numpy_loads_bfloat16_on_first_use(run_python, array):
    program = f"""
        import numpy, tensorops
        ops = tensorops.get_ops("numpy")
        total = ops.add({array}, 1)
        print(ops.dtype_name(total), float(total[0]))
    """
    assert run_python(program) == "bfloat16 2.5"


@pytest.mark.parametrize("missing", ["torch", "jax", "dask"])
def test_a_missing_framework_names_its_extra(run_python, missing):
    printed = run_python(f"""
        import sys
        sys.modules["{missing}"] = None
        import tensorops
        assert "{missing}" not in tensorops.available_backends()
        try:
            tensorops.get_ops("{missing}")
        except ImportError as error:
            print(error)
    """)
    assert f"pip install 'tensorops[{missing}]'" in printed
