"""A worker process: Celery, consuming one queue."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from celery import Celery

from sctmodels.errors import ModelError
from sctnode.config import Config
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue, celery_app, wake_worker
from sctnode.jobs.converting import convert_job
from sctnode.jobs.database import Database, DatabaseUnavailable, open_database
from sctnode.jobs.sending import send_job
from sctnode.logs import log_to_stderr

log = logging.getLogger(__name__)

# A destination that hangs takes one thread, not the queue.
SEND_THREADS = 8


def run_worker(config: Config, queue: Queue, log_level: int, report: Connection) -> None:
    """Send None through `report` once the worker can take jobs, or the reason why it cannot start."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops its workers in order
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_to_stderr(log_level)
    try:
        with open_database(config) as database:
            app = celery_app(config)
            _consume(app, queue, _task_for(queue, app, database, config), lambda: report.send(None))
    except (SctnodeError, ModelError) as error:
        report.send(str(error))


def _task_for(queue: Queue, app: Celery, database: Database, config: Config) -> Callable[[int], None]:
    if queue is Queue.SEND:
        return partial(send_job, database, config)
    from sctnode.jobs.converter import load_converter

    return partial(convert_job, database, config, load_converter(config), partial(wake_worker, app))


def _consume(app: Celery, queue: Queue, run: Callable[[int], None], on_ready: Callable[[], None]) -> None:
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
        hostname=f"{queue}-{os.getpid()}@{os.uname().nodename}",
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
