"""The tables of routine QA. They name no patient, and outlast the scans. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import Double, ForeignKey, Index, LargeBinary, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from sctnode.commissioning.catphan.records import Report
from sctnode.db.columns import JsonRecord
from sctnode.db.tables import Base, Series
from sctnode.dicom.imaging_protocol import ImagingProtocol


class Imager(Base):
    """One linac with one imaging protocol. Scans from an archive differ only in their station."""

    __tablename__ = "imagers"
    __table_args__ = (UniqueConstraint("source", "station", "protocol"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    source: Mapped[str]
    station: Mapped[str]
    protocol: Mapped[ImagingProtocol] = mapped_column(JsonRecord(ImagingProtocol))
    baseline_after: Mapped[int] = mapped_column(default=0)  # the last reading that no longer counts
    drift: Mapped[str | None]  # as it was first found; it stays until a physicist has reviewed it
    drift_at: Mapped[datetime | None]

    @property
    def title(self) -> str:
        return f"{self.source}{f' ({self.station})' * (self.station not in ('', self.source))}, {self.protocol}"


class ImagerReading(Base):
    """The figures of one patient's CBCT."""

    __tablename__ = "imager_readings"
    __table_args__ = (Index("ix_imager_readings_imager_and_first", "imager_id", "first_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    imager_id: Mapped[int] = mapped_column(ForeignKey("imagers.id"), index=True)
    series_id: Mapped[int | None] = mapped_column(ForeignKey("series.id", ondelete="SET NULL"), unique=True)
    first_id: Mapped[int | None]  # the same patient's first reading under this baseline; None in that one itself
    at: Mapped[datetime]
    air: Mapped[float] = mapped_column(Double)
    water: Mapped[float] = mapped_column(Double)
    noise: Mapped[float] = mapped_column(Double)
    gain: Mapped[float] = mapped_column(Double)


class PhantomScan(Base):
    """A CBCT that a rule marks as a phantom's. It has no job, so nothing of it can be sent."""

    __tablename__ = "phantom_scans"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    imager_id: Mapped[int] = mapped_column(ForeignKey("imagers.id"), index=True)
    series_id: Mapped[int | None] = mapped_column(ForeignKey("series.id", ondelete="SET NULL"), unique=True)
    received_at: Mapped[datetime]
    images: Mapped[int] = mapped_column(default=0)  # that it had when it was last analysed
    report: Mapped[Report | None] = mapped_column(JsonRecord(Report), deferred=True)
    picture: Mapped[bytes | None] = mapped_column(LargeBinary, deferred=True)
    problem: Mapped[str | None]  # why it has not passed, or has no report
    baseline_since: Mapped[datetime | None]
    signed_by: Mapped[str | None]
    signed_at: Mapped[datetime | None]
    note: Mapped[str] = mapped_column(default="")

    imager: Mapped[Imager] = relationship(lazy="joined")
    series: Mapped[Series | None] = relationship()
