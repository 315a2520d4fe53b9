"""A course with replans, as the node runs it: waits, holds, flags and versions."""

import pytest

from clinic.bench import TPS
from clinic.course import (
    by_frames_only,
    contoured,
    ct,
    deformable,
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
from sctnode.course.fractions import course_of
from sctnode.db.tables import Job
from sctnode.dicom.attributes import item
from sctnode.imaging.findings import BODY_VOLUME_CHANGE, Finding
from sctnode.jobs import actions, steering
from sctnode.operations.conditions import AlertKind, current_alerts
from sctnode.web.views.queue import list_jobs

ARCHIVE = {"name": "archive", "ae_title": "ARCHIVE", "host": "127.0.0.1", "port": 11114}


def push(bench, *datasets):
    bench.push(*datasets)
    bench.wait(30)


def alerts(bench):
    with bench.database.reading() as session:
        return {each.kind for each in current_alerts(session, bench.config, bench.now, bench.now) if each.job_id}


@pytest.fixture
def old(bench):
    """The planning CT of a fraction that has been delivered on day 28."""
    series = ct(0)
    push(bench, *series, *planned(series, 1), *elekta(28))
    bench.deliver()
    return series


def test_a_cbct_that_names_no_plan_waits_for_the_ct_of_a_replan(bench):
    old, new = ct(0), ct(21)
    push(bench, *old, *planned(old, 1), *planned(new, 22), *elekta(28))
    assert (bench.states, "current plan has not come" in bench.job.reason) == (["waiting"], True)
    push(bench, *new)
    assert bench.converts_with(new)


def test_a_contrast_ct_that_comes_first_is_not_taken(bench):
    planning = ct(0)
    push(bench, *ct(0, ContrastBolusAgent="Iohexol", **frame_of(planning)), *elekta(28))
    assert (bench.states, "contrast agent" in bench.job.reason) == (["held"], True)
    push(bench, *planning, *planned(planning, 1))
    assert bench.converts_with(planning)


def test_a_replan_that_was_made_before_a_delivered_cbct_flags_it_and_makes_a_version_that_is_held(bench, old):
    new = ct(21)
    push(bench, *planned(new, 22))
    assert (bench.states, alerts(bench)) == (["delivered"], {AlertKind.FLAGGED})
    push(bench, *new)
    assert bench.converts_with(new)
    bench.convert()
    assert (bench.states, "Its planning CT is another" in bench.jobs[0].flag) == (["delivered", "held"], True)
    bench.act(actions.approve)
    bench.send()
    assert ([job.flag for job in bench.jobs], alerts(bench)) == ([None, None], set())


def test_the_version_that_the_planning_system_holds_is_flagged_even_after_its_successor_was_rejected(bench, old):
    reject_a_recomputation(bench)
    new = ct(21)
    push(bench, *new, *planned(new, 22))
    assert (bench.states, alerts(bench)) == (["delivered", "cancelled"], {AlertKind.FLAGGED})
    bench.act(steering.choose_planning_ct, 1, series_id=bench.jobs[0].planning_id)
    assert (bench.states, alerts(bench)) == (["delivered", "cancelled"], set())


def test_what_was_made_after_a_delivered_cbct_or_has_no_plan_leaves_it_alone(bench, old):
    new = ct(28, **on(28, 90, "Acquisition"))
    push(bench, *new, *planned(new, 29), *ct(20))
    assert (bench.states, bench.job.flag, alerts(bench)) == (["delivered"], None, set())


def test_a_second_plan_flags_a_delivered_job_until_a_person_confirms_it(bench, old):
    push(bench, *planned(old, 10))
    assert "2 plans" in bench.job.flag
    bench.act(steering.choose_planning_ct, series_id=bench.job.planning_id)
    push(bench, contoured(old, 11))
    assert (bench.states, bench.job.flag, alerts(bench)) == (["delivered"], None, set())


def test_a_flag_is_lowered_by_the_plan_that_settles_it(bench):
    planning = ct(0)
    push(bench, *planning, *elekta(28))
    bench.deliver()
    push(bench, *ct(5))
    assert "2 planning CTs" in bench.job.flag
    push(bench, *planned(planning, 1))
    assert (bench.states, bench.job.flag) == (["delivered"], None)


def test_a_doubt_that_comes_before_the_send_stops_it(bench):
    push(bench, *ct(0), *elekta(28))
    bench.convert()
    bench.push(*planned(ct(21), 22), schedule=False)
    assert (bench.send(), bench.states) == (None, ["cancelled", "waiting"])


@pytest.mark.parametrize("others", [False, True])
def test_a_missing_plan_and_an_archive_that_never_answers_hold_the_job(bench, others):
    bench.configure(archives=[ARCHIVE], sources=[{"ae_title": "LINAC1"}, {"ae_title": "ARCHIVE"}])
    old, cbct = ct(0), elekta(28)
    planned(ct(21), 22, named_by=cbct)
    push(bench, *old, *planned(old, 1) * others, *cbct)
    assert bench.states == ["waiting"]
    bench.wait(300)
    assert (bench.states, "[archive-silent]" in bench.job.reason) == (["held"], True)


def test_the_second_cbct_in_a_frame_waits_for_its_own_reg_and_leaves_the_first_alone(bench):
    planning, first = ct(0), varian(14)
    second = varian(14, 6, **frame_of(first))
    push(bench, *planning, *first, match(first, planning, 5))
    bench.deliver()
    push(bench, *second)
    assert bench.states == ["delivered", "waiting"]
    push(bench, own := match(second, planning))
    assert (bench.states, bench.jobs[0].flag) == (["delivered", "queued"], None)
    assert bench.job.inputs.cbct[len(second) :] == (uid_of(own),)


def test_a_cbct_that_could_own_the_reg_of_a_delivered_one_reopens_that(bench):
    planning, second = ct(0), varian(14, 6)
    push(bench, *planning, *second, by_frames_only(match(second, planning)))
    bench.deliver()
    push(bench, *varian(14, **frame_of(second)))
    bench.wait(600)
    assert bench.states == ["delivered", "queued", "queued"]
    assert all("or of another" in job.inputs.pairing.reg.doubt for job in bench.jobs[1:])


def test_a_rigid_reg_revives_a_job_that_failed_on_one_that_is_not(bench):
    planning, cbct = ct(0), varian(14)
    push(bench, *planning, *cbct, deformable(match(cbct, planning)))
    bench.finish(bench.claim(), "The REG is deformable, not rigid.")
    push(bench, rigid := match(cbct, planning))
    assert (bench.states, bench.job.inputs.cbct[len(cbct) :]) == (["queued"], (uid_of(rigid),))


def test_an_offline_review_neither_ends_the_wait_for_the_online_match_nor_reopens_its_job(bench):
    planning, cbct = ct(0), varian(14)
    push(bench, *planning, *cbct, match(cbct, planning, 3, ContentLabel="OFFLINEREVIEW_1"))
    assert bench.states == ["waiting"]
    push(bench, online := match(cbct, planning))
    assert bench.job.inputs.pairing.reg.uid == uid_of(online)
    bench.deliver()
    push(bench, match(cbct, planning, 4, ContentLabel="FUSION"))
    assert (bench.states, bench.job.flag) == (["delivered"], None)


def test_our_series_under_new_uids_is_stored_as_ours_and_a_physicians_edit_of_our_structures_is_used(bench):
    real, fraction = ct(0), elekta(14)
    ours = synthetic(fraction, real)
    for image in ours:
        image.Manufacturer = "Varian Medical Systems"  # as a planning system may put in its own name
    assert all(bench.push(*real, *ours))
    push(bench, *elekta(15))
    assert (len(bench.jobs), bench.converts_with(real)) == (1, True)
    edited = contoured(ours, 16)
    edited.ContributingEquipmentSequence = [item(ManufacturerModelName="sctnode")]
    push(bench, edited, plan_on(edited, 16), *elekta(28))
    assert bench.converts_with(ours) and uid_of(edited) in bench.job.inputs.plan
    assert set(bench.job.inputs.grey_scale) == {image.SOPInstanceUID for image in real}


def reject_a_recomputation(bench):
    bench.act(actions.recompute)
    bench.convert()
    bench.act(actions.reject, comment="No better")


def cancel_a_failed_resend(bench):
    bench.act(actions.resend)
    bench.send("it refused", retry=False)
    bench.act(actions.cancel)


@pytest.mark.parametrize("mishap", [reject_a_recomputation, cancel_a_failed_resend])
def test_what_the_planning_system_holds_still_counts(bench, mishap):
    bench.push_fraction()
    bench.convert(checks=(Finding(BODY_VOLUME_CHANGE, None, -9, None, "%"),))
    bench.send()
    mishap(bench)
    with bench.database.reading() as session:
        (fraction,) = course_of(session, session.get_one(Job, bench.job.id), bench.config).fractions
        first = list_jobs(session, None, 10, thresholds=bench.config.replanning)[-1]
    assert (fraction.job_id, fraction.body_volume_change_percent) == (1, -9)
    assert fraction.replanning and first.replanning == fraction.replanning


def test_a_version_that_one_destination_has_stored_takes_the_place_of_the_last(bench):
    bench.configure(destinations=[TPS, TPS | {"name": "second"}])
    bench.push_fraction()
    bench.deliver()
    bench.send()
    bench.act(actions.recompute)
    bench.convert()
    bench.act(actions.approve)
    assert [job.in_planning_system for job in bench.jobs] == [True, False]
    bench.send()
    assert [job.in_planning_system for job in bench.jobs] == [False, True]
