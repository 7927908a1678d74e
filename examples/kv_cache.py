"""A decoder's key-value cache that grows in place, written once for every backend.

python examples/kv_cache.py [--backend jax] [--steps 20]
"""

import argparse
from typing import Any

from tensorops import Ops, get_ops
from tensorops.strided import Buffer


class Cache:
    """The keys and values of past steps. Time comes first, so growing moves none of them."""

    def __init__(self, ops: Ops[Any], heads: int, width: int) -> None:
        self.ops, self.buffer = ops, Buffer(ops, (0, 2, heads, width))

    def append(self, key: Any, value: Any) -> None:
        """Add one step, of shape (heads, width), at the cost of that step alone."""
        steps, *rest = self.buffer.shape
        self.buffer.reshape((steps + 1, *rest))
        self.buffer[steps, 0] = key
        self.buffer[steps, 1] = value

    def attend(self, query: Any) -> Any:
        """Return the attention of one step's query over every step so far."""
        keys, values = self.ops.permute_dims(self.buffer.tensor, (1, 2, 0, 3))
        return self.ops.attention(query[:, None], keys, values)[:, 0]


def decode(q: Any, k: Any, v: Any) -> tuple[Any, Cache]:
    """Return causal attention over (heads, time, width) tensors, one step at a time."""
    ops = get_ops(q, k, v)
    heads, steps, width = q.shape
    cache, outputs = Cache(ops, heads, width), []
    for step in range(steps):
        cache.append(k[:, step], v[:, step])
        outputs.append(cache.attend(q[:, step]))
    return ops.stack(outputs, axis=1), cache


def main() -> None:
    """Decode random inputs, and compare with attention over the whole sequence."""
    parser = argparse.ArgumentParser(description="Decode with a key-value cache.")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    ops = get_ops(options.backend)
    q, k, v = (ops.random_normal((4, options.steps, 16), seed=seed) for seed in range(3))
    output, cache = decode(q, k, v)
    error = ops.max(ops.abs(output - ops.attention(q, k, v, causal=True)))
    print(f"cache of shape {cache.buffer.shape}, with capacity {cache.buffer.capacity}")
    print(f"largest difference from full causal attention: {float(error):.1e}")


if __name__ == "__main__":
    main()
