import re
import sys

import numpy as np
import pytest

from tensorops import MaskedTensor, ShapeError, get_ops
from tensorops.ops import OP_NAMES
from tensorops.testing import VacuousComparisonWarning, assert_close, compare_backends

pytestmark = pytest.mark.filterwarnings("error::tensorops.testing.VacuousComparisonWarning")

BACKENDS = ["numpy", "torch", "jax"]
X = np.array([1, 3, 7, 20], "float32")


def get_failure_message(fn, *args, **options):
    with pytest.raises(AssertionError) as caught:
        compare_backends(fn, *args, backends=BACKENDS, **options)
    return str(caught.value)


def test_agreeing_backends_return_their_results():
    def pool(batch, scale):
        return {"mean": get_ops(batch["x"]).mean(batch["x"], axis=1) * scale}

    x = MaskedTensor.from_lengths(np.array([[1, 3], [5, np.nan], [0, 0]], "float32"), [2, 1, 0])
    results = compare_backends(pool, {"x": x}, 2, backends=BACKENDS, grad=True)
    assert [get_ops(result["mean"]).name for result in results.values()] == BACKENDS
    assert_close(results["jax"], {"mean": [4.0, 10.0, None]})


def test_it_names_the_first_op_that_diverges_and_its_line(monkeypatch):
    def lower_median(x, levels):
        return x.median(-1, keepdim=True).values

    def model(x):
        ops = get_ops(x)
        shifted = ops.add(x, 1)
        middle = ops.median(shifted)
        return ops.exp(middle)

    monkeypatch.setattr(get_ops("torch").kernels, "quantiles", lower_median)
    message = get_failure_message(model, X)
    assert "They first differ at ops.median\n" in message
    assert f'"{__file__}", line {model.__code__.co_firstlineno + 3}\n' in message
    assert "middle = ops.median(shifted)\nresult values: 4.0 against 6.0" in message


def test_it_finds_a_native_call_inside_a_helper():
    def spread(x):
        deviation = x.std()
        return deviation + 1

    message = get_failure_message(lambda x: get_ops(x).exp(spread(x)), X)
    assert "an operator or native call" in message
    assert "deviation = x.std()" in message


def test_it_finds_a_native_operator_inside_an_argument():
    message = get_failure_message(lambda x: get_ops(x).sum(x / 2), np.arange(3, dtype="int32"))
    assert "dtype: float32 against float64" in message
    assert "native code, which gave ops.sum different arguments" in message


def test_it_traces_inside_jit():
    def halve(x):
        half = x / 2
        return half + 1

    with pytest.raises(AssertionError, match="half = x / 2"):
        ints = np.arange(3, dtype="int32")
        compare_backends(lambda x: get_ops(x).jit(halve)(x), ints, backends=["numpy", "jax"])


def test_shapes_and_masks_are_compared():
    def by_backend(torch_result, other):
        return lambda x: torch_result(x) if get_ops(x).name == "torch" else other(x)

    assert "shape: (1, 4) against (4,)" in get_failure_message(
        by_backend(lambda x: x[None], lambda x: x), X
    )
    mask_on_torch = by_backend(lambda x: MaskedTensor(x, valid=x > 1), MaskedTensor)
    assert "mask: masked-out against valid at [0]" in get_failure_message(mask_on_torch, X)


def test_an_error_on_one_backend_is_a_difference():
    message = get_failure_message(lambda x: x[::-1], X)
    assert message.startswith("torch against numpy: ValueError(")
    assert "x[::-1]" in message


def test_an_error_on_all_backends_is_raised():
    with pytest.raises(ShapeError, match="reshape"):
        compare_backends(lambda x: get_ops(x).reshape(x, (3,)), X, backends=BACKENDS)


def test_gradients_are_compared_on_request():
    zero = np.zeros(1, "float32")
    compare_backends(abs, zero, backends=BACKENDS)
    assert "jax against numpy: the gradient with respect to args[0] values" in get_failure_message(
        abs, zero, grad=True
    )
    compare_backends(lambda x: get_ops(x).abs(x), zero, backends=BACKENDS, grad=True)


def test_each_backend_gets_its_own_copy():
    x = X.copy()
    compare_backends(lambda y: get_ops(y).add(y, 1, donate=True), x, backends=BACKENDS)
    assert x.tolist() == [1, 3, 7, 20]


def test_nothing_is_traced_unless_they_differ():
    before, seen = sys.gettrace(), []
    compare_backends(lambda x: seen.append(sys.gettrace()) or x, X, backends=BACKENDS)
    assert seen == [before] * 3
    get_failure_message(lambda x: x.std(), X)
    assert sys.gettrace() is before
    get_failure_message(lambda x: abs(x - 1), X, grad=True)
    assert sys.gettrace() is before
    assert not any(set(OP_NAMES) & vars(get_ops(name)).keys() for name in BACKENDS)


def test_a_single_backend_warns():
    with pytest.warns(UserWarning, match="requires two backends"):
        compare_backends(abs, X, backends=["numpy"])


def test_a_backend_with_an_unsupported_op_is_skipped_unless_requested():
    def distinct(x):
        return get_ops(x).unique_values(x)

    with pytest.warns(UserWarning, match="dask is skipped; unique_values"):
        assert set(BACKENDS) <= compare_backends(distinct, X).keys()
    with pytest.raises(AssertionError, match="dask against numpy: UnsupportedError"):
        compare_backends(distinct, X, backends=["numpy", "dask"])


def test_backends_must_be_a_list():
    with pytest.raises(ValueError, match="a list of names"):
        compare_backends(abs, X, backends="torch")


def test_generated_code_of_a_library_is_not_a_step():
    from pstats import StatsProfile  # a dataclass
    from urllib.parse import DefragResult  # a named tuple

    def halve(x):
        _ = get_ops(x).name == "jax" and (StatsProfile(0.0, {}), DefragResult("", ""))
        half = x / 2
        return half + 1

    with pytest.raises(AssertionError, match="half = x / 2"):
        compare_backends(halve, np.arange(3, dtype="int32"), backends=["numpy", "jax"])


def test_a_harmless_branch_does_not_end_the_search():
    def model(x):
        ops = get_ops(x)
        for step in range(3):
            if ops.name == "torch" and step != 1:  # noqa: SIM108
                x = ops.flip(ops.flip(x)).contiguous()
            else:
                x = x + 0
            try:
                x.contiguous()
            except AttributeError:
                x = x * 1
        deviation = x.std()
        return ops.exp(deviation / 10)

    assert "deviation = x.std()\ndeviation values" in get_failure_message(model, X)


def test_a_difference_that_does_not_reach_the_result_is_skipped():
    def model(x):
        logged = x.std()
        scale = logged / logged
        variance = x.var() * scale
        return variance + 1

    assert "variance = x.var() * scale\nvariance values" in get_failure_message(model, X)


def test_a_harmful_branch_is_named():
    def model(x):
        if get_ops(x).name == "torch":  # noqa: SIM108
            y = x * 2
        else:
            y = x * 3
        return y + 1

    message = get_failure_message(model, X)
    assert re.search(
        r"different paths.\ntorch runs .*y = x \* 2\nnumpy runs .*y = x \* 3\n", message, re.S
    )


def test_a_statement_of_several_lines_is_one_step():
    def model(x):
        deviation = x.std()
        terms = [
            deviation,
            x[0],
        ]
        return sum(terms)

    assert "deviation = x.std()" in get_failure_message(model, X)


def test_keyword_arguments_are_converted_and_differentiated():
    def scale(x, *, weight, power):
        return x * abs(weight) ** power

    results = compare_backends(scale, X, kwargs={"weight": X, "power": 2}, backends=BACKENDS)
    assert_close(results["torch"], [1.0, 27.0, 343.0, 8000.0])
    message = get_failure_message(scale, X, kwargs={"weight": X - 1, "power": 1}, grad=True)
    assert "with respect to kwargs['weight'] values" in message
    with pytest.raises(TypeError, match="kwargs must be a mapping, got list"):
        compare_backends(scale, X, kwargs=[1])


def increment_in_place(batch):
    doubled = batch["x"] * 2
    batch["x"] += 1
    return doubled


def test_a_mutation_on_some_backends_is_a_difference():
    message = get_failure_message(increment_in_place, {"x": X})
    assert message.startswith("fn mutates args[0]['x'] on numpy, torch, but not on jax")
    assert message.endswith('batch["x"] += 1')
    assert X.tolist() == [1, 3, 7, 20]


def test_the_same_mutation_on_all_backends_warns():
    with pytest.warns(UserWarning, match=r"fn mutates args\[0\]\['x'\] on numpy, torch"):
        compare_backends(increment_in_place, {"x": X}, backends=["numpy", "torch"])


def test_different_mutations_are_a_difference():
    def overwrite(x):
        x[0] = x.std()
        return x[1]

    with pytest.raises(AssertionError, match="to different values"):
        compare_backends(overwrite, X, backends=["numpy", "torch"])


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: {"a": x, "b": MaskedTensor(x, valid=x < 0)}, r"result\['b'\] is masked out"),
        (lambda x: x * np.nan, "result is NaN"),
        (lambda x: x.std() * 1e-9, "within atol=1e-05"),
        (lambda x: x[:0], "no elements"),
        (lambda x: None, "no elements"),
    ],
)
def test_a_vacuous_comparison_warns(fn, reason):
    with pytest.warns(VacuousComparisonWarning, match=reason) as caught:
        compare_backends(fn, X, backends=BACKENDS)
    assert [warning.filename for warning in caught] == [__file__]


def test_small_values_are_compared_with_a_smaller_atol():
    compare_backends(lambda x: x * 1e-9, X, backends=BACKENDS, atol=0)
    compare_backends(lambda x: x * 0, X, backends=BACKENDS)
    assert "values" in get_failure_message(lambda x: x.std() * 1e-9, X, atol=0)


def test_vacuous_gradients_warn():
    with pytest.warns(VacuousComparisonWarning, match="every gradient is at most"):
        compare_backends(lambda x: 1 + x * 1e-9, X, backends=BACKENDS, grad=True)


def test_native_code_that_numpy_cannot_differentiate_is_skipped():
    def double(x):
        return 2 * (np.asarray(x) if get_ops(x).name == "numpy" else x)

    with pytest.warns(UserWarning, match="the gradient on numpy is skipped"):
        compare_backends(double, X, backends=BACKENDS, grad=True)
