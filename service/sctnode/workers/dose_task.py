"""The dose role: it finds delivered jobs in the database, and computes their doses one at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import update

from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.course.daily_doses import (
    DoseClaim,
    claim_dose,
    finish_dose,
    jobs_to_queue,
    newest_instance_id,
    next_due,
    queue,
)
from sctnode.db.database import Database
from sctnode.db.dose_tables import DailyDose
from sctnode.periodic import repeating
from sctnode.workers.dose_process import recalculate_in_child
from sctnode.workers.leases import renewing

LOOK_S = 3


@contextmanager
def recalculating(database: Database, config: Config) -> Iterator[None]:
    task = DoseTask(database, config)
    with repeating("The dose of the day", LOOK_S, task.run):
        try:
            yield
        finally:
            task.stopping.set()


class DoseTask:
    def __init__(self, database: Database, config: Config, clock: Callable[[], datetime] = utc_now) -> None:
        self._database, self._config, self._clock = database, config, clock
        self._seen_instance_id = 0
        self.stopping = threading.Event()

    def run(self) -> None:
        """Compute doses until none is due."""
        while not self.stopping.is_set() and self._look():
            with self._database.writing() as session:
                claim = claim_dose(session, self._config, self._clock())
            if claim:
                self._compute(claim)

    def _look(self) -> bool:
        """Queue what is new, and tell whether anything is due. With nothing to do, it keeps no writer waiting."""
        with self._database.reading() as session:
            newest = newest_instance_id(session)
            job_ids = jobs_to_queue(session, self._seen_instance_id, self._clock())
            due = next_due(session, self._clock()) is not None
        if job_ids:
            with self._database.writing() as session:
                queue(session, job_ids, self._config, self._clock())
        self._seen_instance_id = newest
        return due or bool(job_ids)

    def _compute(self, claim: DoseClaim) -> None:
        config = self._config
        mine = update(DailyDose).where(DailyDose.job_id == claim.job_id, DailyDose.lease == claim.lease)
        with renewing(self._database, config.limits.lease_s, lambda until: mine.values(lease_until=until)):
            outcome = recalculate_in_child(config.data_dir, claim.inputs, config.dose, self.stopping)
        with self._database.writing() as session:
            finish_dose(session, claim, outcome, config, self._clock())
