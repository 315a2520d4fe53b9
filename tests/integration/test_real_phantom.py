"""The model must do no harm on a real scanner whose values are already good. Skipped unless TEST_DATA is set."""

import numpy as np
import pydicom
import pytest
from scipy.ndimage import center_of_mass

import scans
from sctnode.conversion import convert
from sctnode.dicom.reading import read_planning_ct

INSERT_SLICES, UNIFORM_SLICES = slice(30, 34), slice(3, 8)
INSERT_CIRCLE_MM = 58.5


@pytest.fixture(scope="module")
def catphan(unpacked, starter_model, tmp_path_factory):
    """A Catphan's head scan converted with its pelvis scan as the planning CT, and that stand-in."""
    root, out = unpacked("linac/obi-catphan"), tmp_path_factory.mktemp("catphan")
    stand_in = read_planning_ct(scans.open_series(root / "pelvis"))
    files = convert(root / "head", root / "pelvis", out, starter_model).files
    return np.stack([pydicom.pixels.apply_rescale(ds.pixel_array, ds) for ds in map(pydicom.dcmread, files)]), stand_in


def within(stand_in, slices, degrees, from_axis_mm, radius_mm):
    pixel_mm = stand_in.grid.spacing_mm[1]
    centre = np.array(center_of_mass(stand_in.hu[slices.start] > -500)) * pixel_mm
    y, x = centre + from_axis_mm * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    rows, columns = np.indices(stand_in.hu.shape[1:]) * pixel_mm
    return np.hypot(rows - y, columns - x) < radius_mm


def means_in(catphan, slices, *place):
    hu, stand_in = catphan
    disc = within(stand_in, slices, *place)
    return hu[slices][:, disc].mean(), stand_in.hu[slices][:, disc].mean()


@pytest.mark.parametrize(
    ("degrees", "nominal_hu", "limit_hu"),
    [(90, -1000, 40), (180, -100, 40), (0, 340, 40), (300, 990, 80)],
    ids=["air", "LDPE", "Delrin", "Teflon"],
)
def test_an_insert_keeps_its_value(catphan, degrees, nominal_hu, limit_hu):
    found, expected = means_in(catphan, INSERT_SLICES, degrees, INSERT_CIRCLE_MM, 3.5)
    assert expected == pytest.approx(nominal_hu, abs=60)
    assert found == pytest.approx(expected, abs=limit_hu)


def test_the_uniform_region_keeps_its_value(catphan):
    found, expected = means_in(catphan, UNIFORM_SLICES, 0, 0, 40)
    assert found == pytest.approx(expected, abs=40)


def test_the_pmp_insert_has_no_dark_ring(catphan):
    hu, stand_in = catphan
    around = within(stand_in, INSERT_SLICES, 240, INSERT_CIRCLE_MM, 10)
    assert stand_in.hu[INSERT_SLICES][:, around].min() == pytest.approx(-200, abs=50)
    assert hu[INSERT_SLICES][:, around].min() > stand_in.hu[INSERT_SLICES][:, around].min() - 60
