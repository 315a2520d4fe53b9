"""Sessions on SQLite or Postgres, with the same guarantees on both."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import SQLITE_ERROR
from sqlite3 import Connection as SQLiteConnection
from typing import TypeVar

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.data_dir import DATABASE, make_data_dir
from sctnode.db.data_dir_tie import another_databases_folder, require_match, tie, tied_identity
from sctnode.db.file_systems import require_local
from sctnode.db.migrations import migrate
from sctnode.errors import SctnodeError

BUSY_S = 60
INSUFFICIENT_PRIVILEGE = "42501"  # Postgres counts it among the programming errors
RETRY_WRITE_S, RETRY_PAUSE_S = 600, 0.5
# A process that freezes must not keep the writers' turn, and a commit must reach the disk on any server.
# Both are set for the transaction alone, since a pooler such as PgBouncer refuses start-up options and shares sessions.
_TAKE_THE_WRITERS_LOCK = f"""SELECT
    set_config('idle_in_transaction_session_timeout', '30s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
    pg_advisory_xact_lock({int.from_bytes(b"sctnode")})"""

Outcome = TypeVar("Outcome")


class DatabaseUnavailable(SctnodeError):
    """The database cannot be reached or used just now."""


@dataclass(frozen=True)
class Database:
    engine: Engine
    # This process's writers queue here, where they hold no connection and SQLite does not have them poll.
    _turn: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with _explained(), Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A `transaction`, for the ORM."""
        with self.transaction() as connection, orm_on(connection) as session:
            yield session

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A transaction that is committed durably at the end, and that no other writer runs beside.

        Writes last milliseconds. Taking turns makes every read-then-write safe, such as a claim, or a late slice
        against a finishing conversion, and leaves no order of locks to get wrong.
        """
        first = "BEGIN IMMEDIATE" if self.engine.dialect.name == "sqlite" else _TAKE_THE_WRITERS_LOCK
        if not self._turn.acquire(timeout=BUSY_S):
            raise DatabaseUnavailable(f"The database has been busy for {BUSY_S} s. Check it and its disk.")
        try:
            with _explained(), self.engine.begin() as connection:
                connection.exec_driver_sql(first)
                yield connection
        finally:
            self._turn.release()

    def write_with_retry(self, write: Callable[[Session], Outcome]) -> Outcome:
        """Run `write` in a transaction, and retry while the database is unavailable.

        It records work that is done. `write` must be idempotent, since a commit that fails may still have gone through.
        """
        deadline = time.monotonic() + RETRY_WRITE_S
        while True:
            try:
                with self.writing() as session:
                    return write(session)
            except DatabaseUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_PAUSE_S)


@contextmanager
def orm_on(connection: Connection) -> Iterator[Session]:
    """A session within the connection's transaction. It flushes at the end, and leaves the commit to that."""
    with Session(connection, expire_on_commit=False) as session, session.begin():
        yield session


@contextmanager
def open_database(config: Config, *, to_restore: bool = False) -> Iterator[Database]:
    """Connect, and create the tables or bring them up to date.

    It refuses a database and a `data_dir` that do not belong together, unless it is `to_restore` a backup into them.
    """
    make_data_dir(config.data_dir)
    if url := config.database_url:
        database = Database(_postgres(url.get_secret_value()))
    else:
        require_local(path := config.data_dir / DATABASE)
        if not to_restore and tied_identity(config.data_dir) and not path.exists():
            raise another_databases_folder(config)
        database = Database(_sqlite(path))
    try:
        with database.transaction() as connection:
            migrate(connection, config.data_dir)
            if not to_restore:
                require_match(connection, config)  # before the commit, so that a wrong database is left as it was
        if not to_restore and not tied_identity(config.data_dir):
            with database.transaction() as connection:
                tie(connection, config.data_dir)
        yield database
    finally:
        database.engine.dispose()


@contextmanager
def private_database(connection: SQLiteConnection, files: Path) -> Iterator[Database]:
    """An up-to-date database on one connection, which it closes. `files` has the objects that its rows name."""
    engine = create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool, hide_parameters=True)
    database = Database(engine)
    try:
        with database.transaction() as transaction:
            migrate(transaction, files)
        yield database
    finally:
        engine.dispose()


def _sqlite(path: Path) -> Engine:
    # data_dir may have existed, open to others. SQLite gives its other files this one's mode, and says what is wrong.
    with suppress(OSError):
        path.touch(mode=0o600, exist_ok=False)
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": BUSY_S}, hide_parameters=True, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: SQLiteConnection, _: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")

    return engine


def _postgres(url: str) -> Engine:
    try:
        parsed = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise SctnodeError("database_url is not a URL like postgresql+psycopg://USER@HOST:PORT/DATABASE.") from None
    # A server that has lost power or its network closes no connection, and the default is to wait for hours.
    dead_peer = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 25_000}
    defaults = {key: value for key, value in {"connect_timeout": 10, **dead_peer}.items() if key not in parsed.query}
    # Behind a pooler, the next transaction may run in a session that lacks the statements prepared in this one.
    connect_args = defaults | {"prepare_threshold": None}
    return create_engine(parsed, connect_args=connect_args, pool_pre_ping=True, hide_parameters=True)


def _is_our_mistake(error: DBAPIError) -> bool:
    """Whether a working database has rejected the statement, so that waiting would not help."""
    denied = getattr(error.orig, "sqlstate", None) == INSUFFICIENT_PRIVILEGE
    malformed = getattr(error.orig, "sqlite_errorcode", None) == SQLITE_ERROR
    return malformed or (isinstance(error, IntegrityError | DataError | ProgrammingError) and not denied)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PoolTimeout:
        raise DatabaseUnavailable("The database answers too slowly: all connections to it are in use.") from None
    except DBAPIError as error:
        if _is_our_mistake(error):
            raise
        # Only the first line: the driver's details can quote a row.
        cause = str(error.orig).partition("\n")[0]
        raise DatabaseUnavailable(f"The database cannot be used ({cause}). Check it and database_url.") from None
