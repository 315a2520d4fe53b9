"""The scheduler: it ends waits, requeues what has expired, and wakes workers until they claim their jobs."""

import logging
import threading
from collections.abc import Callable
from datetime import datetime

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from sctnode.clock import after, in_words, utc_now
from sctnode.config import Config, Limits
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.states import State
from sctnode.db.tables import Event, Job
from sctnode.db.uptime import deadline
from sctnode.jobs.broker import Queue
from sctnode.jobs.deliveries import give_up_overdue, hold_if_model_withdrawn, pending
from sctnode.jobs.lifecycle import fail_on_internal_error, move
from sctnode.jobs.reconciling import reconcile
from sctnode.reasons import ReasonCode

log = logging.getLogger(__name__)

Wake = Callable[[Queue, int], None]

# A listener in the same process wakes the scheduler at once, and timers run to the millisecond. The poll is for what
# other processes write.
POLL_S, SHORTEST_PAUSE_S = 0.1, 0.005
OUTAGE_PAUSE_S = 2
# A message is repeated after as long as the job has waited, or a weekend without workers would flood the broker.
REPEAT_MESSAGE_S, LONGEST_REPEAT_S = 10, 3600
# So that a restart with other limits takes effect on jobs that already wait.
LOOK_AGAIN_S = 30


def run_scheduler(
    database: Database, config: Config, wake: Wake, arrivals: threading.Event, stopping: threading.Event
) -> None:
    down = False
    while not stopping.is_set():
        arrivals.clear()
        try:
            attend_due_jobs(database, config, wake, utc_now, lambda: arrivals.is_set() or stopping.is_set())
            down = False
            arrivals.wait(_pause_s(database))
        except DatabaseUnavailable as error:
            if not down:
                log.error("%s", error)
            down = True
            stopping.wait(OUTAGE_PAUSE_S)


def attend_due_jobs(
    database: Database,
    config: Config,
    wake: Wake,
    clock: Callable[[], datetime],
    interrupted: Callable[[], bool] = lambda: False,
) -> None:
    """Attend each job that is due.

    It ends early once `interrupted`, so that today's CBCT does not wait behind old or delivered ones.
    """
    with database.reading() as session:
        urgent_first = Job.state == State.DELIVERED, Job.old_scan, Job.due_at, Job.id
        due = session.scalars(select(Job.id).where(Job.due_at <= clock()).order_by(*urgent_first)).all()
    for job_id in due:
        for queue in _attend_safely(database, job_id, config, clock()):
            wake(queue, job_id)
        if interrupted():
            return


def attend(session: Session, job: Job, config: Config, now: datetime) -> list[Queue]:
    """Do what is due and set when to look again. Return the messages to send once this is committed."""
    if job.needs_reconciling or job.state in (State.RECEIVING, State.WAITING):
        reconcile(session, job, config, now)
    if job.state in (State.RECEIVING, State.WAITING):
        job.due_at = min(job.due_at or now, after(now, LOOK_AGAIN_S))
        return []
    job.due_at = None
    if job.state is State.RUNNING:
        _attend_running(job, config.limits, now)
    if job.state is State.QUEUED:
        return _attend_queued(session, job, config.limits, now)
    if job.state is State.SENDING:
        return _attend_sending(session, job, config.limits, now)
    return []


def _pause_s(database: Database) -> float:
    with database.reading() as session:
        next_at = session.scalar(select(func.min(Job.due_at)))
    return min(max((next_at - utc_now()).total_seconds(), SHORTEST_PAUSE_S), POLL_S) if next_at else POLL_S


def _attend_safely(database: Database, job_id: int, config: Config, now: datetime) -> list[Queue]:
    """Attend one job in a transaction of its own, so that its failure does not stop the others."""
    try:
        with database.writing() as session:
            job = session.get(Job, job_id)
            return attend(session, job, config, now) if job else []
    except DatabaseUnavailable as error:
        with database.writing() as session:  # raises too, unless the trouble was brief
            session.execute(update(Job).where(Job.id == job_id).values(due_at=after(now, OUTAGE_PAUSE_S)))
        log.error("Job %d is put off. %s", job_id, error)
    except Exception as error:  # noqa: BLE001
        with database.writing() as session:
            fail_on_internal_error(session, job_id, error, now)
    return []


def _attend_running(job: Job, limits: Limits, now: datetime) -> None:
    if job.lease_until and job.lease_until > now:
        job.due_at = job.lease_until
    elif job.attempts < limits.conversion_attempts:
        move(job, State.QUEUED, "Its worker stopped or ran out of time, so it is converted again.", now)
    else:
        reason = f"A worker stopped or ran out of time on it {job.attempts} times."
        move(
            job,
            State.FAILED,
            ReasonCode.WORKER_DIED.tag(f"{reason} Check the workers' memory and log, then retry."),
            now,
        )


def _attend_queued(session: Session, job: Job, limits: Limits, now: datetime) -> list[Queue]:
    # While workers take other jobs, it only waits for its turn.
    last_claim = select(Event.at).where(Event.state == State.RUNNING, Event.at <= now).order_by(Event.id.desc())
    since = max(job.state_since, session.scalar(last_claim.limit(1)) or job.state_since)
    if now >= (until := deadline(session, since, limits.queued_s, now)):
        reason = f"No worker took it within {in_words(limits.queued_s)}."
        move(
            job,
            State.FAILED,
            ReasonCode.NO_WORKER.tag(f"{reason} Check the workers and the free space, then retry."),
            now,
        )
        return []
    job.due_at = min(_repeat_at(job.state_since, now), until)
    return [Queue.CONVERT]


def _attend_sending(session: Session, job: Job, limits: Limits, now: datetime) -> list[Queue]:
    hold_if_model_withdrawn(session, job, now)
    if job.state is not State.SENDING:
        return []
    give_up_overdue(session, job, limits, now)
    times = [delivery.free_at for delivery in pending(job)]
    job.due_at = min((time if time > now else _repeat_at(time, now) for time in times), default=None)
    return [Queue.SEND for time in times if time <= now]


def _repeat_at(since: datetime, now: datetime) -> datetime:
    return after(now, min(max((now - since).total_seconds(), REPEAT_MESSAGE_S), LONGEST_REPEAT_S))
