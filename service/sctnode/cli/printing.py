"""Tables and progress for a terminal."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from pydantic import TypeAdapter
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from sctnode.errors import SctnodeError

View = TypeVar("View")


@contextmanager
def long_run(*, stderr: bool = False) -> Iterator[Progress]:
    with saying_os_errors(), Progress(console=Console(stderr=stderr)) as progress:
        yield progress


@contextmanager
def saying_os_errors() -> Iterator[None]:
    """A message in place of a traceback when a disk is full or closed."""
    try:
        yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise SctnodeError(f"{error.strerror}{place}. Put that right, and run the command again.") from None


def print_json(view: View, kind: type[View]) -> None:
    print(json.dumps(TypeAdapter(kind).dump_python(view, mode="json", by_alias=True), indent=2))


def print_csv(lines: Iterable[str]) -> None:
    sys.stdout.buffer.writelines(line.encode() for line in lines)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = [Column(title, overflow="fold", no_wrap=title is not titles[-1]) for title in titles]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a row a line, for grep
    console.print(table)


def plain(value: object) -> Text:
    """A header's text is neither Rich's markup nor control codes, and may be in a script that the terminal lacks."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in str(value))
    return Text(printable.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
