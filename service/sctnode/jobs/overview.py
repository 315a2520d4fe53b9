"""The queue as people and programs read it: one view for the status page, the API and the command line."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload, selectinload

from sctnode.jobs.states import DeliveryState, State
from sctnode.jobs.tables import Job


@dataclass(frozen=True)
class DeliveryView:
    destination: str
    state: DeliveryState
    attempts: int


@dataclass(frozen=True)
class JobView:
    id: int
    version: int
    state: State
    reason: str
    patient_id: str
    patient_name: str
    source: str
    cbct_series_uid: str
    created_at: datetime
    state_since: datetime
    series_uid: str | None
    alignment: str | None
    model: str | None
    commissioned: bool | None
    timings_s: dict[str, float]
    conversion_s: float | None
    turnaround_s: float | None  # from the CBCT's last image to the delivery
    deliveries: tuple[DeliveryView, ...]


def list_jobs(session: Session, state: State | None, limit: int, offset: int = 0) -> list[JobView]:
    """Newest first."""
    query = select(Job).options(joinedload(Job.cbct), selectinload(Job.deliveries)).order_by(Job.id.desc())
    if state is not None:
        query = query.where(Job.state == state)
    return [view_of(job) for job in session.scalars(query.limit(limit).offset(offset))]


def count_jobs(session: Session) -> dict[State, int]:
    counted = dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())
    return {state: counted.get(state, 0) for state in State}


def view_of(job: Job) -> JobView:
    result = job.result
    timed = job.state is State.DELIVERED and not job.superseded
    return JobView(
        id=job.id,
        version=job.version,
        state=job.state,
        reason=job.reason,
        patient_id=job.cbct.patient_id,
        patient_name=job.cbct.header.identity.name,
        source=job.cbct.source,
        cbct_series_uid=job.cbct.uid,
        created_at=job.created_at,
        state_since=job.state_since,
        series_uid=job.series_uid,
        alignment=result.alignment if result else None,
        model=result.model_name if result else None,
        commissioned=result.commissioned if result else None,
        timings_s=result.timings_s if result else {},
        conversion_s=sum(result.timings_s.values()) if result else None,
        turnaround_s=(job.state_since - job.cbct.last_image_at).total_seconds() if timed else None,
        deliveries=tuple(DeliveryView(each.destination, each.state, each.attempts) for each in job.deliveries),
    )
