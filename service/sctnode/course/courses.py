"""The stored sum of each patient's course: when it is due, and every change of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.clock import site_time
from sctnode.config import Config
from sctnode.course.cbcts import scanned_at
from sctnode.course.course_inputs import CourseInputs
from sctnode.course.dose_deliveries import offer_rtdose, withdraw_rtdose
from sctnode.db.dose_tables import Correction, DailyDose, DoseState, StoredCourse, StoredRtdose
from sctnode.db.states import UNDER_WAY
from sctnode.db.tables import Job, Series
from sctnode.dose.course_records import MOST_FRACTIONS, CourseDose, CourseHeadline
from sctnode.errors import NotAllowed, Refused, SctnodeError


@dataclass(frozen=True)
class CourseResult:
    figures: CourseDose
    rtdose: StoredRtdose


def mark_courses(session: Session, patient_ids: Iterable[str]) -> None:
    """Note that something may have changed. A patient without a job has no course, and nor has an empty PatientID."""
    for patient_id in set(patient_ids) - {""}:
        if course := session.get(StoredCourse, patient_id):
            course.changes += 1
        elif job_id := session.scalar(select(func.max(Job.id)).join(Job.cbct).where(Series.patient_id == patient_id)):
            day = scanned_at(session.get_one(Job, job_id).cbct).date()
            session.add(StoredCourse(patient_id=patient_id, job_id=job_id, changes=1, last_day=day))
            session.flush()


def next_course(session: Session) -> StoredCourse | None:
    """One that is due, and whose patient has no CBCT or dose of the day under way that would change it again."""
    open_doses = select(DailyDose.job_id).where(DailyDose.state.in_((DoseState.QUEUED, DoseState.RUNNING)))
    open_jobs = select(Job.id).where(Job.state.in_(UNDER_WAY), ~Job.superseded).union(open_doses)
    busy = select(Series.patient_id).join(Job, Job.cbct_id == Series.id).where(Job.id.in_(open_jobs))
    due = StoredCourse.changes != StoredCourse.changes_summed, StoredCourse.patient_id.not_in(busy)
    return session.scalar(select(StoredCourse).where(*due).order_by(StoredCourse.job_id.desc()).limit(1))


def finish_course(
    session: Session,
    course: StoredCourse,
    changes: int,
    inputs: CourseInputs,
    outcome: CourseResult | SctnodeError | None,
    config: Config,
    now: datetime,
) -> None:
    """Record that so many changes are taken in. Without an outcome, they have left the figures as they were."""
    course.changes_summed, course.job_id, course.seen_at = changes, inputs.newest_job_id, inputs.last_moved_at
    course.last_day, course.unused = inputs.last_day, inputs.unused
    if outcome is None:
        return
    # The RTDOSE stays the one that may have been sent, unless the sum itself has changed.
    result = outcome if isinstance(outcome, CourseResult) else None
    if not (result and course.rtdose and course.sum_basis == inputs.sum_basis):
        withdraw_rtdose(session, course.rtdose)
        course.rtdose = result.rtdose if result else None
        if result:
            offer_rtdose(session, session.get_one(Job, max(inputs.days)), result.rtdose, config, now)
    course.sum_basis, course.figures_basis, course.summed_at = inputs.sum_basis, inputs.figures_basis(config), now
    advice = "" if isinstance(outcome, Refused) else f" Then run `sctnode dose retry {max(inputs.days, default=0)}`."
    course.problem, course.figures = ("", result.figures) if result else (f"{outcome}{advice}", None)
    course.headline = CourseHeadline.of(result.figures) if result else None
    course.worry = max((goal.worry for goal in result.figures.goals), default=-1) if result else -1


def correct_count(session: Session, job: Job, correction: Correction, now: datetime, actor: str) -> None:
    """Replace what a physicist has said of the course of this job's patient. It is as of today, unless it has a day."""
    today = site_time(now).date()
    correction = replace(correction, as_of=(as_of := correction.as_of or today))
    if not all(number is None or 1 <= number <= MOST_FRACTIONS for number in (correction.given, correction.total)):
        raise NotAllowed(f"A number of fractions must be from 1 to {MOST_FRACTIONS}.")
    if not (correction.first_day or as_of) <= as_of <= today:
        raise NotAllowed("The course's first day must not be after the day of the count, nor that in the future.")
    mark_courses(session, [job.cbct.patient_id])
    if (course := session.get(StoredCourse, job.cbct.patient_id)) is None:
        raise NotAllowed("This CBCT has no PatientID, so it belongs to no course.")
    said = (
        f"{correction.given} given up to {correction.as_of}" if correction.given else "",
        f"{correction.total} in all" if correction.total else "",
        f"first day {correction.first_day}" if correction.first_day else "",
    )
    course.correction = correction if any(said) else Correction()
    audit.record(
        session, actor, "corrected the fractions", now, job, detail=", ".join(filter(None, said)) or "withdrawn"
    )
