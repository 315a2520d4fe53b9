"""Sessions on SQLite or Postgres, with the same guarantees on both."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection as SQLiteConnection

from sqlalchemy import URL, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.jobs.files import DATABASE, make_data_dir
from sctnode.jobs.migrations import migrate

_WRITER_LOCK = int.from_bytes(b"sctnode")


class DatabaseUnavailable(SctnodeError):
    """The database cannot be reached or used just now."""


@dataclass(frozen=True)
class Database:
    engine: Engine

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with _explained(), Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction that is committed durably at the end, and that no other writer runs beside.

        Writes last milliseconds. Taking turns makes every read-then-write safe, such as a claim, or a late
        slice against a finishing conversion, and leaves no order of locks to get wrong.
        """
        with _explained(), Session(self.engine, expire_on_commit=False) as session, session.begin():
            if self.engine.dialect.name == "sqlite":
                session.execute(text("BEGIN IMMEDIATE"))
            else:
                session.execute(text(f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"))
            yield session


@contextmanager
def open_database(config: Config) -> Iterator[Database]:
    """Connect, and create the tables or bring them up to date."""
    make_data_dir(config.data_dir)
    url = config.database_url
    database = Database(_postgres(url.get_secret_value()) if url else _sqlite(config.data_dir / DATABASE))
    try:
        with database.writing() as session:
            migrate(session.connection())
        yield database
    finally:
        database.engine.dispose()


def _sqlite(path: Path) -> Engine:
    # data_dir may have existed, open to others. SQLite gives its other files this one's mode, and says what is wrong.
    with suppress(OSError):
        path.touch(mode=0o600, exist_ok=False)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": 60}, hide_parameters=True, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: SQLiteConnection, _: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")

    return engine


def _postgres(url: str) -> Engine:
    try:
        parsed = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise SctnodeError("database_url is not a URL like postgresql+psycopg://USER@HOST:PORT/DATABASE.") from None
    # A process that freezes inside a transaction must not keep the writers' turn.
    options = "-c idle_in_transaction_session_timeout=30s -c synchronous_commit=on"
    connect_args = {"connect_timeout": 10, "options": options}
    return create_engine(parsed, connect_args=connect_args, pool_pre_ping=True, hide_parameters=True)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        # Only the first line: the driver's details can quote a row.
        cause = str(error.orig).partition("\n")[0]
        raise DatabaseUnavailable(f"The database cannot be used ({cause}). Check it and database_url.") from None
