"""The dose role: it finds delivered jobs and changed courses in the database, and computes them one at a time."""

import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

from sqlalchemy import update

from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.course.course_inputs import CourseInputs, course_inputs
from sctnode.course.course_watch import Watermark, patients_between
from sctnode.course.courses import CourseResult, finish_course, mark_courses, next_course
from sctnode.course.daily_doses import DoseClaim, catch_up, claim_dose, finish_dose, jobs_to_queue, next_due, queue
from sctnode.data_dir import result_folder
from sctnode.db.database import Database
from sctnode.db.dose_tables import DailyDose, StoredCourse, StoredRtdose
from sctnode.db.tables import Job
from sctnode.errors import Refused, SctnodeError
from sctnode.periodic import repeating
from sctnode.store.retrieval import fetch_for_dose
from sctnode.workers.dose_process import compute_course, compute_day, in_child
from sctnode.workers.dose_sending import send_due_doses
from sctnode.workers.leases import renewing

LOOK_S = 3


@contextmanager
def recalculating(database: Database, config: Config) -> Iterator[None]:
    task = DoseTask(database, config)
    with (
        repeating("The dose of the day", LOOK_S, task.run),
        repeating("Sending doses", LOOK_S, partial(send_due_doses, database, config, utc_now)),
    ):
        try:
            yield
        finally:
            task.stopping.set()


class DoseTask:
    def __init__(self, database: Database, config: Config, clock: Callable[[], datetime] = utc_now) -> None:
        self._database, self._config, self._clock = database, config, clock
        self._seen = Watermark()
        self.stopping = threading.Event()

    def run(self) -> None:
        """Compute until nothing is due. A course goes first, since its patient's doses of the day are all done."""
        while not self.stopping.is_set():
            self._look()
            if not (self._next_course() or self._next_dose()):
                return

    def _look(self) -> None:
        """Queue what is new. With nothing to do, it keeps no writer waiting."""
        with self._database.reading() as session:
            seen = Watermark.of(session)
            job_ids = jobs_to_queue(session, self._seen.instance_id, self._clock())
            patient_ids = patients_between(session, self._seen, seen, self._clock())
        if job_ids or patient_ids:
            with self._database.writing() as session:
                queue(session, job_ids, self._config, self._clock())
                mark_courses(session, patient_ids)
        self._seen = seen

    def _next_dose(self) -> bool:
        with self._database.reading() as session:
            if (due := next_due(session, self._clock())) is None:
                return False
            patient_id = session.get_one(Job, due.job_id).cbct.patient_id
        fetch_for_dose(self._database, self._config, patient_id)
        with self._database.writing() as session:
            claim = claim_dose(session, self._config, self._clock())
        if claim:
            self._compute(claim)
        return True

    def _compute(self, claim: DoseClaim) -> None:
        config = self._config
        out = result_folder(config.data_dir, claim.job_id, f"dose-{claim.lease}")
        mine = update(DailyDose).where(DailyDose.job_id == claim.job_id, DailyDose.lease == claim.lease)
        with renewing(self._database, config.limits.lease_s, lambda until: mine.values(lease_until=until)):
            outcome = in_child(compute_day, config, claim.inputs, out, self.stopping)
        with self._database.writing() as session:
            ours = finish_dose(session, claim, outcome, config, self._clock())
            dose = session.get(DailyDose, claim.job_id)
        if dose is None:  # the patient has been erased meanwhile
            self._remove([out, config.data_dir / claim.inputs.plan.cache])
        else:
            self._remove(out.parent.glob(f"{claim.job_id}-dose-*") if ours else [out], but=dose.rtdose)

    def _next_course(self) -> bool:
        config = self._config
        with self._database.reading() as session:
            if (before := next_course(session)) is None:
                return False
            inputs = course_inputs(session, before, config)
        if inputs.unused:
            with self._database.writing() as session:
                catch_up(session, [each.job_id for each in inputs.unused], config, self._clock())
                if (course := session.get(StoredCourse, before.patient_id)) is None or course.changes != before.changes:
                    return True
        out = result_folder(config.data_dir, inputs.newest_job_id, f"sum-{uuid.uuid4().hex}")
        changed = inputs.figures_basis(config) != before.figures_basis
        outcome = self._summed(inputs, out) if changed else None
        with self._database.writing() as session:
            course = session.get(StoredCourse, before.patient_id)
            replaced = [config.data_dir / course.rtdose.folder] if course and course.rtdose else []
            if course and (outcome or not changed):
                finish_course(session, course, before.changes, inputs, outcome, config, self._clock())
        if course is None:
            self._remove([out, *(config.data_dir / plan.cache for plan in inputs.plans.values())])
        else:
            self._remove([out, *replaced], but=course.rtdose)
        return True

    def _summed(self, inputs: CourseInputs, out: Path) -> CourseResult | SctnodeError | None:
        if inputs.problem:
            return Refused(inputs.problem)
        return in_child(compute_course, self._config, inputs, out, self.stopping)

    def _remove(self, folders: Iterable[Path], but: StoredRtdose | None = None) -> None:
        for folder in list(folders):
            if but is None or folder != self._config.data_dir / but.folder:
                shutil.rmtree(folder, ignore_errors=True)
