"""Reconciling a job: bringing its state and inputs in line with the objects that the node holds now."""

from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.accounts.audit import NODE
from sctnode.config import Config
from sctnode.db.states import State
from sctnode.db.tables import Job
from sctnode.jobs.flags import accept, new_doubts, update_flag
from sctnode.jobs.lifecycle import move, next_version
from sctnode.jobs.pairing import objects_of, pairing_of
from sctnode.jobs.readiness import Verdict, assess
from sctnode.jobs.transitions import TRANSITIONS


def reconcile(session: Session, job: Job, config: Config, now: datetime, actor: str = NODE) -> None:
    job.needs_reconciling = False
    if job.superseded or job.state is State.CANCELLED:
        if job.in_planning_system:
            update_flag(session, job, pairing_of(session, job, objects_of(session, job.cbct, config)), now)
        return
    verdict = assess(session, job, config, now)
    unchanged = verdict.fingerprint == job.fingerprint
    if job.series_uid is not None:
        outdated = _is_outdated(job, verdict)
        if job.in_planning_system:
            update_flag(session, job, verdict.pairing, now)
        elif not outdated:
            accept(job, verdict.pairing)
        if outdated:
            reconcile(session, next_version(session, job, now), config, now, actor)
    elif unchanged and verdict.state is State.QUEUED:
        job.inputs = verdict.inputs
    elif not (unchanged and job.state is State.FAILED):
        _follow(job, verdict, now, actor)


def reconcile_if_needed(session: Session, job: Job, config: Config, now: datetime) -> None:
    """Reconcile the job if objects have come since the scheduler last did. Call it before acting on a job."""
    if job.needs_reconciling:
        reconcile(session, job, config, now)


def recompute(session: Session, job: Job, model_id: int | None, config: Config, now: datetime, actor: str) -> Job:
    """Convert again with that model, or with the active one. Return the job that does: a new version, if need be."""
    if job.series_uid is not None or job.state is State.CANCELLED:
        job = next_version(session, job, now, actor)
    job.chosen_model_id, job.fingerprint = model_id, None
    reconcile(session, job, config, now, actor)
    return job


def _is_outdated(job: Job, verdict: Verdict) -> bool:
    """Whether a converted job needs a new version. One that is delivered is only flagged for a mere doubt."""
    changed = verdict.fingerprint != job.fingerprint
    if job.state is State.DELIVERED:
        return changed and not verdict.pairing.obstacle
    return changed or bool(new_doubts(job, verdict.pairing)) or _doubts_are_lifted(job, verdict)


def _doubts_are_lifted(job: Job, verdict: Verdict) -> bool:
    """Whether the doubts that held the job have gone, as when a series that broke off was sent again whole."""
    if job.state is not State.HELD or not job.inputs or not verdict.inputs:
        return False
    of_pairing = job.inputs.pairing and job.inputs.pairing.doubts and not verdict.pairing.doubts
    return bool(of_pairing or (job.inputs.doubts and not verdict.inputs.doubts))


def _follow(job: Job, verdict: Verdict, now: datetime, actor: str) -> None:
    """Put a job that has no series into the verdict's state. A conversion that is running loses its lease."""
    target = verdict.state
    if target is State.RECEIVING and job.state is not State.RECEIVING:
        target = State.WAITING
    if job.state is target and target is not State.QUEUED:
        job.reason = verdict.reason
    else:
        if target not in TRANSITIONS[job.state]:
            move(job, State.WAITING, "", now, actor)
        move(job, target, verdict.reason, now, actor)
    job.inputs, job.attempts, job.planning_id = verdict.inputs, 0, verdict.planning_id
    job.awaits_planning_ct = verdict.awaits_planning_ct
    job.fingerprint = verdict.fingerprint if target is State.QUEUED else None
    job.due_at, job.fetch_at = verdict.until or now, job.fetch_at or now
