"""Erasing one patient from the files, the database and the audit trail."""

import shutil
import tempfile
import time
import zipfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from sqlalchemy import delete, func, inspect, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.clock import CLOCK_SKEW, after
from sctnode.config import Config
from sctnode.data_dir import RECEIVED, UPLOADS
from sctnode.db.account_tables import AuditEntry, Upload
from sctnode.db.database import Database
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series, Transfer
from sctnode.dicom.attributes import text
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.identity import Identity
from sctnode.errors import SctnodeError
from sctnode.operations.removal import (
    Owner,
    PatientData,
    discard_files,
    keeping_files,
    remove_path,
    remove_rows,
    strays,
)
from sctnode.workers.upload_conversion import DOWNLOAD

IN_HAND = (State.RECEIVING, State.RUNNING, State.SENDING)
WRITING_S = 3600  # a file that no row names may be in hand for this long


def identities_under(session: Session, patient_id: str) -> set[Identity]:
    """The identities that the node has under this PatientID. Two hospitals can give one ID to two people."""
    one_of_each_series = select(func.min(Instance.id)).filter_by(patient_id=patient_id).group_by(Instance.series_uid)
    return {
        each.identity for each in session.scalars(select(Instance.header).where(Instance.id.in_(one_of_each_series)))
    }


def audit_entries_of(session: Session, patient_id: str) -> int:
    return session.execute(select(func.count()).where(AuditEntry.patient_id == patient_id)).scalar_one()


def erase(database: Database, config: Config, patient_id: str, actor: str, now: datetime) -> PatientData:
    """Erase a patient. It can be repeated, and then finishes an erasure that was cut short."""
    owner = Owner(patient_id)
    with keeping_files(config.data_dir):
        with database.writing() as session:
            if busy := session.scalar(select(Job).where(owner.jobs, Job.state.in_(IN_HAND)).limit(1)):
                raise SctnodeError(f"Job {busy.id} is {busy.state}. Let it end, or cancel it, and then erase again.")
            if _is_being_sent(session, owner, config, now):
                raise SctnodeError("A series of this patient is coming in. Let it end, and then erase again.")
            held = remove_rows(session, owner)
            if held.paths or audit_entries_of(session, patient_id):
                audit.record(session, actor, "erased a patient", now, detail=str(held))
            audit.forget_patient(session, patient_id)
        discard_files(database, config.data_dir)
        _erase_strays(database, config.data_dir, patient_id)
        _erase_uploads(database, config.data_dir, patient_id)
    _rewrite(database)
    return held


def _is_being_sent(session: Session, owner: Owner, config: Config, now: datetime) -> bool:
    active = Transfer.active_at.between(after(now, -config.dicom.timeout_s), now + CLOCK_SKEW)
    return session.scalar(select(Transfer.series_id).join(Series).where(owner.series, active).limit(1)) is not None


def _erase_strays(database: Database, data_dir: Path, patient_id: str) -> None:
    with database.reading() as session:
        found = strays(session, data_dir, list((data_dir / RECEIVED).glob("*/")))
    for path in found:
        with suppress(FileNotFoundError):  # it was in hand
            whose = set(map(_patient_id, path.rglob("*.dcm") if path.is_dir() else [path])) - {None}
            # A torn file may be anybody's, and is of no use.
            if patient_id in whose or (not whose and time.time() - path.stat().st_mtime > WRITING_S):
                remove_path(path)


def _erase_uploads(database: Database, data_dir: Path, patient_id: str) -> None:
    for folder in list((data_dir / UPLOADS).glob("[0-9]*/")):
        if _holds_a_result_of(folder, patient_id):
            with database.writing() as session:
                session.execute(delete(Upload).where(Upload.id == int(folder.name)))
            remove_path(folder)


def _holds_a_result_of(upload: Path, patient_id: str) -> bool:
    with (
        suppress(OSError, zipfile.BadZipFile, StopIteration),
        zipfile.ZipFile(upload / DOWNLOAD) as archive,
        archive.open(next(name for name in archive.namelist() if name.endswith(".dcm"))) as image,
        tempfile.NamedTemporaryFile(dir=upload) as copy,
    ):
        shutil.copyfileobj(image, copy)
        copy.flush()
        return _patient_id(Path(copy.name)) == patient_id
    return False


def _patient_id(file: Path) -> str | None:
    with suppress(SctnodeError), reading("A file"):
        dataset = open_dataset(file)
        return text(dataset, "PatientID") if dataset and "PatientID" in dataset else None
    return None


def _rewrite(database: Database) -> None:
    """Vacuum the database, since a deleted row's bytes stay in its files until those are written anew."""
    try:
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            if connection.dialect.name == "postgresql":
                for table in inspect(connection).get_table_names():
                    connection.exec_driver_sql(f'VACUUM (FULL, ANALYZE) "{table}"')
                return
            connection.exec_driver_sql("VACUUM")
            problem = "it is busy" if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar() else ""
    except DBAPIError as error:
        problem = str(error.orig).partition("\n")[0]
    if problem:
        raise SctnodeError(
            f"The patient is gone, but the database's files were not rewritten ({problem}), "
            "and may hold traces. Run the same command again."
        )
