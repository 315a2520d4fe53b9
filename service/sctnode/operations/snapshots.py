"""The database as one SQLite file, whichever kind the node uses. So a backup needs no tool, and fits either kind."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, MetaData, Table, func, select, text
from sqlalchemy.orm import Session

from sctnode.db.database import Database, private_database
from sctnode.db.operation_tables import Backup
from sctnode.db.schema import METADATA
from sctnode.errors import SctnodeError

ROWS_AT_ONCE = 1000
NOT_COPIED = ("alembic_version", "node", "processes", "disk_readings", "workers", "uploads")


@contextmanager
def snapshot_of(database: Database, file: Path, now: datetime) -> Iterator[Database]:
    """Write the rows of one moment into a new file, and open that. No writer waits for it."""
    # Nobody else has the file, so it needs no locks, which a network share may lack. Its caller syncs it.
    connection = _connect(f"{file.absolute().as_uri()}?nolock=1", "journal_mode = MEMORY", "synchronous = OFF")
    with private_database(connection, file.parent) as copy:
        with copy.writing() as target, database.reading() as source:
            sqlite = database.engine.dialect.name == "sqlite"
            source.execute(text("BEGIN" if sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            _copy_rows(source.connection(), target.connection())
            target.add(Backup(at=now))
        yield copy


@contextmanager
def opened_copy(file: Path) -> Iterator[Database]:
    """Open a copy of a snapshot, since opening would migrate that of an earlier release.

    The copy is a file without a name, so nothing is left of it however the process ends.
    """
    with closing(_connect("")) as copy:
        try:
            with closing(_connect(f"{file.absolute().as_uri()}?immutable=1")) as original:
                original.backup(copy)
        except sqlite3.Error as error:
            raise SctnodeError(f"The backup's database cannot be copied: {error}. Check the room in TMPDIR.") from None
        with private_database(copy, file.parent) as database:
            yield database


def _connect(uri: str, *pragmas: str) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(uri, uri=True)
        connection.executescript(";".join(f"PRAGMA {each}" for each in ("foreign_keys = ON", *pragmas)))
    except sqlite3.Error as error:
        raise SctnodeError(f"The backup's database cannot be opened: {error}. Check its folder.") from None
    return connection


def load_snapshot(snapshot: Database, target: Session) -> None:
    """Replace all that the target holds with the snapshot's rows."""
    connection = target.connection()
    for table in reversed(_tables(connection)):
        connection.execute(table.delete())
    with snapshot.reading() as source:
        _copy_rows(source.connection(), connection)


def _tables(connection: Connection) -> list[Table]:
    """The tables to copy, parents first. They are reflected, so that values pass through without being decoded."""
    metadata = MetaData()
    metadata.reflect(connection, only=lambda name, _: name in METADATA.tables and name not in NOT_COPIED)
    return metadata.sorted_tables


def _copy_rows(source: Connection, target: Connection) -> None:
    targets = {table.name: table for table in _tables(target)}
    for table in _tables(source):
        for rows in source.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE)).mappings().partitions():
            target.execute(targets[table.name].insert(), list(map(dict, rows)))
    _continue_numbering(target, _last_job_number(source))


def _last_job_number(connection: Connection) -> int:
    """The last job number that was given out. Its job may be gone, but the audit trail and people still quote it."""
    if connection.dialect.name == "sqlite":
        return connection.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")) or 0
    return connection.scalar(text("SELECT last_value FROM jobs_id_seq WHERE is_called")) or 0


def _continue_numbering(connection: Connection, last_job: int) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = 'jobs'"))
        connection.execute(text("INSERT INTO sqlite_sequence VALUES ('jobs', :last)"), {"last": last_job})
        return
    for table in (each for each in _tables(connection) if "id" in each.c):
        last = last_job if table.name == "jobs" else connection.scalar(select(func.max(table.c.id))) or 0
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last or 1, last > 0)))
