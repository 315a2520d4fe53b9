"""Tables of dose in the terminal."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sctnode.reporting import Table


def print_tables(tables: Iterable["Table"], notes: Iterable[str]) -> None:
    from sctnode.cli.printing import plain, print_table

    for table in tables:
        if table.rows:
            print(table.title)
            print_table(table.headings, table.rows)
            print()
    for note in notes:
        print(plain(note))
