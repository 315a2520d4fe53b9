"""When the disk will be full, if it goes on filling as it has."""

from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from sctnode.db.node_tables import DiskReading
from sctnode.store.disk import Disk

LOOK_BACK = timedelta(days=14)  # whole weeks, since nothing comes at weekends
SHORTEST_HISTORY, BETWEEN_READINGS = timedelta(days=1), timedelta(hours=6)


def record_reading(session: Session, disk: Disk, now: datetime) -> None:
    session.execute(delete(DiskReading).where(~DiskReading.at.between(now - LOOK_BACK, now)))
    if not session.scalar(select(func.count()).where(DiskReading.at > now - BETWEEN_READINGS)):
        session.add(DiskReading(at=now, free_bytes=disk.free_bytes))


def days_until_full(session: Session, disk: Disk, now: datetime) -> float | None:
    """Until objects are refused. None without a day's readings, or if the disk is not filling."""
    recent = select(DiskReading).where(DiskReading.at.between(now - LOOK_BACK, now - SHORTEST_HISTORY))
    # From the most that was free, so that enlarging the disk does not hide how it has filled since.
    start = session.scalar(recent.order_by(DiskReading.free_bytes.desc(), DiskReading.at).limit(1))
    if start is None or start.free_bytes <= disk.free_bytes:
        return None
    bytes_a_day = (start.free_bytes - disk.free_bytes) / ((now - start.at) / timedelta(days=1))
    return max(disk.free_bytes - disk.reserve_bytes, 0) / bytes_a_day
