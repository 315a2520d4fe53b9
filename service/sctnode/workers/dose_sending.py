"""Sending the doses of the day and the sums to the destinations that ask for them."""

import logging
from collections.abc import Callable
from datetime import datetime

from sctnode.clock import after
from sctnode.config import Config
from sctnode.course.dose_deliveries import next_delivery, record_failure
from sctnode.db.database import Database
from sctnode.db.dose_tables import DoseDelivery
from sctnode.db.tables import Job
from sctnode.network.association import PeerError
from sctnode.network.sender import send_files
from sctnode.store.damage import is_intact

log = logging.getLogger(__name__)

ATTEMPT_S = 600  # after that, another process may try. It would send the same bytes


def send_due_doses(database: Database, config: Config, clock: Callable[[], datetime]) -> None:
    while delivery := _claim(database, clock()):
        problem = _attempt(database, delivery, config)
        with database.writing() as session:
            if (stored := session.get(DoseDelivery, delivery.id)) is None or stored.rtdose != delivery.rtdose:
                continue
            if problem is None:
                session.delete(stored)
                continue
            if str(problem) != stored.note:
                log.warning("Job %d, a dose for %s: %s", stored.job_id, stored.destination, problem)
            record_failure(session, stored, str(problem), config, clock(), retry=problem.retry)


def _claim(database: Database, now: datetime) -> DoseDelivery | None:
    with database.reading() as session:  # with nothing to do, it keeps no writer waiting
        if next_delivery(session, now) is None:
            return None
    with database.writing() as session:
        if delivery := next_delivery(session, now):
            delivery.due_at = after(now, ATTEMPT_S)
        return delivery


def _attempt(database: Database, delivery: DoseDelivery, config: Config) -> PeerError | None:
    to, path = config.destination(delivery.destination), config.data_dir / delivery.rtdose.path
    if to is None or "dose" not in to.companions:
        return None  # it is no longer wanted
    with database.reading() as session:
        job = session.get(Job, delivery.job_id)
    if job and job.addresses.get(to.name, to.address) != to.address:
        return PeerError("it has another address than when it got the synthetic CT, so send that again", retry=False)
    if not is_intact(path, delivery.rtdose.sha256):
        return PeerError(f"{delivery.rtdose.path} is damaged on disk", retry=False)
    try:
        send_files([path], to, config.dicom.ae_title, config.dicom.timeout_s)
    except PeerError as error:
        return error
    return None
