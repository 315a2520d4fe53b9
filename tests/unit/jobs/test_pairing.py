"""Which planning CT a job gets."""

from datetime import date, timedelta

import pytest

from clinic.scans import elekta_cbct, plan_for, planning_ct, reg, varian_cbct
from sctnode.demo.examples import structure_set
from sctnode.errors import NotAllowed
from sctnode.jobs import actions, steering


def days_ago(days):
    return {"AcquisitionDate": f"{date.today() - timedelta(days=days):%Y%m%d}"}


def test_the_reg_picks_among_planning_cts_however_old(bench):
    old, new, cbct = planning_ct(**days_ago(400)), planning_ct(), varian_cbct()
    bench.push(*old, *new, *cbct, reg(cbct, old))
    assert bench.converts_with(old)


def test_a_reg_that_lists_no_images_picks_by_frame(bench):
    first, second, cbct = planning_ct(), planning_ct(), varian_cbct()
    match = reg(cbct, second)
    del match.ReferencedSeriesSequence
    for item in match.RegistrationSequence:
        del item.ReferencedImageSequence
    bench.push(*first, *second, *cbct, match)
    bench.wait(3)
    assert bench.converts_with(second)


def test_another_series_in_the_same_frame_does_not_stand_in_for_the_listed_one(bench):
    named, cbct = planning_ct(), varian_cbct()
    bench.push(*planning_ct(FrameOfReferenceUID=named[0].FrameOfReferenceUID), *cbct, reg(cbct, named))
    bench.wait(700)
    assert bench.states == ["waiting"]
    assert "that the REG names has not come" in bench.job.reason
    bench.push(*named)
    assert bench.converts_with(named)


def test_the_plan_picks_through_its_structure_set(bench):
    first, second, cbct = planning_ct(), planning_ct(), elekta_cbct()
    structures = structure_set(first)
    bench.push(plan_for(structures, cbct), structures, *first, *second, *cbct)
    bench.wait(3)
    assert bench.converts_with(first)


def test_a_plan_that_was_never_sent_names_nothing(bench):
    planning, cbct = planning_ct(), elekta_cbct()
    plan_for(structure_set(planning), cbct)
    bench.push(*planning, *cbct)
    bench.wait(3)
    assert bench.converts_with(planning)


def test_a_reg_and_a_plan_that_disagree_hold_the_job(bench):
    first, second, cbct = planning_ct(), planning_ct(), varian_cbct()
    structures = structure_set(first)
    bench.push(plan_for(structures, cbct), structures, *first, *second, *cbct, reg(cbct, second))
    assert bench.states == ["held"]
    assert "different planning CTs" in bench.job.reason


def test_a_shared_frame_picks(bench):
    first, second = planning_ct(), planning_ct()
    bench.push(*first, *second, *elekta_cbct(FrameOfReferenceUID=first[0].FrameOfReferenceUID))
    bench.wait(3)
    assert bench.converts_with(first)


def test_the_match_of_another_day_in_a_shared_frame_is_not_taken(bench):
    planning = planning_ct()
    yesterday, today = (varian_cbct(FrameOfReferenceUID=planning[0].FrameOfReferenceUID) for _ in range(2))
    bench.push(*planning, *yesterday, reg(yesterday, planning), *today)
    bench.wait(3)
    assert bench.states == ["queued", "waiting"]


def test_the_only_recent_one_is_taken(bench):
    recent = planning_ct(**days_ago(89))
    bench.push(*planning_ct(**days_ago(92)), *recent, *elekta_cbct())
    bench.wait(3)
    assert bench.converts_with(recent)


@pytest.mark.parametrize("age_days", [92, -5])
def test_one_that_is_old_or_later_than_the_cbct_is_not_guessed(bench, age_days):
    bench.push(*planning_ct(**days_ago(age_days)), *elekta_cbct())
    bench.wait(3)
    assert bench.states == ["held"]


def test_a_second_planning_ct_that_comes_during_the_wait_makes_it_ambiguous(bench):
    bench.push(*planning_ct(), *varian_cbct())
    bench.wait(10)
    bench.push(*planning_ct())
    bench.wait(600)
    assert bench.states == ["held"]


def test_a_person_settles_an_ambiguous_planning_ct(bench):
    first, second = planning_ct(), planning_ct()
    bench.push(*first, *second, *planning_ct(PatientID="SOMEONE-ELSE"), *elekta_cbct())
    bench.wait(3)
    assert bench.states == ["held"]
    assert "2 planning CTs" in bench.job.reason
    with pytest.raises(NotAllowed, match="no synthetic CT"):
        bench.act(actions.approve)
    with pytest.raises(NotAllowed, match="not a planning CT of this patient"):
        bench.act(steering.choose_planning_ct, series_id=3)
    bench.act(steering.choose_planning_ct, series_id=2)
    assert bench.converts_with(second)


def test_an_empty_patient_id_matches_nothing(bench):
    bench.push_fraction(PatientID="")
    bench.wait(3)
    assert bench.states == ["held"]
    assert "no PatientID" in bench.job.reason


def test_a_named_planning_ct_of_another_patient_stops_the_job(bench):
    theirs, cbct = planning_ct(PatientID="SOMEONE-ELSE"), varian_cbct()
    bench.push(*theirs, *planning_ct(), *cbct, reg(cbct, theirs))
    assert bench.states == ["held"]
    assert "another PatientID" in bench.job.reason
    assert "SOMEONE" not in bench.job.reason


def test_a_reg_under_another_patient_id_reaches_the_conversion_which_refuses_it(bench):
    planning, cbct = planning_ct(), varian_cbct()
    match = reg(cbct, planning)
    match.PatientID = "SOMEONE-ELSE"
    bench.push(*planning, *cbct)
    bench.push(match)
    assert match.SOPInstanceUID in bench.job.inputs.cbct


def test_a_plan_that_has_not_come_while_another_has_is_taken_for_a_replan(bench):
    first, replan, cbct = planning_ct(), planning_ct(), elekta_cbct()
    old_structures, structures = structure_set(first), structure_set(replan)
    plan = plan_for(structures, cbct)
    bench.push(*first, old_structures, plan_for(old_structures, []), *cbct)
    bench.wait(3)
    assert bench.states == ["waiting"]
    assert "names a plan that has not come" in bench.job.reason
    bench.push(*replan, structures, plan)
    assert bench.converts_with(replan)
    assert bench.job.inputs.plan == (structures.SOPInstanceUID, plan.SOPInstanceUID)


def test_a_replan_in_the_same_frame_is_told_apart_by_the_plan_that_the_linacs_structure_set_names(bench):
    first = planning_ct()
    frame = {"FrameOfReferenceUID": first[0].FrameOfReferenceUID}
    replan, cbct = planning_ct(**frame), elekta_cbct(**frame)
    structures, isocentres = structure_set(replan), structure_set(cbct)
    bench.push(*first, *replan, structures, plan_for(structures, [isocentres]), *cbct, isocentres)
    assert bench.converts_with(replan)
