"""Stored files that are no longer what was written: finding them, and putting a good copy in their place."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.data_dir import sha256_of
from sctnode.db.database import Database
from sctnode.db.records import Inputs
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.folders import sync
from sctnode.dicom.headers import Header, Kind
from sctnode.errors import Refused
from sctnode.reasons import ReasonCode
from sctnode.store.inbox import Draft

HASHING_THREADS = 4
NAMES = {Kind.RTSTRUCT: "a structure set", Kind.RTPLAN: "a plan", Kind.LOCALIZER: "a localizer"}


def sha256s_of(data_dir: Path, names: Sequence[str]) -> tuple[str, ...]:
    with ThreadPoolExecutor(HASHING_THREADS) as pool:
        return tuple(pool.map(sha256_of, (data_dir / name for name in names)))


def is_intact(path: Path, sha256: str) -> bool:
    try:
        return sha256_of(path) == sha256
    except (OSError, ValueError):
        return False


def damaged_among(data_dir: Path, sha256s: Mapping[str, str]) -> list[str]:
    """The files that have changed, are gone or cannot be read."""
    with ThreadPoolExecutor(HASHING_THREADS) as pool:
        intact = list(pool.map(is_intact, (data_dir / name for name in sha256s), sha256s.values()))
    return [name for name, whole in zip(sha256s, intact, strict=True) if not whole]


def require_intact_inputs(database: Database, data_dir: Path, job_id: int, inputs: Inputs) -> None:
    """Raise Refused if an input's SHA-256 has changed since it was received.

    Parsing would not notice a changed pixel.
    """
    patient_id = select(Series.patient_id).join(Job, Job.cbct_id == Series.id).where(Job.id == job_id)
    ours, names = Instance.patient_id == patient_id.scalar_subquery(), set(inputs.files)
    with database.reading() as session:
        recorded = session.execute(select(Instance.path, Instance.sha256).where(ours).order_by(Instance.id)).all()
    if damaged := damaged_among(data_dir, {name: sha256 for name, sha256 in recorded if name in names}):
        with database.reading() as session:
            header = session.scalars(select(Instance.header).where(ours, Instance.path == damaged[0])).one()
        what = _in_words(header, "CBCT" if damaged[0] in inputs.cbct else "planning CT")
        more = f", and so are {len(damaged) - 1} more of its files" if damaged[1:] else ""
        raise Refused(
            f"The node's copy of {what} ({damaged[0]}) is damaged or gone{more}. "
            "Check the disk, and send it again; the job then goes on by itself.",
            ReasonCode.STORED_COPY_DAMAGED,
        )


def replace_stored(session: Session, data_dir: Path, instance_id: int, draft: Draft, now: datetime) -> None:
    """Put a good copy in place of a damaged file, and reconcile the jobs that use it.

    It keeps the old name, which jobs know it by. After a crash in between, it still counts as damaged.
    """
    stored = session.get_one(Instance, instance_id)
    path = data_dir / stored.path
    path.parent.mkdir(exist_ok=True)
    draft.path.replace(path)
    sync(path.parent)
    sync(path.parent.parent)
    stored.sha256 = draft.sha256
    unconverted = Job.series_uid.is_(None), ~Job.superseded, Job.state.in_((State.RUNNING, State.FAILED))
    for job in session.scalars(select(Job).join(Job.cbct).where(Series.patient_id == stored.patient_id, *unconverted)):
        if job.inputs and stored.path in job.inputs.files:
            job.fingerprint, job.needs_reconciling, job.due_at = None, True, now


def _in_words(header: Header, series: str) -> str:
    if header.planes:
        return f"the {series}'s slice at z = {header.planes[0].position_mm[2]:.1f} mm"
    return NAMES.get(header.kind, f"an image of the {series}" if header.kind is Kind.CT else "the REG")
