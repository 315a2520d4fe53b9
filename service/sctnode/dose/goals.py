"""Which goals a structure has, and whether a course meets them."""

from collections.abc import Sequence
from dataclasses import dataclass

from sctnode.config.goals import Goal, Metric
from sctnode.dose.course_records import GoalResult, GoalStatus
from sctnode.dose.dvh import Histogram
from sctnode.dose.planning import Planning
from sctnode.imaging.contours import Structure

COVERAGE, MEDIAN = Metric("D", 95), Metric("D", 50)
COVERAGE_SHARE = 0.95  # of the prescription, which a target's D95 should reach
# A prescription that names no structure is that of the targets whose planned median and D95 reach these shares of it.
LEAST_MEDIAN_SHARE, LEAST_COVERAGE_SHARE = 0.98, 0.9
TREATED_SHARE = 0.5  # of the planned maximum; a target with less, and no prescription, is that of another plan
EDGE_SHARE = 0.8  # of a goal's dose: with less at the dose grid's edge, what lies beyond it cannot count
WORSE_SHARE = 0.02  # of its limit: by so much, a course must worsen a goal that the plan itself misses
ROUNDING = 0.005  # of a figure as it is shown


@dataclass(frozen=True)
class StructureGoal:
    metric: Metric
    at_least: bool
    limit: float
    source: str

    def excess(self, value: float) -> float:
        return self.limit - value if self.at_least else value - self.limit

    def status_of(self, value: float, planned: float) -> GoalStatus:
        if self.excess(value) < ROUNDING:
            return "met"
        as_planned = self.excess(planned) >= ROUNDING
        worse = self.excess(value) - self.excess(planned) > WORSE_SHARE * self.limit
        return "missed as planned" if as_planned and not worse else "missed"

    def holds_beyond_the_grid(self, status: GoalStatus, edge_gy: float) -> bool:
        """Whether the status of a part is that of the whole structure. The rest can only raise a figure in cc."""
        if self.metric.volume_unit != "cc":
            return False
        goal_gy = self.metric.amount if self.metric.kind == "V" else self.limit
        return edge_gy < EDGE_SHARE * goal_gy or (status == "met") == self.at_least


def goals_of(
    structure: Structure, planning: Planning, configured: Sequence[Goal], plan: Histogram, course: Histogram
) -> list[StructureGoal]:
    """`plan` is the structure's DVH in the current plan, and `course` that in all of the course's plans."""
    goals = [
        StructureGoal(Metric.parse(goal.metric), goal.at_least is not None, goal.limit, "the configuration")
        for goal in configured
        if goal.is_for(structure.name, planning.header.label)
    ]
    named = any(dose.roi_number == structure.number for dose in planning.prescription.doses)
    treated = named or plan.value_of(MEDIAN) > TREATED_SHARE * planning.planned_dose.values.max()
    if structure.is_target and treated and not any(goal.at_least for goal in goals):
        goals.append(_coverage_goal(structure, planning, plan, course))
    return list(dict.fromkeys(goals))


def judged(
    goal: StructureGoal,
    name: str,
    planned: Histogram,
    so_far: Histogram,
    rigid_projected: Histogram | None,
    trend: Sequence[float],
    edge_gy: float | None,
    doubts: tuple[str, ...],
) -> GoalResult:
    """`trend` is the projected figure after each fraction, and is empty where nothing can be projected.

    `edge_gy` is the highest dose where the structure leaves the dose grid, and None if the grid holds it.
    """
    as_planned, projected = planned.value_of(goal.metric), trend[-1] if trend else None
    statuses = [goal.status_of(value, as_planned) for value in trend]
    known = statuses and (edge_gy is None or goal.holds_beyond_the_grid(statuses[-1], edge_gy))
    status = statuses[-1] if known else "unknown"
    last_not_missed = max((number for number, each in enumerate(statuses, 1) if each != "missed"), default=0)
    return GoalResult(
        structure=name,
        metric=str(goal.metric),
        unit=goal.metric.unit,
        at_least=goal.at_least,
        limit=goal.limit,
        source=goal.source,
        planned=as_planned,
        so_far=so_far.value_of(goal.metric),
        projected=projected,
        rigid_projected=rigid_projected.value_of(goal.metric) if rigid_projected else None,
        status=status,
        missed_by=None if projected is None else goal.excess(projected),
        since_fraction=last_not_missed + 1 if status == "missed" else None,
        trend=tuple(round(value, 3) for value in trend),
        doubts=doubts,
    )


def _coverage_goal(structure: Structure, planning: Planning, plan: Histogram, course: Histogram) -> StructureGoal:
    doses, share = planning.prescription.doses, f"{COVERAGE_SHARE:.0%}"
    named = [dose.gy for dose in doses if dose.roi_number == structure.number]
    reached = [
        dose.gy
        for dose in doses
        if plan.value_of(MEDIAN) >= LEAST_MEDIAN_SHARE * dose.gy and plan.figures.d95 >= LEAST_COVERAGE_SHARE * dose.gy
    ]
    if not (prescribed_gy := max(named or reached, default=0)):
        limit = max(round(COVERAGE_SHARE * course.figures.d95, 2), 0.01)
        return StructureGoal(COVERAGE, True, limit, f"{share} of the planned D95, since no prescription fits it")
    # A replan or a boost prescribes only its own part of the course.
    whole = round(course.value_of(MEDIAN) / max(plan.value_of(MEDIAN), 1e-9), 3)
    source = f"{share} of the prescription of {prescribed_gy:g} Gy{f', times {whole:g} for the course' * (whole != 1)}"
    return StructureGoal(COVERAGE, True, round(COVERAGE_SHARE * prescribed_gy * whole, 2), source)
