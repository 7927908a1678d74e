"""The properties of the design that CONTRIBUTING.md describes."""

import inspect
import operator
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tensorops import (
    MaskedTensor,
    Ops,
    UnsupportedError,
    dispatch,
    get_ops,
    register_backend,
    registry,
)
from tensorops.kernels import Kernels, MaskedKernels, Primitives, decomposition, mask_rule
from tensorops.kernels.base import PROVIDED_KERNELS
from tensorops.kernels.standard import ELEMENTWISE_KERNELS, STANDARD_HELPERS, STANDARD_KERNELS
from tensorops.ops import OP_NAMES
from tensorops_array_api import ArrayApiKernels
from tensorops_conformance.backend import Backend
from tensorops_conformance.checks import Settings, check_op
from tensorops_numpy.kernels import NumpyKernels

NUMPY = NumpyKernels()
PRIMITIVES = {*ELEMENTWISE_KERNELS, *[name for name in dir(Primitives) if name[0] != "_"]} - {
    "plain",
    "dtype_of",
}
BACKEND_HELPERS = {"correct_power_base", "is_reusable", "zero_gradient_at_origin"}


def get_depth(cls):
    return 1 + max(map(get_depth, cls.__bases__), default=0)


@pytest.fixture(params=["numpy", "torch", "jax", "dask"])
def kernels_class(request):
    return type(get_ops(request.param).kernels)


def test_classes_are_shallow(kernels_class):
    assert max(map(get_depth, (kernels_class, Ops, MaskedTensor, MaskedKernels))) <= 9


def test_each_method_of_a_backend_overrides_a_kernel_with_its_arity(kernels_class):
    names = {name for name in dir(kernels_class) if name[0] != "_"}
    assert names - {*dir(Kernels), *STANDARD_KERNELS, "name", "tensor_types"} <= BACKEND_HELPERS
    for name, default in PROVIDED_KERNELS.items():
        method = inspect.getattr_static(kernels_class, name)
        if inspect.isfunction(method) and method.__name__ == name:
            kinds = [
                [
                    p.name if p.kind is p.KEYWORD_ONLY else p.kind
                    for p in inspect.signature(function).parameters.values()
                ]
                for function in (method, default)
            ]
            assert kinds[0] == kinds[1], name


def test_every_op_has_a_spec_and_a_section_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    for mixin in Ops.__bases__:
        assert f"::: {mixin.__module__}.{mixin.__name__}\n" in manual
        public = {name for name, x in vars(mixin).items() if name[0] != "_" and callable(x)}
        assert public <= set(OP_NAMES)


def test_the_example_in_contributing_is_in_the_source():
    root = Path(__file__).parents[2]
    (example,) = re.findall(
        r"^```py\n(.*?)^```", (root / "CONTRIBUTING.md").read_text(), re.M | re.S
    )
    source = (root / "tensorops" / "ops" / "activations.py").read_text()
    assert all(part.strip() in source for part in example.split("\n\n"))


@pytest.mark.parametrize("name", ["exp", "reshape", "softmax"])
def test_a_decomposition_cannot_replace_a_kernel(name):
    function = lambda k, x: x  # noqa: E731
    function.__name__ = name
    with pytest.raises(TypeError, match="already is a kernel"):
        decomposition(function)


def test_a_mask_rule_cannot_replace_another():
    with pytest.raises(TypeError, match="already has a mask rule"):
        mask_rule(Primitives.reshape)


def test_an_override_may_decline(ops):
    class Selective(type(ops.kernels)):
        def softmax(self, x, axis):
            return x * 0 + 7 if axis == 0 else NotImplemented

    selective, x = Ops(Selective()), ops.ones((2, 4))
    assert selective.softmax(x, axis=0).tolist() == [[7] * 4] * 2
    assert selective.softmax(x, axis=1).tolist() == [[0.25] * 4] * 2
    assert Ops(selective.kernels.provided_only()).softmax(x, axis=0).tolist() == [[0.5] * 4] * 2


def test_an_override_of_a_provided_kernel_can_call_super():
    class Doubling(ArrayApiKernels):
        name, tensor_types = "doubling", (np.ndarray,)

        def softmax(self, x, axis):
            return 2 * super().softmax(x, axis)

        def native_dtype(self, dtype):
            return np.dtype(dtype)

    assert Ops(Doubling(np)).softmax(np.ones(4, np.float32)).tolist() == [0.5] * 4


@pytest.mark.parametrize("override", [{"is_on_host": False}, {"tracks_gradient": True}])
def test_a_host_kernel_is_not_inherited_silently(override):
    methods = {name: lambda self, x, value=value: value for name, value in override.items()}
    attributes = {"name": "remote", "tensor_types": (np.ndarray,), **methods}
    kernels, x = type("Remote", (ArrayApiKernels,), attributes)(np), np.ones(2)
    with pytest.raises(UnsupportedError, match="erf: the remote backend must define"):
        kernels.erf(x)
    with pytest.raises(UnsupportedError, match="scatter: the remote backend must define"):
        kernels.scatter(x, np.zeros(2, int), x, 0, "add", False)


class Box:
    """An opaque tensor. Its operators are primitives, as those of a tracer would be."""

    def __init__(self, array):
        self.array = np.asarray(array)
        self.shape, self.ndim, self.dtype = self.array.shape, self.array.ndim, self.array.dtype

    def __bool__(self):
        return bool(self.array)

    def __int__(self):
        return int(self.array)


def box(x):
    if isinstance(x, tuple):
        return tuple(map(box, x))
    return Box(x) if isinstance(x, (np.ndarray, np.generic)) else x


def unbox(x):
    if isinstance(x, (list, tuple)):
        return type(x)(map(unbox, x))
    return x.array if isinstance(x, Box) else x


def lift(function):
    return lambda *args, **options: box(function(*unbox(args), **options))


for name in "add sub mul truediv floordiv mod pow and or xor rshift lshift".split():  # noqa: SIM905
    function = getattr(operator, f"__{name}__")
    setattr(Box, f"__{name}__", lift(function))
    setattr(Box, f"__r{name}__", lift(lambda a, b, function=function: function(b, a)))
for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "invert"):
    setattr(Box, f"__{name}__", lift(getattr(operator, name)))


class BoxedKernels(Kernels):
    """A transformation of NumPy that implements the primitives, and has no namespace."""

    name, tensor_types, single_device = "boxed", (Box,), True
    to_numpy = staticmethod(unbox)

    def __init__(self):
        dtypes = {name: dtype for name, dtype in NUMPY.native.items() if name != "bfloat16"}
        super().__init__(SimpleNamespace(**dict.fromkeys(STANDARD_HELPERS)), dtypes)

    def from_numpy(self, array, device):
        return Box(array)

    def device_of(self, x):
        return None

    def devices(self):
        return (None,)

    def quiet(self):
        return NUMPY.quiet()


for name in PRIMITIVES:
    setattr(BoxedKernels, name, staticmethod(lift(getattr(NUMPY, name))))


def test_every_op_runs_on_the_primitives_alone(monkeypatch):
    monkeypatch.setattr(registry, "_loaded", dict(registry._loaded))
    monkeypatch.setattr(dispatch, "_ops_by_name", dict(dispatch._ops_by_name))
    backend = Backend(register_backend(BoxedKernels))
    counts = [check_op(backend, op, Settings(8, modes=("eager", "masked"))) for op in OP_NAMES]
    assert sum(count["eager"] for count in counts) > 1000
    assert sum(count["masked"] for count in counts) > 400
