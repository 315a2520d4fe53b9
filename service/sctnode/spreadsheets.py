"""CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain

from sctnode.clock import site_time

# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell there, quoted or not.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def csv_lines(columns: Sequence[str], views: Iterable[object]) -> Iterator[str]:
    """A line for each view, with its attributes of those names."""
    return _lines(chain([columns], ([getattr(view, column) for column in columns] for view in views)), decimals=3)


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    return "".join(_lines(rows)).encode(errors="replace")


def _lines(rows: Iterable[Sequence[object]], decimals: int | None = None) -> Iterator[str]:
    yield "\ufeff"  # or Excel reads UTF-8 as its own code page
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(_cell(value, decimals) for value in row)
        yield line.getvalue()


def _cell(value: object, decimals: int | None) -> object:
    if isinstance(value, datetime):
        return site_time(value).isoformat(timespec="seconds")
    if isinstance(value, tuple):
        return _cell(" ".join(value), decimals)
    if isinstance(value, float) and decimals:
        return round(value, decimals)
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
