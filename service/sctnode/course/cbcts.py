"""A patient's CBCTs, each as one job."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, contains_eager, defer, undefer

from sctnode.clock import site_time
from sctnode.db.tables import Job, Series


def shown_jobs(session: Session, cbcts: ColumnElement[bool], *, lazy: bool = False) -> list[Job]:
    """Of each CBCT, the version that the planning system holds, or else its newest. In the order of scanning.

    `lazy` leaves each job's inputs and result to be read when they are used.
    """
    versions = (
        select(Job).join(Job.cbct).options(contains_eager(Job.cbct), defer(Job.result) if lazy else undefer(Job.inputs))
    )
    versions = versions.where(cbcts, Job.in_planning_system | ~Job.superseded).order_by(Job.in_planning_system)
    shown = {each.cbct_id: each for each in session.scalars(versions)}
    return sorted(shown.values(), key=lambda each: (scanned_at(each.cbct), each.id))


def jobs_of_patient(session: Session, job: Job, *, lazy: bool = False) -> list[Job]:
    """The shown jobs of this job's patient. An empty PatientID matches no other CBCT."""
    same = Series.patient_id == job.cbct.patient_id if job.cbct.patient_id else Series.id == job.cbct_id
    return of_the_same_issuer(job, shown_jobs(session, same, lazy=lazy))


def of_the_same_issuer(job: Job, others: Iterable[Job]) -> list[Job]:
    """Two hospitals can give one ID to two people."""
    issuer = job.cbct.header.identity.issuer
    return [each for each in others if not issuer or each.cbct.header.identity.issuer in ("", issuer)]


def scanned_at(cbct: Series) -> datetime:
    """By the site's clock."""
    return (cbct.header.acquired or site_time(cbct.last_image_at)).replace(tzinfo=None)
