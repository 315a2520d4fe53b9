"""What a person can do to a job. Each takes a writing session, and records who did it."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.config import Config
from sctnode.db.states import Burst, State
from sctnode.db.tables import Job, StoredModel
from sctnode.errors import NotAllowed, NotFound
from sctnode.jobs import bursts
from sctnode.jobs.addresses import is_held_for_its_destination, record_addresses
from sctnode.jobs.lifecycle import move, next_version, start_sending
from sctnode.jobs.reconciling import recompute as convert_again
from sctnode.jobs.reconciling import reconcile, reconcile_if_needed
from sctnode.jobs.transitions import TRANSITIONS
from sctnode.registry.models import find_model, label

MAX_COMMENT_LENGTH = 2000
STEERABLE = [State.WAITING, State.HELD, State.FAILED, State.DELIVERED]


class Action(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"
    RETRY = "retry"
    RESEND = "resend"
    CHOOSE = "choose"
    ALIGN = "align"
    PROCEED = "proceed"
    RECOMPUTE = "recompute"
    CANCEL = "cancel"
    CONVERT_BURST = "convert-burst"
    CANCEL_BURST = "cancel-burst"


def find_job(session: Session, job_id: int) -> Job:
    job = session.get(Job, job_id) if 0 < job_id < 2**31 else None
    if job is None:
        raise NotFound(f"There is no job {job_id}.")
    return job


def possible_actions(job: Job) -> tuple[Action, ...]:
    return tuple(action for action in Action if _obstacle(job, action) is None)


def approve(session: Session, job_id: int, config: Config, now: datetime, actor: str, *, comment: str = "") -> Job:
    job = ready_for(Action.APPROVE, session, job_id, config, now)
    if is_held_for_its_destination(job):
        record_addresses(job, config)
    start_sending(job, config, now, actor)
    job.approved_by = actor
    audit.record(session, actor, "approved", now, job, detail=checked_comment(comment))
    return job


def reject(session: Session, job_id: int, config: Config, now: datetime, actor: str, *, comment: str = "") -> Job:
    """Close a held job without sending it. The comment stays out of the job's reason, which is logged."""
    job = ready_for(Action.REJECT, session, job_id, config, now)
    if not comment.strip():
        raise NotAllowed("A rejection needs a comment that says why.")
    move(job, State.CANCELLED, f"Rejected by {actor}.", now, actor)
    audit.record(session, actor, "rejected", now, job, detail=checked_comment(comment))
    return job


def cancel(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    job = find_job(session, job_id)
    partly = " A planning system may hold some or all of its series." if job.sent_at else ""
    move(job, State.CANCELLED, f"Cancelled by {actor}.{partly}", now, actor)
    audit.record(session, actor, "cancelled", now, job)
    return job


def convert_burst(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    """Let all the old CBCTs that wait with this one go on, and those that are still coming."""
    job = ready_for(Action.CONVERT_BURST, session, job_id, config, now)
    for each in bursts.waiting_burst(session):
        bursts.mark(each, Burst.ACCEPTED, now)
        audit.record(session, actor, "accepted a burst of old CBCTs", now, each)
    reconcile(session, job, config, now, actor)
    return job


def cancel_burst(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    job = ready_for(Action.CANCEL_BURST, session, job_id, config, now)
    for each in bursts.waiting_burst(session):
        cancel(session, each.id, config, now, actor)
    return job


def retry(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    """Send a failed job's series again if it has one, else convert again. A cancelled job gets a new version."""
    job = ready_for(Action.RETRY, session, job_id, config, now)
    audit.record(session, actor, "retried", now, job)
    if job.state is State.CANCELLED:
        job = next_version(session, job, now, actor)
    if job.series_uid is not None:
        record_addresses(job, config)
        start_sending(job, config, now, actor)
        return job
    job.fingerprint = None
    reconcile(session, job, config, now, actor)
    return job


def resend(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    job = ready_for(Action.RESEND, session, job_id, config, now)
    record_addresses(job, config)
    start_sending(job, config, now, actor, again=True)
    audit.record(session, actor, "sent again", now, job)
    return job


def recompute(session: Session, job_id: int, config: Config, now: datetime, actor: str, *, model: str = "") -> Job:
    """Convert again, with the model of that number, name or hash, or else the active one.

    Returns the job that converts.
    """
    job = ready_for(Action.RECOMPUTE, session, job_id, config, now)
    chosen = find_model(session, model) if model else None
    audit.record(session, actor, "recomputed", now, job, detail=label(chosen) if chosen else "The active model")
    return convert_again(session, job, chosen.id if chosen else None, config, now, actor)


def recompute_nonclinical(
    session: Session, held: Sequence[Job], model: StoredModel, config: Config, now: datetime, actor: str
) -> None:
    """Convert held jobs again with the model that made them, once it has been commissioned."""
    for job in held:
        audit.record(session, actor, "recomputed", now, job, detail=label(model))
        convert_again(session, job, model.id, config, now, actor)


def ready_for(action: Action, session: Session, job_id: int, config: Config, now: datetime) -> Job:
    """The job, brought up to date. Raises NotAllowed unless the action can be taken."""
    job = find_job(session, job_id)
    reconcile_if_needed(session, job, config, now)
    if obstacle := _obstacle(job, action):
        raise NotAllowed(obstacle)
    return job


def _obstacle(job: Job, action: Action) -> str | None:
    states, done = {
        Action.APPROVE: ([State.HELD], "approved"),
        Action.REJECT: ([State.HELD], "rejected"),
        Action.RETRY: ([State.FAILED, State.CANCELLED], "retried"),
        Action.RESEND: ([State.DELIVERED], "sent again"),
        Action.CHOOSE: (STEERABLE, "given a planning CT"),
        Action.ALIGN: (STEERABLE, "given an alignment"),
        Action.PROCEED: ([State.WAITING, State.HELD], "converted with what has come"),
        Action.RECOMPUTE: ([State.HELD, State.FAILED, State.DELIVERED, State.CANCELLED], "recomputed"),
        Action.CANCEL: ([state for state in State if State.CANCELLED in TRANSITIONS[state]], "cancelled"),
        Action.CONVERT_BURST: ([State.HELD], "converted with its burst"),
        Action.CANCEL_BURST: ([State.HELD], "cancelled with its burst"),
    }[action]
    if action is Action.CHOOSE and job.flag:
        return None
    if job.superseded:
        return f"Job {job.id} has been replaced by a later version. Act on that one."
    if job.state not in states:
        return f"Job {job.id} is {job.state}, and only a {' or '.join(states)} job can be {done}."
    if action in (Action.APPROVE, Action.REJECT) and job.series_uid is None:
        return f"Job {job.id} has no synthetic CT to {action}. {job.reason}"
    if action in (Action.CONVERT_BURST, Action.CANCEL_BURST) and job.burst is not Burst.WAITING:
        return f"Job {job.id} does not wait in a burst of old CBCTs."
    if action is Action.PROCEED and job.burst is Burst.WAITING:
        return f"Job {job.id} cannot go on alone. {job.reason}"
    if action is Action.ALIGN and job.planning_id is None:
        return f"Job {job.id} has no planning CT yet. Choose that first."
    if action is Action.PROCEED and job.series_uid is not None:
        return f"Job {job.id} has been converted, and waits for nothing."
    return None


def checked_comment(comment: str) -> str:
    if len(comment) > MAX_COMMENT_LENGTH:
        raise NotAllowed(f"A comment has at most {MAX_COMMENT_LENGTH} characters.")
    return "".join(letter for letter in " ".join(comment.split()) if letter.isprintable())
