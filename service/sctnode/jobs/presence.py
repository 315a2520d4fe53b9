"""Which workers are alive, on which device, and with which model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from sctnode.jobs.chores import repeating
from sctnode.jobs.clock import after, utc_now
from sctnode.jobs.database import Database, DatabaseUnavailable
from sctnode.jobs.tables import Worker

REPORT_S = 10
SILENT_S = 3 * REPORT_S


def live_workers(session: Session, now: datetime) -> list[Worker]:
    return list(session.scalars(select(Worker).where(Worker.seen_at > after(now, -SILENT_S)).order_by(Worker.name)))


class Presence:
    """This process's row among the workers."""

    def __init__(self, database: Database, queue: str) -> None:
        self.name = f"{queue}-{os.getpid()}@{os.uname().nodename}"
        self._database = database
        self._row = Worker(name=self.name, queue=queue, started_at=utc_now())

    def uses(self, model_name: str, model_hash: str, device: str) -> None:
        self._row.model_name, self._row.model_hash, self._row.device = model_name, model_hash, device

    @contextmanager
    def announced(self) -> Iterator[None]:
        self._report()
        try:
            with repeating("The worker's report", REPORT_S, self._report):
                yield
        finally:
            with suppress(DatabaseUnavailable), self._database.writing() as session:
                session.execute(delete(Worker).where(Worker.name == self.name))

    def _report(self) -> None:
        self._row.seen_at = now = utc_now()
        with self._database.writing() as session:
            session.execute(delete(Worker).where(Worker.seen_at < after(now, -SILENT_S)))
            session.merge(self._row)
