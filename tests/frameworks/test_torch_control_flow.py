"""Control flow under `torch.compile` and the tracers."""

import math

import pytest
import torch

from tensorops import DTypeError, MaskedTensor, ShapeError, UnsupportedError, get_ops

ops = get_ops("torch")


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


def compile_and_record(function, **options):
    """Return `function` compiled, and the list that receives the names of its operators."""
    names = []

    def record_operators(graph, inputs):
        names.extend(str(node.target) for node in graph.graph.nodes)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, backend=record_operators, **options), names


def test_scan_is_one_operator_with_a_backward_pass():
    def evaluate_polynomial(x, coefficients, valid):
        def step(carry, coefficient):
            total = carry["total"] * x + coefficient
            return {"count": carry["count"] + 1, "total": total}, total

        masked = MaskedTensor(coefficients, valid=valid)
        return ops.scan(step, {"total": 0.0, "count": 2**60}, masked, reverse=True)

    compiled, names = compile_and_record(evaluate_polynomial, fullgraph=True)
    x = torch.tensor(2.0, requires_grad=True)
    coefficients = torch.tensor([1, math.nan, 2, 3], requires_grad=True)
    carry, totals = compiled(x, coefficients, ~coefficients.isnan())
    carry["total"].backward()
    assert (totals.tolist(), carry["count"].item()) == ([17, None, 8, 3], 2**60 + 4)
    assert (x.grad.item(), coefficients.grad.tolist()) == (14, [1, 0, 2, 4])
    assert names.count("scan") == 1


def test_cond_is_one_operator_with_a_backward_pass():
    def compute_root(x):
        return ops.cond(x > 0, lambda: (x.sqrt(), 1), lambda: (MaskedTensor(x), 2))

    compiled, names = compile_and_record(compute_root, fullgraph=True)
    for value, expected in [(4.0, (2, 1, 0.25)), (-4.0, (-4, 2, 1))]:
        x = torch.tensor(value, requires_grad=True)
        root, branch = compiled(x)
        root.filled().backward()
        assert (root.tolist(), branch.item(), x.grad.item()) == expected
    assert names.count("cond") == 1


def test_compiled_grad_ignores_the_unselected_branch():
    differentiate = ops.grad(lambda x: ops.cond(x > 0, lambda: x.sqrt(), lambda: 3 * x))
    assert torch.compile(differentiate, backend="eager", fullgraph=True)(torch.tensor(-4.0)) == 3


def compute_power(base):
    return ops.while_loop(lambda x: x < 8, lambda x: x * base, 1.0)


def test_while_loop_is_one_operator():
    compiled, names = compile_and_record(compute_power, fullgraph=True)
    assert [compiled(torch.tensor(base)).item() for base in (2.0, 3.0)] == [8, 9]
    assert names.count("while_loop") == 1


def test_while_loop_runs_eagerly_for_a_gradient():
    base = torch.tensor(2.0, requires_grad=True)
    torch.compile(compute_power, backend="aot_eager")(base).backward()
    assert base.grad == 12


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: ops.scan(lambda c, y: (y, y), x, x), ShapeError, r"init has shape \(3,\)"),
        (lambda x: ops.cond(x[0] > 0, abs, torch.sum, x), ShapeError, r"false_fn.* shape \(\)"),
        (lambda x: ops.while_loop(lambda n: n < 0, lambda n: x[0], 1), DTypeError, "float32"),
    ],
)
def test_errors_keep_their_class(function, error, message):
    with pytest.raises(error, match=message):
        torch.compile(function, backend="eager")(torch.ones(3))


def test_jit_runs_eagerly_if_an_operator_cannot_be_captured():
    def scale_by_first(x):
        first = x[0]  # `torch.cond` rejects captured tensors that share memory
        return ops.cond(True, lambda: x * first, lambda: x)

    compiled = ops.jit(scale_by_first)
    with pytest.warns(RuntimeWarning, match="so it runs eagerly"):
        assert compiled(torch.tensor([2.0, 3.0])).tolist() == [4, 6]
    assert compiled(torch.tensor([3.0, 1.0])).tolist() == [9, 3]


def test_export_records_both_branches_and_no_while_loop():
    class Wrapper(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    def export(function):
        return torch.export.export(Wrapper(function), (torch.tensor(2.0),)).module()

    assert export(lambda x: ops.cond(x > 0, abs, torch.square, x))(torch.tensor(-3.0)) == 9
    with pytest.raises(UnsupportedError, match="the result of cond_fn is not known yet"):
        export(compute_power)


def test_inductor_compiles_scan_without_fullgraph():
    accumulate = ops.jit(lambda xs: ops.scan(lambda total, x: (total + x, total), 0.0, xs)[1])
    assert accumulate(torch.tensor([1.0, 2.0, 3.0])).tolist() == [0, 1, 3]
