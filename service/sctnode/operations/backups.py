"""Backups of a running node, and restoring one.

Each backup is a whole folder, laid out like `data_dir`. A file that the one before has too is a hard link to that.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.clock import CLOCK_SKEW
from sctnode.compression import is_compressed
from sctnode.config import Config
from sctnode.data_dir import DATABASE, MODELS, RECEIVED, REPORTS, RESULTS, sha256_of
from sctnode.db.account_tables import Account
from sctnode.db.data_dir_tie import tie, using_data_dir
from sctnode.db.database import Database
from sctnode.db.node_tables import NodeRecord
from sctnode.db.operation_tables import Backup
from sctnode.db.tables import Instance, Job
from sctnode.dicom.files import files_below
from sctnode.dicom.folders import sync
from sctnode.errors import SctnodeError
from sctnode.operations.precautions import last_backup
from sctnode.operations.removal import keeping_files, remove_path
from sctnode.operations.snapshots import load_snapshot, opened_copy, snapshot_of
from sctnode.workers.presence import live_workers

SUMS = "SHA256SUMS"  # as `sha256sum --check` reads it
ORIGINAL_SUMS = "SHA256SUMS.uncompressed"  # of the compressed files' original bytes, as the database has them
NUMBER = "NUMBER"  # its place among the backups in its folder
KEPT = (RECEIVED, RESULTS, MODELS, REPORTS)
NAME_FORMAT, NAME_PATTERN = "%Y-%m-%dT%H%M%SZ", "????-??-??T??????Z"
_SUM_LINE = re.compile(rf"([0-9a-f]{{64}})  ({re.escape(DATABASE)}|(?:{'|'.join(KEPT)})(?:/[^./][^/]*)+)")


@dataclass(frozen=True)
class Copied:
    backup: Path
    files: int
    faulty: list[str]  # missing or damaged where they were copied from


def back_up(database: Database, config: Config, folder: Path, actor: str, now: datetime) -> Copied:
    if folder.resolve().is_relative_to(config.data_dir.resolve()):
        raise SctnodeError("A backup inside data_dir would be lost with it. Give a folder on another disk.")
    staging, backup = folder / ".partial", _named(folder, now)
    with _explained("The backup cannot be made"), keeping_files(config.data_dir):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if backup.exists():
            raise SctnodeError(f"{backup} was made within this second. Try again.")
        remove_path(staging)  # of a backup that was killed
        staging.mkdir(mode=0o700)
        try:
            previous = _made_last(folder, now)
            (staging / NUMBER).write_text(f"{_number_of(previous) + 1 if previous else 1}\n")
            sync(staging / NUMBER)
            files, faulty = _fill(staging, database, config.data_dir, previous, now)
            staging.rename(backup)
        finally:
            remove_path(staging)
        sync(folder)
    with database.writing() as session:
        session.add(Backup(at=now))
        audit.record(session, actor, "made a backup", now, detail=str(backup.absolute()))
    return Copied(backup, files, faulty)


def remove_old_backups(database: Database, folder: Path, keep: int) -> list[Path]:
    """Remove all but the backups that were made last.

    Only those that this database made count, so that a node that starts anew does not remove the lost one's.
    """
    with database.reading() as session:
        times = session.scalars(select(Backup.at).group_by(Backup.at).order_by(func.max(Backup.id)))
        made = [_named(folder, at) for at in times]
    kept = [backup for backup in made if (backup / SUMS).exists()][-keep:]
    old = [backup for backup in made if backup.exists() and backup not in kept]
    for backup in old:
        remove_path(backup / SUMS)  # first, so that what is half removed is no backup
        remove_path(backup)
    return old


def restore(database: Database, config: Config, folder: Path, actor: str, now: datetime) -> Copied:
    """Restore one backup, or the last in a folder of them. It can be repeated if it is cut short."""
    with _explained("The backup cannot be read"):
        backup = folder if (folder / SUMS).exists() else _made_last(folder, now)
    if backup is None:
        raise SctnodeError(f"{folder} holds no backup. Give the folder that `sctnode backup` wrote to.")
    with database.reading() as session:
        _require_unused(session, now)
    with _explained("The backup cannot be restored"), using_data_dir(config.data_dir, alone=True):
        sums = _read_sums(backup)
        if not _has_sum(backup / DATABASE, sums.pop(DATABASE, "")):
            raise SctnodeError(f"The database in {backup} is damaged. Restore an earlier backup.")
        with opened_copy(backup / DATABASE) as snapshot:
            faulty = [name for name, sha256 in sums.items() if not _put_back(backup, config.data_dir, name, sha256)]
            _sync_folders(config.data_dir, sums)
            with database.writing() as session:
                _require_unused(session, now)
                load_snapshot(snapshot, session)
                made = last_backup(session)
                assert made is not None  # each snapshot records itself
                session.add(Backup(at=made.at, restored_at=now))
                session.execute(update(NodeRecord).values(running_at=made.at))
                tie(session.connection(), config.data_dir)
                audit.record(session, actor, "restored a backup", now, detail=str(backup.absolute()))
    return Copied(backup, len(sums) - len(faulty), faulty)


def _made_last(folder: Path, now: datetime) -> Path | None:
    """By its number, since a clock may have jumped. Release 0.1.0 gave none: of its backups, a future date is wrong."""
    backups, present = (sums.parent for sums in folder.glob(f"{NAME_PATTERN}/{SUMS}")), _named(folder, now + CLOCK_SKEW)
    return max(backups, key=lambda backup: (_number_of(backup), backup <= present, backup), default=None)


def _number_of(backup: Path) -> int:
    try:
        return int((backup / NUMBER).read_text("ascii"))
    except FileNotFoundError:
        return 0
    except ValueError:
        raise SctnodeError(f"{backup / NUMBER} is damaged. Remove that file, or name one backup.") from None


def _named(folder: Path, at: datetime) -> Path:
    return folder / at.astimezone(UTC).strftime(NAME_FORMAT)


def _fill(
    staging: Path, database: Database, data_dir: Path, previous: Path | None, now: datetime
) -> tuple[int, list[str]]:
    """Copy the database and then the files that it names, since a file is on disk before any row names it."""
    sums, earlier, originals, earlier_originals = {}, {}, {}, {}
    with suppress(SctnodeError):  # then nothing is shared with it
        if previous and (previous / ORIGINAL_SUMS).exists():
            earlier_originals = _read_sums(previous, ORIGINAL_SUMS)
        earlier = _read_sums(previous) if previous else {}
    with snapshot_of(database, staging / DATABASE, now) as snapshot:
        for name in _kept_files(data_dir):
            if previous and name in earlier and _link(data_dir / name, previous / name, staging / name):
                sums[name] = earlier[name]
                if name in earlier_originals:
                    originals[name] = earlier_originals[name]
            elif sha256 := _copy(data_dir / name, staging / name):
                sums[name] = sha256
                with suppress(ValueError):  # a damaged one then counts as faulty
                    if name.endswith(".dcm") and is_compressed(staging / name):
                        originals[name] = sha256_of(staging / name)
        with snapshot.reading() as session:
            faulty = list(_faulty(session, sums | originals))
    sync(staging / DATABASE)
    files, sums[DATABASE] = len(sums), _sum_on_disk(staging / DATABASE)
    for path, listed in ((staging / ORIGINAL_SUMS, originals), (staging / SUMS, sums)):
        path.write_text("".join(f"{sha256}  {name}\n" for name, sha256 in listed.items()), "utf-8")
        sync(path)
    _sync_folders(staging, sums)
    return files, faulty


def _kept_files(data_dir: Path) -> Iterator[str]:
    for top in (each for name in KEPT for each in sorted((data_dir / name).glob("[!.]*"))):
        with suppress(FileNotFoundError):  # a worker has dropped its attempt
            yield from (path.relative_to(data_dir).as_posix() for path in files_below(top))


def _faulty(snapshot: Session, sums: Mapping[str, str]) -> Iterator[str]:
    streaming = {"yield_per": 1000}
    objects = snapshot.execute(select(Instance.path, Instance.sha256), execution_options=streaming)
    yield from (path for path, sha256 in objects if sums.get(path) != sha256)
    for result in filter(None, snapshot.scalars(select(Job.result), execution_options=streaming)):
        yield from (path for path, sha256 in result.sums.items() if sums.get(path) != sha256)


def _link(original: Path, earlier: Path, new: Path) -> bool:
    """Hard-link a file from an earlier backup, and return whether that worked. Not every file system can."""
    with suppress(OSError):
        if len({(each.st_size, int(each.st_mtime)) for each in (original.stat(), earlier.stat())}) == 1:
            new.parent.mkdir(parents=True, exist_ok=True)
            new.hardlink_to(earlier)
            return True
    return False


def _copy(source: Path, target: Path) -> str:
    """The SHA-256 of the copy, or nothing if the source cannot be opened."""
    try:
        reader = source.open("rb")
    except OSError:
        return ""
    target.parent.mkdir(parents=True, exist_ok=True)
    with reader, target.open("wb") as writer:
        before = os.fstat(reader.fileno())
        shutil.copyfileobj(reader, writer)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    sync(target)
    return _sum_on_disk(target)


def _sum_on_disk(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_sum(path: Path, sha256: str) -> bool:
    with suppress(OSError):
        return _sum_on_disk(path) == sha256
    return False


def _put_back(backup: Path, data_dir: Path, name: str, sha256: str) -> bool:
    """Restore one file, and return whether it is whole.

    A good one that data_dir still has is left alone, and a damaged one is never brought in.
    """
    if _has_sum(data_dir / name, sha256):
        return True
    return _has_sum(backup / name, sha256) and _copy(backup / name, data_dir / name) == sha256


def _read_sums(backup: Path, name: str = SUMS) -> dict[str, str]:
    lines = [_SUM_LINE.fullmatch(line) for line in (backup / name).read_text("utf-8", "replace").splitlines()]
    if not all(lines):
        raise SctnodeError(f"{backup / name} is damaged. Restore an earlier backup.")
    return {line[2]: line[1] for line in lines if line}


def _sync_folders(root: Path, names: Mapping[str, str]) -> None:
    holding = {Path(folder) for folder in {name.rpartition("/")[0] for name in names}}
    for folder in holding.union(*(each.parents for each in holding)):
        with suppress(FileNotFoundError):
            sync(root / folder)


def _require_unused(session: Session, now: datetime) -> None:
    if any(session.scalar(select(table.id).limit(1)) for table in (Instance, Job, Account)):
        raise SctnodeError(
            "This node's database has objects or accounts, and a restore overwrites nothing. "
            "Restore into a new data_dir, and with Postgres into a new database."
        )
    if live_workers(session, now):
        raise SctnodeError("This node is running. Stop it, and then restore.")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise SctnodeError(f"{what}: {error.strerror}{where}. Check the folder's rights and free space.") from None
