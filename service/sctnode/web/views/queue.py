"""The queue as people and programs read it: one view for the status page, the API and the command line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from sqlalchemy import ColumnElement, Select, and_, func, select
from sqlalchemy.orm import Session, joinedload, selectinload

from sctnode.accounts import audit
from sctnode.clock import utc_now
from sctnode.config.web import Replanning
from sctnode.course.anatomy_changes import replanning_reasons
from sctnode.course.concerns import decision_answering
from sctnode.course.dose_views import dose_alerts
from sctnode.db.database import Database
from sctnode.db.decision_tables import Choice
from sctnode.db.states import DeliveryState, State
from sctnode.db.tables import WAITS_FOR_A_PERSON, Delivery, Job, Series
from sctnode.searching import folded
from sctnode.spreadsheets import csv_lines

MAX_SEARCH_WORDS = 8
_NUMBER = re.compile(r"(?:job\s*|#)?([0-9]{1,9})", re.IGNORECASE)
CSV_COLUMNS = (
    *("id", "version", "state", "reason", "patient_id", "patient_name", "source", "created_at", "state_since"),
    *("alignment", "model", "commissioned", "conversion_s", "turnaround_s", "cbct_series_uid", "series_uid"),
    *("replanning", "dose_alerts"),
)


@dataclass(frozen=True)
class JobFilter:
    search: str = ""
    source: str = ""
    since: date | None = None
    until: date | None = None


EVERY_JOB = JobFilter()


@dataclass(frozen=True)
class DeliveryView:
    destination: str
    state: DeliveryState
    attempts: int
    under_way: bool  # a transfer that has begun is finished, even if the job is cancelled
    note: str


@dataclass(frozen=True)
class JobView:
    id: int
    version: int
    superseded: bool
    state: State
    reason: str
    flagged: bool  # objects that came after it was sent have put it in doubt, as `reason` says
    next_step: str | None  # for a person, on a held, failed or flagged job
    stage: str | None  # of a running conversion
    progress: float | None  # roughly, from 0 to 1; None unless the job is under way
    patient_id: str
    patient_name: str
    source: str
    cbct_series_uid: str
    created_at: datetime
    state_since: datetime
    series_uid: str | None
    sent_at: datetime | None  # from then on, a planning system may hold slices of it
    alignment: str | None
    position_note: str  # unless the online match gave the treated position
    model: str | None
    commissioned: bool | None
    timings_s: dict[str, float]
    conversion_s: float | None
    turnaround_s: float | None  # from the CBCT's last image to the delivery
    deliveries: tuple[DeliveryView, ...]
    replanning: tuple[str, ...]  # the changes since planning that are beyond the thresholds
    dose_alerts: tuple[str, ...]  # likewise, of the dose of the day
    decided: Choice | None  # a physicist's decision on the course, which has answered those two
    doubtful_structures: tuple[str, ...]  # the names of those whose contours of today must be checked


def list_jobs(
    session: Session,
    state: State | None,
    limit: int,
    offset: int = 0,
    wanted: JobFilter = EVERY_JOB,
    thresholds: Replanning | None = None,
) -> list[JobView]:
    """Newest first."""
    return _views(session, session.scalars(_ids(state, wanted).limit(limit).offset(offset)).all(), thresholds)


def list_urgent_first(
    session: Session, limit: int, offset: int, wanted: JobFilter, thresholds: Replanning
) -> list[JobView]:
    """The jobs that wait for a person, then all others. Two queries, since no index gives that order."""
    every, urgent = _ids(None, wanted), WAITS_FOR_A_PERSON
    first = session.scalars(every.where(urgent).limit(offset + limit)).all()
    ids = list(first[offset:])
    ids += session.scalars(every.where(~urgent).limit(limit - len(ids)).offset(max(0, offset - len(first))))
    return _views(session, ids, thresholds)


def count_by_state(session: Session, wanted: JobFilter) -> dict[State, int]:
    counts = _ids(None, wanted).with_only_columns(Job.state, func.count()).group_by(Job.state).order_by(None)
    return dict.fromkeys(State, 0) | dict(session.execute(counts).all())


def export_jobs(
    database: Database, state: State | None, wanted: JobFilter, thresholds: Replanning, actor: str
) -> Iterator[str]:
    """The lines of a CSV file. A slow reader holds no connection."""

    def views() -> Iterator[JobView]:
        for start in range(0, len(ids), 500):
            with database.reading() as session:
                batch = _views(session, ids[start : start + 500], thresholds)
            yield from batch

    with database.reading() as session:
        ids = session.scalars(_ids(state, wanted)).all()
    with database.writing() as session:
        audit.record(session, actor, "exported the queue", utc_now(), detail=f"Jobs: {len(ids)}")
    return csv_lines(CSV_COLUMNS, views())


def view_of(session: Session, job: Job, thresholds: Replanning) -> JobView:
    return _view(session, job, thresholds, dose_alerts(session, [job.id]).get(job.id, ()))


def _view(session: Session, job: Job, thresholds: Replanning | None, alerts: tuple[str, ...]) -> JobView:
    result = job.result
    timed = job.state is State.DELIVERED and not job.superseded
    replanning, alerts = replanning_reasons(job, thresholds) if thresholds else (), alerts if job.counts else ()
    decision = decision_answering(session, job, thresholds) if thresholds and (replanning or alerts) else None
    return JobView(
        id=job.id,
        version=job.version,
        superseded=job.superseded,
        state=job.state,
        reason=" ".join(filter(None, [job.reason, job.flag])),
        flagged=job.flag is not None,
        next_step=_next_step(job),
        stage=job.stage if job.state is State.RUNNING else None,
        progress=_progress(job),
        patient_id=job.cbct.patient_id,
        patient_name=job.cbct.header.identity.name,
        source=job.cbct.source,
        cbct_series_uid=job.cbct.uid,
        created_at=job.created_at,
        state_since=job.state_since,
        series_uid=job.series_uid,
        sent_at=job.sent_at,
        alignment=result.alignment if result else None,
        position_note=result.position_note if result else "",
        model=result.model_name if result else None,
        commissioned=result.commissioned if result else None,
        timings_s=result.timings_s if result else {},
        conversion_s=sum(result.timings_s.values()) if result else None,
        turnaround_s=(job.state_since - job.cbct.last_image_at).total_seconds() if timed else None,
        deliveries=tuple(map(_delivery, job.deliveries)),
        replanning=replanning,
        dose_alerts=alerts,
        decided=decision.choice if decision else None,
        doubtful_structures=result.contours.doubtful_names if result and result.contours and job.counts else (),
    )


def _delivery(to: Delivery) -> DeliveryView:
    return DeliveryView(to.destination, to.state, to.attempts, bool(to.lease) and to.free_at > utc_now(), to.note)


def _next_step(job: Job) -> str | None:
    if job.state is State.WAITING and job.awaits_planning_ct:
        return "Send the planning CT"
    if job.state is State.HELD:
        return "Review" if job.series_uid else "Check the inputs"
    if job.state is State.FAILED:
        return "Fix, then retry"
    return "Check the inputs" if job.flag else None


def _progress(job: Job) -> float | None:
    if job.state is State.RUNNING:
        return 0.3 + 0.6 * (job.progress or 0)
    return {State.RECEIVING: 0.05, State.WAITING: 0.15, State.QUEUED: 0.25, State.SENDING: 0.9}.get(job.state)


def _views(session: Session, ids: Sequence[int], thresholds: Replanning | None) -> list[JobView]:
    query = select(Job).options(joinedload(Job.cbct), selectinload(Job.deliveries)).where(Job.id.in_(ids))
    jobs, alerts = {job.id: job for job in session.scalars(query)}, dose_alerts(session, ids)
    return [_view(session, jobs[job_id], thresholds, alerts.get(job_id, ())) for job_id in ids if job_id in jobs]


def _ids(state: State | None, wanted: JobFilter) -> Select[int]:
    query = select(Job.id).order_by(Job.id.desc())
    if state is not None:
        query = query.where(Job.state == state)
    if wanted.source:
        query = query.where(_of_series(Series.source == wanted.source))
    if wanted.since:
        query = query.where(Job.created_at >= datetime.combine(wanted.since, time.min))
    if wanted.until:
        query = query.where(Job.created_at < datetime.combine(wanted.until + timedelta(days=1), time.min))
    if number := _NUMBER.fullmatch(wanted.search.strip()):
        query = query.where(_of_series(_numbered(number[1])))
    elif words := wanted.search.replace(",", " ").replace("^", " ").split()[:MAX_SEARCH_WORDS]:
        query = query.where(_of_series(and_(*map(_patient_has, words))))
    return query


def _numbered(digits: str) -> ColumnElement[bool]:
    """That job and the patient with that ID. Only where there is no such job are the digits a part of an ID."""
    # By its CBCT, and so with its other versions: a condition on the job itself would have every job read.
    cbct_id = select(Job.cbct_id).where(Job.id == int(digits)).correlate(None).scalar_subquery()
    return (Series.id == cbct_id) | (Series.patient_id == digits) | (cbct_id.is_(None) & _patient_has(digits))


def _patient_has(word: str) -> ColumnElement[bool]:
    in_name = Series.patient_name.contains(folded(word), autoescape=True)
    return in_name | Series.patient_id.icontains(word, autoescape=True)


def _of_series(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    return Job.cbct_id.in_(select(Series.id).where(condition))
