"""A worker process: Celery, consuming one queue."""

import gc
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection

from celery import Celery

from sctmodels.errors import ModelError
from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.db.database import Database, open_database
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import Queue, celery_app, wake_worker
from sctnode.jobs.contacts import watching_destinations
from sctnode.jobs.deliveries import AT_ONCE
from sctnode.periodic import repeating
from sctnode.workers.converting import convert_job
from sctnode.workers.job_runner import JobRunner, Task
from sctnode.workers.presence import Presence
from sctnode.workers.sending import send_job
from sctnode.workers.vitals import Vitals

log = logging.getLogger(__name__)

HEARTBEAT_S = 2


def run_worker(report: Connection, config: Config, queue: Queue) -> None:
    """Send None through `report` for as long as the worker can take jobs, or the reason why it cannot."""
    try:
        with open_database(config) as database, ExitStack() as stack:
            app = celery_app(config)
            presence, duty = Presence(database, queue), _sending if queue is Queue.SEND else _converting
            task = stack.enter_context(duty(app, database, config, presence))
            stack.enter_context(presence.announced())
            gc.freeze()  # a full collection would walk all of torch, for a tenth of a second
            threads = AT_ONCE * len(config.destinations) + 1 if queue is Queue.SEND else 1
            vitals = Vitals()
            heartbeat = repeating("The heartbeat", HEARTBEAT_S, lambda: report.send(vitals.problem()), at_once=True)
            _consume(
                app, JobRunner(database, queue, task, threads), presence.name, lambda: stack.enter_context(heartbeat)
            )
    except (SctnodeError, ModelError) as error:
        report.send(str(error))


@contextmanager
def _sending(app: Celery, database: Database, config: Config, presence: Presence) -> Iterator[Task]:
    with watching_destinations(database, config):
        yield partial(send_job, database, config)


@contextmanager
def _converting(app: Celery, database: Database, config: Config, presence: Presence) -> Iterator[Task]:
    from sctnode.workers.converter import ModelConverter
    from sctnode.workers.reading_ahead import LOOK_S

    converter = ModelConverter(database, config, presence)

    def task(job_id: int) -> bool:
        taken = convert_job(database, config, converter, partial(wake_worker, app), job_id)
        if not taken:
            converter.make_lost_review(job_id)
        return taken

    with repeating("Reading ahead", LOOK_S, lambda: converter.read_ahead.look(utc_now())):
        yield task


def _consume(app: Celery, runner: JobRunner, name: str, on_ready: Callable[[], object]) -> None:
    @app.task(name=runner.queue.value, shared=False)
    def task(job_id: int) -> None:
        runner.take(job_id)

    def stop(*_: object) -> None:
        runner.ending = True
        worker.state.should_stop = 0

    app.set_default()
    worker = app.WorkController(
        hostname=name,
        queues=[runner.queue.value],
        # The solo pool converts in the process that holds the model, with all its cores and its CUDA context.
        pool_cls="solo" if runner.queue is Queue.CONVERT else "threads",
        concurrency=runner.threads,
        ready_callback=lambda _: on_ready(),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    signal.signal(signal.SIGTERM, stop)
    with runner.looking_for_overlooked_jobs():
        worker.start()
