"""Random 32-bit words, as a function of a key and of each element's coordinates.

A word is an int32 whose arithmetic wraps: PyTorch cannot compute with uint32, and JAX may have no
int64. A key is a vector of two words. Every constant here determines the numbers of a seed.
"""

import hashlib
import struct

from tensorops import shapes
from tensorops.dtypes import INT32, INT64
from tensorops.kernels import Array, Kernels, decomposition
from tensorops.shapes import Shape

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = 0x1BD11BDA


def _derive_constants(label: str) -> tuple[int, ...]:
    """Return four odd words that have no structure."""
    digest = hashlib.sha256(label.encode()).digest()
    return tuple([word | 1 for word in struct.unpack_from("<4i", digest)])


_AXIS_MULTIPLIERS = tuple([_derive_constants(f"axis {n}") for n in range(shapes.MAX_RANK)])
"""By distance from the last axis: two multipliers for an index's low word, two for its high."""

_STREAM_OFFSETS = {
    (name, part): _derive_constants(f"{name} {part}")[:2]
    for name in ("uniform", "normal", "integers", "categorical", "dropout", "split")
    for part in range(4)
}

Stream = tuple[str, int]
"""The name of an op's words, and which of an element's words. Streams are independent."""


def wrap_signed(value: int, bit_count: int) -> int:
    """Return the signed integer that has the low `bit_count` bits of `value`."""
    half = 1 << (bit_count - 1)
    return (value + half) % (2 * half) - half


def shift_right(k: Kernels, x: Array, distance: int) -> Array:
    """Return the signed `x` shifted right by a positive `distance`, with zeros shifted in."""
    return (x >> distance) & ((1 << (k.dtype_of(x).bits - distance)) - 1)


def interleave(k: Kernels, even: Array, odd: Array, length: int) -> Array:
    """Return the first `length` elements that alternate between two tensors on the last axis."""
    shape = tuple(even.shape)
    pairs = k.concat([k.reshape(x, (*shape, 1)) for x in (even, odd)], axis=len(shape))
    return k.narrow(k.reshape(pairs, (*shape[:-1], 2 * shape[-1])), len(shape) - 1, 0, length)


def threefry(k: Kernels, key: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Return Random123's Threefry-2x32 with 20 rounds, for counter words that broadcast."""
    first, second = k.narrow(key, 0, 0, 1), k.narrow(key, 0, 1, 2)
    schedule = first, second, first ^ second ^ KEY_PARITY
    x0, x1 = x0 + first, x1 + second
    for step in range(1, 6):
        for distance in ROTATIONS[:4] if step % 2 else ROTATIONS[4:]:
            x0 = x0 + x1
            x1 = (x1 << distance | shift_right(k, x1, 32 - distance)) ^ x0
        x0, x1 = x0 + schedule[step % 3], x1 + (schedule[(step + 1) % 3] + step)
    return x0, x1


def _make_index_words(k: Kernels, key: Array, start: int, size: int) -> list[Array]:
    """Return the low words of `size` indices from `start`, and the high words unless all are 0."""
    index = k.arange(size, k.device_of(key)) + start
    # A comparison would constrain a dynamic size.
    is_short = not k.is_compiling() and type(size) is int and start + size <= 2**32
    parts = [index] if is_short or k.index_dtype is not INT64 else [index, index >> 32]
    return [k.convert(part, INT32) for part in parts]


def compute_row_counters(
    k: Kernels, key: Array, stream: Stream, origin: Shape, shape: Shape
) -> list[Array]:
    """Return the two counter words of each row's first block, of shape (*shape[:-1], 1).

    They are linear in the coordinates, with constant multipliers in place of strides, so no size
    affects them. The counters of a matrix are distinct. With `r` axes and `n` elements, the
    probability of any repeat is about `n * 2**(r - 64)`.
    """
    ndim, device = len(shape), k.device_of(key)
    counters = [k.full((1,) * ndim, offset, INT32, device) for offset in _STREAM_OFFSETS[stream]]
    for axis in range(ndim - 1):
        multipliers = _AXIS_MULTIPLIERS[ndim - 1 - axis]
        for part, words in enumerate(_make_index_words(k, key, origin[axis], shape[axis])):
            index = k.reshape(words, shapes.make_axis_shape(axis, ndim, shape[axis]))
            counters = [counters[n] + index * multipliers[2 * part + n] for n in range(2)]
    return counters


@decomposition
def generate_words(k: Kernels, key: Array, stream: Stream, origin: Shape, shape: Shape) -> Array:
    """Return the words in a region of `shape`, which has an axis, at the coordinates `origin`.

    Elements `2 * i` and `2 * i + 1` of a row are the outputs of its block `i`, so `origin[-1]`
    must be even.
    """
    x0, x1 = compute_row_counters(k, key, stream, origin, shape)
    blocks = _make_index_words(k, key, origin[-1] // 2, (shape[-1] + 1) // 2)
    even, odd = threefry(k, key, x0 + blocks[0], x1 + blocks[1] if len(blocks) > 1 else x1)
    return interleave(k, even, odd, shape[-1])
