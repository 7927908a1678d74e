"""Faults in a backward pass or in compiled code, which `compare_backends` must locate."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
import torch

from tensorops import MaskedTensor, get_ops
from tensorops.testing import VacuousComparisonWarning, compare_backends

BACKENDS = ["numpy", "torch", "jax"]
X = np.array([0, 1, -2, 0.5], "float32")


def get_failure_message(fn, *args, backends=BACKENDS, **options):
    with pytest.raises(AssertionError) as caught:
        compare_backends(fn, *args, backends=backends, **options)
    return str(caught.value)


def is_compiled(x):
    if isinstance(x, torch.Tensor):
        return torch.compiler.is_compiling()
    return isinstance(x, jax.core.Tracer) and x.to_concrete_value() is None


def double_gradient(y):
    return 2 * y - get_ops(y).kernels.stop_gradient(y)


@pytest.fixture
def plant_fault(monkeypatch):
    """Return a function that applies `fault` to the result of a backend's `sin`."""

    def plant(backend, fault):
        kernels = get_ops(backend).kernels
        original = kernels.sin
        monkeypatch.setattr(kernels, "sin", lambda x: fault(original(x)))

    return plant


@pytest.fixture
def fast_torch_compiler(monkeypatch):
    """Skip PyTorch's code generation, which takes seconds for each program."""
    compile_function = torch.compile
    monkeypatch.setattr(torch, "compile", lambda fn: compile_function(fn, backend="aot_eager"))


def make_model():
    def model(x):
        ops = get_ops(x)
        hidden = ops.exp(x)
        wave = ops.sin(hidden)
        return ops.tanh(wave) + hidden

    return model


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("x", [X, MaskedTensor(X, valid=[1, 1, 0, 1])], ids=["plain", "masked"])
def test_a_backward_fault_in_an_op(plant_fault, backend, x):
    plant_fault(backend, double_gradient)
    message = get_failure_message(make_model(), x, grad=True)
    assert message.startswith(f"{backend} against numpy: the gradient with respect to args[0]")
    assert "The backward passes first differ at ops.sin\n" in message
    assert "wave = ops.sin(hidden)\ngradient of argument 0 values" in message


def test_a_backward_difference_in_native_code_after_a_harmless_branch():
    def model(x):
        ops = get_ops(x)
        magnitude = abs(x)
        if ops.name == "jax":
            magnitude = ops.positive(magnitude)
        return ops.exp(magnitude)

    assert "magnitude = abs(x)\ngradient of x values" in get_failure_message(model, X, grad=True)


def test_an_op_is_not_blamed_for_native_code_on_its_line():
    message = get_failure_message(lambda x: abs(get_ops(x).sin(x)), X, grad=True)
    assert "first differ at native code that uses the result of ops.sin\n" in message


def test_a_backward_fault_in_a_branch():
    def model(x):
        ops = get_ops(x)
        y = ops.exp(x)
        z = ops.sin(x)
        if ops.name == "torch":
            y = y.detach()
        return y + z

    message = get_failure_message(model, X, grad=True)
    assert "differ in a branch.\ntorch runs an operator or native call\n" in message
    assert "y = y.detach()" in message


@dataclass(frozen=True)
class Scale:
    weight: object

    def __call__(self, x):
        return x * abs(self.weight)


@dataclass(frozen=True)
class Stack:
    layers: list

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def test_a_backward_difference_in_a_parameter_names_its_module():
    model = Stack([Scale(X + 3), Scale(X), Scale(X + 3)])
    message = get_failure_message(lambda model, x: model(x), model, X + 4, grad=True)
    assert "with respect to args[0].layers[1].weight values" in message
    assert "native call in Stack > Scale (layers[1])\n" in message


@pytest.mark.usefixtures("fast_torch_compiler")
@pytest.mark.parametrize("backend", ["torch", "jax"])
class TestCompiledCode:
    def test_correct_code_passes(self, backend):
        x = MaskedTensor(X, valid=[1, 1, 0, 1])
        compare_backends(make_model(), x, backends=["numpy", backend], jit=True, grad=True)

    def test_a_forward_fault(self, plant_fault, backend):
        plant_fault(backend, lambda y: y + 1 if is_compiled(y) else y)
        compare_backends(make_model(), X, backends=["numpy", backend], grad=True)
        message = get_failure_message(make_model(), X, backends=["numpy", backend], jit=True)
        assert message.startswith(f"compiled {backend} against {backend}: values")
        assert "They first differ at ops.sin\n" in message
        assert "wave = ops.sin(hidden)\nresult values: 1.841471 against 0.84147" in message

    def test_a_backward_fault(self, plant_fault, backend):
        plant_fault(backend, lambda y: double_gradient(y) if is_compiled(y) else y)
        options = {"backends": ["numpy", backend], "jit": True, "grad": True}
        message = get_failure_message(make_model(), X, **options)
        assert message.startswith(f"compiled {backend} against {backend}: the gradient")
        assert "The backward passes first differ at ops.sin\n" in message

    def test_a_fault_in_native_code(self, backend):
        def model(x, *, factor):
            return get_ops(x).sum(x * (factor if is_compiled(x) else 1))

        options = {"backends": ["numpy", backend], "jit": True, "kwargs": {"factor": 2}}
        message = get_failure_message(model, X, **options)
        assert "native code, which gave ops.sum different arguments" in message


def test_code_that_does_not_compile_names_its_line():
    def model(x):
        if x[1] > 0:
            return x
        return -x

    message = get_failure_message(model, X, backends=["numpy", "jax"], jit=True)
    assert message.startswith("compiled jax against jax: TracerBoolConversionError")
    assert message.endswith("if x[1] > 0:")


def test_jit_without_a_compiler_warns():
    with pytest.warns(VacuousComparisonWarning, match="requires a backend with a compiler"):
        compare_backends(abs, X, backends=["numpy", "dask"], jit=True)
