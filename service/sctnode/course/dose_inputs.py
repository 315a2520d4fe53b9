"""Which plan and structure set belong to a job."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Header, Kind
from sctnode.errors import Refused


@dataclass(frozen=True)
class DoseInputs:
    """The files of one recalculation. Paths are relative to `data_dir`."""

    plan: str
    structures: str
    planning: tuple[str, ...]
    synthetic: tuple[str, ...]
    sums: dict[str, str]  # the SHA-256 of each


def plans_and_structures(session: Session, job: Job) -> list[Instance]:
    kinds = Instance.kind.in_((Kind.RTPLAN, Kind.RTSTRUCT))
    return list(session.scalars(select(Instance).where(Instance.patient_id == job.cbct.patient_id, kinds)))


def inputs_for(session: Session, job: Job, held: Sequence[Instance]) -> DoseInputs:
    """The plan that the CBCT names, or else the only one on its planning CT. Raises Refused in place of a guess."""
    planning = session.get(Series, job.planning_id) if job.planning_id else None
    if not (planning and job.inputs and job.result):
        raise Refused("The node no longer has this job's scans.")
    plans = [each for each in held if each.kind is Kind.RTPLAN]
    drawn = {each.uid: each for each in held if each.kind is Kind.RTSTRUCT}
    if named := job.cbct.header.plan_uids:
        plans, which = [plan for plan in plans if plan.uid in named], "The plan that the CBCT names"
    else:
        plans, which = [plan for plan in plans if _may_be_on(plan.header, drawn, planning)], "A plan on the planning CT"
    if not plans:
        raise Refused(f"{which} has not come. Send the RTPLAN and its RTSTRUCT to the node.")
    if len(plans) > 1:
        raise Refused(
            f"The node has {len(plans)} plans for this CBCT, and cannot tell which was treated. "
            "Use `sctnode dose recalculate` with that one."
        )
    (plan,) = plans
    structures = next((drawn[uid] for uid in plan.header.structure_set_uids if uid in drawn), None)
    if structures is None:
        raise Refused("The structure set that the plan names has not come. Send that RTSTRUCT to the node.")
    if not _is_on(structures.header, planning):
        raise Refused("The plan was made on another CT than the planning CT of this job.")
    received = {plan.path, structures.path, *job.inputs.planning}
    theirs = select(Instance.path, Instance.sha256).where(Instance.patient_id == job.cbct.patient_id)
    sums = {path: sha256 for path, sha256 in session.execute(theirs) if path in received}
    sums |= {path: sha256 for path, sha256 in job.result.sums.items() if path in job.result.files}
    return DoseInputs(plan.path, structures.path, job.inputs.planning, job.result.files, sums)


def _may_be_on(plan: Header, drawn: dict[str, Instance], planning: Series) -> bool:
    """Whether the plan may have been made on this planning CT.

    One whose structure set has not come may be the treated one, so it counts unless its frame says otherwise.
    """
    known = [drawn[uid].header for uid in plan.structure_set_uids if uid in drawn]
    if known:
        return any(_is_on(structures, planning) for structures in known)
    return bool(plan.structure_set_uids) and plan.frame_uid in ("", planning.frame_uid)


def _is_on(structures: Header, planning: Series) -> bool:
    listed = {listing.series_uid for listing in structures.listings} - {""}
    return planning.uid in listed if listed else planning.frame_uid in structures.referenced_frame_uids
