"""Random ops, element by element in Python's integers."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .arrays import Array, Shape, build_array, cast, normalize_axis, replace_item
from .dtypes import FLOATS, get_float_dtype, get_index_dtype, get_kind, get_limits, require

_WORD = 2**32


def _run_threefry(key: Sequence[int], counter: Sequence[int]) -> tuple[int, int]:
    """Threefry-2x32 with 20 rounds."""
    keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    a, b = (counter[0] + keys[0]) % _WORD, (counter[1] + keys[1]) % _WORD
    for number in range(20):
        a = (a + b) % _WORD
        b = sum(divmod(b << (13, 15, 26, 6, 17, 29, 16, 24)[number % 8], _WORD)) ^ a
        if number % 4 == 3:
            n = number // 4 + 1
            a, b = (a + keys[n % 3]) % _WORD, (b + keys[(n + 1) % 3] + n) % _WORD
    return a, b


def _hash_label(label: str) -> list[int]:
    digest = hashlib.sha256(label.encode()).digest()
    return [int.from_bytes(digest[n : n + 4], "little") | 1 for n in (0, 4, 8, 12)]


def _read_key(seed: Any) -> Sequence[int]:
    """The high and the low word of `seed`."""
    if isinstance(seed, Array):
        require(not seed.masked, "MaskError")
        require(get_kind(seed.dtype) == "i", "DTypeError")
        require(seed.shape in ((), (2,)), "ShapeError")
        if seed.shape:
            return [word % _WORD for word in seed.data]
        seed = seed.data[0]
    require(type(seed) is int, "DTypeError")
    return divmod(int(seed) % _WORD**2, _WORD)


def _draw_bits(key: Sequence[int], name: str, position: Shape, parts: Sequence[int] = (0,)) -> int:
    """The words at `position` of the streams `parts`, the first as the most significant."""
    *row, column = position or (0,)
    bits = 0
    for part in parts:
        counter = _hash_label(f"{name} {part}")[:2]
        counter = [counter[0] + column // 2, counter[1] + column // 2 // _WORD]
        for distance, index in enumerate(reversed(row), 1):
            factors = _hash_label(f"axis {distance}")
            for n in (0, 1):
                counter[n] += index * factors[n] + index // _WORD * factors[n + 2]
        bits = bits * _WORD + _run_threefry(key, counter)[column % 2]
    return bits


def _draw_fraction(key: Sequence[int], name: str, position: Shape, dtype: str) -> tuple[int, int]:
    """The numerator and the denominator of a fraction that is precise enough for `dtype`."""
    parts = (0, 1) if dtype == "float64" else (0,)
    return _draw_bits(key, name, position, parts), _WORD ** len(parts)


def _compute_normal(key: Sequence[int], position: Shape, dtype: str) -> float:
    """The normal sample at `position`, by the Box-Muller transform."""
    *row, column = position or (0,)
    bits, limit = _draw_fraction(key, "normal", (*row, column & ~1), dtype)
    turns = _draw_fraction(key, "normal", (*row, column | 1), dtype)[0] / limit
    radius = math.sqrt(-2 * math.log((bits | 1) / limit))
    return radius * (math.sin if column % 2 else math.cos)(math.tau * turns)


def _read_shape(shape: int | Shape) -> Shape:
    sizes = (shape,) if isinstance(shape, int) else shape
    require(all(size >= 0 for size in sizes), "ShapeError")
    return sizes


def split_seed(seed: Any, count: int) -> Array:
    """`count` seeds of two words."""
    key = _read_key(seed)
    return build_array(_read_shape((count, 2)), "int32", lambda p: _draw_bits(key, "split", p))


def random_uniform(shape: int | Shape, *, seed: Any, dtype: str = "float32") -> Array:
    """Fractions, rounded down to the precision of `dtype`."""
    require(get_kind(dtype) == "f", "DTypeError")
    sizes, key, steps = _read_shape(shape), _read_key(seed), 1 << FLOATS[dtype][0]

    def draw(position: Shape) -> float:
        bits, limit = _draw_fraction(key, "uniform", position, dtype)
        return bits * steps // limit / steps

    return build_array(sizes, dtype, draw)


def random_normal(shape: int | Shape, *, seed: Any, dtype: str = "float32") -> Array:
    """Standard normal samples."""
    require(get_kind(dtype) == "f", "DTypeError")
    sizes, key = _read_shape(shape), _read_key(seed)
    return build_array(sizes, dtype, lambda position: _compute_normal(key, position, dtype))


def random_integers(
    shape: int | Shape, low: int, high: int, *, seed: Any, dtype: str | None = None
) -> Array:
    """Fractions of 64 or 128 bits, scaled to [low, high)."""
    dtype = dtype or get_index_dtype()
    require(get_kind(dtype) == "i", "DTypeError")
    require(low < high, "ValueError")
    require(get_limits(dtype)[0] <= low and high - 1 <= get_limits(dtype)[1], "OverflowError")
    sizes, key, span = _read_shape(shape), _read_key(seed), high - low
    parts = (0, 1, 2, 3) if span > _WORD else (0, 2)

    def draw(position: Shape) -> int:
        return low + (span * _draw_bits(key, "integers", position, parts) >> 32 * len(parts))

    return build_array(sizes, dtype, draw)


def _promote_real(x: Array) -> Array:
    require(get_kind(x.dtype) in "if", "DTypeError")
    return cast(x, get_float_dtype(x.dtype))


def random_categorical(logits: Array, *, seed: Any, axis: int = -1) -> Array:
    """The index of the largest valid logit plus Gumbel noise, or of the first NaN."""
    x, key, axis = _promote_real(logits), _read_key(seed), normalize_axis(axis, logits.ndim)
    require(x.masked or x.shape[axis], "ShapeError")

    def draw(position: Shape) -> int | None:
        positions = [(*position[:axis], n, *position[axis:]) for n in range(x.shape[axis])]
        valid = [p for p in positions if x[p] is not None]
        nans = [p for p in valid if math.isnan(x[p])]
        if nans or not valid:
            return nans[0][axis] if nans else None
        largest = max(x[p] for p in valid)

        def compute_score(p: Shape) -> Any:
            bits, limit = _draw_fraction(key, "categorical", p, x.dtype)
            noise = -math.log(-math.log1p(-(bits | 1) / limit))
            return noise if x[p] == largest else noise + (x[p] - largest)

        return max(valid, key=compute_score)[axis]

    result = build_array(replace_item(x.shape, axis), get_index_dtype(), draw)
    return replace(result, masked=x.masked)


def dropout(x: Array, rate: float, *, seed: Any) -> Array:
    """0 where the word, read as signed, is among the lowest `rate` of all; else `x` scaled."""
    x, key = _promote_real(x), _read_key(seed)
    require(0 <= rate <= 1, "ValueError")

    def draw(position: Shape) -> Any:
        if x[position] is None:
            return None
        rank = _draw_bits(key, "dropout", position) ^ 2**31
        return 0.0 if rank < rate * _WORD else x[position] / (1 - rate)

    return replace(build_array(x.shape, x.dtype, draw), masked=x.masked)
