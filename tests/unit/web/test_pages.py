"""The queue, a job, the course and the audit trail, on the page and in the API."""

import csv
import io
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from clinic.scans import elekta_cbct, planning_ct, reg, varian_cbct
from sctnode.accounts import audit
from sctnode.clock import utc_now
from sctnode.db.node_tables import Process
from sctnode.db.tables import Worker
from sctnode.imaging.findings import BODY_VOLUME, BODY_VOLUME_CHANGE, LARGEST_PATH_CHANGE, Finding
from sctnode.jobs.contacts import DESTINATION, record_contact
from sctnode.registry.models import register
from sctnode.web.api import queries


def ids(client, query=""):
    return [job["id"] for job in client.get(f"/api/jobs?{query}").json()]


def held(bench, **attributes):
    bench.push_fraction(**attributes)
    bench.convert(
        hold_reasons=("Too little overlap.",), checks=(Finding("overlap", "Too little overlap.", 40, 25, "%"),)
    )


def deeds(admin, query=""):
    trail = admin.get(f"/api/audit?{query}").json()[::-1]
    return [(each["actor"], each["action"], each["detail"]) for each in trail]


def test_the_api_and_the_database_call_a_check_by_its_name(bench, visit):
    held(bench)
    check = {"name": "overlap", "problem": "Too little overlap.", "value": 40, "limit": 25, "unit": "%"}
    assert visit("viewer").get("/api/jobs/1").json()["checks"] == [{**check, "at_least": False}]
    with bench.database.reading() as session:
        assert '"name":"overlap"' in session.scalar(text("SELECT result FROM jobs"))


def test_jobs_come_newest_first_in_pages(bench, visit):
    bench.push_fraction()
    bench.deliver()
    bench.push(*elekta_cbct(), *elekta_cbct())
    client = visit("viewer")
    assert (ids(client), ids(client, "limit=1&offset=1"), ids(client, "state=delivered")) == ([3, 2, 1], [2], [1])
    delivered = client.get("/api/jobs").json()[-1]
    assert (delivered["state"], delivered["reason"], delivered["conversion_s"]) == ("delivered", "", 1.5)


def test_the_page_puts_held_and_failed_jobs_first_and_pages_through_all(bench, visit, monkeypatch):
    held(bench, PatientID="HELD")
    bench.push(*elekta_cbct(PatientID="OLDER"))
    bench.push_fraction(PatientID="FAILED")
    bench.finish(bench.claim(), "It broke.")
    bench.push(*elekta_cbct(PatientID="NEWER"))
    client = visit("viewer")
    for size in (1, 3):
        pages = [ids(client, f"order=urgent&limit={size}&offset={start}") for start in range(0, 6, size)]
        assert [job for page in pages for job in page] == [3, 1, 4, 2]
    monkeypatch.setattr(queries, "PAGE_SIZE", 2)
    first, second = client.get("/?source=LINAC1").text, client.get("/?page=2").text
    assert first.index("FAILED") < first.index("HELD") < first.index("Too little overlap.") < first.index("/1/review")
    assert ("2 jobs need a person" in first, "/?source=LINAC1&amp;page=2" in first) == (True, True)
    assert ("OLDER" in first, "OLDER" in second, "Next" in second) == (False, True, False)


def test_jobs_are_found_by_name_id_number_linac_and_day(bench, visit):
    bench.push(*elekta_cbct(PatientName="Müller^Ann", PatientID="A-70"))
    bench.now += timedelta(days=2)
    bench.push(*elekta_cbct(PatientName="Smith^Ann", PatientID="B_80"))
    client, day = visit("viewer"), f"{bench.now.astimezone():%Y-%m-%d}"
    expected = {
        "search=MÜLLER, ann": [1],
        "search=ann": [2, 1],
        "search=a-7": [1],
        "search=2": [2],
        "search=_": [2],
        "search=%25": [],
        "source=LINAC2": [],
        f"since={day}&until={day}": [2],
        "search=&source=&since=&until=&state=": [2, 1],
    }
    assert {query: ids(client, query) for query in expected} == expected


def test_bad_addresses_get_a_message(visit):
    client = visit("admin")
    for path in (
        "/?page=0",
        "/?since=9999-12-31",
        "/?search=%00",
        "/jobs/99999999999",
        "/audit?job=x",
        "/api/jobs?limit=0",
    ):
        assert client.get(path).status_code == 422, path
    assert "There is no job 7." in client.get("/jobs/7").text


def test_the_verdict_names_what_is_wrong_with_the_node(bench, visit, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=10**12, free=10**11))
    client, now = visit("viewer"), utc_now()
    assert "No worker is running to convert or send" in client.get("/").text
    with bench.database.writing() as session:
        later = now + timedelta(hours=1)
        session.add(
            Worker(name="a@h", queue="convert", device="cuda (X)", model_name="m1", started_at=now, seen_at=later)
        )
        session.add(Worker(name="b@h", queue="send", started_at=now, seen_at=later))
    assert "No listener is running" in client.get("/").text
    with bench.database.writing() as session:
        session.add(Process(key="c", host="h", roles="listener scheduler dose", routing="", seen_at=later))
    page = client.get("/").text
    assert all(text in page for text in ("All is well", "Convert on cuda (X)", "Model m1", "No CBCT has come yet"))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=10**12, free=10**9))
    with bench.database.writing() as session:
        record_contact(session, DESTINATION, "tps", "no answer", now)
    page = client.get("/").text
    assert "All is well" not in page and "tps cannot be reached: no answer." in page and "nearly full" in page


def test_turnaround_is_to_the_first_delivery(bench, visit):
    bench.push_fraction()
    bench.wait(7)
    bench.deliver()
    client = visit("physicist")
    client.press("/jobs/1/resend")
    bench.wait(3600)
    assert bench.send() == "tps"
    assert client.get("/api/status").json()["turnaround"]["seconds"] == [7]


def test_the_page_shows_what_was_taken_for_a_planning_ct_even_without_a_job(bench, visit):
    bench.push(*elekta_cbct(Manufacturer="Acme", ManufacturerModelName="Imager 2"))
    assert bench.jobs == []
    assert "Imager 2" in visit("viewer").get("/").text


def test_markup_stays_text_on_every_page(bench, visit):
    held(bench, PatientName="<u>Bold^Ann", PatientID="<u>7", SeriesDescription="<u>")
    client = visit("admin")
    client.press("/jobs/1/reject", comment="<u>no")
    for path in ("/?search=<u>", "/jobs/1", "/jobs/1/review", "/jobs/1/report", "/jobs/1/course", "/audit"):
        page = client.get(path).text
        assert ("&lt;u&gt;" in page, "<u>" in page) == (True, False), path


def test_formulas_stay_text_in_the_csv(bench, visit):
    names = {"=1+1": "'=1+1", "@A1": "'@A1", "-2": "'-2", 'a;"+1': "a;'\"+1", "Müller-Lee^Ann": "Müller-Lee^Ann"}
    for name in names:
        bench.push(*elekta_cbct(PatientName=name, PatientID="=2"))
    client = visit("admin")
    client.get("/jobs/1")
    jobs, trail = (
        list(csv.DictReader(io.StringIO(client.get(path).content.decode("utf-8-sig"))))
        for path in ("/api/jobs.csv", "/api/audit.csv?job=1")
    )
    assert [job["patient_name"] for job in jobs[::-1]] == list(names.values())
    assert [entry["patient_id"] for entry in trail] == ["'=2"]


def test_each_action_is_audited_and_a_refused_one_is_not(bench, visit):
    held(bench)
    with bench.database.writing() as session:
        register(session, "other", "1" * 64, utc_now(), "setup")
    maria, admin = visit("physicist", "maria"), visit("admin")
    assert "Too little overlap." in maria.get("/jobs/1").text
    assert maria.press("/jobs/1/resend").status_code == 409
    assert "Fine by eye" in maria.press("/jobs/1/approve", comment="Fine by eye").text
    assert maria.press("/jobs/1/approve").status_code == 409
    bench.now = utc_now()
    bench.send()
    maria.press("/jobs/1/resend")
    maria.press("/jobs/1/cancel")
    assert maria.press("/jobs/1/recompute", model="other").url.path == "/jobs/2"
    assert (bench.states, bench.job.chosen_model_id) == (["cancelled", "queued"], 1)
    assert deeds(admin, "job=1") == [
        ("maria", "viewed the job", ""),
        ("maria", "approved", "Fine by eye"),
        ("maria", "sent again", ""),
        ("maria", "cancelled", ""),
        ("maria", "recomputed", "other (111111111111)"),
    ]


def test_a_rejection_needs_a_comment_which_stays_out_of_the_log(bench, visit, caplog):
    held(bench)
    client = visit("physicist", "maria")
    assert client.press("/jobs/1/reject", comment=" ").status_code == 409
    with caplog.at_level("INFO", "sctnode"):
        page = client.press("/jobs/1/reject", comment="Ann moved").text
    assert (bench.job.state, bench.job.reason, "Ann moved" in page) == ("cancelled", "Rejected by maria.", True)
    assert ("Rejected by maria." in caplog.text, "Ann" in caplog.text) == (True, False)


def test_a_planning_ct_under_another_name_shows_that_name_to_whoever_must_confirm_it(bench, visit):
    planning, cbct = planning_ct(PatientName="Other^Person"), varian_cbct()
    bench.push(*planning, *cbct, reg(cbct, planning))
    bench.convert(hold_reasons=("Confirm the patient.",))
    bench.push_fraction(PatientID="ALIKE")
    client = visit("viewer")
    assert client.get("/api/jobs/1").json()["planning_ct"]["conflicts"] == ["name"]
    assert ("Other, Person" in client.get("/jobs/1").text, "Differs" in client.get("/jobs/2").text) == (True, False)


def test_a_view_counts_again_after_a_while_and_an_erased_patient_leaves_no_name(bench):
    bench.push_fraction()
    for minutes in (0, 1, 20):
        audit.record_view(bench.database, "maria", "the job", bench.now + timedelta(minutes=minutes), 1)
    with bench.database.writing() as session:
        assert len(audit.read_trail(session, audit.AuditFilter(patient_id="PHANTOM-001"), 9)) == 2
        audit.forget_patient(session, "PHANTOM-001")
        trail = audit.read_trail(session, audit.AuditFilter(job_id=1), 9)
    assert [each.patient_id for each in trail] == ["", ""]


@pytest.mark.parametrize(("threshold_mm", "marked"), [(5, [3, 4]), (8, [3])])
def test_the_course_marks_the_fractions_beyond_the_sites_thresholds(bench, visit, threshold_mm, marked):
    bench.configure(replanning={"path_length_mm": threshold_mm})
    planning = planning_ct()
    bench.push(*planning, *elekta_cbct(PatientID="ANOTHER"))
    for day, volume, path, doubt in [(4, -4, -7, ()), (1, -1, 2, ()), (2, -9, 20, ("Look.",)), (3, -6, 3, ())]:
        cbct = varian_cbct(**dict.fromkeys(("AcquisitionDate", "SeriesDate", "ContentDate"), f"2026010{day}"))
        bench.push(*cbct, reg(cbct, planning))
        figures = {BODY_VOLUME: 2000, BODY_VOLUME_CHANGE: volume}
        figures |= {f"CTV: {LARGEST_PATH_CHANGE}": 1, f"PTV: {LARGEST_PATH_CHANGE}": path}
        checks = tuple(Finding(name, None, value, None, "") for name, value in figures.items())
        bench.convert(checks=checks, hold_reasons=doubt)
    client = visit("viewer")
    fractions = client.get("/api/jobs/2/course").json()["fractions"]
    assert [each["path_change_mm"] for each in fractions] == [2, 20, 3, -7]
    assert [each["number"] for each in fractions if each["replanning"]] == marked
    assert client.get("/").text.count("Consider replanning") == len(marked)
    assert ("Consider replanning" in client.get("/jobs/2/course").text) == (4 in marked)


def test_the_api_describes_itself(visit):
    paths = visit("viewer").get("/api/openapi.json").json()["paths"]
    assert {"/api/jobs", "/api/status", "/api/jobs/{job_id}/{action}", "/api/uploads", "/api/audit"} <= set(paths)
