"""Time limits and ages that count only the time in which the node was running."""

from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.clock import after
from sctnode.db.node_tables import NodeRecord, Outage

SHORTEST_OUTAGE = timedelta(minutes=1)
# A longer outage adds nothing to any age, since it may be a clock that has jumped forward.
LONGEST_BELIEVED_OUTAGE = timedelta(days=1)


def open_outage(session: Session, now: datetime) -> Outage | None:
    """The outage that lasts until now, and that no scheduler has recorded yet."""
    running_at = session.scalar(select(NodeRecord.running_at))
    return Outage(began_at=running_at, ended_at=now) if running_at and now - running_at > SHORTEST_OUTAGE else None


def deadline(session: Session, since: datetime, limit_s: float, now: datetime) -> datetime:
    """When the node will have run for `limit_s` since then."""
    end = after(since, limit_s)
    for outage in _outages(session, since, now) if limit_s else ():
        if outage.began_at < end:
            end += outage.ended_at - max(outage.began_at, since)
    return end


def aged(session: Session, age: timedelta, now: datetime) -> datetime:
    """The moment before which things are surely that old, whatever the clock has done. Delete only by this."""
    before = now - age
    for outage in reversed(_outages(session, None, now)):
        if outage.ended_at > before and (length := outage.ended_at - outage.began_at) > LONGEST_BELIEVED_OUTAGE:
            before -= length
    return before


def _outages(session: Session, since: datetime | None, now: datetime) -> list[Outage]:
    recorded = select(Outage).order_by(Outage.began_at)
    found = session.scalars(recorded.where(Outage.ended_at > since) if since else recorded)
    return [*found, *filter(None, [open_outage(session, now)])]
