"""The dose of a day and of a course in Gy, as figures. A process can read them without importing torch."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from sctnode.dose.records import Role

MOST_FRACTIONS = 200
ESTIMATES = "These doses are estimates, and no substitute for the planning system."

# A goal that the plan itself misses is `missed` only once the course makes it worse.
GoalStatus = Literal["met", "missed", "missed as planned", "unknown"]


@dataclass(frozen=True)
class DvhFigures:
    mean_gy: float
    max_gy: float  # D0.03cc
    d95_gy: float

    def times(self, factor: float) -> "DvhFigures":
        return DvhFigures(*(round(gy * factor, 3) for gy in (self.mean_gy, self.max_gy, self.d95_gy)))


@dataclass(frozen=True)
class Dvh:
    figures: DvhFigures
    volume_percent: tuple[float, ...]  # that gets at least each dose of the `dose_axis_gy` that it comes with


@dataclass(frozen=True)
class StructureOfTheDay:
    name: str
    role: Role
    deformed: bool  # it follows the anatomy; a PTV or an optimisation aid stays where it was planned
    planned_cc: float
    volume_cc: float
    covered_percent: float  # of today's volume; the rest lies outside the dose grid, and is left out
    outside_percent: float  # of the planned volume, outside the CBCT's field of view
    doubts: tuple[str, ...]
    planned: Dvh  # on the planned contour
    today: Dvh


@dataclass(frozen=True)
class DayDose:
    """One fraction, in Gy. Times `fractions`, a figure compares with that of the whole plan."""

    fractions: int
    dose_axis_gy: tuple[float, ...]
    structures: tuple[StructureOfTheDay, ...]
    doubts: tuple[str, ...]  # of the deformation, or of the dose as a whole
    notes: tuple[str, ...] = ()  # what else a sum that it is in must state


@dataclass(frozen=True)
class CourseFraction:
    number: int
    day: date | None
    plan: str  # its label
    job_id: int | None  # whose dose of the day stands for it; None for the planned dose, and outside the node
    scanned: bool  # that dose is of its own CBCT, and not of an earlier one
    share: float = 1  # of its monitor units, where a treatment record shows an interruption


@dataclass(frozen=True)
class TrendPoint:
    """A structure in one scanned fraction. The doses are as if the whole course were like that fraction."""

    fraction: int
    planned_cc: float
    volume_cc: float
    planned: DvhFigures
    today: DvhFigures
    doubtful: bool


@dataclass(frozen=True)
class CourseStructure:
    """A structure of the current plan, on that plan's CT."""

    name: str
    role: Role
    colour: tuple[int, ...]
    volume_cc: float
    covered_percent: float  # of its volume; the rest lies outside the dose grid, and is left out
    deformed: bool  # its doses are summed through the deformations
    doubts: tuple[str, ...]
    planned: Dvh  # the whole course
    so_far: Dvh
    projected: Dvh | None  # None where the length of the course is not known
    rigid_so_far: DvhFigures  # without any deformation
    rigid_projected: DvhFigures | None
    trend: tuple[TrendPoint, ...]


@dataclass(frozen=True)
class GoalResult:
    structure: str
    metric: str  # such as mean, D0.03cc, D95% or V20Gy
    unit: str  # of the limit and the figures: Gy, % or cc
    at_least: bool  # the limit is a lower one
    limit: float
    source: str  # of the limit, in words
    planned: float
    so_far: float
    projected: float | None
    rigid_projected: float | None
    status: GoalStatus
    missed_by: float | None  # the projected figure's distance beyond the limit; negative if the goal is met
    since_fraction: int | None  # from then on, every projection has missed it
    trend: tuple[float, ...]  # the projected figure after each fraction
    doubts: tuple[str, ...]

    @property
    def worry(self) -> float:
        """To sort by: `missed_by` as a share of the limit, and 0 for a goal that only the plan itself misses."""
        if self.missed_by is None or self.status == "unknown":
            return -1.0
        return 0.0 if self.status == "missed as planned" else self.missed_by / self.limit

    @property
    def wording(self) -> str:
        return f"{self.metric} {'at least' if self.at_least else 'at most'} {self.limit:.4g} {self.unit}"

    @property
    def advice(self) -> str:
        """Why to consider replanning, or nothing. It names a structure, so it is not for logs or notifications."""
        if self.status != "missed":
            return ""
        return (
            f"{self.structure}: {self.wording} will be missed by {self.missed_by:.2f} {self.unit} "
            f"({self.projected:.2f} projected, {self.planned:.2f} planned), since fraction {self.since_fraction}."
        )


@dataclass(frozen=True)
class CourseDose:
    given: int  # fractions so far
    total: int | None  # None if it is not known, so that nothing can be projected
    assumptions: tuple[str, ...]
    fractions: tuple[CourseFraction, ...]
    dose_axis_gy: tuple[float, ...]
    structures: tuple[CourseStructure, ...]
    goals: tuple[GoalResult, ...]  # the most worrying first
    replanning: tuple[str, ...]  # the `advice` of each missed goal


@dataclass(frozen=True)
class CourseHeadline:
    """What a list of patients shows of a course."""

    given: int
    total: int | None
    goals: tuple[GoalResult, ...]  # those that will be missed, or else the one that comes closest
    unknown_goals: int

    @classmethod
    def of(cls, course: CourseDose) -> "CourseHeadline":
        missed = tuple(goal for goal in course.goals if goal.status == "missed")
        unknown = sum(goal.status == "unknown" for goal in course.goals)
        return cls(course.given, course.total, missed or course.goals[:1], unknown)
