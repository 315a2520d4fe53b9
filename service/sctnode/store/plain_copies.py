"""Stored files as ordinary DICOM files, for those that cannot read a compressed one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sctnode.accounts import audit
from sctnode.compression import content_of, is_compressed
from sctnode.db.database import Database
from sctnode.db.states import State
from sctnode.dicom.folders import publish
from sctnode.errors import SctnodeError
from sctnode.jobs.actions import find_job
from sctnode.store.damage import damaged_among


@contextmanager
def plain_copies(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """The files, with a temporary copy in place of each compressed one. The copies lie beside the first file."""
    with ExitStack() as stack:
        plain, folder = list(paths), None
        for at, path in enumerate(paths):
            try:
                content = content_of(path) if is_compressed(path) else None
            except (OSError, ValueError):  # the caller finds the damage, as it would in any file
                continue
            if content:
                try:
                    folder = folder or stack.enter_context(
                        TemporaryDirectory(prefix=".plain-", dir=path.parent, ignore_cleanup_errors=True)
                    )
                    plain[at] = Path(folder, path.name)
                    plain[at].write_bytes(content)
                except OSError as error:
                    raise NoRoom(f"its files cannot be decompressed in data_dir ({error.strerror})") from None
        yield plain


def export_result(
    database: Database, data_dir: Path, job_id: int, out: Path, actor: str, now: datetime
) -> tuple[tuple[Path, ...], State]:
    """Write all that the job's destinations get into a new or empty folder. Return the files and the job's state."""
    with database.reading() as session:
        job = find_job(session, job_id)
        result, state = job.result, job.state
    if result is None:
        raise SctnodeError(f"Job {job_id} is {state}, and has no synthetic CT.")
    if damaged := damaged_among(data_dir, result.sums):
        raise SctnodeError(f"{damaged[0]} is damaged or gone. Check the disk, and recompute the job.")
    with database.writing() as session:
        audit.record(session, actor, "exported the series", now, find_job(session, job_id), detail=str(out.absolute()))
    return publish(out, ((Path(name).name, content_of(data_dir / name)) for name in result.all_files)), state


class NoRoom(SctnodeError):
    """The copies cannot be written."""
