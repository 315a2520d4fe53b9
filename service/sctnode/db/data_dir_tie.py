"""The tie between a database and its `data_dir`. With any other database, every file there would seem a stray."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, select

from sctnode.config import Config
from sctnode.data_dir import RECEIVED
from sctnode.db.node_tables import NodeRecord
from sctnode.db.operation_tables import RemovedSeries
from sctnode.db.tables import Instance
from sctnode.dicom.folders import sync
from sctnode.errors import SctnodeError

TIE_FILE, RUNNING_LOCK = "database-id", "running.lock"
FILES_TRIED = 100


def identity_of(connection: Connection) -> str:
    return connection.execute(select(NodeRecord.identity)).scalar_one()


def tied_identity(data_dir: Path) -> str | None:
    """The identity of the database that the folder belongs to, or None if it has not been tied to one."""
    try:
        return (data_dir / TIE_FILE).read_text("ascii", "replace").strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SctnodeError(f"data_dir {data_dir} cannot be read: {error.strerror}.") from None


def require_match(connection: Connection, config: Config) -> None:
    """Raise unless the folder is this database's. One that is not tied yet must hold what the database names."""
    identity, tied = identity_of(connection), tied_identity(config.data_dir)
    if tied is not None:
        if tied != identity:
            raise another_databases_folder(config)
    elif paths := connection.scalars(select(Instance.path).order_by(Instance.id.desc()).limit(FILES_TRIED)).all():
        if not any((config.data_dir / path).exists() for path in paths):
            raise SctnodeError(
                f"data_dir {config.data_dir} lacks this database's files. Correct data_dir, or mount its disk. If the "
                f"files are lost, restore a backup into a new database, or go on without them by writing {identity} "
                f"into {config.data_dir / TIE_FILE}."
            )
    elif _has_objects(config.data_dir) and not connection.scalar(select(RemovedSeries.uid_hash).limit(1)):
        raise another_databases_folder(config)


def another_databases_folder(config: Config) -> SctnodeError:
    used = "the one in database_url" if config.database_url else "the embedded one, since database_url is not set here"
    return SctnodeError(
        f"data_dir {config.data_dir} belongs to another database than {used}. Use the same database_url or "
        "SCTNODE_DATABASE_URL as the node's service. To change databases, restore a backup into the new one. "
        "To start anew, give an empty data_dir."
    )


def tie(connection: Connection, data_dir: Path) -> None:
    """Record that the folder is this database's. The connection must be a writer's, so that none does it beside."""
    identity, draft = identity_of(connection), data_dir / f".{TIE_FILE}"
    try:
        draft.write_text(f"{identity}\n")
        draft.chmod(0o600)
        with suppress(PermissionError):  # root may run the first command after an upgrade, and the service must read it
            os.chown(draft, data_dir.stat().st_uid, -1)
        sync(draft)
        draft.replace(data_dir / TIE_FILE)
        sync(data_dir)
    except OSError as error:
        raise SctnodeError(f"data_dir {data_dir} cannot be written: {error.strerror}.") from None


@contextmanager
def using_data_dir(data_dir: Path, *, alone: bool = False) -> Iterator[None]:
    """Hold the lock that the node's processes share, and that a restore needs `alone`, whatever their databases."""
    try:
        lock = (data_dir / RUNNING_LOCK).open("a+")
    except OSError as error:
        raise SctnodeError(f"data_dir {data_dir} cannot be written: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            busy = "A node is running on {}. Stop it, and then restore." if alone else "{} is being restored."
            raise SctnodeError(busy.format(data_dir)) from None
        yield


def _has_objects(data_dir: Path) -> bool:
    return any((data_dir / RECEIVED).glob("*/*.dcm"))
