"""The resolver's rules, on headers alone. Each case is also resolved with its objects in other orders."""

import random

import numpy as np
import pytest

from clinic.course import (
    by_frames_only,
    contoured,
    ct,
    deformable,
    dose_of,
    elekta,
    frame_of,
    match,
    on,
    plan_on,
    planned,
    synthetic,
    uid_of,
    varian,
)
from sctnode.demo.examples import online_match, structure_set
from sctnode.dicom.headers import Scan
from sctnode.dicom.resolver import AlignmentChoice, PatientObjects, resolve
from sctnode.dicom.resolver.likelihood import likeliest_first
from sctnode.dicom.resolver.regs import RegKind, kind_of
from sctnode.dicom.scanners import is_cbct
from sctnode.dicom.summarising import header_of


def objects_of(cbct, *things):
    """A list is a CT series."""
    scans = [Scan.of(list(map(header_of, each))) for each in (cbct, *things) if isinstance(each, list)]
    cbcts = [scan for scan in scans[1:] if is_cbct(scan.header)]
    companions = [header_of(each) for each in things if not isinstance(each, list)]
    return PatientObjects(scans[0], cbcts, [scan for scan in scans[1:] if scan not in cbcts], companions)


def resolved(cbct, *things, chosen=None, alignment=None):
    objects, order, answers = objects_of(cbct, *things), random.Random(0), set()
    for _ in range(6):
        for group in (objects.other_cbcts, objects.cts, objects.companions):
            order.shuffle(group)
        answers.add(resolve(objects, uid_of(chosen) if chosen else "", alignment))
    (pairing,) = answers
    return pairing


def lies_on(pairing, series):
    return pairing.planning_ct.uid == uid_of(series) and not pairing.obstacle and not pairing.doubts


def waits(pairing):
    return pairing.obstacle is not None and pairing.obstacle.may_come


def needs_a_person(pairing):
    return pairing.obstacle is not None and not pairing.obstacle.may_come


def test_a_cbct_gets_its_ct_structure_set_plan_dose_and_reg_each_with_its_evidence():
    planning, cbct = ct(0), varian(14)
    structures, plan = planned(planning, 1, named_by=cbct)
    dose, reg = dose_of(plan), match(cbct, planning)
    others = dose_of(plan, "BEAM"), contoured(planning, 5), structure_set(cbct), ct(3)
    found = resolved(cbct, planning, structures, plan, dose, reg, *others)
    answers = found.planning_ct, found.structure_set, found.plan, found.dose, found.reg
    assert [answer.uid for answer in answers] == list(map(uid_of, (planning, structures, plan, dose, reg)))
    assert all(answer.evidence and not answer.doubt for answer in answers)


def test_a_dose_of_dvhs_alone_gives_way_to_those_with_a_grid():
    planning = ct(0)
    structures, plan = planned(planning, 1)
    dvhs, of_beam = dose_of(plan), dose_of(plan, "BEAM")
    of_beam.NumberOfFrames = 40
    assert resolved(elekta(14), planning, structures, plan, dvhs, of_beam).dose.uid == uid_of(of_beam)


@pytest.mark.parametrize("named", [False, True])
def test_a_plan_that_names_no_structure_set_takes_the_only_one_in_its_frame(named):
    planning, cbct = ct(0), varian(14) if named else elekta(14)
    structures, plan = planned(planning, 1, named_by=cbct * named, RTPlanGeometry="TREATMENT_DEVICE")
    del plan.ReferencedStructureSetSequence
    found = resolved(cbct, planning, structures, plan, contoured(cbct, 14))
    assert (found.plan.uid, found.structure_set.uid) == (uid_of(plan), uid_of(structures)) and lies_on(found, planning)
    assert "none or several" in resolved(cbct, planning, structures, plan, contoured(planning, 2)).plan.doubt


def test_a_replan_without_its_ct_is_waited_for():
    old, new, cbct = ct(0), ct(21), elekta(28)
    both = *planned(old, 1), *planned(new, 22)
    assert resolved(cbct, old, *both).obstacle.awaited_series == {uid_of(new)}
    assert lies_on(resolved(cbct, old, new, *both), new)
    assert lies_on(resolved(cbct, new, *both), new)


@pytest.mark.parametrize("frame", [lambda old: {}, frame_of], ids=["new frame", "same frame"])
def test_a_replan_without_its_structure_set_is_waited_for(frame):
    old = ct(0)
    assert waits(resolved(elekta(28), old, *planned(old, 1), planned(ct(21, **frame(old)), 22)[1]))


@pytest.mark.parametrize(("ct_day", "plan_day"), [(21, 29), (29, 30)])
def test_a_replan_that_was_made_after_the_cbct_does_not_count(ct_day, plan_day):
    old, new = ct(0), ct(ct_day)
    assert lies_on(resolved(elekta(28), old, new, *planned(old, 1), *planned(new, plan_day)), old)


@pytest.mark.parametrize(
    ("ct_day", "plan_day", "attributes"),
    [
        (0, 8, {}),
        (21, 1, {}),
        (21, 22, {"ApprovalStatus": "UNAPPROVED"}),
        (21, 22, {"RTPlanDate": ""}),
        (21, 22, {"RTPlanDate": "", "ApprovalStatus": "UNAPPROVED"}),
    ],
    ids=["CTs of one day", "plans of one day", "perhaps a draft", "undated", "both"],
)
def test_a_second_plan_that_is_not_clearly_a_replan_is_a_doubt(ct_day, plan_day, attributes):
    old, new = ct(0), ct(ct_day)
    assert needs_a_person(resolved(elekta(28), old, new, *planned(old, 1), *planned(new, plan_day, **attributes)))


def test_the_online_match_outweighs_a_replan_that_has_not_started():
    old, new, cbct = ct(0), ct(21), varian(28)
    assert lies_on(resolved(cbct, old, new, *planned(old, 1), *planned(new, 22), match(cbct, old)), old)


SIBLINGS = [
    {"ContrastBolusAgent": "Iohexol"},
    {"SeriesDescription": "Neck with contrast"},
    {"SeriesDescription": "Thorax 3.0 Br40 50% Ex"},
    {"SeriesDescription": "RT_4DCT"},
    {"NominalPercentageOfRespiratoryPhase": 30},
]


@pytest.mark.parametrize("attributes", [*SIBLINGS, on(20, 0, "Acquisition")])
def test_of_several_cts_the_one_with_the_plan_is_taken_and_no_other_stands_in_for_it(attributes):
    planning, cbct = ct(0), elekta(28)
    other, its_plan = ct(0, **frame_of(planning), **attributes), planned(planning, 1)
    assert lies_on(resolved(cbct, planning, other, *its_plan), planning)
    assert waits(resolved(cbct, other, *its_plan))
    assert waits(resolved(cbct, other, its_plan[0]))
    assert needs_a_person(resolved(cbct, planning, other))


@pytest.mark.parametrize("attributes", SIBLINGS)
def test_without_a_plan_a_lone_series_that_may_be_one_of_several_is_not_taken(attributes):
    lone, cbct = ct(0, **attributes), elekta(28)
    assert "may be one of several" in resolved(cbct, lone).obstacle.doubt
    assert lies_on(resolved(cbct, lone, *planned(lone, 1)), lone)


@pytest.mark.parametrize("description", ["Planning CT", "Neck non-contrast 2.0", "RT Pelvis 3.0 Br38"])
def test_without_a_plan_the_only_plain_ct_is_taken(description):
    lone = ct(0, SeriesDescription=description, ContrastBolusAgent="NONE")
    assert lies_on(resolved(elekta(28), lone, structure_set(elekta(27))), lone)


def test_a_recent_diagnostic_ct_does_not_displace_an_old_one_with_the_plan():
    planning = ct(0)
    assert lies_on(resolved(elekta(100), planning, ct(95), *planned(planning, 20)), planning)
    found = resolved(elekta(100), planning, ct(95), *planned(planning, 1))
    assert found.planning_ct.uid == uid_of(planning) and "earlier course" in found.planning_ct.doubt


def test_the_plan_of_an_earlier_course_is_not_waited_for():
    planning = ct(0)
    assert lies_on(resolved(elekta(28), planning, *planned(ct(-400), -399)), planning)


def test_a_missing_plan_is_waited_for_where_it_is_not_the_patients_first():
    old, yesterday, cbct = ct(0), elekta(27), elekta(28)
    first = planned(old, 1, named_by=yesterday)
    planned(ct(21), 22, named_by=cbct)
    assert waits(resolved(cbct, old, *first))
    assert waits(resolved(cbct, old, yesterday))
    assert lies_on(resolved(yesterday, old, cbct), old)
    assert "has not come" in resolved(cbct, old, *first, chosen=old).planning_ct.doubt


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("has_come", [True, False])
def test_a_person_who_chooses_the_old_ct_is_told_that_the_plan_is_on_another(named, has_come):
    old, new, cbct = ct(0), ct(21), elekta(28)
    things = old, *[new] * has_come, *planned(old, 1), *planned(new, 22, named_by=cbct * named)
    found = resolved(cbct, *things, chosen=old)
    assert found.planning_ct.uid == uid_of(old) and "made on another planning CT" in found.planning_ct.doubt


def test_the_plan_that_the_linacs_structure_set_names_is_not_replaced_by_another():
    planning, cbct = ct(0), varian(14)
    isocentres, (structures, stored) = structure_set(cbct), planned(planning, 1)
    treated = plan_on(structures, 8, named_by=[isocentres])
    things = planning, structures, stored, isocentres, match(cbct, planning)
    assert "that the CBCT names has not come" in resolved(cbct, *things).plan.doubt
    assert resolved(cbct, *things, treated).plan.uid == uid_of(treated)


@pytest.mark.parametrize("status", [{"ApprovalStatus": "REJECTED"}, {"PlanIntent": "VERIFICATION"}])
def test_a_rejected_or_verification_plan_is_passed_over(status):
    planning, phantom, cbct = ct(0), ct(10), elekta(28)
    structures, approved = planned(planning, 1)
    untreated = plan_on(structures, 2, **status)
    found = resolved(cbct, planning, phantom, structures, approved, untreated, *planned(phantom, 11, **status))
    assert lies_on(found, planning) and found.plan.uid == uid_of(approved)
    assert not resolved(cbct, planning, structures, untreated).plan.uid
    assert needs_a_person(resolved(cbct, planning, phantom, *planned(phantom, 11, named_by=cbct, **status)))


def test_an_earlier_draft_does_not_block_the_approved_plan_but_a_boost_does():
    planning, cbct = ct(0), elekta(28)
    structures, plan = planned(planning, 3)
    draft = plan_on(structures, 2, ApprovalStatus="UNAPPROVED")
    assert resolved(cbct, planning, structures, plan, draft).plan.uid == uid_of(plan)
    found = resolved(cbct, planning, structures, plan, plan_on(structures, 4))
    assert lies_on(found, planning) and "2 plans" in found.plan.doubt


def test_two_cbcts_in_one_frame_each_wait_for_and_get_their_own_reg():
    planning, first = ct(0), varian(14)
    second = varian(14, 6, **frame_of(first))
    regs = match(first, planning, 5), match(second, planning, 1)
    waiting = resolved(second, planning, first, regs[0]).reg
    assert (waiting.uid, waiting.doubt, waiting.may_come) == ("", "", True)
    assert resolved(first, planning, second, *regs).reg == resolved(first, planning, regs[0]).reg
    assert resolved(second, planning, first, *regs).reg.uid == uid_of(regs[1])


def test_a_reg_that_could_be_either_cbcts_is_a_doubt():
    planning, first = ct(0), varian(14)
    second = varian(14, 6, **frame_of(first))
    early, late = (by_frames_only(match(first, planning, **on(14, minute, "Content"))) for minute in (2, 8))
    for cbct, other in ((first, second), (second, first)):
        found = resolved(cbct, planning, other, late).reg
        assert not found.uid and "or of another" in found.doubt
    assert resolved(first, planning, second, early, late).reg.uid == uid_of(early)
    assert not resolved(second, planning, first, early).reg.uid


def test_a_corrected_reg_is_the_newest_by_all_its_times_or_a_person_picks():
    planning, cbct = ct(0), varian(14)
    first, corrected = (match(cbct, planning, mm, **on(14, 2, "InstanceCreation")) for mm in (0, 4))
    tie = resolved(cbct, planning, first, corrected).reg
    assert not tie.uid and "do not say which is the newest" in tie.doubt
    choice = AlignmentChoice(uid_of(planning), uid_of(first))
    picked = resolved(cbct, planning, first, corrected, alignment=choice)
    assert picked.reg.uid == uid_of(first) and not picked.doubts
    corrected.update(on(14, 3, "InstanceCreation"))
    found = resolved(cbct, planning, first, corrected).reg
    assert found.uid == uid_of(corrected) and "4.0 mm apart, and the newest was used" in found.doubt
    corrected.update(on(14, -1, "Content"))
    assert not resolved(cbct, planning, first, corrected).reg.uid


def test_a_rigid_reg_comes_before_one_that_is_not():
    planning, cbct = ct(0), varian(14)
    rigid = match(cbct, planning, **on(13, 0, "Content"))
    for other in (deformable(match(cbct, planning)), online_match(cbct, planning, np.diag([1.2, 1.2, 1.2, 1]))):
        found = resolved(cbct, planning, other, rigid)
        assert found.reg.uid == uid_of(rigid) and not found.doubts


@pytest.mark.parametrize(("label", "kind"), [("OFFLINEREVIEW_1", RegKind.OFFLINE), ("FUSION", RegKind.OTHER)])
def test_the_online_match_comes_before_any_other_reg(label, kind):
    planning, cbct = ct(0), varian(14)
    online, other = match(cbct, planning), match(cbct, planning, 4, ContentLabel=label, **on(15, 0, "Content"))
    assert kind_of(header_of(other)) is kind
    alone = resolved(cbct, planning, other).reg
    assert (alone.uid, alone.may_come) == (uid_of(other), True) and kind in alone.evidence
    assert resolved(cbct, planning, online, other) == resolved(cbct, planning, online)


def test_a_fusion_with_a_later_ct_or_with_the_cbcts_own_result_changes_nothing():
    planning, cbct, later = ct(0), elekta(14), ct(15)
    result = synthetic(cbct, planning)
    fusions = (match(cbct, each, ContentLabel="FUSION") for each in (later, result))
    assert resolved(cbct, planning, later, result, *fusions) == resolved(cbct, planning)


def test_our_series_under_new_uids_is_no_planning_ct_until_it_is_planned_on():
    real, fraction, cbct = ct(0), elekta(14), elekta(28)
    ours = synthetic(fraction, real)
    assert lies_on(resolved(cbct, real, ours), real)
    assert waits(resolved(cbct, ours))
    structures, plan = planned(ours, 15)
    found = resolved(cbct, real, ours, *planned(real, 1), structures, plan)
    assert lies_on(found, ours) and found.grey_scale_ct.uid == uid_of(real)
    assert (found.structure_set.uid, found.plan.uid) == (uid_of(structures), uid_of(plan))
    assert resolved(cbct, ours, structures, plan).obstacle.awaited_series == {uid_of(real)}


def test_a_replan_on_a_synthetic_ct_leaves_the_fraction_that_it_was_made_from_alone():
    real, cbct = ct(0), elekta(14)
    ours = synthetic(cbct, real)
    assert lies_on(resolved(cbct, real, ours, *planned(real, 1), *planned(ours, 15, RTPlanDate="")), real)


def test_after_a_second_replan_the_grey_scale_is_still_the_real_cts():
    real = ct(0)
    first = synthetic(elekta(14), real)
    second = synthetic(elekta(21), first, grey_scale=real)
    plans = *planned(real, 1), *planned(first, 15), *planned(second, 22)
    found = resolved(elekta(28), real, ct(0, **frame_of(real)), first, second, *plans)
    assert lies_on(found, second) and found.grey_scale_ct.uid == uid_of(real)


def test_a_synthetic_ct_that_names_no_real_one_gets_that_of_its_frame_with_a_plan():
    real, fraction = ct(0), elekta(14)
    ours = synthetic(fraction, real)
    for image in ours:
        image.DerivationDescription = f"Synthetic CT from CBCT series {uid_of(fraction)}; alignment: reg"
    things = real, ct(0, **frame_of(real)), ours, *planned(ours, 15)
    assert needs_a_person(resolved(elekta(28), *things))
    assert resolved(elekta(28), *things, *planned(real, 1)).grey_scale_ct.uid == uid_of(real)


def test_the_likely_ct_is_listed_first():
    plain, contrast, drawn, old = ct(5), ct(5, ContrastBolusAgent="Iohexol"), ct(0), ct(-200)
    objects = objects_of(elekta(28), old, contrast, plain, drawn, contoured(drawn, 1))
    assert [scan.uid for scan in likeliest_first(objects)] == list(map(uid_of, (drawn, plain, contrast, old)))
