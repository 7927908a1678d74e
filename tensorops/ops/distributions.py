"""Kernels that map random words to distributions.

Each `sample_*` kernel takes a key, and an `origin` and a `shape` as `generate_words` does, so a
backend may generate a tensor region by region.
"""

import math
from typing import Any

from tensorops.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from tensorops.kernels import Array, Kernels, decomposition, inline_decomposition, run_kernel
from tensorops.ops.random_words import generate_words, interleave, shift_right, wrap_signed
from tensorops.shapes import Shape


@inline_decomposition
def run_sampler(
    k: Kernels, sampler: str, key: Array, shape: Shape, device: Any, options: tuple[Any, ...]
) -> Array:
    """Return the whole tensor of the kernel `sampler`, on `device` or else on that of `key`."""
    key = key if device is None else k.to_device(key, device)
    if not shape:
        return k.reshape(run_kernel(k, sampler, key, (0,), (1,), *options), ())
    return run_kernel(k, sampler, key, (0,) * len(shape), shape, *options)


@inline_decomposition
def run_sampler_like(
    k: Kernels, sampler: str, key: Array, like: Array, options: tuple[Any, ...]
) -> Array:
    """Like `run_sampler`, with the shape and chunks of `like`, which is on the device of `key`."""
    return run_sampler(k, sampler, key, tuple(like.shape), None, options)


def _join_words(k: Kernels, high: Array, low: Array) -> Array:
    return k.convert(high, INT64) << 32 | k.convert(low, INT64) & 0xFFFFFFFF


def _generate_bits(
    k: Kernels, key: Array, name: str, origin: Shape, shape: Shape, is_wide: bool, part: int = 0
) -> Array:
    """Return int32 words, or if `is_wide` int64 whose high words are those."""
    high = generate_words(k, key, (name, part), origin, shape)
    if not is_wide:
        return high
    return _join_words(k, high, generate_words(k, key, (name, part + 1), origin, shape))


def _to_positive_fraction(k: Kernels, bits: Array) -> Array:
    """Return a float of the width of `bits` in (0, 1]. Small values resolve all bits but one."""
    dtype = FLOAT64 if k.dtype_of(bits) is INT64 else FLOAT32
    return (k.convert(shift_right(k, bits, 1), dtype) + 0.5) * 2.0 ** (1 - dtype.bits)


@decomposition
def sample_uniform(k: Kernels, key: Array, origin: Shape, shape: Shape, dtype: DType) -> Array:
    """Return multiples of `2 ** -dtype.precision` in [0, 1). No step rounds."""
    bits = _generate_bits(k, key, "uniform", origin, shape, dtype is FLOAT64)
    steps = shift_right(k, bits, k.dtype_of(bits).bits - dtype.precision)
    fractions = k.convert(steps, FLOAT32 if dtype.is_half else dtype) * 2.0**-dtype.precision
    return k.cast(fractions, dtype)


@decomposition
def sample_normal(k: Kernels, key: Array, origin: Shape, shape: Shape, dtype: DType) -> Array:
    """Return standard normal samples: the Box-Muller transform of each pair in a row."""
    blocks = *shape[:-1], (shape[-1] + 1) // 2
    bits = _generate_bits(k, key, "normal", origin, (*shape[:-1], 2 * blocks[-1]), dtype is FLOAT64)
    bits, whole = k.reshape(bits, (*blocks, 2)), [slice(0, size, 1) for size in blocks]
    first, second = [k.slice(bits, (*whole, n)) for n in range(2)]
    fraction = _to_positive_fraction(k, first)
    radius, wide = k.sqrt(-k.log(fraction)), k.dtype_of(fraction)
    angle = k.convert(second, wide) * (math.tau * 2.0**-wide.bits)
    pairs = interleave(k, radius * k.cos(angle), radius * k.sin(angle), shape[-1])
    return k.cast(pairs * math.sqrt(2), dtype)  # scaled last, so that the result is contiguous


@decomposition
def sample_gumbel(k: Kernels, key: Array, origin: Shape, shape: Shape, dtype: DType) -> Array:
    """Return finite float32 or float64 Gumbel samples, with the finest resolution at the top."""
    bits = _generate_bits(k, key, "categorical", origin, shape, dtype is FLOAT64)
    fraction = _to_positive_fraction(k, bits)
    below_one = k.minimum(fraction, k.make_scalar(1 - 2.0**-dtype.precision, dtype, fraction))
    return -k.log(-k.log1p(-below_one))


def _multiply_high(k: Kernels, x: Array, factor: int) -> Array:
    """Return the high half of the unsigned product of `x` and `factor`, at most `2 ** bits`."""
    half = k.dtype_of(x).bits // 2
    mask = (1 << half) - 1
    x_high, x_low, high, low = shift_right(k, x, half), x & mask, factor >> half, factor & mask
    first = x_high * low + shift_right(k, x_low * low, half)
    second = x_low * high + (first & mask)
    return x_high * high + shift_right(k, first, half) + shift_right(k, second, half)


def _scale_fraction(k: Kernels, high: Array, low: Array, span: int) -> Array:
    """Return `floor(span * f)`, where `high` and `low` are the two digits of a fraction `f`."""
    dtype = k.dtype_of(high)
    if span <= 2**31 and k.index_dtype is INT64:
        total = 0
        for digit in (low, high):
            product = k.convert(digit, INT64)  # a new tensor, so it is updated in place
            product &= 0xFFFFFFFF
            product *= span
            product += total
            product >>= 32
            total = product
        return total
    a, b = high * wrap_signed(span, dtype.bits), _multiply_high(k, low, span)
    carry = shift_right(k, a & b | (a | b) & ~(a + b), dtype.bits - 1)
    return _multiply_high(k, high, span) + carry


@decomposition
def sample_integers(
    k: Kernels, key: Array, origin: Shape, shape: Shape, low: int, span: int, dtype: DType
) -> Array:
    """Return `span` integers from `low`, by scaling a fraction of 64 bits, or of 128 if needed."""
    is_wide = span > 2**32
    first, second = [_generate_bits(k, key, "integers", origin, shape, is_wide, n) for n in (0, 2)]
    offsets = _scale_fraction(k, first, second, span)
    if dtype.bits == 64 and k.dtype_of(offsets) is INT32:
        offsets = k.convert(offsets, INT64) & 0xFFFFFFFF
    return k.convert(offsets + wrap_signed(low, k.dtype_of(offsets).bits), dtype)


@decomposition
def sample_keep_mask(k: Kernels, key: Array, origin: Shape, shape: Shape, rate: float) -> Array:
    """Return bools that are false with the positive probability `rate`."""
    highest_dropped = INT32.min + math.ceil(rate * 2**32) - 1
    return generate_words(k, key, ("dropout", 0), origin, shape) > highest_dropped


@decomposition
def sample_seeds(k: Kernels, key: Array, origin: Shape, shape: Shape) -> Array:
    """Return a key in each row. They are distinct, since Threefry permutes the counters."""
    return generate_words(k, key, ("split", 0), origin, shape)
