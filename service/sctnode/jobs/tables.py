"""The tables. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import ForeignKey, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, WriteOnlyMapped, mapped_column, registry, relationship

from sctnode.dicom.headers import Header, Kind
from sctnode.jobs.columns import Moment, Record, word
from sctnode.jobs.records import Inputs, Result
from sctnode.jobs.states import DeliveryState, State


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
    registry = registry(metadata=metadata, type_annotation_map={str: Text, datetime: Moment})


class Instance(Base):
    """One received object. Its file is on disk before this row exists."""

    __tablename__ = "instances"

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[Kind] = mapped_column(word(Kind))
    series_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    header: Mapped[Header] = mapped_column(Record(Header))
    path: Mapped[str]
    sha256: Mapped[str]
    received_at: Mapped[datetime]
    links: Mapped[list["Link"]] = relationship(cascade="all, delete-orphan")


class Link(Base):
    """A frame or series that a REG refers to, so that a REG under another PatientID is noticed."""

    __tablename__ = "links"

    uid: Mapped[str] = mapped_column(primary_key=True)
    instance_id: Mapped[int] = mapped_column(ForeignKey("instances.id", ondelete="CASCADE"), primary_key=True)


class Series(Base):
    """A CBCT or a planning CT."""

    __tablename__ = "series"

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    is_cbct: Mapped[bool]
    patient_id: Mapped[str] = mapped_column(index=True)
    frame_uid: Mapped[str] = mapped_column(index=True)
    header: Mapped[Header] = mapped_column(Record(Header))  # of the first image to arrive
    source: Mapped[str]
    images: Mapped[int]
    last_image_at: Mapped[datetime]
    released_at: Mapped[datetime | None]  # when a sender last ended a transfer of it in good order


class Transfer(Base):
    """An association that has brought images of a series and has not been released: open, or broken off."""

    __tablename__ = "transfers"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id", ondelete="CASCADE"), primary_key=True)
    association: Mapped[str] = mapped_column(primary_key=True)
    active_at: Mapped[datetime]


class Job(Base):
    """One version of one CBCT's synthetic CT."""

    __tablename__ = "jobs"
    # People quote job numbers, so SQLite must never use one again.
    __table_args__ = (UniqueConstraint("cbct_id", "version"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    cbct_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    version: Mapped[int]
    superseded: Mapped[bool] = mapped_column(default=False)
    state: Mapped[State] = mapped_column(word(State), index=True)
    reason: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime]
    state_since: Mapped[datetime]

    due_at: Mapped[datetime | None] = mapped_column(index=True)  # when the scheduler looks at it next
    news: Mapped[bool] = mapped_column(default=False)  # objects have come that may concern it

    planning_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"))
    chosen_planning_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"))  # by a person
    inputs: Mapped[Inputs | None] = mapped_column(Record(Inputs), deferred=True)
    fingerprint: Mapped[str | None]  # of all that decides the pixels, as of when it was queued

    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_until: Mapped[datetime | None]

    series_uid: Mapped[str | None] = mapped_column(unique=True)  # of the result; both are written once
    result: Mapped[Result | None] = mapped_column(Record(Result))
    approved_by: Mapped[str | None]
    sent_at: Mapped[datetime | None]  # from then on, a planning system may hold slices of it

    cbct: Mapped[Series] = relationship(foreign_keys=cbct_id)
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="job", cascade="all, delete-orphan", order_by="Delivery.id"
    )
    events: WriteOnlyMapped["Event"] = relationship(order_by="Event.id", passive_deletes=True)


class Delivery(Base):
    """A job's series on its way to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("job_id", "destination"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    destination: Mapped[str]
    state: Mapped[DeliveryState] = mapped_column(word(DeliveryState))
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
    state: Mapped[State] = mapped_column(word(State))
    reason: Mapped[str]
    actor: Mapped[str]


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]


class Login(Base):
    __tablename__ = "logins"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime]
