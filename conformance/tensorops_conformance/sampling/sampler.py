"""Values, shapes and masks on which naive arithmetic loses accuracy."""

import itertools
import math
import random
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..oracle.dtypes import (
    FLOATS,
    convert,
    get_epsilon,
    get_kind,
    get_limits,
    get_real_dtype,
    get_smallest_normal,
)
from .tiling import ORDERS, Axis, TiledTensor, get_periods, make_short_axis

PERIOD = 6
"""How many distinct slices the main axis has."""

ORDINARY_PALETTE = (0.1, 0.3, 0.7, 1.1, 0.9)
_LONG = 10_000
_SPREAD = (0, 1, 3, 4, 7)


@cache
def get_palettes(dtype: str) -> dict[str, tuple[Any, ...]]:
    """Return named sets of finite, nonzero values of `dtype`. A tensor takes all from one set."""
    low, high = get_limits(dtype)
    palettes: dict[str, Sequence[Any]]
    if get_kind(dtype) == "c":
        return {
            name: tuple(map(complex, values, values[::-1]))
            for name, values in get_palettes(get_real_dtype(dtype)).items()
            if "limit" not in name
        }
    if get_kind(dtype) == "i":
        offsets = [offset for offset in (2**24, 1_700_000_077, 2**53) if offset < high]
        palettes = {
            **{f"offset {offset}": [offset + step for step in _SPREAD] for offset in offsets},
            "upper limit": [high - step for step in _SPREAD],
            "lower limit": [low + step or 2 for step in _SPREAD],
            "both limits": [high, low or 1, high - 2, low + 1],
            "equal": [min(high, 1_700_000_077)],
        }
    else:
        offset = {"float16": 1234.567, "float64": 1.7e15}.get(dtype, 101325.25)
        ulp = math.ldexp(get_epsilon(dtype), math.frexp(offset)[1] - 1)
        tiny = get_smallest_normal(dtype)
        palettes = {
            "ordinary": ORDINARY_PALETTE,
            "mixed signs": (0.1, -0.3, 2.7, -1.1, 5.9),
            "offset by ulps": [offset + ulp * step for step in _SPREAD],
            "offset": [-offset - 16 * ulp * step for step in _SPREAD],
            "equal": [1234.567],
            "equal and large": [min(high / 3, 1_700_000_077)],
            "equal and huge": [high / 3402],
            "square overflows": [math.sqrt(high) * factor for factor in (30, 40, -17, 55)],
            "square underflows": [tiny**0.66 * factor for factor in (3, 4, -1.7, 5.5)],
            "sum overflows": [high / 3000 * factor for factor in ORDINARY_PALETTE],
            "upper limit": [high * factor for factor in (0.9, 0.6, 0.75, 0.97)],
            "both limits": [high * factor for factor in (0.9, -0.9, 0.6, -0.7)],
            "tiny": [tiny * 2 ** (FLOATS[dtype][0] // 2) * factor for factor in (3, 4, 1.7, 9)],
            "wide range": (17.0, 1e-3, 3e-3, 2e4, 2e-3),
        }
    return {name: tuple(convert(v, dtype) for v in values) for name, values in palettes.items()}


class Sampler(random.Random):
    """The random generator of one case's arguments."""

    def __init__(self, op: str, number: int, dtypes: Sequence[str], size: int, mask: str) -> None:
        super().__init__(f"{op} {number}")
        self._palette_numbers = itertools.count(number + random.Random(op).randrange(100), 5)
        self.dtypes = dtypes
        self.size = size
        """The approximate element count of the main operand."""
        self.mask = mask
        """The main operand's mask: "none", "full" or "compact"."""

    def draw_dtype(self, kinds: str = "if") -> str:
        """Return a dtype of one of `kinds`; most often float32 or int32."""
        weights = {"float32": 8, "float64": 2, "float16": 2, "int32": 3, "int64": 2}
        weights |= {"bfloat16": 1, "complex64": 1, "uint8": 1}
        if self.size > _LONG:  # Large cases are few, and float32 accumulates the most error.
            weights["float32"] *= 3
        usable = [name for name in weights if name in self.dtypes and get_kind(name) in kinds]
        return self.choices(usable, [weights[name] for name in usable])[0]

    def draw_palette(self, dtype: str) -> tuple[Any, ...]:
        """Return a palette of `dtype`. Consecutive cases cycle through the palettes."""
        palettes = get_palettes(dtype)
        names = list(palettes)
        if self.size > _LONG and get_kind(dtype) == "f" and self.random() < 0.7:
            names = ["ordinary", "offset", "equal"]  # whose rounding errors do not cancel
        return palettes[names[next(self._palette_numbers) % len(names)]]

    def draw_long_axis(self, other_size: int = 1) -> Axis:
        """Return an axis that gives `size` elements with other axes of `other_size` in all."""
        order = self.choice(["cyclic", *ORDERS])
        return Axis(PERIOD, max(PERIOD, self.size // other_size), order)

    def draw_axes(self) -> tuple[tuple[Axis, ...], int]:
        """Return the axes of the main operand, and the index of the long one."""
        before, after = self.choice([((), ()), ((), (2,)), ((2,), ()), ((2,), (2,)), ((), (20,))])
        axes = [Axis(2, size) for size in (*before, *after)]
        axes.insert(len(before), self.draw_long_axis(math.prod((*before, *after))))
        return tuple(axes), len(before)

    def draw_axis(self, axes: Sequence[Axis], long_axis: int) -> int:
        """Return the axis to operate along; most often the long one."""
        weight = 6 if self.size > _LONG else 2
        return self.choice([long_axis] * weight + [self.randrange(len(axes))])

    def draw_tensor(
        self, axes: Sequence[Axis], dtype: str, palette: Sequence[Any] = (), *, masked: bool = True
    ) -> TiledTensor:
        """Return a tensor of values from `palette`, by default from any hard one."""
        shape = get_periods(axes)
        values = self.choices(palette or self.draw_palette(dtype), k=math.prod(shape))
        valid = self._draw_mask(axes) if masked and self.mask != "none" else None
        data = [convert(value, dtype) for value in values]
        return TiledTensor(shape, dtype, data, valid, axes=tuple(axes))

    def _draw_mask(self, axes: Sequence[Axis]) -> TiledTensor:
        if self.mask == "compact":
            kept = self.randrange(len(axes))
            axes = [axis if n == kept else make_short_axis(1) for n, axis in enumerate(axes)]
        shape = get_periods(axes)
        flags = [index % 4 != 1 for index in range(math.prod(shape))]
        self.shuffle(flags)
        return TiledTensor(shape, "bool", flags, axes=tuple(axes))
