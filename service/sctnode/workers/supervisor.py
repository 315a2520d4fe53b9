"""Starting a worker process, and starting it again when it dies or freezes."""

import logging
import multiprocessing
import time
from contextlib import suppress

from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue
from sctnode.tuning import tune_workers
from sctnode.workers.worker import run_worker

log = logging.getLogger(__name__)

RESTART_PAUSE_S = 5
SILENT_S = 60


class SupervisedWorker:
    """It stays in its parent's process group, so a signal to the group reaches it."""

    ready: bool
    _started: float

    def __init__(self, config: Config, queue: Queue) -> None:
        self._config, self._queue = config, queue
        self._has_worked, self._heard_at, self.asked_at = False, 0.0, 0.0
        self._start()

    def poll(self) -> None:
        """Raise if the worker could never start. Once it has worked, keep it running."""
        alive = self._process.is_alive()
        problem = self._read_reports()
        silent = time.monotonic() > self._heard_at + max(SILENT_S, 2 * self._config.limits.lease_s)
        if frozen := alive and self.ready and silent:
            problem = "It had frozen."  # and may hold the embedded database's lock
        if alive and not problem:
            return
        self.ready = False
        problem = problem or f"It ended with exit status {self._process.exitcode}."
        if not self._has_worked:
            raise SctnodeError(f"The {self._queue} worker cannot start. {problem}")
        if frozen or time.monotonic() >= self._started + RESTART_PAUSE_S:
            log.error("The %s worker is started again. %s", self._queue, problem)
            self.wait(0)
            self._start()

    def ask_to_stop(self) -> None:
        if not self.asked_at:
            self.ready, self.asked_at = False, time.monotonic()
            self._process.terminate()

    def wait(self, seconds: float) -> None:
        """Killing it after that is safe: its lease runs out, and the job is taken again."""
        self._process.join(seconds)
        self._process.kill()
        self._process.join()
        self._reports.close()

    def _start(self) -> None:
        tune_workers()
        # Not fork: the parent has threads, and CUDA cannot be used after one.
        context = multiprocessing.get_context("spawn")
        self._reports, report = context.Pipe(duplex=False)
        arguments = self._config, self._queue, log.getEffectiveLevel(), report
        self._process = context.Process(target=run_worker, args=arguments)
        self._process.start()
        report.close()
        self.ready, self._started = False, time.monotonic()

    def _read_reports(self) -> str | None:
        with suppress(EOFError):
            while self._reports.poll():
                if problem := self._reports.recv():
                    return str(problem)
                self.ready, self._has_worked, self._heard_at = True, True, time.monotonic()
        return None
