"""The dose of the day, on the pages and in the API."""

from clinic.scans import reg, varian_cbct
from sctnode.course.daily_doses import DoseResult, claim_dose, finish_dose, queue
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import structure_set
from sctnode.dose.records import NO_SUBSTITUTE, PLANNING_CONTOURS, Agreement, DoseChange, StructureChange
from sctnode.jobs import actions


def compute(bench, d95=None):
    with bench.database.writing() as session:
        queue(session, [bench.job.id], bench.config, bench.now)
        if claim := claim_dose(session, bench.config, bench.now):
            rows = (
                StructureChange("CTV", "target", 50, 0.5, 0, 0),
                StructureChange("<u>PTV", "target", 90, d95, -1, 0),
                StructureChange("Cord", "organ", 9, -9, 1, 2.5),
                StructureChange("Parotid", "organ", 20, 9, 1.5, 0),
            )
            change = DoseChange(Agreement((), 10, 1, 100, 0, 0), rows, (NO_SUBSTITUTE, PLANNING_CONTOURS))
            finish_dose(session, claim, DoseResult(change), bench.config, bench.now)


def test_the_job_the_course_and_the_queue_show_the_change_and_its_alert(bench, visit):
    planning, _ = bench.push_fraction()
    structures, cbct = structure_set(planning), varian_cbct()
    bench.push(structures, rtplan([beam()], planning[0], structures))
    bench.deliver()
    compute(bench, d95=-1.2)
    bench.push(*cbct, reg(cbct, planning))
    bench.deliver()
    compute(bench, d95=-4.2)
    client = visit("physicist")

    dose = client.get("/api/jobs/2").json()["dose"]
    assert (dose["target"], dose["organ"]) == (
        {"structure": "<u>PTV", "percent": -4.2},
        {"structure": "Cord", "percent": 2.5},
    )
    fractions = client.get("/api/jobs/1/course").json()["fractions"]
    assert [each["dose"]["target"]["percent"] for each in fractions] == [-1.2, -4.2]
    assert [len(job["dose_alerts"]) for job in client.get("/api/jobs").json()] == [1, 0]
    assert client.get("/api/jobs.csv").text.count("D95 is down by 4.2%") == 1
    assert client.get("/").text.count("Check the dose") == 1
    for path, figure, warns in (("1", "-1.2 %", False), ("2", "-4.2 %", True), ("1/course", "-4.2 %", True)):
        page = client.get(f"/jobs/{path}").text
        assert all(words in page for words in (figure, "&lt;u&gt;PTV", "no substitute")), path
        assert ("past a threshold" in page, "<u>" in page) == (warns, False), path

    client.press("/jobs/2/recompute")
    assert "down by 4.2%" in client.get("/jobs/1/course").text, "the planning system still holds that version"
    bench.convert()
    bench.act(actions.approve)
    bench.send()
    assert "down by 4.2%" not in client.get("/").text + client.get("/jobs/1/course").text


def test_a_job_without_a_plan_says_what_to_send(bench, visit):
    bench.push_fraction()
    bench.deliver()
    compute(bench)
    assert "Send the RTPLAN and its RTSTRUCT" in visit("viewer").get("/jobs/1").text
