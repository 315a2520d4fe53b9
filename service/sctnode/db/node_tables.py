"""The tables about the node itself: its identity, processes, outages and disk. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from sctnode.db.tables import Base


class NodeRecord(Base):
    """The one row about this database. No backup carries it over, since a restored database is another."""

    __tablename__ = "node"

    identity: Mapped[str] = mapped_column(primary_key=True)  # its data_dir has the same in a file
    running_at: Mapped[datetime | None]  # when a scheduler last reported
    routing: Mapped[str | None]  # of the process that started last


class Process(Base):
    """A running `sctnode serve` or `sctnode worker`, as it last reported."""

    __tablename__ = "processes"

    key: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    roles: Mapped[str]  # separated by spaces
    routing: Mapped[str]  # a hash of its AE title and destinations
    storage_problem: Mapped[str | None]
    seen_at: Mapped[datetime]


class Outage(Base):
    """A time without a scheduler. The node cannot tell that from a clock that has jumped forward."""

    __tablename__ = "outages"

    began_at: Mapped[datetime] = mapped_column(primary_key=True)
    ended_at: Mapped[datetime] = mapped_column(index=True)


class DiskReading(Base):
    __tablename__ = "disk_readings"

    at: Mapped[datetime] = mapped_column(primary_key=True)
    free_bytes: Mapped[int] = mapped_column(BigInteger)
