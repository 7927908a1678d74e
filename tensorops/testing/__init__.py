"""Test your own code on every backend. The pytest fixture `ops` needs no import."""

from tensorops.testing.closeness import assert_close
from tensorops.testing.comparison import compare_backends
from tensorops.testing.gradients import check_gradients
from tensorops.testing.padding import assert_padding_invariant
from tensorops.testing.vacuity import VacuousComparisonWarning

__all__ = [
    "VacuousComparisonWarning",
    "assert_close",
    "assert_padding_invariant",
    "check_gradients",
    "compare_backends",
]
