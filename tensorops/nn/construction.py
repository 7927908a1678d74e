"""Checks of the layers' arguments, and their initial tensors."""

from numbers import Real
from typing import Any

from tensorops import shapes
from tensorops.dispatch import get_ops
from tensorops.errors import DTypeError, ShapeError
from tensorops.nn.structure import is_tensor


def as_input(layer: str, x: Any, weight: Any) -> Any:
    """Return `x` as an op would read it: a plain or masked tensor of the backend of `weight`."""
    return get_ops(x if weight is None else weight)._as_tensor(layer, x)


def as_count(layer: str, parameter: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`."""
    count = shapes.as_int(layer, parameter, value)
    if count < minimum:
        raise ShapeError(f"{layer}: {parameter} must be at least {minimum}, got {count}")
    return count


def as_bounded(layer: str, parameter: str, value: Any, maximum: float) -> float:
    """Return `value` as a float from 0 to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, (int, float, Real)):
        raise DTypeError(f"{layer}: {parameter} must be a real number, got {type(value).__name__}")
    if not 0 <= float(value) <= maximum:
        raise ValueError(f"{layer}: {parameter} must be in [0, {maximum}], got {value}")
    return float(value)


def check_divisible(layer: str, **arguments: int) -> None:
    """Raise unless the first of two arguments is a multiple of the second."""
    (name, value), (divisor_name, divisor) = arguments.items()
    if value % divisor:
        raise ShapeError(f"{layer}: {name}={value} must be divisible by {divisor_name}={divisor}")


def create_full(shape: int | shapes.Shape, value: float, is_enabled: bool = True) -> Any:
    """Return a constant float32 array, or None unless `is_enabled`."""
    return get_ops("numpy").full(shape, value, dtype="float32") if is_enabled else None


class Initializer:
    """Draws independent float32 arrays from one seed."""

    def __init__(self, seed: Any) -> None:
        self._ops = get_ops("numpy")
        self._seed = self._ops.asarray(seed) if is_tensor(seed) else seed
        self._seed_count = 0

    def take_seed(self) -> Any:
        """Return a seed that no other call returns."""
        self._seed_count += 1
        return self._ops.split_seed(self._seed, self._seed_count)[-1]

    def draw_uniform(self, shape: int | shapes.Shape, bound: float) -> Any:
        """Return samples of the uniform distribution from `-bound` to `bound`."""
        return (self._ops.random_uniform(shape, seed=self.take_seed()) * 2 - 1) * bound

    def draw_normal(self, shape: shapes.Shape, std: float) -> Any:
        """Return samples of the normal distribution with mean 0."""
        return self._ops.random_normal(shape, seed=self.take_seed()) * std
