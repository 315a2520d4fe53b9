"""The table of a physicist's decisions on a course. A change here needs a migration.

A decision goes with a job, so erasure and retention remove it with the patient.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from sctnode.db.columns import JsonRecord, enum_as_text
from sctnode.db.tables import Base, Job


class Choice(StrEnum):
    GO_ON = "go on"
    WATCH = "watch"
    REPLAN = "replan"


@dataclass(frozen=True, repr=False)  # it names a structure, whose name can hold the patient's
class Concern:
    """A goal that will be missed, or a figure of a CBCT that is past its threshold."""

    kind: Literal["goal", "anatomy", "dose"]
    subject: str  # the same from day to day
    excess: float  # how far beyond its limit it is, as a share of that limit
    text: str


class CourseDecision(Base):
    __tablename__ = "decisions"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)  # the newest measured
    at: Mapped[datetime]
    actor: Mapped[str]
    choice: Mapped[Choice] = mapped_column(enum_as_text(Choice))
    comment: Mapped[str]
    fractions_given: Mapped[int | None]
    concerns: Mapped[tuple[Concern, ...]] = mapped_column(JsonRecord(tuple[Concern, ...]))  # that it answers

    job: Mapped[Job] = relationship()
