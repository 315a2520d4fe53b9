"""The reports for the patient's chart, on paper."""

from dataclasses import replace

import pytest

from clinic.printing import firefox, picture_heights_mm, sheets_of
from clinic.reviews import box_structure, numbered_review
from clinic.weeks import Weeks
from sctnode.imaging.findings import Finding
from sctnode.jobs import actions

DRAWN = "[data-plane=sagittal][data-index]"


@pytest.fixture(scope="module")
def long_report(shared_bench):
    names = [f"A structure with a long name {n}x" for n in range(40)]
    review = replace(numbered_review(), structures=tuple(box_structure(name, (0, 0, 0), (9, 9, 9)) for name in names))
    reasons = tuple(f"{'A long reason. ' * 9}Its end {n}x" for n in range(40))
    checks = tuple(Finding(f"{'PTV ' * 12}label{n}x", reason, 1, 0, "mm") for n, reason in enumerate(reasons))
    path = shared_bench.held(review, checks=checks, hold_reasons=reasons)
    shared_bench.act(actions.approve, comment="A long comment. " * 120 + "Thatisall.")
    return shared_bench.url(f"{path}/report"), shared_bench.planning[0].PatientID


def assert_nothing_is_cut(pdf, patient_id):
    sheets = sheets_of(pdf)
    assert len(sheets) > 1 and all(patient_id in sheet for sheet in sheets)
    text = " ".join(sheets)
    assert all(f"label{n}x" in text and f"name {n}x" in text and f"end {n}x" in text for n in range(40))
    assert "Thatisall." in text and "Signature" in sheets[-1]
    heights_mm = picture_heights_mm(pdf)
    assert len(heights_mm) == 9 and min(heights_mm) > 33


def test_a_long_report_takes_more_sheets_and_a_short_one_does_not(bench, page, long_report):
    url, patient_id = long_report
    page.goto(url)
    page.wait_for_selector(DRAWN)
    page.wait_for_load_state("networkidle")
    assert_nothing_is_cut(page.pdf(format="Letter"), patient_id)
    page.goto(bench.url(f"{bench.held(numbered_review())}/report"))
    assert len(sheets_of(page.pdf(format="A4"))) == 1


def test_firefox_prints_the_same_and_the_weekly_review(shared_bench, long_report, tmp_path):
    url, patient_id = long_report
    with firefox(tmp_path / "profile") as browser:
        browser.log_in(shared_bench)
        assert_nothing_is_cut(browser.pdf(url, ready=".stage:not(:has(.plane:not([data-index])))"), patient_id)
        weeks = Weeks(shared_bench, "FIREFOX-1", structures=40)
        weeks.scan()
        weeks.sum(27)
        sheets = sheets_of(browser.pdf(f"{weeks.url}/report"))
        assert all("FIREFOX-1" in sheet for sheet in sheets) and "Signature" in sheets[-1]
        assert all(text in " ".join(sheets) for text in ("Missed by 1.00 Gy", "DVH", "Organ 39"))
