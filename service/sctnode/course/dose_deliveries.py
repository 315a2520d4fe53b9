"""The record of sending our RTDOSEs to the destinations that have the companion `dose`."""

from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from sctnode.clock import after
from sctnode.config import Config
from sctnode.db.dose_tables import DoseDelivery, StoredRtdose
from sctnode.db.states import DeliveryState
from sctnode.db.tables import Job, WrittenSeries
from sctnode.db.uptime import deadline

PAUSE_S = 60


def offer_rtdose(session: Session, job: Job, rtdose: StoredRtdose | None, config: Config, now: datetime) -> None:
    """Send it wherever the job's own series was stored, which has settled that the destination takes such a series."""
    if rtdose is None:
        return
    session.merge(WrittenSeries(uid=rtdose.series_uid))
    stored_at = {each.destination for each in job.deliveries if each.state is DeliveryState.DELIVERED}
    session.add_all(
        DoseDelivery(job_id=job.id, destination=to.name, rtdose=rtdose, created_at=now, due_at=now)
        for to in config.destinations
        if to.name in stored_at and "dose" in to.companions
    )


def withdraw_rtdose(session: Session, rtdose: StoredRtdose | None) -> None:
    if rtdose:
        session.execute(delete(DoseDelivery).where(DoseDelivery.rtdose == rtdose))


def next_delivery(session: Session, now: datetime) -> DoseDelivery | None:
    return session.scalar(select(DoseDelivery).where(DoseDelivery.due_at <= now).order_by(DoseDelivery.id).limit(1))


def record_failure(
    session: Session, delivery: DoseDelivery, problem: str, config: Config, now: datetime, *, retry: bool
) -> None:
    in_time = now < deadline(session, delivery.created_at, config.limits.sending_s, now)
    delivery.note, delivery.due_at = problem, after(now, PAUSE_S) if retry and in_time else None


def unsent_of(session: Session, job_id: int) -> tuple[str, ...]:
    """What keeps each of the job's doses, or a sum that ends with it, from its destination."""
    stuck = select(DoseDelivery).where(DoseDelivery.job_id == job_id, DoseDelivery.note != "").order_by(DoseDelivery.id)
    return tuple(
        f"A dose has not reached {each.destination}: {each.note}. "
        + ("Still trying." if each.due_at else "Put that right, and then run `sctnode dose retry`.")
        for each in session.scalars(stuck)
    )
