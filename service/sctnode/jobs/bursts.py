"""Bursts of old CBCTs, as when somebody exports a whole course. They wait for one word from a person."""

from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Limits
from sctnode.db.states import Burst, State
from sctnode.db.tables import Job

BURST_WINDOW = timedelta(minutes=15)


def join_burst(session: Session, job: Job, limits: Limits, now: datetime) -> None:
    """Count the job of an old CBCT that has just come. A burst, and the word on it, last while more keep coming."""
    arrivals = select(Job).where(Job.burst.is_not(None), Job.created_at.between(now - BURST_WINDOW, now))
    recent = session.scalars(arrivals.order_by(Job.id)).all()
    job.burst = recent[-1].burst if recent else Burst.NONE_YET
    if job.burst is Burst.NONE_YET and len(recent) >= limits.old_cbcts:
        unconverted = (each for each in recent if each.series_uid is None and each.burst is Burst.NONE_YET)
        for each in (*unconverted, job):
            mark(each, Burst.WAITING, now)


def waiting_burst(session: Session) -> list[Job]:
    """The jobs that wait for the word. They are held, or will be at the scheduler's next look."""
    open_states = State.RECEIVING, State.WAITING, State.QUEUED, State.RUNNING, State.HELD, State.FAILED
    return list(session.scalars(select(Job).where(Job.state.in_(open_states), Job.burst == Burst.WAITING)))


def mark(job: Job, burst: Burst, now: datetime) -> None:
    job.burst, job.needs_reconciling, job.due_at = burst, True, now
