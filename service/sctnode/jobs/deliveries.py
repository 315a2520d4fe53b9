"""The record of sending a job's series to each destination: claims, retries and the outcome."""

import uuid
from datetime import datetime

from sctnode.config import Limits
from sctnode.jobs.clock import after, in_words
from sctnode.jobs.lifecycle import move
from sctnode.jobs.states import DeliveryState, State
from sctnode.jobs.tables import Delivery, Job

MAX_BACKOFF_S = 60


def pending(job: Job) -> list[Delivery]:
    return [delivery for delivery in job.deliveries if delivery.state is DeliveryState.PENDING]


def claim_delivery(job: Job, limits: Limits, now: datetime) -> Delivery | None:
    """Take a delivery that is due, or return None if there is none."""
    delivery = next((delivery for delivery in pending(job) if delivery.free_at <= now), None)
    if job.state is not State.SENDING or delivery is None:
        return None
    delivery.lease, delivery.free_at = uuid.uuid4().hex, after(now, limits.lease_s)
    delivery.attempts += 1
    return delivery


def record_success(delivery: Delivery, note: str, now: datetime) -> None:
    delivery.state, delivery.note, delivery.lease = DeliveryState.DELIVERED, note, None
    _settle(delivery.job, now)


def record_failure(delivery: Delivery, problem: str, now: datetime, *, retry: bool) -> None:
    delivery.note, delivery.lease = problem, None
    if retry:
        delivery.free_at = after(now, min(2 ** min(delivery.attempts - 1, 10), MAX_BACKOFF_S))
    else:
        delivery.state = DeliveryState.FAILED
    _settle(delivery.job, now)


def give_up_overdue(job: Job, limits: Limits, now: datetime) -> None:
    if now >= after(job.state_since, limits.sending_s):
        for delivery in pending(job):
            if delivery.free_at <= now:
                delivery.state, delivery.lease = DeliveryState.FAILED, None
                delivery.note = f"{delivery.note or 'no worker sent it'}, for {in_words(limits.sending_s)}"
    _settle(job, now)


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
        move(job, State.FAILED, f"{notes} Put that right, then retry.", now)
