"""Telling an imager's drift from the differences between patients.

A patient's later scans are compared with their first, which shows a sudden fault within a scan or three. Patients come
and go, so that misses a slow one. For that, the newest patients' first scans are compared with the earliest patients'.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, variance

from sctnode.config.qa import QaSettings
from sctnode.imaging.imager import ImagerFigures

BASELINE_PATIENTS, NEW_PATIENTS, RUN = 10, 5, 3
_STEP = 1.75  # tolerances, by which a single scan must differ from both the patient's first and their last
_STANDARD_ERRORS = 5  # tests/benchmarks/drift.py gives the rate of false alarms


@dataclass(frozen=True)
class Figure:
    key: str
    title: str
    tolerance: float  # on the scale of `of`
    relative: bool

    def of(self, figures: ImagerFigures) -> float:
        value = getattr(figures, self.key)
        return math.log(max(value, 1e-3)) if self.relative else value

    def moved(self, by: float) -> str:
        return f"The {self.title} has moved by {f'{math.expm1(by):+.0%}' if self.relative else f'{by:+.0f} HU'}"


def followed(settings: QaSettings) -> tuple[Figure, ...]:
    return (
        Figure("water", "raw value of water", settings.drift_hu, relative=False),
        Figure("air", "raw value of air", settings.drift_hu, relative=False),
        Figure("gain", "fitted gain", math.log1p(settings.drift_gain_percent / 100), relative=True),
        Figure("noise", "noise", math.log1p(settings.drift_noise_percent / 100), relative=True),
    )


def drift_within_patients(
    pairs: Sequence[tuple[ImagerFigures, ImagerFigures]], previous: ImagerFigures, settings: QaSettings
) -> list[str]:
    """Each pair is a patient's first scan and one of the newest. `previous` is the last patient's scan before that."""
    found = []
    for figure in followed(settings):
        changes = [figure.of(later) - figure.of(first) for first, later in pairs[-RUN:]]
        step = figure.of(pairs[-1][1]) - figure.of(previous)
        if len(changes) == RUN and _all_beyond(changes, figure.tolerance):
            found.append(f"{figure.moved(median(changes))} in the last {RUN} scans, against each patient's first.")
        elif _all_beyond([changes[-1], step], _STEP * figure.tolerance):
            found.append(f"{figure.moved(step)} since the same patient's last scan.")
    return found


def drift_across_patients(
    baseline: Sequence[ImagerFigures], newest: Sequence[ImagerFigures], settings: QaSettings
) -> list[str]:
    """Both are first scans, of different patients. The more those differ among themselves, the more it takes."""
    if len(baseline) < BASELINE_PATIENTS or len(newest) < NEW_PATIENTS:
        return []
    found = []
    for figure in followed(settings):
        before, now = ([figure.of(each) for each in group] for group in (baseline, newest))
        pooled = sum(variance(each) * (len(each) - 1) for each in (before, now)) / (len(before) + len(now) - 2)
        error = math.sqrt(pooled * (1 / len(before) + 1 / len(now)))
        change = median(now) - median(before)
        # The very newest must agree, so that a repair ends it at once.
        if abs(change) > _STANDARD_ERRORS * error and _all_beyond([change, now[-1] - median(before)], figure.tolerance):
            found.append(f"{figure.moved(change)} in the last {len(now)} new patients, against the baseline.")
    return found


def _all_beyond(changes: Sequence[float], limit: float) -> bool:
    return min(changes) > limit or max(changes) < -limit
