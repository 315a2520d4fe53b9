"""Which plan a CBCT was taken for, and that plan's structure set and dose."""

from collections.abc import Sequence
from datetime import datetime

from sctnode.dicom.headers import DELIVERED_ESTIMATE, REG_KINDS, Header, Kind, Scan
from sctnode.dicom.resolver.objects import CtReference, PatientObjects, drawn_on
from sctnode.dicom.resolver.pairing import Answer

UNTREATED_INTENTS = ("VERIFICATION", "MACHINE_QA", "SERVICE")
SUMMATIONS = ("PLAN", "FRACTION", "FRACTION_SESSION", "BEAM", "BEAM_SESSION")  # the most telling first
NAMED_PLAN_IS_UNTREATED = "The CBCT names a plan that is rejected or is only for verification."


def is_treatable(plan: Header) -> bool:
    return plan.approval != "REJECTED" and plan.plan_intent not in UNTREATED_INTENTS


def named_plan_uids(objects: PatientObjects, cbct: Scan) -> frozenset[str]:
    """The plans that a CBCT names, or that its REG or the linac's structure set does."""
    namers = (each for each in objects.of_kind(Kind.RTSTRUCT, *REG_KINDS) if each.plan_uids)
    return cbct.header.plan_uids.union(*(each.plan_uids for each in namers if cbct.is_among(each.listings)))


def named_plans(objects: PatientObjects) -> list[Header]:
    """Those of them that have come."""
    uids = named_plan_uids(objects, objects.cbct)
    return [plan for plan in objects.of_kind(Kind.RTPLAN) if plan.sop_instance_uid in uids]


def possible_plans(objects: PatientObjects) -> list[Header]:
    """Those that a CBCT which names none may have been taken for."""
    return [
        plan
        for plan in _treatable_by_then(objects)
        if plan.structure_set_uids and _may_be_on_a_planning_ct(objects, made_on(objects, plan))
    ]


def without_drafts(plans: Sequence[Header]) -> list[Header]:
    """A draft is unapproved, and no newer than an approved plan. One that may be newer may have been approved since."""
    approved = [plan.acquired for plan in plans if plan.approval == "APPROVED" and plan.acquired]
    return [
        plan
        for plan in plans
        if plan.approval == "APPROVED" or not plan.acquired or all(made < plan.acquired for made in approved)
    ]


def structure_set_of(objects: PatientObjects, plan: Header) -> Header | None:
    named = (each for each in objects.of_kind(Kind.RTSTRUCT) if each.sop_instance_uid in plan.structure_set_uids)
    return next(named, None)


def may_be_planned_on(plan: Header, structure_set: Header) -> bool:
    """A plan that names no structure set, as Pinnacle's may, leaves only its frame of reference to go by."""
    if plan.structure_set_uids:
        return structure_set.sop_instance_uid in plan.structure_set_uids
    return structure_set.has_volumes and plan.frame_uid in drawn_on(structure_set).frame_uids


def structure_set_for_dose(objects: PatientObjects, plan: Header) -> Header | None:
    """The one that the plan names, or the only one that it can mean. The second is too weak to name a planning CT."""
    cbcts = objects.cbct, *objects.other_cbcts
    in_frame = [
        each
        for each in objects.of_kind(Kind.RTSTRUCT)
        if may_be_planned_on(plan, each) and not each.own_output
        if not any(cbct.is_among(each.listings) for cbct in cbcts)
    ]
    return structure_set_of(objects, plan) or (in_frame[0] if len(in_frame) == 1 else None)


def made_on(objects: PatientObjects, plan: Header) -> CtReference:
    """Until its structure set has come, a plan gives no more than its frame."""
    structure_set = structure_set_of(objects, plan)
    return drawn_on(structure_set) if structure_set else CtReference.of((), {plan.frame_uid})


def structure_sets_on(objects: PatientObjects, ct: Scan) -> list[Header]:
    references = ((each, drawn_on(each)) for each in objects.of_kind(Kind.RTSTRUCT))
    return [each for each, on in references if (on.listings or on.frame_uids) and on.fits(ct)]


def plans_on(objects: PatientObjects, ct: Scan) -> list[Header]:
    """Whatever their status. A plan counts only once its structure set has come."""
    drawn = {each.sop_instance_uid for each in structure_sets_on(objects, ct)}
    return [plan for plan in objects.of_kind(Kind.RTPLAN) if plan.structure_set_uids & drawn]


def find_plan(objects: PatientObjects, ct: Scan) -> Answer:
    """The plan that the CBCT names, or else the only one that can have been treated on its planning CT."""
    send = "Send the RTPLAN and its RTSTRUCT to the node."
    if uids := named_plan_uids(objects, objects.cbct):
        plans, evidence = named_plans(objects), "The CBCT names it."
        if len(plans) < len(uids):
            return Answer(doubt=f"The plan that the CBCT names has not come. {send}")
        if not (plans := list(filter(is_treatable, plans))):
            return Answer(doubt=NAMED_PLAN_IS_UNTREATED)
    else:
        plans = [plan for plan in possible_plans(objects) if made_on(objects, plan).fits(ct)]
        by_frame = (plan for plan in _treatable_by_then(objects) if not plan.structure_set_uids)
        plans = without_drafts(plans or [plan for plan in by_frame if plan.frame_uid == ct.frame_uid])
        evidence = "No other plan on the planning CT can have been treated."
        if not plans and plans_on(objects, ct):
            return Answer(doubt="Each plan on the planning CT is rejected, for verification, or newer than the CBCT.")
        if not plans:
            return Answer(doubt=f"A plan on the planning CT has not come. {send}")
    if len(plans) > 1:
        return Answer(doubt=f"There are {len(plans)} plans for this CBCT, and nothing says which was treated.")
    if (structure_set := structure_set_for_dose(objects, plans[0])) is None:
        if not plans[0].structure_set_uids:
            return Answer(doubt="The plan names no structure set, and its frame of reference has none or several.")
        return Answer(doubt="The structure set that the plan names has not come. Send that RTSTRUCT to the node.")
    if not drawn_on(structure_set).fits(ct):
        return Answer(doubt="The plan was made on another CT than the planning CT of this job.")
    return Answer(plans[0].sop_instance_uid, evidence)


def find_structure_set(objects: PatientObjects, ct: Scan, plan_uid: str) -> Answer:
    """The plan's, else one that another plan was made on, else the newest. An edit of ours comes before our own."""
    plan = objects.companion(plan_uid)
    if plan and (structure_set := structure_set_for_dose(objects, plan)):
        evidence = "The plan was made on it." if plan.structure_set_uids else "It is the only one in the plan's frame."
        return Answer(structure_set.sop_instance_uid, evidence)
    planned = {uid for each in possible_plans(objects) for uid in each.structure_set_uids}
    drawn = structure_sets_on(objects, ct)
    if not drawn:
        return Answer(doubt="No structure set of the planning CT has come.")
    best = max(
        drawn, key=lambda each: (each.sop_instance_uid in planned, each.acquired or datetime.min, not each.own_output)
    )
    if best.sop_instance_uid in planned:
        return Answer(best.sop_instance_uid, "It is the newest on the planning CT that has a plan.")
    return Answer(best.sop_instance_uid, f"It is the {'newest' if drawn[1:] else 'only one'} on the planning CT.")


def best_doses(doses: Sequence[Header]) -> list[Header]:
    """Those of the kind that gives a whole plan's dose best. A planning system's come before estimates of ours."""
    usable = [dose for dose in doses if not dose.label.startswith(DELIVERED_ESTIMATE)]
    usable = [dose for dose in usable if dose.has_dose_grid] or usable
    usable = [dose for dose in usable if not dose.own_output] or usable
    return next(filter(None, ([dose for dose in usable if dose.dose_summation == kind] for kind in SUMMATIONS)), [])


def planned_doses(objects: PatientObjects, ct: Scan, plan_uid: str) -> list[Header]:
    """The RTDOSEs that should add up to the plan's dose. Only their files tell whether those of beams do."""
    doses = objects.of_kind(Kind.RTDOSE)
    return best_doses([dose for dose in doses if dose.plan_uids == {plan_uid} and dose.frame_uid == ct.frame_uid])


def find_dose(objects: PatientObjects, ct: Scan, plan_uid: str) -> Answer:
    if not (doses := planned_doses(objects, ct, plan_uid)):
        return Answer(doubt="No dose of the plan has come.")
    if doses[0].dose_summation.startswith("BEAM"):
        return Answer(doses[0].sop_instance_uid, f"It is one of {len(doses)} doses by beam, which are added up.")
    if len(doses) > 1:
        return Answer(
            doubt=f"There are {len(doses)} doses of the whole plan. Unless they are copies, none of them is used."
        )
    return Answer(doses[0].sop_instance_uid, "It is the only dose of the whole plan.")


def _treatable_by_then(objects: PatientObjects) -> list[Header]:
    plans = objects.of_kind(Kind.RTPLAN)
    return [plan for plan in plans if objects.is_patients(plan) and is_treatable(plan) and not objects.is_later(plan)]


def _may_be_on_a_planning_ct(objects: PatientObjects, reference: CtReference) -> bool:
    """Not on a CT that was scanned after the CBCT. A plan on a CBCT, or on this one's result, is a recalculation."""
    if cts := objects.fitting(reference):
        return not all(objects.is_later(ct.header) for ct in cts)
    known = objects.cbct, *objects.other_cbcts, *(ct for ct in objects.cts if ct.is_synthetic)
    return not any(scan.is_among(reference.listings) for scan in known)
