"""`scan`, `cond` and `while_loop` give one answer or error, eager or compiled, on every backend."""

import math
from collections import Counter
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorops import (
    AxisError,
    DTypeError,
    MaskedTensor,
    MaskError,
    Ops,
    ShapeError,
    UnsupportedError,
    get_ops,
    tree,
)
from tensorops.testing import assert_close

NAN = math.nan


def to_lists(value):
    return tree.map(lambda x: None if x is None else x.tolist(), value)


def mask_nans(ops, data):
    x = ops.asarray(data)
    return MaskedTensor(x, valid=~ops.isnan(x))


@pytest.fixture(params=["numpy", "torch", "jax", "jax-compiled"])
def mode(request):
    """PyTorch's compiler is slow, and has tests of its own."""
    return request.param


@pytest.fixture
def ops(mode):
    return get_ops(mode.removesuffix("-compiled"))


@pytest.fixture
def transform(mode, ops):
    return ops.jit if mode.endswith("-compiled") else lambda function: function


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@settings(max_examples=40)
@given(
    rows=st.lists(st.lists(st.none() | st.integers(-3, 3), min_size=5, max_size=5), min_size=1),
    reverse=st.booleans(),
)
def test_scan_equals_a_python_loop_over_the_valid_elements(backend, rows, reverse):
    ops, expected = get_ops(backend), ([], [])
    for row in rows:
        total, totals = 1, [None] * 5
        for index in sorted(range(5), reverse=reverse):
            if row[index] is not None:
                total = totals[index] = 2 * total + row[index]
        expected[0].append(total)
        expected[1].append(totals)
    xs = mask_nans(ops, [[NAN if x is None else float(x) for x in row] for row in rows])
    init = ops.ones(len(rows))
    result = ops.scan(lambda total, x: (2 * total + x,) * 2, init, xs, axis=-1, reverse=reverse)
    assert type(result[0]) is type(init)
    assert to_lists(result) == expected


@dataclass
class State:
    total: object
    unused: object = None


def test_scan_over_trees(ops, transform):
    def step(carry, x):
        total = carry["state"].total + x[0] * x[1]["scale"]
        return {"count": carry["count"] + 1, "state": State(total)}, (total, None, 7)

    run = transform(lambda xs: ops.scan(step, {"state": State(0.0), "count": 0}, xs))
    carry, ys = run((mask_nans(ops, [1, NAN, 3]), {"scale": ops.asarray([2, 5, 10])}))
    assert to_lists(carry) == {"state": State(32), "count": 3}
    assert to_lists(ys) == ([2, None, 32], None, [7, 7, 7])


def test_a_masked_carry_becomes_valid_at_the_first_valid_element(ops, transform):
    fill_forward = transform(lambda init, xs: ops.scan(lambda last, x: (x, last), init, xs))
    init = MaskedTensor(ops.full((2,), NAN), valid=[False]).rename("sensor")
    last, previous = fill_forward(init, mask_nans(ops, [[NAN, NAN], [2, NAN], [NAN, NAN]]))
    assert (last.tolist(), last.names) == ([2, None], ("sensor",))
    assert previous.tolist() == [[None, None], [None, None], [2, None]]


def test_scan_over_an_empty_axis(ops, transform):
    run = transform(lambda init, xs: ops.scan(lambda c, x: (c / x, x > 0), init, xs, axis=1))
    carry, ys = run(ops.asarray([1.0, 2.0]), MaskedTensor(ops.ones((2, 0))))
    assert (carry.tolist(), ys.shape, ys.dtype) == ([1, 2], (2, 0), ops.bool)
    assert isinstance(ys, MaskedTensor)


def test_scan_without_a_carry(ops, transform):
    run = transform(lambda xs: ops.scan(lambda _, x: (None, -x), None, xs))
    assert to_lists(run(ops.arange(3))) == (None, [0, -1, -2])


def test_scan_under_grad_and_vmap_with_a_closure(ops, transform):
    def evaluate_polynomial(x, coefficients):
        return ops.scan(lambda total, c: (total * x + c, None), 0.0, coefficients, reverse=True)[0]

    run = transform(ops.vmap(ops.value_and_grad(evaluate_polynomial, argnums=(0, 1))))
    result = run(ops.asarray([2.0, 3.0]), mask_nans(ops, [[1, 2, 3], [NAN, 4, 5]]))
    assert to_lists(result) == ([17, 19], ([14, 5], [[1, 2, 4], [0, 1, 3]]))


def test_the_number_of_kernel_calls_is_linear_in_the_length():
    counts = Counter()

    class CountingKernels(type(get_ops("numpy").kernels)):
        def concat(self, arrays, *, axis):
            counts["concat"] += 1
            return super().concat(arrays, axis=axis)

        def stack(self, arrays, axis):
            return NotImplemented

        def split(self, x, sizes, axis):
            counts["split"] += 1
            return NotImplemented

    ops = Ops(CountingKernels())
    assert ops.scan(lambda total, x: (total + x, total), 0, ops.arange(100))[0] == 4950
    assert counts == {"concat": 1, "split": 1}


def test_results_own_their_memory_and_donation_is_ignored():
    ops, x = get_ops("numpy"), np.ones((2, 3), np.float32)

    def increment(x):
        return ops.add(x, 1, donate=True)

    results = [
        ops.scan(lambda _, row: (row, row), x[0], x),
        ops.scan(lambda carry, row: (increment(carry), increment(row)), x[0], x),
        ops.cond(True, lambda x: x, increment, x),
        ops.while_loop(lambda _: False, increment, x),
    ]
    assert not any(np.shares_memory(result, x) for result in tree.leaves(results))
    assert x.tolist() == [[1, 1, 1]] * 2


@pytest.mark.parametrize(("predicate", "expected"), [(True, [3, None]), (False, [1, 0])])
def test_cond_merges_masks_and_dict_orders(ops, transform, predicate, expected):
    def select(predicate, x):
        return ops.cond(
            predicate,
            lambda x, repeat_count: {"x": sum([x] * repeat_count), "flag": True},
            lambda x, _: {"flag": False, "x": x.filled(0)},
            x,
            3,
        )

    result = transform(select)(ops.asarray(predicate), mask_nans(ops, [1, NAN]))
    assert isinstance(result["x"], MaskedTensor)
    assert list(to_lists(result).items()) == [("x", expected), ("flag", predicate)]


def test_the_unselected_branch_fails_no_value_check_and_does_not_loop(ops, transform):
    table = ops.asarray([5, 6])

    def look_up(index):
        return ops.cond(index < 2, lambda: ops.take(table, index[None])[0], lambda: -1)

    def count_down(n):
        return ops.cond(
            n >= 0, lambda: ops.while_loop(lambda n: n != 0, lambda n: n - 1, n), lambda: n
        )

    assert [transform(look_up)(ops.asarray(index)).tolist() for index in (1, 9)] == [6, -1]
    assert transform(count_down)(ops.asarray(-0.5)).tolist() == -0.5


def test_the_unselected_branch_has_no_gradient(ops, transform):
    def compute_root(x, weight):
        return ops.cond(x > 0, lambda x: ops.sqrt(x * weight), lambda x: x * weight, x)

    def compute_total(x, weight):
        return ops.sum(ops.vmap(compute_root, in_axes=(0, None))(x, weight))

    x, weight = ops.asarray([4.0, -3.0]), ops.asarray(1.0)
    gradients = transform(ops.grad(compute_total, argnums=(0, 1)))(x, weight)
    assert to_lists(gradients) == ([0.25, 1], -2)
    differentiate = ops.vmap(ops.grad(compute_root, argnums=1), in_axes=(0, None))
    assert transform(differentiate)(x, weight).tolist() == [1, -3]


def test_a_mapped_branch_computes_on_captured_tensors(ops, transform):
    matrix = mask_nans(ops, [[1, NAN], [2, 3]])

    def compute_total(x):
        return ops.cond(x > 0, lambda: (matrix @ matrix).sum() * x, lambda: matrix.mean())

    assert transform(ops.vmap(compute_total))(ops.asarray([2.0, -1.0])).tolist() == [36, 2]


def test_while_loop_under_grad_and_vmap_with_a_closure(ops, transform):
    def compute_power(base):
        return ops.while_loop(lambda c: c[0] < 8, lambda c: (c[0] * base, c[1] + 1), (base, 1))

    bases = ops.asarray([2.0, 3.0, 9.0])
    result = transform(ops.vmap(ops.value_and_grad(compute_power, has_aux=True)))(bases)
    assert to_lists(result) == (([8, 9, 9], [3, 2, 1]), [12, 6, 1])
    differentiate = ops.grad(lambda bases: ops.sum(ops.vmap(compute_power)(bases)[0]))
    assert transform(differentiate)(bases).tolist() == [12, 6, 1]
    second_derivative = ops.grad(ops.grad(lambda base: compute_power(base)[0]))
    assert transform(second_derivative)(bases[0]).tolist() == 12


def test_while_loop_replaces_the_mask(ops, transform):
    def drop_largest(x):
        return MaskedTensor(x, valid=x < x.max())

    run = transform(lambda x: ops.while_loop(lambda x: x.mean() > 2, drop_largest, x))
    assert run(mask_nans(ops, [1, 9, NAN, 3, 5])).tolist() == [1, None, None, 3, None]


def keep_carry(carry, x):
    return carry, x


ERRORS = [
    (lambda ops, x: ops.scan(None, 0, x), DTypeError, "scan: fn must be callable"),
    (lambda ops, x: ops.scan(lambda c, x: c, 0, x), DTypeError, "must return a pair"),
    (lambda ops, x: ops.scan(keep_carry, "a", x), DTypeError, "expected a tensor, got str"),
    (lambda ops, x: ops.scan(keep_carry, 0, x, reverse=1), DTypeError, "reverse must be a bool"),
    (lambda ops, x: ops.scan(keep_carry, 0, None), ShapeError, r"got sizes \[\]"),
    (lambda ops, x: ops.scan(keep_carry, 0, [1, 2]), ShapeError, "a list is a tree"),
    (lambda ops, x: ops.scan(keep_carry, 0, (x, x[1:])), ShapeError, r"got sizes \[3, 2\]"),
    (lambda ops, x: ops.scan(keep_carry, 0, x, axis=1), AxisError, "axis 1 is out of range"),
    (lambda ops, x: ops.scan(lambda c, x: (c, c), 0, x[None], axis=1), AxisError, "stacked y"),
    (
        lambda ops, x: ops.scan(lambda c, x: ([c[0]], x), (0,), x),
        ShapeError,
        "init has tuple of length 1, but the carry from fn has list",
    ),
    (
        lambda ops, x: ops.scan(lambda c, y: ({"h": y}, y), {"h": x}, x[:0]),
        ShapeError,
        r"init\['h'\] has shape \(3,\), but the carry from fn has shape \(\)",
    ),
    (lambda ops, x: ops.scan(lambda c, x: (x, x), None, x), ShapeError, "init has None"),
    (lambda ops, x: ops.scan(lambda c, x: (x, x), True, x), DTypeError, "init has dtype bool"),
    (lambda ops, x: ops.cond(x > 0, abs, abs, x), ShapeError, "predicate must be a scalar"),
    (lambda ops, x: ops.cond(x[0], abs, abs, x), DTypeError, "predicate must be bool"),
    (lambda ops, x: ops.cond(x[0] > 0, abs, ops.isnan, x), DTypeError, "false_fn.* dtype bool"),
    (lambda ops, x: ops.cond(x[0] < 0, abs, ops.sum, x), ShapeError, r"true_fn.* shape \(3,\)"),
    (lambda ops, x: ops.cond(True, abs, lambda x: [x], x), ShapeError, "structures differ"),
    (lambda ops, x: ops.while_loop(lambda x: x > 0, abs, x), ShapeError, "must be a scalar"),
    (lambda ops, x: ops.while_loop(lambda x: False, ops.sum, x), ShapeError, "init has shape"),
    (lambda ops, x: ops.while_loop(lambda x: True, MaskedTensor, x), DTypeError, "init is plain"),
]


@pytest.mark.parametrize(("call", "error", "message"), ERRORS)
def test_errors(ops, transform, call, error, message):
    with pytest.raises(error, match=message):
        transform(lambda x: call(ops, x))(ops.ones(3))


def test_a_masked_out_predicate_raises(ops):
    def select(x):
        return ops.cond(x > 0, lambda: 1, lambda: 2)

    x = mask_nans(ops, [1, NAN])
    assert select(x[0]).tolist() == 1
    with pytest.raises(MaskError, match="cond: predicate is masked out"):
        ops.vmap(select)(x)
    with pytest.raises(MaskError, match="while_loop: the result of cond_fn is masked out"):
        ops.while_loop(lambda x: x > 0, lambda x: MaskedTensor(x, valid=False), x[0])
    with pytest.raises(Exception, match="cond: predicate is masked out"):
        ops.synchronize((ops.jit(select) if ops.name == "jax" else select)(x[1]))


def test_y_must_not_change_between_steps(ops):
    outputs = iter([ops.ones(1), ops.ones(2), ops.ones(1), MaskedTensor(ops.ones(1))])
    for error in (ShapeError, MaskError):
        with pytest.raises(error, match="scan: y "):
            ops.scan(lambda carry, _: (carry, next(outputs)), 0, ops.arange(2))


def test_dask_stays_lazy():
    ops = get_ops("dask")
    x = ops.asarray([1.0, 2.0, 3.0])
    total, _ = ops.scan(lambda total, x: (total + x, None), 0.0, x)
    assert_close(ops.cond(total > 5, ops.negative, ops.positive, x), -x)
    with pytest.raises(UnsupportedError, match="while_loop"):
        ops.while_loop(lambda x: x < 9, lambda x: x + 1, total)
    with pytest.raises(UnsupportedError, match="scan: Dask would build a graph for each of 2000"):
        ops.scan(keep_carry, 0, ops.arange(2000))


def test_eager_jax_does_not_compile_again_and_sees_new_captured_values(caplog):
    ops = get_ops("jax")

    def run(scale):
        total, _ = ops.scan(lambda total, x: (total + x * scale, total), 0.0, ops.ones(3))
        double_until = ops.vmap(lambda x: ops.while_loop(lambda x: x < total, lambda x: 2 * x, x))
        return ops.cond(total > 0, double_until, ops.negative, ops.asarray([1.0, 5.0])).tolist()

    assert run(1.0) == [4, 5]
    with jax.log_compiles():
        assert run(2.0) == [8, 10]
    assert [record.message for record in caplog.records if "Compiling" in record.message] == []


def test_compiled_jax_traces_the_step_once():
    ops = get_ops("jax")
    program = jax.make_jaxpr(lambda xs: ops.scan(lambda c, x: (ops.tanh(c + x), c), 0.0, xs))
    assert str(program(ops.ones(64))).count("= tanh") == 1


def test_eager_jax_unstacks_a_long_axis_in_order():
    ops = get_ops("jax")
    _, ys = ops.scan(lambda _, x: (None, x), None, ops.arange(83))
    assert ys.tolist() == list(range(83))
