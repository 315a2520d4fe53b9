"""A course's dose as planned, so far and projected, against its goals: the one path of the command and the node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sctnode.config.goals import Goal
from sctnode.dicom.profiles import NONCLINICAL
from sctnode.dose.comparison import WHOLE_PERCENT, role_of
from sctnode.dose.course_records import (
    CourseDose,
    CourseFraction,
    CourseStructure,
    GoalResult,
    StructureOfTheDay,
    TrendPoint,
)
from sctnode.dose.day import DELIVERED
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import Histogram, Samples, dose_axis
from sctnode.dose.goals import StructureGoal, goals_of, judged
from sctnode.dose.planning import Planning
from sctnode.dose.rtdose_writing import encode_dose
from sctnode.dose.summing import DEFORMED, RIGID, CourseSum, GivenFraction
from sctnode.dose.wording import in_ranges
from sctnode.imaging.contours import Structure
from sctnode.imaging.structure_rules import StructureRule, action_for, name_fits
from sctnode.imaging.volume import Floats

MOST_OUTSIDE_PERCENT = 5  # of a structure, outside the field of view without a word
LEAST_COVERED_PERCENT = 95  # of a structure, inside the dose grid, for every goal of it to be judged


@dataclass(frozen=True, eq=False)
class Accumulated:
    figures: CourseDose
    rtdose: bytes  # the dose so far, through the deformations, on the current plan's CT


def accumulate(
    course: CourseSum,
    goals: Sequence[Goal] = (),
    rules: Sequence[StructureRule] = (),
    assumptions: Sequence[str] = (),
    nonclinical: bool = False,
) -> Accumulated:
    """`assumptions` are those that went into the list of fractions, of which there must be at least one."""
    current, grid = course.current, course.current.planned_dose.grid
    sampled = ((each, current.ct.samples_of(each, grid)) for each in current.structures)
    structures = [_Followed(each, samples, course, goals, rules) for each, samples in sampled if samples]
    trends: dict[tuple[_Followed, StructureGoal], list[float]] = defaultdict(list)
    for so_far, to_the_end in course.steps():  # noqa: B007 (the last are the course's)
        for each in (each for each in structures if each.goals and course.total):
            histogram = each.histogram(to_the_end)
            for goal in each.goals:
                trends[each, goal].append(histogram.value_of(goal.metric))
    projected = to_the_end if course.total else None
    axis_gy = dose_axis(max(course.planned.max(), to_the_end.max()))
    rows, results = [], list[GoalResult]()
    for each in structures:
        until_now, rigid = each.histogram(so_far), None if projected is None else each.histogram(projected, RIGID)
        name = each.structure.name
        rows.append(
            CourseStructure(
                name=name,
                role=role_of(each.structure),
                colour=each.structure.colour,
                volume_cc=each.structure.volume_cc,
                covered_percent=each.samples.covered_percent,
                deformed=each.deformed,
                doubts=each.doubts,
                planned=each.planned.on_axis(axis_gy),
                so_far=until_now.on_axis(axis_gy),
                projected=None if projected is None else each.histogram(projected).on_axis(axis_gy),
                rigid_so_far=each.histogram(so_far, RIGID).in_gy,
                rigid_projected=rigid.in_gy if rigid else None,
                trend=each.trend,
            )
        )
        results += [
            judged(goal, name, each.planned, until_now, rigid, trends[each, goal], each.edge_gy, each.doubts)
            for goal in each.goals
        ]
    results.sort(key=lambda result: -result.worry)
    outside = [each.name for each in current.structures if each not in {f.structure for f in structures}]
    figures = CourseDose(
        given=len(course.fractions),
        total=course.total,
        assumptions=(*assumptions, *_assumptions(course, outside), *_unused(goals, current)),
        fractions=tuple(_fraction(number, each) for number, each in enumerate(course.fractions, 1)),
        dose_axis_gy=axis_gy,
        structures=tuple(rows),
        goals=tuple(results),
        replanning=tuple(result.advice for result in results if result.advice),
    )
    what = f"{DELIVERED} in {figures.given} of {course.total or '?'} fractions{f' {NONCLINICAL}' * nonclinical}"
    image, plans = current.ct.series.slices[0].path, [each.header for each in course.counts]
    return Accumulated(figures, encode_dose(Dose(so_far[DEFORMED], grid), image, plans, what))


@dataclass(frozen=True, eq=False)
class _Followed:
    """A structure of the current plan through the course. In an earlier plan, it is the one of the same name."""

    structure: Structure
    samples: Samples
    course: CourseSum
    configured: Sequence[Goal]
    rules: Sequence[StructureRule]

    @cached_property
    def deformed(self) -> bool:
        """A margin such as a PTV belongs to the room, and would lose its meaning if it followed the tissue."""
        seen = any(day.deformed for n, day in self._days.items() if self.course.fractions[n - 1].planning is self.plan)
        return seen or action_for(self.structure.kind, self.structure.name, True, self.rules) == "deform"

    @property
    def plan(self) -> Planning:
        return self.course.current

    def histogram(self, pair: Floats, which: int = DEFORMED) -> Histogram:
        return self.samples.histogram(Dose(pair[which if self.deformed else RIGID], self.plan.planned_dose.grid))

    @cached_property
    def planned(self) -> Histogram:
        return self.histogram(self.course.planned)

    @property
    def edge_gy(self) -> float | None:
        """The course's highest planned dose where it leaves the dose grid, which a boost's may be too small for."""
        if self.samples.covered_percent >= LEAST_COVERED_PERCENT:
            return None
        edges = self.course.planned.copy()
        edges[:, 1:-1, 1:-1, 1:-1] = 0
        return self.histogram(edges).figures.dmax

    @cached_property
    def goals(self) -> list[StructureGoal]:
        in_plan = self.samples.histogram(self.plan.planned_dose)
        return goals_of(self.structure, self.plan, self.configured, in_plan, self.planned)

    @property
    def trend(self) -> tuple[TrendPoint, ...]:
        fractions = self.course.total or len(self.course.fractions)
        return tuple(
            TrendPoint(
                number,
                day.planned_cc,
                day.volume_cc,
                day.planned.figures.times(fractions),
                day.today.figures.times(fractions),
                number in self._doubtful,
            )
            for number, day in self._days.items()
            if self.course.fractions[number - 1].scanned
        )

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        doubts = []
        if self.samples.covered_percent < WHOLE_PERCENT:
            doubts.append(f"Only the {self.samples.covered_percent:.0f}% of it that the dose grid holds is counted.")
        if (outside := max((day.outside_percent for day in self._days.values()), default=0)) > MOST_OUTSIDE_PERCENT:
            doubts.append(f"Up to {outside:.0f}% of it lay outside the field of view, where no change is seen.")
        if self._doubtful:
            doubts.append(f"Its dose is doubtful in {in_ranges(self._doubtful)}. Compare the rigid figure.")
        return tuple(doubts)

    @cached_property
    def _doubtful(self) -> set[int]:
        doubtful = {number for number, day in self._days.items() if day.doubts}
        for number, each in enumerate(self.course.fractions, 1):
            mapping = self.course.maps.get(each.planning)
            if (each.dose and each.dose.figures.doubts) or (mapping and mapping.doubtful):
                doubtful.add(number)
        return doubtful

    @cached_property
    def _days(self) -> dict[int, StructureOfTheDay]:
        days = ((number, each.dose.figures) for number, each in enumerate(self.course.fractions, 1) if each.dose)
        return {number: row for number, day in days for row in day.structures if row.name == self.structure.name}


def _fraction(number: int, given: GivenFraction) -> CourseFraction:
    job_id = given.dose.job_id if given.dose else None
    return CourseFraction(number, given.day, given.planning.label, job_id, given.scanned, given.share)


def _unused(goals: Sequence[Goal], plan: Planning) -> Iterator[str]:
    """Most are for other body sites. One may be for a structure that this plan spells otherwise."""
    for_the_plan = [goal for goal in goals if name_fits(goal.plan, plan.header.label)]
    patterns = dict.fromkeys(goal.structure for goal in for_the_plan)
    if unused := [each for each in patterns if not any(name_fits(each, drawn.name) for drawn in plan.structures)]:
        yield f"No structure has the name in these goals, so they are not judged: {', '.join(unused)}."


def _assumptions(course: CourseSum, outside: Sequence[str]) -> Iterator[str]:
    numbered, given = list(enumerate(course.fractions, 1)), len(course.fractions)
    for plan in (each for each in course.counts if each.dose_is_estimate):
        yield f"The planned dose of {plan.label} is this software's own estimate, and not the planning system's."
    if borrowed := [number for number, each in numbered if each.dose and not each.scanned]:
        yield f"The nearest earlier CBCT stands for {in_ranges(borrowed)}."
    if planned := [number for number, each in numbered if not each.dose]:
        yield f"The planned dose stands for {in_ranges(planned)}, with no earlier CBCT on that plan that can be used."
    for number, each in numbered:
        if each.share < 1:
            yield f"Fraction {number} was interrupted, and counts as {each.share:.0%} of a whole one."
    doubted = defaultdict(list)
    for number, each in numbered:
        for doubt in (*each.dose.figures.doubts, *each.dose.figures.notes) if each.dose and each.scanned else ():
            doubted[doubt].append(number)
    yield from (f"{in_ranges(numbers).capitalize()}: {doubt}" for doubt, numbers in doubted.items())
    for planning, mapping in course.maps.items():
        how = "as it is, since both have one CT" if mapping.deformed is mapping.rigid else "by registering their CTs"
        yield (
            f"The dose of {in_ranges(n for n, each in numbered if each.planning is planning)}, on the plan "
            f"{planning.label}, is carried to the plan {course.current.label} {how}."
            f"{' That registration is doubtful.' * mapping.doubtful}"
        )
    if course.total is None:
        why = (
            "Plans alternate" if course.plans_alternate else "The count is too low for the replan, and needs correcting"
        )
        yield f"{why}, so nothing is projected, and what is planned is only that of the fractions so far."
    elif given > course.total:
        yield f"{given} fractions are counted, and {course.total} are planned. Correct the count if that is wrong."
    elif course.maps and not course.corrected_total:
        yield f"The course is taken to have {course.total} fractions with its replan. Correct that if it is wrong."
    if course.total and given < course.total:
        yield f"The projection takes the remaining {course.total - given} to be like fraction {given}."
    if outside:
        yield f"Left out, with any goals, since they lie outside the patient or the dose grid: {', '.join(outside)}."
