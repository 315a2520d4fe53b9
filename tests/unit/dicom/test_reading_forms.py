"""However a scan is stored, it is read as the same volume."""

import random
import shutil
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import DataElement, Dataset, dcmwrite, uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

import scans
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.imaging.volume import Grid, Volume


@pytest.fixture
def volume():
    return scans.noise_volume()


@pytest.fixture
def slices(volume):
    return scans.slices_of(volume)


def read(folder):
    return read_cbct(scans.open_series(folder))


@pytest.mark.parametrize("position", scans.ORIENTATIONS)
def test_every_patient_position(position, volume, slices, tmp_path):
    scans.reposition(slices, position)
    scans.assert_same_volume(read(scans.store(slices, tmp_path)), volume)


@given(
    tilt_degrees=st.tuples(st.floats(-15, 15), st.floats(-15, 15), st.floats(-180, 180)),
    origin_mm=st.tuples(*[st.floats(-1500, 1500)] * 3),
    spacing_mm=st.tuples(*[st.floats(0.5, 6)] * 3),
    mirrored=st.booleans(),
    order=st.permutations(range(6)),
)
def test_any_tilt_offset_spacing_and_order(tmp_path_factory, tilt_degrees, origin_mm, spacing_mm, mirrored, order):
    upright = scans.noise_volume((6, 5, 7), spacing_mm)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", tilt_degrees, degrees=True).as_matrix() * [1, 1, -1 if mirrored else 1]
    pose[:3, 3] = origin_mm
    volume = Volume(upright.hu, upright.grid.moved(pose))
    slices = scans.slices_of(volume)
    folder = scans.store([slices[index] for index in order], tmp_path_factory.mktemp("scan"))
    scans.assert_same_volume(read(folder), volume)


@pytest.mark.parametrize("step_mm", [0.625, 1.25, 1.98849])
def test_positions_rounded_to_a_tenth_of_a_millimetre(step_mm, tmp_path):
    volume = scans.noise_volume((40, 6, 8), (step_mm, 0.511, 0.511))
    slices = scans.slices_of(volume)
    for dataset in slices:
        dataset.ImagePositionPatient = [f"{mm:.1f}" for mm in dataset.ImagePositionPatient]
    scans.store(slices, tmp_path)
    scans.assert_same_volume(read(tmp_path), volume)
    scans.assert_same_volume(read_planning_ct(scans.open_series(tmp_path)), volume)


def test_instance_numbers_and_slice_thickness_are_not_believed(volume, slices, tmp_path):
    for dataset, number in zip(slices, random.Random(0).sample(range(12), 12), strict=True):
        dataset.InstanceNumber, dataset.SliceThickness, dataset.SliceLocation = number, "7", str(number)
    scans.assert_same_volume(read(scans.store(slices, tmp_path)), volume)


def test_each_slice_has_its_own_rescale(volume, slices, tmp_path):
    for dataset, hu in zip(slices[::2], volume.hu[::2], strict=True):
        scans.set_pixels(dataset, ((hu - 100) * 4).astype("<i2"))
        dataset.RescaleSlope, dataset.RescaleIntercept = "0.25", "100"
    scans.assert_same_volume(read(scans.store(slices, tmp_path)), volume)


def test_metal_beyond_the_signed_range(volume, tmp_path):
    volume.hu[3, 4, 5] = 45_000
    scans.assert_same_volume(read(scans.store(scans.slices_of(volume), tmp_path)), volume)


def test_unused_high_bits_are_ignored(volume, slices, tmp_path):
    for dataset in slices:
        scans.set_pixels(dataset, dataset.pixel_array | 0x8000)
        dataset.BitsStored, dataset.HighBit = 12, 11
    scans.assert_same_volume(read(scans.store(slices, tmp_path)), volume)


@pytest.mark.parametrize(
    "command",
    [
        ["dcmconv", "+te"],
        ["dcmconv", "+tb"],
        ["dcmconv", "+td"],
        ["dcmconv", "+ti", "--write-dataset"],
        ["dcmconv", "+te", "--write-dataset"],
        ["dcmconv", "+tb", "--write-dataset"],
        ["dcmcrle"],
        ["dcmcjpeg", "+e1"],
        ["dcmcjpeg", "+el"],
        ["dcmcjpls", "+el"],
    ],
    ids=" ".join,
)
def test_transfer_syntaxes_and_files_without_a_preamble(command, tmp_path):
    volume = scans.noise_volume((3, 48, 56))
    slices = scans.slices_of(volume)
    scans.set_pixels(slices[1], volume.hu[1].astype("<i2"))
    slices[1].RescaleIntercept = "0"
    slices[2].BitsStored, slices[2].HighBit = 12, 11
    (tmp_path / "out").mkdir()
    for path in scans.store(slices, tmp_path / "in").iterdir():
        assert scans.run_tool(*command, path, tmp_path / "out" / path.name).returncode == 0
    scans.assert_same_volume(read(tmp_path / "out"), volume)


def test_lossless_jpeg_2000(volume, slices, tmp_path):

    for dataset in slices:
        stream = BytesIO()
        Image.fromarray(dataset.pixel_array).save(stream, "JPEG2000", no_jp2=True)
        dataset["PixelData"] = DataElement("PixelData", "OB", encapsulate([stream.getvalue()]))
    scans.assert_same_volume(read(scans.store(slices, tmp_path, uid.JPEG2000Lossless)), volume)


def test_a_meta_header_without_a_preamble(volume, slices, tmp_path):
    for path in scans.store(slices, tmp_path).iterdir():
        path.write_bytes(path.read_bytes()[132:])
    scans.assert_same_volume(read(tmp_path), volume)


def test_enhanced_ct(volume, slices, tmp_path):
    scans.set_pixels(slices[2], slices[2].pixel_array * 2)
    slices[2].RescaleSlope = "0.5"
    random.Random(0).shuffle(slices)
    scans.assert_same_volume(read(scans.store([scans.as_enhanced(slices)], tmp_path)), volume)


@pytest.mark.parametrize("command", [["dcmcjpls", "+el"], ["dcmcrle"], ["dcmconv", "+tb"]], ids=" ".join)
def test_enhanced_ct_in_other_transfer_syntaxes(command, volume, slices, tmp_path):
    (path,) = scans.store([scans.as_enhanced(slices)], tmp_path / "in").iterdir()
    assert scans.run_tool(*command, path, tmp_path / "recoded").returncode == 0
    scans.assert_same_volume(read(tmp_path / "recoded"), volume)


def test_enhanced_ct_split_over_two_files(volume, slices, tmp_path):
    parts = [scans.as_enhanced(slices[5:]), scans.as_enhanced(slices[:5])]
    scans.assert_same_volume(read(scans.store(parts, tmp_path)), volume)


def test_legacy_converted_enhanced_ct_as_highdicom_writes_it(volume, slices, tmp_path):
    scans.assert_same_volume(read(scans.store([scans.as_legacy_converted(slices)], tmp_path)), volume)


def test_malformed_elements_that_we_do_not_need(volume, slices, tmp_path):
    for dataset in slices:
        dataset.add_new(0x01F10010, "LO", "ELSCINT1")
        dataset.add_new(0x01F11026, "UN", b"0.563 ")  # a double, by the dictionary
        dataset.add_new("InstanceNumber", "LO", "1.5")
        dataset.add_new("SeriesNumber", "LO", "two")
    scans.assert_same_volume(read(scans.store(slices, tmp_path)), volume)


def test_localizers_copies_and_stray_files_are_passed_over(volume, slices, tmp_path):
    scans.store([*slices, scans.localizer_for(slices[0])], tmp_path / "deep" / "er")
    shutil.copy(tmp_path / "deep" / "er" / "IM0003", tmp_path / "copy.dcm")
    for name, content in {"notes.txt": b"notes", "empty": b"", "._IM0001.dcm": b"\0\5", "a.bin": b"\10\0abcd"}.items():
        (tmp_path / name).write_bytes(content)
    archive = Dataset()  # Elekta's private one
    archive.SOPClassUID, archive.SOPInstanceUID, archive.Modality = uid.RawDataStorage, uid.generate_uid(), "REG"
    dcmwrite(tmp_path / "rps", archive, implicit_vr=True, enforce_file_format=True)
    scans.assert_same_volume(read(tmp_path), volume)


def test_a_series_can_be_read_twice(volume, slices, tmp_path):
    series = scans.open_series(scans.store(slices, tmp_path))
    read_cbct(series)
    scans.assert_same_volume(read_planning_ct(series), volume)


def test_padding_becomes_air_in_a_planning_ct_and_stays_in_a_cbct(volume, slices, tmp_path):
    volume.hu[:, 0, 0], volume.hu[:, 1, 1] = -3024, -1020
    for dataset, hu in zip(slices, volume.hu, strict=True):
        scans.set_pixels(dataset, (hu + 1024).astype("<i2"))
        dataset.add_new("PixelPaddingValue", "SS", -2000)
    scans.assert_same_volume(read(scans.store(slices, tmp_path)), volume)
    volume.hu[:, 0, 0] = -1000
    scans.assert_same_volume(read_planning_ct(scans.open_series(tmp_path)), volume)


def test_bright_padding_becomes_air_and_metal_of_the_same_value_stays(volume, tmp_path):
    volume.hu[:, :9, :5] = volume.hu[:, -4:, -3:] = volume.hu[:, 20, 20] = 3071
    slices = scans.slices_of(volume)
    for dataset in slices:
        dataset.add_new("PixelPaddingValue", "US", 4095)
    volume.hu[:, :9, :5] = volume.hu[:, -4:, -3:] = -1000
    scans.assert_same_volume(read_planning_ct(scans.open_series(scans.store(slices, tmp_path))), volume)


def test_negative_padding_in_unsigned_pixels_is_not_taken_for_metal(volume, tmp_path):
    volume.hu[:, :9, :5] = 2**16 - 2000 - 1024
    slices = scans.slices_of(volume)
    for dataset in slices:
        dataset.add_new("PixelPaddingValue", "SS", -2000)
    volume.hu[:, :9, :5] = -1000
    folder = scans.store(slices, tmp_path, uid.ExplicitVRLittleEndian)
    scans.assert_same_volume(read_planning_ct(scans.open_series(folder)), volume)


def test_an_uneven_planning_ct_is_resampled_to_its_finest_spacing(tmp_path):
    heights = np.array([-25, -20, -15, -10, -5, 0, 2, 4, 6, 8, 10, 15, 20, 25, 30])
    ramp = np.broadcast_to(heights[:, None, None] * 10, (15, 4, 4)).astype(np.float32)
    ramp[7, 1, 1] = 1234
    slices = scans.slices_of(Volume(ramp, Grid.axial(ramp.shape, (1, 1, 1))))
    scans.set_heights(slices, heights)
    result = read_planning_ct(scans.open_series(scans.store(slices, tmp_path)))
    assert result.grid.spacing_mm == pytest.approx((2, 1, 1))
    assert result.grid.index_to_patient[2, 3] == pytest.approx(-24)
    np.testing.assert_allclose(result.hu[:, 0, 0], np.arange(-24, 31, 2) * 10, atol=1e-3)
    assert result.hu[14, 1, 1] == 1234
