"""`ops.jit` compiles once for one function, never uses stale state, and keeps nothing alive."""

import functools
import gc
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch

from tensorops import get_ops, nn

ops = get_ops("jax")
SETTINGS = {"scale": 2}


class Config:
    scale = 2

    def __init__(self):
        self.step_count = 0

    def apply(self, x):
        return x * self.scale

    def __call__(self, x):
        return self.apply(x)


class SlotsConfig:
    __slots__ = ("scale",)


class NamedConfig:
    def __hash__(self):
        return 0

    def __eq__(self, other):
        return isinstance(other, NamedConfig)


@dataclass
class DataConfig:
    scale: float = 2


def apply_config(x, config):
    return x * config.scale


def apply_settings(x):
    return x * SETTINGS["scale"]


@pytest.fixture
def jax_compilations():
    events = []

    def record_event(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


BINDINGS = {
    "argument": lambda config: functools.partial(ops.jit(apply_config), config=config),
    "partial": lambda config: ops.jit(functools.partial(apply_config, config=config)),
    "closure": lambda config: ops.jit(lambda x: apply_config(x, config)),
    "nested": lambda config: ops.jit(ops.vmap(ops.jit(lambda x: x * config.scale))),
}


@pytest.mark.parametrize("bind", BINDINGS)
@pytest.mark.parametrize(
    "config_class", [Config, SlotsConfig, NamedConfig, DataConfig, SimpleNamespace]
)
def test_jax_detects_a_changed_attribute(config_class, bind):
    config = config_class()
    function = BINDINGS[bind](config)
    for config.scale in (2, 3):
        assert function(ops.ones(1)).tolist() == [config.scale]


def test_jax_detects_changes_to_self_classes_and_globals(monkeypatch):
    config, x = Config(), ops.ones(1)
    functions = [ops.jit(config), ops.jit(config.apply), ops.jit(lambda x: apply_settings(x))]
    assert [function(x).item() for function in functions] == [2, 2, 2]
    monkeypatch.setattr(Config, "scale", 3)
    monkeypatch.setitem(SETTINGS, "scale", 3)
    assert [function(x).item() for function in functions] == [3, 3, 3]
    for scale in (4, 5):
        config.scale = ops.full(1, scale)
        assert [function(x).item() for function in functions[:2]] == [scale, scale]


def test_jax_detects_a_write_to_a_numpy_attribute_of_an_argument():
    config = SimpleNamespace(scale=np.zeros(1, "float32"))
    function = ops.jit(apply_config)
    for config.scale[0] in (2, 3):
        assert function(ops.ones(1), config).tolist() == config.scale.tolist()


def test_jax_compiles_once_in_a_loop(jax_compilations):
    config, x, index = Config(), ops.ones((2, 2)), ops.asarray([[0], [1]])
    traces = []

    def record_trace(x):
        traces.append(x.shape)
        return ops.sum(x)

    for config.step_count in range(3):
        jax_compilations.clear()
        ops.jit(record_trace)(x)
        ops.jit(config.apply)(x)
        ops.jit(ops.sum)(x)
        ops.jit(apply_config)(x, config=DataConfig())
        ops.vmap(ops.take)(x, index)
        assert bool(jax_compilations) == (config.step_count == 0)
    assert traces == [(2, 2)]


@pytest.fixture
def torch_graphs(monkeypatch):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(None)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=record_graph))
    return graphs


def test_torch_compiles_once_in_a_loop(torch_graphs):
    ops, config = get_ops("torch"), Config()
    for _ in range(3):
        assert ops.jit(config.apply)(ops.ones(1)).tolist() == [2]
    assert len(torch_graphs) == 1
    config.scale = 3
    assert ops.jit(config.apply)(ops.ones(1)).tolist() == [3]


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("is_method", [False, True])
def test_a_compiled_function_and_its_tensors_are_freed(backend, is_method, torch_graphs):
    ops = get_ops(backend)

    def compile_and_run():
        config = Config()
        config.scale = ops.full(3, 2.0)
        function = config.apply if is_method else lambda x: config.apply(x)
        assert ops.jit(function)(ops.ones(3)).tolist() == [2, 2, 2]
        return [weakref.ref(config), weakref.ref(config.scale)]

    references = compile_and_run()
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


class Settings:
    scale = 1.0


class Scaler:
    def __init__(self):
        self.scale = Settings.scale


class Decorated:
    def __init__(self):
        functools.update_wrapper(self, abs)
        self.scale = 1.0

    def __call__(self, x):
        return x * self.scale


def make_reflection_case():
    return lambda x: x * getattr(Settings, "SCALE".lower()), Settings


def make_constructor_case():
    return lambda x: x * Scaler().scale, Settings


def make_wrapper_case():
    return (Decorated(),) * 2


def make_function_attribute_case():
    def function(x):
        return x * function.scale

    function.scale = 1.0
    return function, function


def make_weak_reference_case():
    scaler = Scaler()
    reference = weakref.ref(scaler)
    return lambda x: x * reference().scale, scaler


@pytest.mark.parametrize(
    "make_case",
    [
        make_reflection_case,
        make_constructor_case,
        make_wrapper_case,
        make_function_attribute_case,
        make_weak_reference_case,
    ],
)
def test_jax_sees_an_attribute_that_is_reached_indirectly(make_case, monkeypatch):
    ops = get_ops("jax")
    function, owner = make_case()
    compiled = ops.jit(function)
    assert compiled(ops.ones(1)).tolist() == [1]
    monkeypatch.setattr(owner, "scale", 2.0)
    assert compiled(ops.ones(1)).tolist() == [2]


def test_jax_sees_a_write_into_a_captured_array_or_vocabulary():
    ops, weights, vocabulary = get_ops("jax"), np.ones(1, "float32"), {"a": 1}
    compiled = ops.jit(lambda x: x * ops.asarray(weights) * vocabulary["a"])
    assert compiled(ops.ones(1)).tolist() == [1]
    weights.fill(2)
    assert compiled(ops.ones(1)).tolist() == [2]
    vocabulary["a"] = 3
    assert compiled(ops.ones(1)).tolist() == [6]


@pytest.mark.parametrize("base", [nn.Module, object])
def test_the_state_that_a_method_of_an_argument_reads_is_never_stale(base):
    settings, traces = {"scale": 2}, []

    class Model(base):
        weight: object

        def __call__(self):
            traces.append(None)
            return self.weight * settings["scale"]

    model = (dataclass(Model) if base is object else Model)(ops.ones(()))
    compiled = ops.jit(lambda model: model())
    assert [float(compiled(model)), float(compiled(model)), len(traces)] == [2, 2, 1]
    settings["scale"] = 3
    assert float(compiled(model)) == 3


@pytest.mark.parametrize("wrap", [lambda function: function, functools.partial])
def test_the_closure_of_a_function_in_a_module_is_never_stale(wrap):
    class Model(nn.Module):
        activation: object

    scale = 2
    model = Model(wrap(lambda x: x * scale))
    compiled = ops.jit(lambda model, x: model.activation(x))
    assert float(compiled(model, ops.ones(()))) == 2
    scale = 3
    assert float(compiled(model, ops.ones(()))) == 3
