"""Writing a job's review after its series is on its way. It holds the contours and the deformation for the dose."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from sqlalchemy import update
from sqlalchemy.orm import Session

from sctnode.clock import after
from sctnode.config import Config
from sctnode.db.database import Database
from sctnode.db.records import Result
from sctnode.db.tables import Job
from sctnode.errors import SctnodeError
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.review import announce_review, end_announcement
from sctnode.logs import internal_error
from sctnode.workers.leases import renewing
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


def add_review(database: Database, config: Config, job_id: int, unreviewed: Unreviewed) -> None:
    """The job's result is recorded already. A failure leaves it without images to look at, and changes nothing else.

    If the worker runs out of memory or dies, the lease runs out and another worker makes the review.
    """
    folder, leased = unreviewed.folder(config.data_dir), Job.review_lease_until.is_not(None)
    mine, report = update(Job).where(Job.id == job_id, leased), unreviewed.result.contours
    try:
        with renewing(database, config.limits.lease_s, lambda until: mine.values(review_lease_until=until)):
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

    def record(session: Session) -> bool:
        job = session.get(Job, job_id)
        if job and job.result:
            job.result, job.review_lease_until = replace(job.result, contours=report), None
        return job is not None

    if database.write_with_retry(record):
        end_announcement(folder)
    else:  # its patient was removed meanwhile
        shutil.rmtree(folder.parent, ignore_errors=True)


def claim_lost_review(session: Session, job_id: int, config: Config, now: datetime) -> Job | None:
    """Take over the review of a worker that died. None if there is none, or it has ended too many workers."""
    job = session.get(Job, job_id)
    if job is None or job.review_lease_until is None or job.review_lease_until >= now:
        return None
    if job.attempts > config.limits.conversion_attempts:
        log.error("Job %d has no review images, since its workers died. Check the node's memory and log", job_id)
        job.review_lease_until = None
        return None
    job.review_lease_until, job.attempts = after(now, config.limits.lease_s), job.attempts + 1
    return job
