"""The one resolver: from a patient's objects, a CBCT's planning CT, structure set, plan, dose and REG.

It reads headers only and keeps no state, so its answer depends on what has come and never on the order.
"""

from sctnode.dicom.resolver.objects import PatientObjects
from sctnode.dicom.resolver.pairing import AlignmentChoice, Answer, Pairing
from sctnode.dicom.resolver.planning_ct import find_grey_scale_ct, find_planning_ct
from sctnode.dicom.resolver.plans import find_dose, find_plan, find_structure_set
from sctnode.dicom.resolver.regs import contending_regs, find_reg

__all__ = ["AlignmentChoice", "Answer", "Pairing", "PatientObjects", "resolve"]


def resolve(objects: PatientObjects, chosen_ct: str = "", chosen_alignment: AlignmentChoice | None = None) -> Pairing:
    """`chosen_ct` is the series UID of a planning CT that a person chose. It is used, and tested against the plan."""
    planning_ct = find_planning_ct(objects, chosen_ct)
    ct = objects.ct(planning_ct.uid)
    if ct is None:
        return Pairing(planning_ct, reg=find_reg(objects, None))
    if chosen_alignment and chosen_alignment.planning_uid != ct.uid:
        chosen_alignment = None
    plan = find_plan(objects, ct)
    return Pairing(
        planning_ct=planning_ct,
        grey_scale_ct=find_grey_scale_ct(objects, ct),
        structure_set=find_structure_set(objects, ct, plan.uid),
        plan=plan,
        dose=find_dose(objects, ct, plan.uid),
        reg=Answer(chosen_alignment.reg_uid, "A person chose it.") if chosen_alignment else find_reg(objects, ct),
        contending_regs=() if chosen_alignment else tuple(reg.sop_instance_uid for reg in contending_regs(objects, ct)),
        chosen_alignment=chosen_alignment,
    )
