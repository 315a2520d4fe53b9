"""Which CT a CBCT's output lies on, and which real CT sets its grey scale."""

from collections.abc import Sequence
from dataclasses import replace

from sctnode.dicom.headers import Header, Kind, Scan
from sctnode.dicom.resolver.objects import CtReference, PatientObjects, drawn_on
from sctnode.dicom.resolver.pairing import Answer
from sctnode.dicom.resolver.plans import (
    NAMED_PLAN_IS_UNTREATED,
    is_treatable,
    made_on,
    named_plans,
    plans_on,
    possible_plans,
    structure_set_of,
    structure_sets_on,
    without_drafts,
)
from sctnode.dicom.resolver.regs import RegKind, best_regs, kind_of, regs_of, target_of
from sctnode.dicom.resolver.replans import current_plan, is_of_an_earlier_course, looks_like_a_replan, plans_in_force
from sctnode.dicom.resolver.siblings import sign_of_siblings
from sctnode.reasons import ReasonCode

NEW_PLAN_IS_MISSING = "The CBCT names a plan that has not come, and it is not the patient's first."


def find_planning_ct(objects: PatientObjects, chosen_uid: str = "") -> Answer:
    if chosen := objects.ct(chosen_uid):
        return Answer(chosen.uid, "A person chose it.", _plan_doubt(objects, chosen), named=True)
    if not objects.cbct.header.identity.patient_id:
        doubt = "The CBCT has no PatientID, so no planning CT can match it. Scan or export it with the ID set."
        return Answer(doubt=doubt, code=ReasonCode.NO_PATIENT_ID)
    references = naming_references(objects)
    answer = _by_references(objects, references) if references else _by_inference(objects, _in_shared_frame(objects))
    ct = objects.ct(answer.uid)
    return replace(answer, doubt=answer.doubt or _plan_doubt(objects, ct)) if ct else answer


def find_grey_scale_ct(objects: PatientObjects, ct: Scan) -> Answer:
    """A CBCT is never calibrated against a synthetic CT, or errors would compound from replan to replan."""
    if not ct.is_synthetic:
        return Answer(ct.uid, "It is the planning CT.")
    real, named_uid = [each for each in objects.candidates if not each.is_synthetic], ct.header.grey_scale_ct_uid
    if any(each.uid == named_uid for each in real):
        return Answer(named_uid, "The synthetic CT was calibrated against it.")
    in_frame = [each for each in real if each.frame_uid == ct.frame_uid]
    planned = [each for each in in_frame if any(map(is_treatable, plans_on(objects, each)))]
    fitting = planned or in_frame
    if len(fitting) == 1 and (planned or not sign_of_siblings(fitting[0].header)):
        return Answer(fitting[0].uid, "It is the real planning CT in the synthetic CT's frame of reference.")
    doubt = "The planning CT is a synthetic CT, and the real CT that it was made with"
    if len(fitting) > 1 and not named_uid:
        return _ambiguous(f"{doubt} is one of {len(fitting)} in its frame of reference.")
    return _missing(f"{doubt} has not come.", frozenset({named_uid}) - {""})


def naming_references(objects: PatientObjects) -> list[tuple[str, CtReference]]:
    """What the linac says, in the online match and the plan that it names. Failing that, what any other REG says."""
    regs = best_regs(objects, regs_of(objects))
    by_regs = [("REG", target_of(reg, objects.cbct)) for reg in regs]
    by_plans = [("plan", reference) for reference in _of_named_plans(objects)]
    return by_regs + by_plans if regs and kind_of(regs[0]) is RegKind.ONLINE else by_plans or by_regs


def _of_named_plans(objects: PatientObjects) -> list[CtReference]:
    references = [made_on(objects, plan) for plan in named_plans(objects) if is_treatable(plan)]
    return [each for each in references if each.listings or each.frame_uids]


def _by_references(objects: PatientObjects, references: Sequence[tuple[str, CtReference]]) -> Answer:
    for by, reference in references:
        if not objects.fitting(reference):
            return _absent(objects, f"The planning CT that the {by} names", [reference])
    cts = [ct for ct in objects.candidates if all(reference.fits(ct) for _, reference in references)]
    disagree = "The CBCT's REGs or its plan name different planning CTs."
    if not cts:
        return _ambiguous(disagree)
    listing = [by for by, reference in references if reference.listings]
    if listing and len(cts) == 1:
        return Answer(cts[0].uid, f"The CBCT's {listing[0]} names it.", named=True)
    answer = _by_inference(objects, cts)
    if answer.uid and objects.ct(answer.uid) not in cts:
        return _ambiguous(disagree)
    return replace(answer, named=bool(answer.uid))


def _in_shared_frame(objects: PatientObjects) -> list[Scan]:
    frame_uid = objects.cbct.frame_uid
    return [ct for ct in objects.candidates if frame_uid and ct.frame_uid == frame_uid]


def _by_inference(objects: PatientObjects, in_frame: Sequence[Scan]) -> Answer:
    """Nothing lists the planning CT. `in_frame` are the CTs in the frame that it must have, if that is known."""
    named = named_plans(objects)
    if named and not any(map(is_treatable, named)):
        return _ambiguous(NAMED_PLAN_IS_UNTREATED)
    if not named and looks_like_a_replan(objects):
        return _missing(NEW_PLAN_IS_MISSING)
    frame_uids = {ct.frame_uid for ct in in_frame}
    plans = [plan for plan in named if plan.structure_set_uids and is_treatable(plan)] or plans_in_force(objects)
    if in_frame:
        plans = [plan for plan in plans if _may_be_in(made_on(objects, plan), frame_uids)] or [
            plan for plan in without_drafts(possible_plans(objects)) if any(map(made_on(objects, plan).fits, in_frame))
        ]
    if not plans:
        return _without_a_plan(objects, in_frame)
    if (plan := current_plan(objects, plans)) is None:
        answer = _ambiguous("Several planning CTs have a plan, and nothing says which was treated.")
        return replace(answer, awaited_series=_series_uids([made_on(objects, each) for each in plans]))
    answer = _of_plan(objects, plan)
    if answer.uid and not in_frame and is_of_an_earlier_course(objects, plan):
        days = f"over {objects.max_age_days} days older than the CBCT"
        return replace(answer, doubt=f"The only plan is {days}. Confirm that it is not that of an earlier course.")
    return answer


def _may_be_in(reference: CtReference, frame_uids: set[str]) -> bool:
    return not reference.frame_uids or bool(reference.frame_uids & frame_uids)


def _of_plan(objects: PatientObjects, plan: Header) -> Answer:
    reference = made_on(objects, plan)
    cts, named = objects.fitting(reference), plan in named_plans(objects)
    which = "the plan that the CBCT names" if named else "the patient's current plan"
    if not cts:
        return _absent(objects, f"The planning CT of {which}", [reference])
    if structure_set_of(objects, plan) is None:
        # The frame alone will do where the site sends no structure sets, and there is no sign of a second series.
        only = len(cts) == 1 and not cts[0].is_synthetic and not sign_of_siblings(cts[0].header)
        if not (only and reference.frame_uids) or structure_sets_on(objects, cts[0]):
            return _missing(f"The structure set of {which}, which names the planning CT, has not come.")
    if len(cts) > 1:
        return _ambiguous(f"{len(cts)} CTs fit the structure set of {which}.")
    return Answer(cts[0].uid, f"It is the CT of {which}.")


def _without_a_plan(objects: PatientObjects, in_frame: Sequence[Scan]) -> Answer:
    """A CT is taken only if nothing suggests that there is another."""
    real = [ct for ct in in_frame or objects.candidates if not ct.is_synthetic]
    if not real:
        return _absent(objects, "A planning CT for this patient", [])
    if in_frame:
        cts, how = [ct for ct in real if not objects.is_later(ct.header)] or real, "in the frame of reference"
    else:
        cts, how = [ct for ct in real if objects.is_recent(ct.header)], f"from the {objects.max_age_days} days before"
    if not cts:
        doubt = f"Nothing names a planning CT, and the patient has none {how} the CBCT. Send the right one."
        return Answer(doubt=doubt, code=ReasonCode.NO_RECENT_PLANNING_CT)
    how = f"{how} of the CBCT or its REG" if in_frame else f"{how} the CBCT"
    if len(cts) > 1:
        return _ambiguous(f"There are {len(cts)} planning CTs {how}, and none has a plan.")
    if elsewhere := _contoured_elsewhere(objects, {ct.frame_uid for ct in in_frame}):
        return _absent(objects, "No plan has come, and the CT of one of the patient's structure sets", elsewhere)
    if sign := sign_of_siblings(cts[0].header):
        doubt = f"No plan has come, and the only CT may be one of several: it seems to be {sign}."
        return Answer(doubt=doubt, code=ReasonCode.AMBIGUOUS_PLANNING_CT)
    return Answer(cts[0].uid, f"It is the only CT {how}.")


def _contoured_elsewhere(objects: PatientObjects, frame_uids: set[str]) -> list[CtReference]:
    """The series that have recently been contoured, and have not come."""
    drawn = [each for each in objects.of_kind(Kind.RTSTRUCT) if objects.is_patients(each) and objects.is_recent(each)]
    passed_over = {uid for plan in objects.of_kind(Kind.RTPLAN) for uid in plan.structure_set_uids}
    references = [
        drawn_on(each)
        for each in drawn
        if each.has_volumes and not each.own_output and each.sop_instance_uid not in passed_over
    ]
    known = objects.cbct, *objects.other_cbcts, *objects.cts
    absent = [reference for reference in references if not any(map(reference.fits, known))]
    return [reference for reference in absent if not frame_uids or _may_be_in(reference, frame_uids)]


def _plan_doubt(objects: PatientObjects, ct: Scan) -> str:
    """After a replan, the old planning CT is the same person's and passes every check on the images."""
    advice = "was made on another planning CT. Convert with that one, or confirm this."
    if (named := named_plans(objects)) and not any(map(is_treatable, named)):
        return f"{NAMED_PLAN_IS_UNTREATED} Confirm that this is a treatment, and the right planning CT."
    if references := _of_named_plans(objects):
        return "" if all(each.fits(ct) for each in references) else f"The plan that the CBCT names {advice}"
    online = [reg for reg in regs_of(objects) if kind_of(reg) is RegKind.ONLINE]
    if any(target_of(reg, objects.cbct).fits(ct) for reg in online):
        return ""
    if not named and looks_like_a_replan(objects):
        return f"{NEW_PLAN_IS_MISSING} Confirm that it was made on this planning CT."
    plans = [plan for plan in plans_in_force(objects) if not is_of_an_earlier_course(objects, plan)]
    if ct in (sharing := _in_shared_frame(objects)):
        plans = [plan for plan in plans if _may_be_in(made_on(objects, plan), {sharing[0].frame_uid})]
    current = [latest] if (latest := current_plan(objects, plans)) else plans
    elsewhere = current and not any(made_on(objects, plan).fits(ct) for plan in current)
    return f"The patient's current plan {advice}" if elsewhere else ""


def _absent(objects: PatientObjects, what: str, references: Sequence[CtReference]) -> Answer:
    frame_uids = {objects.cbct.frame_uid}.union(*(reference.frame_uids for reference in references)) - {""}
    if any(ct.frame_uid in frame_uids and not objects.is_patients(ct.header) for ct in objects.cts):
        doubt = "The CBCT refers to a planning CT with another PatientID. Check whose scans these are."
        return Answer(doubt=doubt, code=ReasonCode.OTHER_PATIENT)
    return _missing(f"{what} has not come.", _series_uids(references))


def _missing(doubt: str, series_uids: frozenset[str] = frozenset()) -> Answer:
    return Answer(doubt=doubt, code=ReasonCode.PLANNING_CT_MISSING, may_come=True, awaited_series=series_uids)


def _ambiguous(doubt: str) -> Answer:
    return Answer(doubt=doubt, code=ReasonCode.AMBIGUOUS_PLANNING_CT)


def _series_uids(references: Sequence[CtReference]) -> frozenset[str]:
    return frozenset[str]().union(*(reference.series_uids for reference in references))
