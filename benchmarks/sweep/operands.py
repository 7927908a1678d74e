"""The seeded operands of a case. A workload's functions request them by parameter name."""

import math
import random
from functools import cached_property

import numpy as np

SIZES = ("small", "medium", "large", "narrow")
MASKS = ("random", "padded")
_DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "unit": lambda rng, shape: rng.uniform(0.1, 0.9, shape).astype(np.float32),
    "above_one": lambda rng, shape: rng.uniform(1.1, 2, shape).astype(np.float32),
    "near_one": lambda rng, shape: rng.uniform(0.99, 1.01, shape).astype(np.float32),
    "bool": lambda rng, shape: rng.random(shape) < 0.5,
    "integer": lambda rng, shape: rng.integers(0, 16, shape, np.int32),
}


def draw_shape(seed: int, size: str, rank: int) -> tuple[int, ...]:
    """Return (batch, time) or (batch, time, features). Only "small" does not depend on `seed`."""
    if size == "small":
        return (8, 8) if rank == 2 else (2, 8, 4)
    rng = random.Random(f"{seed} {size} {rank}")
    element_count, *ranges = {
        ("medium", 2): (10_000, (50, 200)),
        ("medium", 3): (10_000, (20, 60), (16, 48)),
        ("large", 2): (1_000_000, (500, 2000)),
        ("large", 3): (1_000_000, (64, 256), (48, 128)),
        ("narrow", 3): (250_000, (40, 100), (3, 8)),
    }[size, rank]
    trailing = [rng.randint(*bounds) for bounds in ranges]
    return (round(element_count / math.prod(trailing)), *trailing)


class Operands:
    """NumPy arrays and static arguments. `x` and `y` are masked by `valid` and `y_valid`."""

    def __init__(
        self,
        seed: int,
        shape: tuple[int, ...],
        mask: str,
        axis: int,
        distribution: str,
        channels_first: bool,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self.axis = axis
        arrays = [_DISTRIBUTIONS[distribution](self._rng, shape) for _ in range(2)]
        arrays += [self._draw_mask(mask, shape) for _ in range(2)]
        if channels_first:
            arrays = [np.ascontiguousarray(array.mT) for array in arrays]
        self.x, self.y, self.valid, self.y_valid = arrays
        self.shape = self.x.shape
        self.length = self.shape[axis]
        self.k = min(5, self.length - 1)

    def _draw_mask(self, mask: str, shape: tuple[int, ...]) -> np.ndarray:
        """Mask out 30% at random, or pad axis 1 with a mask of size 1 on the feature axis."""
        if mask == "random":
            return self._rng.random(shape) < 0.7
        lengths = self._rng.integers(2, shape[1] + 1, (shape[0], 1))
        lengths[0] = shape[1]
        return (np.arange(shape[1]) < lengths).reshape(shape[:2] + (1,) * (len(shape) - 2))

    def draw_normal(self, *shape: int) -> np.ndarray:
        """Return standard normal float32 values."""
        return self._rng.standard_normal(shape, np.float32)

    @cached_property
    def full_valid(self) -> np.ndarray:
        """`valid`, broadcast to the shape of `x`."""
        return np.broadcast_to(self.valid, self.shape).copy()

    @cached_property
    def with_nan(self) -> np.ndarray:
        """`x` with NaN at the masked-out elements."""
        return np.where(self.valid, self.x, np.nan)

    @cached_property
    def plain(self) -> np.ndarray:
        """A plain tensor of the shape of `x`."""
        return self.draw_normal(*self.shape)

    @cached_property
    def condition(self) -> np.ndarray:
        """A plain bool tensor of the shape of `x`."""
        return self._rng.random(self.shape) < 0.5

    @cached_property
    def index(self) -> np.ndarray:
        """One index into `axis` per element of `x`."""
        return self._rng.integers(0, self.length, self.shape)

    @cached_property
    def slice_index(self) -> np.ndarray:
        """One index into `axis` per slice of `x`."""
        return self._rng.integers(0, self.length, self.length)

    @cached_property
    def labels(self) -> np.ndarray:
        """One index into the last axis per row, of a valid element if the row has one."""
        return (self._rng.random(self.shape) + self.valid).argmax(-1)

    @cached_property
    def table(self) -> np.ndarray:
        """A sorted vector of 8 values of the dtype of `x`."""
        return np.sort(self._rng.choice(self.y.ravel(), 8))

    @cached_property
    def scale(self) -> np.ndarray:
        """One factor per index of `axis`."""
        return self.draw_normal(self.length)

    @cached_property
    def weight(self) -> np.ndarray:
        """A square matrix for the last axis."""
        return self.draw_normal(self.shape[-1], self.shape[-1]) / self.shape[-1]

    @cached_property
    def kernel(self) -> np.ndarray:
        """Convolution weights of width 3 for the channels on axis 1."""
        return self.draw_normal(self.shape[1], self.shape[1], 3) / self.shape[1]
