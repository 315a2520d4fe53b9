"""A worker's jobs: those that messages bring, and those that it finds in the database when no message comes.

A Celery worker can go deaf after the broker restarts, and the broker can stay away. Work then goes on, a little later.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.clock import after, utc_now
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.states import State
from sctnode.db.tables import Job
from sctnode.jobs.broker import Queue
from sctnode.jobs.deliveries import overdue_job_ids
from sctnode.jobs.lifecycle import fail_on_internal_error
from sctnode.periodic import repeating
from sctnode.workers.transient_failures import WorkerSpent, transient_failure_of

log = logging.getLogger(__name__)

LOOK_S, OVERLOOKED_S = 5, 10

Task = Callable[[int], bool]  # says whether the job was there to take


class JobRunner:
    def __init__(self, database: Database, queue: Queue, task: Task, threads: int) -> None:
        self.queue, self.threads, self.ending = queue, threads, False
        self._database, self._task, self._free = database, task, threading.Semaphore(threads)
        self._heard_at = utc_now()  # when it last dealt with a message

    def take(self, job_id: int) -> None:
        self._heard_at = utc_now()
        with self._free:
            self._run(job_id)
            self._heard_at = utc_now()

    def take_overlooked(self, now: datetime) -> None:
        """Run the jobs that have waited without a message. It gives way as soon as messages come again."""
        with self._database.reading() as session:
            job_ids = _waiting_since(session, self.queue, after(now, -OVERLOOKED_S))
        for job_id in job_ids:
            if now < after(self._heard_at, LOOK_S) or not self._free.acquire(blocking=False):
                return
            try:
                if self._run(job_id):
                    log.info("Job %d was taken without a message. If that goes on, check the broker", job_id)
            finally:
                self._free.release()

    @contextmanager
    def looking_for_overlooked_jobs(self) -> Iterator[None]:
        """Run `take_overlooked` periodically. On leaving, wait for the jobs that are running."""
        try:
            with repeating("Looking for jobs", LOOK_S, lambda: self.take_overlooked(utc_now())):
                yield
        finally:
            self.ending = True
            for _ in range(self.threads):
                self._free.acquire()

    def _run(self, job_id: int) -> bool:
        try:
            return not self.ending and self._task(job_id)
        except DatabaseUnavailable as error:
            log.error("Job %d is left to the scheduler. %s", job_id, error)
            return False
        except WorkerSpent as error:
            _end_process(job_id, str(error))
        except Exception as error:  # noqa: BLE001 (left to its lease, the job would be run again and again)
            if (failure := transient_failure_of(error)) and failure.spends_the_worker:
                _end_process(job_id, failure.reason)
            with self._database.writing() as session:
                fail_on_internal_error(session, job_id, error, utc_now())
            return True


def _end_process(job_id: int, reason: str) -> NoReturn:
    log.error("Job %d: %s This process ends, so that a new one takes its place", job_id, reason)
    os._exit(1)


def _waiting_since(session: Session, queue: Queue, before: datetime) -> list[int]:
    if queue is Queue.SEND:
        return overdue_job_ids(session, before)
    queued = select(Job.id).where(Job.state == State.QUEUED, Job.state_since < before)
    unreviewed = select(Job.id).where(Job.review_lease_until < before)
    return [*session.scalars(queued.order_by(Job.old_scan, Job.state_since)), *session.scalars(unreviewed)]
