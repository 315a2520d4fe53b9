"""A patient's CBCTs, each as one job."""

from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, contains_eager, undefer

from sctnode.clock import site_time
from sctnode.db.tables import Job, Series


def shown_jobs(session: Session, cbcts: ColumnElement[bool]) -> list[Job]:
    """Of each CBCT, the version that the planning system holds, or else its newest. In the order of scanning."""
    versions = select(Job).join(Job.cbct).options(contains_eager(Job.cbct), undefer(Job.inputs))
    versions = versions.where(cbcts, Job.in_planning_system | ~Job.superseded).order_by(Job.in_planning_system)
    shown = {each.cbct_id: each for each in session.scalars(versions)}
    return sorted(shown.values(), key=lambda each: (scanned_at(each.cbct), each.id))


def scanned_at(cbct: Series) -> datetime:
    """By the site's clock."""
    return (cbct.header.acquired or site_time(cbct.last_image_at)).replace(tzinfo=None)
