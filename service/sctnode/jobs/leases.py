"""Keeping a lease alive while the work that it covers goes on."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import Update

from sctnode.jobs.clock import after, utc_now
from sctnode.jobs.database import Database, DatabaseUnavailable

log = logging.getLogger(__name__)


@contextmanager
def renewing(database: Database, lease_s: float, extend_to: Callable[[datetime], Update]) -> Iterator[None]:
    """`extend_to` gives the statement that moves the lease's end, if it is still this worker's."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(lease_s / 4):
            try:
                with database.writing() as session:
                    session.execute(extend_to(after(utc_now(), lease_s)))
            except DatabaseUnavailable as error:
                log.warning("A lease was not renewed. %s", error)

    thread = threading.Thread(target=renew, name="lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
