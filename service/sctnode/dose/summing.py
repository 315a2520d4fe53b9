"""Adding up a course's fractions on the grid of its current plan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from sctnode.dose.between_plans import PlanMap, plan_map
from sctnode.dose.course_records import DayDose
from sctnode.dose.planning import Planning
from sctnode.dose.stored_doses import StoredDose
from sctnode.errors import Refused, SctnodeError
from sctnode.imaging.volume import Floats

DEFORMED, RIGID = 0, 1  # the two doses in each pair below: summed through the deformations, and without


@dataclass(frozen=True, eq=False)
class ComputedDay:
    folder: Path  # of its StoredDose
    figures: DayDose
    job_id: int | None = None


@dataclass(frozen=True, eq=False)
class GivenFraction:
    day: date | None
    planning: Planning
    dose: ComputedDay | None  # None stands for the planned dose
    scanned: bool  # that dose is of its own CBCT
    share: float = 1


@dataclass(frozen=True, eq=False)
class CourseSum:
    fractions: Sequence[GivenFraction]
    corrected_total: int | None = None
    count_is_known: bool = True  # no fraction can be missing from the list

    @property
    def current(self) -> Planning:
        return self.fractions[-1].planning

    @cached_property
    def counts(self) -> Counter[Planning]:
        """The fractions that each plan has given, in the order of their first ones."""
        return Counter(each.planning for each in self.fractions)

    @property
    def plans_alternate(self) -> bool:
        return len(list(groupby(each.planning for each in self.fractions))) > len(self.counts)

    @cached_property
    def total(self) -> int | None:
        """A replan has the remaining fractions, unless it has as many as the course had until then.

        None if plans alternate, since they may be for two sites or be each day's choice for one. None too if a replan
        seems to shorten a course of which fractions may be missing, since every goal would then seem easier.
        """
        totals, given = [0], 0
        for planning, count in self.counts.items():
            whole_course = planning.prescription.fractions == totals[-1] and given < totals[-1]
            totals.append(totals[-1] if whole_course else given + planning.prescription.fractions)
            given += count
        if self.plans_alternate:
            return None
        return self.corrected_total or (totals[-1] if self.count_is_known or totals[-1] == max(totals) else None)

    @cached_property
    def maps(self) -> dict[Planning, PlanMap]:
        return {each: plan_map(each, self.current) for each in self.counts if each is not self.current}

    @cached_property
    def planned(self) -> Floats:
        """What the plans would give in the whole course, or with no total in the fractions so far."""
        counts, earlier = Counter(self.counts), len(self.fractions) - self.counts[self.current]
        counts[self.current] = max((self.total or len(self.fractions)) - earlier, 0)
        return np.sum([count * self._planned[each] for each, count in counts.items()], 0)

    def steps(self) -> Iterator[tuple[Floats, Floats]]:
        """The pairs of doses so far, and projected to the end, after each fraction.

        What remains of a plan is taken to be like its latest fraction, and later plans to be as planned.
        """
        to_come = Counter(self.counts)
        to_come[self.current] += max((self.total or 0) - len(self.fractions), 0)
        so_far = np.zeros_like(self._planned[self.current])
        for (planning, day), alike in groupby(self.fractions, lambda each: (each.planning, each.dose)):
            today = self._of_day(planning, day)
            for fraction in alike:
                to_come[planning] -= 1
                so_far = so_far + np.float32(fraction.share) * today
                later = (n * (today if each is planning else self._planned[each]) for each, n in to_come.items() if n)
                yield so_far, sum(later, so_far)

    @cached_property
    def _planned(self) -> dict[Planning, Floats]:
        doses = {each: each.fraction_dose.values for each in self.counts}
        return {each: self._on_current(each, gy, gy) for each, gy in doses.items()}

    def _of_day(self, planning: Planning, day: ComputedDay | None) -> Floats:
        if day is None:
            return self._planned[planning]
        try:
            stored, planned = StoredDose.read(day.folder), planning.fraction_dose.values
        except SctnodeError as error:
            raise Refused(f"{error} Then run `sctnode dose retry {day.job_id}`.") from None
        if stored.planned.shape != planned.shape or np.abs(stored.planned - planned).max() > 1e-3 * planned.max():
            raise Refused(f"Job {day.job_id} has another planned dose. Run `sctnode dose retry {day.job_id}`.")
        return self._on_current(planning, stored.carried, stored.today)

    def _on_current(self, planning: Planning, deformed: Floats, rigid: Floats) -> Floats:
        if mapping := self.maps.get(planning):
            return np.stack([mapping.deformed(deformed, 0), mapping.rigid(rigid, 0)])
        return np.stack([deformed, rigid])
