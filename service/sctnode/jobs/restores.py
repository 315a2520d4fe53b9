"""Which CBCTs may have been delivered between a backup and its restore, so that the node has forgotten it."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.clock import site_clock
from sctnode.db.operation_tables import Backup
from sctnode.db.tables import Job, Series
from sctnode.reasons import ReasonCode

# A scanner's times name no zone. The zone furthest east is 14 hours ahead of UTC, and its clock may be fast.
FURTHEST_AHEAD = timedelta(hours=15)
IMPOSSIBLY_AHEAD = timedelta(days=2)
UNDATED_DOUBT = timedelta(days=30)  # how long after a restore a CBCT without a believable date is held
# A clock shows the site's time if no scan seems to have arrived before it was made, and a few arrived promptly.
FAST_BY, PROMPTLY, PROMPT_SCANS, SCANS_COMPARED = timedelta(minutes=10), timedelta(minutes=15), 3, 200
SITE_CLOCK_AHEAD = timedelta(minutes=90)  # what such a clock may hide, and a change of summer time that it has missed


def restore_doubt(session: Session, job: Job) -> str | None:
    """Why to hold a job whose CBCT may have existed by the last restore, or None."""
    restored_at = session.scalar(select(func.max(Backup.restored_at)))
    if restored_at is None or not _may_have_existed(session, job, restored_at):
        return None
    return ReasonCode.RESTORED_FROM_BACKUP.tag(
        "The node was restored from a backup, and may have delivered this CBCT after that was made. "
        "Approve it only if the planning system has no synthetic CT of it."
    )


def _may_have_existed(session: Session, job: Job, restored_at: datetime) -> bool:
    scanned = job.cbct.header.acquired
    if scanned is None or scanned.replace(tzinfo=UTC) > job.created_at + IMPOSSIBLY_AHEAD:
        return job.created_at <= restored_at + UNDATED_DOUBT
    if job.created_at <= restored_at:
        return True
    if scanned.replace(tzinfo=UTC) > restored_at + FURTHEST_AHEAD:
        return False
    is_later = scanned > site_clock(restored_at + SITE_CLOCK_AHEAD)
    return not (is_later and _shows_site_time(session, job.cbct, restored_at))


def _shows_site_time(session: Session, cbct: Series, restored_at: datetime) -> bool:
    """Whether the arrivals of that scanner's latest CBCTs bear out that its clock is in the node's zone."""
    arrivals = select(Series.header, Job.created_at).join(Job.cbct).where(Series.source == cbct.source)
    latest = arrivals.where(Job.version == 1).order_by(Job.id.desc()).limit(SCANS_COMPARED)
    delays = [
        (site_clock(arrived) - header.acquired, arrived <= restored_at)
        for header, arrived in session.execute(latest)
        if header.acquired and header.station_name == cbct.header.station_name
    ]
    # Scans that are sent again after the restore may seem prompt by chance, so only earlier ones bear it out.
    prompt = sum(is_earlier and delay <= PROMPTLY for delay, is_earlier in delays)
    return prompt >= PROMPT_SCANS and all(delay >= -FAST_BY for delay, _ in delays)
