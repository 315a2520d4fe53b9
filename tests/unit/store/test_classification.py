"""Telling a CBCT from a planning CT."""

import pytest

from clinic.scans import elekta_cbct, plan_for, planning_ct, reg, varian_cbct
from sctnode.db.queries import unrecognised_series
from sctnode.demo.examples import structure_set
from sctnode.dicom.scanners import ScanKind, scan_kind_of
from sctnode.dicom.summarising import header_of
from sctnode.store.classification import reclassify_unrecognised

UNHEARD_OF = {"Manufacturer": "Acme", "ManufacturerModelName": "Imager 2"}


def push(bench, *datasets):
    bench.push(*datasets)
    bench.wait(600)


def naming_a_plan(cbct):
    plan_for(structure_set(planning_ct()), cbct)
    return cbct


@pytest.mark.parametrize(
    "cbct",
    [
        elekta_cbct(ManufacturerModelName="Imager 2"),
        elekta_cbct(Manufacturer="Acme", ManufacturerModelName="Acme CBCT"),
        naming_a_plan(elekta_cbct(**UNHEARD_OF)),
    ],
)
def test_an_unknown_model_that_looks_like_a_linac_is_converted_and_held(bench, cbct):
    push(bench, *planning_ct(), *cbct)
    bench.convert()
    assert bench.states == ["held"]
    assert "[[scanners]]" in bench.job.reason


def test_such_a_series_is_never_the_planning_ct_of_a_later_cbct(bench):
    push(bench, *elekta_cbct(ManufacturerModelName="Imager 2"), *elekta_cbct())
    assert bench.states == ["waiting", "waiting"]
    assert "[[scanners]]" in bench.jobs[0].reason


def test_a_planning_ct_that_aria_exports_is_no_cbct(bench):
    planning = planning_ct(Manufacturer="Varian Medical Systems", ManufacturerModelName="ARIA RTM")
    push(bench, *planning, *elekta_cbct())
    assert len(bench.jobs) == 1
    assert bench.converts_with(planning)


def restart(bench, **keys):
    bench.configure(**keys)
    with bench.database.writing() as session:
        reclassify_unrecognised(session, bench.config, bench.now)
    bench.wait(0)


def unrecognised(bench):
    with bench.database.reading() as session:
        return [series.header.model_name for series in unrecognised_series(session, 10)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_series_of_no_known_scanner_that_follows_a_planning_ct_gets_a_job_and_is_held(bench, order):
    planning = planning_ct()
    for series in [planning, elekta_cbct(**UNHEARD_OF)][::order]:
        push(bench, *series)
    assert bench.converts_with(planning)
    bench.convert()
    assert (bench.states, unrecognised(bench)) == (["held"], ["Imager 2"])
    assert "'Acme'" in bench.job.reason


def test_a_planning_ct_that_may_be_a_cbct_holds_the_job_until_a_rule_says_what_it_is(bench):
    push(bench, *elekta_cbct(**UNHEARD_OF, StationName="BUNKER2"), *elekta_cbct())
    assert "may be a CBCT" in bench.job.inputs.doubts[0]
    restart(bench, scanners=[{"makes": "cbct", "manufacturer": "acme", "station": "BUNKER"}])
    assert (bench.states, unrecognised(bench)) == (["waiting", "waiting"], [])
    push(bench, *planning_ct())
    bench.convert()
    assert bench.states == ["queued", "sending"]


def test_a_planning_ct_of_no_known_scanner_is_trusted_where_the_reg_names_it(bench):
    planning, cbct = planning_ct(**UNHEARD_OF), varian_cbct()
    push(bench, *planning, *cbct, reg(cbct, planning))
    bench.convert()
    assert (bench.states, unrecognised(bench)) == (["sending"], ["Imager 2"])


def test_a_replanning_ct_of_no_known_scanner_is_not_passed_over_and_its_plan_shows_what_it_is(bench):
    replanning, cbct = elekta_cbct(**UNHEARD_OF), elekta_cbct()
    structures = structure_set(replanning)
    plan = plan_for(structures, cbct)
    push(bench, *planning_ct(), *replanning, *cbct)
    assert "later CT may be the planning CT" in bench.job.inputs.doubts[0]
    push(bench, structures, plan)
    assert bench.states == ["cancelled", "queued"]
    assert bench.converts_with(replanning)
    assert bench.job.inputs.doubts == ()


@pytest.mark.parametrize(
    "model",
    ["OBI Cone-beam CT", "Patient Verification", "Halcyon - PVACalibration", "RDS - PVA", "Acuity Cone-beam CT"],
)
def test_each_known_linac_needs_no_rule(model):
    assert scan_kind_of(header_of(varian_cbct(ManufacturerModelName=model)[0])) is ScanKind.CBCT


@pytest.mark.parametrize("maker", ["SIEMENS", "Philips", "GE MEDICAL SYSTEMS", "Canon Medical Systems", "TOSHIBA"])
def test_nor_does_a_maker_of_ct_scanners(maker):
    image = planning_ct(Manufacturer=maker, ManufacturerModelName="X", SeriesDescription="CBCT reference")[0]
    assert scan_kind_of(header_of(image)) is ScanKind.PLANNING_CT


def test_a_planning_ct_that_was_taken_for_a_cbct_is_put_right_by_a_rule_and_sending_it_again(bench):
    planning = planning_ct(Manufacturer="Varian Medical Systems", ManufacturerModelName="Simulator")
    push(bench, *planning, *elekta_cbct())
    bench.configure(scanners=[{"makes": "planning_ct", "model": "simul"}])
    push(bench, *planning)
    assert bench.states == ["cancelled", "queued"]
    assert bench.converts_with(planning)
