"""Random ops and their seeds."""

import math
import operator
from numbers import Real
from typing import Any

from tensorops import shapes
from tensorops.dtypes import FLOAT, INT, INT32, INT64, REAL_AS_FLOAT
from tensorops.errors import DTypeError, MaskError, ShapeError
from tensorops.kernels import (
    Array,
    Kernels,
    MaskedKernels,
    MaskedTensorBase,
    decomposition,
    mask_rule,
    replace_values,
    unwrap,
)
from tensorops.ops.base import OpsBase
from tensorops.ops.creation import Sizes
from tensorops.ops.distributions import run_sampler, run_sampler_like
from tensorops.ops.random_words import wrap_signed
from tensorops.ops.spec import op_spec
from tensorops.protocols import Device, DTypeLike, Operand, T, X
from tensorops.shapes import as_axis, as_int, as_size, as_sizes


@decomposition
def convert_seed(k: Kernels, seed: Array) -> Array:
    """Return the key of an integer tensor: a 0-d seed, or a seed's high and low words."""
    if seed.ndim:
        return k.convert(seed, INT32)
    dtype, vector = k.dtype_of(seed), k.reshape(seed, (1,))
    low = k.convert(vector, INT32)
    if dtype.bits == 64:
        high = k.convert(k.convert(vector, INT64) >> 32, INT32)
    else:
        high = low >> 31 if dtype.min < 0 else low & 0
    return k.concat([high, low], axis=0)


@decomposition
def dropout(k: Kernels, x: Array, key: Array, rate: float) -> Array:
    """Return `x / (1 - rate)`, with each element replaced by 0 with probability `rate`."""
    if rate == 0:
        return k.copy(x)
    kept = k.fill(x, run_sampler_like(k, "sample_keep_mask", key, x, (rate,)), 0)
    if rate == 1:
        return kept
    return k.cast(k.multiply(k.upcast_half(kept), 1 / (1 - rate)), k.dtype_of(x))


@mask_rule(dropout)
def _dropout_masked(m: MaskedKernels, x: Array, key: Array, rate: float) -> Array:
    with m.plain.quiet():
        return replace_values(x, dropout(m.plain, x._values, key, rate))


@decomposition
def draw_category(k: Kernels, logits: Array, key: Array, axis: int, valid: Array | None) -> Array:
    """Return the index of the largest valid logit after Gumbel noise is added."""
    x = k.upcast_half(k.stop_gradient(logits))
    if valid is not None:
        x = k.fill(x, valid, -math.inf)
    # Large logits would absorb the noise. The selection makes infinite maxima tie.
    largest = k.max(x, axis=(axis,), keepdims=True)
    with k.quiet():
        shifted = k.fill(k.subtract(x, k.fill(largest, ~k.isnan(largest), 0)), x != largest, 0)
    scores = k.add(shifted, run_sampler_like(k, "sample_gumbel", key, x, (k.dtype_of(x),)))
    if valid is not None:
        scores = k.fill(scores, valid, -math.inf)
    return k.argmax(scores, axis=axis, keepdims=False)


@mask_rule(draw_category)
def _draw_category_masked(
    m: MaskedKernels, logits: Array, key: Array, axis: int, valid: Array | None
) -> Array:
    k, values = m.plain, logits._values
    if values.shape[axis] == 0:
        shape = shapes.replace_axis(values.shape, axis)
        index = k.full(shape, 0, k.index_dtype, k.device_of(values))
        return m.wrap(index, m.make_uniform_mask(index, False))
    index = draw_category(k, values, key, axis, logits._valid)
    return m.wrap(index, k.any(logits._valid, axis=(axis,), keepdims=False))


class RandomOps(OpsBase[T]):
    """Random numbers, generated on the device. One seed gives the same on every backend.

    A `seed` is an int, a 0-d integer tensor, or a row of `split_seed`. Pass a tensor to compiled
    code, which then draws new numbers without recompiling. A seed of another dtype raises
    `DTypeError`, one of another shape `ShapeError`, and a masked one `MaskError`. Shapes and
    devices have the errors of [creation](#creation). See [the rules](semantics.md#random-numbers).
    """

    _family = "creation"

    def _make_key(self, op: str, seed: Any, like: Array = None) -> Array:
        """Return the key of `seed`, on the device of `like` if that is given."""
        k = self.kernels
        device = None if like is None else k.device_of(like)
        if type(seed) is not int and (self._is_tensor(seed) or isinstance(seed, (list, tuple))):
            seed = self._as_tensor(op, seed)
            if isinstance(seed, MaskedTensorBase):
                raise MaskError(f"{op}: seed must be a plain tensor; call seed.filled(value)")
            if k.dtype_of(seed).kind != INT:
                raise DTypeError(
                    f"{op}: seed must have an integer dtype, got {k.dtype_of(seed).name}"
                )
            if tuple(seed.shape) not in ((), (2,)):
                raise ShapeError(
                    f"{op}: seed must have shape () or (2,), got {shapes.format_shapes(seed.shape)}"
                    "; pass one row of split_seed, or map over the rows with vmap"
                )
            key = convert_seed(k, seed)
            return key if device is None else k.to_device(key, device)
        number = as_int(op, "seed", seed)
        if not 0 <= number < 2**62:  # a compiler's symbolic int would overflow, so it specializes
            number = operator.index(number)
        return k.from_python(
            [wrap_signed(number // 2**32, 32), wrap_signed(number, 32)], INT32, device
        )

    def _sample(
        self, op: str, sampler: str, shape: Sizes, seed: Any, device: Device, *options: Any
    ) -> Array:
        sizes = as_sizes(op, "shape", shape)
        self._check_size(op, sizes)
        key, target = self._make_key(op, seed), self._resolve_device(op, device)
        return run_sampler(self.kernels, sampler, key, sizes, target, options)

    def _sample_floats(
        self, distribution: str, shape: Sizes, seed: Any, dtype: DTypeLike, device: Device
    ) -> Array:
        op = f"random_{distribution}"
        result_dtype = self._resolve_new_dtype(op, dtype)
        if result_dtype.kind != FLOAT:
            raise DTypeError(f"{op}: dtype must be real floating, got dtype={result_dtype.name}")
        return self._sample(op, f"sample_{distribution}", shape, seed, device, result_dtype)

    @op_spec()
    def split_seed(self, seed: Operand, count: int) -> T:
        """Return `count` distinct, independent seeds, as the rows of an int32 (count, 2) tensor.

        Args:
            seed: The seed to derive them from.
            count: The number of seeds. A larger count gives the same first rows.

        >>> first, second = ops.split_seed(0, 2)
        >>> ops.random_normal(3, seed=first).shape
        (3,)
        """
        shape = as_size("split_seed", "count", count), 2
        return self._sample("split_seed", "sample_seeds", shape, seed, None)

    @op_spec()
    def random_normal(
        self, shape: Sizes, *, seed: Operand, dtype: DTypeLike = None, device: Device = None
    ) -> T:
        """Return samples of the standard normal distribution.

        Args:
            shape: The shape of the result; an int for a vector.
            seed: The seed.
            dtype: A real floating dtype; by default float32.
            device: The device of the result; by default that of `seed`, or the backend's.
        """
        return self._sample_floats("normal", shape, seed, dtype, device)

    @op_spec()
    def random_uniform(
        self, shape: Sizes, *, seed: Operand, dtype: DTypeLike = None, device: Device = None
    ) -> T:
        """Return samples of the uniform distribution on [0, 1).

        Args:
            shape: The shape of the result; an int for a vector.
            seed: The seed.
            dtype: A real floating dtype; by default float32.
            device: The device of the result; by default that of `seed`, or the backend's.
        """
        return self._sample_floats("uniform", shape, seed, dtype, device)

    @op_spec()
    def random_integers(
        self,
        shape: Sizes,
        low: int,
        high: int,
        *,
        seed: Operand,
        dtype: DTypeLike = None,
        device: Device = None,
    ) -> T:
        """Return samples of the uniform distribution on the integers in [low, high).

        Args:
            shape: The shape of the result; an int for a vector.
            low: The lowest value.
            high: One above the highest value.
            seed: The seed.
            dtype: An integer dtype; by default that of indices. It does not affect the values.
            device: The device of the result; by default that of `seed`, or the backend's.

        Raises:
            ValueError: If `low` is not below `high`.
            OverflowError: If `low` or `high - 1` does not fit `dtype`.

        >>> ops.random_integers(5, 1, 7, seed=0).tolist()
        [1, 5, 2, 4, 1]
        """
        op = "random_integers"
        result_dtype = self._resolve_new_dtype(op, dtype, self.kernels.index_dtype)
        if result_dtype.kind != INT:
            raise DTypeError(f"{op}: dtype must be an integer dtype, got dtype={result_dtype.name}")
        low, high = as_int(op, "low", low), as_int(op, "high", high)
        if low >= high:
            raise ValueError(f"{op}: low must be below high, got low={low} and high={high}")
        if low < result_dtype.min or high - 1 > result_dtype.max:
            raise OverflowError(
                f"{op}: the range from low={low} to high={high} does not fit {result_dtype.name}"
            )
        options = low, high - low, result_dtype
        return self._sample(op, "sample_integers", shape, seed, device, *options)

    @op_spec(REAL_AS_FLOAT)
    def random_categorical(self, logits: X, /, *, seed: Operand, axis: int = -1) -> X:
        """Return one index per row, drawn with the probabilities `softmax(logits)`.

        A masked-out logit is never drawn, and a row with no valid logit is masked out.

        Args:
            logits: The unnormalized log probabilities, a real tensor.
            seed: The seed.
            axis: The axis of the categories, which the result lacks.

        Raises:
            ShapeError: If `logits` is plain and `axis` is empty.

        >>> logits = MaskedTensor(ops.zeros((2, 3)), valid=[[0, 1, 0], [0, 0, 0]])
        >>> ops.random_categorical(logits, seed=0).tolist()
        [1, None]
        """
        op = "random_categorical"
        k, x = self._promote_operand(op, logits)
        axis = as_axis(op, axis, x.ndim)
        if k is k.plain and x.shape[axis] == 0:
            raise ShapeError(
                f"{op}: logits of shape {shapes.format_shapes(x.shape)} are empty on axis={axis}"
            )
        return draw_category(k, x, self._make_key(op, seed, unwrap(x)), axis, None)

    @op_spec(REAL_AS_FLOAT)
    def dropout(self, x: X, rate: float, *, seed: Operand) -> X:
        """Return `x` with random elements set to 0, and the others divided by `1 - rate`.

        A dropped element and its gradient are exactly 0, even for NaN. The mask is unchanged.

        Args:
            x: A real tensor.
            rate: The probability of dropping an element. Pass 0 for evaluation.
            seed: The seed.

        Raises:
            DTypeError: If `rate` is not a real number.
            ValueError: If `rate` is outside [0, 1].

        >>> ops.dropout(ops.ones(6), 0.5, seed=0).tolist()
        [2.0, 2.0, 0.0, 0.0, 0.0, 0.0]
        """
        k, tensor = self._promote_operand("dropout", x)
        if isinstance(rate, bool) or not isinstance(rate, (int, float, Real)):
            raise DTypeError(f"dropout: rate must be a real number, got {type(rate).__name__}")
        if not 0 <= rate <= 1:
            raise ValueError(f"dropout: rate must be in [0, 1], got {rate}")
        return dropout(k, tensor, self._make_key("dropout", seed, unwrap(tensor)), float(rate))
