"""The stored doses, for a picture or a download."""

from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.dose_tables import DailyDose, StoredRtdose
from sctnode.dose.stored_doses import StoredDose
from sctnode.errors import NotFound, SctnodeError
from sctnode.store.damage import is_intact


def day_dose(session: Session, config: Config, job_id: int) -> StoredDose | None:
    """None unless the job has a dose of the day in Gy."""
    dose = session.get(DailyDose, job_id)
    return StoredDose.read(config.data_dir / dose.rtdose.folder) if dose and dose.rtdose else None


def content_of_rtdose(rtdose: StoredRtdose | None, config: Config) -> bytes:
    if rtdose is None:
        raise NotFound("There is no such dose in Gy. The job's page, or the course's, says why.")
    if not is_intact(config.data_dir / rtdose.path, rtdose.sha256):
        raise SctnodeError(f"{rtdose.path} is damaged or gone. Check the disk, and run `sctnode dose retry`.")
    return (config.data_dir / rtdose.path).read_bytes()
