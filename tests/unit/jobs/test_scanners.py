"""Telling a CBCT from a planning CT."""

import pytest

from clinic.scans import elekta_cbct, plan_for, planning_ct
from sctnode.dicom.examples import structure_set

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
    assert "cbct_models" in bench.job.reason


def test_such_a_series_is_never_the_planning_ct_of_a_later_cbct(bench):
    push(bench, *elekta_cbct(ManufacturerModelName="Imager 2"), *elekta_cbct())
    assert bench.states == ["waiting", "waiting"]
    assert "planning_ct_models" in bench.jobs[0].reason


def test_a_planning_ct_that_aria_exports_is_no_cbct(bench):
    planning = planning_ct(Manufacturer="Varian Medical Systems", ManufacturerModelName="ARIA RTM")
    push(bench, *planning, *elekta_cbct())
    assert len(bench.jobs) == 1
    assert bench.converts_with(planning)


def test_a_cbct_that_was_taken_for_a_planning_ct_is_put_right_by_naming_its_model_and_sending_it_again(bench):
    planning, cbct = planning_ct(), elekta_cbct(**UNHEARD_OF)
    push(bench, *cbct, *elekta_cbct())
    assert bench.converts_with(cbct)
    bench.configure(cbct_models=["Imager"])
    push(bench, *cbct)
    assert bench.states == ["waiting", "waiting"]
    push(bench, *planning)
    bench.convert()
    assert bench.states == ["queued", "sending"]


def test_a_planning_ct_that_was_taken_for_a_cbct_is_put_right_in_the_same_way(bench):
    planning = planning_ct(Manufacturer="Varian Medical Systems", ManufacturerModelName="Simulator")
    push(bench, *planning, *elekta_cbct())
    bench.configure(planning_ct_models=["Simulator"])
    push(bench, *planning)
    assert bench.states == ["cancelled", "queued"]
    assert bench.converts_with(planning)
