"""The tables of alerts, removals and backups. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from sctnode.db.tables import Base


class Notice(Base):
    """An alert, as far as one channel has been told of it."""

    __tablename__ = "notices"

    channel: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    text: Mapped[str]
    raised_at: Mapped[datetime]
    due_at: Mapped[datetime | None]  # of the next attempt; None once it has been sent
    attempts: Mapped[int] = mapped_column(default=0)


class RemovedSeries(Base):
    """A series that the node once had. Its UID is hashed, since a UID leads to the patient in other systems."""

    __tablename__ = "removed_series"

    uid_hash: Mapped[str] = mapped_column(primary_key=True)
    last_version: Mapped[int]
    last_version_sent: Mapped[int | None]
    first_image_hash: Mapped[str | None]  # of that image's UID. Without it, what comes again is only the rest


class Discard(Base):
    """A file or folder whose rows are gone, until it is gone too."""

    __tablename__ = "discards"

    path: Mapped[str] = mapped_column(primary_key=True)


class Backup(Base):
    """A backup that was finished, or one that this database was restored from."""

    __tablename__ = "backups"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    restored_at: Mapped[datetime | None]
