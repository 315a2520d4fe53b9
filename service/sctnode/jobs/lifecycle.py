"""The one place where a job is created or changes state."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.accounts.audit import NODE
from sctnode.clock import site_clock
from sctnode.config import Config
from sctnode.db.states import DeliveryState, State
from sctnode.db.tables import Delivery, Event, Job, Series
from sctnode.errors import NotAllowed
from sctnode.jobs.tombstones import tombstone_of
from sctnode.jobs.transitions import TRANSITIONS
from sctnode.logs import internal_error

log = logging.getLogger(__name__)

OLD = timedelta(days=1)  # longer than a wrong time zone can make today's CBCT seem


def create_job(session: Session, cbct: Series, now: datetime, actor: str = NODE) -> Job:
    gone, here = tombstone_of(session, cbct.uid), select(func.max(Job.version)).where(Job.cbct_id == cbct.id)
    version = 1 + (session.scalar(here) or (gone.last_version if gone else 0))
    job = Job(cbct=cbct, version=version, state=State.RECEIVING, created_at=now, state_since=now, due_at=now)
    scanned = cbct.header.acquired
    job.fetch_at, job.old_scan = now, bool(scanned and scanned < site_clock(now - OLD))
    session.add(job)
    session.flush()
    _record(job, now, actor)
    return job


def move(job: Job, state: State, reason: str, now: datetime, actor: str = NODE) -> None:
    if state not in TRANSITIONS[job.state]:
        raise NotAllowed(f"Job {job.id} is {job.state}, so it cannot become {state}.")
    job.state, job.reason, job.state_since = state, reason, now
    job.lease = job.lease_until = job.stage = job.progress = None
    job.due_at = now
    _record(job, now, actor)


def fail_on_internal_error(session: Session, job_id: int, error: Exception, now: datetime) -> None:
    reason = internal_error(error, f"Job {job_id}").reason
    if job := session.get(Job, job_id):
        # A held job stays held, since retrying a failed one sends its series without approval.
        if job.state is not State.HELD and State.FAILED in TRANSITIONS[job.state]:
            move(job, State.FAILED, reason, now)
        job.due_at = None


def start_sending(job: Job, config: Config, now: datetime, actor: str = NODE, *, again: bool = False) -> None:
    """Send to each destination that does not have the series, or to all of them `again`."""
    destinations = config.destinations_for(job.cbct.source)
    if not destinations:
        raise NotAllowed(f"The configuration has no [[destinations]] that take the CBCTs of {job.cbct.source}.")
    move(job, State.SENDING, "", now, actor)
    earlier = {delivery.destination: delivery for delivery in job.deliveries}
    job.deliveries = [earlier.get(to.name) or Delivery(destination=to.name) for to in destinations]
    for delivery in job.deliveries:
        if again or delivery.state != DeliveryState.DELIVERED:
            delivery.state, delivery.attempts, delivery.free_at = DeliveryState.PENDING, 0, now
            delivery.lease, delivery.note = None, ""


def next_version(session: Session, job: Job, now: datetime, actor: str = NODE) -> Job:
    """Start over under a new number, since a series that exists is never changed."""
    withdraw_jobs(session, job.cbct, f"Replaced by version {job.version + 1}.", now, actor)
    successor = create_job(session, job.cbct, now, actor)
    successor.chosen_planning_id, successor.chosen_model_id = job.chosen_planning_id, job.chosen_model_id
    successor.chosen_alignment, successor.waits_ended = job.chosen_alignment, job.waits_ended
    successor.addresses = job.addresses
    return successor


def withdraw_jobs(session: Session, cbct: Series, reason: str, now: datetime, actor: str = NODE) -> None:
    """Supersede every version of the CBCT's job, so that nothing more is converted or sent for them."""
    for job in session.scalars(select(Job).where(Job.cbct_id == cbct.id, ~Job.superseded)).all():
        job.superseded = True
        if job.state not in (State.DELIVERED, State.CANCELLED):
            move(job, State.CANCELLED, reason, now, actor)


def last_version_sent(session: Session, job: Job) -> int | None:
    """The newest earlier version of which a planning system may hold slices."""
    earlier = select(Job.version).where(Job.cbct_id == job.cbct_id, Job.version < job.version, Job.sent_at.is_not(None))
    gone = tombstone_of(session, job.cbct.uid)
    return session.scalar(earlier.order_by(Job.version.desc()).limit(1)) or (gone.last_version_sent if gone else None)


def _record(job: Job, now: datetime, actor: str) -> None:
    job.events.add(Event(at=now, state=job.state, reason=job.reason, actor=actor))
    log.info("Job %d is %s. %s", job.id, job.state, job.reason)
