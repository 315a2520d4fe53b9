"""What the node remembers between two polls of an archive. A change here needs a migration."""

from datetime import date

from sqlalchemy.orm import Mapped, mapped_column

from sctnode.db.columns import JsonRecord
from sctnode.db.tables import Base


class UndatedSeries(Base):
    """The series that an archive's last poll listed without a SeriesDate."""

    __tablename__ = "undated_series"

    archive: Mapped[str] = mapped_column(primary_key=True)
    days: Mapped[dict[str, date]] = mapped_column(JsonRecord(dict[str, date]))  # by the hash of each one's UID
