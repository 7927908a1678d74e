"""An invalid index fails in compiled code too, and `mode="clip"` can be exported."""

import jax
import pytest
import torch

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close

# Each call on [10, 20, 30], with its result for the index [0, -1].
CALLS = {
    "gather": (lambda ops, x, i, mode: ops.gather(x, i, axis=0, mode=mode), [10, 30]),
    "index_select": (lambda ops, x, i, mode: ops.index_select(x, i, axis=0, mode=mode), [10, 30]),
    "scatter": (lambda ops, x, i, mode: ops.scatter(x, i, 1, axis=0, mode=mode), [11, 20, 31]),
    "select_assign": (
        lambda ops, x, i, mode: ops.select_assign(x, i, 1, axis=0, reduce="set", mode=mode),
        [1, 20, 1],
    ),
    "one_hot": (lambda ops, x, i, mode: ops.one_hot(i, 3, mode=mode), [[1, 0, 0], [0, 0, 1]]),
    "masked": (lambda ops, x, i, mode: ops.take(MaskedTensor(x), i, mode=mode).filled(), [10, 30]),
}


def compile_function(ops, function):
    if ops.name == "jax":
        return jax.jit(function)
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.fixture(params=["torch", "jax"])
def ops(request):
    return get_ops(request.param)


def check_fails_out_of_range(ops, function, expected):
    x = ops.asarray([10.0, 20, 30])
    assert_close(function(x, ops.asarray([0, -1])), expected)
    for index in ([0, 3], [-4, 0]):
        # JAX raises the one or the other, depending on whether the function has run before.
        with pytest.raises((RuntimeError, ValueError), match="index out of range"):
            function(x, ops.asarray(index)).tolist()


@pytest.mark.parametrize("name", CALLS)
def test_out_of_range_fails(ops, name):
    call, expected = CALLS[name]
    check_fails_out_of_range(
        ops, compile_function(ops, lambda x, i: call(ops, x, i, "raise")), expected
    )


def test_out_of_range_fails_when_mapped_and_differentiated(ops):
    select_gradient = ops.grad(lambda x, i: ops.take(x, i) ** 2)
    function = compile_function(ops, ops.vmap(select_gradient, in_axes=(None, 0)))
    check_fails_out_of_range(ops, function, [[20, 0, 0], [0, 0, 60]])


def test_out_of_range_fails_in_generated_code(run_python):
    # In a process of its own, since an unchecked index would abort it.
    program = """
        import torch
        from tensorops import get_ops

        ops = get_ops("torch")
        function = ops.jit(lambda x, i: ops.scatter(x, i, ops.gather(x, i), axis=0))
        x, index = torch.ones(50_000), torch.arange(50_000)
        print(function(x, index).sum().item())
        for invalid_index in (50_000, -50_001):
            index[-1] = invalid_index
            try:
                function(x, index)
            except RuntimeError as error:
                print("index out of range" in str(error))
    """
    assert run_python(program).split() == ["100000.0", "True", "True"]


def test_a_masked_out_index_is_not_checked(ops):
    index = MaskedTensor(ops.asarray([1, 99]), valid=[1, 0])
    assert compile_function(ops, lambda x, i: ops.take(x, i))(ops.arange(3), index).tolist() == [
        1,
        None,
    ]


def test_clip_exports(ops):
    def function(x, index):
        return [call(ops, x, index, "clip") for call, _ in CALLS.values()]

    class Module(torch.nn.Module):
        def forward(self, x, index):
            return function(x, index)

    x, sample = ops.asarray([10.0, 20, 30]), ops.asarray([1, 1])
    if ops.name == "jax":
        stored = jax.export.export(jax.jit(function))(x, sample).serialize()
        exported = jax.export.deserialize(stored).call
    else:
        exported = torch.export.export(Module(), (x, sample)).module()
    assert_close(exported(x, ops.asarray([-99, 99])), [result for _, result in CALLS.values()])
