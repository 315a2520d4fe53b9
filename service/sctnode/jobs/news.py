"""Telling jobs that objects have come which may concern them."""

from datetime import datetime

from sqlalchemy import ColumnElement, case, literal, select, update
from sqlalchemy.orm import Session

from sctnode.jobs.states import State
from sctnode.jobs.tables import Job, Series


def of_patient(patient_id: str) -> ColumnElement[bool]:
    return (Series.patient_id == patient_id) & (Series.patient_id != "")


def depending_on(series: Series) -> ColumnElement[bool]:
    return Series.id == series.id if series.is_cbct else of_patient(series.patient_id)


def tell_jobs(session: Session, cbcts: ColumnElement[bool], due_at: datetime, *only: ColumnElement[bool]) -> None:
    current = Job.cbct_id.in_(select(Series.id).where(cbcts)), ~Job.superseded, Job.state != State.CANCELLED
    earliest = case((Job.due_at < due_at, Job.due_at), else_=literal(due_at, Job.due_at.type))
    session.execute(update(Job).where(*current, *only).values(news=True, due_at=earliest))
