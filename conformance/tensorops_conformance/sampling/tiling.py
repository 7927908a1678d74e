"""Large tensors that repeat the slices of a small one, so exact results follow from counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..calls import Tensor
from ..oracle.arrays import Shape, iterate_positions

ORDERS = {
    "cyclic": "np.arange({size}) % {period}",
    "runs": "np.arange({size}) * {period} // {size}",
    "outlier": "np.r_[0, 1 + np.arange({size} - 1) % ({period} - 1)]",
}
"""The slices alternate, come in one run each, or alternate after a first that occurs only once."""


@dataclass(frozen=True)
class Axis:
    """An axis of `size` that repeats `period` distinct slices in one of `ORDERS`."""

    period: int
    size: int
    order: str = "cyclic"

    @property
    def source(self) -> str:
        """An expression for `indices`."""
        return ORDERS[self.order].format(size=self.size, period=self.period)

    @cached_property
    def indices(self) -> Any:
        """For each position, the index of its distinct slice."""
        return eval(self.source, {"np": np})

    @cached_property
    def counts(self) -> list[int]:
        """How often each distinct slice occurs."""
        return list(np.bincount(self.indices, minlength=self.period).tolist())


def make_short_axis(size: int) -> Axis:
    """Return an axis on which nothing repeats."""
    return Axis(size, size)


def get_periods(axes: Sequence[Axis]) -> Shape:
    """Return the shape of the distinct elements."""
    return tuple(axis.period for axis in axes)


@dataclass(frozen=True)
class TiledTensor(Tensor):
    """An input that repeats along `axes`. `shape`, `data` and `array` omit the repeats."""

    axes: tuple[Axis, ...] = ()

    def _build_numpy_source(self, fill_index: int) -> str:
        tiled = [(n, axis) for n, axis in enumerate(self.axes) if axis.size != axis.period]
        takes = [f".take({axis.source}, {n})" for n, axis in tiled]
        return super()._build_numpy_source(fill_index) + "".join(takes)


@dataclass(frozen=True)
class TiledResult:
    """An expected result: `Exact`s, None where masked out, and `...` where not checked."""

    dtype: str
    shape: Shape
    data: Sequence[Any]
    indices: Sequence[Any]
    """For each axis of the full result, the index into `shape` of each position."""

    def expand(self, function: Callable[[Any], Any], dtype: Any) -> Any:
        """Return `function` of each element, as a NumPy array of the full shape."""
        array = np.array([function(element) for element in self.data], dtype).reshape(self.shape)
        for number, index in sorted(enumerate(self.indices), key=lambda pair: len(pair[1])):
            array = array.take(index, number)
        return array


def build_result(dtype: str, axes: Sequence[Axis], element: Callable[[Shape], Any]) -> TiledResult:
    """Return the result that repeats along `axes` and holds `element(position)`."""
    shape = get_periods(axes)
    data = [element(position) for position in iterate_positions(shape)]
    return TiledResult(dtype, shape, data, [axis.indices for axis in axes])
