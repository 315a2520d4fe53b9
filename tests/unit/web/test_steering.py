"""Steering a job, flags and identity holds, on the pages and in the API."""

import re

from clinic.course import ct, elekta, match, planned, uid_of, varian
from sctnode.course.daily_doses import DoseResult, claim_dose, finish_dose, queue
from sctnode.dose.records import Agreement, DoseChange


def words(answer):
    return " ".join(re.sub(r"<[^>]+>", "", answer.text).split())


def test_only_a_physicist_chooses_a_planning_ct_and_its_texts_stay_text(bench, visit):
    wanted = ct(5, SeriesDescription="<u>Neck")
    bench.push(*ct(0), *wanted, *elekta(28))
    bench.wait(3)
    viewer, physicist = visit("viewer"), visit("physicist")
    assert "Use this planning CT" not in viewer.get("/jobs/1/inputs").text
    assert viewer.press("/jobs/1/choose", planning_ct=2).status_code == 403
    assert "Series 1, &lt;u&gt;Neck, 2026-01-10 10:00" in physicist.get("/jobs/1/inputs").text
    assert "<u>" not in physicist.press("/jobs/1/choose", planning_ct=2).text
    assert bench.converts_with(wanted)


def test_a_picture_is_served_only_of_the_patients_own_cts(bench, visit, client):
    bench.push(*ct(0, PatientID="OTHER"), *elekta(28))
    assert client.get("/api/jobs/1/planning-cts/1/picture").status_code == 401
    assert visit("viewer").get("/api/jobs/1/planning-cts/1/picture").status_code == 404


def test_the_api_ends_a_wait_and_takes_an_alignment(bench, visit):
    planning, cbct = ct(0), varian(14)
    bench.push(*planning, *cbct, offline := match(cbct, planning, 3, ContentLabel="OFFLINEREVIEW_1"))
    client = visit("physicist")

    def post(action, **decision):
        return client.post(
            f"/api/jobs/{bench.job.id}/{action}", json=decision, headers={"X-CSRF-Token": client.csrf_token}
        )

    option = client.get("/api/jobs/1").json()["alignments"]["options"][0]
    assert (option["key"], option["shifts"]["left_mm"]) == (uid_of(offline), 3)
    assert option["title"].startswith("Offline review")
    assert post("proceed").json()["state"] == "queued"
    bench.deliver()
    assert post("align", shifts=[1, 2]).status_code == 409
    assert post("align", shifts=[1, 2, 3, 0, 0, 0]).json()["version"] == 2


def test_a_flagged_job_needs_a_person_until_it_is_confirmed(bench, visit):
    bench.push(*ct(0), *elekta(28))
    bench.wait(3)
    bench.deliver()
    bench.push_fraction(PatientID="LATER")
    bench.push(*ct(5))
    bench.wait(3)
    client = visit("physicist")
    job = client.get("/api/jobs", params={"order": "urgent"}).json()[0]
    assert (job["id"], job["state"], job["flagged"], "[inputs-in-doubt]" in job["reason"]) == (
        1,
        "delivered",
        True,
        True,
    )
    assert "1 job needs a person" in words(client.get("/")) and "sctnode_flagged_jobs 1" in client.get("/metrics").text
    assert "Confirm it as it is" in words(client.get("/jobs/1"))
    assert "confirmed the planning CT" in words(client.press("/jobs/1/choose", planning_ct=1))
    assert "needs a person" not in words(client.get("/"))


def test_an_identity_hold_shows_both_spellings_and_the_objects_that_have_them(bench, visit):
    planning, cbct = ct(0), varian(14)
    structures, plan = planned(planning, 1)
    structures.PatientName = "Fantom^Head"
    bench.push(*planning, structures, plan, *cbct, match(cbct, planning))
    bench.convert(hold_reasons=("Confirm the patient.",))
    page = words(visit("viewer").get("/jobs/1"))
    assert "Name: Phantom^Head in the CBCT, planning CT, " in page
    assert "but Fantom^Head in the structure set." in page


def test_without_an_online_match_the_page_the_report_and_the_dose_say_so(bench, visit):
    planning = ct(0)
    bench.push(*planning, *planned(planning, 1), *elekta(28))
    bench.wait(3)
    (bench.config.data_dir / "review").mkdir()
    bench.convert(alignment="own registration", review="review")
    bench.send()
    with bench.database.writing() as session:
        queue(session, [1], bench.config, bench.now)
        change = DoseChange(Agreement((), 10, 1, 100, 0, 0), (), ())
        finish_dose(session, claim_dose(session, bench.config, bench.now), DoseResult(change), bench.config, bench.now)
    client, note = visit("viewer"), "The treated position is not known"
    assert (words(client.get("/jobs/1")).count(note), note in words(client.get("/jobs/1/report"))) == (2, True)
    assert note in client.get("/api/jobs/1").json()["dose"]["position_note"]
    assert "No online match gave its position." in words(client.get("/jobs/1/course"))
