"""Figures over patients. A value of None is a patient in whom the figure could not be measured."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy import stats


@dataclass(frozen=True)
class Summary:
    mean: float | None
    sd: float | None  # of the sample, with n - 1
    n: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Summary":
        known = [value for value in values if value is not None]
        return cls(fmean(known) if known else None, stdev(known) if len(known) > 1 else None, len(known))


@dataclass(frozen=True)
class Difference:
    """The first model less the second. Both tests are two-sided."""

    mean: float
    interval_95: tuple[float, float]
    paired_t: float
    paired_p: float
    independent_t: float  # Student's with equal variances, as Yoganathan et al. use
    independent_p: float
    n: int


def difference(first: Sequence[float | None], second: Sequence[float | None]) -> Difference | None:
    """Test two models against each other.

    None where no test can be made: with one patient, or with the same difference in all.
    """
    both = [(a, b) for a, b in zip(first, second, strict=True) if a is not None and b is not None]
    steps, n = [a - b for a, b in both], len(both)
    if n < 2 or math.isclose(min(steps), max(steps), abs_tol=1e-9):
        return None
    ours, theirs = zip(*both, strict=True)
    with warnings.catch_warnings():
        # scipy warns of a model that scores the same in every patient. The differences vary, so the tests stand.
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        paired, independent = stats.ttest_rel(ours, theirs), stats.ttest_ind(ours, theirs)
    low, high = map(float, paired.confidence_interval(0.95))
    tests = map(float, (paired.statistic, paired.pvalue, independent.statistic, independent.pvalue))
    paired_t, paired_p, independent_t, independent_p = tests
    return Difference(fmean(steps), (low, high), paired_t, paired_p, independent_t, independent_p, n)
