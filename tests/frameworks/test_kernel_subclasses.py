"""A method of a subclass overrides the kernel of the backend that it extends."""

import pytest

from tensorops import Ops, get_ops
from tensorops.kernels.standard import STANDARD_KERNELS


def test_a_subclass_overrides_every_standard_kernel(ops):
    names = [*STANDARD_KERNELS, "is_compiling"]
    methods = {name: lambda self, name=name: name for name in names}
    kernels = type("Subclass", (type(ops.kernels),), methods)()
    assert [getattr(kernels, name)() for name in names] == names


@pytest.mark.parametrize("backend", ["torch", "dask"])
def test_an_op_calls_the_override_which_can_call_super(backend):
    class Subclass(type(get_ops(backend).kernels)):
        def maximum(self, a, b):
            return super().add(super().maximum(a, b), b)

    ops = Ops(Subclass())
    result = ops.maximum(ops.asarray([1.0, 5.0]), ops.asarray([3.0, 2.0]))
    assert ops.to_numpy(result).tolist() == [6, 7]
