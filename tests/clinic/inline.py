"""A node's listener and workers inside the test's own process, which is several times quicker than starting one."""

from contextlib import closing, contextmanager
from functools import partial

from sqlalchemy import select

from clinic.peers import destination, free_port
from sctnode.clock import utc_now
from sctnode.dicom.slices import encode
from sctnode.network.listener import listening
from sctnode.store.intake import Intake
from sctnode.workers.converting import convert_job
from sctnode.workers.presence import Presence


@contextmanager
def listener(bench, dicom=None, **keys):
    """Yields its address."""
    bench.configure(dicom={"port": free_port(), **(dicom or {})}, **keys)
    with listening(bench.config, partial(Intake, bench.database, bench.config, lambda: None)):
        yield destination(bench.config.dicom.port, ae_title="SCTNODE")


def store(bench, *datasets):
    """Receive them as files, in one association, and let the scheduler see them."""
    with closing(Intake(bench.database, bench.config, lambda: None, bench.config.sources[0])) as intake:
        for dataset in datasets:
            intake.store([encode(dataset)])
        intake.release()
    catch_up(bench, 30)


def catch_up(bench, seconds=0):
    """Bring the bench's clock to the real one, which the listener uses, and then move it on."""
    bench.now = max(bench.now, utc_now())
    bench.wait(seconds)


def converter(bench):
    from sctnode.workers.converter import ModelConverter

    return ModelConverter(bench.database, bench.config, Presence(bench.database, "convert"))


def convert(bench, worker, job_id=None):
    convert_job(bench.database, bench.config, worker, lambda *_: None, job_id or bench.job.id)


def rows(bench, table):
    with bench.database.reading() as session:
        return list(session.scalars(select(table)))


def stored(bench):
    return set((bench.config.data_dir / "received").rglob("*.dcm"))
