"""`x[key]` against NumPy, which indexes the values and the mask separately."""

import random

import numpy as np
import pytest

from tensorops import BackendError, DTypeError, MaskedTensor, ShapeError, get_ops


def draw_key(rng, shape):
    """Return a key that may mix every kind of part, and that NumPy may reject."""
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        size, kind = shape[axis], rng.choice("iissllmbBn.")

        def draw_index(size=size):
            return rng.randint(-size - (rng.random() < 0.05), max(size - 1, 0))

        if kind == "i":
            key.append(rng.choice([int, np.int32, np.array])(draw_index()))
        elif kind == "s":
            bounds = [rng.choice([None, rng.randint(-5, 5)]) for _ in range(2)]
            key.append(slice(*bounds, rng.choice([None, 2, -1, -2])))
        elif kind == "l":
            key.append(
                rng.choice([list, np.array])([draw_index() for _ in range(rng.choice([1, 2, 2]))])
            )
        elif kind == "m":
            key.append(np.array([[draw_index()] for _ in range(3)]))
        elif kind in "bB":
            covered = shape[axis : axis + 1 + (kind == "B")]
            flags = np.random.default_rng(rng.getrandbits(32)).random(covered) < 0.5
            key.append(flags.tolist() if flags.size and rng.random() < 0.5 else flags)
            axis += len(covered) - 1
        elif kind == "." and not any(part is ... for part in key):
            key.append(...)
            axis = rng.randint(axis, len(shape)) - 1
        else:
            key.append(None)
            axis -= 1
        axis += 1
    return tuple(key)


def test_random_keys_match_numpy(ops):
    rng, compared = random.Random(0), 0
    for _ in range({"jax": 12}.get(ops.name, 1500)):  # JAX compiles for each new shape
        shape = tuple(rng.choices([0, 1, 2, 3, 4], [1, 4, 10, 10, 10], k=rng.randint(1, 4)))
        values = np.arange(np.prod(shape), dtype="int32").reshape(shape)
        compact = [rng.choice([size, size, 1]) for size in shape]
        valid = np.random.default_rng(rng.getrandbits(32)).random(compact) < 0.6
        x, key = MaskedTensor(values, valid=valid).to(ops.name), draw_key(rng, shape)
        native = tuple(ops.asarray(part) if type(part) is np.ndarray else part for part in key)
        try:
            expected = np.where(np.broadcast_to(valid, shape)[key], values[key], None)
        except IndexError:
            with pytest.raises((IndexError, ShapeError)):
                x[native]
            continue
        if expected.size == 0:  # NumPy skips the range check here
            try:
                x[native]
            except IndexError:
                continue
        result = x[native]
        assert (result.shape, result.tolist()) == (expected.shape, expected.tolist()), (shape, key)
        compared += expected.size > 0
    assert compared >= 5


def test_a_masked_out_index_gives_a_masked_out_result_and_is_not_checked(ops, x):
    rows = MaskedTensor(ops.asarray([1, 99]), valid=[1, 0])
    assert x[rows].tolist() == [[4, 5, None], [None] * 3]
    assert x[rows, [0, 0]].tolist() == [4, None]
    assert x[rows[1]].tolist() == [None] * 3


def test_a_masked_out_bool_selects_nothing(x):
    assert x[x > 2].tolist() == [3, 4, 5]
    assert x[:, x[0] > 2].tolist() == [[3], [None]]


def test_a_range_is_a_slice(x):
    assert x[range(2), range(1, 9)].tolist() == [[None, 3], [5, None]]


@pytest.mark.parametrize("key", [2, -3, [2], (0, 3), ([0], [-4]), (0, 0, 0), [True], (..., ...)])
def test_out_of_range(x, key):
    with pytest.raises(IndexError):
        x[key]


def test_out_of_range_names_the_users_axis(x):
    for key in ((0, [7]), (None, slice(None), [7]), ([0], None, [7]), (None, None, 0, [7])):
        with pytest.raises(IndexError, match="7 on axis 1 of size 3"):
            x[key]


@pytest.mark.parametrize("key", [1.0, "a", [0.5], True, slice(0.5), ([0], 1.0), ([0], True)])
def test_a_key_of_the_wrong_type(x, key):
    with pytest.raises(DTypeError):
        x[key]


def test_a_0d_bool_raises_like_a_python_bool(ops, x):
    with pytest.raises(DTypeError):
        x[ops.asarray(True)]


def test_another_backends_index(ops, x):
    with pytest.raises(BackendError):
        x[get_ops("torch" if ops.name == "numpy" else "numpy").asarray([0])]


def test_gradients_accumulate_over_duplicates_and_skip_masked_out_elements(ops, x):
    if ops.name != "numpy":
        gradient = ops.grad(lambda x: x[[0, 0, 0, 1], [0, 0, 1, 1]].sum())(x)
        assert gradient.tolist() == [[2, 0, 0], [0, 1, 0]]
