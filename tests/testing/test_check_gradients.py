import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import MaskedTensor, get_ops
from tensorops.testing import VacuousComparisonWarning, check_gradients

pytestmark = pytest.mark.filterwarnings("error::tensorops.testing.VacuousComparisonWarning")

BACKENDS = ["numpy", "torch", "jax"]
X = np.array([0.3, 1, -2, 0.5], "float32")


def get_failure_message(fn, *args, backends=("numpy",), **options):
    with pytest.raises(AssertionError) as caught:
        check_gradients(fn, *args, backends=backends, **options)
    return str(caught.value)


def scale_gradient(x, factor):
    return x * factor + get_ops(x).stop_gradient(x) * (1 - factor)


def test_correct_gradients_pass_for_trees_masks_and_keywords():
    def pool(batch, *, weight):
        ops = get_ops(weight)
        return {"mean": ops.mean(ops.tanh(batch["x"] * weight), axis=1), "ids": batch["ids"]}

    x = MaskedTensor.from_lengths(np.array([[1, 3], [0.5, np.nan]], "float32"), [2, 1])
    batch = {"x": x, "ids": np.arange(2)}
    check_gradients(pool, batch, kwargs={"weight": X[:2]}, backends=BACKENDS)


def test_the_message_gives_the_element_and_both_derivatives(ops):
    def square(x):
        return ops.sum(x * ops.stop_gradient(x))

    message = get_failure_message(square, X, backends=[ops.name])
    expected = (
        "the gradient with respect to args[0] is 0.3 at [0], but finite differences give 0.6 "
    )
    assert message.startswith(f"{ops.name}: {expected}")
    assert "The backward pass first fails at ops.stop_gradient\n" in message
    assert f'"{__file__}", line {square.__code__.co_firstlineno + 1}\n' in message


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_fault_in_one_backends_op(monkeypatch, backend):
    def model(x):
        ops = get_ops(x)
        hidden = ops.sin(ops.exp(x))
        return ops.tanh(hidden)

    kernels = get_ops(backend).kernels
    original = kernels.sin
    monkeypatch.setattr(kernels, "sin", lambda x: scale_gradient(original(x), 1.01))
    message = get_failure_message(model, X, backends=BACKENDS)
    assert message.startswith(f"{backend}: ")
    assert "first fails at ops.sin\n" in message


def test_a_backend_is_checked_against_its_own_forward_pass():
    def double_on_torch(x):
        return x + get_ops(x).stop_gradient(x) * (get_ops(x).name == "torch")

    assert get_failure_message(double_on_torch, X, backends=BACKENDS).startswith("torch: ")
    check_gradients(lambda x: x * len(get_ops(x).name), X, backends=BACKENDS)


def test_a_non_finite_gradient_fails(ops):
    def root(x):
        roots = ops.sqrt(x)
        return ops.sum(roots * 2)

    message = get_failure_message(root, np.array([4, 0], "float32"), backends=[ops.name])
    assert "args[0] is inf at [1]\nThe backward pass first fails at ops.sqrt\n" in message
    assert message.endswith("gradient of argument 0 is inf at [1], where its value is 0")


def test_a_gradient_at_a_masked_out_element_fails():
    x = MaskedTensor(X, valid=[1, 1, 0, 1])
    assert "is 1 at [2], which is masked out" in get_failure_message(lambda x: x.values.sum(), x)


def test_a_fault_that_depends_on_the_dtype_is_reported_as_such():
    message = get_failure_message(lambda x: scale_gradient(x, 8 // x.dtype.itemsize), X)
    assert message.endswith("the cause depends on the dtype.")


def test_a_kink_admits_only_gradients_between_its_sides():
    zeros = np.array([0, 1], "float32")
    check_gradients(abs, zeros, backends=BACKENDS)
    message = get_failure_message(lambda x: (abs(x) + scale_gradient(x, 3) - x).sum(), zeros)
    assert "is 2 at [0], but finite differences give -1 and 1 on the sides of a kink" in message


def test_a_cast_to_float32_inside_the_function():
    def compute_in_float32(x, factor):
        ops = get_ops(x)
        return scale_gradient(ops.astype(ops.exp(ops.astype(x, "float32")), x.dtype), factor)

    for x in X, X * 0, X * 15:
        check_gradients(compute_in_float32, x, 1, backends=["numpy"])
    assert "finite differences give" in get_failure_message(compute_in_float32, X, 1.05)


def test_a_float32_result_that_absorbs_a_float64_step():
    def add_in_float32(x):
        return get_ops(x).sum(get_ops(x).astype(x, "float32")) + 1000

    check_gradients(add_in_float32, X, backends=["numpy"])


def test_one_wrong_element_of_a_large_argument_is_found():
    x = np.random.default_rng(0).normal(size=(40, 50)).astype("float32")
    factors = np.ones_like(x)
    factors[17, 23] = 2
    check_gradients(lambda x: scale_gradient(x, 1), x, backends=["numpy"])
    assert " at [17, 23], " in get_failure_message(lambda x: scale_gradient(x, factors), x)


def test_tolerances_can_be_set():
    check_gradients(lambda x: scale_gradient(x, 1.01), X, backends=["numpy"], rtol=0.02)
    assert "rtol=1e-06" in get_failure_message(lambda x: scale_gradient(x, 1.0001), X.astype(float))


@pytest.mark.parametrize(
    ("fn", "x", "options"),
    [
        (lambda x: x * 2, MaskedTensor(X, valid=[0, 0, 0, 0]), {}),
        (lambda x: get_ops(x).softmax(x).sum(), X, {}),
        (lambda x: x + np.nan, X, {}),
        (lambda x: x * 1e-9, X, {"atol": 1e-5}),
    ],
)
def test_a_vacuous_check_warns(fn, x, options):
    with pytest.warns(VacuousComparisonWarning, match="every finite difference"):
        check_gradients(fn, x, backends=["numpy"], **options)


def test_bad_input_raises():
    with pytest.raises(ValueError, match="check_gradients: a gradient requires a floating"):
        check_gradients(abs, np.arange(3), backends=["numpy"])
    with pytest.raises(ValueError, match="check_gradients: a gradient requires a floating"):
        check_gradients(lambda x: x > 0, X, backends=["numpy"])
    with pytest.raises(ValueError, match="a list of names"):
        check_gradients(abs, X, backends="numpy")


FUNCTIONS = [
    lambda ops, x: ops.softmax(x),
    lambda ops, x: ops.layer_norm(x),
    lambda ops, x: ops.log(x * x),
    lambda ops, x: ops.relu(x) + ops.max(x),
    lambda ops, x: ops.sort(x) @ ops.matrix_transpose(ops.tanh(x)),
    lambda ops, x: ops.std(x),
]


@settings(max_examples=15)
@given(
    fn=st.sampled_from(FUNCTIONS),
    seed=st.integers(0, 1000),
    row_count=st.sampled_from([1, 3, 20]),
    input_scale=st.sampled_from([1e-3, 1]),
    output_scale=st.sampled_from([1e-9, 1, 1e6]),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_right_gradients_pass_and_wrong_ones_fail_at_any_scale(
    fn, seed, row_count, input_scale, output_scale, dtype
):
    def evaluate(x, factor):
        return fn(get_ops(x), scale_gradient(x, factor)) * output_scale

    x = (np.random.default_rng(seed).normal(size=(row_count, 4)) * input_scale).astype(dtype)
    check_gradients(evaluate, x, 1, backends=["numpy"])
    assert "finite differences give" in get_failure_message(evaluate, x, 1.02)
