"""Recording the node's outages, and mending its timers when the clock has been set back."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from sctnode.clock import CLOCK_SKEW, in_words, is_future
from sctnode.db.account_tables import LoginAttempt
from sctnode.db.node_tables import NodeRecord, Outage, Process
from sctnode.db.operation_tables import Backup
from sctnode.db.schema import METADATA
from sctnode.db.states import UNDER_WAY
from sctnode.db.tables import Job, Series, Transfer, Worker
from sctnode.db.uptime import open_outage

log = logging.getLogger(__name__)

# The columns, of any table, that say when something is to happen next.
TIMERS = ("due_at", "fetch_at", "free_at", "lease_until", "review_lease_until")


def keep_time(session: Session, now: datetime) -> None:
    """Record that a scheduler is running now. Call it before its first look, and every few seconds."""
    node = session.scalars(select(NodeRecord)).one()
    if outage := open_outage(session, now):
        session.merge(outage)
        _redate_restores(session, now)
        length = in_words((now - outage.began_at).total_seconds())
        log.warning("The node was down for %s, or its clock has jumped. Time limits leave that time out", length)
    elif node.running_at and is_future(node.running_at, now):
        _reset_timers(session, now)
        _redate_restores(session, now)
        _move_transfers_back(session, node.running_at - now, now)
        length = in_words((node.running_at - now).total_seconds())
        log.warning("The clock has been set back by %s. The timers that lay in the future are reset", length)
    elif node.running_at and node.running_at > now:
        return  # another host's clock is a little ahead, and the difference is no outage
    node.running_at = now


def _reset_timers(session: Session, now: datetime) -> None:
    """Bring back what was set under the later clock. Records of the past stay: this clock may be the wrong one."""
    future = now + CLOCK_SKEW
    for table in METADATA.tables.values():
        for timer in (column for column in table.c if column.name in TIMERS):
            session.execute(table.update().where(timer > future).values({timer: now}))
    for statement in (
        update(Job).where(Job.state.in_(UNDER_WAY), Job.state_since > now).values(state_since=now),
        update(Job).where(Job.state.in_(UNDER_WAY)).values(needs_reconciling=True, due_at=now),
        delete(Outage).where(Outage.began_at >= now),
        update(Outage).where(Outage.ended_at > now).values(ended_at=now),
        delete(Worker).where(Worker.seen_at > future),
        delete(Process).where(Process.seen_at > future),
        delete(LoginAttempt).where(LoginAttempt.at > future),
    ):
        session.execute(statement, execution_options={"synchronize_session": False})


def _redate_restores(session: Session, now: datetime) -> None:
    """A restore that is dated in the future would hold every CBCT until then, and one before its backup none."""
    misdated = (Backup.restored_at > now + CLOCK_SKEW) | ((Backup.restored_at < Backup.at) & (Backup.at <= now))
    session.execute(update(Backup).where(misdated).values(restored_at=now))


def _move_transfers_back(session: Session, jump: timedelta, now: datetime) -> None:
    """A series broke off if a transfer's last activity follows its last release, so those times keep their order."""
    future = now + CLOCK_SKEW
    ahead = (Series.released_at > future) | Series.id.in_(select(Transfer.series_id).where(Transfer.active_at > future))
    for series in session.scalars(select(Series).where(ahead)).all():
        series.released_at = series.released_at and series.released_at - jump
        for transfer in session.scalars(select(Transfer).filter_by(series_id=series.id)).all():
            transfer.active_at -= jump
