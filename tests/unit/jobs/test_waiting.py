"""When a series counts as complete, how long the node waits, and what late data does."""

from datetime import timedelta

import pytest

from clinic.scans import SLICES, elekta_cbct, planning_ct, reg, varian_cbct
from sctnode.demo.examples import structure_set
from sctnode.errors import Refused
from sctnode.jobs.broker import Queue


def test_a_reg_that_lists_both_series_queues_the_job_at_once(bench):
    planning, cbct = planning_ct(), varian_cbct()
    match = reg(cbct, planning)
    bench.push(*planning, *cbct, match, release=False)
    assert [event.state for event in bench.history()] == ["receiving", "waiting", "queued"]
    assert set(bench.job.inputs.cbct) == {each.SOPInstanceUID for each in [*cbct, match]}
    assert bench.job.inputs.doubts == ()
    assert bench.messages == [(Queue.CONVERT, bench.job.id)]


def test_an_unlisted_series_waits_for_the_quiet_period_of_its_source(bench):
    bench.configure(sources=[{"ae_title": "LINAC1", "quiet_s": 8}])
    bench.push(*planning_ct(), *elekta_cbct())
    bench.wait(2)
    assert bench.states == ["receiving"]
    bench.wait(5)
    assert not bench.finish(bench.claim()), "it may be converted early, but not sent"
    bench.wait(1)
    bench.convert()
    assert bench.states == ["sending"]


def test_a_slice_in_the_quiet_period_drops_the_early_conversion_and_makes_no_second_version(bench):
    cbct = elekta_cbct()
    bench.push(*planning_ct(), *cbct[:-1])
    bench.wait(0.1)
    early = bench.claim()
    bench.wait(2)
    bench.push(cbct[-1], schedule=False)
    bench.now += timedelta(seconds=1)
    assert not bench.finish(early)
    bench.wait(1.9)
    assert bench.states == ["waiting"], "a sender that has paused once is given the time to do it again"
    bench.wait(0.1)
    bench.convert()
    assert (bench.states, len(bench.job.inputs.cbct)) == (["sending"], SLICES)


def test_a_series_that_is_held_for_a_broken_transfer_goes_on_once_it_is_sent_again_whole(bench):
    cbct = elekta_cbct()
    bench.push(*planning_ct())
    bench.push(*cbct, release=False)
    bench.wait(60)
    bench.convert()
    bench.wait(1)
    bench.push(*cbct)
    bench.convert()
    assert bench.states == ["cancelled", "sending"]


def test_a_transfer_that_broke_off_is_awaited_and_then_converted_but_held(bench):
    bench.push(*planning_ct())
    bench.push(*elekta_cbct()[:8], release=False)
    bench.wait(59)
    assert bench.states == ["receiving"]
    bench.wait(1)
    bench.convert()
    assert bench.states == ["held"]
    assert "transfer of the CBCT broke off" in bench.job.reason


def test_a_broken_transfer_that_is_repeated_in_good_order_leaves_no_doubt(bench):
    cbct = elekta_cbct()
    bench.push(*planning_ct())
    bench.push(*cbct[:8], release=False)
    bench.wait(20)
    bench.push(*cbct)
    bench.wait(40)
    bench.convert()
    assert bench.states == ["sending"]


@pytest.mark.parametrize(
    ("make_cbct", "source", "wait_s"),
    [(varian_cbct, {}, 600), (varian_cbct, {"reg_wait_s": 20}, 20), (elekta_cbct, {"reg_wait_s": 20}, 20)],
)
def test_the_wait_for_a_reg_ends_in_a_conversion_without_it(bench, make_cbct, source, wait_s):
    bench.configure(sources=[{"ae_title": "LINAC1", **source}])
    cbct = make_cbct()
    bench.push(*planning_ct(), *cbct, structure_set(cbct))
    bench.wait(wait_s - 1)
    assert bench.states == ["waiting"]
    assert "REG" in bench.job.reason
    bench.wait(1)
    assert bench.states == ["queued"]


def test_the_reg_may_come_first_and_the_planning_ct_last(bench):
    planning, cbct = planning_ct(), varian_cbct()
    bench.push(reg(cbct, planning))
    bench.push(*cbct)
    assert bench.states == ["waiting"]
    bench.push(*planning)
    assert bench.converts_with(planning)


def test_a_gap_fails_the_job_in_the_end_and_the_late_slice_revives_it(bench):
    cbct = elekta_cbct()
    bench.push(*planning_ct(), *cbct[:5], *cbct[6:])
    bench.wait(599)
    assert bench.states == ["receiving"]
    bench.wait(1)
    assert bench.states == ["failed"]
    assert f"{SLICES - 1} of {SLICES}" in bench.job.reason
    bench.push(cbct[5])
    bench.wait(3)
    assert bench.states == ["queued"]


def test_a_cbct_that_is_shorter_than_its_reg_lists_is_never_converted(bench):
    planning, cbct = planning_ct(), varian_cbct()
    bench.push(*planning, *cbct[:-1], reg(cbct, planning))
    bench.wait(600)
    assert bench.states == ["failed"]
    assert bench.messages == []


def test_a_missing_planning_ct_holds_the_job_in_the_end_and_revives_it_when_it_comes(bench):
    bench.push(*elekta_cbct())
    bench.wait(3599)
    assert bench.states == ["waiting"]
    bench.wait(1)
    assert bench.states == ["held"]
    planning = planning_ct()
    bench.push(*planning)
    bench.wait(3)
    assert bench.converts_with(planning)


def test_a_planning_ct_with_a_gap_holds_the_job_without_converting(bench):
    planning = planning_ct()
    bench.push(*planning[:5], *planning[6:], *elekta_cbct())
    bench.wait(600)
    assert (bench.states, bench.job.series_uid) == (["held"], None)
    assert "planning CT has a gap" in bench.job.reason


def test_a_planning_ct_that_stays_shorter_than_its_structure_set_is_converted_and_held(bench):
    planning = planning_ct()
    bench.push(*planning[:-2], structure_set(planning), *elekta_cbct())
    bench.wait(599)
    assert bench.states == ["waiting"]
    bench.wait(1)
    bench.convert()
    assert bench.states == ["held"]
    assert "planning CT is incomplete" in bench.job.reason


def test_a_structure_set_with_the_series_own_uid_is_not_taken_for_a_slice(bench):
    planning, cbct = planning_ct(), elekta_cbct()
    structures = structure_set(cbct)
    structures.SeriesInstanceUID = cbct[0].SeriesInstanceUID
    bench.push(structures, *planning, structure_set(planning), *cbct)
    assert bench.states == ["queued"]
    assert bench.job.inputs.cbct[SLICES:] == (structures.SOPInstanceUID,)


def test_what_is_sent_again_is_ignored(bench):
    planning, cbct = bench.push_fraction()
    bench.deliver()
    assert not any(bench.push(*planning, *cbct))
    bench.wait(1000)
    assert bench.states == ["delivered"]


def test_a_known_uid_under_another_patient_is_refused(bench):
    _, cbct = bench.push_fraction()
    cbct[0].PatientID = "SOMEONE-ELSE"
    with pytest.raises(Refused, match="another patient"):
        bench.push(cbct[0])


def test_our_own_series_is_ignored_even_without_our_marks(bench):
    bench.push_fraction()
    bench.deliver()
    assert not any(bench.push(*planning_ct(SeriesInstanceUID=bench.job.series_uid)))
