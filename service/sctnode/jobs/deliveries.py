"""The record of sending a job's series to each destination: claims, retries and the outcome."""

import uuid
from datetime import datetime

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from sctnode.clock import after, in_words
from sctnode.config import Config, Limits
from sctnode.db.states import DeliveryState, State
from sctnode.db.tables import Delivery, Event, Job
from sctnode.db.uptime import deadline
from sctnode.jobs.lifecycle import move
from sctnode.method import METHOD_VERSION
from sctnode.reasons import ReasonCode
from sctnode.registry.model_coverage import covered_scan_types
from sctnode.registry.models import model_with_hash

MAX_BACKOFF_S = 60
AT_ONCE = 4  # attempts at one destination, so that one that hangs cannot take all of a worker's threads


def pending(job: Job) -> list[Delivery]:
    return [delivery for delivery in job.deliveries if delivery.state is DeliveryState.PENDING]


def hold_if_method_changed(job: Job, config: Config, now: datetime) -> None:
    """Hold a series that an upgrade has overtaken on its way out.

    One that a planning system may hold in part is finished, and so is one that a person has approved.
    """
    if job.state is not State.SENDING or job.sent_at or job.approved_by or job.result is None:
        return
    strict = any(not to.accept_uncommissioned for to in config.destinations_for(job.cbct.source))
    if strict and job.result.method != METHOD_VERSION:
        reason = (
            f"Its series was made by method {job.result.method}, and had not been sent when the node changed to method "
            f"{METHOD_VERSION}. Recompute it once the model is commissioned again, or approve it as it is."
        )
        job.deliveries = []
        move(job, State.HELD, ReasonCode.METHOD_CHANGED.tag(reason), now)


def hold_if_model_withdrawn(session: Session, job: Job, now: datetime) -> None:
    """Hold a series that was made under a commissioning that is withdrawn, even if it is approved or partly sent.

    A newer commissioning that leaves out its body site or protocol counts as a withdrawal.
    It is held once. Whoever approves it then knows of the withdrawal.
    """
    if job.state is not State.SENDING or not (job.result and job.result.commissioned and pending(job)):
        return
    model = model_with_hash(session, job.result.model_hash)
    if model is None or not any(each.withdrawn_at or each.terms.left_out for each in model.commissionings):
        return
    if model.not_withdrawn and covered_scan_types(model).keys() >= set(job.result.scan_types):
        return  # such a scan is still covered, or is again
    reason = ReasonCode.MODEL_WITHDRAWN.tag(
        "The commissioning of its model has been withdrawn, and its series is not marked NONCLINICAL. "
        "Recompute it with another model, or approve it as it is."
    )
    if not session.scalar(select(Event.id).where(Event.job_id == job.id, Event.reason == reason).limit(1)):
        move(job, State.HELD, reason, now)


def claim_delivery(session: Session, job: Job, limits: Limits, now: datetime) -> Delivery | None:
    """Take a delivery that is due and whose destination has room for another, or return None if there is none."""
    hold_if_model_withdrawn(session, job, now)
    due = (delivery for delivery in pending(job) if job.state is State.SENDING and delivery.free_at <= now)
    delivery = next((each for each in due if _under_way(session, each.destination, now) < AT_ONCE), None)
    if delivery is None:
        return None
    delivery.lease, delivery.free_at = uuid.uuid4().hex, after(now, limits.lease_s)
    delivery.attempts += 1
    return delivery


def wake_next_delivery(session: Session, destination: str, now: datetime) -> None:
    """After an attempt has ended, wake the job whose turn it is at this destination."""
    waiting = _open().where(Delivery.destination == destination, Delivery.free_at <= now)
    if delivery := session.scalar(_in_turn(waiting).limit(1)):
        delivery.job.due_at = now


def overdue_job_ids(session: Session, before: datetime) -> list[int]:
    """The jobs with a pending delivery that was due before that time."""
    waiting = _open().with_only_columns(Delivery.job_id).where(Delivery.free_at < before)
    return list(session.scalars(_in_turn(waiting)))


def record_success(session: Session, delivery: Delivery, note: str, now: datetime) -> None:
    delivery.state, delivery.note, delivery.lease = DeliveryState.DELIVERED, note, None
    for version in session.scalars(select(Job).where(Job.cbct_id == delivery.job.cbct_id)):
        version.in_planning_system = version is delivery.job
        version.flag = version.flag if version is delivery.job else None
    _settle(delivery.job, now)


def record_failure(delivery: Delivery, problem: str, now: datetime, *, retry: bool) -> None:
    delivery.note, delivery.lease = problem, None
    if retry:
        delivery.free_at = after(now, min(2 ** min(delivery.attempts - 1, 10), MAX_BACKOFF_S))
    else:
        delivery.state = DeliveryState.FAILED
    _settle(delivery.job, now)


def give_up_overdue(session: Session, job: Job, limits: Limits, now: datetime) -> None:
    if now >= deadline(session, job.state_since, limits.sending_s, now):
        for delivery in pending(job):
            if delivery.free_at <= now:
                delivery.state, delivery.lease = DeliveryState.FAILED, None
                delivery.note = f"{delivery.note or 'no worker sent it'}, for {in_words(limits.sending_s)}"
    _settle(job, now)


def _open() -> Select[Delivery]:
    sending = select(Job.id).where(Job.state == State.SENDING).correlate(None)
    return select(Delivery).where(Delivery.job_id.in_(sending), Delivery.state == DeliveryState.PENDING)


def _in_turn(waiting: Select) -> Select:
    """Today's CBCTs first, and then whichever has waited longest."""
    return waiting.join(Delivery.job).order_by(Job.old_scan, Delivery.free_at)


def _under_way(session: Session, destination: str, now: datetime) -> int:
    leased = _open().where(Delivery.destination == destination, Delivery.lease.is_not(None), Delivery.free_at > now)
    return len(session.scalars(leased).all())


def _settle(job: Job, now: datetime) -> None:
    if job.state is not State.SENDING:
        return
    notes = " ".join(f"{delivery.destination}: {delivery.note}." for delivery in job.deliveries if delivery.note)
    if pending(job):
        job.reason = f"{notes} Still trying." if notes else ""
        job.due_at = now
    elif all(delivery.state is DeliveryState.DELIVERED for delivery in job.deliveries):
        move(job, State.DELIVERED, notes, now)
    else:
        move(job, State.FAILED, ReasonCode.NOT_DELIVERED.tag(f"{notes} Put that right, then retry."), now)
