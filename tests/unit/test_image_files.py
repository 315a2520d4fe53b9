"""NIfTI and MetaImage as ITK and nibabel write them, and the files that must be refused."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import scans
from sctnode.errors import Refused
from sctnode.image_files import NOTE, image_of, read_image, write_image
from sctnode.imaging.resampling import index_to_index, without_file_rounding
from sctnode.imaging.volume import Grid, Volume

TURN = np.eye(4)
TURN[:3] = np.c_[Rotation.from_euler("xyz", (2, -1, 7), degrees=True).as_matrix(), (31.7, -140.2, 903.5)]
VOLUME = Volume(scans.noise_volume().hu, scans.noise_volume().grid.moved(TURN))
RAS = np.diag([-1, -1, 1, 1]) @ VOLUME.grid.index_to_patient


def nifti(values=VOLUME.hu.T, affine=RAS, kind=nibabel.Nifti1Image):
    return kind(values, affine, dtype=values.dtype)


def saved(image, folder, name="scan.nii"):
    image.to_filename(folder / name)
    return folder / name


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd"])
@pytest.mark.parametrize(
    ("layout", "pixel"),
    [("LPS", sitk.sitkInt16), ("RAS", sitk.sitkFloat32), ("LAS", sitk.sitkFloat64), ("IRP", sitk.sitkInt64)],
)
def test_what_itk_writes(suffix, layout, pixel, tmp_path):
    sitk.WriteImage(sitk.Cast(sitk.DICOMOrient(image_of(VOLUME), layout), pixel), path := tmp_path / f"scan{suffix}")
    scans.assert_same_volume(read_image(path, "It"), VOLUME)


def test_two_scans_lie_exactly_alike_after_nifti_has_rounded_their_geometry(tmp_path):
    def scan(pixel_mm, origin_mm):
        matrix = np.diag([pixel_mm, pixel_mm, 3, 1])
        matrix[:3, 3] = origin_mm
        return Volume(VOLUME.hu, Grid(VOLUME.hu.shape, matrix))

    def through_nifti(volume):
        sitk.WriteImage(sitk.DICOMOrient(image_of(volume), "RAI"), tmp_path / "scan.nii")
        return read_image(tmp_path / "scan.nii", "It")

    exact = scan(0.90803015, (-232.0017, -131.23456, 85.910003662)), scan(1.07421875, (-275, -178.1, 250.91))
    expected, found = (without_file_rounding(*pair) for pair in (exact, map(through_nifti, exact)))
    assert [each.grid.spacing_mm for each in found] == [each.grid.spacing_mm for each in expected]
    assert np.array_equal(*(index_to_index(cbct.grid, planning.grid) for cbct, planning in (expected, found)))
    np.testing.assert_allclose(expected[0].grid.index_to_patient, exact[0].grid.index_to_patient, rtol=0, atol=0.005)


def scaled():
    image = nifti(((VOLUME.hu.T + 1024) * 2).astype(np.uint16))
    image.header.set_slope_inter(0.5, -1024)
    return image


def qform_only():
    image = nifti(affine=None)
    image.set_qform(RAS, "scanner")
    return image


def in_metres():
    image = nifti(affine=np.diag([1e-3, 1e-3, 1e-3, 1]) @ RAS)
    image.header.set_xyzt_units("meter", "sec")
    return image


def big_endian():
    return nibabel.Nifti1Image(VOLUME.hu.T, RAS, nibabel.Nifti1Header(endianness=">"))


def one_time_point():
    return nifti(VOLUME.hu.T[..., None])


def version_2():
    return nifti(kind=nibabel.Nifti2Image)


@pytest.mark.parametrize("made", [nifti, scaled, qform_only, in_metres, big_endian, one_time_point, version_2])
def test_what_nibabel_writes(made, tmp_path):
    scans.assert_same_volume(read_image(saved(made(), tmp_path), "It"), VOLUME)


def two_places():
    image = qform_only()
    image.set_sform(RAS + np.eye(4, k=3) * 12, "aligned")
    return image


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nifti(affine=None), "neither an sform nor a qform"),
        (two_places(), "sform and its qform disagree"),
        (nifti(np.stack([VOLUME.hu.T] * 2, -1)), r"4 dimensions \(56 x 48 x 12 x 2\)"),
        (nifti(VOLUME.hu[0]), "2 dimensions"),
        (nifti(np.where(VOLUME.hu.T > 1990, np.nan, VOLUME.hu.T)), "not numbers"),
        (nifti(VOLUME.hu.T.astype(np.complex64)), "complex"),
    ],
)
def test_a_nifti_file_that_cannot_be_used_names_the_cause(image, cause, tmp_path):
    with pytest.raises(Refused, match=cause):
        read_image(saved(image, tmp_path), "It")


@pytest.mark.parametrize("spacing_mm", [0, -0.75])
def test_a_spacing_that_nibabel_would_repair_is_refused(spacing_mm, tmp_path):
    content = bytearray((path := saved(qform_only(), tmp_path)).read_bytes())
    content[80:84] = np.float32(spacing_mm).tobytes()
    path.write_bytes(content)
    with pytest.raises(Refused, match="pixdim is zero or negative"):
        read_image(path, "It")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"ElementSpacing", b"Comment", "no ElementSpacing"),
        (b"ElementSpacing = 0.75", b"ElementSpacing = 0", "or one of zero"),
        (b"DimSize = 56", b"DimSize = 5600000", "million"),
    ],
)
def test_a_metaimage_that_cannot_be_used_names_the_cause(old, new, cause, tmp_path):
    write_image(path := tmp_path / "scan.mha", scans.noise_volume())
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(Refused, match=cause):
        read_image(path, "It")


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz", "scan.mha", "compressed.mha"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.7])
def test_a_file_that_is_cut_short_is_refused(name, kept, tmp_path):
    sitk.WriteImage(image_of(VOLUME), path := tmp_path / name, useCompression="compressed" in name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(Refused, match=r"cut short|no usable geometry"):
        read_image(path, "It")


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".mhd"])
def test_a_written_file_keeps_metal_and_its_note_and_is_never_overwritten(suffix, tmp_path):
    metal = Volume(np.where(VOLUME.hu > 1990, np.float32(40_000), VOLUME.hu), VOLUME.grid)
    write_image(path := tmp_path / "new" / f"sct{suffix}", image_of(metal, "field of view only"))
    with pytest.raises(Refused, match="exists"):
        write_image(path, VOLUME)
    scans.assert_same_volume(read_image(path, "It"), metal)
    assert sitk.ReadImage(path).GetMetaData(NOTE) == "field of view only"
    assert len(list(path.parent.iterdir())) == 1 + (suffix == ".mhd")
