"""The tables. A change here needs a migration."""

from datetime import datetime
from typing import Self

from sqlalchemy import Double, ForeignKey, Index, MetaData, Text, UniqueConstraint, false, true
from sqlalchemy.orm import DeclarativeBase, Mapped, WriteOnlyMapped, mapped_column, registry, relationship

from sctnode.db.columns import JsonRecord, UtcDateTime, enum_as_text
from sctnode.db.commissioning_records import SelfTestRun, Signature, Terms
from sctnode.db.records import Inputs, Result
from sctnode.db.states import NEEDS_A_PERSON, Burst, DeliveryState, State
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.resolver.pairing import AlignmentChoice
from sctnode.method import FIRST_METHOD_VERSION, METHOD_VERSION
from sctnode.searching import folded


class Base(DeclarativeBase):
    # Named constraints can be changed by a later migration on SQLite too.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
        }
    )
    registry = registry(metadata=metadata, type_annotation_map={str: Text, datetime: UtcDateTime})


class Instance(Base):
    """One received object. Its file is on disk before this row is committed."""

    __tablename__ = "instances"

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[Kind] = mapped_column(enum_as_text(Kind))
    series_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    header: Mapped[Header] = mapped_column(JsonRecord(Header))
    path: Mapped[str]
    sha256: Mapped[str]
    received_at: Mapped[datetime]  # the last time, if it was sent again
    links: Mapped[list["Link"]] = relationship(cascade="all, delete-orphan")

    @staticmethod
    def columns_of(header: Header) -> dict[str, object]:
        """The values that come from the object itself."""
        uids = {"uid": header.sop_instance_uid, "series_uid": header.series_uid}
        return {**uids, "kind": header.kind, "patient_id": header.identity.patient_id, "header": header}


class Link(Base):
    """A frame or series that a REG refers to, so that a REG under another PatientID is noticed."""

    __tablename__ = "links"

    uid: Mapped[str] = mapped_column(primary_key=True)
    instance_id: Mapped[int] = mapped_column(
        ForeignKey("instances.id", ondelete="CASCADE"), primary_key=True, index=True
    )


class Series(Base):
    """A CBCT or a planning CT, which may be a synthetic CT of ours."""

    __tablename__ = "series"
    __table_args__ = (Index("ix_series_patient_name_and_id", "patient_name", "patient_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    is_cbct: Mapped[bool]
    recognised: Mapped[bool] = mapped_column(server_default=true(), index=True)  # a scanner rule says which it is
    patient_id: Mapped[str] = mapped_column(index=True)
    patient_name: Mapped[str] = mapped_column(server_default="")  # folded, for searching
    frame_uid: Mapped[str] = mapped_column(index=True)
    header: Mapped[Header] = mapped_column(JsonRecord(Header))  # of the first image to arrive
    source: Mapped[str] = mapped_column(index=True)
    images: Mapped[int]
    last_image_at: Mapped[datetime]
    released_at: Mapped[datetime | None]  # when a sender last ended a transfer of it in good order

    @property
    def title(self) -> str:
        """As a planning system's browser lists it. The description is free text, so this is not for logs."""
        header = self.header
        number = f"Series {header.series_number}" if header.series_number else "Unnumbered series"
        scanned = f"{header.acquired:%Y-%m-%d %H:%M}" if header.acquired else "undated"
        return ", ".join(filter(None, [number, header.description, scanned]))

    @classmethod
    def of(cls, image: Header, source: str, now: datetime) -> Self:
        """A new one, with no images yet. It is a planning CT until it is classified."""
        return cls(
            uid=image.series_uid,
            is_cbct=False,
            patient_id=image.identity.patient_id,
            patient_name=folded(image.identity.name),
            frame_uid=image.frame_uid,
            header=image,
            source=source,
            images=0,
            last_image_at=now,
        )


class Transfer(Base):
    """An association that has brought images of a series and has not been released: open, or broken off."""

    __tablename__ = "transfers"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id", ondelete="CASCADE"), primary_key=True)
    association: Mapped[str] = mapped_column(primary_key=True)
    active_at: Mapped[datetime]


class Expectation(Base):
    """How many images an archive says that a series has."""

    __tablename__ = "expectations"

    series_uid: Mapped[str] = mapped_column(primary_key=True)
    images: Mapped[int]


class StoredModel(Base):
    """A bundle that has been copied into `data_dir`."""

    __tablename__ = "models"

    id: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    added_at: Mapped[datetime]
    added_by: Mapped[str]
    commissionings: Mapped[list["Commissioning"]] = relationship(order_by="Commissioning.id", lazy="selectin")

    @property
    def commissioning(self) -> "Commissioning | None":
        """The newest commissioning that is in force, if any."""
        return next((each for each in self.current_commissionings if not each.awaits_signature), None)

    @property
    def current_commissionings(self) -> list["Commissioning"]:
        """Those under this release's method that were not withdrawn, newest first."""
        return [each for each in self.not_withdrawn if each.method == METHOD_VERSION]

    @property
    def lapsed_commissioning(self) -> "Commissioning | None":
        """The commissioning that would be in force if the method had not changed."""
        return None if self.current_commissionings else next(iter(self.not_withdrawn), None)

    @property
    def not_withdrawn(self) -> list["Commissioning"]:
        return [each for each in reversed(self.commissionings) if each.withdrawn_at is None]


class Commissioning(Base):
    """A physicist's acceptance of a model for clinical use, and the report that it rests on."""

    __tablename__ = "commissionings"

    id: Mapped[int] = mapped_column(primary_key=True)
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"))
    physicist: Mapped[str]
    at: Mapped[datetime]
    actor: Mapped[str]  # who ran the command
    report: Mapped[str]  # the path of the node's copy
    report_sha256: Mapped[str]
    simulated: Mapped[bool]  # the report's data
    method: Mapped[int] = mapped_column(server_default=str(FIRST_METHOD_VERSION))  # of that report
    withdrawn_at: Mapped[datetime | None]
    withdrawn_by: Mapped[str | None]
    terms: Mapped[Terms] = mapped_column(JsonRecord(Terms), default=Terms(), server_default="{}")
    second_signature: Mapped[Signature | None] = mapped_column(JsonRecord(Signature))
    last_self_test: Mapped[SelfTestRun | None] = mapped_column(JsonRecord(SelfTestRun))

    @property
    def awaits_signature(self) -> bool:
        return self.terms.needs_second_signature and self.second_signature is None


class Activation(Base):
    """A model put into service for a source and a body site. An empty one stands for all."""

    __tablename__ = "activations"

    id: Mapped[int] = mapped_column(primary_key=True)
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"))
    source: Mapped[str]
    site: Mapped[str]
    at: Mapped[datetime]
    actor: Mapped[str]
    rolled_back_at: Mapped[datetime | None]
    rolled_back_by: Mapped[str | None]

    model: Mapped[StoredModel] = relationship()


class Job(Base):
    """One version of one CBCT's synthetic CT."""

    __tablename__ = "jobs"
    # People quote job numbers, so SQLite must never use one again.
    __table_args__ = (
        UniqueConstraint("cbct_id", "version"),
        Index("ix_jobs_state_and_id", "state", "id"),
        Index("ix_jobs_state_and_since", "state", "state_since"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    cbct_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    version: Mapped[int]
    superseded: Mapped[bool] = mapped_column(default=False)
    state: Mapped[State] = mapped_column(enum_as_text(State))
    reason: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(index=True)
    state_since: Mapped[datetime]

    due_at: Mapped[datetime | None] = mapped_column(index=True)  # when the scheduler looks at it next
    needs_reconciling: Mapped[bool] = mapped_column("news", default=False)  # objects have come that may concern it

    planning_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)
    chosen_planning_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)  # by a person
    chosen_model_id: Mapped[int | None]  # by a person; a StoredModel, which is never deleted
    chosen_alignment: Mapped[AlignmentChoice | None] = mapped_column(JsonRecord(AlignmentChoice))  # by a person
    waits_ended: Mapped[bool] = mapped_column(server_default=false())  # by a person: convert with what has come
    awaits_planning_ct: Mapped[bool] = mapped_column(server_default=false())  # read only while waiting
    old_scan: Mapped[bool] = mapped_column(server_default=false())  # so it gives way to today's
    burst: Mapped[Burst | None] = mapped_column(enum_as_text(Burst))  # of an old CBCT's first job
    inputs: Mapped[Inputs | None] = mapped_column(JsonRecord(Inputs), deferred=True)
    fingerprint: Mapped[str | None]  # of all that decides the pixels, as of when it was queued

    fetch_at: Mapped[datetime | None] = mapped_column(index=True)  # when the archives are asked for it next
    fetched: Mapped[bool] = mapped_column(server_default=false())  # they have been asked at least once

    model_hash: Mapped[str | None]  # of the model that converts it, or last did
    stage: Mapped[str | None]  # the conversion's step, while it is running
    progress: Mapped[float | None] = mapped_column(Double)  # from 0 to 1, likewise
    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_until: Mapped[datetime | None]

    series_uid: Mapped[str | None] = mapped_column(unique=True)  # of the result; both are written once
    result: Mapped[Result | None] = mapped_column(JsonRecord(Result))
    review_lease_until: Mapped[datetime | None] = mapped_column(index=True)  # while its review is still to be written
    uncompressed: Mapped[bool] = mapped_column(server_default=false(), index=True)  # its files wait for compression
    # Of the destinations that it is meant for, by name.
    addresses: Mapped[dict[str, str]] = mapped_column(JsonRecord(dict[str, str]), default=dict, server_default="{}")
    approved_by: Mapped[str | None]
    sent_at: Mapped[datetime | None]  # from then on, a planning system may hold slices of it
    # It is the last version of its CBCT that a destination stored, whatever has become of the job since.
    in_planning_system: Mapped[bool] = mapped_column(server_default=false())
    flag: Mapped[str | None] = mapped_column(index=True)  # why later objects put that series in doubt

    cbct: Mapped[Series] = relationship(foreign_keys=cbct_id)
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="job", cascade="all, delete-orphan", order_by="Delivery.id"
    )
    events: WriteOnlyMapped["Event"] = relationship(order_by="Event.id", passive_deletes=True)

    @property
    def counts(self) -> bool:
        """Whether its figures say something of the patient. Those of a rejected or replaced version do not."""
        return self.in_planning_system or not (self.superseded or self.state is State.CANCELLED)


# It needs a person for that alone. The range is there for SQLite, which would otherwise not use the index.
FLAGGED = Job.flag.is_not(None) & (Job.flag >= "") & Job.state.not_in(NEEDS_A_PERSON)
AWAITS_PLANNING_CT = (Job.state == State.WAITING) & Job.awaits_planning_ct
WAITS_FOR_A_PERSON = Job.state.in_(NEEDS_A_PERSON) | FLAGGED | AWAITS_PLANNING_CT


class WrittenSeries(Base):
    """A series that the node wrote, for whichever destination, so that it is known when it comes back."""

    __tablename__ = "written_series"

    uid: Mapped[str] = mapped_column(primary_key=True)
    # The job that has its files. None once they are removed, or are filed as instances because it was planned on.
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id", ondelete="SET NULL"), index=True)


class Delivery(Base):
    """A job's series on its way to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("job_id", "destination"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    destination: Mapped[str]
    state: Mapped[DeliveryState] = mapped_column(enum_as_text(DeliveryState))
    attempts: Mapped[int]
    note: Mapped[str]
    lease: Mapped[str | None]
    free_at: Mapped[datetime]  # the end of the lease, or of the pause before the next attempt

    job: Mapped[Job] = relationship(back_populates="deliveries")


class Event(Base):
    """A change of a job's state, and who made it."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    at: Mapped[datetime]
    state: Mapped[State] = mapped_column(enum_as_text(State))
    reason: Mapped[str]
    actor: Mapped[str]


class Worker(Base):
    """A worker process, as it last reported."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[str]
    device: Mapped[str | None]
    model_name: Mapped[str | None]  # the one that it loaded or used last
    model_hash: Mapped[str | None]
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]


class Contact(Base):
    """The last attempt to reach a destination or an archive."""

    __tablename__ = "contacts"

    role: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    problem: Mapped[str | None]
    reached_at: Mapped[datetime | None]
