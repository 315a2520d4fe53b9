"""The dose of the day as the pages, the API and the command line show it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.course.dose_deliveries import unsent_of
from sctnode.db.dose_tables import DailyDose, DoseState
from sctnode.db.tables import Job
from sctnode.dose.course_records import DayDose
from sctnode.dose.records import DoseChange, Exceeded, StructureChange


@dataclass(frozen=True)
class Worst:
    structure: str
    percent: float  # of the planned target dose


@dataclass(frozen=True)
class DoseView:
    state: DoseState
    reason: str  # why there are no figures, or none in Gy
    target: Worst | None  # the lowest change in a target's D95
    organ: Worst | None  # the highest change in an organ's mean or maximum
    alerts: tuple[str, ...]
    figures: DoseChange | None
    position_note: str  # unless it is the dose in the position of the online match
    exceeded: tuple[Exceeded, ...]  # the alerts as figures
    in_gy: bool  # it has an RTDOSE
    # Only in the view of a single job
    gy: DayDose | None = None
    unsent: tuple[str, ...] = ()  # why a destination lacks it, or a sum that ends with it


def doses_of(session: Session, job_ids: Iterable[int]) -> dict[int, DailyDose]:
    return {dose.job_id: dose for dose in session.scalars(select(DailyDose).where(DailyDose.job_id.in_(list(job_ids))))}


def dose_view(session: Session, job: Job) -> DoseView | None:
    dose = session.get(DailyDose, job.id)
    return replace(_view(dose, job), gy=dose.gy, unsent=unsent_of(session, job.id)) if dose else None


def dose_views(session: Session, job_ids: Iterable[int]) -> dict[int, DoseView]:
    return {job_id: _view(dose, session.get_one(Job, job_id)) for job_id, dose in doses_of(session, job_ids).items()}


def dose_alerts(session: Session, job_ids: Iterable[int]) -> dict[int, tuple[str, ...]]:
    """The dose alerts by job, without loading the figures, which a list of jobs does not show."""
    return dict(session.execute(select(DailyDose.job_id, DailyDose.alerts).where(DailyDose.job_id.in_(job_ids))).all())


def _view(dose: DailyDose, job: Job) -> DoseView:
    rows = dose.figures.structures if dose.figures else ()
    target = min((Worst(row.name, row.d95_change) for row in rows if row.role == "target"), key=_size, default=None)
    organ = max((_rise(row) for row in rows if row.role == "organ"), key=_size, default=None)
    position = job.result.position_note if job.result else ""
    note = position and f"{position} The dose is for the alignment that was used."
    return DoseView(
        dose.state, dose.reason, target, organ, dose.alerts, dose.figures, note, dose.exceeded, dose.rtdose is not None
    )


def _rise(organ: StructureChange) -> Worst:
    return Worst(organ.name, max(organ.mean_change, organ.max_change))


def _size(worst: Worst) -> float:
    return worst.percent
