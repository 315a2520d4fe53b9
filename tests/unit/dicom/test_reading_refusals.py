"""What cannot be read right is refused, with its cause."""

import copy
import random

import numpy as np
import pytest
from pydicom import uid

import scans
from sctnode.demo.examples import Patient, cbct_slices
from sctnode.dicom.exports import ct_series, open_instances
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.errors import IncompleteSeries, Refused


def tilt_the_gantry(slices):
    scans.set_all(slices, ImageOrientationPatient=[1, 0, 0, 0, 0.98481, -0.17365])


def add_a_second_phase(slices):
    slices += copy.deepcopy(slices)
    for dataset in slices:
        dataset.SOPInstanceUID = uid.generate_uid()


def turn_sagittal(slices):
    for x, dataset in enumerate(slices):
        dataset.ImageOrientationPatient, dataset.ImagePositionPatient = [0, 1, 0, 0, 0, -1], [x, 0, 0]


def reuse_a_uid(slices):
    slices.append(copy.deepcopy(slices[4]))
    slices[-1].PixelData = slices[5].PixelData


def keep_two_slices(slices):
    del slices[2:]


def one_slice(**attributes):
    return lambda slices: scans.set_all(slices[4:5], **attributes)


def every_slice(**attributes):
    return lambda slices: scans.set_all(slices, **attributes)


@pytest.mark.parametrize("read", [read_cbct, read_planning_ct])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (tilt_the_gantry, "sheared"),
        (add_a_second_phase, "4D"),
        (turn_sagittal, "not axial"),
        (reuse_a_uid, "same SOPInstanceUID"),
        (keep_two_slices, "has 2 slices"),
        (lambda slices: slices.pop(4), r"slice at z = -3\.8 mm is missing \(11 of 12"),
        (lambda slices: scans.set_heights(slices, np.arange(12) * 30), "slice spacing"),
        (one_slice(LossyImageCompression="01"), "lossy"),
        (one_slice(PixelData=bytes(1000)), r"pixel data of the scan at z = -3\.8 mm"),
        (one_slice(PixelData=bytes(20_000)), "pixel data"),
        (lambda slices: slices[4].pop("PixelData"), "no pixel data"),
        (one_slice(ImagePositionPatient=None), "position"),
        (one_slice(ImagePositionPatient=[0, 0]), "position"),
        (one_slice(ImageOrientationPatient=[0, 1, 0, -1, 0, 0]), "differ in orientation"),
        (one_slice(PixelSpacing=[1, 1]), "differ in size or pixel spacing"),
        (one_slice(Rows=24), "differ in size"),
        (one_slice(FrameOfReferenceUID="1.2.3"), "frame of reference"),
        (one_slice(RescaleSlope="0"), "rescale"),
        (one_slice(RescaleIntercept=None), "rescale"),
        (every_slice(RescaleType="Z_EFF"), "not HU"),
        (every_slice(PixelSpacing=None), "pixel spacing"),
        (every_slice(PixelSpacing=[0, -1]), "spacing"),
        (every_slice(ImageOrientationPatient=[0] * 6), "orientation"),
        (every_slice(ImageOrientationPatient=[1, 0, 0, 0.1, 0.995, 0]), "sheared"),
        (every_slice(SamplesPerPixel=3), "not CT values"),
        (every_slice(Rows=60_000, Columns=60_000), "too large"),
        (every_slice(Rows=8000, Columns=8000, PixelSpacing=[0.1, 0.1]), "too large"),
        (every_slice(SOPClassUID=uid.MRImageStorage), "No CT images"),
    ],
)
def test_a_broken_series_is_refused(damage, cause, read, tmp_path):
    slices = scans.slices_of(scans.noise_volume())
    damage(slices)
    with pytest.raises(Refused, match=cause):
        read(scans.open_series(scans.store(slices, tmp_path)))


def test_a_lossy_transfer_syntax_is_refused_even_if_nothing_else_says_so(tmp_path):
    slices = scans.slices_of(scans.noise_volume())
    slices[4].compress(uid.JPEGLSNearLossless, encoding_plugin="pyjpegls", jls_error=3)
    slices[4].pop("LossyImageCompression", None)
    with pytest.raises(Refused, match="lossy"):
        read_cbct(scans.open_series(scans.store(slices, tmp_path)))


def test_a_cbct_with_uneven_steps_is_incomplete(tmp_path):
    slices = cbct_slices(scans.noise_volume((20, 4, 4)), Patient())
    with pytest.raises(IncompleteSeries, match="uneven"):
        read_cbct(scans.open_series(scans.store(slices[:10] + slices[10::2], tmp_path)))


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = scans.store(scans.slices_of(scans.noise_volume((4, 48, 56))), tmp_path) / "IM0003"
    whole = path.read_bytes()
    path = path.rename(path.with_suffix(".dcm"))
    for length in [*range(0, 1200, 23), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(Refused):
            read_cbct(scans.open_series(tmp_path))


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_a_damaged_header_is_refused_or_harmless_and_never_quoted(tmp_path):
    volume = scans.noise_volume((5, 8, 8))
    path = scans.store(scans.slices_of(volume), tmp_path) / "IM0002"
    whole, rng, refusals = path.read_bytes(), random.Random(0), []
    for _ in range(150):
        place = rng.randrange(132, len(whole) - 128)
        path.write_bytes(whole[:place] + rng.randbytes(3) + whole[place + 3 :])
        try:
            for series in ct_series(open_instances(tmp_path, "scan"), "scan"):
                assert read_cbct(series).hu.shape == volume.hu.shape
        except Refused as refusal:
            refusals.append(str(refusal))
    assert len(refusals) > 50
    assert not any("phantom" in refusal.lower() for refusal in refusals)


def test_a_path_that_does_not_exist(tmp_path):
    with pytest.raises(Refused, match="does not exist"):
        open_instances(tmp_path / "missing", "CBCT")
