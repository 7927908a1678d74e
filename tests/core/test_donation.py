"""`donate=True` reuses memory. The conformance suite checks that the results stay the same."""

import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops

ADDRESS_GETTERS = {
    "numpy": lambda x: x.ctypes.data,
    "torch": lambda x: x.data_ptr(),
    "jax": lambda x: x.unsafe_buffer_pointer(),
}
UPDATES = {
    "slice_assign": lambda ops, x: ops.slice_assign(x, 1, 3.0, donate=True),
    "scatter": lambda ops, x: ops.scatter(x, [[1]], 1.0, axis=0, donate=True),
    "select_assign": lambda ops, x: ops.select_assign(x, [1], 1.0, axis=0, donate=True),
    "add": lambda ops, x: ops.add(x, 1, donate=True),
    "subtract": lambda ops, x: ops.subtract(x, -1, donate=True),
    "multiply": lambda ops, x: ops.multiply(x, 1.5, donate=True),
    "divide": lambda ops, x: ops.divide(x, 2 / 3, donate=True),
    "pow": lambda ops, x: ops.pow(x, np.log2(3).item(), donate=True),
    "clamp": lambda ops, x: ops.clamp(x, 3, 4, donate=True),
}


@pytest.mark.parametrize("backend", ADDRESS_GETTERS)
@pytest.mark.parametrize("op", UPDATES)
def test_the_result_reuses_the_donated_memory(backend, op):
    ops, get_address = get_ops(backend), ADDRESS_GETTERS[backend]
    x = ops.synchronize(ops.full((64, 64), 2.0))
    original_address = get_address(x)
    result = UPDATES[op](ops, x)
    assert get_address(result) == original_address
    assert float(result[1, 5]) == pytest.approx(3)


@pytest.mark.parametrize("backend", ADDRESS_GETTERS)
def test_a_masked_tensor_donates_its_values_but_not_its_shared_mask(backend):
    ops, get_address = get_ops(backend), ADDRESS_GETTERS[backend]
    valid = ops.asarray([False, False, True])
    x = MaskedTensor(ops.synchronize(ops.zeros(3)), valid=valid)
    original_address = get_address(x.values)
    result = ops.slice_assign(x, 0, 7.0, donate=True)
    assert get_address(result.values) == original_address
    assert (result.tolist(), valid.tolist()) == ([7, None, 0], [False, False, True])


@pytest.mark.parametrize("backend", ADDRESS_GETTERS)
def test_a_copy_on_the_same_device_can_be_donated(backend):
    ops = get_ops(backend)
    x = ops.zeros(4)
    ops.add(ops.asarray(x, device=x.device, copy=True), 1, donate=True)
    ops.add(ops.astype(x, "float32", device=x.device), 1, donate=True)
    assert x.tolist() == [0, 0, 0, 0]


def test_a_constant_donated_inside_jit_is_unchanged_across_calls():
    ops = get_ops("jax")
    constant = ops.zeros(2)
    function = ops.jit(lambda x: x + ops.add(constant, 1, donate=True))
    assert [function(ops.ones(size)).tolist() for size in (1, 2)] == [[2, 2], [2, 2]]
