"""Writing a job's review after its series is on its way."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sqlalchemy.orm import Session

from sctnode.db.database import Database
from sctnode.db.records import Result
from sctnode.db.tables import Job
from sctnode.errors import SctnodeError
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.review import announce_review, end_announcement
from sctnode.logs import internal_error
from sctnode.workers.transient_failures import WorkerSpent, transient_failure_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unreviewed:
    """A result whose files are all on disk, but for its review."""

    result: Result
    write_review: Callable[[], ContourReport | None]

    def reviewed(self) -> Result:
        return replace(self.result, contours=self.write_review())

    def folder(self, data_dir: Path) -> Path:
        assert self.result.review is not None
        return data_dir / self.result.review

    def announced(self, data_dir: Path) -> Self:
        """Those who need the review or its contours then wait for them."""
        announce_review(self.folder(data_dir))
        return self


def add_review(database: Database, data_dir: Path, job_id: int, unreviewed: Unreviewed) -> None:
    """The job's result is recorded already. A failure leaves it without images to look at, and changes nothing else."""
    folder = unreviewed.folder(data_dir)
    try:
        report = unreviewed.write_review()
    except Exception as error:  # noqa: BLE001
        shutil.rmtree(folder, ignore_errors=True)
        failure = transient_failure_of(error)
        if failure and failure.spends_the_worker:
            raise WorkerSpent(failure.reason) from None
        cause = failure or (
            error if isinstance(error, SctnodeError) else internal_error(error, f"Job {job_id}: the review")
        )
        log.error("Job %d has no review images. %s", job_id, cause.reason)
        return

    def record(session: Session) -> bool:
        job = session.get(Job, job_id)
        if job and job.result:
            job.result = replace(job.result, contours=report)
        return job is not None

    if database.write_with_retry(record):
        end_announcement(folder)
    else:  # its patient was removed meanwhile
        shutil.rmtree(folder.parent, ignore_errors=True)
