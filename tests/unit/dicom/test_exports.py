"""Choosing the two series in folders that hold more."""

import numpy as np
import pytest

import scans
from sctnode.demo.examples import Patient, cbct_slices, online_match, structure_set
from sctnode.dicom.exports import open_export
from sctnode.dicom.rois import Roi
from sctnode.errors import Refused


def cbct():
    return cbct_slices(scans.noise_volume((3, 4, 4)), Patient())


def ct():
    return scans.slices_of(scans.noise_volume((4, 4, 4)))


def chosen(export):
    return export.cbct.first.series_uid, export.planning.first.series_uid


def uids(*series):
    return tuple(slices[0].SeriesInstanceUID for slices in series)


def from_scanner(slices, manufacturer, model, day):
    for image in slices:
        image.Manufacturer, image.ManufacturerModelName = manufacturer, model
        image.AcquisitionDate = image.SeriesDate = image.ContentDate = f"2026010{day}"
    return slices


LINAC, NEW_LINAC, SCANNER, UNNAMED = ("ELEKTA", "Elekta XVI"), ("Varian", "New"), ("Philips", "Big Bore"), ("", "")


@pytest.mark.parametrize(
    ("given_as_cbct", "given_as_planning", "contoured", "swapped"),
    [
        ((*UNNAMED, 1), (*LINAC, 1), False, True),
        ((*SCANNER, 1), (*NEW_LINAC, 1), False, True),
        ((*UNNAMED, 1), (*UNNAMED, 2), True, True),
        ((*SCANNER, 2), (*SCANNER, 1), True, False),  # a CT on rails
        ((*UNNAMED, 2), (*NEW_LINAC, 1), False, False),  # a planning system has put its name on the CT
        ((*UNNAMED, 1), (*SCANNER, 2), False, False),  # the CT of a replan
        ((*LINAC, 1), (*LINAC, 2), True, False),
    ],
)
def test_swapped_scans_are_refused(tmp_path, given_as_cbct, given_as_planning, contoured, swapped):
    first, second = from_scanner(ct(), *given_as_cbct), from_scanner(ct(), *given_as_planning)
    drawn = [structure_set(first, [Roi("PTV", "PTV", [])])] * contoured
    folders = scans.store(first + drawn, tmp_path / "a"), scans.store(second, tmp_path / "b")
    if swapped:
        with pytest.raises(Refused, match="These look swapped"):
            open_export(*folders)
    else:
        assert chosen(open_export(*folders)) == uids(first, second)


def test_one_folder_with_everything_is_sorted_out_by_model_name_and_reg(tmp_path):
    today, planning, diagnostic = cbct(), ct(), ct()
    scans.store([*diagnostic, *today, *planning, online_match(today, planning, np.eye(4))], tmp_path)
    assert chosen(open_export(tmp_path, tmp_path)) == uids(today, planning)


def test_after_a_replan_the_cbcts_plan_names_the_planning_ct_and_its_structure_set(tmp_path):
    today, old, new = cbct(), ct(), ct()
    first, used, later = structure_set(old), structure_set(new), structure_set(new)
    later.StructureSetDate = "20991231"
    objects = [*old, *new, first, used, later, scans.plan_on(first), scans.plan_on(used, today), *today]
    export = open_export(scans.store(objects, tmp_path), tmp_path)
    assert chosen(export) == uids(today, new)
    assert export.structure_set.header.sop_instance_uid == used.SOPInstanceUID


def test_the_linacs_own_structure_set_is_not_the_planning_one(tmp_path):
    today, planning = cbct(), ct()
    scans.set_all(today, FrameOfReferenceUID=planning[0].FrameOfReferenceUID)
    scans.store([*today, *planning, structure_set(today)], tmp_path)
    assert open_export(tmp_path, tmp_path).structure_set is None


def test_a_shared_frame_names_the_planning_ct(tmp_path):
    today, planning = cbct(), ct()
    scans.set_all(today, FrameOfReferenceUID=planning[0].FrameOfReferenceUID)
    export = open_export(scans.store(today, tmp_path / "a"), scans.store(ct() + planning + ct(), tmp_path / "b"))
    assert chosen(export) == uids(today, planning)


def test_a_structure_set_with_the_cts_own_series_uid_is_no_slice(tmp_path):
    today = cbct()
    isocentres = structure_set(today)
    isocentres.SeriesInstanceUID = today[0].SeriesInstanceUID
    export = open_export(scans.store([*today, isocentres], tmp_path / "a"), scans.store(ct(), tmp_path / "b"))
    assert (len(export.cbct.slices), len(export.companions)) == (3, 1)


@pytest.mark.parametrize(("cbcts", "cts", "cause"), [(2, 1, "2 series .* CBCT"), (1, 3, "3 series .* planning CT")])
def test_nothing_is_guessed_among_equals(cbcts, cts, cause, tmp_path):
    for _ in range(cbcts):
        scans.store(cbct(), tmp_path / "a")
    for _ in range(cts):
        scans.store(ct(), tmp_path / "b")
    with pytest.raises(Refused, match=cause):
        open_export(tmp_path / "a", tmp_path / "b")


def test_two_matrices_under_one_uid_are_refused(tmp_path):
    today, planning = cbct(), ct()
    regs = [online_match(today, planning, np.eye(4) + mm * np.eye(4, k=3)) for mm in (0, 5)]
    regs[1].SOPInstanceUID, regs[1].SeriesInstanceUID = regs[0].SOPInstanceUID, regs[0].SeriesInstanceUID
    scans.store([*today, *planning, regs[0]], tmp_path / "a")
    scans.store(regs[1:], tmp_path / "b")
    with pytest.raises(Refused, match="same SOPInstanceUID"):
        open_export(tmp_path, tmp_path)


def test_one_series_cannot_be_both(tmp_path):
    with pytest.raises(Refused, match="same series"):
        open_export(scans.store(ct(), tmp_path), tmp_path)
