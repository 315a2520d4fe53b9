"""A physicist chooses the planning CT or the alignment, or ends a wait."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinic.course import ct, elekta, frame_of, match, plan_on, planned, uid_of, varian
from sctnode.dicom.shifts import Setup, Shifts
from sctnode.dicom.summarising import header_of
from sctnode.errors import NotAllowed
from sctnode.jobs import steering
from sctnode.web.views.job import detail_of


def detail(bench):
    with bench.database.reading() as session:
        return detail_of(session, bench.job.id, bench.config)


def test_a_delivered_job_is_given_another_planning_ct_in_the_pickers_words(bench):
    old, new = ct(0, SeriesNumber=7, SeriesDescription="Neck"), ct(21)
    bench.push(*old, *new, *planned(old, 1, RTPlanLabel="First"), *planned(new, 22), *elekta(28))
    bench.wait(3)
    bench.deliver()
    likely, other = detail(bench).planning_cts
    assert (likely.series_uid, other.title) == (uid_of(new), "Series 7, Neck, 2026-01-05 10:00")
    assert (other.plans, len(other.structure_sets)) == (("First, approved, 2026-01-06 12:00",), 1)
    with pytest.raises(NotAllowed, match="already converted"):
        bench.act(steering.choose_planning_ct, series_id=likely.id)
    bench.act(steering.choose_planning_ct, series_id=other.id)
    assert (bench.states, bench.converts_with(old)) == (["delivered", "queued"], True)
    assert "made on another planning CT" in bench.job.inputs.pairing.planning_ct.doubt
    assert [each.detail for each in detail(bench).timeline if each.what == "chose a planning CT"] == [other.title]


def test_each_reg_is_shown_as_shifts_and_can_be_chosen(bench):
    planning, cbct = ct(0), varian(14)
    regs = match(cbct, planning, 1.5), match(cbct, planning, -4, ContentLabel="ONLINEMATCH_2")
    bench.push(*planning, *cbct, *regs, match(varian(13), planning))
    assert not bench.job.inputs.pairing.reg.uid
    options = detail(bench).alignments.options
    assert [(each.key, each.shifts and each.shifts.left_mm) for each in options] == [
        (uid_of(regs[0]), 1.5),
        (uid_of(regs[1]), -4),
        ("bone", None),
    ]
    bench.convert(hold_reasons=bench.job.inputs.pairing.doubts)
    bench.act(steering.choose_alignment, alignment=uid_of(regs[1]))
    pairing = bench.job.inputs.pairing
    assert (bench.states, pairing.reg.uid, pairing.doubts) == (["cancelled", "queued"], uid_of(regs[1]), ())


def test_typed_shifts_end_the_wait_for_a_reg_and_lapse_with_their_planning_ct(bench):
    planning, other = ct(0), ct(1)
    bench.push(*planning, *other, *planned(planning, 2), *varian(14))
    bench.wait(3)
    bench.act(steering.choose_alignment, shifts=[1, -2, 3, 0, 0, 0])
    matrix = np.reshape(bench.job.inputs.pairing.chosen_alignment.cbct_to_planning, (4, 4))
    np.testing.assert_allclose(matrix[:3, 3], [1, -2, 3])
    bench.convert(hold_reasons=("Look at it.",), cbct_to_planning=tuple(matrix.flat), alignment="typed shifts")
    assert detail(bench).alignments.used == Shifts(1, -2, 3, 0, 0, 0)
    bench.act(steering.choose_planning_ct, series_id=2)
    bench.wait(600)
    assert bench.converts_with(other) and bench.job.inputs.pairing.chosen_alignment is None


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({}, "Give either"),
        ({"alignment": "bone", "shifts": [0] * 6}, "Give either"),
        ({"alignment": "1.2.3"}, "no rigid REG"),
        ({"shifts": [0] * 5}, "six shifts"),
        ({"shifts": [float("nan")] + [0] * 5}, "six shifts"),
        ({"shifts": [0] * 5 + [200]}, "six shifts"),
    ],
)
def test_a_bad_alignment_is_refused_and_changes_nothing(bench, choice, cause):
    bench.push_fraction()
    bench.deliver()
    with pytest.raises(NotAllowed, match=cause):
        bench.act(steering.choose_alignment, **choice)
    assert bench.states == ["delivered"]


def setup_for(cbct, planning, isocentre_mm):
    structures, _ = planned(planning, 1)
    plan = plan_on(structures, 1)
    plan.BeamSequence[0].ControlPointSequence[0].IsocenterPosition = isocentre_mm
    images = list(map(header_of, cbct))
    return Setup.of(images, images[0].extent_mm, header_of(planning[0]), header_of(plan))


def test_with_no_shifts_the_cbcts_centre_is_at_the_isocentre_unless_they_share_a_frame():
    planning, none = ct(0), Shifts(0, 0, 0, 0, 0, 0)
    own, shared = (setup_for(elekta(14, **frame), planning, [250, -30, 8]) for frame in ({}, frame_of(planning)))
    np.testing.assert_allclose(own.cbct_to_planning(none) @ [0, 0, 0, 1], [250, -30, 8, 1], atol=1e-9)
    np.testing.assert_allclose(shared.cbct_to_planning(none), np.eye(4), atol=1e-9)
    turned = shared.cbct_to_planning(Shifts(0, 0, 0, 0, 0, 90))
    np.testing.assert_allclose(turned @ [260, -30, 8, 1], [250, -20, 8, 1], atol=1e-9)


@given(st.tuples(*[st.floats(-50, 50)] * 3, st.floats(-10, 10), st.floats(-170, 170), st.floats(-10, 10)))
def test_typed_shifts_are_shown_as_they_were_typed(values):
    setup = Setup("", np.array([3.0, -4, 5]), np.array([250.0, -30, 8]))
    np.testing.assert_allclose(astuple(setup.shifts(setup.cbct_to_planning(Shifts(*values)))), values, atol=0.006)


def test_ending_the_wait_for_a_reg_converts_at_once_and_a_late_reg_still_makes_a_version(bench):
    planning, cbct = ct(0), varian(14)
    bench.push(*planning, *cbct)
    bench.wait(3)
    bench.act(steering.end_waits)
    bench.deliver()
    bench.push(match(cbct, planning))
    assert bench.states == ["delivered", "queued"]


def test_ending_the_wait_for_a_replans_ct_uses_the_only_one_with_a_doubt_until_the_right_one_comes(bench):
    old, new = ct(0), ct(21)
    bench.push(*old, *planned(new, 22), *elekta(28))
    bench.wait(3)
    bench.act(steering.end_waits)
    assert bench.converts_with(old) and bench.job.inputs.pairing.doubts
    bench.push(*new)
    assert bench.converts_with(new) and not bench.job.inputs.pairing.doubts


@pytest.mark.parametrize(("cts", "cause"), [(0, "has not come"), (2, "2 planning CTs")])
def test_ending_a_wait_guesses_no_planning_ct(bench, cts, cause):
    bench.push(*(image for day in range(cts) for image in ct(day)), *elekta(28))
    bench.wait(3)
    with pytest.raises(NotAllowed, match=cause):
        bench.act(steering.end_waits)
    assert not bench.job.waits_ended
