"""The send task: claim one of a job's deliveries, and store the series that is on disk."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import update
from sqlalchemy.orm import Session

from sctnode.clock import utc_now
from sctnode.config import Config, Destination
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.records import Result, StoredOutput
from sctnode.db.states import State
from sctnode.db.tables import Delivery, Job
from sctnode.jobs.addresses import hold_if_destination_changed
from sctnode.jobs.contacts import DESTINATION, record_contact
from sctnode.jobs.deliveries import (
    claim_delivery,
    hold_if_method_changed,
    hold_if_model_withdrawn,
    record_failure,
    record_success,
    wake_next_delivery,
)
from sctnode.jobs.reconciling import reconcile_if_needed
from sctnode.network.association import PeerError
from sctnode.network.sender import send_files
from sctnode.store.damage import damaged_among
from sctnode.store.plain_copies import NoRoom, plain_copies
from sctnode.workers.leases import renewing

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


def send_job(database: Database, config: Config, job_id: int) -> bool:
    """Return whether a delivery was this worker's to take."""
    claim = _claim(database, config, job_id)
    if claim is None:
        return False
    mine = update(Delivery).where(Delivery.id == claim.delivery_id, Delivery.lease == claim.lease)
    with renewing(database, config.limits.lease_s, lambda until: mine.values(free_at=until)):
        outcome = _attempt(database, config, claim)
    # Unrecorded, a delivery would be made again.
    database.write_with_retry(lambda session: _record(session, claim, outcome, utc_now()))
    return True


def _record(session: Session, claim: _Claim, outcome: str | PeerError, now: datetime) -> None:
    delivery = session.get(Delivery, claim.delivery_id)
    if delivery is None or delivery.lease != claim.lease:
        return
    if not isinstance(outcome, PeerError) or outcome.retry:
        problem = str(outcome) if isinstance(outcome, PeerError) else None
        record_contact(session, DESTINATION, claim.destination, problem, now)
    if isinstance(outcome, PeerError):
        if str(outcome) != delivery.note:  # once, not every minute of a weekend
            log.warning("Job %d, attempt %d at %s: %s", claim.job_id, delivery.attempts, claim.destination, outcome)
        record_failure(delivery, str(outcome), now, retry=outcome.retry)
    else:
        record_success(session, delivery, outcome, now)
    wake_next_delivery(session, claim.destination, now)


def _claim(database: Database, config: Config, job_id: int) -> _Claim | None:
    with database.writing() as session:
        job = session.get(Job, job_id)
        if job is None or job.result is None:
            return None
        reconcile_if_needed(session, job, config, utc_now())
        hold_if_method_changed(job, config, utc_now())
        hold_if_destination_changed(job, config, utc_now())
        delivery = claim_delivery(session, job, config.limits, utc_now())
        if delivery is None:
            return None
        where = delivery.id, delivery.lease, delivery.destination
        return _Claim(job_id, *where, job.result, bool(job.approved_by), job.cbct.source)


def _attempt(database: Database, config: Config, claim: _Claim) -> str | PeerError:
    """Return a note on the delivery, usually empty, or what went wrong."""
    to = config.destination(claim.destination)
    if to is None:
        return PeerError("it is not in the send worker's configuration", retry=False)
    # The configuration can change between the conversion and a retry.
    if not (claim.result.commissioned or claim.approved or to.accept_uncommissioned):
        return PeerError("it no longer accepts an uncommissioned model's series", retry=False)
    if to not in config.destinations_for(claim.source):
        return PeerError(f"it no longer takes the CBCTs of {claim.source}", retry=False)
    try:
        names = _files_for(to, claim.result)
        with plain_copies([config.data_dir / name for name in names]) as files:
            warnings = send_files(
                files,
                to,
                config.dicom.ae_title,
                config.dicom.timeout_s,
                on_connected=lambda: _mark_as_sent(database, config, claim, names),
            )
    except NoRoom as error:
        return PeerError(str(error), retry=True)
    except PeerError as error:
        return error
    except DatabaseUnavailable:
        return PeerError("the node's database could not be used just then", retry=True)
    return "stored with warning " + ", ".join(f"0x{status:04X}" for status in warnings) if warnings else ""


def _files_for(to: Destination, result: Result) -> tuple[str, ...]:
    """The files that were written for this destination, or for one with the same settings."""
    plain = Destination(name=to.name, ae_title=to.ae_title, host=to.host, port=to.port)
    outputs = result.outputs or {"": StoredOutput(result.series_uid, result.files, form=plain.form)}
    output = outputs.get(to.name) or next((each for each in outputs.values() if each.form == to.form), None)
    if output is None:
        raise PeerError("no series was written with its settings, so the job must be recomputed", retry=False)
    # Taking a companion that it refuses out of the configuration lets a retry through.
    return (*output.slices, *(each.file for each in output.companions if each.name in to.companions))


def _mark_as_sent(database: Database, config: Config, claim: _Claim, names: Sequence[str]) -> None:
    """Verify the files, and mark the job as sent before its first slice leaves.

    So after any crash, a later version knows what it would replace.
    """
    recorded = claim.result.sums
    if damaged := damaged_among(config.data_dir, {name: recorded[name] for name in names}):
        raise PeerError(f"{damaged[0]} is damaged on disk, so check the disk and recompute the job", retry=False)
    with database.writing() as session:
        delivery = session.get(Delivery, claim.delivery_id)
        if delivery and delivery.lease == claim.lease:
            reconcile_if_needed(session, delivery.job, config, utc_now())
            hold_if_model_withdrawn(session, delivery.job, utc_now())
            if delivery.job.state is State.SENDING:
                delivery.job.sent_at = delivery.job.sent_at or utc_now()
                return
    raise PeerError("the job was withdrawn before the first image", retry=False)
