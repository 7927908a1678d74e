import re
from collections import namedtuple
from math import inf, nan

import numpy as np
import pytest

from tensorops import MaskedTensor
from tensorops.testing import assert_close


def assert_mismatch(actual, expected, message, **options):
    with pytest.raises(AssertionError, match=re.escape(message)):
        assert_close(actual, expected, **options)


def test_any_backend_against_numpy(ops):
    assert_close(ops.asarray([1.0, nan, inf]), np.array([1, nan, inf], "float32"))
    assert_close(ops.arange(3), np.arange(3))  # int32 on 32-bit JAX
    assert_mismatch(
        ops.asarray([1.0, 2.0]), np.array([1, 3], "float32"), "values: 2.0 against 3.0 at [1]"
    )


def test_shapes_do_not_broadcast(ops):
    assert_mismatch(ops.ones((1, 2)), ops.ones(2), "shape: (1, 2) against (2,)")
    assert_mismatch(ops.ones(2), 1, "shape: (2,) against ()")


def test_dtypes_must_match_unless_check_dtype_is_false(ops):
    assert_mismatch(ops.ones(1), np.ones(1), "dtype: float32 against float64")
    assert_mismatch(np.ones(1, "int32"), np.ones(1, "int64"), "dtype: int32 against int64")
    assert_close(ops.ones(1), np.ones(1), check_dtype=False)


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [("float64", 1e-10, 1e-8), ("float32", 1e-6, 1e-4), ("float16", 1e-3, 1e-2)],
)
def test_tolerance_follows_the_dtype(dtype, near, far):
    one = np.ones(1, dtype)
    assert_close(one + near, one)
    assert_mismatch(one + far, one, "values")
    assert_close(one + far, one, atol=2 * far)
    assert_mismatch(one + near, one, "values", rtol=0, atol=0)


def test_bfloat16(ops):
    x = ops.asarray([0.1], dtype="bfloat16")
    assert_close(x, [0.1])
    assert_mismatch(x, [0.2], "values")


def test_large_integers_are_exact():
    assert_mismatch(np.array([2**62]), np.array([2**62 + 1]), "values")
    assert_mismatch(np.array([2**62]), [2**62 + 1], "values")


def test_nan_and_infinities_match_only_themselves():
    assert_mismatch(np.array([nan]), [1.0], "nan against 1.0")
    assert_mismatch(np.array([inf]), [-inf], "inf against -inf")


def test_masks_are_compared_and_masked_out_values_are_not(ops):
    x = MaskedTensor(ops.asarray([1.0, nan]), valid=[1, 0])
    assert_close(x, np.ma.array([1, 7], "float32", mask=[0, 1]))
    assert_close(x, [1.0, None])
    assert_close(MaskedTensor(ops.ones(2)), ops.ones(2))
    assert_mismatch(x, ops.asarray([1.0, 0.0]), "mask: masked-out against valid at [1]")


def test_trees_report_the_path(ops):
    pair = namedtuple("pair", "a b")
    tree = {"layers": [pair(ops.ones(1), "name")], "steps": 3, "bias": None}
    assert_close(tree, {"bias": None, "steps": 3, "layers": [([1.0], "name")]})
    assert_mismatch(tree, {**tree, "layers": [([2.0], "name")]}, "['layers'][0][0] values")
    assert_mismatch(tree, {**tree, "layers": [([1.0], "other")]}, "'name' against 'other'")
    assert_mismatch(tree, {**tree, "layers": []}, "a list of 1 against a list of 0")
    assert_mismatch(tree, {"steps": 3}, "against a dict with keys ['steps']")
    assert_mismatch(tree, {**tree, "bias": ops.ones(())}, "['bias']")


def test_python_numbers():
    assert_close(0.1 + 0.2, 0.3)
    assert_close(nan, nan)
    assert_mismatch(3, 4, "3 against 4")


def test_a_tensor_that_needs_a_gradient():
    torch = pytest.importorskip("torch")
    assert_close(torch.nn.Parameter(torch.ones(2)) * 2, [2.0, 2.0])
