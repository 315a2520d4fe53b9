"""The send task: claim one of a job's deliveries, and store the series that is on disk."""

import logging
from dataclasses import dataclass

from sqlalchemy import update

from sctnode.config import Config
from sctnode.jobs.clock import utc_now
from sctnode.jobs.contacts import DESTINATION, record_contact
from sctnode.jobs.database import Database
from sctnode.jobs.deliveries import claim_delivery, record_failure, record_success
from sctnode.jobs.leases import renewing
from sctnode.jobs.records import Result
from sctnode.jobs.review import catch_up
from sctnode.jobs.states import State
from sctnode.jobs.tables import Delivery, Job
from sctnode.network.sender import SendError, send_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Claim:
    job_id: int
    delivery_id: int
    lease: str | None
    destination: str
    result: Result
    approved: bool


def send_job(database: Database, config: Config, job_id: int) -> None:
    claim = _claim(database, config, job_id)
    if claim is None:
        return
    mine = update(Delivery).where(Delivery.id == claim.delivery_id, Delivery.lease == claim.lease)
    with renewing(database, config.limits.lease_s, lambda until: mine.values(free_at=until)):
        outcome = _attempt(database, config, claim)
    with database.writing() as session:
        delivery = session.get(Delivery, claim.delivery_id)
        if delivery is None or delivery.lease != claim.lease:
            return
        if not isinstance(outcome, SendError) or outcome.retry:
            problem = str(outcome) if isinstance(outcome, SendError) else None
            record_contact(session, DESTINATION, claim.destination, problem, utc_now())
        if isinstance(outcome, SendError):
            log.warning("Job %d, attempt %d at %s: %s", job_id, delivery.attempts, claim.destination, outcome)
            record_failure(delivery, str(outcome), utc_now(), retry=outcome.retry)
        else:
            record_success(delivery, outcome, utc_now())


def _claim(database: Database, config: Config, job_id: int) -> _Claim | None:
    with database.writing() as session:
        job = session.get(Job, job_id)
        if job is None or job.result is None:
            return None
        catch_up(session, job, config, utc_now())
        delivery = claim_delivery(job, config.limits, utc_now())
        if delivery is None:
            return None
        return _Claim(job_id, delivery.id, delivery.lease, delivery.destination, job.result, bool(job.approved_by))


def _attempt(database: Database, config: Config, claim: _Claim) -> str | SendError:
    """Return a note on the delivery, usually empty, or what went wrong."""
    to = config.destination(claim.destination)
    if to is None:
        return SendError("it is not in the send worker's configuration", retry=False)
    # The configuration can change between the conversion and a retry.
    if not (claim.result.commissioned or claim.approved or to.accept_uncommissioned):
        return SendError("it no longer accepts an uncommissioned model's series", retry=False)
    try:
        warnings = send_files(
            [config.data_dir / name for name in claim.result.files],
            to,
            config.dicom.ae_title,
            config.dicom.timeout_s,
            on_connected=lambda: _mark_as_sent(database, config, claim.job_id),
        )
    except SendError as error:
        return error
    return "stored with warning " + ", ".join(f"0x{status:04X}" for status in warnings) if warnings else ""


def _mark_as_sent(database: Database, config: Config, job_id: int) -> None:
    """Before the first slice leaves, so that after any crash a later version knows what it would replace."""
    with database.writing() as session:
        job = session.get_one(Job, job_id)
        catch_up(session, job, config, utc_now())
        if job.state is State.SENDING:
            job.sent_at = job.sent_at or utc_now()
            return
    raise SendError("the job was withdrawn before the first image", retry=False)
