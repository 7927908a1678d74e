"""Infinities, NaN and signed zeros give the Array API standard's results on every backend."""

from math import inf, nan, pi

import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops

COMPLEX_CASES = [
    ("exp", complex(-inf, nan), 0j),
    ("exp", complex(inf, 2), complex(-inf, inf)),
    ("expm1", complex(inf, 0), complex(inf, 0)),
    ("expm1", complex(-inf, inf), complex(-1, 0)),
    ("log", complex(nan, inf), complex(inf, nan)),
    ("log1p", complex(-inf, nan), complex(inf, nan)),
    ("sqrt", complex(inf, nan), complex(inf, nan)),
    ("acos", complex(0, nan), complex(pi / 2, nan)),
    ("atanh", complex(0, nan), complex(0, nan)),
    ("cosh", complex(0, inf), complex(nan, 0)),
    ("tanh", complex(inf, 2), complex(1, 0)),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("op", "z", "expected"), COMPLEX_CASES)
def test_complex_function_at_a_limit(ops, op, z, expected):
    result, ordinary = ops.to_numpy(getattr(ops, op)(ops.asarray([z, 0.5 + 0.5j])))
    np.testing.assert_allclose([result.real, result.imag], [expected.real, expected.imag], 1e-6)
    np.testing.assert_allclose(ordinary, getattr(np, op)(0.5 + 0.5j), 1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_floor_divide_with_an_infinity_is_the_quotient(ops):
    result = ops.floor_divide(ops.asarray([inf, -inf, 1, -1, 7]), ops.asarray([2, 2, -inf, inf, 2]))
    assert str(ops.to_numpy(result).tolist()) == "[inf, -inf, -0.0, -0.0, 3.0]"


def test_a_zero_remainder_has_the_sign_of_the_divisor(ops):
    result = ops.remainder(ops.asarray([-4.0, 4, -0.0, 0]), ops.asarray([2.0, -2, 1, -1]))
    assert str(ops.to_numpy(result).tolist()) == "[0.0, -0.0, 0.0, -0.0]"


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_zero_remainder_keeps_its_gradient(backend):
    ops = get_ops(backend)
    gradient = ops.grad(lambda x: ops.sum(ops.remainder(x, 2.0)))(ops.asarray([-4.0, 4.0]))
    assert gradient.tolist() == [1, 1]


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize(("op", "value"), [("max", -inf), ("min", inf)])
def test_valid_infinities_share_a_gradient_with_no_masked_out_element(backend, op, value):
    ops = get_ops(backend)
    x = MaskedTensor.from_nan(ops.asarray([[value, nan, value], [1, nan, value]]))
    gradient = ops.grad(lambda x: getattr(x, op)(1).sum())(x)
    assert gradient.tolist() == [[0.5, 0, 0.5], [1, 0, 0]]
