"""The table of the dose of the day. A change here needs a migration."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from sctnode.db.columns import JsonRecord, enum_as_text
from sctnode.db.tables import Base
from sctnode.dose.records import DoseChange


class DoseState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    UNAVAILABLE = "unavailable"  # until the patient's next plan or structure set comes
    FAILED = "failed"


class DailyDose(Base):
    __tablename__ = "daily_doses"
    __table_args__ = (Index("ix_daily_doses_state_and_since", "state", "state_since"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    state: Mapped[DoseState] = mapped_column(enum_as_text(DoseState))
    reason: Mapped[str]
    state_since: Mapped[datetime]
    seen_instance_id: Mapped[int] = mapped_column(default=0)  # the patient's last plan or structure set, when claimed
    plan_uid: Mapped[str | None]  # of the plan that it is computed with
    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    figures: Mapped[DoseChange | None] = mapped_column(JsonRecord(DoseChange))
    # These name structures, and a structure's name can hold the patient's: not for logs or notifications.
    alerts: Mapped[tuple[str, ...]] = mapped_column(JsonRecord(tuple[str, ...]), default=())
