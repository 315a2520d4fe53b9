"""Prometheus metrics. They are read from the database, so they cover the workers on every host."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from prometheus_client import CollectorRegistry, Gauge
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.operation_tables import Notice
from sctnode.db.states import State
from sctnode.db.tables import Job
from sctnode.jobs.broker import Queue
from sctnode.operations.node_status import node_status
from sctnode.operations.precautions import last_backup
from sctnode.operations.retention import OPEN_STATES
from sctnode.workers.presence import dead_workers

# Its name, its help, and its value or else its label and the values by that.
Metric = tuple[str, str, float | tuple[str, Mapping[str, float]]]


def measure(session: Session, config: Config, not_ready: Sequence[str], now: datetime) -> CollectorRegistry:
    registry = CollectorRegistry()
    for name, meaning, reading in _metrics(session, config, not_ready, now):
        if isinstance(reading, tuple):
            gauge = Gauge(f"sctnode_{name}", meaning, [reading[0]], registry=registry)
            for label, value in reading[1].items():
                gauge.labels(label).set(value)
        else:
            Gauge(f"sctnode_{name}", meaning, registry=registry).set(reading)
    return registry


def _metrics(session: Session, config: Config, not_ready: Sequence[str], now: datetime) -> Iterator[Metric]:
    def age_s(moment: datetime | None) -> float:
        return max(0, (now - moment).total_seconds()) if moment else 0

    status, first = node_status(session, config, not_ready, now), select(func.min(Job.state_since))
    yield "ready", "1 if this process's roles can take work", not not_ready
    yield "problems", "Problems of the node itself that the status page shows", len(status.problems)
    yield "jobs", "Jobs in each state", ("state", {str(state): count for state, count in status.counts.items()})
    yield "flagged_jobs", "Delivered jobs that later objects have put in doubt", status.flagged
    stays = {str(state): age_s(session.scalar(first.where(Job.state == state))) for state in sorted(OPEN_STATES)}
    yield "oldest_job_seconds", "The longest stay in each open state", ("state", stays)
    yield "scheduler_lag_seconds", "How long a job has been due", age_s(session.scalar(select(func.min(Job.due_at))))
    newest = session.scalar(select(Job.result).where(Job.state == State.DELIVERED).order_by(Job.id.desc()).limit(1))
    steps = newest.timings_s if newest else {}
    yield "last_conversion_seconds", "Steps of the newest delivered job", ("step", steps)
    if status.turnaround:
        yield "turnaround_seconds", "Median from last image to delivery, of recent jobs", status.turnaround.median_s

    workers = {str(queue): sum(each.queue == queue for each in status.workers) for queue in Queue}
    yield "workers", "Workers that report", ("queue", workers)
    yield (
        "dead_workers",
        "Workers that fell silent in the last day, and were not replaced",
        len(dead_workers(session, now)),
    )
    for role, peers in (("destination", status.destinations), ("archive", status.archives)):
        tried = {each.name: each.reachable for each in peers if each.reachable is not None}
        yield f"{role}_up", f"1 if the last call to the {role} worked", ("name", tried)

    yield "disk_free_bytes", "Free in data_dir", status.disk.free_bytes
    yield "disk_reserve_bytes", "With less free than this, objects are refused", status.disk.reserve_bytes
    yield "disk_low", "1 if the disk is low, by low_disk_gb", status.disk.low
    unsent = select(func.count()).where(Notice.due_at.is_not(None), Notice.attempts > 0)
    yield "unsent_alerts", "Alerts that a channel has not taken", session.execute(unsent).scalar_one()
    backed_up = last_backup(session)
    yield (
        "last_backup_timestamp_seconds",
        "When the last backup began; 0 if never",
        backed_up.at.timestamp() if backed_up else 0,
    )
