"""Where the marks of a chart go. The template draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from sctnode.web.views.wording import amount

LEFT, RIGHT, TOP, BOTTOM = 40, 12, 8, 36  # the margins
SPARK_WIDTH, SPARK_HEIGHT, SPARK_MARGIN = 96, 26, 3
LEAST_SPAN = 0.04  # of the reference, or noise would look like a trend

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # where `low` is drawn
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float, padding: float = 0.1) -> Self:
        low, high = min(values), max(values)
        span = max(high - low, LEAST_SPAN * max(abs(low), abs(high)), 0.01) * (0.5 + padding)
        return cls((low + high) / 2 - span, (low + high) / 2 + span, start, end)

    def at(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, most: int, least_step: float = 0) -> list[float]:
        rough = max((self.high - self.low) / most, least_step)
        decade = 10 ** math.floor(math.log10(rough))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
        return [round(step * count, 6) for count in range(math.ceil(self.low / step), int(self.high // step) + 1)]


@dataclass(frozen=True)
class Shape:
    """A line or a mark. Its kind is its class in the style sheet."""

    kind: str
    path: str
    title: str = ""
    colour: tuple[int, ...] | None = None


@dataclass
class Chart:
    title: str
    note: str
    x_label: str
    size: tuple[int, int]
    x: Axis
    y: Axis
    signed: bool = False
    shapes: list[Shape] = field(default_factory=list)

    @classmethod
    def of(
        cls, title: str, note: str, x_label: str, size: tuple[int, int], x: Point, ys: Sequence[float], padding: float
    ) -> Self:
        width, height = size
        return cls(
            title, note, x_label, size, Axis(*x, LEFT, width - RIGHT), Axis.around(ys, height - BOTTOM, TOP, padding)
        )

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        least_step = 0 if self.x_label == "Gy" else 1
        return [(self.x.at(tick), f"{tick:g}") for tick in self.x.ticks(min(self.size[0] // 40, 10), least_step)]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self.y.at(tick), f"{tick:{'+' * (self.signed and tick != 0)}g}") for tick in self.y.ticks(6)]

    def add_line(
        self, kind: str, points: Iterable[Point], title: str = "", colour: tuple[int, ...] | None = None
    ) -> None:
        self.shapes.append(Shape(f"line {kind}", _path(self.x, self.y, points), title, colour))

    def add_limit(self, value: float, unit: str) -> None:
        self.add_line("limit", [(self.x.low, value), (self.x.high, value)], amount(value, unit, signed=self.signed))

    def add_mark(self, kind: str, point: Point, title: str) -> None:
        """A triangle for `warn`, and otherwise a dot."""
        outline = "m0-5.5 5.5 9.5h-11z" if kind == "warn" else "m-3 0a3 3 0 1 0 0-.01z"
        self.shapes.append(Shape(f"point {kind}", _path(self.x, self.y, [point]) + outline, title))


def sparkline(values: Sequence[float], reference: float, kind: str = "planned") -> list[Shape]:
    """A trend of the size of a word, with a line at its limit or its planned value."""
    if not values:
        return []
    x = Axis(0, max(len(values) - 1, 1), SPARK_MARGIN, SPARK_WIDTH - SPARK_MARGIN)
    y = Axis.around([*values, reference], SPARK_HEIGHT - SPARK_MARGIN, SPARK_MARGIN, padding=0)
    points = list(enumerate(values))
    return [
        Shape(f"line {kind}", _path(x, y, [(x.low, reference), (x.high, reference)])),
        Shape("line main", _path(x, y, points)),
        Shape("line end", _path(x, y, points[-1:]) + "h0"),
    ]


def _path(x: Axis, y: Axis, points: Iterable[Point]) -> str:
    return "M" + " ".join(f"{x.at(across):g},{y.at(up):g}" for across, up in points)
