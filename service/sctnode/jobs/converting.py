"""The convert task: claim a job, make its series, and decide whether it is sent or held."""

import logging
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import update
from sqlalchemy.orm import Session

from sctmodels.errors import ModelError
from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue
from sctnode.jobs.clock import after, utc_now
from sctnode.jobs.database import Database
from sctnode.jobs.earlier import restore_doubt
from sctnode.jobs.files import result_folder
from sctnode.jobs.leases import renewing
from sctnode.jobs.lifecycle import last_version_sent, move, start_sending
from sctnode.jobs.records import Inputs, Result
from sctnode.jobs.review import catch_up
from sctnode.jobs.scheduler import Wake, attend
from sctnode.jobs.states import State
from sctnode.jobs.tables import Job, WrittenSeries

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    job_id: int
    version: int
    lease: str
    inputs: Inputs
    source: str


Converter = Callable[[Claim, Path], Result]


def convert_job(database: Database, config: Config, converter: Converter, wake: Wake, job_id: int) -> None:
    with database.writing() as session:
        claim = claim_conversion(session, job_id, config, utc_now())
    if claim is None:
        return
    out = result_folder(config.data_dir, job_id, claim.lease)
    mine = update(Job).where(Job.id == job_id, Job.lease == claim.lease)
    with renewing(database, config.limits.lease_s, lambda until: mine.values(lease_until=until)):
        outcome = _attempt(converter, claim, out)
    with database.writing() as session:
        kept = finish_conversion(session, claim, outcome, config, utc_now())
        messages: Sequence[Queue] = attend(session, session.get_one(Job, job_id), config, utc_now())
    for queue in messages:
        wake(queue, job_id)
    if not kept:
        shutil.rmtree(out, ignore_errors=True)


def claim_conversion(session: Session, job_id: int, config: Config, now: datetime) -> Claim | None:
    """Take a queued job, or return None if the message was stale or another worker was first."""
    job = session.get(Job, job_id)
    if job is None:
        return None
    catch_up(session, job, config, now)
    if job.state is not State.QUEUED or job.inputs is None:
        return None
    move(job, State.RUNNING, "", now)
    job.lease = uuid.uuid4().hex
    job.lease_until = job.due_at = after(now, config.limits.lease_s)
    job.attempts += 1
    return Claim(job.id, job.version, job.lease, job.inputs, job.cbct.source)


def finish_conversion(session: Session, claim: Claim, outcome: Result | str, config: Config, now: datetime) -> bool:
    """Record the series, or why there is none. Return whether the job keeps what was written."""
    job = session.get_one(Job, claim.job_id)
    catch_up(session, job, config, now)
    if job.lease != claim.lease:
        log.info("Job %d moved on while it was converted; that result is dropped", job.id)
        return False
    if isinstance(outcome, str):
        move(job, State.FAILED, outcome, now)
        return False
    if job.inputs and job.inputs.plan != claim.inputs.plan:
        job.attempts = 0
        move(job, State.QUEUED, "A structure set or plan came while it was converted.", now)
        return False
    session.add_all(WrittenSeries(uid=uid) for uid in outcome.series_uids)
    job.result, job.series_uid, job.model_hash = outcome, outcome.series_uid, outcome.model_hash
    if reasons := _reasons_to_hold(session, job, outcome, config):
        move(job, State.HELD, " ".join(reasons), now)
    else:
        start_sending(job, config, now)
    return True


def _attempt(converter: Converter, claim: Claim, out: Path) -> Result | str:
    try:
        return converter(claim, out)
    except (SctnodeError, ModelError) as error:
        return str(error)
    except Exception as error:
        log.exception("Job %d: the conversion broke", claim.job_id)
        # Only the type: a library's message can quote a header.
        return f"The conversion broke ({type(error).__name__}). See the worker's log, then retry."


def _reasons_to_hold(session: Session, job: Job, result: Result, config: Config) -> list[str]:
    doubts = job.inputs.doubts if job.inputs else ()
    reasons = [*result.hold_reasons, *(doubt for doubt in doubts if doubt not in " ".join(result.hold_reasons))]
    if sent := last_version_sent(session, job):
        reasons.append(f"Version {sent} was already sent. Approve this one only if it should replace that.")
    elif doubt := restore_doubt(session, job):
        reasons.append(doubt)
    destinations = config.destinations_for(job.cbct.source)
    strict = [to.name for to in destinations if not to.accept_uncommissioned]
    if strict and not result.commissioned:
        reasons.append(f"The model is not commissioned, and {', '.join(strict)} takes its series only once approved.")
    if not destinations:
        reasons.append(f"There is nowhere to send it. Add [[destinations]] that take {job.cbct.source}, then approve.")
    return reasons
