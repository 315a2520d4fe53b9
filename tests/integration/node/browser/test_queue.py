"""Finding things in the queue and the audit trail."""

import csv
import io
import re
import time
import unicodedata
from datetime import datetime

import pytest
from playwright.sync_api import expect

from clinic import scans
from clinic.visitors import log_in

NAMES = {"garcia": "García^Inés", "YILMAZ": "Y\u0131lmaz^Ayşe", "lodz": "Łódź^Jan", "Noël": "Noe\u0308l^Zoe\u0308"}


@pytest.fixture(scope="module")
def jobs(shared_bench):
    """By what finds them. Each ID holds every job's number, and only the first job is held."""
    first, numbers = len(shared_bench.jobs) + 1, {}
    for letter, (typed, name) in zip("abcd", NAMES.items(), strict=True):
        shared_bench.new_patient(PatientName=name, PatientID=f"Qx{letter}-{first}-{first + 1}")
        shared_bench.convert(hold_reasons=() if numbers else ("A long reason to look at it. " * 9,))
        numbers[typed] = shared_bench.job.id
    return numbers


def listed(page):
    return [int(text) for text in page.locator("#jobs td.lead").all_inner_texts()]


def test_names_are_found_without_their_accents_and_a_number_finds_its_job(bench, page, jobs):
    number = jobs["YILMAZ"]
    searches = jobs | {unicodedata.normalize("NFD", "García"): jobs["garcia"], number: number, f"job {number}": number}
    for typed, job_id in searches.items():
        page.goto(bench.url(f"?search={typed}"))
        assert listed(page) == [job_id], typed


def test_a_link_keeps_its_filters_through_a_login_and_the_counts_follow_them(bench, page, jobs):
    page.context.clear_cookies()
    page.goto(bench.url("?search=qx&state=sending"))
    log_in(page, "MARIA")
    expect(page.locator("#counts a")).to_have_text(["All 4", "Held 1", "Sending 3"])
    assert listed(page) == sorted(jobs.values(), reverse=True)[:3]


def test_the_audit_trails_filters_ignore_case(bench, page, jobs):
    patient_id = page.request.get(bench.url(f"api/jobs/{jobs['lodz']}")).json()["job"]["patient_id"]
    page.goto(bench.url(f"audit?actor=Maria&patient_id={patient_id.upper()}"))
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"maria.*Viewed the job.*{patient_id}", re.S)])


def test_an_export_has_the_pages_times_and_a_name_of_its_own(bench, page, jobs, request):
    request.addfinalizer(time.tzset)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        time.tzset()
        page.goto(bench.url("?search=lodz"))
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        (row,) = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
        assert row["created_at"].endswith("+05:30")
        expect(page.locator("#jobs")).to_contain_text(f"{datetime.fromisoformat(row['created_at']):%Y-%m-%d %H:%M}")
    assert re.fullmatch(r"jobs_\d{4}-\d\d-\d\d-\d{4}\.csv", download.value.suggested_filename)


def test_a_cbct_that_waits_for_its_planning_ct_is_counted_and_comes_first(bench, page):
    before = page.request.get(bench.url("api/status")).json()["need_a_person"]
    bench.push(*scans.elekta_cbct(PatientID="ZW-1"))
    bench.wait(60)
    waiting = bench.job
    bench.new_patient(PatientID="ZW-2")
    page.goto(bench.url("?search=zw-"))
    assert (waiting.state, listed(page)) == ("waiting", [waiting.id, waiting.id + 1])
    expect(page.locator("#verdict")).to_contain_text(re.compile(rf"{before + 1} jobs? needs? a person"))
    expect(page.get_by_role("link", name="Send the planning CT")).to_be_visible()


def test_a_phone_shows_each_jobs_state(bench, page, jobs):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(bench.url("?search=qx"))
    boxes = [badge.bounding_box() for badge in page.locator("#jobs .badge").all()]
    assert len(boxes) == 4 and max(box["x"] + box["width"] for box in boxes) <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360
