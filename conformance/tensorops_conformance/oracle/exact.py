"""Exact statistics of values with multiplicities, at a cost independent of their counts.

Sums are `Fraction`s. Roots, exponentials and logarithms are `Decimal`s of 28 digits, whose
exponents reach far beyond those of float64.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

Terms = Sequence[tuple[Any, int]]
"""Finite values, each with the number of times that it occurs."""

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Exact:
    """An exact result, and the magnitude to which `TOLERANCE` is relative; 0 allows no error."""

    value: Any
    scale: Any = 0


def _to_decimal(value: Any) -> Decimal:
    numerator, denominator = value.as_integer_ratio()
    return Decimal(numerator) / Decimal(denominator)


def _add_terms(terms: Terms) -> Fraction:
    return sum((Fraction(value) * count for value, count in terms), Fraction())


def _split_complex(terms: Terms) -> tuple[Terms, Terms]:
    return [(v.real, count) for v, count in terms], [(v.imag, count) for v, count in terms]


def count_terms(terms: Terms) -> int:
    """The number of values."""
    return sum(count for _, count in terms)


def compute_sum(terms: Terms, divisor: int = 1) -> Exact:
    """The sum over `divisor`, relative to the sum of magnitudes."""
    scale = _add_terms([(abs(value), count) for value, count in terms]) / divisor
    real, imaginary = (_add_terms(part) / divisor for part in _split_complex(terms))
    return Exact(complex(real, imaginary) if imaginary else real, scale)


def compute_mean(terms: Terms) -> Exact:
    """The mean."""
    return compute_sum(terms, count_terms(terms))


def compute_var(terms: Terms, correction: int = 0) -> Exact | None:
    """The variance, or None unless the count exceeds `correction`."""
    if count_terms(terms) <= correction:
        return None
    squares = []
    for part in _split_complex(terms):
        mean = compute_mean(part).value
        squares += [((Fraction(value) - mean) ** 2, count) for value, count in part]
    return compute_sum(squares, count_terms(terms) - correction)


def compute_std(terms: Terms, correction: int = 0) -> Exact | None:
    """The standard deviation, or None unless the count exceeds `correction`."""
    if (variance := compute_var(terms, correction)) is None:
        return None
    root = _to_decimal(variance.value).sqrt()
    return Exact(root, root)


def compute_vector_norm(terms: Terms, ord: float = 2) -> Exact:
    """The `ord`-norm of nonzero values."""
    magnitudes = [(_to_decimal(abs(value)), count) for value, count in terms]
    if math.isinf(ord):
        norm = (max if ord > 0 else min)(magnitudes)[0]
    else:
        total = sum((value ** Decimal(ord) * count for value, count in magnitudes), Decimal())
        norm = total ** (1 / Decimal(ord))
    return Exact(norm, norm)


def compute_quantile(terms: Terms, q: float = 0.5) -> Exact:
    """Linear interpolation between the two values around rank `q * (count - 1)`."""
    ranked, count = sorted(terms), count_terms(terms)
    ends = list(itertools.accumulate(count for _, count in ranked))
    rank = Fraction(q) * (count - 1)
    indices = math.floor(rank), math.ceil(rank)
    low, high = (Fraction(ranked[sum(end <= index for end in ends)][0]) for index in indices)
    interpolated = compute_sum([(low * (1 - rank % 1), 1), (high * (rank % 1), 1)])
    # `q` stands for any number within one float64 rounding error of it.
    slack = max(abs(Fraction(value)) for value, _ in terms) * count / 2**51
    return Exact(interpolated.value, interpolated.scale + slack / Fraction(TOLERANCE))


def _split_logsumexp(terms: Terms) -> tuple[Fraction, Decimal]:
    """The largest value, and what `logsumexp` adds to it."""
    maximum = Fraction(max(terms)[0])
    exponentials = (_to_decimal(Fraction(value) - maximum).exp() * count for value, count in terms)
    return maximum, sum(exponentials, Decimal()).ln()


def compute_logsumexp(terms: Terms) -> Exact:
    """`log(sum(exp(values)))`. A relative error of the sum is an absolute one of its logarithm."""
    maximum, excess = _split_logsumexp(terms)
    value = _to_decimal(maximum) + excess
    return Exact(value, max(abs(value), 1))


def compute_log_softmax(value: Any, terms: Terms) -> Exact:
    """The log-softmax of `value` among `terms`."""
    maximum, excess = _split_logsumexp(terms)
    result = _to_decimal(Fraction(value) - maximum) - excess
    return Exact(result, max(abs(result), 1))


def compute_softmax(value: Any, terms: Terms) -> Exact:
    """The softmax of `value` among `terms`."""
    probability = compute_log_softmax(value, terms).value.exp()
    probability = probability if probability > Decimal("1e-400") else Decimal()  # far below float64
    return Exact(probability, probability)


def compute_layer_norm(value: Any, terms: Terms, eps: float, weight: Any, bias: Any) -> Exact:
    """`value` standardized among `terms`, times `weight`, plus `bias`."""
    variance = compute_var(terms)
    assert variance is not None
    deviation = _to_decimal(Fraction(value) - compute_mean(terms).value)
    factor = _to_decimal(weight) / _to_decimal(variance.value + Fraction(eps)).sqrt()
    spread = abs(deviation) + _to_decimal(variance.value).sqrt()
    shift = _to_decimal(bias)
    return Exact(deviation * factor + shift, spread * abs(factor) + abs(shift))


def compute_rms_norm(value: Any, terms: Terms, eps: float) -> Exact:
    """`value` over the root mean square of `terms`."""
    mean_square = compute_mean([(Fraction(v) ** 2, count) for v, count in terms]).value
    result = _to_decimal(value) / _to_decimal(mean_square + Fraction(eps)).sqrt()
    return Exact(result, max(abs(result), Decimal("1e-20")))


# Derivatives with respect to one occurrence of `value`


def _measure_deviation(value: Any, terms: Terms) -> tuple[Decimal, Decimal]:
    """`value` minus the mean, and the standard deviation."""
    std = compute_std(terms)
    assert std is not None
    return _to_decimal(Fraction(value) - compute_mean(terms).value), std.value


def differentiate_mean(value: Any, terms: Terms) -> Exact:
    """The derivative of the mean with respect to one of its values."""
    return compute_sum([(1, 1)], count_terms(terms))


differentiate_logsumexp = compute_softmax


def differentiate_var(value: Any, terms: Terms) -> Exact:
    """The derivative of the variance."""
    deviation, std = _measure_deviation(value, terms)
    count = count_terms(terms)
    return Exact(2 * deviation / count, 2 * (abs(deviation) + std) / count)


def differentiate_std(value: Any, terms: Terms) -> Exact:
    """The derivative of the standard deviation; 0 where that is 0."""
    derivative, std = differentiate_var(value, terms), _measure_deviation(value, terms)[1]
    return Exact(derivative.value / (2 * std), derivative.scale / (2 * std)) if std else Exact(0)


def differentiate_vector_norm(value: Any, terms: Terms) -> Exact:
    """The derivative of the 2-norm."""
    derivative = _to_decimal(value) / compute_vector_norm(terms).value
    return Exact(derivative, abs(derivative))


def differentiate_layer_norm(
    value: Any, weight: Any, terms: Terms, weights: Sequence[Any], eps: float
) -> Exact:
    """The derivative of the sum of standardized `terms`, each times its one of `weights`."""
    deviation, std = _measure_deviation(value, terms)
    mean, variance = compute_mean(terms).value, std * std + _to_decimal(eps)
    pairs = [(Fraction(v) - mean, Fraction(w), n) for (v, n), w in zip(terms, weights, strict=True)]
    mean_weight = _to_decimal(compute_mean([(w, n) for _, w, n in pairs]).value)
    covariance = _to_decimal(compute_mean([(d * w, n) for d, w, n in pairs]).value)
    derivative = _to_decimal(weight) - mean_weight - deviation * covariance / variance
    scale = _to_decimal(max(weights)) * (2 + abs(deviation) * std / variance)
    return Exact(derivative / variance.sqrt(), scale / variance.sqrt())
