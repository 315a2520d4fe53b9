"""The convert task: claim a job, make its series, and decide whether it is sent or held."""

import logging
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from sctmodels.errors import ModelError
from sctnode.clock import after, utc_now
from sctnode.config import Config
from sctnode.coverage import NOT_COMMISSIONED
from sctnode.data_dir import remove_other_attempts, result_folder
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.records import Inputs, Result
from sctnode.db.states import State
from sctnode.db.tables import Job, WrittenSeries
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue
from sctnode.jobs.lifecycle import last_version_sent, move, start_sending
from sctnode.jobs.reconciling import reconcile_if_needed
from sctnode.jobs.restores import restore_doubt
from sctnode.jobs.scheduler import Wake, attend
from sctnode.logs import internal_error
from sctnode.qa.imagers import record_imager
from sctnode.reasons import ReasonCode, untagged
from sctnode.store.damage import sha256s_of
from sctnode.store.disk import disk_of
from sctnode.workers.leases import renewing
from sctnode.workers.reviewing import Unreviewed, add_review
from sctnode.workers.transient_failures import TransientFailure, WorkerSpent, transient_failure_of

log = logging.getLogger(__name__)

QUIET_LOOK_S = 0.02
RETRY_PAUSE_S = 10


@dataclass(frozen=True)
class Claim:
    job_id: int
    version: int
    lease: str
    inputs: Inputs
    source: str
    again: bool = False  # an earlier attempt may have left files


Converter = Callable[[Claim, Path], Result | Unreviewed]
Outcome = Result | TransientFailure | str  # the text says why another attempt would not help


def convert_job(database: Database, config: Config, converter: Converter, wake: Wake, job_id: int) -> bool:
    """Return whether the job was this worker's to take. Raise WorkerSpent if it should take no other."""
    with database.writing() as session:
        claim = claim_conversion(session, job_id, config, utc_now())
    if claim is None:
        return False
    out = result_folder(config.data_dir, job_id, claim.lease)
    mine = update(Job).where(Job.id == job_id, Job.lease == claim.lease)
    with renewing(database, config.limits.lease_s, lambda until: mine.values(lease_until=until)):
        outcome, unreviewed = _attempt(database, converter, claim, config, out)
        while _may_yet_grow(database, claim):
            time.sleep(QUIET_LOOK_S)

    def record(session: Session) -> tuple[bool, Sequence[Queue]]:
        kept = finish_conversion(session, claim, outcome, config, utc_now())
        job = session.get(Job, job_id)
        if job is None or isinstance(outcome, TransientFailure):
            return kept, ()
        if kept and unreviewed:
            job.review_lease_until = after(utc_now(), config.limits.lease_s)
        return kept, attend(session, job, config, utc_now())

    kept, messages = database.write_with_retry(record)
    for queue in messages:
        wake(queue, job_id)
    if not kept:
        shutil.rmtree(out, ignore_errors=True)
    elif claim.again:
        remove_other_attempts(out)
    if kept and unreviewed:
        add_review(database, config, job_id, unreviewed)
    if isinstance(outcome, TransientFailure) and outcome.spends_the_worker:
        raise WorkerSpent(outcome.reason)
    return True


def claim_conversion(session: Session, job_id: int, config: Config, now: datetime) -> Claim | None:
    """Take a queued job, or return None if it is gone or taken, it is not its turn, or the disk is full."""
    job = session.get(Job, job_id)
    if job is None:
        return None
    reconcile_if_needed(session, job, config, now)
    if job.state is not State.QUEUED or job.inputs is None:
        return None
    if job.old_scan and session.scalar(select(Job.id).where(Job.state == State.QUEUED, ~Job.old_scan).limit(1)):
        return None  # today's CBCTs come first, and the worker finds this one again when it is idle
    if not disk_of(config).has_room_to_convert:
        job.reason = "The disk is nearly full. The job goes on by itself once there is room in data_dir."
        return None
    move(job, State.RUNNING, "", now)
    job.lease = uuid.uuid4().hex
    job.lease_until = job.due_at = after(now, config.limits.lease_s)
    job.attempts += 1
    return Claim(job.id, job.version, job.lease, job.inputs, job.cbct.source, again=job.attempts > 1)


def finish_conversion(session: Session, claim: Claim, outcome: Outcome, config: Config, now: datetime) -> bool:
    """Record the series, or why there is none. Return whether the job keeps what was written."""
    job = session.get(Job, claim.job_id)
    if job and isinstance(outcome, Result) and job.series_uid == outcome.series_uid:
        return True  # by a commit that seemed to fail
    if job:
        reconcile_if_needed(session, job, config, now)
    if job is None or job.inputs is None or job.lease != claim.lease:
        log.info("Job %d moved on while it was converted; that result is dropped", claim.job_id)
    elif job.inputs.settles_at and now < job.inputs.settles_at:
        _queue_afresh(job, "It was converted before its last slices could have come.", now)
    elif isinstance(outcome, TransientFailure):
        _after_transient_failure(job, outcome, config, now)
    elif isinstance(outcome, str):
        move(job, State.FAILED, outcome, now)
    elif _basis(job.inputs) != _basis(claim.inputs):
        _queue_afresh(job, "A structure set, plan or REG came while it was converted.", now)
    else:
        _keep(session, job, outcome, config, now)
        return True
    return False


def _attempt(
    database: Database, converter: Converter, claim: Claim, config: Config, out: Path
) -> tuple[Outcome, Unreviewed | None]:
    """A series that will be sent does not wait for its review. One that a physicist must look at does."""
    try:
        made = converter(claim, out)
        if isinstance(made, Unreviewed):
            held = _will_be_held(database, claim, made.result, config)
            made = made.reviewed() if held else made.announced(config.data_dir)
        result, unreviewed = (made.result, made) if isinstance(made, Unreviewed) else (made, None)
        return replace(result, sha256s=sha256s_of(config.data_dir, result.all_files)), unreviewed
    except Exception as error:  # noqa: BLE001 (every outcome is recorded in the job)
        return _failure(error, claim), None


def _failure(error: Exception, claim: Claim) -> TransientFailure | str:
    if failure := transient_failure_of(error):
        return failure
    if isinstance(error, SctnodeError):
        return error.reason
    if isinstance(error, ModelError):
        return ReasonCode.MODEL_DAMAGED.tag(str(error))
    return internal_error(error, f"Job {claim.job_id}: the conversion").reason


def _will_be_held(database: Database, claim: Claim, result: Result, config: Config) -> bool:
    with suppress(DatabaseUnavailable), database.reading() as session:
        job = session.get(Job, claim.job_id)
        return bool(job and _reasons_to_hold(session, job, result, config))
    return True


def _may_yet_grow(database: Database, claim: Claim) -> bool:
    """Whether the quiet period goes on, and no slice has overtaken this conversion."""
    if claim.inputs.settles_at is None or utc_now() >= claim.inputs.settles_at:
        return False
    with suppress(DatabaseUnavailable), database.reading() as session:
        return session.scalar(select(Job.lease).where(Job.id == claim.job_id)) == claim.lease
    return True


def _basis(inputs: Inputs) -> tuple[object, ...]:
    """What changes a result without changing its pixels."""
    return inputs.plan, inputs.pairing and (inputs.pairing.structure_set.uid, inputs.pairing.doubts)


def _queue_afresh(job: Job, reason: str, now: datetime) -> None:
    job.attempts = 0
    move(job, State.QUEUED, reason, now)


def _after_transient_failure(job: Job, failure: TransientFailure, config: Config, now: datetime) -> None:
    if job.attempts < config.limits.conversion_attempts:
        move(job, State.QUEUED, f"{failure.reason} It is converted again.", now)
        job.due_at = after(now, RETRY_PAUSE_S)
    else:
        reason = f"{failure.reason} That was attempt {job.attempts}. {failure.advice}, then retry."
        move(job, State.FAILED, failure.code.tag(reason), now)


def _keep(session: Session, job: Job, result: Result, config: Config, now: datetime) -> None:
    session.add_all(WrittenSeries(uid=uid, job_id=job.id) for uid in result.series_uids)
    job.result, job.series_uid, job.model_hash = result, result.series_uid, result.model_hash
    job.uncompressed = True
    record_imager(session, job.cbct, result, config.qa, now)
    if reasons := _reasons_to_hold(session, job, result, config):
        move(job, State.HELD, " ".join(reasons), now)
    else:
        start_sending(job, config, now)


def _reasons_to_hold(session: Session, job: Job, result: Result, config: Config) -> list[str]:
    doubts = job.inputs.doubts if job.inputs else ()
    said = " ".join(result.hold_reasons)
    reasons = [*result.hold_reasons, *(doubt for doubt in doubts if untagged(doubt) not in said)]
    if sent := last_version_sent(session, job):
        reasons.append(
            ReasonCode.REPLACES_SENT_VERSION.tag(
                f"Version {sent} was already sent. Approve this one only if it should replace that."
            )
        )
    elif doubt := restore_doubt(session, job):
        reasons.append(doubt)
    destinations = config.destinations_for(job.cbct.source)
    if not result.commissioned and not all(to.accept_uncommissioned for to in destinations):
        reasons.append(result.nonclinical_reason or NOT_COMMISSIONED)
    if not destinations:
        reasons.append(
            ReasonCode.NO_DESTINATION.tag(
                f"There is nowhere to send it. Add [[destinations]] that take {job.cbct.source}, then approve."
            )
        )
    return reasons
