"""Where the marks of the course's charts go. The template draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sctnode.jobs.course import Course, Fraction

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
    threshold: float
    threshold_ys: tuple[float, float]
    ticks: list[tuple[float, float]]  # y and value
    labels: list[tuple[float, int]]  # x and the fraction's number
    points: list[Point]
    width: int = WIDTH
    height: int = HEIGHT
    left: int = LEFT
    right: int = RIGHT


def charts_of(course: Course) -> list[Chart]:
    fractions, thresholds = course.fractions, course.thresholds
    volumes = [each.body_volume_change_percent for each in fractions]
    paths = [each.path_change_mm for each in fractions]
    charts = (
        _chart("Change in body volume", "%", fractions, volumes, thresholds.body_volume_percent),
        _chart("Largest change in path length", "mm", fractions, paths, thresholds.path_length_mm),
    )
    return [chart for chart in charts if chart.points]


def _chart(
    title: str, unit: str, fractions: Sequence[Fraction], values: Sequence[float | None], threshold: float
) -> Chart:
    shown = [-threshold, threshold, *(value for value in values if value is not None)]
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
        threshold,
        (y(threshold), y(-threshold)),
        [(y(tick), tick) for tick in ticks],
        [(x(each), each.number) for each in fractions[:: len(fractions) // MOST_LABELS + 1]],
        [
            Point(x(fraction), y(value), value, fraction, abs(value) > threshold and not fraction.in_doubt)
            for fraction, value in zip(fractions, values, strict=True)
            if value is not None
        ],
    )
