"""The dose of the day of each delivered job: its table, and every change of it. It never touches the job itself."""

import logging
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import exists, func, or_, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.clock import after
from sctnode.config import Config
from sctnode.course.dose_inputs import DoseInputs, inputs_for, pairing_as_converted
from sctnode.db.dose_tables import DailyDose, DoseState
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Kind
from sctnode.dose.alerts import alerts_for
from sctnode.dose.records import DoseChange
from sctnode.errors import Refused, SctnodeError

log = logging.getLogger(__name__)

LOOK_BACK = timedelta(days=7)  # a node that gets this task does not work through its whole past
ATTEMPTS = 3
RETRY = "Then run `sctnode dose retry`."
PLAN_KINDS = (Kind.RTPLAN, Kind.RTSTRUCT)
SETTLED = (DoseState.UNAVAILABLE, DoseState.DONE)  # until a plan or a structure set comes


@dataclass(frozen=True)
class DoseClaim:
    job_id: int
    lease: str
    inputs: DoseInputs


def doses_of(session: Session, job_ids: Iterable[int]) -> dict[int, DailyDose]:
    return {dose.job_id: dose for dose in session.scalars(select(DailyDose).where(DailyDose.job_id.in_(job_ids)))}


def newest_instance_id(session: Session) -> int:
    return session.scalar(select(func.max(Instance.id))) or 0


def jobs_to_queue(session: Session, after_instance_id: int, now: datetime) -> list[int]:
    """Newly delivered jobs, and those whose patient has got a plan or structures since that instance."""
    delivered = select(Job.id).where(
        Job.state == State.DELIVERED, Job.in_planning_system, Job.state_since > now - LOOK_BACK
    )
    revived = (
        select(DailyDose.job_id)
        .join(Job)
        .join(Series, Series.id == Job.cbct_id)
        .join(Instance, Instance.patient_id == Series.patient_id)
        .where(Instance.id > after_instance_id, Instance.kind.in_(PLAN_KINDS))
        .where(DailyDose.state.in_(SETTLED), Instance.id > DailyDose.seen_instance_id, Job.in_planning_system)
    )
    return list(session.scalars(delivered.where(~exists().where(DailyDose.job_id == Job.id)).union(revived)))


def queue(session: Session, job_ids: Sequence[int], config: Config, now: datetime) -> None:
    """Queue these jobs' doses, except those under way and those that were computed with the right plan."""
    known = doses_of(session, job_ids)
    for job in session.scalars(select(Job).where(Job.id.in_(job_ids))).all():
        dose = known.get(job.id)
        if dose and dose.state is DoseState.DONE and _has_its_plan(session, dose, config):
            dose.seen_instance_id = _newest_plan_id(session, job)
        elif dose is None or dose.state in SETTLED:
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
            dose, DoseState.FAILED, f"Its process died {ATTEMPTS} times. Check the node's memory and log. {RETRY}", now
        )
        return None
    job = session.get_one(Job, dose.job_id)
    dose.seen_instance_id = _newest_plan_id(session, job)
    try:
        inputs = inputs_for(session, job, config)
    except Refused as error:
        _move(dose, DoseState.UNAVAILABLE, str(error), now)
        return None
    _move(dose, DoseState.RUNNING, "", now)
    dose.lease, dose.lease_until = uuid.uuid4().hex, after(now, config.limits.lease_s)
    dose.attempts, dose.plan_uid = dose.attempts + 1, inputs.plan_uid
    return DoseClaim(job.id, dose.lease, inputs)


def finish_dose(
    session: Session, claim: DoseClaim, outcome: DoseChange | SctnodeError | None, config: Config, now: datetime
) -> None:
    """Record a recalculation's outcome. Without one, as when the node stops, the dose is queued again."""
    dose = session.get(DailyDose, claim.job_id)
    if dose is None or dose.lease != claim.lease:
        return
    if isinstance(outcome, DoseChange) and _has_its_plan(session, dose, config):
        _move(dose, DoseState.DONE, "", now)
        dose.figures, dose.alerts = outcome, alerts_for(outcome, config.dose)
        if dose.alerts:
            log.warning("Job %d: the dose of the day is past the site's thresholds", claim.job_id)
    elif isinstance(outcome, SctnodeError) and not isinstance(outcome, Refused):
        _move(dose, DoseState.FAILED, f"{outcome} {RETRY}", now)
    elif isinstance(outcome, Refused) and not _more_has_come(session, dose):
        _move(dose, DoseState.UNAVAILABLE, str(outcome), now)
    else:
        _start_over(session, claim.job_id, now)


def _more_has_come(session: Session, dose: DailyDose) -> bool:
    return _newest_plan_id(session, session.get_one(Job, dose.job_id)) > dose.seen_instance_id


def _newest_plan_id(session: Session, job: Job) -> int:
    """Of the patient's plans and structure sets."""
    theirs = Instance.patient_id == job.cbct.patient_id, Instance.kind.in_(PLAN_KINDS)
    return session.scalar(select(func.max(Instance.id)).where(*theirs)) or 0


def _has_its_plan(session: Session, dose: DailyDose, config: Config) -> bool:
    pairing = pairing_as_converted(session, session.get_one(Job, dose.job_id), config)
    return pairing is not None and pairing.plan.uid == dose.plan_uid


def _start_over(session: Session, job_id: int, now: datetime) -> None:
    blank = DailyDose(job_id=job_id, attempts=0, figures=None, alerts=())
    _move(blank, DoseState.QUEUED, "", now)
    session.merge(blank)


def _move(dose: DailyDose, state: DoseState, reason: str, now: datetime) -> None:
    dose.state, dose.reason, dose.state_since, dose.lease, dose.lease_until = state, reason, now, None, None
