"""A patient's CBCTs, each as one job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select, type_coerce
from sqlalchemy.orm import Session, contains_eager, undefer

from sctnode.clock import site_time
from sctnode.db.columns import JsonRecord
from sctnode.db.dose_tables import DailyDose, DoseState
from sctnode.db.states import State
from sctnode.db.tables import Job, Series


class ShownCbct(NamedTuple):
    """As much of a CBCT and its job as can be read quickly for all the patients under treatment."""

    scanned: datetime
    job_id: int
    issuer: str
    patient_id: str
    state: State
    state_since: datetime
    in_planning_system: bool
    flag: str | None
    dose: DoseState | None


@dataclass(frozen=True)
class _Issued:
    issuer: str = ""


@dataclass(frozen=True)
class _BriefHeader:
    """The part of a stored `Header` that orders CBCTs and tells people apart."""

    identity: _Issued
    acquired: datetime | None


_BRIEF_HEADER = type_coerce(Series.header, JsonRecord(_BriefHeader))


def shown_cbcts(session: Session, which: ColumnElement[bool]) -> list[ShownCbct]:
    """Of each CBCT, the version that the planning system holds, or else its newest. In the order of scanning."""
    ours = Series.patient_id, Job.state, Job.state_since, Job.in_planning_system, Job.flag, DailyDose.state
    versions = select(Job.cbct_id, Job.id, _BRIEF_HEADER, Series.last_image_at, *ours).select_from(Job).join(Job.cbct)
    versions = versions.outerjoin(DailyDose).where(which).order_by(Job.in_planning_system, Job.version)
    rows: Iterable[Sequence[Any]] = session.execute(versions)
    shown = {
        cbct_id: ShownCbct(_on_the_sites_clock(header.acquired, last_image_at), job_id, header.identity.issuer, *rest)
        for cbct_id, job_id, header, last_image_at, *rest in rows
    }
    return sorted(shown.values())


def cbcts_of_patient(session: Session, job: Job) -> list[ShownCbct]:
    """Those of this job's patient. An empty PatientID matches no other CBCT."""
    same = Series.patient_id == job.cbct.patient_id if job.cbct.patient_id else Series.id == job.cbct_id
    return of_the_issuer(job.cbct.header.identity.issuer, shown_cbcts(session, same))


def shown_jobs(session: Session, which: ColumnElement[bool]) -> list[Job]:
    return _jobs_of(session, shown_cbcts(session, which))


def jobs_of_patient(session: Session, job: Job) -> list[Job]:
    return _jobs_of(session, cbcts_of_patient(session, job))


def of_the_issuer(issuer: str, cbcts: Iterable[ShownCbct]) -> list[ShownCbct]:
    """Two hospitals can give one ID to two people."""
    return [each for each in cbcts if not issuer or each.issuer in ("", issuer)]


def scanned_at(cbct: Series) -> datetime:
    return _on_the_sites_clock(cbct.header.acquired, cbct.last_image_at)


def _on_the_sites_clock(acquired: datetime | None, last_image_at: datetime) -> datetime:
    return (acquired or site_time(last_image_at)).replace(tzinfo=None)


def _jobs_of(session: Session, cbcts: Iterable[ShownCbct]) -> list[Job]:
    places = {each.job_id: place for place, each in enumerate(cbcts)}
    jobs = select(Job).join(Job.cbct).options(contains_eager(Job.cbct), undefer(Job.inputs)).where(Job.id.in_(places))
    return sorted(session.scalars(jobs), key=lambda job: places[job.id])
