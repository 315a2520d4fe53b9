"""The Celery application, and the messages that wake workers. A message holds a job's id and nothing else."""

import logging
import ssl
from enum import StrEnum

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

from sctnode.config import Config
from sctnode.data_dir import SPOOL
from sctnode.errors import SctnodeError

log = logging.getLogger(__name__)


class Queue(StrEnum):
    """Each queue has one task, of the same name."""

    CONVERT = "convert"
    SEND = "send"


def celery_app(config: Config) -> Celery:
    app = Celery("sctnode", set_as_current=False, fixups=[])
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    if config.broker_url:
        timeouts = {"socket_timeout": 10, "socket_connect_timeout": 3, "socket_keepalive": True}
        app.conf.update(
            broker_url=config.broker_url.get_secret_value(),
            broker_transport_options={**timeouts, "max_retries": 0, "global_keyprefix": "sctnode:"},
        )
        if config.broker_url.get_secret_value().startswith("rediss:"):  # where Kombu would accept any certificate
            app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    else:
        app.conf.update(
            broker_url="memory://localhost/",  # never used, but Celery wants one
            broker_transport="sctnode.jobs.spool:Transport",
            broker_transport_options={"folder": str(config.data_dir / SPOOL)},
        )
    return app


def wake_worker(app: Celery, queue: Queue, job_id: int) -> None:
    """Tell a worker of a job.

    A failure is only logged, since the scheduler repeats the message until the job is claimed.
    """
    try:
        app.send_task(queue.value, args=[job_id], queue=queue.value)
    except (KombuError, RedisError, OSError) as error:
        log.warning("Job %d: the broker took no message (%s); it will be sent again", job_id, error)


def check_broker(app: Celery) -> None:
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except (KombuError, RedisError, OSError, ValueError) as error:
        raise SctnodeError(f"The broker cannot be reached ({error}). Check it and broker_url.") from None
