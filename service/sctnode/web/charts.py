"""Where the marks of the course's charts go. The template draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sctnode.course.fractions import Course, Fraction

WIDTH, HEIGHT = 560, 210
LEFT, RIGHT, TOP, BOTTOM = 44, 550, 12, 184
MOST_LABELS = 15


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    value: float
    fraction: Fraction
    beyond: bool


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    thresholds: list[tuple[float, float]]  # y and value
    ticks: list[tuple[float, float]]
    labels: list[tuple[float, int]]  # x and the fraction's number
    points: list[Point]
    width: int = WIDTH
    height: int = HEIGHT
    left: int = LEFT
    right: int = RIGHT


def charts_of(course: Course) -> list[Chart]:
    fractions, replanning, dose = course.fractions, course.thresholds, course.dose_thresholds
    volumes = [each.body_volume_change_percent for each in fractions]
    paths = [each.path_change_mm for each in fractions]
    targets = [each.dose.target.percent if each.dose and each.dose.target else None for each in fractions]
    organs = [each.dose.organ.percent if each.dose and each.dose.organ else None for each in fractions]
    volume, path = replanning.body_volume_percent, replanning.path_length_mm
    # A rise beyond the higher of the two is past its threshold, whether it is of a mean or a maximum.
    rise = max(dose.organ_mean_rise_percent, dose.organ_max_rise_percent)
    charts = (
        _chart("Change in body volume", "%", fractions, volumes, -volume, volume),
        _chart("Largest change in WEPL", "mm", fractions, paths, -path, path),
        _chart("Change in target D95", "%", fractions, targets, -dose.target_d95_drop_percent, math.inf),
        _chart("Largest rise in an organ's dose", "%", fractions, organs, -math.inf, rise),
    )
    return [chart for chart in charts if chart.points]


def _chart(
    title: str, unit: str, fractions: Sequence[Fraction], values: Sequence[float | None], least: float, most: float
) -> Chart:
    thresholds = list(filter(math.isfinite, (least, most)))
    shown = [*thresholds, *(-each / 3 for each in thresholds), *(value for value in values if value is not None)]
    low, high = 1.25 * min(shown), 1.25 * max(shown)
    decade = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= 7)

    def y(value: float) -> float:
        return round(TOP + (high - value) / (high - low) * (BOTTOM - TOP), 1)

    def x(fraction: Fraction) -> float:
        return round(LEFT + (fraction.number - 0.5) / len(fractions) * (RIGHT - LEFT), 1)

    ticks = [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Chart(
        title,
        unit,
        [(y(threshold), threshold) for threshold in thresholds],
        [(y(tick), tick) for tick in ticks],
        [(x(each), each.number) for each in fractions[:: len(fractions) // MOST_LABELS + 1]],
        [
            Point(x(fraction), y(value), value, fraction, not (least <= value <= most or fraction.in_doubt))
            for fraction, value in zip(fractions, values, strict=True)
            if value is not None
        ],
    )
