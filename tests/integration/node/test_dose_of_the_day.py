"""A real node, from the linac's push to the dose of the day."""

from pydicom import dcmread

from clinic.peers import wait_for
from rt import beam, rtplan, squares, write
from sctnode.config import load_config
from sctnode.dicom.examples import structure_set
from sctnode.dicom.rois import Drawn
from sctnode.dose.records import PLANNING_CONTOURS
from sctnode.jobs.daily_doses import doses_of
from sctnode.jobs.database import open_database


def test_a_plan_that_comes_after_delivery_gets_its_dose_of_the_day(site, varian_example, tmp_path):
    planning = [dcmread(path) for path in varian_example.planning]
    structures = structure_set(planning, [Drawn("PTV", "PTV", squares(15, range(-9, 10, 6)))])
    plan = rtplan([beam(gantry=90), beam(gantry=270)], planning[0], structures)

    def dose():
        with database.reading() as session:
            return doses_of(session, [1]).get(1)

    site.start_tps()
    site.start("node", "serve")
    site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
    site.wait_until("delivered")
    site.push(write(structures, tmp_path / "structures.dcm"), write(plan, tmp_path / "plan.dcm"))
    with open_database(load_config(site.config)) as database:
        wait_for(lambda: getattr(dose(), "state", "") in ("done", "failed"), "the dose of the day", 900)
        found = dose()
    assert found.state == "done", found.reason
    assert 0 < abs(found.figures.coverage_change) < 10 and PLANNING_CONTOURS in found.figures.notes
    assert [job["state"] for job in site.jobs()] == ["delivered"]
