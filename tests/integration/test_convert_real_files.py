"""Files from real scanners. Skipped unless TEST_DATA is set."""

import numpy as np
import pytest
import SimpleITK as sitk

import scans
from sctnode.conversion import convert
from sctnode.dicom.completeness import completeness
from sctnode.dicom.exports import open_export
from sctnode.dicom.headers import Kind, has_cbct_model_name
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.errors import Refused


@pytest.mark.parametrize(("archive", "folder"), [("obi-catphan", "head"), ("truebeam-catphan", ".")])
def test_a_linacs_scan_is_read_as_itk_reads_it(archive, folder, unpacked):
    series = scans.open_series(unpacked(f"linac/{archive}") / folder)
    volume = read_cbct(series)
    ascending = sorted(series.slices, key=lambda instance: instance.header.planes[0].position_mm[2])
    image = sitk.ReadImage([str(instance.path) for instance in ascending], sitk.sitkFloat32)
    assert has_cbct_model_name(series.first)
    assert np.array_equal(volume.hu, sitk.GetArrayViewFromImage(image))
    for index in (0, 0, 0), (500, 400, 60):
        point = (volume.grid.index_to_patient @ [*index, 1])[:3]
        assert point == pytest.approx(image.TransformIndexToPhysicalPoint(index), abs=0.01)


def test_an_isocentre_structure_set_confirms_its_scan(unpacked):
    export = open_export(unpacked("linac/obi-catphan") / "head", unpacked("linac/obi-catphan") / "pelvis")
    assert completeness(export.cbct.headers, [companion.header for companion in export.companions]).confirmed


def test_single_objects_are_summarised(unpacked):
    headers = {path.stem: scans.read_header(path) for path in unpacked("linac/objects").glob("*.dcm")}
    assert headers["philips-slice-malformed-private-tag"].kind is Kind.CT
    assert has_cbct_model_name(headers["elekta-xvi-slice-uniformity"])
    assert len(headers["varian-truebeam-slice-with-plan-reference"].plan_uids) == 1
    assert [len(listing.instance_uids) for listing in headers["varian-online-match-reg"].listings] == [113, 175]
    assert [len(listing.instance_uids) for listing in headers["varian-obi-isocentre-rtstruct"].listings] == [64]


def test_a_plan_without_a_preamble_is_recognised(unpacked):
    assert scans.read_header(unpacked("rt/vmat-plans") / "monaco-vmat.dcm").kind is Kind.RTPLAN


def test_gantry_tilt_is_refused(unpacked):
    with pytest.raises(Refused, match="sheared"):
        read_planning_ct(scans.open_series(unpacked("linac/objects") / "gantry-tilt"))


def test_a_phantom_without_a_patient_id_is_refused(unpacked, starter_model, tmp_path):
    with pytest.raises(Refused, match="PatientID is empty"):
        convert(unpacked("linac/truebeam-catphan"), unpacked("linac/obi-catphan") / "head", tmp_path, starter_model)


def test_a_patients_pair_is_converted_and_held_for_its_short_planning_ct(unpacked, starter_model, tmp_path):
    root = unpacked("linac/pancreas")
    result = convert(root / "cbct", root / "planning", tmp_path, starter_model)
    assert (result.alignment, len(result.files)) == ("shared frame", 79)
    assert any("55 of the 134 slices" in reason for reason in result.hold_reasons)
    assert scans.dciodvfy_errors(result.files[40]) == []
