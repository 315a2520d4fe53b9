"""The node's running processes: their roles, whether they can use `data_dir`, and that all send to the same places."""

import errno
import hashlib
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.clock import after, utc_now
from sctnode.config import Config
from sctnode.data_dir import RECEIVED, RESULTS
from sctnode.db.data_dir_tie import identity_of, tied_identity, using_data_dir
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.node_tables import NodeRecord, Process
from sctnode.errors import SctnodeError
from sctnode.operations.timekeeping import keep_time
from sctnode.periodic import repeating
from sctnode.roles import Role
from sctnode.workers.presence import SILENT_S

log = logging.getLogger(__name__)

REPORT_S, LOOK_S = 4, 0.5
PRESUMED_DEAD_S = 4 * REPORT_S
REMEMBERED_S = 600
WITHOUT = {
    Role.LISTENER: "No listener is running, so every CBCT is turned away.",
    Role.SCHEDULER: "No scheduler is running, so jobs stand still.",
    Role.DOSE: "No process has the dose role, so no dose is computed.",
}


class OtherRouting(SctnodeError):
    def __init__(self, other: Process) -> None:
        super().__init__(
            f"A process on {other.host} works on these jobs with another AE title or other destinations. "
            "A test node needs a data_dir and a database of its own. "
            "After a change to the configuration, stop all of the node's processes before starting one."
        )


def live_processes(session: Session, now: datetime) -> list[Process]:
    return list(session.scalars(select(Process).where(Process.seen_at > after(now, -SILENT_S)).order_by(Process.host)))


def missing_roles(live: Collection[Process], config: Config) -> dict[Role, str]:
    """The roles that no process has, and what follows from that. The workers report for themselves."""
    running = {role for each in live for role in each.roles.split()} | (set() if config.dose.enabled else {Role.DOSE})
    return {role: text for role, text in WITHOUT.items() if role not in running}


def storage_problems(live: Collection[Process]) -> dict[str, str]:
    """By host."""
    return {each.host: f"On {each.host}, {each.storage_problem}" for each in live if each.storage_problem}


def require_same_routing(session: Session, config: Config, now: datetime) -> None:
    """Raise if the running node sends elsewhere than this configuration says."""
    for process in live_processes(session, now):
        if process.routing != _routing_of(config):
            raise OtherRouting(process)


class ProcessReport:
    """This process's row among the node's. With the scheduler's role it also keeps the node's time."""

    def __init__(self, database: Database, config: Config, roles: Collection[Role]) -> None:
        self._database, self._config, self._keeps_time = database, config, Role.SCHEDULER in roles
        self._row = Process(
            key=uuid.uuid4().hex, host=os.uname().nodename, roles=" ".join(roles), routing=_routing_of(config)
        )
        self._rivals = select(Process).where(Process.routing != self._row.routing)
        self.displaced: OtherRouting | None = None  # a rival started while this process was presumed dead
        with database.reading() as session:
            self._identity = identity_of(session.connection())

    @property
    def can_store(self) -> bool:
        return self._row.storage_problem is None

    @contextmanager
    def announced(self) -> Iterator[None]:
        """Raises OtherRouting if a running process sends elsewhere."""
        with using_data_dir(self._config.data_dir):
            self._join()
            try:
                with repeating("The process's report", REPORT_S, self.report):
                    yield
            finally:
                with suppress(DatabaseUnavailable), self._database.writing() as session:
                    session.execute(delete(Process).where(Process.key == self._row.key))

    def report(self) -> None:
        problem = _storage_problem(self._config, self._identity)
        if problem and problem != self._row.storage_problem:
            log.error("%s", problem)
        self._row.storage_problem = problem
        with self._database.writing() as session:
            if rival := session.scalar(self._rivals):
                self.displaced = OtherRouting(rival)
            else:
                self._record(session, utc_now())

    def _join(self) -> None:
        """A rival that was killed has left its row. Watching that tells it from a live one, by no clock."""
        first_seen, until = None, time.monotonic() + PRESUMED_DEAD_S
        while True:
            with self._database.writing() as session:
                rivals = session.scalars(self._rivals).all()
                first_seen = first_seen or {each.key: each.seen_at for each in rivals}
                if alive := [each for each in rivals if each.seen_at != first_seen.get(each.key)]:
                    raise OtherRouting(alive[0])
                if not rivals or time.monotonic() > until:
                    session.execute(delete(Process).where(Process.key.in_(first_seen)))
                    self._audit_a_change(session)
                    self._record(session, utc_now())
                    return
            time.sleep(LOOK_S)

    def _audit_a_change(self, session: Session) -> None:
        node = session.scalars(select(NodeRecord)).one()
        if node.routing not in (None, self._row.routing):
            places = ", ".join(f"{to.name} ({to.address})" for to in self._config.destinations)
            detail = f"{self._config.dicom.ae_title} now sends to {places or 'nobody'}"
            audit.record(session, audit.NODE, "changed the destinations", utc_now(), detail=detail)
            log.info("The AE title or the destinations have changed: %s", detail)
        node.routing = self._row.routing

    def _record(self, session: Session, now: datetime) -> None:
        if self._keeps_time:
            keep_time(session, now)
        self._row.seen_at = now
        session.execute(delete(Process).where(Process.seen_at < after(now, -REMEMBERED_S)))
        session.merge(self._row)


def _routing_of(config: Config) -> str:
    """A hash of all that decides who gets which series, and under whose name."""
    places = [
        (to.name, to.address, sorted(to.sources or ()), to.accept_uncommissioned, to.form) for to in config.destinations
    ]
    return hashlib.sha256(repr((config.dicom.ae_title, sorted(places))).encode()).hexdigest()


def _storage_problem(config: Config, identity: str) -> str | None:
    received = config.data_dir / RECEIVED
    try:
        if tied_identity(config.data_dir) != identity:
            return "data_dir is no longer this database's folder. Check that its disk is mounted."
        for folder in (received, config.data_dir / RESULTS, *received.glob(utc_now().date().isoformat())):
            tempfile.TemporaryFile(dir=folder, prefix=".").close()
    except SctnodeError as error:
        return str(error)
    except OSError as error:
        if error.errno != errno.ENOSPC:  # a full disk has its own alert
            return f"data_dir cannot be written ({error.strerror}), so CBCTs are refused. Check its disk and owner."
    return None
