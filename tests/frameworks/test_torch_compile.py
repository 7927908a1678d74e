"""Masked code compiles to one graph, and stays compiled."""

import operator

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


def make_padded(lengths, steps=4):
    valid = (torch.arange(steps) < torch.tensor(lengths)[:, None])[..., None]
    values = get_ops("torch").random_normal((len(lengths), steps, 4), seed=0)
    return MaskedTensor(torch.where(valid, values, torch.nan), valid=valid)


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
BITWISE = ["__and__", "__or__", "__xor__", "__lshift__", "__rshift__"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def apply_operators(x, w):
    """The compiler has a separate code path for an operator with a tensor operand."""
    results = [-x, abs(x), 2 / x, x / np.sqrt(np.float32(4)), get_ops(w).add(w, np.int8(1))]
    integers = (abs(x) * 3).to(dtype="int32"), (w.abs() * 3).int()
    for names, (a, b) in ((ARITHMETIC + COMPARISONS, (abs(x), w.abs())), (BITWISE, integers)):
        for name in names:
            op = getattr(operator, name)
            results += [op(a, b), op(b, a), op(a, a[:1])]
    return results


def apply_augmented_assignments(x, w):
    x -= w
    x @= w
    x @= x
    x /= w
    x += w
    return x


def call_constructors(x, w):
    lengths = x.count(1)[:, 0]
    return [
        MaskedTensor(x.values, valid=x.valid),
        MaskedTensor(w),
        MaskedTensor(x, valid=[[[1, 0, 1, 1]]]),
        MaskedTensor.from_lengths(x.filled(1.0), lengths),
        MaskedTensor.from_lengths(w, [1, 2, 3, 0]),
        MaskedTensor.from_nan(x.values),
        MaskedTensor.from_sequences([w, w[:2]]),
        x.to(dtype="float64"),
        x.filled(w),
    ]


def apply_indexing(x, w):
    return [x[0], x[:, ::-1, None, 1:], x[[1, 0]], x[[0, 1], :, w.argmax(1)[:2]], x[:, x.argmax(1)]]


def call_methods(x, w):
    named = x.rename("batch", "time", "feature")
    return [
        (named * named).mean("time").sum("batch"),
        named.permute_dims("time", "feature", "batch").T,
        x.std(1, skip_masked=False),
        x.median(1),
        x.max_with_indices(1).indices,
        x.top_k(2, 1).values,
        x.reshape(-1, 4).split([1, len(x) * 4 - 1]),
        x.softmax(1).clamp(0.2),
        [row.count() for row in x],
    ]


def call_native_functions(x, w):
    functional = torch.nn.functional
    return [
        torch.cat([x, w[None]]),
        torch.mean(x, dim=1),
        torch.max(x, 1).values,
        torch.where(x > 0, x, w),
        (w > 0).where(w < 1, x > 0),
        torch.einsum("btd,ed->be", x, w),
        functional.relu(functional.linear(x, w)),
        functional.normalize(x),
        functional.embedding(x.argmax(-1), w, padding_idx=0),
        functional.scaled_dot_product_attention(x, x, x),
    ]


@pytest.mark.parametrize(
    "function",
    [
        apply_operators,
        apply_augmented_assignments,
        call_constructors,
        apply_indexing,
        call_methods,
        call_native_functions,
    ],
)
def test_one_graph_handles_every_mask(function):
    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(function, fullgraph=True, backend=counter)
    w = get_ops("torch").random_normal((4, 4), seed=1)
    for lengths in ([4, 2, 0], [1, 3, 4]):
        assert_close(compiled(make_padded(lengths), w), function(make_padded(lengths), w))
    assert counter.frame_count == 1


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.GELU())
        self.query = nn.Parameter(torch.ones(4))

    def forward(self, x):
        ops, x = get_ops(x, self.query), self.layers(x)
        x = ops.attention(x, x, x)
        return ops.sum(x * ops.softmax(x @ self.query, axis=1)[..., None], axis=1)


def test_a_module_compiles_once_for_every_size_with_the_same_gradients():
    torch.manual_seed(0)
    model, stance = Pooler(), "default"
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
    for x in (
        make_padded([5, 2, 0], 5),
        make_padded([1, 7], 7),
        make_padded([3, 9, 0, 1, 2, 6], 9),
    ):
        with torch.compiler.set_stance(stance):
            actual, expected = (
                torch.autograd.grad(f(x).sum().filled(), list(model.parameters()))
                for f in (compiled, model)
            )
        assert_close(actual, expected, atol=1e-5)
        assert all(np.isfinite(gradient.numpy()).all() for gradient in actual)
        stance = "fail_on_recompile"


def test_slices_keep_sizes_symbolic():
    def function(x):
        return x[:, 1:, None], x[::-1], x[:, -1], x[:, : x.shape[1] - 1], x[[0, 1], :, [1, 2]]

    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(function, fullgraph=True, backend=counter, dynamic=True)
    for x in (make_padded([5, 2, 0], 5), make_padded([3, 9, 0, 1, 2, 6], 9)):
        assert_close(compiled(x), function(x))
    assert counter.frame_count == 1


def test_invert_breaks_the_graph_but_is_correct():
    x = make_padded([4, 2, 0]) > 0
    assert_close(torch.compile(lambda x: ~x, backend="eager")(x), ~x)


def test_strict_export():
    model, x = Pooler(), make_padded([4, 2, 0])
    assert_close(torch.export.export(model, (x,), strict=True).module()(x), model(x))


@pytest.mark.parametrize(
    ("imports", "backend"),
    [("import torch._dynamo, tensorops", "inductor"), ("import tensorops, torch", "eager")],
)
def test_a_new_process_does_not_recompile(run_python, imports, backend):
    program = f"""
        {imports}
        import numpy as np
        from tensorops import MaskedTensor, get_ops

        @torch.compile(fullgraph=True, backend={backend!r})
        def pool(values, lengths, weight):
            x = weight * MaskedTensor.from_lengths(values, lengths)
            x = x + 0 * (x @ torch.ones(2, 1))
            return get_ops(x, weight).mean(x, axis=1)

        values, weight = torch.tensor([[1, 3], [5, torch.nan]]), torch.nn.Parameter(torch.ones(2))
        with torch.no_grad():
            print(pool(values, torch.tensor([2, 1]), weight).tolist())
            # Eager use fills the library's caches, which the compiled code must not depend on.
            get_ops(weight).sum(weight), get_ops(np.ones(1)).sum(MaskedTensor([1.0]))
            torch.compiler.set_stance("fail_on_recompile")
            print(pool(values, torch.tensor([1, 0]), weight).tolist())
            # Compiled, a length means `index < length`, and is not checked.
            print(pool(values, torch.tensor([3, 0]), weight).tolist())
    """
    assert run_python(program).splitlines() == ["[2.0, 5.0]", "[1.0, None]", "[2.0, None]"]
