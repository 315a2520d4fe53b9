"""The layout of `data_dir`, and writes to it that survive a power cut.

The database holds paths relative to `data_dir`, so hosts may mount it in different places.
"""

import os
import uuid
from datetime import date
from pathlib import Path

from sctnode.dicom.folders import sync
from sctnode.errors import SctnodeError

RECEIVED, RESULTS, SPOOL, MODELS, REPORTS, UPLOADS = "received", "results", "spool", "models", "reports", "uploads"
DATABASE = "sctnode.sqlite"


def make_data_dir(data_dir: Path) -> None:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (RECEIVED, RESULTS, SPOOL, MODELS, REPORTS, UPLOADS):
            (data_dir / name).mkdir(mode=0o700, exist_ok=True)
        sync(data_dir)
    except OSError as error:
        raise SctnodeError(f"data_dir {data_dir} cannot be used: {error.strerror}.") from None


def store_received(data_dir: Path, encoded: bytes, day: date) -> str:
    """Write under a new name. A torn file does no harm, since no row names it yet."""
    # A UID is the sender's text, so it never becomes part of a path.
    folder = data_dir / RECEIVED / day.isoformat()
    folder.mkdir(exist_ok=True)
    path = folder / f"{uuid.uuid4().hex}.dcm"
    try:
        with path.open("xb") as file:
            file.write(encoded)
            file.flush()
            os.fsync(file.fileno())
        sync(folder)
        sync(folder.parent)
    except OSError:
        path.unlink(missing_ok=True)
        raise
    return path.relative_to(data_dir).as_posix()


def result_folder(data_dir: Path, job_id: int, lease: str) -> Path:
    """Each attempt has its own, so a worker that has lost its lease cannot touch the series that is sent."""
    return data_dir / RESULTS / f"{job_id}-{lease}"
