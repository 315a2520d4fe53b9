"""How the node stands: is all well, and does anything need a person?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.config import Config, Peer
from sctnode.db.queries import count_flagged, count_jobs, newest_planning_cts, unrecognised_series
from sctnode.db.states import State
from sctnode.db.tables import WAITS_FOR_A_PERSON, Event, Job, Series
from sctnode.jobs.broker import Queue
from sctnode.jobs.contacts import ARCHIVE, DESTINATION, contacts
from sctnode.operations.disk_forecast import days_until_full
from sctnode.operations.precautions import lack_of_alerts, lack_of_backup
from sctnode.operations.processes import live_processes, missing_roles, storage_problems
from sctnode.operations.scan_view import ScanView, scan_view
from sctnode.qa.concerns import drifts, overdue_phantom_scans, phantom_failures
from sctnode.registry.model_coverage import commissioning_concerns
from sctnode.registry.models import lapses_in_service
from sctnode.store.disk import Disk, disk_of
from sctnode.workers.presence import live_workers

TURNAROUNDS_SHOWN, SERIES_SHOWN = 30, 5


@dataclass(frozen=True)
class WorkerView:
    name: str
    queue: str
    device: str | None
    model: str | None
    started_at: datetime


@dataclass(frozen=True)
class PeerView:
    name: str
    reachable: bool | None  # None until it has been tried
    problem: str | None
    tried_at: datetime | None


@dataclass(frozen=True)
class Turnaround:
    """The time from a CBCT's last image to its first delivery, for the newest jobs that needed no approval."""

    seconds: list[float]  # oldest first
    median_s: float
    longest_s: float


@dataclass(frozen=True)
class NodeStatus:
    problems: list[str]  # of the node itself; held and failed jobs are in the counts
    reminders: list[str]  # of alerts and backups that are neither set up nor declined
    need_a_person: int  # jobs: held, failed, flagged, or waiting for somebody to send the planning CT
    counts: dict[State, int]
    flagged: int  # of the delivered jobs
    workers: list[WorkerView]
    destinations: list[PeerView]
    archives: list[PeerView]
    disk: Disk
    days_until_full: float | None  # None without a day's readings, or if the disk is not filling
    turnaround: Turnaround | None
    planning_cts: list[ScanView]
    unrecognised: list[ScanView]  # series that match no scanner rule


def node_status(session: Session, config: Config, not_ready: Sequence[str], now: datetime) -> NodeStatus:
    live = live_workers(session, now)
    workers = [WorkerView(each.name, each.queue, each.device, each.model_name, each.started_at) for each in live]
    lapses = lapses_in_service(session, (each.model_hash for each in live))
    destinations, disk = list(_peers(session, DESTINATION, config.destinations)), disk_of(config)
    archives = list(_peers(session, ARCHIVE, config.archives))
    processes = live_processes(session, now)
    return NodeStatus(
        problems=[
            *storage_problems(processes).values(),
            *(
                f"{text} Start `sctnode serve --role {role}`."
                for role, text in missing_roles(processes, config).items()
            ),
            *_problems(workers, destinations, archives, disk, not_ready),
            *lapses.values(),
            *drifts(session).values(),
            *phantom_failures(session).values(),
            *overdue_phantom_scans(session, config, now).values(),
            *commissioning_concerns(session, now),
        ],
        reminders=list(filter(None, [lack_of_alerts(config), lack_of_backup(session, config, now)])),
        need_a_person=session.execute(select(func.count()).select_from(Job).where(WAITS_FOR_A_PERSON)).scalar_one(),
        counts=count_jobs(session),
        flagged=count_flagged(session),
        workers=workers,
        destinations=destinations,
        archives=archives,
        disk=disk,
        days_until_full=days_until_full(session, disk, now),
        turnaround=_turnaround(session),
        planning_cts=list(map(scan_view, newest_planning_cts(session, SERIES_SHOWN))),
        unrecognised=list(map(scan_view, unrecognised_series(session, SERIES_SHOWN))),
    )


def _problems(
    workers: Sequence[WorkerView],
    destinations: Sequence[PeerView],
    archives: Sequence[PeerView],
    disk: Disk,
    not_ready: Sequence[str],
) -> Iterator[str]:
    if not_ready:
        yield f"Not ready: {', '.join(not_ready)}. If this lasts, see the node's log."
    elif idle := [queue for queue in Queue if not any(worker.queue == queue for worker in workers)]:
        yield f"No worker is running to {' or '.join(idle)}. Start one with `sctnode worker`."
    if not destinations:
        yield "There is nowhere to send to. Add `[[destinations]]` to the configuration."
    yield from (f"{to.name} cannot be reached: {to.problem}." for to in (*destinations, *archives) if to.problem)
    if disk.low:
        yield "The disk is nearly full. Free some space, or CBCTs will be refused."


def _peers(session: Session, role: str, peers: Sequence[Peer]) -> Iterator[PeerView]:
    tried = contacts(session, role)
    for to in peers:
        if contact := tried.get(to.name):
            yield PeerView(to.name, contact.problem is None, contact.problem, contact.at)
        else:
            yield PeerView(to.name, None, None, None)


def _turnaround(session: Session) -> Turnaround | None:
    delivered_at = select(func.min(Event.at)).where(Event.job_id == Job.id, Event.state == State.DELIVERED)
    newest = (
        select(Series.last_image_at, delivered_at.scalar_subquery())
        .join(Job, Job.cbct_id == Series.id)
        .where(Job.state == State.DELIVERED, Job.approved_by.is_(None), Job.version == 1, ~Job.superseded)
        .order_by(Job.id.desc())
        .limit(TURNAROUNDS_SHOWN)
    )
    seconds = [max((end - start).total_seconds(), 0) for start, end in session.execute(newest) if end][::-1]
    return Turnaround(seconds, median(seconds), max(seconds)) if seconds else None
