"""The files of a plan, and of a job's dose of the day. Paths are relative to `data_dir`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.data_dir import RESULTS
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Scan
from sctnode.dicom.resolver import PatientObjects, resolve
from sctnode.dicom.resolver.plans import planned_doses
from sctnode.dose.hashing import hash_of
from sctnode.errors import Refused
from sctnode.imaging.contour_report import ContourReport
from sctnode.jobs.pairing import objects_of


@dataclass(frozen=True)
class PlanInputs:
    uid: str
    plan: str
    structures: str
    doses: tuple[str, ...]
    ct: tuple[str, ...]
    identity_approved: bool
    cache: str  # the folder for what is computed once a plan
    sums: dict[str, str]  # the SHA-256 of each file

    @property
    def basis(self) -> str | None:
        """Changes with the planned dose, and with what goes with it. None without one."""
        return hash_of([self.sums[name] for name in (self.plan, self.structures, *self.doses)]) if self.doses else None


@dataclass(frozen=True)
class DoseInputs:
    plan: PlanInputs
    synthetic: tuple[str, ...]
    sums: dict[str, str]  # of those
    review: str | None
    contours: ContourReport | None  # None if the review's contours are not those of the plan's structure set
    nonclinical: bool


def inputs_for(session: Session, job: Job, config: Config) -> DoseInputs:
    """With the planning CT that the job was converted with. Raises Refused in place of a guess."""
    planning = session.get(Series, job.planning_id) if job.planning_id else None
    if not (planning and job.inputs and job.result):
        raise Refused("The node no longer has this job's scans.")
    objects = objects_of(session, job.cbct, config)
    pairing, ct = resolve(objects, planning.uid), objects.ct(planning.uid)
    if not (pairing.plan.uid and ct):
        raise Refused(pairing.plan.doubt or "The node no longer has this job's scans.")
    plan_path = session.scalar(select(Instance.path).where(Instance.uid == pairing.plan.uid))
    # An approval covers the spellings that the physicist was shown, which are those of the job's own inputs.
    approved = bool(job.approved_by) and plan_path in job.inputs.files
    plan = plan_inputs(session, objects, pairing.plan.uid, pairing.structure_set.uid, ct, job.inputs.planning, approved)
    result, converted_with = job.result, job.inputs.pairing.structure_set.uid if job.inputs.pairing else ""
    same_structures = converted_with == pairing.structure_set.uid and plan.structures in job.inputs.files
    sums = {path: sha256 for path, sha256 in result.sums.items() if path in result.files}
    contours = result.contours if same_structures else None
    return DoseInputs(plan, result.files, sums, result.review, contours, nonclinical=not result.commissioned)


def plan_inputs(
    session: Session,
    objects: PatientObjects,
    plan_uid: str,
    structure_set_uid: str,
    ct: Scan,
    ct_files: Sequence[str],
    identity_approved: bool,
) -> PlanInputs:
    patient_id = objects.cbct.header.identity.patient_id
    uids = [plan_uid, structure_set_uid, *(dose.sop_instance_uid for dose in planned_doses(objects, ct, plan_uid))]
    wanted = Instance.uid.in_(uids) | (Instance.series_uid == ct.uid)
    rows = session.execute(select(Instance.uid, Instance.path, Instance.sha256).where(wanted).order_by(Instance.id))
    stored = {uid: (path, sha256) for uid, path, sha256 in rows if uid in uids or path in ct_files}
    plan, structures, *doses = (stored[uid][0] for uid in uids)
    first_job = session.scalar(select(func.min(Job.id)).join(Job.cbct).where(Series.patient_id == patient_id))
    cache, sums = f"{RESULTS}/{first_job}-plans", dict(stored.values())
    return PlanInputs(plan_uid, plan, structures, tuple(doses), tuple(ct_files), identity_approved, cache, sums)
