"""The layout of `data_dir`.

The database holds paths relative to `data_dir`, so hosts may mount it in different places.
"""

import hashlib
import shutil
from pathlib import Path

from sctnode.compression import open_content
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


def sha256_of(path: Path) -> str:
    """Of the file's original bytes, whether or not it has been compressed since."""
    with open_content(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def result_folder(data_dir: Path, job_id: int, lease: str) -> Path:
    """The folder of one attempt.

    Each has its own, so a worker that has lost its lease cannot touch the series that is sent.
    """
    return data_dir / RESULTS / f"{job_id}-{lease}"


def job_number(result_folder: Path) -> str:
    return result_folder.name.partition("-")[0]


def remove_other_attempts(kept: Path) -> None:
    """Remove what workers that died have left of this job."""
    for folder in kept.parent.glob(f"{job_number(kept)}-*"):
        if folder != kept:
            shutil.rmtree(folder, ignore_errors=True)
