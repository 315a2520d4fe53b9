from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread, uid
from scipy.spatial.transform import Rotation

import scans
from sctnode.demo.examples import Patient, cbct_slices, online_match, structure_set
from sctnode.dicom.companions.structure_set import structure_set_on
from sctnode.dicom.exports import CtSeries, open_instances
from sctnode.dicom.profiles import Profile
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.rois import Roi
from sctnode.dicom.structures import read_structures
from sctnode.dicom.summarising import header_of
from sctnode.dicom.writing import Provenance, series_description, write_outputs, write_series
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid, Volume
from sctnode.method import METHOD_VERSION

MODEL_HASH = "0123456789abcdef" * 4


@pytest.fixture
def provenance():
    cbct = header_of(cbct_slices(scans.noise_volume((1, 4, 4)), Patient())[0])
    return Provenance(replace(cbct, acquired=datetime(2026, 2, 2, 10, 5)), "reg", 1, MODEL_HASH, commissioned=False)


@pytest.fixture
def rewrite(provenance, tmp_path):
    """Write a planning CT's own volume as if it were the synthetic CT."""

    def write(slices, change=lambda hu: None):
        planning = scans.open_series(scans.store(slices, tmp_path / "planning"))
        volume = read_planning_ct(planning)
        change(volume.hu)
        return volume, write_series(volume, planning, provenance, tmp_path / "out").files

    return write


def read_back(files):
    return read_planning_ct(CtSeries("output", tuple(open_instances(files, "output"))))


def tilted_volume():
    volume, pose = scans.noise_volume(spacing_mm=(1.98849013696227, 0.9080203577699, 1 / 3)), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", (0.1, 1e-5, 2), degrees=True).as_matrix()
    pose[:3, 3] = -1231.99920141021, 1e-7, 36.787067533802
    return Volume(volume.hu, volume.grid.moved(pose))


def test_the_series_joins_the_planning_cts_study_frame_and_equipment(rewrite):
    slices = scans.slices_of(scans.noise_volume())
    scans.set_all(slices, IssuerOfPatientID="NORTH", ConvolutionKernel=["B", "3"], ImageComments="not on the list")
    slices[0].add_new(0x00090010, "LO", "PRIVATE")
    outputs = [dcmread(path) for path in rewrite(slices)[1]]
    assert len({output.SOPInstanceUID for output in outputs + slices}) == 2 * len(slices)
    assert len({output.SeriesInstanceUID for output in outputs + slices}) == 2
    for output, original in zip(outputs, slices, strict=True):
        for keyword in (
            *("PatientID", "PatientName", "IssuerOfPatientID", "PatientPosition", "StudyInstanceUID"),
            *("FrameOfReferenceUID", "Manufacturer", "ManufacturerModelName", "StationName", "KVP"),
            *("ConvolutionKernel", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
        ):
            assert output.get(keyword) == original.get(keyword)
        assert "ImageComments" not in output
        assert not any(element.is_private for element in output.iterall())


def test_the_series_says_what_it_is(rewrite, provenance):
    path = rewrite(scans.slices_of(scans.noise_volume()))[1][0]
    output = dcmread(path)
    assert output.file_meta.TransferSyntaxUID == uid.ImplicitVRLittleEndian
    assert output.file_meta.MediaStorageSOPInstanceUID == output.SOPInstanceUID
    assert (output.ImageType[0], output.SyntheticData) == ("DERIVED", "YES")
    assert output.SeriesDescription == "NONCLINICAL sCT 2026-02-02 10:05 v1 treatment REG"
    assert output.ContributingEquipmentSequence[0].SoftwareVersions[1:] == [MODEL_HASH, f"method {METHOD_VERSION}"]
    assert f"method: {METHOD_VERSION};" in output.DerivationDescription
    assert provenance.cbct.series_uid in output.DerivationDescription
    assert scans.read_header(path).own_output
    with pytest.raises(Refused, match="itself a synthetic CT"):
        scans.open_series(path.parent)


def test_descriptions(provenance):
    later = replace(provenance, version=120, alignment="own registration")
    assert len(series_description(later, Profile())) <= 64
    assert (
        series_description(replace(later, commissioned=True), Profile()) == "sCT 2026-02-02 10:05 v120 own registration"
    )
    assert "undated" in series_description(replace(provenance, cbct=replace(provenance.cbct, acquired=None)), Profile())


@pytest.mark.parametrize("form", ["tilted", "sparse", "enhanced", "legacy converted"])
def test_the_series_is_valid_dicom_with_short_decimal_strings(form, rewrite):
    slices = scans.slices_of(tilted_volume())
    if form == "sparse":
        for dataset in slices:
            for keyword in ("StudyID", "StudyDate", "PatientBirthDate", "PatientSex", "Manufacturer", "KVP"):
                del dataset[keyword]
    multiframe = {"enhanced": scans.as_enhanced, "legacy converted": scans.as_legacy_converted}.get(form)
    _, files = rewrite([multiframe(slices)] if multiframe else slices)
    assert scans.dciodvfy_errors(files[0]) == scans.dciodvfy_errors(files[-1]) == []
    decimals = [element for element in dcmread(files[-1]) if element.VR == "DS" and element.VM]
    assert max(len(str(part)) for each in decimals for part in (each.value if each.VM > 1 else [each.value])) <= 16
    assert (None if form == "sparse" else 120) == dcmread(files[0]).KVP


def test_the_examples_are_valid_dicom(tmp_path):
    planning = scans.slices_of(tilted_volume())
    varian, elekta = (cbct_slices(tilted_volume(), Patient(), vendor) for vendor in ("varian", "elekta"))
    reg = online_match(varian, planning, np.eye(4))
    for path in scans.store([planning[0], varian[0], elekta[0], reg], tmp_path).iterdir():
        assert scans.dciodvfy_errors(path) == []


@pytest.mark.parametrize("position", ["HFS", "FFP", "HFDL"])
def test_plastimatch_reads_the_same_geometry_and_values(position, rewrite, tmp_path):
    original = scans.noise_volume()
    slices = scans.slices_of(original)
    scans.reposition(slices, position)
    folder, image_path = rewrite(slices)[1][0].parent, tmp_path / "read.mha"
    assert scans.run_tool("plastimatch", "convert", "--input", folder, "--output-img", image_path).returncode == 0
    image, matrix = sitk.ReadImage(image_path, sitk.sitkFloat32), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    hu = sitk.GetArrayFromImage(image)
    scans.assert_same_volume(Volume(hu, Grid(hu.shape, matrix)), original)


def test_contours_follow_an_uneven_planning_ct_onto_its_new_slices(provenance, tmp_path):
    heights = [-25, -20, -15, -10, -5, 0, 2, 4, 6, 8]
    slices = scans.slices_of(scans.noise_volume((10, 8, 8)))
    scans.set_heights(slices, heights)
    triangles = [np.array([[0.0, 0, z], [2, 0, z], [0, 2, z]]) for z in (-10, -5, 0, 2, 12)]  # the last has no slice
    (path,) = scans.store([structure_set(slices, [Roi("PTV", "PTV", triangles)])], tmp_path / "rs").iterdir()
    planning = scans.open_series(scans.store(slices, tmp_path / "planning"))
    profiles = {"tps": Profile(companions=frozenset({"rtstruct"}))}
    makers = {"rtstruct": partial(structure_set_on, read_structures(path), [])}
    output = write_outputs(read_planning_ct(planning), planning, provenance, tmp_path / "out", profiles, makers)["tps"]
    contours = dcmread(output.companions[0]).ROIContourSequence[0].ContourSequence
    assert [contour.ContourData[2] for contour in contours] == list(range(-12, 3, 2))
    assert all("ContourImageSequence" in contour for contour in contours)


def test_metal_and_the_bottom_of_the_scale_survive_exactly(rewrite):
    def add_extremes(hu):
        hu[0, 0, :4] = -1024, -1001, 30_000, 60_000

    volume, files = rewrite(scans.slices_of(tilted_volume()), add_extremes)
    scans.assert_same_volume(read_back(files), volume)


@pytest.mark.parametrize(("slope", "intercept"), [("0.25", "-1000"), ("1", "-1000.5"), ("10", "-1020"), ("1.5", "0")])
def test_planning_voxels_survive_exactly_under_any_rescale(slope, intercept, rewrite):
    slices = scans.slices_of(scans.noise_volume())
    scans.set_all(slices, RescaleSlope=slope, RescaleIntercept=intercept)
    volume, files = rewrite(slices)
    scans.assert_same_volume(read_back(files), volume)
    assert len({(output.RescaleSlope, output.RescaleIntercept) for output in map(dcmread, files)}) == 1


def test_metal_is_not_clipped_to_fit_a_fine_rescale(rewrite):
    slices = scans.slices_of(scans.noise_volume())
    scans.set_all(slices, RescaleSlope="0.25")
    volume, files = rewrite(slices, lambda hu: hu[0].fill(30_000))
    np.testing.assert_allclose(read_back(files).hu, volume.hu, atol=0.5)


@pytest.mark.filterwarnings("ignore:Failed to decode byte string")
@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 192", "Tëst^Łódź".encode()),
        ("ISO_IR 100", "Müller^Zoë^^^".encode("latin-1")),
        ("GB18030", "Wang^XiaoDong=王^小東=".encode("gb18030")),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎".encode("iso2022_jp")),
        ("ISO_IR 192", "Müller^Zoë".encode("latin-1")),  # declared wrongly
        (None, "Müller^Zoë".encode("latin-1")),  # not declared
    ],
)
def test_names_keep_their_bytes_and_their_character_set(character_set, name, provenance, tmp_path):
    slices, name = scans.slices_of(scans.noise_volume((3, 4, 4))), name.ljust(40)
    scans.set_all(slices, SpecificCharacterSet=character_set, PatientName="N" * 40, StudyDescription="N" * 40)
    for path in scans.store(slices, tmp_path / "planning").iterdir():
        path.write_bytes(path.read_bytes().replace(b"N" * 40, name))
    planning = scans.open_series(tmp_path / "planning")
    output = dcmread(write_series(read_planning_ct(planning), planning, provenance, tmp_path / "out").files[-1])
    assert output.get_item("PatientName").value == output.get_item("StudyDescription").value == name
    assert output.get("SpecificCharacterSet") == character_set


def test_values_that_are_not_numbers_are_never_written(rewrite, tmp_path):
    with pytest.raises(Refused, match="not numbers"):
        rewrite(scans.slices_of(scans.noise_volume()), lambda hu: hu[5, 5].fill(np.nan))
    assert not (tmp_path / "out").exists()
