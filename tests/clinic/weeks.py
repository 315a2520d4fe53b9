"""A patient's course on a bench, with made-up figures in place of conversions and doses."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from clinic import inline, scans
from clinic.reviews import SHAPE, numbered_review, with_todays_contours
from sctnode.db.dose_tables import DailyDose, DoseState, StoredCourse, StoredRtdose
from sctnode.dose.alerts import alerts_for, exceeded_by
from sctnode.dose.course_records import (
    CourseDose,
    CourseFraction,
    CourseHeadline,
    CourseStructure,
    Dvh,
    DvhFigures,
    GoalResult,
    TrendPoint,
)
from sctnode.dose.records import Agreement, DoseChange, StructureChange
from sctnode.dose.stored_doses import ARRAYS, StoredDose
from sctnode.imaging.findings import BODY_VOLUME, BODY_VOLUME_CHANGE, LARGEST_PATH_CHANGE, Finding
from sctnode.jobs import actions

TOTAL, AXIS_GY = 35, np.linspace(0, 75, 101)
PLANNED_GY, GOAL_GY = 25.0, 26.0  # of the parotid's mean


class Weeks:
    def __init__(self, bench, patient_id, name="Phantom^Head", structures=2):
        self.bench, self.job_ids, self.structures = bench, [], structures
        self.identity = {"PatientID": patient_id, "PatientName": name}
        self.planning, self.first_day = [], date.today() - timedelta(days=TOTAL)

    @property
    def url(self):
        return self.bench.url(f"jobs/{self.job_ids[0]}/course")

    def scan(self, volume_percent=0.0, held=False, cord_percent=0.0, hot_spot_percent=0.0, gy=None):
        """One more CBCT, which is delivered with a dose of the day unless it is held. `gy` gives it images."""
        bench, day = self.bench, self.first_day + timedelta(days=len(self.job_ids))
        inline.catch_up(bench)
        if not self.planning:
            for job in bench.jobs:
                if job.state == "queued":  # another test's, which these older CBCTs would give way to
                    bench.act(actions.cancel, job.id)
            self.planning = scans.planning_ct(2, **self.identity)
            bench.push(*self.planning)
        cbct = scans.varian_cbct(2, AcquisitionDate=f"{day:%Y%m%d}", **self.identity)
        bench.push(*cbct, scans.reg(cbct, self.planning))
        self.job_ids.append(job_id := bench.job.id)
        figures = {
            BODY_VOLUME: 2000,
            BODY_VOLUME_CHANGE: volume_percent,
            f"PTV: {LARGEST_PATH_CHANGE}": volume_percent / 2,
        }
        folder = self._images(job_id, gy) if gy else None
        checks = tuple(Finding(name, None, value) for name, value in figures.items())
        bench.convert(checks=checks, hold_reasons=("Look.",) * held, review=folder)
        if not held:
            bench.send()
            self._dose(job_id, cord_percent, hot_spot_percent, folder)
        return job_id

    def sum(self, parotid_gy=PLANNED_GY):
        """The course, as if its parotid's projected mean had come to that by even steps."""
        numbers = range(1, len(self.job_ids) + 1)
        rows = [
            self._structure("PTV", "target", 70, 69.5),
            self._structure("<u>Parotid", "organ", PLANNED_GY, parotid_gy),
        ]
        rows += [self._structure(f"Organ {n}", "organ", 5 + 1.4 * n, 5 + 1.41 * n) for n in range(2, self.structures)]
        goals = [self._goal(rows[1], GOAL_GY), *(self._goal(each, 45 + n) for n, each in enumerate(rows[2:24:2]))]
        fractions = tuple(
            CourseFraction(n, self.first_day + timedelta(days=n - 1), "Neck", job_id, True)
            for n, job_id in zip(numbers, self.job_ids, strict=True)
        )
        assumed, advice = ("Each day with a CBCT counts as one fraction.",), tuple(g.advice for g in goals if g.advice)
        dose = CourseDose(len(numbers), TOTAL, assumed, fractions, tuple(AXIS_GY), tuple(rows), tuple(goals), advice)
        now, figures = self.bench.now, {"figures": dose, "headline": CourseHeadline.of(dose), "worry": goals[0].worry}
        whose = {"patient_id": self.identity["PatientID"], "job_id": self.job_ids[-1], "last_day": fractions[-1].day}
        with self.bench.database.writing() as session:
            session.merge(StoredCourse(**whose, **figures, changes=1, changes_summed=1, seen_at=now, summed_at=now))

    def _structure(self, name, role, planned_gy, projected_gy):
        def dvh(gy):
            width_gy = gy * (0.015 if role == "target" else 0.25)
            return Dvh(DvhFigures(gy, 1.1 * gy, 0.97 * gy), tuple(50 - 50 * np.tanh((AXIS_GY - gy) / width_gy / 2)))

        given, planned = len(self.job_ids), dvh(planned_gy)
        shares = np.arange(1, given + 1) / given
        trend = tuple(
            TrendPoint(
                n,
                30,
                30 - 4 * share,
                planned.figures,
                dvh(planned_gy + share * (projected_gy - planned_gy)).figures,
                False,
            )
            for n, share in enumerate(shares.tolist(), 1)
        )
        so_far, projected = dvh(projected_gy * given / TOTAL), dvh(projected_gy)
        colour = tuple(np.random.default_rng(round(10 * planned_gy)).integers(0, 256, 3).tolist())
        doses = planned, so_far, projected, so_far.figures, planned.figures
        return CourseStructure(name, role, colour, 30, 100, role == "organ", (), *doses, trend)

    def _goal(self, structure, limit):
        trend = tuple(each.today.mean_gy for each in structure.trend)
        since = next((number for number, gy in enumerate(trend, 1) if gy > limit), None)
        planned, so_far = structure.planned.figures.mean_gy, structure.so_far.figures.mean_gy
        outcome = "missed" if since else "met", trend[-1] - limit, since, trend, ()
        return GoalResult(
            structure.name, "mean", "Gy", False, limit, "a test", planned, so_far, trend[-1], planned, *outcome
        )

    def _dose(self, job_id, cord_percent, hot_spot_percent, folder):
        rows = (
            StructureChange("PTV", "target", 90, -0.5, 0, hot_spot_percent),
            StructureChange("Cord", "organ", 9, 0, 0.4, cord_percent),
        )
        change, settings = DoseChange(Agreement((), 10, 1, 100, 0, 0), rows, ()), self.bench.config.dose
        dose = DailyDose(job_id=job_id, state=DoseState.DONE, reason="", state_since=self.bench.now, figures=change)
        dose.alerts, dose.exceeded = alerts_for(change, settings), exceeded_by(change, settings)
        dose.rtdose = folder and StoredRtdose(f"{folder}/dose.dcm", "", "")
        with self.bench.database.writing() as session:
            session.add(dose)

    def _images(self, job_id, gy):
        """Water. The patient's left half gets `gy` today, and 2 Gy as planned."""
        folder, water = f"results/{job_id}-images", np.zeros(SHAPE, np.int16)
        review = with_todays_contours(replace(numbered_review(), synthetic=water, planning=water))
        review.save(self.bench.config.data_dir / folder)
        left = (np.indices(SHAPE)[2] >= SHAPE[2] // 2).astype(np.float32)
        dose = StoredDose(2 * left, gy * left, gy * left, review.grid)
        (self.bench.config.data_dir / folder / ARRAYS).write_bytes(dose.encoded())
        return folder
