"""All that is known of one job, for its page, the API and the command line."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.accounts.audit import NODE, AuditFilter, read_trail
from sctnode.config import Config
from sctnode.course.dose_views import DoseView, dose_view
from sctnode.db.account_tables import AuditEntry
from sctnode.db.records import Result
from sctnode.db.states import State
from sctnode.db.tables import Job, Series
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.findings import Finding
from sctnode.jobs.actions import Action, find_job, possible_actions
from sctnode.method import METHOD_VERSION
from sctnode.operations.scan_view import ScanView, scan_view
from sctnode.registry.models import label, list_models
from sctnode.web.views.job_inputs import JobInputs, job_inputs
from sctnode.web.views.queue import JobView, view_of


@dataclass(frozen=True)
class HistoryEntry:
    """A change of state, or what a person did."""

    at: datetime
    what: str
    state: State | None
    actor: str | None
    detail: str


@dataclass(frozen=True)
class Version:
    job_id: int
    version: int
    state: State


@dataclass(frozen=True)
class Rejection:
    job_id: int
    version: int
    by: str
    at: datetime
    comment: str


@dataclass(frozen=True)
class ModelView:
    id: int
    label: str
    commissioned: bool


@dataclass(frozen=True)
class JobDetail(JobInputs):
    job: JobView
    cbct: ScanView
    planning_ct: ScanView | None
    model_hash: str | None
    nonclinical_reason: str  # why no commissioning covered its series
    method: int | None  # that made its series
    node_method: int  # that a conversion uses now
    checks: tuple[Finding, ...]
    contours: ContourReport | None
    dose: DoseView | None  # of the day; None until the job is delivered
    has_images: bool  # for the review
    approved_by: str | None
    rejections: tuple[Rejection, ...]  # of this version and earlier ones
    timeline: tuple[HistoryEntry, ...]
    versions: tuple[Version, ...]
    actions: tuple[Action, ...]  # that its state allows
    models: tuple[ModelView, ...]  # that it can be recomputed with


def detail_of(session: Session, job_id: int, config: Config) -> JobDetail:
    job = find_job(session, job_id)
    result = job.result
    planning = session.get(Series, job.planning_id) if job.planning_id else None
    versions = select(Job.id, Job.version, Job.state).where(Job.cbct_id == job.cbct_id).order_by(Job.version)
    return JobDetail(
        **vars(job_inputs(session, job, config)),
        job=view_of(session, job, config.replanning),
        cbct=scan_view(job.cbct),
        planning_ct=scan_view(planning, job.cbct) if planning else None,
        model_hash=result.model_hash if result else None,
        nonclinical_reason=(result.nonclinical_reason or "") if result else "",
        method=result.method if result else None,
        node_method=METHOD_VERSION,
        checks=result.checks if result else (),
        contours=result.contours if result else None,
        dose=dose_view(session, job),
        has_images=review_folder(result, config) is not None,
        approved_by=job.approved_by,
        rejections=_rejections(session, job),
        timeline=_timeline(session, job),
        versions=tuple(Version(*row) for row in session.execute(versions)),
        actions=possible_actions(job),
        models=tuple(ModelView(each.id, label(each), bool(each.commissioning)) for each in list_models(session)),
    )


def review_folder(result: Result | None, config: Config) -> Path | None:
    """The folder of the job's review images, or None if it has none or retention has removed them."""
    folder = config.data_dir / result.review if result and result.review else None
    return folder if folder and folder.is_dir() else None


def _rejections(session: Session, job: Job) -> tuple[Rejection, ...]:
    entries = (
        select(Job.id, Job.version, AuditEntry.actor, AuditEntry.at, AuditEntry.detail)
        .join(AuditEntry, AuditEntry.job_id == Job.id)
        .where(Job.cbct_id == job.cbct_id, Job.version <= job.version, AuditEntry.action == "rejected")
    )
    return tuple(Rejection(*row) for row in session.execute(entries.order_by(Job.version)))


def _timeline(session: Session, job: Job) -> tuple[HistoryEntry, ...]:
    deeds = read_trail(session, AuditFilter(job_id=job.id, hide_views=True), limit=None)
    happenings = [HistoryEntry(deed.at, deed.action, None, deed.actor, deed.detail) for deed in reversed(deeds)]
    happenings += [
        HistoryEntry(event.at, event.state, event.state, None if event.actor == NODE else event.actor, event.reason)
        for event in session.scalars(job.events.select())
    ]
    return tuple(sorted(happenings, key=lambda happening: happening.at))
