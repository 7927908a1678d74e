"""Seeded inputs that cover the shapes, axes, dtypes, masks and layouts that users have."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

RANDOM = np.random.default_rng(0)


class Scenario(NamedTuple):
    """Values, a mask that may be compact, and an axis to work along."""

    name: str
    values: np.ndarray
    valid: np.ndarray
    axis: int

    def to_backend(self, ops: Any) -> tuple[Any, Any, Any]:
        """Return the values, the mask, and the mask at full shape, which the peers require."""
        full = np.empty_like(self.values, bool)
        full[...] = self.valid
        return ops.asarray(self.values), ops.asarray(self.valid), ops.asarray(full)


def random_normal(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    """Return standard normal numbers."""
    return RANDOM.standard_normal(shape).astype(dtype)


def random_mask(kind: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask with 30% masked out at "random", or rows "padded" along axis 1."""
    if kind == "random":
        return RANDOM.random(shape) < 0.7
    lengths = RANDOM.integers(2, shape[1] + 1, (shape[0], 1))
    lengths[:2] = shape[1]  # some peers fail on a slice with nothing valid
    return (np.arange(shape[1]) < lengths).reshape(shape[:2] + (1,) * (len(shape) - 2))


def _make_scenario(
    kind: str, shape: tuple[int, ...], axis: int, dtype: str = "float32"
) -> Scenario:
    name = f"{'x'.join(map(str, shape))} {dtype} {kind} axis {axis}"
    return Scenario(name, random_normal(shape, dtype), random_mask(kind, shape), axis)


def generate_medium_scenarios() -> Iterator[Scenario]:
    """Yield scenarios on both sides of the size threshold of the fused loops."""
    yield _make_scenario("random", (100, 100), 1)
    yield _make_scenario("random", (250, 300), 0)
    yield _make_scenario("padded", (16, 50, 64), 1)


def generate_large_scenarios(*, allow_float64: bool = True) -> Iterator[Scenario]:
    """Yield scenarios of 250,000 to 4 million elements; one is float64 if `allow_float64`."""
    square, batch = (2048, 2048), (48, 300, 288)
    for kind, shape, axis, dtype in [
        ("random", square, 1, "float32"),
        ("random", square, 0, "float32"),
        ("padded", square, 1, "float32"),
        ("random", (1500, 2700), 1, "float64" if allow_float64 else "float32"),
        ("random", batch, 1, "float32"),
        ("padded", batch, 1, "float32"),
        ("random", (700, 380), 1, "float32"),
        ("random", (250_000, 16), 1, "float32"),
        ("random", (600_000, 7), 0, "float32"),
        ("padded", (9000, 77, 6), 1, "float32"),
    ]:
        yield _make_scenario(kind, shape, axis, dtype)
    yield Scenario(
        "2048x2048 transposed random axis 1",
        random_normal(square).T,
        random_mask("random", square).T,
        1,
    )
