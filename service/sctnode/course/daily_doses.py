"""The dose of the day of each delivered job: its table, and every change of it. It never touches the job itself."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import exists, func, or_, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.clock import after
from sctnode.config import Config
from sctnode.course.courses import mark_courses
from sctnode.course.dose_deliveries import offer_rtdose, withdraw_rtdose
from sctnode.course.dose_inputs import DoseInputs, inputs_for
from sctnode.course.dose_views import doses_of
from sctnode.db.dose_tables import DailyDose, DoseState, StoredRtdose
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Kind
from sctnode.dose.alerts import alerts_for, exceeded_by
from sctnode.dose.course_records import DayDose
from sctnode.dose.records import DoseChange
from sctnode.errors import Refused, SctnodeError

log = logging.getLogger(__name__)

LOOK_BACK = timedelta(days=7)  # a node that gets this task does not work through its whole past
ATTEMPTS = 3
RETRY = "Then run `sctnode dose retry`."
PLAN_KINDS = (Kind.RTPLAN, Kind.RTSTRUCT, Kind.RTDOSE)
SETTLED = (DoseState.UNAVAILABLE, DoseState.DONE)  # until a plan, a structure set or a dose comes


@dataclass(frozen=True)
class DoseClaim:
    job_id: int
    lease: str
    inputs: DoseInputs


@dataclass(frozen=True)
class DoseResult:
    change: DoseChange
    gy: DayDose | None = None
    rtdose: StoredRtdose | None = None
    why_no_gy: str = ""


def jobs_to_queue(session: Session, after_instance_id: int, now: datetime) -> list[int]:
    """Newly delivered jobs, and those whose patient has got a plan, structures or a dose since that instance."""
    # It is asked every few seconds, so neither query may read every job's row, or every dose that was ever computed.
    recent = select(Job.id).where(Job.state == State.DELIVERED, Job.state_since > now - LOOK_BACK)
    without_a_dose = recent.where(~exists().where(DailyDose.job_id == Job.id)).correlate(None)
    delivered = session.scalars(select(Job.id).where(Job.id.in_(without_a_dose), Job.in_planning_system)).all()
    come = Instance.id > after_instance_id, Instance.kind.in_(PLAN_KINDS), Instance.received_at > now - LOOK_BACK
    overtaken = (
        select(DailyDose.job_id, DailyDose.state)
        .join(Job)
        .join(Series, Series.id == Job.cbct_id)
        .join(Instance, Instance.patient_id == Series.patient_id)
        .where(*come, Series.patient_id.in_(select(Instance.patient_id).where(*come).correlate(None)))
        .where(Instance.id > DailyDose.seen_instance_id, Job.in_planning_system)
    )
    return sorted({*delivered, *(job_id for job_id, state in session.execute(overtaken) if state in SETTLED)})


def queue(session: Session, job_ids: Sequence[int], config: Config, now: datetime) -> None:
    """Queue these jobs' doses, except those under way and those that were computed from the right files."""
    known = doses_of(session, job_ids)
    for job in session.scalars(select(Job).where(Job.id.in_(job_ids))).all():
        dose = known.get(job.id)
        if dose and dose.state is DoseState.DONE and _has_its_plan(session, dose, config):
            dose.seen_instance_id = _newest_plan_id(session, job)
        elif dose.state in SETTLED if dose else _is_complete(job):
            _start_over(session, job.id, now)


def catch_up(session: Session, job_ids: Sequence[int], config: Config, now: datetime) -> None:
    """Queue those of a course's delivered jobs that have no dose, or none in Gy though there is a planned one now."""
    known = doses_of(session, job_ids)
    for job in session.scalars(select(Job).where(Job.id.in_(job_ids), Job.in_planning_system)).all():
        dose = known.get(job.id)
        in_percent = dose and dose.state is DoseState.DONE and dose.basis is None
        can_be_in_gy = in_percent and (inputs := _inputs_now(session, job, config)) and inputs.plan.basis
        if can_be_in_gy or (dose is None and _is_complete(job)):
            _start_over(session, job.id, now)


def retry(session: Session, job_id: int, now: datetime, actor: str) -> None:
    job = session.get(Job, job_id)
    if job is None or job.state is not State.DELIVERED:
        raise SctnodeError(f"There is no delivered job {job_id}. The dose of the day is computed after delivery.")
    audit.record(session, actor, "asked for the dose of the day again", now, job)
    _start_over(session, job_id, now)


def next_due(session: Session, now: datetime) -> DailyDose | None:
    """The dose to compute next. The newest comes first, since it is what the physicist waits for."""
    due = or_(
        DailyDose.state == DoseState.QUEUED, (DailyDose.state == DoseState.RUNNING) & (DailyDose.lease_until < now)
    )
    return session.scalar(select(DailyDose).where(due).order_by(DailyDose.job_id.desc()).limit(1))


def claim_dose(session: Session, config: Config, now: datetime) -> DoseClaim | None:
    """Take the next that is due. None if there is none, or if that one cannot be computed."""
    if (dose := next_due(session, now)) is None:
        return None
    if dose.attempts >= ATTEMPTS:
        _move(
            session,
            dose,
            DoseState.FAILED,
            f"Its process died {ATTEMPTS} times. Check the node's memory and log. {RETRY}",
            now,
        )
        return None
    job = session.get_one(Job, dose.job_id)
    dose.seen_instance_id = _newest_plan_id(session, job)
    try:
        inputs = inputs_for(session, job, config)
    except Refused as error:
        _move(session, dose, DoseState.UNAVAILABLE, str(error), now)
        return None
    _move(session, dose, DoseState.RUNNING, "", now)
    dose.lease, dose.lease_until = uuid.uuid4().hex, after(now, config.limits.lease_s)
    dose.attempts, dose.plan_uid, dose.basis = dose.attempts + 1, inputs.plan.uid, inputs.plan.basis
    return DoseClaim(job.id, dose.lease, inputs)


def finish_dose(
    session: Session, claim: DoseClaim, outcome: DoseResult | SctnodeError | None, config: Config, now: datetime
) -> bool:
    """Record an outcome, and return whether the dose is still this claim's.

    Without one, as when the node stops, the dose is queued again.
    """
    dose = session.get(DailyDose, claim.job_id)
    if dose is None or dose.lease != claim.lease:
        return False
    job = session.get_one(Job, claim.job_id)
    if isinstance(outcome, DoseResult) and _inputs_now(session, job, config) == claim.inputs:
        _move(session, dose, DoseState.DONE, outcome.why_no_gy, now)
        dose.figures, dose.gy, dose.rtdose = outcome.change, outcome.gy, outcome.rtdose
        dose.alerts, dose.exceeded = alerts_for(outcome.change, config.dose), exceeded_by(outcome.change, config.dose)
        offer_rtdose(session, job, outcome.rtdose, config, now)
        if dose.alerts:
            log.warning("Job %d: the dose of the day is past the site's thresholds", claim.job_id)
    elif isinstance(outcome, SctnodeError) and not isinstance(outcome, Refused):
        _move(session, dose, DoseState.FAILED, f"{outcome} {RETRY}", now)
    elif isinstance(outcome, Refused) and not _more_has_come(session, dose):
        _move(session, dose, DoseState.UNAVAILABLE, str(outcome), now)
    else:
        _start_over(session, claim.job_id, now)
    return True


def _is_complete(job: Job) -> bool:
    """A job's deformation and contours may be stored a little after its series has been sent."""
    return job.review_lease_until is None


def _more_has_come(session: Session, dose: DailyDose) -> bool:
    return _newest_plan_id(session, session.get_one(Job, dose.job_id)) > dose.seen_instance_id


def _newest_plan_id(session: Session, job: Job) -> int:
    """Of the patient's plans, structure sets and doses."""
    theirs = Instance.patient_id == job.cbct.patient_id, Instance.kind.in_(PLAN_KINDS)
    return session.scalar(select(func.max(Instance.id)).where(*theirs)) or 0


def _inputs_now(session: Session, job: Job, config: Config) -> DoseInputs | None:
    try:
        return inputs_for(session, job, config)
    except Refused:
        return None


def _has_its_plan(session: Session, dose: DailyDose, config: Config) -> bool:
    inputs = _inputs_now(session, session.get_one(Job, dose.job_id), config)
    return inputs is not None and (inputs.plan.uid, inputs.plan.basis) == (dose.plan_uid, dose.basis)


def _start_over(session: Session, job_id: int, now: datetime) -> None:
    if dose := session.get(DailyDose, job_id):
        withdraw_rtdose(session, dose.rtdose)
    blank = DailyDose(job_id=job_id, attempts=0, figures=None, gy=None, rtdose=None, alerts=(), exceeded=())
    _move(session, blank, DoseState.QUEUED, "", now)
    session.merge(blank)


def _move(session: Session, dose: DailyDose, state: DoseState, reason: str, now: datetime) -> None:
    dose.state, dose.reason, dose.state_since, dose.lease, dose.lease_until = state, reason, now, None, None
    mark_courses(session, [session.get_one(Job, dose.job_id).cbct.patient_id])
