"""What the scheduler's process does on the side."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.db.database import Database
from sctnode.operations.compressing import compress_finished_jobs
from sctnode.operations.disk_forecast import record_reading
from sctnode.operations.retention import apply_retention
from sctnode.periodic import repeating
from sctnode.store.disk import disk_of
from sctnode.workers.phantom_task import analysing_phantoms

COMPRESSION_S, RETENTION_S = 5, 600


@contextmanager
def housekeeping(database: Database, config: Config) -> Iterator[None]:
    """Run retention, the analysis of phantom scans, compression and the disk's readings."""
    with ExitStack() as stack:
        retention = repeating(
            "Retention", RETENTION_S, lambda: apply_retention(database, config, utc_now()), at_once=True
        )
        stack.enter_context(retention)
        read = partial(_read_disk, database, config)
        stack.enter_context(repeating("Reading the disk", RETENTION_S, read, at_once=True))
        if config.retention.compress:
            compress = partial(compress_finished_jobs, database, config.data_dir)
            stack.enter_context(repeating("Compression", COMPRESSION_S, compress))
        stack.enter_context(analysing_phantoms(database, config))
        yield


def _read_disk(database: Database, config: Config) -> None:
    with database.writing() as session:
        record_reading(session, disk_of(config), utc_now())
