"""Noticing the patients whose course may have changed."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.course.daily_doses import LOOK_BACK, PLAN_KINDS
from sctnode.db.tables import Event, Instance, Job, Series
from sctnode.dicom.headers import Kind


@dataclass(frozen=True)
class Watermark:
    """How far the database has been looked through. A new process starts with the last days."""

    event_id: int = 0
    instance_id: int = 0
    flagged: frozenset[int] = frozenset()  # the jobs

    @classmethod
    def of(cls, session: Session) -> "Watermark":
        event_id, instance_id = (session.scalar(select(func.max(table.id))) or 0 for table in (Event, Instance))
        return cls(event_id, instance_id, frozenset(session.scalars(select(Job.id).where(Job.flag.is_not(None)))))


def patients_between(session: Session, before: Watermark, after: Watermark, now: datetime) -> set[str]:
    """Those whose jobs have moved or changed their flag, or for whom a plan, dose or treatment record has come."""
    if before == after:
        return set()
    moved = session.scalars(
        select(Event.job_id).where(Event.id > before.event_id, Event.at > now - LOOK_BACK).distinct()
    )
    of_jobs = select(Series.patient_id).join(Job, Job.cbct_id == Series.id)
    come = Instance.id > before.instance_id, Instance.received_at > now - LOOK_BACK
    objects = select(Instance.patient_id).where(*come, Instance.kind.in_((*PLAN_KINDS, Kind.RTRECORD)))
    return set(session.scalars(of_jobs.where(Job.id.in_({*moved, *(before.flagged ^ after.flagged)})).union(objects)))
