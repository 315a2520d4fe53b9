"""Marking the jobs that a newly received object may concern, so that the scheduler reconciles them."""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Update, bindparam, case, literal, or_, select, update
from sqlalchemy.orm import Session

from sctnode.db.states import State
from sctnode.db.tables import Job, Series


def of_patient(patient_id: str | ColumnElement[str]) -> ColumnElement[bool]:
    return (Series.patient_id == patient_id) & (Series.patient_id != "")


def depending_on(series: Series) -> ColumnElement[bool]:
    return Series.id == series.id if series.is_cbct else of_patient(series.patient_id)


def mark_jobs(session: Session, cbcts: ColumnElement[bool], due_at: datetime, *only: ColumnElement[bool]) -> None:
    session.execute(_marking(cbcts, literal(due_at, Job.due_at.type)).where(*only))


def mark_jobs_of_series(connection: Connection, series_id: int, planning_ct_of: str | None, due_at: datetime) -> None:
    """Mark the jobs that depend on a series, with prebuilt statements, since it runs for each slice.

    For a planning CT, `planning_ct_of` is its PatientID.
    """
    statement, key = (_OF_CBCT, series_id) if planning_ct_of is None else (_OF_PLANNING_CT, planning_ct_of)
    connection.execute(statement, {"key": key, "by": due_at})


def _marking(cbcts: ColumnElement[bool], by: ColumnElement[datetime]) -> Update:
    current = (
        Job.cbct_id.in_(select(Series.id).where(cbcts)),
        Job.in_planning_system | (~Job.superseded & (Job.state != State.CANCELLED)),
    )
    unmarked = or_(~Job.needs_reconciling, Job.due_at.is_(None), Job.due_at > by)
    return (
        update(Job)
        .where(*current, unmarked)
        .values(needs_reconciling=True, due_at=case((Job.due_at < by, Job.due_at), else_=by))
    )


_BY = bindparam("by", type_=Job.due_at.type)
_OF_CBCT, _OF_PLANNING_CT = _marking(Series.id == bindparam("key"), _BY), _marking(of_patient(bindparam("key")), _BY)
