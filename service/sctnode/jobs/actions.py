"""What a person can do to a job. Each takes a writing session, and records who did it."""

from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.jobs.holdings import planning_cts_of
from sctnode.jobs.lifecycle import NotAllowed, move, next_version, start_sending
from sctnode.jobs.review import catch_up, review
from sctnode.jobs.states import State
from sctnode.jobs.tables import Job


def find_job(session: Session, job_id: int) -> Job:
    job = session.get(Job, job_id) if 0 < job_id < 2**31 else None
    if job is None:
        raise NotAllowed(f"There is no job {job_id}.")
    return job


def approve(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    job = _current(session, job_id, config, now)
    _require(job, State.HELD, "approved")
    if job.series_uid is None:
        raise NotAllowed(f"Job {job.id} has no synthetic CT to approve. {job.reason}")
    start_sending(job, config, now, actor)
    job.approved_by = actor
    return job


def cancel(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    job = find_job(session, job_id)
    partly = " A planning system may hold some or all of its series." if job.sent_at else ""
    move(job, State.CANCELLED, f"Cancelled by {actor}.{partly}", now, actor)
    return job


def retry(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    """Send a failed job's series again if it has one, else convert again. A cancelled job gets a new version."""
    job = _current(session, job_id, config, now)
    if job.state is State.CANCELLED:
        job = next_version(session, job, now, actor)
    else:
        _require(job, State.FAILED, "retried")
    if job.series_uid is not None:
        start_sending(job, config, now, actor)
        return job
    job.fingerprint = None
    review(session, job, config, now, actor)
    return job


def resend(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    job = _current(session, job_id, config, now)
    _require(job, State.DELIVERED, "sent again")
    start_sending(job, config, now, actor, again=True)
    return job


def choose_planning_ct(
    session: Session, job_id: int, config: Config, now: datetime, actor: str, *, series_id: int
) -> Job:
    """Return the job that converts with it: a new version, if this one already has a series."""
    job = _current(session, job_id, config, now)
    if job.state not in (State.WAITING, State.HELD, State.FAILED):
        raise NotAllowed(f"Job {job.id} is {job.state}. A planning CT is chosen for a waiting, held or failed job.")
    if series_id not in [series.id for series in planning_cts_of(session, job.cbct)]:
        raise NotAllowed(f"{series_id} is not a planning CT of this patient. `sctnode jobs show {job.id}` lists them.")
    if job.series_uid is not None:
        if series_id == job.planning_id:
            raise NotAllowed(f"Job {job.id} was already converted with planning CT {series_id}.")
        job = next_version(session, job, now, actor)
    job.chosen_planning_id = series_id
    review(session, job, config, now, actor)
    return job


def _current(session: Session, job_id: int, config: Config, now: datetime) -> Job:
    job = find_job(session, job_id)
    catch_up(session, job, config, now)
    if job.superseded:
        raise NotAllowed(f"Job {job.id} has been replaced by a later version. Act on that one.")
    return job


def _require(job: Job, state: State, done: str) -> None:
    if job.state is not state:
        raise NotAllowed(f"Job {job.id} is {job.state}, and only a {state} job can be {done}.")
