"""An idle convert worker reads a CBCT as it comes in, and the planning CT that it will most likely need.

A wrong guess costs only the reading: the conversion asks for its files by name.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.clock import after
from sctnode.db.database import Database
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.exports import CtSeries
from sctnode.dicom.headers import Kind
from sctnode.dicom.reader import Reader
from sctnode.errors import SctnodeError

LOOK_S = 0.1
_ARRIVING_S = 30  # since a CBCT's last image. After that, what was read for it is dropped.


@dataclass(frozen=True)
class _Guess:
    """Paths are relative to `data_dir`."""

    planning: list[str]
    structures: list[str]


class ReadAhead:
    def __init__(self, database: Database, data_dir: Path) -> None:
        self._database, self._data_dir, self._reader = database, data_dir, Reader()
        self._turn = threading.Lock()
        self._job_id: int | None = None
        self._last_instance_id = 0

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        """For one conversion. Nothing is read ahead meanwhile."""
        with self._turn:
            try:
                yield self._reader
            finally:
                self._start(None)

    def look(self, now: datetime) -> None:
        if not self._turn.acquire(blocking=False):
            return
        try:
            with suppress(SctnodeError):  # the conversion will meet it again, and report it
                self._read(now)
        finally:
            self._turn.release()

    def _start(self, job_id: int | None) -> None:
        self._reader.forget()
        self._job_id, self._last_instance_id = job_id, 0

    def _read(self, now: datetime) -> None:
        with self._database.reading() as session:
            job, guess = _next_to_convert(session, now), None
            if (job and job.id) != self._job_id:
                self._start(job.id if job else None)
                guess = _guess(session, job) if job else None
            if job is None or job.state is State.QUEUED:
                return
            new = Instance.series_uid == job.cbct.uid, Instance.id > self._last_instance_id
            images = session.execute(select(Instance.id, Instance.path).where(*new).order_by(Instance.id)).all()
        if guess:
            self._read_planning(guess)
        for self._last_instance_id, name in images:
            self._reader.decode_ahead(self._data_dir / name)

    def _read_planning(self, guess: _Guess) -> None:
        opened = (self._reader.instance(self._data_dir / name, ahead=True) for name in guess.planning)
        if slices := tuple(filter(None, opened)):
            self._reader.planning_ct(CtSeries("planning CT", slices), ahead=True)
            for name in guess.structures:
                self._reader.structures(self._data_dir / name, slices[0].header.frame_uid, ahead=True)


def _next_to_convert(session: Session, now: datetime) -> Job | None:
    recent = (
        Job.state.in_((State.RECEIVING, State.WAITING, State.QUEUED)),
        Series.last_image_at > after(now, -_ARRIVING_S),
    )
    return session.scalar(select(Job).join(Job.cbct).where(*recent).order_by(Job.id).limit(1))


def _guess(session: Session, job: Job) -> _Guess | None:
    """The planning CT of the patient's last job, or else the newest, and the newest structure set."""
    patient_id = job.cbct.patient_id
    theirs = Series.patient_id == patient_id
    paired = select(Job.planning_id).join(Job.cbct).where(theirs, Job.planning_id.is_not(None)).order_by(Job.id.desc())
    newest = select(Series.id).where(theirs, ~Series.is_cbct).order_by(Series.id.desc())
    planning_id = session.scalar(paired.limit(1)) or session.scalar(newest.limit(1))
    if not (patient_id and planning_id):
        return None
    planning, paths = session.get_one(Series, planning_id), select(Instance.path).order_by(Instance.id.desc())
    slices = paths.where(Instance.series_uid == planning.uid, Instance.kind == Kind.CT)
    structures = paths.where(Instance.patient_id == patient_id, Instance.kind == Kind.RTSTRUCT).limit(1)
    return _Guess(list(session.scalars(slices)), list(session.scalars(structures)))
