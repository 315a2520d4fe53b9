"""CSV files for spreadsheet programs."""

import csv
from collections.abc import Iterable, Sequence
from io import StringIO


def _inert(cell: object) -> object:
    """Text that starts like a formula would be run as one."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", "replace")
