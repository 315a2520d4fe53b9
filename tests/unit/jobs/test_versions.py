"""One CBCT, one series: what happens when the inputs change after the work has begun."""

import pytest

from clinic.scans import SLICES, elekta_cbct, plan_for, planning_ct, reg, varian_cbct
from sctnode.demo.examples import structure_set
from sctnode.errors import NotAllowed
from sctnode.jobs import actions, steering


@pytest.fixture
def last_slice(bench):
    """Of a CBCT that has been queued without it."""
    cbct = elekta_cbct()
    bench.push(*planning_ct(), *cbct[:-1])
    bench.wait(3)
    return cbct[-1]


def test_a_slice_that_comes_during_the_conversion_voids_its_result(bench, last_slice):
    claim = bench.claim()
    bench.push(last_slice, schedule=False)
    assert not bench.finish(claim)
    bench.wait(3)
    assert (bench.states, bench.job.version, len(bench.job.inputs.cbct)) == (["queued"], 1, SLICES)


def test_a_slice_that_comes_before_the_send_replaces_the_version_without_a_hold(bench, last_slice):
    bench.convert()
    bench.push(last_slice, schedule=False)
    assert bench.send() is None
    bench.wait(3)
    bench.deliver()
    assert bench.states == ["cancelled", "delivered"]


def test_a_version_that_would_replace_a_delivered_series_is_held(bench, last_slice):
    bench.deliver()
    bench.push(last_slice)
    bench.wait(3)
    bench.convert()
    assert (bench.states, bench.job.version) == (["delivered", "held"], 2)
    assert "Version 1 was already sent" in bench.job.reason
    with pytest.raises(NotAllowed, match="replaced"):
        bench.act(actions.resend, 1)


def test_a_held_series_cannot_be_approved_once_its_inputs_have_changed(bench, last_slice):
    bench.convert(hold_reasons=("Look at it.",))
    bench.push(last_slice, schedule=False)
    with pytest.raises(NotAllowed, match="replaced"):
        bench.act(actions.approve, 1)


def test_a_late_reg_makes_a_new_version(bench):
    planning, cbct = planning_ct(), varian_cbct()
    bench.push(*planning, *cbct)
    bench.wait(600)
    bench.deliver()
    bench.push(reg(cbct, planning))
    assert bench.states == ["delivered", "queued"]


def test_a_late_planning_slice_makes_a_new_version(bench):
    planning = planning_ct()
    bench.push(*planning[1:], *elekta_cbct())
    bench.wait(3)
    bench.deliver()
    bench.push(planning[0])
    bench.wait(3)
    assert bench.states == ["delivered", "queued"]


def test_a_delivered_cbct_that_turns_out_to_be_short_is_shown_as_such(bench):
    cbct = elekta_cbct()
    bench.push(*planning_ct(), *cbct[:-1])
    bench.wait(3)
    bench.deliver()
    bench.push(structure_set(cbct))
    bench.wait(600)
    assert bench.states == ["delivered", "failed"]


def test_a_replanning_ct_and_a_structure_set_leave_delivered_fractions_alone(bench):
    planning = planning_ct()
    bench.push(*planning, *elekta_cbct())
    bench.wait(3)
    bench.deliver()
    bench.push(*planning_ct(), structure_set(planning))
    bench.wait(1000)
    assert bench.states == ["delivered"]


def test_a_structure_set_does_not_restart_a_conversion(bench):
    _, cbct = bench.push_fraction()
    claim = bench.claim()
    bench.push(structure_set(cbct))
    assert bench.finish(claim)


def test_choosing_another_planning_ct_for_a_converted_job_makes_a_new_version(bench):
    bench.push_fraction()
    bench.convert(hold_reasons=("Look at it.",))
    other = planning_ct()
    bench.push(*other)
    bench.wait(3)
    bench.act(steering.choose_planning_ct, series_id=3)
    assert bench.states == ["cancelled", "queued"]
    assert bench.converts_with(other)


def test_a_cancelled_job_stays_cancelled_until_a_person_retries_it(bench, last_slice):
    claim = bench.claim()
    bench.act(actions.cancel)
    assert not bench.finish(claim)
    bench.push(last_slice)
    bench.wait(1000)
    assert bench.states == ["cancelled"]
    bench.act(actions.retry)
    assert (bench.states, bench.job.version) == (["cancelled", "queued"], 2)


def test_a_late_plan_that_names_another_planning_ct_makes_a_new_version(bench):
    meant, cbct = planning_ct(), elekta_cbct()
    structures = structure_set(meant)
    plan = plan_for(structures, cbct)
    bench.push(*planning_ct(), *cbct)
    bench.wait(3)
    bench.deliver()
    bench.push(plan, structures)
    bench.wait(20)
    assert (bench.states, "that the plan names has not come" in bench.job.flag) == (["delivered"], True)
    bench.push(*meant)
    assert bench.converts_with(meant)


def test_a_late_structure_set_that_shows_the_planning_ct_to_be_short_reopens_the_job(bench):
    planning = planning_ct()
    bench.push(*planning[:-2], *elekta_cbct())
    bench.wait(3)
    bench.deliver()
    bench.push(structure_set(planning))
    bench.wait(600)
    bench.convert()
    assert bench.states == ["delivered", "held"]
    assert "planning CT is incomplete" in bench.job.reason


def test_the_planning_structure_set_that_comes_during_the_conversion_is_used(bench):
    planning, _ = bench.push_fraction()
    claim = bench.claim()
    bench.push(structures := structure_set(planning))
    assert not bench.finish(claim)
    assert bench.claim().inputs.plan == (structures.SOPInstanceUID,)
