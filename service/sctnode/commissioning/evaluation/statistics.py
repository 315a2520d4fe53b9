"""Figures over patients. A value of None is a patient in whom the figure could not be measured."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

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
    """None where no test can be made: with one patient, or with the same difference in all."""
    both = [(a, b) for a, b in zip(first, second, strict=True) if a is not None and b is not None]
    steps, n = [a - b for a, b in both], len(both)
    if n < 2 or math.isclose(min(steps), max(steps), abs_tol=1e-9):
        return None
    mean, error = fmean(steps), stdev(steps) / math.sqrt(n)
    reach = float(stats.t.ppf(0.975, n - 1)) * error
    paired, independent = mean / error, mean / math.sqrt(sum(map(variance, zip(*both, strict=True))) / n)
    paired_p, independent_p = (2 * stats.t.sf([abs(paired), abs(independent)], [n - 1, 2 * n - 2])).tolist()
    return Difference(mean, (mean - reach, mean + reach), paired, paired_p, independent, independent_p, n)
