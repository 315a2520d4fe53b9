"""Periodic tasks, which a process repeats in a background thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sctnode.errors import SctnodeError

log = logging.getLogger(__name__)

STOP_WAIT_S = 2  # a task may be waiting for a peer that hangs; cutting one short loses nothing


@contextmanager
def repeating(what: str, pause_s: float, task: Callable[[], object], *, at_once: bool = False) -> Iterator[None]:
    """Run `task` in a thread, with a pause between runs. One run that fails does not end the series."""
    done = threading.Event()

    def repeat() -> None:
        wait_s = 0 if at_once else pause_s
        while not done.wait(wait_s):
            wait_s = pause_s
            try:
                task()
            except SctnodeError as error:
                log.warning("%s failed. %s", what, error)
            except Exception:
                log.exception("%s ended in an internal error", what)

    thread = threading.Thread(target=repeat, name=what, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(STOP_WAIT_S)
