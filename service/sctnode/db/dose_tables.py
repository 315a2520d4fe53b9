"""The tables of the dose of the day and of the course. A change here needs a migration.

Every row goes with a job, and every file lies in a folder of `results` under a job's number. So erasure, retention and
backups cover them with the job.
"""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from pathlib import PurePosixPath

from sqlalchemy import Double, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from sctnode.db.columns import JsonRecord, enum_as_text
from sctnode.db.tables import Base, Job
from sctnode.dose.course_records import CourseDose, CourseHeadline, DayDose
from sctnode.dose.records import DoseChange, Exceeded


class DoseState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    UNAVAILABLE = "unavailable"  # until the patient's next plan, structure set or dose comes
    FAILED = "failed"


@dataclass(frozen=True)
class StoredRtdose:
    path: str
    sha256: str
    series_uid: str

    @property
    def folder(self) -> str:
        return str(PurePosixPath(self.path).parent)


@dataclass(frozen=True)
class Correction:
    """What a physicist has said of a course. None leaves it to the node."""

    given: int | None = None  # fractions, up to and including the day `as_of`
    total: int | None = None
    first_day: date | None = None  # earlier fractions are of another course
    as_of: date | None = None


@dataclass(frozen=True)
class UnusedCbct:
    job_id: int
    day: date
    why: str


class DailyDose(Base):
    __tablename__ = "daily_doses"
    __table_args__ = (Index("ix_daily_doses_state_and_since", "state", "state_since"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    state: Mapped[DoseState] = mapped_column(enum_as_text(DoseState))
    reason: Mapped[str]  # why there are no figures, or none in Gy
    state_since: Mapped[datetime]
    seen_instance_id: Mapped[int] = mapped_column(default=0)  # the patient's last plan, structure set or dose
    plan_uid: Mapped[str | None]  # of the plan that it is computed with
    basis: Mapped[str | None]  # a hash of that plan's files, if a planned dose is among them
    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    figures: Mapped[DoseChange | None] = mapped_column(JsonRecord(DoseChange))
    gy: Mapped[DayDose | None] = mapped_column(JsonRecord(DayDose), deferred=True)
    rtdose: Mapped[StoredRtdose | None] = mapped_column(JsonRecord(StoredRtdose))
    # These name structures, and a structure's name can hold the patient's: not for logs or notifications.
    alerts: Mapped[tuple[str, ...]] = mapped_column(JsonRecord(tuple[str, ...]), default=())
    exceeded: Mapped[tuple[Exceeded, ...]] = mapped_column(JsonRecord(tuple[Exceeded, ...]), server_default="[]")


class StoredCourse(Base):
    """A patient's latest course, as the dose role last summed it."""

    __tablename__ = "courses"

    patient_id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)  # the newest
    changes: Mapped[int] = mapped_column(default=0)  # rises with all that may concern it
    changes_summed: Mapped[int] = mapped_column(default=0)
    seen_at: Mapped[datetime | None]  # when any of its jobs had last moved, as of the sum
    correction: Mapped[Correction] = mapped_column(JsonRecord(Correction), default=Correction())
    last_day: Mapped[date] = mapped_column(index=True)  # of treatment or imaging
    unused: Mapped[tuple[UnusedCbct, ...]] = mapped_column(JsonRecord(tuple[UnusedCbct, ...]), default=())

    sum_basis: Mapped[str] = mapped_column(default="")  # a hash of all that decides the sum
    figures_basis: Mapped[str] = mapped_column(default="")  # and of all that decides the figures
    summed_at: Mapped[datetime | None]
    problem: Mapped[str] = mapped_column(default="")  # why there are no figures
    figures: Mapped[CourseDose | None] = mapped_column(JsonRecord(CourseDose), deferred=True)
    headline: Mapped[CourseHeadline | None] = mapped_column(JsonRecord(CourseHeadline))
    worry: Mapped[float] = mapped_column(Double, default=-1.0)  # that of its most worrying goal
    rtdose: Mapped[StoredRtdose | None] = mapped_column(JsonRecord(StoredRtdose))

    job: Mapped[Job] = relationship()


class DoseDelivery(Base):
    """An RTDOSE on its way to a destination. The row goes once it is stored there."""

    __tablename__ = "dose_deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    destination: Mapped[str]
    rtdose: Mapped[StoredRtdose] = mapped_column(JsonRecord(StoredRtdose))
    created_at: Mapped[datetime]
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # None once the node has given up
    note: Mapped[str] = mapped_column(default="")
