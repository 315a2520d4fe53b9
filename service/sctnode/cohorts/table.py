"""A cohort's one table: a row for each case, and a column for each figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum

from sctnode.spreadsheets import to_csv


class Status(StrEnum):
    PASSED = "passed"  # written, and every check passed
    HELD = "held"  # written, and a check failed
    REFUSED = "refused"
    FAILED = "failed"  # for a cause other than its files
    OUTDATED = "outdated"  # written from other inputs than the source has now
    PENDING = "pending"


@dataclass(frozen=True)
class Row:
    case: str
    patient: str
    status: Status
    reason: str = ""
    source: str = ""
    cbct_uid: str = ""
    acquired: str = ""
    output: str = ""  # from the table's folder
    field_of_view_only: bool | None = None
    alignment: str | None = None
    model_hash: str = ""
    method: int | None = None
    seconds: float | None = None
    figures: dict[str, float] = field(default_factory=dict)  # by the finding's name and unit


def table_of(rows: Sequence[Row]) -> bytes:
    fixed = [column.name for column in fields(Row) if column.name != "figures"]
    figures = list(dict.fromkeys(name for row in rows for name in row.figures))
    cells = ([*(getattr(row, name) for name in fixed), *map(row.figures.get, figures)] for row in rows)
    return to_csv([[*fixed, *figures], *cells])
