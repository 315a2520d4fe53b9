"""Which workers are alive, on which device, and with which model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from sctnode.clock import after, utc_now
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.tables import Worker
from sctnode.periodic import repeating

REPORT_S = 10
SILENT_S = 3 * REPORT_S
REMEMBERED_S = 24 * 3600  # so that its death can be alerted


def live_workers(session: Session, now: datetime) -> list[Worker]:
    return list(session.scalars(select(Worker).where(Worker.seen_at > after(now, -SILENT_S)).order_by(Worker.name)))


def dead_workers(session: Session, now: datetime) -> list[Worker]:
    """The workers that fell silent without signing off, and that none has replaced on their host."""
    workers = session.scalars(select(Worker).order_by(Worker.seen_at, Worker.name)).all()
    successors, dead = sorted(workers, key=lambda each: each.started_at), []
    for worker in (each for each in workers if each.seen_at <= after(now, -SILENT_S)):
        later = (each for each in successors if _place(each) == _place(worker) and each.started_at > worker.seen_at)
        if successor := next(later, None):
            successors.remove(successor)
        else:
            dead.append(worker)
    return dead


def _place(worker: Worker) -> tuple[str, str]:
    return worker.queue, worker.name.partition("@")[2]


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
            session.execute(delete(Worker).where(Worker.seen_at < after(now, -REMEMBERED_S)))
            session.merge(self._row)
