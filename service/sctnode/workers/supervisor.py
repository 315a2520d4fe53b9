"""Starting a worker process, and starting it again when it dies or freezes."""

import logging
import time
from contextlib import suppress

from sctnode.child_process import ChildDied, ChildProcess
from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue
from sctnode.tuning import tune_workers
from sctnode.workers.worker import run_worker

log = logging.getLogger(__name__)

RESTART_PAUSE_S = 5
SILENT_S = 60


class SupervisedWorker:
    """A worker process that `poll` keeps running."""

    ready: bool
    _started: float

    def __init__(self, config: Config, queue: Queue) -> None:
        self._config, self._queue = config, queue
        self._has_worked, self._heard_at, self.asked_at = False, 0.0, 0.0
        self._start()

    def poll(self) -> None:
        """Raise if the worker could never start. Once it has worked, keep it running."""
        alive = self._process.status is None
        problem = self._read_reports()
        silent = time.monotonic() > self._heard_at + max(SILENT_S, 2 * self._config.limits.lease_s)
        if alive and self.ready and silent:
            problem = "It had frozen."  # and may hold the embedded database's lock
        if alive and not problem:
            return
        was_ready, self.ready = self.ready, False
        problem = problem or f"It ended with exit status {self._process.status}."
        if not self._has_worked:
            raise SctnodeError(f"The {self._queue} worker cannot start. {problem}")
        if (alive and was_ready) or time.monotonic() >= self._started + RESTART_PAUSE_S:
            log.error("The %s worker is started again. %s", self._queue, problem)
            self.wait(0)
            self._start()

    def ask_to_stop(self) -> None:
        if not self.asked_at:
            self.ready, self.asked_at = False, time.monotonic()
            self._process.ask_to_stop()

    def wait(self, seconds: float) -> None:
        """Wait that long for the worker to end, and then kill it.

        That is safe: its lease runs out, and the job is taken again.
        """
        self._process.close(seconds)

    def _start(self) -> None:
        tune_workers()
        self._process = ChildProcess(run_worker, self._config, self._queue)
        self.ready, self._started = False, time.monotonic()

    def _read_reports(self) -> str | None:
        with suppress(ChildDied):
            while self._process.can_receive():
                if problem := self._process.receive():
                    return str(problem)
                self.ready, self._has_worked, self._heard_at = True, True, time.monotonic()
        return None
