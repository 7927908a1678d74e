"""NumPy's random words."""

import math

from tensorops.kernels import Array
from tensorops.ops.random_words import Stream, compute_row_counters
from tensorops.shapes import Shape
from tensorops_cpu import get_random_loop
from tensorops_numpy.arrays import NumpyArrays


class NumpyRandom(NumpyArrays):
    """The generator as one fused loop."""

    def generate_words(self, key: Array, stream: Stream, origin: Shape, shape: Shape) -> Array:
        loop = get_random_loop(math.prod(shape))
        if loop is None:
            return NotImplemented
        counters = compute_row_counters(self, key, stream, origin, shape)
        return loop.hash_rows(key, *counters, origin[-1] // 2, shape[-1])
