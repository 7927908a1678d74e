"""Every transform traverses the same trees, and skips no object that holds tensors."""

import builtins
import functools
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from types import MappingProxyType, SimpleNamespace
from typing import Any

import jax
import pytest
import torch
from torch.utils import _pytree

from tensorops import DTypeError, MaskedTensor, get_ops, tree
from tensorops.strided import pack, unpack
from tensorops.testing import assert_close, compare_backends


@dataclass(frozen=True, slots=True)
class Frozen:
    weight: Any


@dataclass
class Mutable:
    weight: Any = field(kw_only=True)
    unset: Any = field(init=False, repr=False)

    @functools.cached_property
    def doubled(self):
        return self.weight * 2


class Holder:
    def __init__(self, weight):
        self.weight = weight


class Registered(Holder):
    pass


class AnnotatedDict(dict):
    def __init__(self, weight):
        self.weight = weight


jax.tree_util.register_pytree_node(
    Registered, lambda x: ([x.weight], None), lambda _, children: Registered(*children)
)
_pytree.register_pytree_node(
    Registered, lambda x: ([x.weight], []), lambda children, _: Registered(*children)
)

CONTAINERS = {
    "frozen dataclass": Frozen,
    "dataclass": lambda x: Mutable(weight=x),
    "frozendict": lambda x: getattr(builtins, "frozendict", dict)(weight=x),
    "OrderedDict": lambda x: OrderedDict(weight=x),
    "defaultdict": lambda x: defaultdict(list, weight=x),
    "namedtuple": namedtuple("Named", "weight"),
    "registered": Registered,
}
OPAQUE_CONTAINERS = [
    Holder,
    AnnotatedDict,
    lambda x: SimpleNamespace(inner=[Holder(x)]),
    lambda x: MappingProxyType({"weight": x}),
    lambda x: functools.partial(print, x),
]
DIFFERENTIABLE = ["torch", "jax"]


def get_weight(container):
    return container.weight if hasattr(container, "weight") else container["weight"]


@pytest.fixture(params=CONTAINERS)
def make_container(request):
    return CONTAINERS[request.param]


@pytest.mark.parametrize("backend", DIFFERENTIABLE)
def test_grad_and_stop_gradient(backend, make_container):
    ops = get_ops(backend)
    x = ops.asarray([1.0, 2.0])
    gradient = ops.grad(lambda p: ops.sum(get_weight(p) * get_weight(ops.stop_gradient(p))))(
        make_container(x)
    )
    assert (type(gradient), get_weight(gradient).tolist()) == (type(make_container(x)), [1, 2])


def test_vmap_synchronize_and_pack(ops, make_container):
    x = ops.asarray([[1.0, 2.0], [3.0, 4.0]])
    result = ops.synchronize(
        ops.vmap(lambda p: make_container(ops.sum(get_weight(p))))(make_container(x))
    )
    assert (type(result), get_weight(result).tolist()) == (type(make_container(x)), [3, 7])
    assert get_weight(unpack(*pack(make_container(x)))).tolist() == x.tolist()


def test_jax_jit(make_container):
    ops = get_ops("jax")
    result = ops.jit(lambda p: make_container(get_weight(p) + 1))(
        make_container(MaskedTensor(ops.ones(2), valid=[1, 0]))
    )
    assert get_weight(result).tolist() == [2, None]


def test_testing_tools(make_container):
    x = get_ops("numpy").asarray([1.0, 2.0])
    results = compare_backends(
        lambda p: make_container(get_weight(p) * 2), make_container(x), backends=DIFFERENTIABLE
    )
    assert isinstance(get_weight(results["torch"]), torch.Tensor)
    assert_close(results["jax"], make_container(x * 2))
    with pytest.raises(AssertionError, match=r"values: 2\.0 against 1\.0"):
        assert_close(results["jax"], make_container(x))


@pytest.mark.parametrize("kind", ["frozen dataclass", "dataclass", "OrderedDict", "registered"])
def test_torch_compiles_transforms_of_trees_without_a_graph_break(kind):
    ops = get_ops("torch")

    def compute_loss(p):
        return ops.sum(p.weight * ops.stop_gradient([p, "name", ops.float32])[0].weight)

    def compute_dict_loss(p):
        return ops.sum(p["weight"] * ops.stop_gradient(p)["weight"])

    loss = compute_dict_loss if kind == "OrderedDict" else compute_loss
    torch.compiler.reset()
    step = torch.compile(lambda p: ops.grad(loss)(p), fullgraph=True, backend="eager")
    assert get_weight(step(CONTAINERS[kind](ops.asarray([1.0, 2.0])))).tolist() == [1, 2]


@pytest.mark.parametrize("make_opaque", OPAQUE_CONTAINERS)
def test_an_object_that_holds_tensors_raises(ops, make_opaque):
    x = ops.ones(2)
    calls = [
        lambda: ops.stop_gradient([make_opaque(x)]),
        lambda: ops.synchronize(make_opaque(x)),
        lambda: ops.vmap(lambda p: p)(make_opaque(x)),
        lambda: ops.vmap(make_opaque)(x),
        lambda: compare_backends(lambda p: 0, make_opaque(x), backends=DIFFERENTIABLE),
    ]
    if ops.name != "numpy":
        calls.append(lambda: ops.grad(lambda x: (ops.sum(x), make_opaque(x)), has_aux=True)(x))
    if ops.name == "jax":
        calls += [lambda: ops.jit(lambda p: 0)(make_opaque(x)), lambda: ops.jit(make_opaque)(x)]
    for call in calls:
        with pytest.raises(DTypeError):
            call()


def test_constants_pass_through(ops):
    constants = [Holder(3), "name", None, ops, ops.float32, abs, range(2)]
    assert ops.stop_gradient(constants) == constants


def test_a_dataclass_keeps_extra_attributes_and_recomputes_cached_properties():
    node = Mutable(weight=1)
    node.extra = 5
    assert node.doubled == 2
    mapped = tree.map(lambda x: x * 10, node)
    assert (mapped.weight, mapped.extra, mapped.doubled) == (10, 50, 20)


def test_a_tree_that_contains_itself_raises(ops):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(DTypeError, match="contain itself"):
        ops.stop_gradient(cycle)
