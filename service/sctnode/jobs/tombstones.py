"""Tombstones: what the node remembers of a CBCT whose jobs were removed, or were lost in a restore."""

import hashlib
from datetime import UTC, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.db.operation_tables import Backup, RemovedSeries
from sctnode.db.tables import Job
from sctnode.reasons import ReasonCode

CLOCK_ERROR = timedelta(days=1)  # of a scanner, whose times name no zone


def uid_hash(series_uid: str) -> str:
    return hashlib.sha256(series_uid.encode()).hexdigest()


def tombstone_of(session: Session, series_uid: str) -> RemovedSeries | None:
    return session.get(RemovedSeries, uid_hash(series_uid))


def restore_doubt(session: Session, job: Job) -> str | None:
    """Why to hold a job that may have been delivered between a backup and its restore, or None."""
    scanned = job.cbct.header.acquired and job.cbct.header.acquired.replace(tzinfo=UTC)
    for backup in session.scalars(select(Backup).where(Backup.restored_at.is_not(None))):
        assert backup.restored_at is not None
        local_end = backup.restored_at.astimezone().replace(tzinfo=UTC)
        if job.created_at <= backup.at or (scanned and backup.at - CLOCK_ERROR <= scanned <= local_end):
            return ReasonCode.RESTORED_FROM_BACKUP.tag(
                "The node was restored from a backup, and may have delivered this CBCT after that was made. "
                "Approve it only if the planning system has no synthetic CT of it."
            )
    return None
