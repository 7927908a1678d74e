"""Calls that exceed each limit. `test_limits.py` runs them with memory and CPU limits."""

import resource
import string

from tensorops import MaskedTensor, get_ops
from tensorops.errors import ShapeError

HUGE_SIZE = 2**62
OVERSIZED_CALLS = {
    "zeros": lambda ops, x: ops.zeros((2**40, 2**40)),
    "zeros, empty": lambda ops, x: ops.zeros((0, HUGE_SIZE, HUGE_SIZE)),
    "zeros, past int64": lambda ops, x: ops.zeros(2**70),
    "zeros, rank": lambda ops, x: ops.zeros((1,) * 33),
    "zeros, range": lambda ops, x: ops.zeros(range(10**20)),
    "full": lambda ops, x: ops.full(HUGE_SIZE, 1),
    "arange": lambda ops, x: ops.arange(0, HUGE_SIZE),
    "arange, floats": lambda ops, x: ops.arange(0, 1e300, 1e-300),
    "linspace": lambda ops, x: ops.linspace(0, 1, HUGE_SIZE),
    "eye": lambda ops, x: ops.eye(2**25),
    "random_integers": lambda ops, x: ops.random_integers(HUGE_SIZE, 0, 2, seed=0),
    "split_seed": lambda ops, x: ops.split_seed(0, HUGE_SIZE),
    "random_normal": lambda ops, x: ops.random_normal(HUGE_SIZE, seed=0),
    "random_uniform": lambda ops, x: ops.random_uniform((HUGE_SIZE, 0), seed=0),
    "meshgrid": lambda ops, x: ops.meshgrid(*[x] * 25),
    "meshgrid, rank": lambda ops, x: ops.meshgrid(*[x[:1]] * 33),
    "repeat": lambda ops, x: ops.repeat(x, HUGE_SIZE),
    "repeat, empty": lambda ops, x: ops.repeat(x[:0], 2**70),
    "repeat_dim": lambda ops, x: ops.repeat_dim(x, HUGE_SIZE, axis=0),
    "tile": lambda ops, x: ops.tile(x, (HUGE_SIZE, 0)),
    "tile, rank": lambda ops, x: ops.tile(x, (1,) * 33),
    "pad": lambda ops, x: ops.pad(x, HUGE_SIZE),
    "broadcast_to": lambda ops, x: ops.broadcast_to(x, (HUGE_SIZE, 4)),
    "broadcast_arrays": lambda ops, x: ops.broadcast_arrays(
        *[ops.reshape(x, (4,) + (1,) * ndim) for ndim in range(25)]
    ),
    "reshape, empty": lambda ops, x: ops.reshape(x[:0], (0, 2**29, 2**29, 2**29)),
    "reshape, rank": lambda ops, x: ops.reshape(x, (4,) + (1,) * 32),
    "expand_dims": lambda ops, x: ops.expand_dims(x, range(32)),
    "stack": lambda ops, x: ops.stack([ops.reshape(x, (4,) + (1,) * 31)]),
    "slice": lambda ops, x: ops.slice(x, (None,) * 32),
    "split": lambda ops, x: ops.split(x, range(10**12)),
    "unstack": lambda ops, x: ops.unstack(ops.reshape(x[:0], (2**30, 0))),
    "tensordot": lambda ops, x: ops.tensordot(x, x, axes=10**12),
    "tensordot, rank": lambda ops, x: ops.tensordot(*[ops.ones((1,) * 17)] * 2, axes=0),
    "einsum": lambda ops, x: ops.einsum(",".join("i" * 120), *[x] * 120),
    "einsum, result": lambda ops, x: ops.einsum(",".join(string.ascii_lowercase), *[x] * 26),
}
BACKEND_CALLS = {
    "numpy": {"repeat, counts that wrap": lambda ops, x: ops.repeat(x, [HUGE_SIZE] * 4)},
    "torch": {"repeat, counts that wrap": lambda ops, x: ops.repeat(x, [HUGE_SIZE] * 4)},
    "jax": {
        "repeat, counts that wrap": lambda ops, x: ops.repeat(x, [2**30] * 4),
        "arange, past int32": lambda ops, x: ops.arange(2**31 + 1, dtype="float16"),
        "eye, past int32": lambda ops, x: ops.eye(2**31, 1),
    },
    "dask": {"arange, chunks": lambda ops, x: ops.arange(2**47)},
}


def check_backend(name):
    ops = get_ops(name)
    plain = ops.ones(4)
    for x in (plain, MaskedTensor(plain, valid=ops.ones(4, dtype="bool"))):
        for label, call in (OVERSIZED_CALLS | BACKEND_CALLS[name]).items():
            try:
                call(ops, x)
                message = "no error"
            except ShapeError as error:
                message = str(error)
            assert message.startswith(label.partition(",")[0] + ":"), (name, label, message)
            assert "the limit of" in message, (name, label, message)
    size = 2**30 if name == "jax" else 2**40
    empty = ops.zeros((size, 0))
    assert ops.repeat(empty, 1, axis=0).shape == ops.tril(empty).shape == ops.eye(size, 0).shape
    assert ops.matmul(ops.zeros((0, size)), empty).shape == (0, 0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    for backend in BACKEND_CALLS:
        check_backend(backend)
        print(backend)
