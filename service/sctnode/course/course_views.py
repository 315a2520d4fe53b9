"""The patients under treatment, for a list."""

from dataclasses import dataclass
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.db.dose_tables import StoredCourse
from sctnode.db.tables import Job, Series
from sctnode.dose.course_records import CourseHeadline


@dataclass(frozen=True)
class CourseRow:
    job_id: int
    patient_id: str
    patient_name: str
    last_day: date
    headline: CourseHeadline | None
    problem: str  # why there is no headline
    is_current: bool  # nothing has come that the figures have yet to take in
    unused_cbcts: int  # that are held, flagged or without a dose, and so not in the figures


def courses_since(session: Session, first_day: date, limit: int | None = None, offset: int = 0) -> list[CourseRow]:
    """Those with a fraction or a CBCT since that day, the most worrying first."""
    query = select(StoredCourse, Series.header).join(StoredCourse.job).join(Job.cbct)
    query = query.where(StoredCourse.last_day >= first_day).order_by(StoredCourse.worry.desc(), Job.id.desc())
    return [
        CourseRow(
            job_id=course.job_id,
            patient_id=course.patient_id,
            patient_name=header.identity.name,
            last_day=course.last_day,
            headline=course.headline,
            problem=course.problem,
            is_current=course.changes == course.changes_summed,
            unused_cbcts=len(course.unused),
        )
        for course, header in session.execute(query.limit(limit).offset(offset))
    ]
