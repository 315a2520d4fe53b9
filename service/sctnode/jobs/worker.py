"""A worker process: Celery, consuming one queue."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection

from celery import Celery

from sctmodels.errors import ModelError
from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue, celery_app, wake_worker
from sctnode.jobs.contacts import watching_destinations
from sctnode.jobs.converting import convert_job
from sctnode.jobs.database import Database, DatabaseUnavailable, open_database
from sctnode.jobs.presence import Presence
from sctnode.jobs.sending import send_job
from sctnode.logs import log_to_stderr

log = logging.getLogger(__name__)

# A destination that hangs takes one thread, not the queue.
SEND_THREADS = 8

Task = Callable[[int], None]


def run_worker(config: Config, queue: Queue, log_level: int, report: Connection) -> None:
    """Send None through `report` once the worker can take jobs, or the reason why it cannot start."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops its workers in order
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_to_stderr(log_level)
    try:
        with open_database(config) as database:
            app = celery_app(config)
            presence, duty = Presence(database, queue), _sending if queue is Queue.SEND else _converting
            with duty(app, database, config, presence) as task, presence.announced():
                _consume(app, queue, presence.name, task, lambda: report.send(None))
    except (SctnodeError, ModelError) as error:
        report.send(str(error))


@contextmanager
def _sending(app: Celery, database: Database, config: Config, presence: Presence) -> Iterator[Task]:
    with watching_destinations(database, config):
        yield partial(send_job, database, config)


@contextmanager
def _converting(app: Celery, database: Database, config: Config, presence: Presence) -> Iterator[Task]:
    from sctnode.jobs.converter import ModelConverter

    converter = ModelConverter(database, config, presence)
    yield partial(convert_job, database, config, converter, partial(wake_worker, app))


def _consume(app: Celery, queue: Queue, name: str, run: Task, on_ready: Callable[[], None]) -> None:
    @app.task(name=queue.value, shared=False)
    def task(job_id: int) -> None:
        try:
            run(job_id)
        except DatabaseUnavailable as error:
            log.error("Job %d is left to the scheduler. %s", job_id, error)

    app.set_default()
    # The solo pool converts in the process that holds the model, with all its cores and its CUDA context.
    pool, concurrency = ("solo", 1) if queue is Queue.CONVERT else ("threads", SEND_THREADS)
    worker = app.WorkController(
        hostname=name,
        queues=[queue.value],
        pool_cls=pool,
        concurrency=concurrency,
        ready_callback=lambda _: on_ready(),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    signal.signal(signal.SIGTERM, lambda *_: setattr(worker.state, "should_stop", 0))
    worker.start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
