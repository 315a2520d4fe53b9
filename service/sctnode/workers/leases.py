"""Keeping a lease alive while the work that it covers goes on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import Update

from sctnode.clock import after, utc_now
from sctnode.db.database import Database
from sctnode.periodic import repeating


@contextmanager
def renewing(database: Database, lease_s: float, extend_to: Callable[[datetime], Update]) -> Iterator[None]:
    """Renew a lease periodically. `extend_to` gives the statement that moves its end, if it is still this worker's."""

    def renew() -> None:
        with database.writing() as session:
            session.execute(extend_to(after(utc_now(), lease_s)))

    with repeating("Renewing a lease", lease_s / 4, renew):
        yield
