"""Random arguments generated from a byte stream. Smaller bytes give simpler arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf, nan
from typing import Any, TypeVar

from ..calls import Tensor
from ..oracle.arrays import Shape, replace_item
from ..oracle.dtypes import convert, get_kind, get_limits

T = TypeVar("T")

ORDINARY, NAN, INFINITE, EXTREME = range(4)
"""Special-value levels, each adding to the last: small values, NaN, infinities, dtype limits."""

_SMALL = (1, 2, 0, -1, 3, -2, 0.5, -0.5, 2.5, -1.5, 0.25, 0.75, 4, -3.25)
_COMPLEX = (1 + 2j, -0.5 + 0.25j, 2 - 1j, -1.5 - 0.5j, 0.25 + 0.75j, 1 - 0.5j)
_SCALARS = {"b": (True, False), "i": (2, 0, -1, 3), "f": (0.5, 2.0, -1.5, 0.0), "c": (1 + 2j,)}
_LARGE_INTEGERS = (127, 128, -129, 256, 2**31, 2**24 + 1, 2**63, -(2**70))
_SPECIAL_SCALARS = {"i": _LARGE_INTEGERS, "f": (nan, inf, -inf, 0.1, 1e10, 1e300)}
_PERIOD = 37
"""The period of a large tensor's values: a prime, so that its rows differ."""


@cache
def get_special_values(dtype: str, special_value_level: int) -> tuple[Any, ...]:
    """Return the values that tensors of `dtype` are drawn from."""
    low, high = get_limits(dtype)
    if dtype == "bool":
        return False, True
    if get_kind(dtype) == "c":
        return _COMPLEX
    if get_kind(dtype) == "i":
        small = [value for value in (1, 2, 0, -1, 3, -2, 5, 7, -6) if value >= low]
        return (*small, *((high, low, high - 1, high // 2 + 1, 64) if special_value_level else ()))
    special = ((nan, -0.0), (inf, -inf, -inf), (high, low, 1e-3, -1e-4, 0.1, 20.0, -100.0, 300.5))
    return tuple(convert(value, dtype) for value in sum(special[:special_value_level], _SMALL))


@dataclass(frozen=True)
class Style:
    """Constraints on generated calls."""

    dtypes: tuple[str, ...]
    masked: bool = False
    smooth: bool = False
    """Whether floats are all distinct and finite, as finite differences need."""
    typical: bool = False
    """Whether the call is valid, mostly float32, with axis sizes above 1 and a mixed mask."""
    size: int = 0
    """If not 0, the main operand has at least this many elements."""


class Draw:
    """The random generator of one call's arguments."""

    def __init__(self, byte: Callable[[], int], style: Style) -> None:
        self._byte, self.style = byte, style
        self._may_inject_error = not (style.smooth or style.size or style.typical)
        self.small_integers_only = False
        """Set if integers are cast to floats, where extreme values would cancel or overflow."""
        self._has_mask = False
        self._floats_drawn = 0

    def draw_int(self, count: int) -> int:
        """Return an int in `range(count)`."""
        return self._byte() * count // 256

    def choice(self, *options: T) -> T:
        """Return one of `options`."""
        return options[self.draw_int(len(options))]

    def draw_one_in(self, count: int) -> bool:
        """Return True with probability `1 / count`."""
        return self.draw_int(count) == count - 1

    def draw_error(self) -> bool:
        """Return whether to pass an invalid argument; True at most once per call."""
        injects_error = self._may_inject_error and self.draw_one_in(24)
        self._may_inject_error &= not injects_error
        return injects_error

    def draw_options(self, **choices: Sequence[Any]) -> dict[str, Any]:
        """Return keyword arguments, each omitted or drawn from its `choices`."""
        return {key: self.choice(*values) for key, values in choices.items() if self.draw_one_in(2)}

    def draw_permutation(self, items: Sequence[T]) -> tuple[T, ...]:
        """Return a random permutation of `items`."""
        rest = list(items)
        return tuple(rest.pop(self.draw_int(len(rest))) for _ in items)

    def draw_dtype(self, kinds: str = "bifc") -> str:
        """Return a dtype of one of `kinds`, unless an error is injected."""
        usable = [name for name in self.style.dtypes if get_kind(name) in kinds]
        if self.draw_error() or not usable:
            return self.choice(*self.style.dtypes)
        return usable[0] if self.style.typical else self.choice(*usable[:1] * 3, *usable)

    def draw_size(self) -> int:
        """Return the length of a short axis."""
        if self.style.typical:
            return self.choice(2, 3, 4)
        return self.choice(1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 1 if self.style.size else 0)

    def draw_shape(self, min_rank: int = 0, max_rank: int = 3) -> Shape:
        """Return the shape of the main operand."""
        min_rank = max(min_rank, self.style.typical)
        ranks = [rank for rank in (0, 1, 1, 1, 2, 2, 2, 2, 3, 3) if min_rank <= rank <= max_rank]
        shape = tuple(self.draw_size() for _ in range(self.choice(*ranks)))
        if self.style.size:
            shape = shape or (1,)
            axis = self.draw_int(len(shape))
            size = self.style.size // math.prod(replace_item(shape, axis)) + 3
            return replace_item(shape, axis, size)
        return shape

    def draw_broadcastable_shape(self, shape: Shape, *, keep_rank: bool = False) -> Shape:
        """Return a shape that broadcasts to `shape`."""
        if not self.draw_one_in(3):
            return shape
        shape = tuple(self.choice(size, 1) for size in shape)
        return shape if keep_rank else shape[self.draw_int(len(shape) + 1) :]

    def perturb_shape(self, shape: Shape) -> Shape:
        """Return `shape`, with a longer last axis if an error is injected."""
        return (*shape[:-1], shape[-1] + 2) if shape and self.draw_error() else shape

    def draw_axis(self, ndim: int) -> int:
        """Return an axis, which may be negative."""
        if ndim == 0:
            self._may_inject_error = False
        if self.draw_error():
            return self.choice(ndim, -ndim - 1)
        return self.draw_int(ndim) - self.choice(0, ndim)

    def draw_axes(self, ndim: int) -> int | Shape | None:
        """Return None, an axis, or a tuple of axes."""
        form = self.choice("all", "one", "one", "many") if ndim else self.choice("all", "many")
        if form == "many":
            axes = self.draw_permutation(range(ndim))
            axes = axes[: max(self.draw_int(ndim + 1), self.style.typical)]
            return (*axes, axes[0] - ndim) if axes and self.draw_error() else axes
        return self.draw_axis(ndim) if form == "one" else None

    def draw_scalar(self, kinds: str = "bifc", special_value_level: int = EXTREME) -> Any:
        """Return a Python number."""
        special = special_value_level == EXTREME and not self.style.smooth and self.draw_one_in(3)
        values: dict[str, Any] = {**_SCALARS, **(_SPECIAL_SCALARS if special else {})}
        return self.choice(*values[self.choice(*kinds)])

    def draw_tensor(
        self,
        shape: Shape,
        dtype: str,
        special_value_level: int = INFINITE,
        *,
        values: Sequence[Any] = (),
        maskable: bool = True,
    ) -> Tensor:
        """Return a tensor drawn from `values`, by default those of `special_value_level`."""
        is_ordinary = self.style.smooth or self.style.size or not self.draw_one_in(2)
        is_ordinary = is_ordinary or (self.small_integers_only and get_kind(dtype) == "i")
        level = ORDINARY if is_ordinary else special_value_level
        values = values or get_special_values(dtype, level)
        if self.style.masked and maskable and not (self._has_mask and self.draw_one_in(2)):
            self._has_mask = True
            return replace(self._draw_values(shape, dtype, values), valid=self._draw_mask(shape))
        if not self.style.smooth and self.draw_one_in(8):
            stored = self._draw_values(self.draw_broadcastable_shape(shape), dtype, values)
            return replace(stored, broadcast_shape=shape)
        return self._draw_values(shape, dtype, values)

    def _draw_mask(self, shape: Shape) -> Tensor:
        flags = self.choice((True, False), (True, True, False), (True, False, False))
        compact = tuple(self.choice(size, size, 1) for size in shape)
        needs_full_mask = self.style.typical, self.style.size
        if all(needs_full_mask) or (any(needs_full_mask) and math.prod(compact) == 1):
            compact = shape
        mask = self._draw_values(compact, "bool", flags, _PERIOD - 6)
        if self.style.typical and len(mask.data) > 1 and len(set(mask.data)) == 1:
            return replace(mask, data=[not mask.data[0], *mask.data[1:]])
        return mask

    def _draw_values(
        self, shape: Shape, dtype: str, values: Sequence[Any], period: int = _PERIOD
    ) -> Tensor:
        count = min(math.prod(shape), period if self.style.size else inf)
        data = [self.choice(*values) for _ in range(int(count))]
        if self.style.smooth and get_kind(dtype) == "f":
            # Narrow ranges keep all values inside the domain of `log`, `acos` and the like.
            shift, scale = self.choice((0, 1), (0.5, 0.1), (3, 0.4))
            data = [convert(shift + scale * (v + self._compute_jitter()), dtype) for v in data]
        return Tensor(shape, dtype, data)

    def _compute_jitter(self) -> float:
        self._floats_drawn += 1
        return 0.02 + self._floats_drawn * 0.618034 % 1 / 5

    def draw_main_operand(
        self, min_rank: int = 0, kinds: str = "bifc", special_value_level: int = INFINITE
    ) -> Any:
        """Return a main operand and its shape."""
        shape = self.draw_shape(min_rank)
        return self.draw_tensor(shape, self.draw_dtype(kinds), special_value_level), shape

    def draw_other_dtype(self, dtype: str, kinds: str = "bifc") -> str:
        """Return `dtype`, or with probability 1/3 a newly drawn one of `kinds`."""
        return self.draw_dtype(kinds) if self.draw_one_in(3) else dtype

    def draw_operand(
        self, shape: Shape, dtype: str, kinds: str, special_value_level: int = EXTREME
    ) -> Any:
        """Return a scalar or a tensor to combine with one of `shape` and `dtype`."""
        if self.draw_one_in(4) and not self.style.typical:
            return self.draw_scalar(kinds, special_value_level)
        shape = self.perturb_shape(self.draw_broadcastable_shape(shape))
        return self.draw_tensor(shape, self.draw_other_dtype(dtype, kinds), special_value_level)

    def draw_index(self, shape: Shape, size: int, *, clipped: bool = False) -> Any:
        """Return indices into an axis of `size`, as a tensor or as lists."""
        values = [0, -1, size // 2, min(1, size - 1), size - 1, -size]
        if clipped or self.draw_error():
            values += [size, -size - 1, 100]
        dtype = self.draw_dtype("i") if self.draw_one_in(2) and not self.style.smooth else "int32"
        low, high = get_limits(dtype)
        values = [convert(value, dtype) for value in values if low <= value <= high]
        index = self.draw_tensor(shape, dtype, values=values + [high] * clipped)
        as_lists = index.valid is None and len(shape) == 1 and self.draw_one_in(4)
        return list(index.to_array().data) if as_lists and not self.style.size else index
