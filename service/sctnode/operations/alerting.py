"""Telling one channel of each alert once, across restarts. It only watches the jobs, so it cannot delay them."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from sctnode.clock import after, utc_now
from sctnode.config import Config
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.operation_tables import Notice
from sctnode.db.tables import Job
from sctnode.operations.channels import Send, channels
from sctnode.operations.conditions import FINDINGS, Alert, AlertKind, current_alerts
from sctnode.operations.processes import live_processes, missing_roles
from sctnode.periodic import repeating
from sctnode.roles import Role

log = logging.getLogger(__name__)

LOOK_S = 5
LOOK_BACK = timedelta(days=7)  # for findings, at a start
OVERLAP = timedelta(minutes=5)  # of two looks: a change is stamped before it is committed, and on another host
RETRY_S = 180  # longer than an attempt can take, so two processes do not both send
MOST_AT_ONCE = 100
DATABASE_PATIENCE_S = 120


@contextmanager
def alerting(database: Database, config: Config, roles: Collection[Role]) -> Iterator[None]:
    """Each channel has its own thread, so that a mail server that hangs does not silence the web hook."""
    with ExitStack() as stack:
        for name, send in channels(config).items():
            channel = Alerting(database, config, name, send)
            task = channel.run if Role.SCHEDULER in roles else channel.stand_in
            stack.enter_context(repeating(f"Alerting by {name}", LOOK_S, task))
        yield


class Alerting:
    def __init__(
        self, database: Database, config: Config, channel: str, send: Send, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self._database, self._config, self._channel, self._send, self._clock = database, config, channel, send, clock
        self._mine = Notice.channel == channel
        self._findings_since = clock() - LOOK_BACK
        self._outage_due_at: datetime | None = None
        self._outage_told = False

    def run(self) -> None:
        now = self._clock()
        try:
            self._note(now)
            due = self._claim(now)
        except DatabaseUnavailable:
            self._tell_of_the_outage(now)
            return
        self._outage_due_at, self._outage_told = None, False
        if due:
            self._send(due)
            log.info("Told by %s: %s", self._channel, ", ".join(alert.key for alert in due))
            with self._database.writing() as session:
                sent = Notice.key.in_([alert.key for alert in due])
                session.execute(update(Notice).where(self._mine, sent).values(due_at=None))

    def stand_in(self) -> None:
        """In a process without the scheduler's role: send the alerts while no scheduler does, that one among them."""
        with suppress(DatabaseUnavailable):  # every process would tell of it, since none can record that it has
            with self._database.reading() as session:
                missing = missing_roles(live_processes(session, self._clock()), self._config)
            if Role.SCHEDULER in missing:
                self.run()

    def _note(self, now: datetime) -> None:
        """Record the alerts that are new, and forget those that have ended. It writes only if there is a change."""
        with self._database.reading() as session:
            current = {each.key: each for each in current_alerts(session, self._config, self._findings_since, now)}
            findings = [key for key, alert in current.items() if alert.kind in FINDINGS]
            relevant = or_(Notice.kind.not_in(FINDINGS), Notice.key.in_(findings))
            known = set(session.scalars(select(Notice.key).where(self._mine, relevant)))
        if known != set(current):
            with self._database.writing() as session:
                session.execute(delete(Notice).where(self._mine, Notice.key.in_(known - set(current))))
                self._add(session, [alert for key, alert in current.items() if key not in known], now)
        self._findings_since = now - OVERLAP

    def _add(self, session: Session, alerts: Sequence[Alert], now: datetime) -> None:
        """Add notices, except those that another process has added meanwhile, or whose job an erasure has taken."""
        taken = set(session.scalars(select(Notice.key).where(self._mine, Notice.key.in_(each.key for each in alerts))))
        job_ids = {None, *session.scalars(select(Job.id).where(Job.id.in_(each.job_id or 0 for each in alerts)))}
        session.add_all(
            Notice(
                channel=self._channel,
                key=alert.key,
                kind=alert.kind,
                job_id=alert.job_id,
                text=alert.text,
                raised_at=now,
                due_at=after(now, alert.patience_s),
            )
            for alert in alerts
            if alert.key not in taken and alert.job_id in job_ids
        )

    def _claim(self, now: datetime) -> list[Alert]:
        due = select(Notice).where(self._mine, Notice.due_at <= now).order_by(Notice.raised_at, Notice.key)
        with self._database.reading() as session:
            if session.scalar(due.limit(1)) is None:
                return []
        with self._database.writing() as session:
            notices = session.scalars(due.limit(MOST_AT_ONCE)).all()
            for notice in notices:
                notice.due_at, notice.attempts = after(now, RETRY_S), notice.attempts + 1
        return [Alert(AlertKind(each.kind), each.key.partition(":")[2], each.text, each.job_id) for each in notices]

    def _tell_of_the_outage(self, now: datetime) -> None:
        """Send the alert that the database is away, which is the one that cannot be recorded there."""
        self._outage_due_at = self._outage_due_at or after(now, DATABASE_PATIENCE_S)
        if now >= self._outage_due_at and not self._outage_told:
            self._outage_due_at = after(now, RETRY_S)
            self._send([Alert(AlertKind.NO_DATABASE, "database", "The database cannot be used, so CBCTs are refused.")])
            self._outage_told = True
