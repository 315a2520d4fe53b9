"""The figures as rows of text, for the terminal and the reports alike."""

from collections.abc import Sequence
from dataclasses import asdict, astuple

from sctnode.dose.course_records import ESTIMATES, CourseDose, DayDose, DvhFigures
from sctnode.dose.records import Agreement, Comparison, DoseChange
from sctnode.reporting import Table

FIGURES = {"d95": "D95", "dmean": "Dmean", "dmax": "Dmax"}
DVH_FIGURES = "Mean", "D0.03cc", "D95"


def agreement_table(agreement: Agreement, of: str = "the reference maximum") -> Table:
    rows = [(f"Gamma pass rate, {rate.criterion}", f"{rate.percent:.2f}%") for rate in agreement.pass_rates]
    rows.append((f"Mean difference, of {of}", f"{agreement.mean_difference_percent:+z.2f}%"))
    rows.append(("Mean absolute difference", f"{agreement.mean_absolute_difference_percent:.2f}%"))
    title = f"{agreement.points:,} points at or above {agreement.threshold_percent:g}% of the maximum"
    return Table(title, ("Figure", "Value"), rows)


def structure_table(comparison: Comparison) -> Table:
    headings = ("Structure", "Figure", "Reference", "Evaluated", "Difference", "Deviation")
    rows = []
    for row in comparison.structures:
        names = f"{row.name} ({row.volume_cc:.1f} cc)", "", ""
        reference, evaluated = asdict(row.reference), asdict(row.evaluated)
        for name, (key, figure) in zip(names, FIGURES.items(), strict=True):
            doses = f"{reference[key]:.3f}", f"{evaluated[key]:.3f}", f"{evaluated[key] - reference[key]:+z.3f}"
            rows.append((name, figure, *doses, _percent(row.deviation_percent[key], "+z")))
    return Table(f"Structures ({comparison.unit})", headings, rows)


def summary_table(comparisons: Sequence[Comparison]) -> Table:
    headings = ("Comparison", "Gamma 1%/1 mm", "Gamma 2%/2 mm", "Mean difference", "Mean DVH deviation")
    rows = [
        (
            each.label,
            *map(_percent, (each.gamma_1_1, each.gamma_2_2)),
            _percent(each.agreement.mean_difference_percent, "+z"),
            _percent(each.dvh_deviation_percent),
        )
        for each in comparisons
    ]
    return Table("Dose: global gamma at a 10% threshold", headings, rows)


def change_table(change: DoseChange) -> Table:
    rows = [
        (row.name, row.role, *(_percent(each, "+z") for each in (row.d95_change, row.mean_change, row.max_change)))
        for row in change.structures
    ]
    return Table("Change, of the planned target dose", ("Structure", "Role", *FIGURES.values()), rows)


def _percent(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.2f}%"


def day_table(day: DayDose) -> Table:
    rows = [
        (
            row.name,
            f"{row.planned_cc:.1f} / {row.volume_cc:.1f}",
            *_side_by_side(row.planned.figures, row.today.figures),
        )
        for row in day.structures
    ]
    return Table("One fraction in Gy: planned / today", ("Structure", "Volume (cc)", *DVH_FIGURES), rows)


def course_table(course: CourseDose) -> Table:
    rows = [
        (row.name, *_side_by_side(*(dvh.figures for dvh in (row.planned, row.so_far, row.projected) if dvh)))
        for row in course.structures
    ]
    title = f"After {course.given} of {course.total or '?'} fractions, in Gy: planned / so far"
    return Table(title + " / projected" * bool(course.total), ("Structure", *DVH_FIGURES), rows)


def goal_table(course: CourseDose) -> Table:
    rows = [
        (
            *(goal.structure, goal.wording),
            *map(_figure, (goal.planned, goal.so_far, goal.projected, goal.rigid_projected)),
            goal.status,
        )
        for goal in course.goals
    ]
    return Table("Goals", ("Structure", "Goal", "Planned", "So far", "Projected", "If rigid", "Status"), rows)


def course_notes(course: CourseDose) -> list[str]:
    doubts = (f"{row.name}: {' '.join(row.doubts)}" for row in course.structures if row.doubts)
    return [
        *(f"Consider replanning. {advice}" for advice in course.replanning),
        *course.assumptions,
        *doubts,
        ESTIMATES,
    ]


def _side_by_side(*figures: DvhFigures) -> list[str]:
    return [" / ".join(map(_figure, values)) for values in zip(*map(astuple, figures), strict=True)]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
