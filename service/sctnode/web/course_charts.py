"""The charts of a patient's page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from sctnode.config import Config
from sctnode.config.goals import Metric
from sctnode.course.fractions import Fraction
from sctnode.dose.alerts import WATCHED, worst_figures
from sctnode.dose.course_records import CourseDose, CourseStructure, DvhFigures, GoalResult
from sctnode.dose.records import Exceeded
from sctnode.web.charts import Chart, Point
from sctnode.web.views.wording import amount, figure_in_words

WIDE, SMALL = (620, 230), (310, 160)
_FIGURES = {"D95%": "d95_gy", "mean": "mean_gy", "D0.03cc": "max_gy"}


@dataclass(frozen=True)
class FollowedStructure:
    """A structure with the one figure of its dose that is followed: that of its most worrying goal, if it can be."""

    place: int  # among the course's structures
    structure: CourseStructure
    goals: tuple[GoalResult, ...]
    metric: str

    def figure(self, figures: DvhFigures) -> float:
        return getattr(figures, _FIGURES[self.metric])

    @property
    def volume_changes_percent(self) -> list[float]:
        return [100 * (each.volume_cc / each.planned_cc - 1) if each.planned_cc else 0 for each in self.structure.trend]

    @property
    def doses_gy(self) -> list[float]:
        return [self.figure(each.today) for each in self.structure.trend]


def followed_structures(dose: CourseDose) -> list[FollowedStructure]:
    """Those with goals first, the most worrying at the top, and then the targets, the organs and the body."""
    goals, rows = defaultdict(list), []
    for goal in dose.goals:
        goals[goal.structure].append(goal)
    rank = {name: at for at, name in enumerate(goals)}
    for place, each in enumerate(dose.structures):
        usual = {"target": "D95%", "organ": "mean", "body": "D0.03cc"}[each.role]
        metric = next((goal.metric for goal in goals[each.name] if goal.metric in _FIGURES), usual)
        rows.append(FollowedStructure(place, each, tuple(goals[each.name]), metric))
    roles = "target", "organ", "body"
    return sorted(rows, key=lambda row: (rank.get(row.structure.name, len(rank)), roles.index(row.structure.role)))


def structure_charts(dose: CourseDose, row: FollowedStructure) -> tuple[Chart, Chart, Chart]:
    """Its DVHs, and its dose and its volume in each fraction."""
    structure, span = row.structure, (0.0, max(dose.total or 0, dose.given) + 0.5)
    limits = [goal.limit for goal in row.goals if goal.metric == row.metric]
    planned_gy, changes = [row.figure(each.planned) for each in structure.trend], row.volume_changes_percent
    shown_gy = [*row.doses_gy, *planned_gy, *limits, row.figure(structure.planned.figures)]
    doses = Chart.of(f"{row.metric}, Gy", "if every fraction were like it", "Fraction", SMALL, span, shown_gy, 0.1)
    planned_cc = f"planned {amount(structure.volume_cc, 'cc')}" if structure.deformed else "it stays as planned"
    volumes = Chart.of("Change in volume, %", planned_cc, "Fraction", SMALL, span, [*changes, -2, 2], 0.1)
    volumes.signed = True
    for limit in limits:
        doses.add_limit(limit, "Gy")
    for chart, unit, planned, values in (
        (doses, "Gy", planned_gy, row.doses_gy),
        (volumes, "%", [0.0] * len(changes), changes),
    ):
        numbers = [each.fraction for each in structure.trend]
        if numbers:
            chart.add_line("planned", [*zip(numbers, planned, strict=True), (span[1], planned[-1])], "Planned")
            chart.add_line("main", zip(numbers, values, strict=True))
        for each, value in zip(structure.trend, values, strict=True):
            title = (
                f"Fraction {each.fraction}: {amount(value, unit, signed=chart.signed)}{', doubtful' * each.doubtful}"
            )
            chart.add_mark("hollow" if each.doubtful else "", (each.fraction, value), title)
    return _dvh_chart(dose, row), doses, volumes


def _dvh_chart(dose: CourseDose, row: FollowedStructure) -> Chart:
    structure, axis_gy = row.structure, dose.dose_axis_gy
    chart = Chart.of("DVH, % of the volume", "", "Gy", WIDE, (0, axis_gy[-1]), [0, 100], 0.02)
    with_goals = {goal.structure for goal in dose.goals}
    for other in dose.structures:
        if other is not structure and other.name in with_goals and other.projected:
            points = zip(axis_gy, other.projected.volume_percent, strict=True)
            chart.add_line("other", points, f"{other.name}, projected", other.colour)
    for kind, name, dvh in (
        ("so-far", "So far", structure.so_far),
        ("main", "Projected", structure.projected),
        ("planned", "Planned", structure.planned),
    ):
        if dvh:
            chart.add_line(kind, zip(axis_gy, dvh.volume_percent, strict=True), name)
    for goal in row.goals:
        if (point := _on_a_dvh(goal, structure.volume_cc)) and point[0] <= axis_gy[-1] and point[1] <= 100:
            chart.add_mark("warn", point, f"Goal: {goal.wording}")
    return chart


def _on_a_dvh(goal: GoalResult, volume_cc: float) -> Point | None:
    metric = Metric.parse(goal.metric)
    if metric.kind == "mean":
        return None
    gy, volume, unit = (
        (goal.limit, metric.amount, metric.volume_unit)
        if metric.kind == "D"
        else (metric.amount, goal.limit, goal.unit)
    )
    return gy, volume if unit == "%" else 100 * volume / volume_cc


def threshold_charts(fractions: Sequence[Fraction], config: Config) -> list[Chart]:
    """One for each figure of a CBCT that has a threshold of its own."""
    volume, path = config.replanning.body_volume_percent, config.replanning.path_length_mm
    figures: dict[str, dict[int, Exceeded]] = {
        title: {} for title in ("Body volume", "Largest change in WEPL", *WATCHED)
    }
    for each in fractions:
        if each.body_volume_change_percent is not None:
            figures["Body volume"][each.number] = Exceeded(
                "", "body volume", each.body_volume_change_percent, "%", volume
            )
        if each.path_change_mm is not None:
            figures["Largest change in WEPL"][each.number] = Exceeded(
                each.path_to or "", "WEPL", each.path_change_mm, "mm", path
            )
        if each.dose and each.dose.figures:
            for title, worst in worst_figures(each.dose.figures, config.dose).items():
                figures[title][each.number] = worst
    return [_threshold_chart(title, by_number, fractions) for title, by_number in figures.items() if by_number]


def _threshold_chart(title: str, figures: Mapping[int, Exceeded], fractions: Sequence[Fraction]) -> Chart:
    shown = [(each, figures[each.number]) for each in fractions if each.number in figures]
    fired = {
        fraction.number: past.threshold
        for fraction, figure in shown
        for past in (*fraction.exceeded, *(fraction.dose.exceeded if fraction.dose else ()))
        if (past.structure, past.metric) == (figure.structure, figure.metric)
    }
    last = shown[-1][1]
    # A dose was held against the threshold of its day, which the site may have changed since.
    limits = sorted({last.threshold, *([] if title in WATCHED else [-last.threshold]), *fired.values()})
    values = [*limits, 0, *(figure.value for figure in figures.values())]
    note = f"threshold {' and '.join(amount(each, last.unit, signed=True) for each in limits)}"
    chart = Chart.of(f"{title}, {last.unit}", note, "CBCT", SMALL, (0.5, len(fractions) + 0.5), values, 0.1)
    chart.signed = True
    for limit in limits:
        chart.add_limit(limit, last.unit)
    # A new planning CT is a new zero, so no line leads from the old one's fractions to it.
    for _, run in groupby((each for each in shown if not each[0].in_doubt), lambda each: each[0].planning_ct):
        chart.add_line("main", [(fraction.number, figure.value) for fraction, figure in run])
    for fraction, figure in shown:
        kind = "warn" if fraction.number in fired else "hollow" if fraction.in_doubt else ""
        chart.add_mark(kind, (fraction.number, figure.value), f"CBCT {fraction.number}: {figure_in_words(figure)}")
    return chart
