"""The send task: claim one of a job's deliveries, and store the series that is on disk."""

import logging
from dataclasses import dataclass

from sqlalchemy import update

from sctnode.config import Config, Destination
from sctnode.jobs.clock import utc_now
from sctnode.jobs.contacts import DESTINATION, record_contact
from sctnode.jobs.database import Database
from sctnode.jobs.deliveries import claim_delivery, record_failure, record_success
from sctnode.jobs.leases import renewing
from sctnode.jobs.records import Output, Result
from sctnode.jobs.review import catch_up
from sctnode.jobs.states import State
from sctnode.jobs.tables import Delivery, Job
from sctnode.network.calling import SendError
from sctnode.network.sender import send_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Claim:
    job_id: int
    delivery_id: int
    lease: str | None
    destination: str
    result: Result
    approved: bool
    source: str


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
        where = delivery.id, delivery.lease, delivery.destination
        return _Claim(job_id, *where, job.result, bool(job.approved_by), job.cbct.source)


def _attempt(database: Database, config: Config, claim: _Claim) -> str | SendError:
    """Return a note on the delivery, usually empty, or what went wrong."""
    to = config.destination(claim.destination)
    if to is None:
        return SendError("it is not in the send worker's configuration", retry=False)
    # The configuration can change between the conversion and a retry.
    if not (claim.result.commissioned or claim.approved or to.accept_uncommissioned):
        return SendError("it no longer accepts an uncommissioned model's series", retry=False)
    if to not in config.destinations_for(claim.source):
        return SendError(f"it no longer takes the CBCTs of {claim.source}", retry=False)
    try:
        warnings = send_files(
            [config.data_dir / name for name in _files_for(to, claim.result)],
            to,
            config.dicom.ae_title,
            config.dicom.timeout_s,
            on_connected=lambda: _mark_as_sent(database, config, claim.job_id),
        )
    except SendError as error:
        return error
    return "stored with warning " + ", ".join(f"0x{status:04X}" for status in warnings) if warnings else ""


def _files_for(to: Destination, result: Result) -> tuple[str, ...]:
    """What was written for it, or for a destination that wants the same. Never a series with other attributes."""
    plain = Destination(name=to.name, ae_title=to.ae_title, host=to.host, port=to.port)
    outputs = result.outputs or {"": Output(result.series_uid, result.files, form=plain.form)}
    output = outputs.get(to.name) or next((each for each in outputs.values() if each.form == to.form), None)
    if output is None:
        raise SendError("no series was written with its settings, so the job must be recomputed", retry=False)
    # Taking a companion that it refuses out of the configuration lets a retry through.
    return (*output.slices, *(each.file for each in output.companions if each.name in to.companions))


def _mark_as_sent(database: Database, config: Config, job_id: int) -> None:
    """Before the first slice leaves, so that after any crash a later version knows what it would replace."""
    with database.writing() as session:
        job = session.get_one(Job, job_id)
        catch_up(session, job, config, utc_now())
        if job.state is State.SENDING:
            job.sent_at = job.sent_at or utc_now()
            return
    raise SendError("the job was withdrawn before the first image", retry=False)
