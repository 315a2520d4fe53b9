"""Putting a node together from its roles, and keeping it running."""

import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.db.database import Database, open_database
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue, celery_app, check_broker, wake_worker
from sctnode.jobs.scheduler import run_scheduler
from sctnode.network.listener import listening
from sctnode.operations.alerting import alerting
from sctnode.operations.duties import housekeeping
from sctnode.operations.processes import ProcessReport
from sctnode.roles import Role
from sctnode.store.classification import reclassify_unrecognised
from sctnode.store.intake import Intake
from sctnode.store.retrieval import retrieving
from sctnode.workers.dose_task import recalculating
from sctnode.workers.supervisor import SupervisedWorker

log = logging.getLogger(__name__)

WATCH_S = 0.1
# A slice is written while it is parsed. By default, each of the writer's system calls would wait 5 ms for its turn.
SWITCH_S = 0.0001
DRAIN_S = 25  # container runtimes commonly allow 30


@dataclass(frozen=True)
class Node:
    database: Database
    workers: Mapping[Queue, SupervisedWorker]
    scheduler: threading.Thread | None
    report: ProcessReport

    def not_ready(self) -> list[str]:
        workers = [f"{queue} worker" for queue, worker in self.workers.items() if not worker.ready]
        return workers if self.report.can_store else [*workers, "data_dir"]

    def watch_until(self, condition: Callable[[], object]) -> None:
        """Restart the workers that die. Raise if a role cannot go on."""
        while not condition():
            for worker in self.workers.values():
                worker.poll()
            if self.scheduler and not self.scheduler.is_alive():
                raise SctnodeError("The scheduler has stopped. See the log above, and start the node again.")
            if self.report.displaced:
                raise self.report.displaced
            time.sleep(WATCH_S)


@contextmanager
def running_node(config: Config, roles: Collection[Role]) -> Iterator[Node]:
    arrivals = threading.Event()
    with ExitStack() as stack:
        database = stack.enter_context(open_database(config))
        check_broker(celery_app(config))
        stack.enter_context((report := ProcessReport(database, config, roles)).announced())
        workers = {queue: SupervisedWorker(config, queue) for queue in Queue if Role(queue) in roles}
        stack.callback(_wait_for, workers.values())
        scheduler = stack.enter_context(_scheduling(database, config, arrivals)) if Role.SCHEDULER in roles else None
        node = Node(database, workers, scheduler, report)
        if Role.LISTENER in roles:
            sys.setswitchinterval(SWITCH_S)
            stack.enter_context(listening(config, partial(Intake, database, config, arrivals.set)))
            log.info("Listening for DICOM as %s on %s:%d", config.dicom.ae_title, config.dicom.host, config.dicom.port)
            if not (config.sources or config.archives):
                log.warning("Every sender will be rejected: the configuration has no [[sources]]")
        if Role.SCHEDULER in roles:
            stack.enter_context(retrieving(database, config))
            stack.enter_context(housekeeping(database, config))
        stack.enter_context(alerting(database, config, roles))
        if Role.DOSE in roles and config.dose.enabled:
            stack.enter_context(recalculating(database, config))
        if Role.WEB in roles:
            from sctnode.web.app import create_app
            from sctnode.web.server import serving

            stack.enter_context(serving(create_app(database, config, node.not_ready), config.web))
            log.info("The status page is at %s", config.web.url)
        gc.freeze()  # or each full collection stalls a transfer while it walks the libraries
        try:
            yield node
        finally:
            for worker in workers.values():  # they finish their work while the listener finishes its transfers
                worker.ask_to_stop()


def _wait_for(workers: Collection[SupervisedWorker]) -> None:
    for worker in workers:
        worker.ask_to_stop()
    for worker in workers:
        worker.wait(max(0, worker.asked_at + DRAIN_S - time.monotonic()))


@contextmanager
def _scheduling(database: Database, config: Config, arrivals: threading.Event) -> Iterator[threading.Thread]:
    stopping, wake = threading.Event(), partial(wake_worker, celery_app(config))
    thread = threading.Thread(target=run_scheduler, args=(database, config, wake, arrivals, stopping), name="scheduler")
    with database.writing() as session:
        reclassify_unrecognised(session, config, utc_now())
    thread.start()
    try:
        yield thread
    finally:
        stopping.set()
        thread.join()


def stop_signal() -> threading.Event:
    """An event that Ctrl-C or SIGTERM sets."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop
