"""Taking one patient's objects, jobs and results off the node, so that a crash leaves no row without its file."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Select, delete, func, insert, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from sctnode.data_dir import RECEIVED, RESULTS, job_number
from sctnode.db.database import Database
from sctnode.db.operation_tables import Discard, RemovedSeries
from sctnode.db.tables import Expectation, Instance, Job, Link, Series
from sctnode.dicom.headers import Kind
from sctnode.errors import SctnodeError
from sctnode.jobs.tombstones import tombstone_of, uid_hash

DISCARDS_AT_ONCE = 5000


@dataclass(frozen=True, repr=False)
class Owner:
    """The patient whose data is removed. With an empty PatientID, which matches nothing, it is one series."""

    patient_id: str
    series_uid: str = ""

    @property
    def series(self) -> ColumnElement[bool]:
        same = Series.patient_id == self.patient_id
        return same if self.patient_id else same & (Series.uid == self.series_uid)

    @property
    def jobs(self) -> ColumnElement[bool]:
        return Job.cbct_id.in_(self._their(Series.id))

    @property
    def instances(self) -> ColumnElement[bool]:
        """The owner's objects, with their series' slices that carry another ID, and the REGs that carry none."""
        same, ids = Instance.patient_id == self.patient_id, select(Instance.id)
        images = Instance.kind.in_((Kind.CT, Kind.LOCALIZER))
        slices = ids.where(Instance.series_uid.in_(self._their(Series.uid)), images)
        # Unions, since Postgres would answer an OR of these by reading the whole table.
        if not self.patient_id:
            return Instance.id.in_(slices.union(ids.where(same, Instance.series_uid == self.series_uid)))
        about = Link.uid.in_(self._their(Series.uid).union(self._their(Series.frame_uid)))
        return Instance.id.in_(slices.union(ids.where(same), ids.join(Link).where(about, Instance.patient_id == "")))

    def _their(self, column: InstrumentedAttribute) -> Select:
        return select(column).where(self.series)


@dataclass(frozen=True)
class PatientData:
    paths: list[str]
    job_ids: list[int]

    def __str__(self) -> str:
        return f"Objects: {len(self.paths)}. Jobs: {', '.join(map(str, self.job_ids)) or 'none'}"


@contextmanager
def keeping_files(data_dir: Path) -> Iterator[None]:
    """Hold the lock by which backups and removals take turns.

    So a backup finds each file that its copy of the database names.
    """
    with (data_dir / "removal.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def data_of(session: Session, owner: Owner) -> PatientData:
    paths, job_ids = select(Instance.path).where(owner.instances), select(Job.id).where(owner.jobs).order_by(Job.id)
    return PatientData(list(session.scalars(paths)), list(session.scalars(job_ids)))


def remove_rows(session: Session, owner: Owner) -> PatientData:
    """Delete the owner's rows, and leave tombstones of its series.

    `discard_files` then removes the files. The node goes on knowing its own output.
    """
    held = data_of(session, owner)
    if paths := {*held.paths, *(f"{RESULTS}/{job_id}" for job_id in held.job_ids)}:
        session.execute(insert(Discard), [{"path": path} for path in paths])
    for series in session.scalars(select(Series).where(owner.series)).all():
        _remember(session, series)
    for statement in (
        delete(Expectation).where(Expectation.series_uid.in_(select(Series.uid).where(owner.series))),
        delete(Job).where(owner.jobs),
        delete(Instance).where(owner.instances),
        delete(Series).where(owner.series),
    ):
        session.execute(statement, execution_options={"synchronize_session": False})
    return held


def discard_files(database: Database, data_dir: Path) -> None:
    while True:
        with database.reading() as session:
            paths = set(session.scalars(select(Discard.path).limit(DISCARDS_AT_ONCE)))
        if not paths:
            return
        attempts = [each for each in (data_dir / RESULTS).iterdir() if f"{RESULTS}/{job_number(each)}" in paths]
        for path in (*attempts, *(data_dir / name for name in paths)):
            remove_path(path)
        with database.writing() as session:
            session.execute(delete(Discard).where(Discard.path.in_(paths)))


def strays(session: Session, data_dir: Path, days: list[Path]) -> list[Path]:
    """The files without rows, in these folders of `received` and in `results`.

    A killed process leaves such files, but some may still be in use.
    """
    files = {f"{RECEIVED}/{day.name}/{path.name}" for day in days for path in day.iterdir()}
    folders = list((data_dir / RESULTS).iterdir())
    files.difference_update(session.scalars(select(Instance.path).execution_options(yield_per=10_000)))
    jobs = set(map(str, session.scalars(select(Job.id))))
    return [*(data_dir / name for name in files), *(each for each in folders if job_number(each) not in jobs)]


def remove_path(path: Path) -> None:
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise SctnodeError(f"{path} cannot be removed: {error.strerror}. Check its owner and the disk.") from None


def _remember(session: Session, series: Series) -> None:
    newest = select(func.max(Job.version)).where(Job.cbct_id == series.id)
    record = tombstone_of(session, series.uid) or RemovedSeries(uid_hash=uid_hash(series.uid), last_version=0)
    record.first_image_hash = record.first_image_hash or uid_hash(series.header.sop_instance_uid)
    record.last_version = session.scalar(newest) or record.last_version
    record.last_version_sent = session.scalar(newest.where(Job.sent_at.is_not(None))) or record.last_version_sent
    session.add(record)
