"""Tombstones: what the node remembers of a series that was removed, or of a CBCT whose jobs were lost in a restore."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.db.operation_tables import Backup, RemovedSeries
from sctnode.db.tables import Job
from sctnode.reasons import ReasonCode

# A scanner's times name no zone. The zone furthest east is 14 hours ahead of UTC, and its clock may be fast.
FURTHEST_AHEAD = timedelta(hours=15)
IMPOSSIBLY_AHEAD = timedelta(days=2)
UNDATED_DOUBT = timedelta(days=30)  # how long after a restore a CBCT without a believable date is held


def uid_hash(uid: str) -> str:
    return hashlib.sha256(uid.encode()).hexdigest()


def tombstone_of(session: Session, series_uid: str) -> RemovedSeries | None:
    return session.get(RemovedSeries, uid_hash(series_uid))


def lacks_removed_images(session: Session, series_uid: str, image_uids: Iterable[str]) -> bool:
    """Whether these images are only the rest of a series whose first part was removed. That leaves no gap."""
    gone = tombstone_of(session, series_uid)
    return bool(gone and gone.first_image_hash and gone.first_image_hash not in map(uid_hash, image_uids))


def restore_doubt(session: Session, job: Job) -> str | None:
    """Why to hold a job that may have been delivered between a backup and its restore, or None.

    That is so of any CBCT that may have existed by the restore, in whichever zone it was scanned.
    """
    restored_at = session.scalar(select(func.max(Backup.restored_at)))
    if restored_at is None:
        return None
    scanned = job.cbct.header.acquired and job.cbct.header.acquired.replace(tzinfo=UTC)
    if scanned and scanned <= job.created_at + IMPOSSIBLY_AHEAD:
        existed = scanned <= restored_at + FURTHEST_AHEAD or job.created_at <= restored_at
    else:
        existed = job.created_at <= restored_at + UNDATED_DOUBT
    reason = (
        "The node was restored from a backup, and may have delivered this CBCT after that was made. "
        "Approve it only if the planning system has no synthetic CT of it."
    )
    return ReasonCode.RESTORED_FROM_BACKUP.tag(reason) if existed else None
