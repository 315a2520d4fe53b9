"""Filing the node's own output as an input, once a plan or a match has been made on it.

The planning system need not send the series back, and what it does send back under our UIDs is not stored twice.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.tables import Instance, Job, Series, WrittenSeries
from sctnode.dicom.headers import REG_KINDS, Header, Kind
from sctnode.errors import SctnodeError

log = logging.getLogger(__name__)

_STRUCTURE_SETS = "rtstruct", "contours"


def file_own_output(session: Session, cbct: Series, companions: Sequence[Header], config: Config) -> bool:
    """File the structure sets and series of ours that these objects refer to. Return whether there were any."""
    planned = {uid for plan in companions if plan.kind is Kind.RTPLAN for uid in plan.structure_set_uids}
    missing = planned - {each.sop_instance_uid for each in companions}
    structure_sets = _file_structure_sets(session, cbct, missing, config) if missing else []
    namers = [each for each in (*companions, *structure_sets) if each.sop_instance_uid in planned]
    namers += [each for each in companions if each.kind in REG_KINDS]
    named = WrittenSeries.uid.in_({listing.series_uid for each in namers for listing in each.listings})
    unfiled = session.scalars(select(WrittenSeries).where(named, WrittenSeries.job_id.is_not(None))).all()
    for written in unfiled:
        _file_series(session, session.get_one(Job, written.job_id), written.uid, config)
        written.job_id = None
    return bool(structure_sets or unfiled)


def _file_structure_sets(session: Session, cbct: Series, uids: set[str], config: Config) -> list[Header]:
    filed = []
    for job in session.scalars(select(Job).join(Job.cbct).where(Series.patient_id == cbct.patient_id)).all():
        outputs = job.result.outputs.values() if job.result else ()
        names = {each.file for output in outputs for each in output.companions if each.name in _STRUCTURE_SETS}
        filed += _file(session, job, [name for name in names if any(f".{uid}.dcm" in name for uid in uids)], config)
    return filed


def _file_series(session: Session, job: Job, series_uid: str, config: Config) -> None:
    assert job.result is not None
    slices = {output.series_uid: output.slices for output in job.result.outputs.values()}
    slices[job.result.series_uid] = job.result.files
    if images := _file(session, job, slices.get(series_uid, ()), config):
        series = Series.of(images[0], config.dicom.ae_title, job.created_at)
        series.images, series.released_at = len(images), job.created_at
        session.add(series)


def _file(session: Session, job: Job, names: Sequence[str], config: Config) -> list[Header]:
    """The files stay where the job wrote them. One that cannot be read is left out, and can then be sent."""
    from sctnode.dicom.files import open_dataset  # pydicom is slow to import, and few jobs come here
    from sctnode.dicom.summarising import header_of

    sums, filed = job.result.sums if job.result else {}, []
    for name in names:
        try:
            dataset = open_dataset(config.data_dir / name)
            assert dataset is not None  # a file called .dcm is DICOM, or is refused
            header = header_of(dataset)
        except SctnodeError as error:
            log.warning("Job %d: %s", job.id, error)
            continue
        session.add(Instance(**Instance.columns_of(header), path=name, sha256=sums[name], received_at=job.created_at))
        filed.append(header)
    return filed
