"""The files of a job's dose of the day."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.queries import companions_of
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.resolver import Pairing, resolve
from sctnode.errors import Refused
from sctnode.jobs.pairing import objects_of


@dataclass(frozen=True)
class DoseInputs:
    """The files of one recalculation. Paths are relative to `data_dir`."""

    plan_uid: str
    plan: str
    structures: str
    planning: tuple[str, ...]
    synthetic: tuple[str, ...]
    sums: dict[str, str]  # the SHA-256 of each


def pairing_as_converted(session: Session, job: Job, config: Config) -> Pairing | None:
    """What belongs to the planning CT that the job was converted with. None if the node no longer has that."""
    planning = session.get(Series, job.planning_id) if job.planning_id else None
    return resolve(objects_of(session, job.cbct, config), planning.uid) if planning else None


def inputs_for(session: Session, job: Job, config: Config) -> DoseInputs:
    """Raises Refused in place of a guess."""
    pairing = pairing_as_converted(session, job, config)
    if not (pairing and job.inputs and job.result):
        raise Refused("The node no longer has this job's scans.")
    if not pairing.plan.uid:
        raise Refused(pairing.plan.doubt)
    paths = {each.uid: each.path for each in companions_of(session, job.cbct)}
    plan, structures = paths[pairing.plan.uid], paths[pairing.structure_set.uid]
    received = {plan, structures, *job.inputs.planning}
    theirs = select(Instance.path, Instance.sha256).where(Instance.patient_id == job.cbct.patient_id)
    sums = {path: sha256 for path, sha256 in session.execute(theirs) if path in received}
    sums |= {path: sha256 for path, sha256 in job.result.sums.items() if path in job.result.files}
    return DoseInputs(pairing.plan.uid, plan, structures, job.inputs.planning, job.result.files, sums)
