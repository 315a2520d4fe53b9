"""Days are counted from Monday, 2 March 2026."""

from datetime import date, datetime, timedelta

from sctnode.course.schedule import Cbct, schedule_of
from sctnode.db.dose_tables import Correction
from sctnode.demo.example_plans import beam, rtplan, treatment_record
from sctnode.dicom.summarising import header_of

PLAN, REPLAN = rtplan([beam()]), rtplan([beam()])
MONDAY = datetime(2026, 3, 2)


def at(day, hour=9):
    return MONDAY + timedelta(days=day, hours=hour)


def cbct(job, day, hour=9, plan=PLAN, has_dose=True):
    return Cbct(job, at(day, hour), plan.SOPInstanceUID if plan else "", has_dose)


def record(day, number, hour=10, plan=PLAN, **beam_keys):
    return header_of(treatment_record(plan, at(day, hour), number, **beam_keys))


def summary(cbcts, records=(), **correction):
    schedule = schedule_of(cbcts, records, Correction(**correction))
    days = [((each.at - MONDAY).days, each.job_id, each.scanned) for each in schedule.fractions]
    return days, " ".join(schedule.assumptions)


def test_each_day_with_a_cbct_is_one_fraction_and_one_without_a_dose_takes_the_nearest_earlier():
    cbcts = [cbct(1, 0, has_dose=False, plan=None), cbct(3, 1, 10), cbct(2, 1), cbct(4, 2, has_dose=False), cbct(5, 3)]
    days, said = summary(cbcts)
    assert days == [(0, None, False), (1, 3, True), (2, 3, False), (3, 5, True)]
    assert "each day with a CBCT counts as one" in said and "several CBCTs of fraction 2" in said


def test_a_replans_fraction_never_takes_the_dose_of_the_plan_before():
    assert summary([cbct(1, 0), cbct(2, 1, plan=REPLAN, has_dose=False)])[0] == [(0, 1, True), (1, None, False)]


def test_records_count_fractions_and_not_beams_copies_or_images():
    records = [record(0, 1), record(0, 1), record(0, 1, beam=2), record(1, 2), record(2, 3, kind="SETUP")]
    records += [record(3, 3, delivered_mu=0), record(4, 3), record(4, 4, hour=16)]
    cbcts = [cbct(1, 0), cbct(2, 0, 11), cbct(3, 2), cbct(4, 4), cbct(5, 4, 15), cbct(6, 7)]
    days, said = summary(cbcts, records)
    assert days == [(0, 1, True), (1, 2, False), (4, 4, True), (4, 5, True), (7, 6, True)]
    assert "none of fraction 5" in said and "No fraction is counted for the CBCT of 2026-03-04" in said


def test_the_records_numbers_show_the_fractions_whose_records_did_not_come():
    days, said = summary([cbct(1, 1), cbct(2, 4)], [record(2, 3), record(8, 6)])
    assert days == [(0, None, False), (1, 1, True), (2, 1, False), (4, 2, True), (7, 2, False), (8, 2, False)]
    assert "none of fractions 1 to 2, 4 to 5" in said


def test_a_replan_that_goes_on_counting_does_not_double_the_fractions_before():
    records = [record(0, 1), record(1, 2), record(2, 3, plan=REPLAN)]
    assert len(summary([cbct(1, 0)], records)[0]) == 3


def test_an_interrupted_fraction_counts_by_its_monitor_units_until_it_is_continued():
    broken = [record(0, 1), record(0, 1, beam=2, delivered_mu=50)]
    rest = record(1, 1, beam=2, delivered_mu=50, specified_mu=50, kind="CONTINUATION")
    for records, share in ((broken, 0.75), ([*broken, rest], 1)):
        assert [each.share for each in schedule_of([cbct(1, 0)], records, Correction()).fractions] == [share]


def test_a_beam_that_was_not_given_lowers_the_share_and_one_without_a_record_is_named():
    records = [record(0, 1), record(0, 1, beam=2, delivered_mu=0), record(1, 2)]
    schedule = schedule_of([cbct(1, 0)], records, Correction())
    assert [each.share for each in schedule.fractions] == [0.5, 1]
    assert "A beam has no record in fraction 2, and is taken to have been given." in schedule.assumptions


def test_records_with_one_number_or_none_count_each_time_that_a_whole_beam_is_given():
    twice_a_day = [record(0, None, hour, beam=number) for hour in (9, 15) for number in (1, 2)]
    assert len(summary([cbct(1, 0)], twice_a_day)[0]) == 2
    assert [day for day, *_ in summary([cbct(1, 0)], [record(day, 1) for day in range(3)])[0]] == [0, 1, 2]


def test_a_cbct_of_an_unknown_plan_does_not_join_two_courses():
    days, said = summary([cbct(1, 0), cbct(2, 300, plan=None, has_dose=False), cbct(3, 301, plan=REPLAN)])
    assert days == [(300, None, False), (301, 3, True)] and "which plan was given in fraction 1," in said
    assert summary([cbct(1, 0, plan=None, has_dose=False), cbct(2, 300)])[0] == [(300, 2, True)]


def test_a_corrected_count_fills_working_days_and_later_cbcts_add_to_it():
    weekly, as_of = [cbct(1, 0), cbct(2, 7), cbct(3, 14)], at(8).date()
    days, said = summary(weekly, given=7, as_of=as_of)
    assert [day[:2] for day in days] == [(0, 1), (1, 1), (2, 1), (3, 1), (4, 1), (7, 2), (8, 2), (14, 3)]
    assert "adds 5" in said and "without a CBCT, 8 so far, are not counted" in summary(weekly)[1]
    assert summary(weekly, given=8, as_of=as_of)[0][0] == (-3, None, False)
    assert summary(weekly, given=1, as_of=as_of)[0] == [(7, 2, True), (14, 3, True)]


def test_another_plan_after_a_long_break_is_another_course_unless_a_physicist_says_otherwise():
    cbcts = [cbct(1, 0), cbct(2, 30), cbct(3, 90, plan=REPLAN)]
    days, said = summary(cbcts, given=20, total=20, as_of=at(31).date())
    assert days == [(90, 3, True)] and "left out, as another course" in said and "physicist" not in said
    assert len(summary(cbcts, first_day=date(2026, 3, 3), as_of=at(90).date())[0]) == 2
