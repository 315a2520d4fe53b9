"""A real node, from the linac's push to the dose of the day."""

from pydicom import dcmread

from clinic.peers import wait_for
from rt import squares, write
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import structure_set
from sctnode.dicom.rois import Roi
from sctnode.dose.records import TODAYS_CONTOURS


def test_a_plan_that_comes_after_delivery_gets_its_dose_of_the_day(site, varian_example, tmp_path):
    planning = [dcmread(path) for path in varian_example.planning]
    structures = structure_set(planning, [Roi("PTV", "PTV", squares(15, range(-9, 10, 6)))])
    plan = rtplan([beam(gantry=90), beam(gantry=270)], planning[0], structures)

    def dose():
        return site.get("/api/jobs/1").json()["dose"] or {}

    site.start_tps()
    site.start("node", "serve")
    site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
    site.wait_until("delivered")
    site.push(write(structures, tmp_path / "structures.dcm"), write(plan, tmp_path / "plan.dcm"))
    wait_for(lambda: dose().get("state") in ("done", "failed"), "the dose of the day", 900)
    assert dose()["state"] == "done", dose()["reason"]
    assert 0 < abs(dose()["target"]["percent"]) < 10
    assert TODAYS_CONTOURS in site.run("jobs", "show", "1").stdout
    assert [job["state"] for job in site.jobs()] == ["delivered"]
