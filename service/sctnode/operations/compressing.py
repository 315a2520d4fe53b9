"""Compressing a converted job's CBCT and series, once nothing waits for them. Their recorded sums stay true."""

import hashlib
import os
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.compression import LARGEST_BYTES, compressed
from sctnode.db.database import Database
from sctnode.db.states import State
from sctnode.db.tables import Delivery, Instance, Job
from sctnode.dicom.folders import sync
from sctnode.errors import SctnodeError
from sctnode.operations.removal import keeping_files, remove_path

# A sender opens each file more than once, so none may change under it.
_DUE = Job.uncompressed, Job.state != State.SENDING, ~Job.deliveries.any(Delivery.lease.is_not(None))


def compress_finished_jobs(database: Database, data_dir: Path) -> None:
    """The newest first, so that one which keeps failing does not hold up those that come after it."""
    with database.reading() as session:
        job_ids = session.scalars(select(Job.id).where(*_DUE).order_by(Job.id.desc())).all()
    for job_id in job_ids:
        with keeping_files(data_dir):
            try:
                _compress(database, data_dir, job_id)
            except OSError as error:
                raise SctnodeError(f"Job {job_id} stays as it is for now: {error.strerror}.") from None


def _compress(database: Database, data_dir: Path, job_id: int) -> None:
    """Each file is replaced in one step by a copy that is already durable, so a crash leaves one form or the other."""
    due = select(Job).where(Job.id == job_id, *_DUE)
    with database.reading() as session:
        job = session.scalar(due)
        if job is None or job.result is None:
            return
        sums, staging = _sums_of(session, job), (data_dir / job.result.files[0]).parent / ".compressing"
    remove_path(staging)
    staging.mkdir(parents=True)
    try:
        copies = {name: staging / str(number) for number, name in enumerate(sums)}
        copies = {name: copy for name, copy in copies.items() if _write_copy(data_dir / name, sums[name], copy)}
        with database.writing() as session:  # so that no delivery starts and no file is mended meanwhile
            if job := session.scalar(due):
                for name in (name for name, sha256 in _sums_of(session, job).items() if sums.get(name) == sha256):
                    if name in copies:
                        copies[name].replace(data_dir / name)
                job.uncompressed = False
    finally:
        remove_path(staging)


def _sums_of(session: Session, job: Job) -> dict[str, str]:
    """The planning CT is left out, since each fraction reads it again."""
    assert job.result is not None
    images = select(Instance.path, Instance.sha256).where(Instance.series_uid == job.cbct.uid)
    return {row.path: row.sha256 for row in session.execute(images)} | job.result.sums


def _write_copy(path: Path, sha256: str, copy: Path) -> bool:
    """Return False for a file that is gone, damaged, compressed already, or would not shrink."""
    try:
        status = path.stat()
        content = path.read_bytes() if status.st_size <= LARGEST_BYTES else b""
    except OSError:
        return False
    if hashlib.sha256(content).hexdigest() != sha256 or len(smaller := compressed(content)) >= len(content):
        return False
    copy.write_bytes(smaller)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    sync(copy)
    return True
