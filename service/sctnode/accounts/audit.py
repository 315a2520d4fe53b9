"""The audit trail: who did what, to which job and patient, and when."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import datetime, timedelta

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from sctnode.clock import utc_now
from sctnode.db.account_tables import AuditEntry
from sctnode.db.database import Database
from sctnode.db.tables import Job
from sctnode.searching import folded
from sctnode.spreadsheets import csv_lines

# An open page asks again every few seconds, and a review fetches hundreds of slices.
ONE_VIEW = timedelta(minutes=15)
VIEWED = "viewed"
NODE = "node"  # the actor of what no person did


@dataclass(frozen=True)
class AuditView:
    id: int
    at: datetime
    actor: str
    action: str
    job_id: int | None
    patient_id: str
    detail: str


@dataclass(frozen=True)
class AuditFilter:
    actor: str = ""
    job_id: int | None = None
    patient_id: str = ""
    hide_views: bool = False


def record(
    session: Session,
    actor: str,
    action: str,
    now: datetime,
    job: Job | None = None,
    patient_id: str = "",
    detail: str = "",
) -> None:
    """Add an entry. Call it in the transaction of the action itself, so that neither happens without the other."""
    job_id, patient_id = (job.id, job.cbct.patient_id) if job else (None, patient_id)
    session.add(AuditEntry(at=now, actor=actor, action=action, job_id=job_id, patient_id=patient_id, detail=detail))


def record_view(database: Database, actor: str, what: str, now: datetime, job_id: int | None = None) -> None:
    """Record that patient data is shown, before it is. The same view by the same person counts once within ONE_VIEW."""
    action = f"{VIEWED} {what}"
    same = AuditEntry.at > now - ONE_VIEW, AuditEntry.actor == actor, AuditEntry.action == action
    earlier = select(AuditEntry.id).where(*same, AuditEntry.job_id.is_not_distinct_from(job_id)).limit(1)
    with database.reading() as session:
        if session.scalar(earlier):
            return
    with database.writing() as session:
        if not session.scalar(earlier):
            record(session, actor, action, now, session.get(Job, job_id) if job_id else None)


def read_trail(session: Session, wanted: AuditFilter, limit: int | None, offset: int = 0) -> list[AuditView]:
    """Newest first."""
    return [AuditView(*row) for row in session.execute(_query(session, wanted).limit(limit).offset(offset))]


def export_trail(database: Database, wanted: AuditFilter, actor: str) -> Iterator[str]:
    """The lines of a CSV file."""

    def entries() -> Iterator[AuditView]:
        older = query
        while True:
            with database.reading() as session:
                batch = [AuditView(*row) for row in session.execute(older)]
            if not batch:
                return
            yield from batch
            older = query.where(AuditEntry.id < batch[-1].id)

    with database.writing() as session:
        record(session, actor, "exported the audit trail", utc_now())
    with database.reading() as session:
        query = _query(session, wanted).limit(1000)
    return csv_lines([field.name for field in fields(AuditView)], entries())


def forget_patient(session: Session, patient_id: str) -> None:
    """Keep who did what to which job number, and drop the ID and the comments, which can name the patient."""
    theirs = AuditEntry.patient_id == patient_id, AuditEntry.patient_id != ""
    session.execute(update(AuditEntry).where(*theirs).values(patient_id="", detail=""))


def _query(session: Session, wanted: AuditFilter) -> Select:
    query = select(*(getattr(AuditEntry, field.name) for field in fields(AuditView))).order_by(AuditEntry.id.desc())
    if wanted.job_id:
        query = query.where(AuditEntry.job_id == wanted.job_id)
    for column, text in ((AuditEntry.actor, wanted.actor), (AuditEntry.patient_id, wanted.patient_id)):
        if text:
            spellings = session.scalars(select(column).distinct())
            query = query.where(column.in_([each for each in spellings if folded(each) == folded(text)]))
    return query.where(~AuditEntry.action.startswith(VIEWED)) if wanted.hide_views else query
