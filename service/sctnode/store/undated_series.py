"""Telling which of a polled archive's series are new, where it gives no SeriesDate."""

from collections.abc import Sequence
from datetime import date

from sctnode.db.archive_tables import UndatedSeries
from sctnode.db.database import Database
from sctnode.jobs.tombstones import uid_hash
from sctnode.network.archive import ArchiveSeries


def new_series(
    database: Database, archive: str, listed: Sequence[ArchiveSeries], first_day: date, today: date
) -> tuple[list[ArchiveSeries], int]:
    """Return the series of `first_day` or later, and how many CT series may be of those but are passed over.

    A series without a date counts as of the day on which a poll first saw it. At the first poll it counts as of its
    study's day, so that the archive is not emptied into the node.
    """
    with database.reading() as session:
        row = session.get(UndatedSeries, archive)
        known = row.days if row else None
    undated = {uid_hash(each.uid): each for each in listed if each.day is None}
    days = {
        key: (each.study_day or date.min) if known is None else known.get(key, today) for key, each in undated.items()
    }
    if days != known:
        with database.writing() as session:
            session.merge(UndatedSeries(archive=archive, days=days))
    new = [each for each in listed if (each.day or days[uid_hash(each.uid)]) >= first_day]
    in_doubt = [key for key, each in undated.items() if known is None and each.modality == "CT"]
    return new, sum(days[key] < first_day for key in in_doubt)
